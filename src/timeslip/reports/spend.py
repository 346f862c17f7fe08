"""What conversations were billed, beside an estimate of what their client would have been billed without us.

Without us, a client sends its whole history at the same times, and gets the same replies. It has none of our tools,
and makes no request for a note or for a round of those tools. Where the estimate must guess, it favours the client:
its cache never misses while it is alive, and it compacts a long history early, to a short summary, and for nothing.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from timeslip.core.entries import CallKey, Cut, Entry, Fold, Pin, Said, Setup
from timeslip.core.message import Usage
from timeslip.core.text import one_line
from timeslip.core.view import setup_tokens
from timeslip.policy import clients, cost
from timeslip.providers.prices import prices_of
from timeslip.reports.requests import Request, Walk
from timeslip.timeline.forest import Forest

_COMPACTS_AT = 160_000  # tokens: four fifths of the usual window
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
    for entries in conversations:
        in_this_one = _paid_in(forest, entries, since, counts)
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
        unpriced=tuple(sorted({one.request.model for one in paid if not prices_of(one.request.model)})),
        unreported=counts[Request] - len(paid),
    )


def receipt(spend: Spend) -> str:
    """A few plain lines, for a person."""
    usage = spend.usage
    lines = [f"Requests: {spend.requests:,}. Cuts: {spend.cuts:,}. Folds: {spend.folds:,}."]
    if spend.unreported:
        lines.append(f"The provider gave no usage for {spend.unreported:,} of the requests, so they are not counted.")
    if spend.requests == spend.unreported:
        return "\n".join(lines)
    lines.append(
        f"Tokens: {usage.input_tokens:,} in ({usage.cached_tokens:,} from the cache) and {usage.output_tokens:,} out. "
        f"Without timeslip, about {spend.usage_without.input_tokens:,} in."
    )
    if spend.cost is None or spend.cost_without is None:
        lines.append(f"Cost: unknown. {no_prices(spend.unpriced)}")
    else:
        without = dollars(spend.cost_without)
        lines.append(f"Cost: {dollars(spend.cost)}. Without timeslip, about {without}: {verdict(spend)}.")
    if spend.cuts or spend.folds:
        lines.append(
            f"That assumes the same replies, and a client that compacts its history past {_COMPACTS_AT:,} tokens."
        )
    return "\n".join(lines)


def billed(spend: Spend) -> str:
    """What was paid, in one line."""
    words = [f"requests: {spend.requests:,}"]
    if spend.unreported:
        words.append(f"{spend.unreported:,} of them with no usage given")
    if spend.requests > spend.unreported:
        usage = spend.usage
        words.append(f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} from the cache)")
        words.append(f"{usage.output_tokens:,} out")
        if spend.cost is None:
            words.append(f"cost unknown. {no_prices(spend.unpriced)}")
        else:
            words.append(dollars(spend.cost))
    return ", ".join(words)


def verdict(spend: Spend) -> str:
    """The saving or the loss, in a few words."""
    if spend.saving is None:
        return "no prices"
    if not spend.cost_without or abs(spend.saving) < 0.005 * spend.cost_without:
        return "about even"
    amount = f"{dollars(abs(spend.saving))} ({abs(spend.saving) / spend.cost_without:.0%})"
    if spend.saving < 0:
        return f"a loss of {amount}"
    return f"a saving of {amount}"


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
    overhead: int  # the system text and the client's tools
    our_tools: int
    messages: int = 0
    sent: int = 0  # how much of it the client's previous request held
    same_setup: bool = False  # as that request's
    latest: "_Paid | None" = None
    our_calls: frozenset[CallKey] = frozenset()  # in the reply to that

    @property
    def tokens(self) -> int:
        return self.overhead + self.messages


@dataclass
class _Paid:
    """A request that has a usage, beside the client's history. `callees` is filled in as its reply's pieces are met."""

    request: Request
    billed: Usage
    history: _History
    estimate: int = 0  # ours, of what was sent
    measured: bool = False  # whether the estimate is exact and the billed input is this one request's size
    as_billed: bool = True  # the client would have paid just the same
    whole: bool = False  # it held the client's history, and no other message
    callees: set[str] = field(default_factory=set)  # "ours", "theirs" or both

    @property
    def scale(self) -> float:
        """The provider's tokens for each of our estimate."""
        return self.billed.input_tokens / max(1, self.estimate)

    @property
    def only_for_us(self) -> bool:
        return self.request.is_note or self.callees == {"ours"}


def _paid_in(forest: Forest, entries: Iterable[Entry], since: int, counts: Counter[type]) -> list[_Paid]:
    """Adds each request and each type of entry to `counts`. Entries before the depth `since` are only history."""
    walk, paid = Walk(), []
    histories: dict[str | None, _History] = {}
    for entry in entries:
        visit, history = walk.visit(entry), histories.get(entry.parent)
        if isinstance(entry.body, Setup):
            history = _configured(history, entry.body, forest)
        assert history
        if visit.request and visit.request.usage:
            paid.append(_Paid(visit.request, visit.request.usage, history))
            history = _asked(paid[-1], entry, walk.visits[entry.parent].tokens)
        elif visit.request:
            history = replace(history, latest=None)
        match entry.body:
            case Said() as said:
                history = _heard(history, said, entry.number, visit.added)
            case Pin(number, removed=True):
                pinned = walk.visits[forest.tree.message(entry, number).id]
                history = replace(history, messages=history.messages - pinned.added)
                history = replace(history, sent=min(history.sent, history.tokens))
        histories[entry.id] = history
        if entry.depth < since:
            paid.clear()
        else:
            counts.update([type(entry.body), type(visit.request)])
    return paid


def _asked(paid: _Paid, entry: Entry, in_view: int) -> _History:
    """The history after a request. A note or a client's retry leaves it as it was."""
    if not (isinstance(entry.body, Said) and entry.trace):
        return paid.history
    paid.estimate = in_view
    if entry.body.meter and entry.body.meter.estimated:
        paid.estimate, paid.measured = entry.body.meter.estimated, True
    paid.as_billed = not entry.trace.digest  # it was the client's own request
    paid.whole = paid.estimate == paid.history.tokens + paid.history.our_tools
    if not (paid.as_billed or paid.whole):
        paid.history = _compacted(paid.history, paid.scale)
    return replace(paid.history, sent=paid.history.tokens, same_setup=True, latest=paid, our_calls=frozenset())


def _configured(history: _History | None, setup: Setup, forest: Forest) -> _History:
    overhead = sum(setup_tokens(replace(setup, tools=setup.own_tools), forest.count).values())
    our_tools = sum(setup_tokens(setup, forest.count).values()) - overhead
    if history is None:
        return _History(setup, overhead, our_tools)
    old = history.setup
    unchanged = (old.model, old.system_text, old.own_tools) == (setup.model, setup.system_text, setup.own_tools)
    same_setup = history.same_setup and unchanged
    return replace(history, setup=setup, overhead=overhead, our_tools=our_tools, same_setup=same_setup)


def _heard(history: _History, said: Said, number: int, tokens: int) -> _History:
    """The history after one more message, which joins it unless it belongs to a round of our tools."""
    request = history.latest
    if clients.summary_in(said.message):  # the client has really compacted
        return replace(history, messages=tokens, sent=history.overhead)
    if said.answers and history.our_calls.issuperset(said.answers):
        if request and request.only_for_us:
            return replace(history, messages=request.history.messages, sent=request.history.sent)
        return history
    our_calls = set(history.our_calls)
    for place, call in enumerate(said.message.calls):
        callee = "theirs"
        if history.setup.our_tool(call.name):
            callee = "ours"
            our_calls.add(CallKey(number, place))
        if request:
            request.callees.add(callee)
    return replace(history, messages=history.messages + tokens, our_calls=frozenset(our_calls))


def _compacted(history: _History, scale: float) -> _History:
    """A client's history cannot grow for ever. A larger budget shows that its model takes more."""
    if history.setup.budget is None or history.tokens * scale <= max(_COMPACTS_AT, history.setup.budget):
        return history
    return replace(history, messages=min(history.messages, _SUMMARY), sent=history.overhead)


def _without_us(requests: list[_Paid]) -> list[tuple[Request, Usage]]:
    """Those that the client would have made too, each with the usage that it would have had."""
    all_billed = sum((paid.billed for paid in requests), Usage())
    ratio = _growth_ratio(requests)
    alone, previous = [], -math.inf
    for paid in sorted(requests, key=lambda paid: paid.request.time):
        if not paid.only_for_us:
            cache = cost.Cache.shown_by(all_billed, paid.request.cache_life)
            alone.append((paid.request, _usage_alone(paid, cache, ratio or paid.scale, paid.request.time - previous)))
        previous = paid.request.time
    return alone


def _growth_ratio(requests: list[_Paid]) -> float | None:
    """The provider's tokens for each that we estimate in messages. A whole request's ratio has its tools mixed in."""
    reported = estimated = 0
    for request in requests:
        earlier = request.history.latest
        if earlier and earlier.measured and request.measured and request.estimate > earlier.estimate:
            reported += request.billed.input_tokens - earlier.billed.input_tokens
            estimated += request.estimate - earlier.estimate
    if reported <= 0:
        return None
    return reported / estimated


def _usage_alone(request: _Paid, cache: cost.Cache, ratio: float, idle: float) -> Usage:
    billed, history = request.billed, request.history
    if request.as_billed:
        return billed
    our_tools = round(history.our_tools * request.scale)
    if request.whole:
        return _without_prefix(billed, our_tools)
    left_out = history.tokens + history.our_tools - request.estimate
    tokens = max(0, billed.input_tokens - our_tools + round(left_out * ratio))
    # What we really found in the cache, the client would have found too, whatever the clock says.
    found = max(0, billed.cached_tokens - our_tools)
    messages_were_cached = found > history.overhead * request.scale * _MARGIN
    if messages_were_cached or history.same_setup:
        repeated = tokens - round((history.tokens - history.sent) * ratio)
        found = max(found, cache.finds(repeated, idle, missed=0 if messages_were_cached else None))
    return cache.usage(tokens, billed.output_tokens, found=found)


def _without_prefix(usage: Usage, tokens: int) -> Usage:
    """A request opens with what was read from the cache, and goes on with what was written to it."""
    read = min(tokens, usage.cached_tokens)
    written = min(tokens - read, usage.cache_write_tokens)
    return Usage(
        usage.input_tokens - tokens, usage.output_tokens, usage.cached_tokens - read, usage.cache_write_tokens - written
    )
