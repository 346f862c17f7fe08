"""What a conversation would have sent under another budget, beside what it did send. No model is called.

Both sides use our own estimate, so that they compare. A request hits the cache for as long as it repeats the one
before it; the cache never expires.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from timeslip.core.entries import WHOLE, CallKey, Entry, Fold, Pin, Said, Setup, TableWrite
from timeslip.core.fold import fold_in_place
from timeslip.core.items import show
from timeslip.core.view import View
from timeslip.errors import InvalidInput
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.timeline.store import open_forest

_SMALLEST_CACHED = 1_024
_USUAL_MODEL = {"chat": "gpt-5", "responses": "gpt-5", "anthropic": "claude-sonnet-4-5"}


@dataclass(frozen=True)
class Bill:
    requests: int
    peak_tokens: int
    input_tokens: int
    cached_tokens: int
    cost: float  # US dollars, output included


@dataclass(frozen=True)
class Replay:
    budget: int | None
    priced_as: str
    original: Bill
    replayed: Bill


@dataclass
class _Tally:
    sent: list[tuple[int, int]] = field(default_factory=list)  # each request's tokens, and how many were cached
    last: View | None = None

    def send(self, view: View) -> None:
        shared = 0
        if self.last and self.last.setup_id == view.setup_id:
            shared = view.overhead
            for old, new in zip(self.last.items, view.items, strict=False):
                if old != new:
                    break
                shared += new.tokens
        if shared < _SMALLEST_CACHED:
            shared = 0
        self.sent.append((view.estimate, shared))
        self.last = view

    def bill(self, written: list[int], model: str) -> Bill:
        cost = sum(_price(model, *request, output) for request, output in zip(self.sent, written, strict=True))
        sizes = [tokens for tokens, _ in self.sent]
        return Bill(len(sizes), max(sizes), sum(sizes), sum(cached for _, cached in self.sent), round(cost, 6))


def replay(forest: Forest, end: Entry, budget: int | None, model: str | None = None) -> Replay:
    """`model` is whose prices to use: by default the conversation's own, or a usual one if those are unknown."""
    entries = forest.tree.walk(end)
    view = forest.point(next(entries)).view
    head = Head.start(open_forest(":memory:"), replace(view.setup, budget=budget, workspace=None))
    original, replayed, written, own = _Tally(), _Tally(), [], None
    for entry in entries:
        if entry.trace:
            own = entry.trace.model
        if isinstance(said := entry.body, Said) and said.message.role == "assistant":
            if said.round == entry.number:
                original.send(view)
                replayed.send(head.view)
                written.append(0)
            written[-1] += show(entry.id, entry.number, said, entry.trace, WHOLE, view.count).tokens
        before, view = view, forest.advance(view, entry)
        if isinstance(entry.body, Fold):
            _repeat_fold(head, entry.body, _asking_call(before, view, entry.body))
        else:
            _repeat(head, entry, budget)
    head.forest.database.close()
    if not written:
        raise InvalidInput("there is nothing to replay: this timeline has no reply")
    if model is None:
        model = _USUAL_MODEL[view.setup.format]
        if own and _has_prices(own):
            model = own
    elif not _has_prices(model):
        raise InvalidInput(f"no prices are known for the model {model!r}")
    return Replay(budget, model, original.bill(written, model), replayed.bill(written, model))


def _repeat(head: Head, entry: Entry, budget: int | None) -> None:
    """Everything that was chosen is done again. Evictions are not: the new budget makes its own."""
    match entry.body:
        case Said(message, pinned=pinned):
            head.append(message, pin=pinned, strays=True, trace=entry.trace)
        case Setup() as setup:
            head.configure(replace(setup, budget=budget, workspace=None))
        case Pin(number):
            head.pin(head.locate(number))
        case TableWrite(rows):
            head.update_table(rows, announce="table" in entry.inserted)


def _repeat_fold(head: Head, fold: Fold, by_call: CallKey | None) -> None:
    # Under this budget the note may be too long, or its stretch gone already: eviction does the work instead.
    with suppress(InvalidInput):
        if fold.in_place:
            head.write(*fold_in_place(head.view, fold.first, fold.last, fold.note, by_call))
            return
        after = next(head.forest.tree.walk(head.entry))  # the root
        if fold.first > 1:
            after = head.locate(fold.first - 1)
        head.fold(head.span(after, head.locate(fold.last)), fold.note, by_call=by_call)


def _asking_call(before: View, after: View, fold: Fold) -> CallKey | None:
    """The model's call for this fold, if it made one. It is known by having left the view with the fold."""
    remaining = {key for item in after.latest_round for key, _ in item.calls}
    for item in before.latest_round:
        for key, call in item.calls:
            if before.setup.our_tool(call.name) == "fold" and key.message > fold.last and key not in remaining:
                return key
    return None


def _has_prices(model: str) -> bool:
    try:
        _price(model, 1, 0, 1)
    except LookupError:
        return False
    return True


def _price(model: str, tokens: int, cached: int, output: int) -> float:
    import genai_prices

    counts = {"input_tokens": tokens, "cache_read_tokens": cached, "output_tokens": output}
    # Anthropic charges extra for writing the cache, and we ask it to write everything new.
    if "claude" in model and tokens >= _SMALLEST_CACHED:
        counts["cache_write_tokens"] = tokens - cached
    return float(genai_prices.calc_price(genai_prices.Usage(**counts), model.rpartition("/")[2]).total_price)
