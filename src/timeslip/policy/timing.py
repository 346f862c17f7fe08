"""When to write before a request: a cut that lowers the bill, or a reminder that a cut is near."""

from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from timeslip.core import wording
from timeslip.core.entries import USUAL_CACHE_LIFE, Cut, Edit, Insertion, Setup
from timeslip.core.items import Round, Shown, role, size
from timeslip.core.message import Message
from timeslip.core.tokens import Counter
from timeslip.core.view import VOICE, View, setup_tokens
from timeslip.policy import clients
from timeslip.policy.cost import HOUR, Prices, cache_life, plan_cuts
from timeslip.policy.cutting import cut_to, fit
from timeslip.policy.folding import called, foldable

_REMIND_AT = 0.75  # of the room beside the system text and tools
_GAUGE_FROM = 0.25  # of the same. Until then a request is its author's own.
_GAUGE_EVERY = 0.1
_LISTED = 3
_THREAD = 6_000  # tokens, usually. A cut that is made for the bill keeps at most half of the room beside that.
_LEAST_GAIN = 0.1  # of the messages in view
_WINDOW_USED = 0.8  # by a budget that we choose: the reply needs the rest
_UNLISTED_WINDOW = 128_000  # tokens
_BUDGET_STEP = 10_000  # so that a small change to the system text leaves the budget as it was
_TWO_VIEWS = 6  # characters of text for each token of the budget
_WORTH_CUTTING = 0.5  # of the room
_ROOM_TO_READ = 0.15  # of the room. With less, the notes are to blame if a result does not fit.


@dataclass(frozen=True)
class Facts:
    """What policy needs to know that is not in the view."""

    idle_seconds: float  # since the previous request
    prices: Prices
    cache_life: int = 0  # as reported usage shows it, which counts if that is longer than the setup's
    pauses: int = 0  # so far, which an hour's cache would outlast and a brief one would not
    written: int = 0  # tokens of messages, so far


def before_request(view: View, facts: Facts) -> list[tuple[Edit, View]]:
    """The edits that are due, in order, each with the view that it leads to."""
    edits: list[tuple[Edit, View]] = []
    if view.voice != VOICE:  # an older rendering is kept for the past alone
        view = fit(view, view)
        edits.append((Insertion("voice"), view))
    if view.setup.cut == "cheap" and view.number and (cut := timed_cut(view, facts)):
        _, view = cut
        edits.append(cut)
    if (brief := _wants_a_brief_cache(view, facts)) != view.brief_cache:
        view = replace(view, brief_cache=brief)
        edits.append((Insertion("cache"), view))
    if warned := reminded(view) or gauged(view):
        edits.append((Insertion("reminder"), warned))
    return edits


def reminded(view: View) -> View | None:
    """The view with a reminder in it, if one is due and there is room for it."""
    budget, prefix = view.setup.budget, view.setup.offered_prefix
    if budget is None or prefix is None or view.reminded or view.fullness < _REMIND_AT:
        return None
    if view.tail.open or view.ends_with_reply or view.inserted("warning"):
        return None
    largest = sorted(_stretches(view), key=size)[-_LISTED:]
    lines = [_describe(stretch, view) for stretch in reversed(largest)]
    warned = view.saying("warning", wording.warning(prefix, view.number, view.tokens, budget, lines))
    return fit(replace(warned, reminded=True), view) if warned.fits else None


def gauged(view: View) -> View | None:
    """The view with its latest result's number and the room that is left, by which a model sizes reads and folds."""
    budget = view.setup.budget
    if budget is None or view.setup.offered_prefix is None or view.fullness < _GAUGE_FROM:
        return None
    if view.tail.open or view.ends_with_reply:
        return None
    since = list(takewhile(lambda item: role(item) not in ("notice", "warning"), reversed(view.items)))
    if size(since) < (view.room or 0) * _GAUGE_EVERY:
        return None
    told = view.saying("notice", wording.gauge(view.number, view.tokens, budget))
    ends_a_result = role(told.items[-1]) == "notice" and told.items[-1].round  # elsewhere it may be the user's voice
    return told if ends_a_result and told.fits else None


def _stretches(view: View) -> list[Round]:
    """Runs of rounds that could be folded. One ends at a prompt, or once it has a fifth of the view."""
    prompts = {item.number for item in view.shown if item.message.role == "user"}
    enough = size(view.items) // 5
    stretches: list[Round] = []
    for round, _ in foldable(view):
        if "note" in map(role, round):
            continue  # folding it again would win next to nothing
        latest = stretches[-1] if stretches else []
        if latest and size(latest) < enough and prompts.isdisjoint(range(latest[-1].number + 1, round[0].number)):
            latest += round
        else:
            stretches.append(list(round))
    return stretches


def _describe(stretch: Round, view: View) -> str:
    # These words may be sent as the user's or the system's, so they hold no name that a model made up.
    offered = {(tool.get("function") or tool).get("name") for tool in view.setup.tools}
    tools = [tool for tool in called(stretch, view) if tool.partition(" ")[0] in offered][:2]
    return wording.stretch(stretch[0].number, stretch[-1].number, round(size(stretch) * view.meter.scale), tools)


def timed_cut(view: View, facts: Facts) -> tuple[Cut, View] | None:
    """A cut that lowers the bill, though the view still fits.

    A cut makes the provider write its cache again. That is free if the cache has expired, and otherwise is worth it
    once carrying the old rounds has cost more than that and the misses that follow it.
    """
    budget, prices = view.setup.budget, facts.prices
    if budget is None or view.tail.open or view.ends_with_reply or _would_lose_thinking(view):
        return None
    life = _cache_life(view, facts)
    cold = facts.idle_seconds > life
    plan = plan_cuts(prices, life, view.overhead, most=max((view.room or 0) - _THREAD, 0) / 2)

    def pays(kept: int) -> bool:
        if kept > size(view.items) * (1 - _LEAST_GAIN):
            return False
        return cold or _carried(view, kept) * prices.cache_read > plan.price * kept / max(1, plan.kept)

    thread_ends = max((at for at, item in enumerate(view.items, 1) if role(item) == "pointer"), default=0)
    if not pays(size(view.items[:thread_ends]) + plan.kept):  # a quick guess, since this is asked before every request
        return None
    cut = cut_to(view, budget, kept=plan.kept)
    if not pays(size(cut.items)):
        return None
    return Cut(view.tokens - cut.tokens, "cold" if cold else "carried"), cut


def cut_for_notes(view: View) -> View | None:
    """After a fold that undid a cut. If the notes fill the view, every later result would be cut for and folded so."""
    budget = view.setup.budget
    if budget is None or view.tail.open or _would_lose_thinking(view):
        return None
    if view.meter.allows(budget) - view.estimate > (view.room or 0) * _ROOM_TO_READ:
        return None
    cut = cut_to(view, budget)
    return cut if size(cut.items) < size(view.items) * (1 - _LEAST_GAIN) else None


def _cache_life(view: View, facts: Facts) -> int:
    if view.brief_cache and view.setup.sets_marks:
        return USUAL_CACHE_LIFE
    return max(cache_life(view.setup), facts.cache_life)


def _wants_a_brief_cache(view: View, facts: Facts) -> bool:
    """An hour's cache costs more for every token written, and a brief one is written again after every pause.

    It is decided at the start, and again whenever the cache has expired, since a change then loses nothing.
    """
    setup, prices = view.setup, facts.prices
    if not (setup.sets_marks and setup.cut == "cheap" and cache_life(setup) >= HOUR):
        return False
    is_warm = facts.idle_seconds <= _cache_life(view, facts)
    if is_warm and any(item.message.role == "assistant" for item in view.shown):
        return view.brief_cache
    rewritten = max(0, facts.pauses - 1) * size(view.items) * (prices.cache_write - prices.cache_read)
    return rewritten <= facts.written * (prices.cache_write_1h - prices.cache_write)


def _would_lose_thinking(view: View) -> bool:
    """A cut drops signed thinking, which a turn that is under way still needs."""
    if not any(item.has_bound_thinking for item in view.shown):
        return False
    last = next(item.message for item in reversed(view.shown) if item.message.role != "system")
    return not (last.role == "user" and clients.is_typed(last))


def _carried(view: View, kept: int) -> int:
    """The tokens beyond `kept` that were sent, summed over the requests whose replies are in view."""
    carried = sent = 0
    for item in view.items:
        if isinstance(item, Shown) and item.message.role == "assistant" and item.round == item.number:
            carried += max(0, sent - kept)
        sent += item.tokens
    return carried


def with_a_budget(setup: Setup, prices: Prices, window: int | None, count: Counter) -> Setup:
    """`setup`, with the room for messages that costs least beside its system text and tools, inside the window."""
    overhead = sum(setup_tokens(setup, count).values())
    life = USUAL_CACHE_LIFE if setup.sets_marks else cache_life(setup)
    budget = round((overhead + plan_cuts(prices, life, overhead).room) / _BUDGET_STEP) * _BUDGET_STEP
    return replace(setup, budget=min(budget, int((window or _UNLISTED_WINDOW) * _WINDOW_USED)))


def far_back(news: list[Message], budget: int | None) -> int:
    """How many are followed by text to fill about two views. A long message may be clipped, so it counts for less."""
    if budget is None:
        return 0
    following = accumulate(min(len(message.text), budget // 4) for message in reversed(news))
    return sum(characters > _TWO_VIEWS * budget for characters in following)


def would_overflow(view: View, message: Message) -> bool:
    budget = view.setup.budget
    return budget is not None and view.fullness > _WORTH_CUTTING and view.tokens + view.count(message.text) > budget


def cut_for_no_model(view: View) -> View:
    """A view far back in a catch-up is never sent, so it keeps the thread and the latest round, and no working set."""
    assert view.setup.budget
    return cut_to(view, view.setup.budget, kept=1)
