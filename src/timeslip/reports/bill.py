"""The running bill of one timeline, and where the provider's cache was lost."""

from dataclasses import dataclass
from typing import Literal

from timeslip.core.entries import Cut, Entry, Fold, Setup
from timeslip.core.message import Usage
from timeslip.policy import cost
from timeslip.reports.spend import Charge, answered, charge_for

Cause = Literal["model", "expired", "setup", "fold", "cut", "unknown"]
# Where several apply, the first is named: a cut loses nothing that had already expired.
_CAUSES: tuple[Cause, ...] = ("model", "expired", "setup", "fold", "cut")


@dataclass(frozen=True)
class Balance:
    """What had been billed up to and including the entry at `depth`."""

    depth: int
    tokens: int  # in and out
    dollars: float  # for the models whose prices are known


@dataclass(frozen=True)
class CacheLoss:
    """A request that did not find in the cache what the one before had left there.

    The provider reports the tokens. It gives no cause, so that is inferred from what happened in between.
    """

    id: str
    depth: int
    number: int
    why: Cause
    tokens: int
    dollars: float | None  # paid over the price of reading them from the cache


class RunningBill:
    """Takes a timeline's entries in order, from its root, so it can be carried on as the timeline grows."""

    def __init__(self) -> None:
        self.balances = [Balance(0, 0, 0.0)]
        self.losses: list[CacheLoss] = []
        self.usage = Usage()
        self.requests = 0  # with a usage
        self.unreported = 0  # and without
        self.unpriced: set[str] = set()
        self._setup = Setup()
        self._in_view = 0
        self._previous: Charge | None = None
        self._happened: set[Cause] = set()  # since that request

    def add(self, entry: Entry) -> None:
        if isinstance(entry.body, Setup):
            if _opening(entry.body) != _opening(self._setup):
                self._happened.add("setup")
            elif entry.tokens < self._in_view:
                self._happened.add("cut")  # a lower budget makes its own
            self._setup = entry.body
        if trace := answered(entry):
            charge = charge_for(entry, trace, self._setup)
            if charge:
                self._bill(entry, charge)
            else:
                self.unreported += 1
            self._previous = charge
            self._happened.clear()
        if isinstance(entry.body, Cut):
            self._happened.add("cut")
        if isinstance(entry.body, Fold):
            self._happened.add("fold")
        self._in_view = entry.tokens

    def _bill(self, entry: Entry, charge: Charge) -> None:
        if self._previous:
            self._look_for_loss(entry, self._previous, charge)
        dollars = charge.priced(charge.billed)
        if dollars is None:
            self.unpriced.add(charge.model)
        self.requests += 1
        self.usage += charge.billed
        tokens = self.usage.input_tokens + self.usage.output_tokens
        self.balances.append(Balance(entry.depth, tokens, self.balances[-1].dollars + (dollars or 0)))

    def _look_for_loss(self, entry: Entry, previous: Charge, charge: Charge) -> None:
        cache = cost.Cache.shown_by(self.usage, previous.life)
        held = min(_left_in(cache, previous.billed), charge.billed.input_tokens)
        lost = held - charge.billed.cached_tokens
        if lost < cost.SHORTEST_CACHED:
            return
        if charge.model != previous.model:
            self._happened.add("model")
        if not cache.outlasts(charge.time - previous.time):
            self._happened.add("expired")
        why: Cause = next((cause for cause in _CAUSES if cause in self._happened), "unknown")
        self.losses.append(CacheLoss(entry.id, entry.depth, entry.number, why, lost, _paid_for(lost, charge)))


def _opening(setup: Setup) -> tuple[object, ...]:
    """What a request begins with."""
    return setup.format, setup.system_text, setup.tools


def _left_in(cache: cost.Cache, billed: Usage) -> int:
    """The tokens of a request that the next one could have found."""
    if cache.writes:
        return billed.cached_tokens + billed.cache_write_tokens
    if cache.reads:
        return billed.input_tokens
    return 0


def _paid_for(lost: int, charge: Charge) -> float | None:
    billed = charge.billed
    written = max(0, billed.cache_write_tokens - lost)
    paid = charge.priced(billed)
    if_found = charge.priced(Usage(billed.input_tokens, billed.output_tokens, billed.cached_tokens + lost, written))
    if paid is None or if_found is None:
        return None
    return paid - if_found
