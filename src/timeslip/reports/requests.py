"""The walk over a timeline's requests, and what their usage shows of the provider's cache and token counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, get_args

from timeslip.core.entries import USUAL_CACHE_LIFE, Aside, Cut, Entry, Fold, Said, Setup
from timeslip.core.message import Usage
from timeslip.policy import cost
from timeslip.providers.prices import cost_of

# Why a cache was lost. Where several apply, the first is named: a cut loses nothing that had already expired.
Cause = Literal["model", "expired", "setup", "fold", "cut", "unknown"]
_WARM = 0.9  # of the request before
_RATIOS = 0.4, 2.5  # a provider's count is beyond these only for some other reason than its tokenizer
_CHARACTERS = 4  # to a token
_SLACK = 50  # tokens


@dataclass(eq=False)
class Evidence:
    """What all of a walk's requests to one model show. They share it, so the later ones tell of the earlier too."""

    billed: Usage = field(default_factory=Usage)
    hourly: bool = False  # its cache outlasts pauses, so a write of no stated lifetime was paid for an hour


@dataclass(frozen=True)
class Request:
    """One that did not fail."""

    model: str
    time: float  # when it was sent
    cache_life: int  # in idle seconds, as far as it and the requests before it show
    usage: Usage | None  # None if the provider gave none
    is_note: bool
    changes: frozenset[Cause]  # what altered the view since the request before
    evidence: Evidence
    write_life: int = USUAL_CACHE_LIFE  # that most of its writes were paid for
    segment: int = 0
    pauses: tuple[cost.Pause, ...] = ()  # that this model's cache has been through

    @property
    def cache(self) -> cost.Cache:
        """The one that any request in its place would have met."""
        if not self.evidence.billed.input_tokens:
            return cost.Cache(self.cache_life)
        return cost.Cache.shown_by(self.evidence.billed, self.cache_life)

    def priced(self, usage: Usage) -> float | None:
        """What `usage` would have cost in its place: at its time, and in its service tier."""
        billed, life = self.usage or usage, self.write_life
        if self.evidence.hourly and not billed.cache_write_5m_tokens:
            life = cost.HOUR
        return cost_of(self.model, replace(usage, service_tier=billed.service_tier), life, self.time)


@dataclass(frozen=True)
class Visit:
    """What the walk knows at one entry."""

    setup: Setup
    time: float = 0
    tokens: int = 0  # in view
    total: int = 0  # the estimate for all messages so far
    added: int = 0  # by this entry, to `total`
    changes: frozenset[Cause] = frozenset()  # since the latest request
    request: Request | None = None  # that this entry answers
    latest: Request | None = None  # here or before


class Walk:
    """Takes entries with parents first, from one branch or many. It builds no view, as a status bar runs it often."""

    def __init__(self, *, untraced: bool = False) -> None:
        """With `untraced`, a reply that has no trace counts as a request too."""
        self.visits: dict[str | None, Visit] = {None: Visit(Setup())}
        self._untraced = untraced
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)

    def visit(self, entry: Entry) -> Visit:
        parent = self.visits[entry.parent]
        setup, changes, request = parent.setup, parent.changes, None
        if self._answers_a_request(entry):
            request, changes = _request(entry, parent, self._evidence), frozenset()
        match entry.body:
            case Setup() as new:
                if (new.format, new.system_text, new.tools) != (setup.format, setup.system_text, setup.tools):
                    changes |= {"setup"}
                elif entry.tokens < parent.tokens:  # a lower budget makes its own cut
                    changes |= {"cut"}
                setup = new
            case Cut():
                changes |= {"cut"}
            case Fold():
                changes |= {"fold"}
        added, latest = entry.total - parent.total, request or parent.latest
        visit = Visit(setup, entry.time, entry.tokens, entry.total, added, changes, request, latest)
        self.visits[entry.id] = visit
        return visit

    def _answers_a_request(self, entry: Entry) -> bool:
        if entry.trace:
            return not entry.trace.error
        return self._untraced and opens_a_reply(entry)


def mended(entries: Iterable[Entry], estimated: set[str], since: int = 0) -> Iterator[Entry]:
    """With an estimate for each logged output count that is under a third of it.

    Some logs count a reply's output as it begins to stream. The ids of those from the depth `since` join `estimated`.
    """
    for _, pieces in groupby(entries, _reply):
        first, *rest = pieces
        trace = first.trace
        if trace and trace.usage and not (trace.digest or trace.seconds):
            estimate = sum(len(piece.text) for piece in (first, *rest)) // _CHARACTERS
            if 3 * trace.usage.output_tokens + _SLACK < estimate:
                if first.depth >= since:
                    estimated.add(first.id)
                first = replace(first, trace=replace(trace, usage=replace(trace.usage, output_tokens=estimate)))
        yield first
        yield from rest


def _reply(entry: Entry) -> object:
    if isinstance(entry.body, Said) and entry.speaker == "assistant":
        return entry.segment, entry.body.round
    return entry.id


def opens_a_reply(entry: Entry) -> bool:
    return isinstance(entry.body, Said) and entry.body.message.role == "assistant" and entry.body.round == entry.number


def _request(entry: Entry, parent: Visit, by_model: dict[str, Evidence]) -> Request:
    time, model, usage = parent.time, parent.setup.model or "", None
    if trace := entry.trace:
        model, usage = trace.model or model, trace.usage
        if trace.seconds:  # a log has none, and its requests follow their last message at once
            time = entry.time - trace.seconds
    life = cost.cache_life(replace(parent.setup, model=model))
    evidence, is_note = by_model[model], isinstance(entry.body, Aside)
    evidence.billed += usage or Usage()
    request = Request(model, time, life, usage, is_note, parent.changes, evidence, life, entry.segment)
    before = parent.latest if parent.latest and parent.latest.model == model else request
    write_life = _write_life(request, before)
    life = max(life, write_life)
    pauses = before.pauses
    if time - before.time > life and (pause := _pause(before, request)):
        pauses += (pause,)
        evidence.hourly = cost.learnt_life(USUAL_CACHE_LIFE, pauses) >= cost.HOUR
    return replace(request, cache_life=cost.learnt_life(life, pauses), write_life=write_life, pauses=pauses)


def _write_life(request: Request, before: Request) -> int:
    usage = request.usage or Usage()
    if usage.cache_write_1h_tokens > usage.cache_write_5m_tokens:
        return cost.HOUR
    if usage.cache_write_5m_tokens:
        return USUAL_CACHE_LIFE
    if usage.cached_tokens and not usage.cache_write_tokens:  # a read renews what was written before
        return before.write_life
    return request.cache_life


def _pause(before: Request, after: Request) -> cost.Pause | None:
    """None if it shows nothing, as after a fork: another branch may have kept the cache warm."""
    left, billed = before.usage, after.usage
    if not (left and billed) or left.input_tokens < cost.SHORTEST_CACHED or before.segment != after.segment:
        return None
    warm = billed.cached_tokens >= _WARM * left.input_tokens
    if warm or not after.changes:
        return cost.Pause(after.time - before.time, warm, certain=True)
    if billed.cache_write_tokens:  # a provider that sells a lifetime keeps to it
        return None
    return cost.Pause(after.time - before.time, billed.cached_tokens >= cost.SHORTEST_CACHED, certain=False)


@dataclass(frozen=True)
class CacheLoss:
    """A request that did not find in the cache what the one before had left there. The cause is inferred."""

    why: Cause
    tokens: int
    dollars: float | None  # paid over the price of reading them from the cache


def cache_loss(request: Request, previous: Request, all_billed: Usage) -> CacheLoss | None:
    billed = request.usage
    if not (billed and previous.usage):
        return None
    cache = cost.Cache.shown_by(all_billed, previous.cache_life)
    lost = min(cache.stores(previous.usage), billed.input_tokens) - billed.cached_tokens
    if lost < cost.SHORTEST_CACHED:
        return None
    causes = request.changes | {"unknown"}
    if request.model != previous.model:
        causes |= {"model"}
    idle = request.time - previous.time
    if not cache.outlasts(idle) or (previous.usage.cache_write_5m_tokens and idle > USUAL_CACHE_LIFE):
        causes |= {"expired"}
    why = next(cause for cause in get_args(Cause) if cause in causes)
    written = max(0, billed.cache_write_tokens - lost)
    paid = request.priced(billed)
    if_found = request.priced(replace(billed, cached_tokens=billed.cached_tokens + lost, cache_write_tokens=written))
    dollars = None if paid is None or if_found is None else paid - if_found
    return CacheLoss(why, lost, dollars)


@dataclass(frozen=True)
class Sizing:
    """From our estimate of a request to the provider's count."""

    unlogged: int = 0  # tokens of system text and tools that every request had, and the log lacks
    ratio: float = 1

    def tokens(self, estimate: int) -> int:
        return self.unlogged + round(self.ratio * estimate)


def sizing_of(sizes: Sequence[tuple[int, int]]) -> Sizing:
    """The line through the smallest request and the mean of all. Each is our estimate, and the provider's count."""
    if not sizes:
        return Sizing()
    least_estimate, its_count = min(sizes, key=lambda pair: pair[0])
    estimated = sum(estimate for estimate, _ in sizes)
    reported = sum(count for _, count in sizes)
    ratio = 1.0
    if growth := estimated - least_estimate * len(sizes):
        ratio = (reported - its_count * len(sizes)) / growth
    least, most = _RATIOS
    ratio = min(max(ratio, least), most)
    unlogged = round(its_count - ratio * least_estimate)
    if unlogged <= 0:
        return Sizing(0, reported / estimated)
    return Sizing(unlogged, ratio)
