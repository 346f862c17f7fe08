"""The requests of a recorded timeline, and their bill with the views that they had or with any others."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from timeslip.core.entries import Aside, Entry, Said
from timeslip.core.items import size
from timeslip.core.message import Call, Message, Usage
from timeslip.core.view import View
from timeslip.policy import cost
from timeslip.reports.requests import Request, Sizing, Walk, opens_a_reply
from timeslip.reports.steps import is_a_prompt
from timeslip.timeline.forest import Forest
from timeslip.turn import calibration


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
    rereads: int = 0  # requests among them that were added, to read again what a cut took

    @property
    def prompts_kept(self) -> float:
        if not self.prompts:
            return 1
        return round(self.prompts_in_view / self.prompts, 4)


def total_of(bills: Sequence[Bill]) -> Bill:
    return Bill(
        sum(bill.requests for bill in bills),
        max(bill.peak_tokens for bill in bills),
        sum(bill.input_tokens for bill in bills),
        sum(bill.cached_tokens for bill in bills),
        cost.total(bill.cost for bill in bills),
        sum(bill.cuts for bill in bills),
        sum(bill.prompts for bill in bills),
        sum(bill.prompts_in_view for bill in bills),
        sum(bill.rereads for bill in bills),
    )


def bill_for(usage: Usage, request: Request, prompts: int = 0, in_view: int = 0) -> Bill:
    """Of one request."""
    dollars = request.priced(usage)
    return Bill(1, usage.input_tokens, usage.input_tokens, usage.cached_tokens, dollars, 0, prompts, in_view)


@dataclass
class Sent:
    """A request for a reply or a note, with the view that it held."""

    request: Request
    view: View
    prompts: frozenset[int]  # the numbers of all that the user had typed by then
    output: int
    reported: int = 0  # its size by the provider's count, if that is known
    missed: int | None = None  # tokens that it repeated and the cache did not have, if the usage shows that
    calls: list[Call] = field(default_factory=list)  # in its reply


def sent_in(forest: Forest, entries: list[Entry], views: list[View], model: str | None) -> dict[str, Sent]:
    """By the id of the entry that answered each. Where replies have traces, one without is not a model's."""
    walk = Walk(untraced=not any(entry.trace for entry in entries))
    sent: dict[str, Sent] = {}
    prompts: frozenset[int] = frozenset()
    previous = None
    for entry, view in zip(entries, [views[0], *views], strict=False):  # each with the view before it
        visit, body = walk.visit(entry), entry.body
        if visit.request and isinstance(body, Aside | Said):
            request = replace(visit.request, model=model or visit.request.model)
            if isinstance(body, Aside):
                one = Sent(request, forest.seen(entry), prompts, forest.count(body.reply))
                _read_usage(one, [], None)
            else:
                one = Sent(request, view, prompts, visit.added)
                _read_usage(one, [body.message], previous)
                previous = one
            sent[entry.id] = one
        elif entry.speaker == "assistant" and not opens_a_reply(entry) and previous and not previous.request.usage:
            previous.output += visit.added  # one more piece of its reply
        elif is_a_prompt(entry):
            prompts |= {entry.number}
        if previous and isinstance(body, Said):
            previous.calls += body.message.calls
    return sent


def _read_usage(sent: Sent, reply: list[Message], previous: Sent | None) -> None:
    """Real caches miss for reasons that a log lacks, such as a change to the client's tools. Its usage shows when."""
    if not (usage := sent.request.usage):
        return
    sent.output, sent.reported = usage.output_tokens, calibration.prompt_size(reply, usage)
    extends = previous and sent.view.shared_with(previous.view) == len(previous.view.items)
    if previous and extends and (repeated := min(previous.reported, sent.reported)):
        sent.missed = max(0, repeated - usage.cached_tokens)


class Tally:
    """The bills of one side of a replay. It is told of each request in turn."""

    def __init__(self, sizing: Sizing, padding: int = 0) -> None:
        self._sizing = sizing
        self._padding = padding  # of each view's estimate, which only stands in for what the log lacks
        self.bills: list[Bill] = []
        self._latest: dict[bool, tuple[Request, View]] = {}  # for a note, and for a reply

    def tokens(self, estimate: int) -> int:
        return self._sizing.tokens(estimate - self._padding)

    def send(self, sent: Sent, view: View) -> None:
        request, found = sent.request, 0
        if request.usage:  # the system text and tools may have been cached by another conversation
            found = min(request.usage.cached_tokens, self.tokens(view.overhead))
        for earlier, seen in self._latest.values():
            shared = view.shared_with(seen)
            if earlier.model == request.model and (shared or view.setup == seen.setup):
                repeated = self.tokens(view.overhead + size(view.items[:shared]))
                found = max(found, request.cache.finds(repeated, request.time - earlier.time, sent.missed))
        usage = request.cache.usage(self.tokens(view.estimate), sent.output, found=found)
        in_view = sent.prompts.intersection(item.number for item in view.shown)
        self.bills.append(bill_for(usage, request, len(sent.prompts), len(in_view)))
        self._latest[request.is_note] = request, view
