"""What requests cost, with a provider's cache, and when a cut pays for itself."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from timeslip.core.entries import USUAL_CACHE_LIFE, Setup
from timeslip.core.message import Json, Usage

HOUR = 3_600
_SECONDS = {"m": 60, "h": HOUR}
_MARKS = {"cache_control", "prompt_cache_options"}
_IN_SEARCH_OF_MARKS = _MARKS | {"system", "tools", "messages", "input", "content"}
SHORTEST_CACHED = 1_024  # tokens: providers do not cache a shorter prefix
_KNOWN_LIVES = {r"(.*/)?gpt-5\.5": HOUR, r"(.*/)?gpt-(5\.[6-9]|[6-9])": HOUR // 2}
# A typical coding session, as `benchmarks/long_sessions` shows it.
_GROWTH = 1_500  # tokens a step
_MISSES_AT_30K = 1.6  # steps that lack something, after a cut that keeps 30,000 tokens
_REREAD = 3_000  # tokens that such a step fetches, unless the budget is small
_STEPS_CARRIED = 20
_WASTE = 6  # a miss is held to be worth this many times its price, since it also takes time, and may be a guess
_DEPTHS = range(20_000, 80_000, 2_000)


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def writing(self, cache_life: int) -> float:
        return self.cache_write_1h if cache_life >= HOUR else self.cache_write

    def of(self, usage: Usage, cache_life: int) -> float:
        """US dollars. `cache_life` is that of the writes for which none was reported."""
        fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        long = min(usage.cache_write_1h_tokens, usage.cache_write_tokens)
        short = min(usage.cache_write_5m_tokens, usage.cache_write_tokens - long)
        cache = usage.cached_tokens * self.cache_read + short * self.cache_write + long * self.cache_write_1h
        cache += (usage.cache_write_tokens - short - long) * self.writing(cache_life)
        return (fresh * self.input + cache + usage.output_tokens * self.output) / 1e6


USUAL_RATIOS = Prices(1, 5, 0.1, 1.25, 2)  # to decide by, for a model with no known prices; never shown as money


@dataclass(frozen=True)
class Cache:
    """A provider's prompt cache, for reckoning the usage of requests that were never sent."""

    life: int  # idle seconds
    reads: bool = True  # whether it caches at all
    writes: bool = True  # whether it reports what it writes, which may cost extra

    @classmethod
    def shown_by(cls, billed: Usage, life: int) -> "Cache":
        """The cache that a provider's own reports, added up, give evidence of."""
        writes = billed.cache_write_tokens > 0
        return cls(life, reads=writes or billed.cached_tokens > 0, writes=writes)

    def outlasts(self, idle: float) -> bool:
        return idle <= self.life

    def stores(self, billed: Usage) -> int:
        """The tokens of a request that the next one could find."""
        if self.writes:
            return billed.cached_tokens + billed.cache_write_tokens
        return billed.input_tokens if self.reads else 0

    def finds(self, repeated: int, idle: float, missed: int | None) -> int:
        """Of the tokens that a request repeats. If real usage shows how many it `missed`, that overrules the clock."""
        if missed is not None:
            return max(0, repeated - missed)
        return repeated if self.outlasts(idle) else 0

    def usage(self, tokens: int, output: int, *, found: int) -> Usage:
        """Of a request that opens with `found` tokens which were sent before, and have not expired."""
        cached = written = 0
        if self.reads and found >= SHORTEST_CACHED:
            cached = min(found, tokens)
        if self.writes and tokens >= SHORTEST_CACHED:
            written = tokens - cached
        return Usage(tokens, output, cached, written)


def total(costs: Iterable[float | None]) -> float | None:
    """None if any of them is unknown: a part of a bill must not pass for the whole."""
    added = 0.0
    for cost in costs:
        if cost is None:
            return None
        added += cost
    return round(added, 6)


def asked_cache_life(parameters: Json) -> int:
    """The seconds for which a request's parameters, or the marks anywhere in it, ask to be cached."""
    asked, holders = [parameters.get("prompt_cache_retention")], [parameters]
    for holder in holders:  # which grows
        if isinstance(holder, dict):
            for field in _IN_SEARCH_OF_MARKS.intersection(holder):
                if isinstance(value := holder[field], list):
                    holders += value
                elif isinstance(value, dict) and field in _MARKS:
                    asked.append(value.get("ttl"))
    spans = filter(None, (re.fullmatch(r"(\d{1,4})([mh])", str(one)) for one in asked))
    return max((int(span[1]) * _SECONDS[span[2]] for span in spans), default=USUAL_CACHE_LIFE)


def cache_life(setup: Setup) -> int:
    """The idle seconds after which the provider forgets a request."""
    lives = [setup.cache_life, asked_cache_life({"system": setup.system, "tools": setup.tools})]
    lives += [life for models, life in _KNOWN_LIVES.items() if re.match(models, setup.model or "")]
    return max(lives)


@dataclass(frozen=True)
class Pause:
    """What a request found in the cache, after longer than that was thought to live."""

    seconds: float
    warm: bool
    certain: bool  # not so if only the system text could be found, which other conversations may keep warm


def learnt_life(life: int, pauses: Sequence[Pause]) -> int:
    """An hour or a day in place of `life`, if the cache mostly outlasted pauses of up to that length."""
    for longer in (HOUR, 24 * HOUR):
        telling = [pause for pause in pauses if life < pause.seconds <= longer]
        telling = [pause for pause in telling if pause.certain] or telling
        if sum(pause.warm for pause in telling) > len(telling) / 2:
            life = longer
    return life


@dataclass(frozen=True)
class CutPlan:
    """The cheapest way to cut. Keeping less lowers the price of every request, but the model then misses more."""

    kept: int  # tokens of the working set and the newest rounds
    price: float  # of one cut: writing the cache again, and its misses. In millionths of a dollar, as is the next.
    per_step: float
    room: int  # that the messages have filled by the time that carrying them has cost as much as a cut


def plan_cuts(prices: Prices, life: int, overhead: int, most: float = math.inf) -> CutPlan:
    """For a view with this `overhead`, in which a cut may keep at `most` so many tokens."""
    if not 0 < prices.cache_read < prices.writing(life):  # with no cache, or no bill, only the misses would count
        prices = USUAL_RATIOS
    read, write = prices.cache_read, prices.writing(life)
    plans = []
    for kept in {int(min(most, tokens)) for tokens in _DEPTHS}:
        a_miss = (overhead + kept) * read + min(_REREAD, kept / 10) * (write + _STEPS_CARRIED * read)
        misses = _MISSES_AT_30K * (30_000 / max(kept, _DEPTHS[0])) ** 2
        price = kept * (write - read) + misses * a_miss * _WASTE
        steps = math.sqrt(2 * max(price, 1) / (_GROWTH * read))  # between cuts
        plans.append(CutPlan(kept, price, (kept + _GROWTH * steps) * read, kept + round(_GROWTH * steps)))
    return min(plans, key=lambda plan: plan.per_step)
