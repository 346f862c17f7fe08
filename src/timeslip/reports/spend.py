"""What conversations were billed, beside an estimate of what their client would have been billed without us.

Without us, a client sends its whole history at the same times, and gets the same replies. It has none of our tools,
and makes no request for a note or for a round of those tools. Where the estimate must guess, it favours the client:
its cache never misses while it is alive, and it compacts a long history early, to a short summary, and for nothing.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from timeslip.core.entries import Aside, CallKey, Cut, Entry, Fold, Pin, Said, Setup, Trace
from timeslip.core.message import Usage
from timeslip.core.text import one_line
from timeslip.core.tokens import Counter
from timeslip.core.view import setup_tokens
from timeslip.policy import clients, cost
from timeslip.providers.prices import cost_of, prices_of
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


@dataclass(frozen=True)
class Charge:
    """One request, as it was billed."""

    model: str
    time: float  # when it was sent
    billed: Usage
    life: int  # of its cache, in idle seconds

    def priced(self, usage: Usage) -> float | None:
        return cost_of(self.model, usage, self.life)


def answered(entry: Entry) -> Trace | None:
    """The request that an entry records, unless it failed."""
    if entry.trace and not entry.trace.error:
        return entry.trace
    return None


def charge_for(entry: Entry, trace: Trace, setup: Setup) -> Charge | None:
    """None if the provider gave no usage."""
    if not trace.usage:
        return None
    return Charge(trace.model, entry.time - trace.seconds, trace.usage, cost.cache_life(setup))


def spent(forest: Forest, conversations: Iterable[int]) -> Spend:
    """Over every branch of these conversations, each given by its number: `entry.conversation`."""
    return _summed([_Walk(forest, forest.tree.everything(conversation)) for conversation in set(conversations)])


def spent_since(forest: Forest, head: Entry, depth: int) -> Spend:
    """Over the timeline that ends at `head`, from this depth on."""
    return _summed([_Walk(forest, forest.tree.walk(head), since=depth)])


def _summed(walks: "list[_Walk]") -> Spend:
    requests = [request for walk in walks for request in walk.requests]
    alone = [pair for walk in walks for pair in _without_us(walk.requests)]
    unreported = sum(walk.unreported for walk in walks)
    return Spend(
        requests=len(requests) + unreported,
        usage=sum((request.billed for request in requests), Usage()),
        cuts=sum(walk.cuts for walk in walks),
        folds=sum(walk.folds for walk in walks),
        cost=cost.total(request.charge.priced(request.billed) for request in requests),
        usage_without=sum((usage for _, usage in alone), Usage()),
        cost_without=cost.total(request.charge.priced(usage) for request, usage in alone),
        unpriced=tuple(sorted({request.charge.model for request in requests if not prices_of(request.charge.model)})),
        unreported=unreported,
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
    latest: "_BilledRequest | None" = None
    our_calls: frozenset[CallKey] = frozenset()  # in the reply to that

    @property
    def tokens(self) -> int:
        return self.overhead + self.messages


@dataclass
class _BilledRequest:
    """One that was billed. What its reply called is filled in as the reply's pieces are met."""

    charge: Charge
    history: _History
    estimate: int = 0  # ours, of what was sent
    measured: bool = False  # whether the estimate is exact and the billed input is this one request's size
    is_note: bool = False
    as_billed: bool = False  # the client would have paid just the same
    whole: bool = False  # it held the client's history, and no other message
    callees: set[str] = field(default_factory=set)  # "ours", "theirs" or both

    @property
    def scale(self) -> float:
        """The provider's tokens for each of our estimate."""
        return self.billed.input_tokens / max(1, self.estimate)

    @property
    def only_for_us(self) -> bool:
        return self.is_note or self.callees == {"ours"}

    @property
    def billed(self) -> Usage:
        return self.charge.billed


class _Walk:
    """One pass over entries, parents first. It builds no view, since a status bar asks for this often.

    Those before the depth `since` make up the history, and are not counted.
    """

    def __init__(self, forest: Forest, entries: Iterable[Entry], since: int = 0) -> None:
        self.requests: list[_BilledRequest] = []
        self.cuts = self.folds = self.unreported = 0
        places: dict[str | None, tuple[_History, int, int]] = {}  # with each entry's `total` and `tokens`
        for entry in entries:
            history, total, in_view = places.get(entry.parent, (None, 0, 0))
            if isinstance(entry.body, Setup):
                history = _configured(history, entry.body, forest.count)
            assert history
            if trace := answered(entry):
                history = self._asked(history, entry, trace, in_view)
            match entry.body:
                case Said() as said:
                    history = _heard(history, said, entry.number, entry.total - total)
                case Pin(number, removed=True):
                    pinned = forest.tree.message(entry, number)
                    _, total_before, _ = places[pinned.parent]
                    history = replace(history, messages=history.messages - (pinned.total - total_before))
                    history = replace(history, sent=min(history.sent, history.tokens))
                case Cut():
                    self.cuts += 1
                case Fold():
                    self.folds += 1
            places[entry.id] = history, entry.total, entry.tokens
            if entry.depth < since:
                self.requests.clear()
                self.cuts = self.folds = self.unreported = 0

    def _asked(self, history: _History, entry: Entry, trace: Trace, in_view: int) -> _History:
        if not (charge := charge_for(entry, trace, history.setup)):
            self.unreported += 1
            return replace(history, latest=None)
        request = _BilledRequest(charge, history)
        self.requests.append(request)
        if not isinstance(entry.body, Said):
            request.is_note = isinstance(entry.body, Aside)
            request.as_billed = True  # unless it is a note, it is the client's retry
            return history
        request.estimate = in_view
        if entry.body.meter and entry.body.meter.estimated:
            request.estimate, request.measured = entry.body.meter.estimated, True
        request.as_billed = not trace.digest  # it was the client's own request
        request.whole = request.estimate == history.tokens + history.our_tools
        if not (request.as_billed or request.whole):
            request.history = history = _compacted(history, request.scale)
        return replace(history, sent=history.tokens, same_setup=True, latest=request, our_calls=frozenset())


def _configured(history: _History | None, setup: Setup, count: Counter) -> _History:
    overhead = sum(setup_tokens(replace(setup, tools=setup.own_tools), count).values())
    our_tools = sum(setup_tokens(setup, count).values()) - overhead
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


def _without_us(requests: list[_BilledRequest]) -> list[tuple[_BilledRequest, Usage]]:
    """Those that the client would have made too, each with the usage that it would have had."""
    all_billed = sum((request.billed for request in requests), Usage())
    ratio = _growth_ratio(requests)
    alone, previous = [], -math.inf
    for request in sorted(requests, key=lambda request: request.charge.time):
        if not request.only_for_us:
            cache = cost.Cache.shown_by(all_billed, request.charge.life)
            idle = request.charge.time - previous
            alone.append((request, _usage_alone(request, cache, ratio or request.scale, idle)))
        previous = request.charge.time
    return alone


def _growth_ratio(requests: list[_BilledRequest]) -> float | None:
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


def _usage_alone(request: _BilledRequest, cache: cost.Cache, ratio: float, idle: float) -> Usage:
    billed, history = request.billed, request.history
    if request.as_billed:
        return billed
    our_tools = round(history.our_tools * request.scale)
    if request.whole:
        return _less_its_opening(billed, our_tools)
    left_out = history.tokens + history.our_tools - request.estimate
    tokens = max(0, billed.input_tokens - our_tools + round(left_out * ratio))
    # What we really found in the cache, the client would have found too, whatever the clock says.
    found = max(0, billed.cached_tokens - our_tools)
    messages_were_cached = found > history.overhead * request.scale * _MARGIN
    if messages_were_cached or (history.same_setup and cache.outlasts(idle)):
        found = max(found, tokens - round((history.tokens - history.sent) * ratio))
    return cache.usage(tokens, billed.output_tokens, found=found)


def _less_its_opening(usage: Usage, tokens: int) -> Usage:
    """A request opens with what was read from the cache, and goes on with what was written to it."""
    read = min(tokens, usage.cached_tokens)
    written = min(tokens - read, usage.cache_write_tokens)
    return Usage(
        usage.input_tokens - tokens, usage.output_tokens, usage.cached_tokens - read, usage.cache_write_tokens - written
    )
