"""What conversations were billed, beside an estimate of what their client would have been billed without us.

Without us, a client sends its whole history at the same times, and gets the same replies. It has none of our tools,
and makes no request for a note, for a round of those tools, or to read again what a cut took. Its cache never misses
while it is alive. It compacts when its window is nearly full, and pays for the summary.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from timeslip.core.entries import CallKey, Cut, Entry, Fold, Pin, Said, Setup
from timeslip.core.message import Call, Usage
from timeslip.core.text import one_line
from timeslip.core.view import setup_tokens
from timeslip.policy import clients, cost
from timeslip.providers.prices import window_of
from timeslip.reports.requests import Request, Walk, mended
from timeslip.reports.rereading import Losses
from timeslip.timeline.forest import Forest

_SUMMARY = 5_000
_MARGIN = 1.25  # for the error in our estimate of the system text and tools


@dataclass(frozen=True)
class Spend:
    """Costs are in US dollars, and None if the prices of any model that was used are unknown."""

    requests: int
    usage: Usage  # as billed
    cuts: int
    folds: int
    cost: float | None
    usage_without: Usage  # an estimate, as is the next
    cost_without: float | None
    unpriced: tuple[str, ...]  # the models whose prices are unknown
    unreported: int  # requests whose usage the provider did not give, which are in none of the sums
    rereads: int = 0  # rounds that mostly read again what had left the view, which are billed to us alone
    estimated_outputs: int = 0  # replies whose logged count of output was plainly too small

    @property
    def saving(self) -> float | None:
        """Below zero for a loss."""
        if self.cost is None or self.cost_without is None:
            return None
        return round(self.cost_without - self.cost, 6)


def spent(forest: Forest, conversations: Iterable[int]) -> Spend:
    """Over every branch of these conversations, each given by its number: `entry.conversation`."""
    return _spend(forest, map(forest.tree.everything, set(conversations)), since=0)


def spent_since(forest: Forest, head: Entry, depth: int) -> Spend:
    """Over the timeline that ends at `head`, from this depth on."""
    return _spend(forest, [forest.tree.walk(head)], since=depth)


def _spend(forest: Forest, conversations: Iterable[Iterable[Entry]], since: int) -> Spend:
    counts: Counter[type] = Counter()
    paid: list[_Paid] = []
    alone: list[tuple[Request, Usage]] = []
    estimated: set[str] = set()
    for entries in conversations:
        in_this_one = _paid_in(forest, mended(entries, estimated, since), since, counts)
        paid += in_this_one
        alone += _without_us(in_this_one)
    return Spend(
        requests=counts[Request],
        usage=sum((one.billed for one in paid), Usage()),
        cuts=counts[Cut],
        folds=counts[Fold],
        cost=cost.total(one.request.priced(one.billed) for one in paid),
        usage_without=sum((usage for _, usage in alone), Usage()),
        cost_without=cost.total(request.priced(usage) for request, usage in alone),
        unpriced=tuple(sorted({one.request.model for one in paid if one.request.priced(one.billed) is None})),
        unreported=counts[Request] - len(paid),
        rereads=sum(one.is_a_reread for one in paid),
        estimated_outputs=len(estimated),
    )


def receipt(spend: Spend) -> str:
    """A few plain lines, for a person."""
    usage = spend.usage
    counts = f"Requests: {spend.requests:,}. Cuts: {spend.cuts:,}. Folds: {spend.folds:,}."
    if spend.cuts or spend.folds or spend.rereads:
        counts += f" Rounds that read again what had left: {spend.rereads:,}."
    lines = [counts]
    if spend.unreported:
        lines.append(f"The provider gave no usage for {spend.unreported:,} of the requests, so they are not counted.")
    if spend.requests == spend.unreported:
        return "\n".join(lines)
    if spend.cost is None or spend.cost_without is None:
        lines.append(f"Cost: unknown. {no_prices(spend.unpriced)}")
    else:
        amounts = f"{dollars(spend.cost)}. Without timeslip, about {dollars(spend.cost_without)}"
        lines.append(f"Cost: {verdict(spend.cost, spend.cost_without)}. At list prices, {amounts}.")
    lines.append(
        f"Tokens: {usage.input_tokens:,} in ({usage.cached_tokens:,} from the cache) and {usage.output_tokens:,} out. "
        f"Without timeslip, about {spend.usage_without.input_tokens:,} in."
    )
    if spend.estimated_outputs:
        lines.append(outputs_estimated(spend.estimated_outputs))
    return "\n".join(lines)


def verdict(paid: float, otherwise: float) -> str:
    """The saving or the loss as a share, which holds on a subscription too."""
    if not otherwise or abs(paid - otherwise) < 0.005 * otherwise:
        return "about even"
    amount = f"{abs(paid - otherwise) / otherwise:.0%}"
    if paid > otherwise:
        return f"a loss of {amount}"
    return f"a saving of {amount}"


def outputs_estimated(replies: int) -> str:
    return f"The log's output counts are too small for {replies:,} of the replies, so those are estimated."


def dollars(amount: float) -> str:
    if amount < 0.1:
        return f"${amount:.4f}"
    return f"${amount:,.2f}"


def no_prices(models: Iterable[str]) -> str:
    names = ", ".join(one_line(model, 80) or "a model with no name" for model in models)
    return f"No prices are known for {names}; TIMESLIP_PRICES can give them."


@dataclass(frozen=True)
class _History:
    """The client's own history at one entry. Sizes are our estimates."""

    setup: Setup
    overhead: int = 0  # the system text and the client's tools
    our_tools: int = 0
    messages: int = 0
    sent: int = 0  # how much of it the client's previous request held
    same_setup: bool = False  # as that request's
    reported_growth: int = 0  # from each request to the next, by the provider's count
    estimated_growth: int = 0  # the same, by ours
    least_window: int = 0  # that the client has shown itself to have
    latest: "_Paid | None" = None
    in_round: int = 0  # how much of `messages` is the reply to that, and its results
    our_calls: frozenset[CallKey] = frozenset()  # in the reply to that

    @property
    def tokens(self) -> int:
        return self.overhead + self.messages


@dataclass
class _Paid:
    """A request that has a usage, beside the client's history. `calls` is filled in as its reply's pieces are met."""

    request: Request
    billed: Usage
    history: _History
    estimate: int = 0  # ours, of what was sent
    measured: bool = False  # whether the estimate is exact and the billed input is this one request's size
    as_billed: bool = True  # the client would have paid just the same
    whole: bool = False  # it held the client's history, and no other message
    result_size: int = 0  # characters, from the client's tools
    repeated: int = 0  # those of them that had left the view
    calls: list[Call] = field(default_factory=list)  # in its reply
    summarised: _History | None = None  # what the client would have compacted first

    @property
    def is_a_reread(self) -> bool:
        return 2 * self.repeated > self.result_size and not any(map(_acts, self.calls))

    @property
    def scale(self) -> float:
        """The provider's tokens for each of our estimate."""
        return self.billed.input_tokens / max(1, self.estimate)

    @property
    def ratio(self) -> float:
        """The same for messages alone, where their growth shows it. `scale` has the system text and tools mixed in."""
        if self.history.reported_growth <= 0:
            return self.scale
        return self.history.reported_growth / self.history.estimated_growth

    @property
    def only_for_us(self) -> bool:
        ours = [self.history.setup.our_tool(call.name) for call in self.calls]
        return self.request.is_note or bool(ours and all(ours)) or self.is_a_reread


def _acts(call: Call) -> bool:
    """Whether it changes a file or the plan, whose confirmation reads the same each time."""
    return clients.writes_the_plan(call) or "Changed" in dict(clients.files(call))


def _paid_in(forest: Forest, entries: Iterable[Entry], since: int, counts: Counter[type]) -> list[_Paid]:
    """Adds each request and each type of entry to `counts`. Entries before the depth `since` are only history."""
    walk, losses, paid = Walk(), Losses(), []
    histories: dict[str | None, _History] = {None: _History(Setup())}
    copied_at = 0.0  # anything older is on another conversation's bill
    for entry in entries:
        visit, history = walk.visit(entry), histories[entry.parent]
        if isinstance(entry.body, Setup):
            history = _after_setup(history, entry.body, forest)
            if entry.body.origin and not entry.parent:
                copied_at = entry.time
        if visit.request and history.latest and history.latest.only_for_us:
            messages, sent = history.messages - history.in_round, history.latest.history.sent
            history = replace(history, messages=messages, in_round=0, sent=sent)
        if visit.request and visit.request.usage:
            paid.append(_Paid(visit.request, visit.request.usage, history))
            history = _after_request(paid[-1], entry, walk.visits[entry.parent].tokens)
        elif visit.request:
            history = replace(history, latest=None)
        match entry.body:
            case Said() as said:
                history = _after_message(history, said, entry, visit.added, losses)
            case Pin(number, removed=True):
                pinned = walk.visits[forest.tree.message(entry, number).id]
                history = replace(history, messages=history.messages - pinned.added)
                history = replace(history, sent=min(history.sent, history.tokens))
        histories[entry.id] = history
        losses.add(entry)
        if entry.depth < since:
            paid.clear()
        elif entry.time >= copied_at:
            counts.update([type(entry.body), type(visit.request)])
    return paid


def _after_request(paid: _Paid, entry: Entry, in_view: int) -> _History:
    """The history after a request. A note or a client's retry leaves it as it was."""
    if not (isinstance(entry.body, Said) and entry.trace):
        return paid.history
    paid.estimate = in_view
    if entry.body.meter and entry.body.meter.estimated:
        paid.estimate, paid.measured = entry.body.meter.estimated, True
    paid.as_billed = not entry.trace.digest  # it was the client's own request
    paid.whole = paid.estimate == paid.history.tokens + paid.history.our_tools
    earlier = paid.history.latest
    if earlier and earlier.measured and paid.measured and paid.estimate > earlier.estimate:
        reported = paid.history.reported_growth + paid.billed.input_tokens - earlier.billed.input_tokens
        estimated = paid.history.estimated_growth + paid.estimate - earlier.estimate
        paid.history = replace(paid.history, reported_growth=reported, estimated_growth=estimated)
    if not (paid.as_billed or paid.whole):
        _compact_if_due(paid)
    history = paid.history
    return replace(history, sent=history.tokens, same_setup=True, latest=paid, in_round=0, our_calls=frozenset())


def _after_setup(history: _History, setup: Setup, forest: Forest) -> _History:
    overhead = sum(setup_tokens(replace(setup, tools=setup.own_tools), forest.count).values())
    our_tools = sum(setup_tokens(setup, forest.count).values()) - overhead
    old = history.setup
    unchanged = (old.model, old.system_text, old.own_tools) == (setup.model, setup.system_text, setup.own_tools)
    same_setup = history.same_setup and unchanged
    return replace(history, setup=setup, overhead=overhead, our_tools=our_tools, same_setup=same_setup)


def _after_message(history: _History, said: Said, entry: Entry, tokens: int, losses: Losses) -> _History:
    """The history after one more message, which joins it unless it is a result of our tools."""
    request = history.latest
    if clients.summary_in(said.message):  # the client has really compacted
        return replace(history, messages=tokens, in_round=0, sent=history.overhead)
    if said.answers and history.our_calls.issuperset(said.answers):
        return history
    if request and said.answers and not request.as_billed:
        request.result_size += losses.size(entry)
        request.repeated += losses.repeated(entry)
    if request:
        request.calls += said.message.calls
    our_calls = set(history.our_calls)
    for place, call in enumerate(said.message.calls):
        if history.setup.our_tool(call.name):
            our_calls.add(CallKey(entry.number, place))
    in_round = history.in_round
    if said.message.role in ("assistant", "tool"):
        in_round += tokens
    return replace(history, messages=history.messages + tokens, in_round=in_round, our_calls=frozenset(our_calls))


def _compact_if_due(paid: _Paid) -> None:
    """A larger budget shows that the model takes more than is listed. So does a client that arrives with more."""
    history, setup = paid.history, paid.history.setup
    tokens = paid.billed.input_tokens + (history.tokens - paid.estimate) * paid.ratio
    if setup.budget is None or tokens <= max(setup.budget, history.least_window):
        return
    window = window_of(paid.request.model) or clients.USUAL_WINDOW
    if tokens <= clients.compacts_at(setup, window):
        return
    if history.sent:
        paid.summarised = history
        paid.history = replace(history, messages=min(history.messages, _SUMMARY), sent=history.overhead)
    elif tokens > window and not setup.compacts_at:
        paid.history = replace(history, least_window=clients.LONG_WINDOW)


def _without_us(requests: list[_Paid]) -> list[tuple[Request, Usage]]:
    """Those that the client would have made too, each with the usage that it would have had."""
    alone, previous = [], -math.inf
    for paid in sorted(requests, key=lambda paid: paid.request.time):
        idle = paid.request.time - previous
        if paid.summarised:
            asking = replace(paid, history=paid.summarised, billed=replace(paid.billed, output_tokens=_SUMMARY))
            alone.append((paid.request, _usage_alone(asking, idle)))
        if not paid.only_for_us:
            alone.append((paid.request, _usage_alone(paid, idle)))
        previous = paid.request.time
    return alone


def _usage_alone(request: _Paid, idle: float) -> Usage:
    billed, history, ratio, cache = request.billed, request.history, request.ratio, request.request.cache
    if request.as_billed:
        return billed
    our_tools = round(history.our_tools * request.scale)
    # We may mark messages for five minutes, where the client's own marks would have been for an hour.
    was_brief = billed.cache_write_5m_tokens > 0 and history.setup.cache_life >= cost.HOUR
    if request.whole and not was_brief:
        return _without_prefix(billed, our_tools)
    left_out = history.tokens + history.our_tools - request.estimate
    tokens = max(0, billed.input_tokens - our_tools + round(left_out * ratio))
    # What we really found in the cache, the client would have found too, whatever the clock says.
    found = max(0, billed.cached_tokens - our_tools)
    messages_were_cached = found > history.overhead * request.scale * _MARGIN
    # Where every prefix is cached unasked, losing even the system text shows that the cache had gone.
    gone = not (cache.writes or billed.cached_tokens) and history.overhead * request.scale > 2 * cost.SHORTEST_CACHED
    if messages_were_cached or (history.same_setup and not gone):
        repeated = tokens - round((history.tokens - history.sent) * ratio)
        found = max(found, cache.finds(repeated, idle, missed=0 if messages_were_cached else None))
    usage = cache.usage(tokens, billed.output_tokens, found=found)
    if was_brief:
        return replace(usage, cache_write_1h_tokens=usage.cache_write_tokens)
    return usage


def _without_prefix(usage: Usage, tokens: int) -> Usage:
    """A request opens with what was read from the cache, and goes on with what was written to it."""
    read = min(tokens, usage.cached_tokens)
    written = min(tokens - read, usage.cache_write_tokens)
    cached, written = usage.cached_tokens - read, usage.cache_write_tokens - written
    return replace(usage, input_tokens=usage.input_tokens - tokens, cached_tokens=cached, cache_write_tokens=written)
