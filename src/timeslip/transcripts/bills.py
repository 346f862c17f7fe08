"""Adding up the requests of a replay."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from timeslip.core.entries import Entry, Said
from timeslip.core.items import size
from timeslip.core.message import Usage
from timeslip.core.view import View
from timeslip.policy import clients, cost
from timeslip.providers.prices import cost_of
from timeslip.transcripts.recorded import LoggedRequest, Sizing


@dataclass(frozen=True)
class Bill:
    requests: int
    peak_tokens: int
    input_tokens: int
    cached_tokens: int
    cost: float | None  # US dollars, output included; None if a model's prices are unknown
    cuts: int
    prompts: int  # that the user had typed by each request, summed over the requests
    prompts_in_view: int  # those of them that the request held

    @property
    def prompts_kept(self) -> float:
        if not self.prompts:
            return 1
        return round(self.prompts_in_view / self.prompts, 4)


def added(bills: Sequence[Bill]) -> Bill:
    return Bill(
        sum(bill.requests for bill in bills),
        max(bill.peak_tokens for bill in bills),
        sum(bill.input_tokens for bill in bills),
        sum(bill.cached_tokens for bill in bills),
        cost.total(bill.cost for bill in bills),
        sum(bill.cuts for bill in bills),
        sum(bill.prompts for bill in bills),
        sum(bill.prompts_in_view for bill in bills),
    )


def bill_for(usage: Usage, model: str, cache: cost.Cache, prompts: int = 0, in_view: int = 0) -> Bill:
    """Of one request."""
    dollars = cost_of(model, usage, cache.life)
    return Bill(1, usage.input_tokens, usage.input_tokens, usage.cached_tokens, dollars, 0, prompts, in_view)


@dataclass
class Tally:
    """One side of a replay. It is told of each request in turn, and keeps what the provider's cache would hold."""

    sizing: Sizing
    cache: cost.Cache
    padding: int = 0  # of each view's estimate, which only stands in for what the log lacks
    bills: list[Bill] = field(default_factory=list)
    _prompts: set[int] = field(default_factory=set)
    _cached: dict[bool, tuple[LoggedRequest, View]] = field(
        default_factory=dict
    )  # the latest for a note, and for a reply

    def hear(self, entry: Entry) -> None:
        if isinstance(said := entry.body, Said) and said.message.role == "user" and clients.is_typed(said.message):
            self._prompts.add(entry.number)

    def tokens(self, estimate: int) -> int:
        return self.sizing.tokens(estimate - self.padding)

    def send(self, request: LoggedRequest, view: View, *, for_a_note: bool = False) -> None:
        found = [self._found(request, view, *earlier) for earlier in self._cached.values()]
        if request.usage:  # the system text and tools may have been cached by another conversation
            found.append(min(request.usage.cached_tokens, self.tokens(view.overhead)))
        usage = self.cache.usage(self.tokens(view.estimate), request.output, found=max(found, default=0))
        in_view = self._prompts.intersection(item.number for item in view.shown)
        self.bills.append(bill_for(usage, request.model, self.cache, len(self._prompts), len(in_view)))
        self._cached[for_a_note] = request, view

    def _found(self, request: LoggedRequest, view: View, earlier: LoggedRequest, seen: View) -> int:
        """The tokens that the cache still holds from an earlier request. The log knows better than the clock."""
        shared = view.shared_with(seen)
        if earlier.model != request.model or (not shared and view.setup != seen.setup):
            return 0
        repeated = self.tokens(view.overhead + size(view.items[:shared]))
        if request.missed is not None:
            return max(0, repeated - request.missed)
        if self.cache.outlasts(request.time - earlier.time):
            return repeated
        return 0
