"""Making a view fit its budget. A cut loses the provider's cache, so it is rare and large."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

from timeslip.core import wording
from timeslip.core.items import Inserted, Item, Round, Shown, calls_in, role, rounds, shown_in, size, traits
from timeslip.core.message import Call, Opaque, Part, Thinking
from timeslip.core.tokens import Counter, part_tokens
from timeslip.core.view import VOICE, View, setup_tokens
from timeslip.errors import BudgetTooSmall
from timeslip.policy import clients
from timeslip.policy.claims import as_claimed, claims_in
from timeslip.policy.thread import Thread, with_stand_ins
from timeslip.policy.working_set import working_set

_LEFT_BY_A_CUT = 0.58  # of the room. Less would lower the bill, and lose more of the names that the next calls need.
_NEWEST = 4_000  # tokens of whole rounds, which come before any excerpt. So a tight budget has none.
_THREAD_SHARE = 0.4  # of the room that the table leaves
# What a pointer and a few of the shortest clips need. Pins may not eat into it, or no message could follow them.
_WORKING_ROOM = 150
_SHORTEST_CLIP = 30
_STATEMENT_CLIP = 300  # characters, beside a prompt that is itself too long


def fit(view: View, before: View) -> View:
    """`view`, an edit of `before`, made valid and no larger than its budget. Raises `BudgetTooSmall`."""
    reminded = view.reminded and view.fullness > _LEFT_BY_A_CUT  # a fold that does as well as a cut earns another
    view = replace(view, voice=VOICE, reminded=reminded).closed().settled(before)
    if view.fits or view.setup.budget is None:
        return view
    return cut_to(view, view.setup.budget)


def require_working_room(view: View) -> None:
    """Refuse a setup or a pin that fits but would leave the conversation stuck."""
    if view.setup.budget is None:
        return
    # A pin holds its whole round, whose other messages can be clipped only so far, results yet to come included.
    held = {item.round for item in view.pinned}
    beside: Round = [item for item in view.shown if item.round in held and item.id not in view.pins]
    least = size(squeeze(beside, 0, view.count))
    if view.tail.round in held:
        least += _SHORTEST_CLIP * len(view.tail.open)
    table = view.count(wording.rows(view.table))
    needed = {"the rest of their rounds": least, "table": table, "room to work": _WORKING_ROOM}
    if (view.room or 0) < sum(needed.values()):
        raise _too_small(view, view.setup.budget, view.pinned, needed)


def cut_to(view: View, budget: int, *, archived: int = 0, kept: int | None = None) -> View:
    """Shrink `view` to a little over half of `budget` or, given `kept`, to the thread and so many tokens more.

    `archived` is the last message known to have left it already.
    """
    cut = _Cutting(replace(view, meter=view.meter.unanchored(), voice=VOICE, reminded=False), budget, archived)
    cut.clip_latest_round()
    if kept == 0 or cut.has_no_room_for_the_calls:
        cut.archive_latest_round()
    else:
        cut.archive_old_rounds(kept)
    last_resorts = cut.archive_latest_round, cut.give_up_the_thread, cut.hide_calls_beside_pins
    for rule in (cut.clip_prompt, cut.clip_what_stays, *last_resorts):
        if not cut.fits:
            rule()
    if not cut.fits:
        raise _too_small(cut.view, budget, list(cut.view.items), {})
    return cut.view.settled(view)


class _Cutting:
    """One cut under way. Each public method is a rule that gives something up, and `cut_to` says in what order.

    Rounds are known by their place in the view. Those before `_start` are taken, unless they are held, and the thread
    stands in for them. `view` is what would be left if the cut ended now.
    """

    def __init__(self, view: View, budget: int, archived: int) -> None:
        self.view = self._whole = view
        self._limit = view.meter.allows(budget) - view.overhead
        pinned = size(view.pinned)
        self._room = self._limit - pinned
        self._target = pinned + int(self._room * _LEFT_BY_A_CUT)
        self._share = int((self._room - view.count(wording.rows(view.table))) * _THREAD_SHARE)
        self._archived = max(archived, view.archived)
        self._rounds = rounds([item for item in view.items if not traits(item).redrawn])
        self._claims = claims_in(self._rounds)
        self._latest: int | None = None
        self._prompt: int | None = None
        self._held: set[int] = set()  # pinned, or text that the edit under way is putting in view
        for at, round in enumerate(self._rounds):
            if round[0].id:
                self._latest = at
            if role(round[0]) == "user" and any(claim.reason == "words" for claim in self._claims.get(at, [])):
                self._prompt = at
            if any(item.id in view.pins or item.id is None for item in round):
                self._held.add(at)
        self._start = self._latest or 0
        self._gone: Round = []
        self._threads: dict[int, Thread] = {}  # by `_start`, since most drafts of a cut take the same rounds
        self._quoted: Inserted | None = None  # the working set

    @property
    def fits(self) -> bool:
        return size(self.view.items) <= self._limit

    @property
    def has_no_room_for_the_calls(self) -> bool:
        """A call is never cut short, so a latest round whose calls would crowd out the thread leaves whole."""
        if self._latest is None or self._latest in self._held:
            return False
        written = sum(self.view.count(call.arguments) for call in calls_in(self._rounds[self._latest]).values())
        return written > self._room * (1 - _THREAD_SHARE)

    def clip_latest_round(self) -> None:
        """The model has yet to see it, so it gets half the room, or all but a quarter of what the thread leaves."""
        if (at := self._latest) is not None and at != self._prompt:
            if size(self._rounds[at]) <= self._room // 2:
                return
            least = size(self._squeeze(self._rounds[at], 0))  # calls and pins, which no clip can shorten
            self._draw()
            beside_the_thread = self._limit - size(self.view.items) + size(self._rounds[at]) - self._room // 4
            allowance = max(self._room // 2 + least, beside_the_thread)
            self._rounds[at] = self._squeeze(self._rounds[at], min(self._limit, allowance))

    def archive_old_rounds(self, kept: int | None) -> None:
        """The thread has the first claim on the room. The working set and the newest rounds share what is left."""
        self._draw()
        latest = 0 if self._latest is None else size(self._rounds[self._latest])
        used = size(self.view.items)
        spare = max(self._target - used, self._room // 4 - latest)
        if kept is not None:
            spare = kept - latest
        spare = min(spare, self._room * 3 // 4 - used)
        if spare > _NEWEST:
            spare += self._keep_whole(_NEWEST) - _NEWEST
            self._quote(spare)
            if not self._quoted or self._quoted.tokens < spare // 2:  # little is worth quoting, as in prose
                allowance = self._quoted.tokens if self._quoted else 0
                self._keep_whole(spare - allowance)
                self._quote(allowance)
        else:
            self._keep_whole(spare)
        self._draw()

    def _quote(self, allowance: int) -> None:
        self._quoted = None
        if allowance:
            self._draw()
            self._quoted = working_set(self._whole, self._gone, self.view, allowance)

    def _keep_whole(self, spare: int) -> int:
        """Take back as many of the newest rounds as fit in `spare` tokens, and return what is left of those."""
        while self._start and self._cost(self._start - 1) <= spare:
            self._start -= 1
            spare -= self._cost(self._start)
        while self._start < (self._latest or 0) and role(self._rounds[self._start][0]) == "user":
            spare += self._cost(self._start)
            self._start += 1  # the thread has what it says, and knows whether a client or the user said it
        return spare

    def clip_prompt(self) -> None:
        """A long paste makes room for the thread, down to a third of the room. What the client added goes first."""
        if (at := self._prompt) is not None:
            others = size(self.view.items) - size(self._rounds[at])
            allowance = max(self._room // 3, self._limit - self._room // 8 - others)
            if size(self._rounds[at]) > allowance and at not in self._held:
                claims = [one if one.block is None else replace(one, clip=_STATEMENT_CLIP) for one in self._claims[at]]
                self._rounds[at] = self._squeeze(as_claimed(self._rounds[at], claims, self.view.count), allowance)
        self._draw()

    def clip_what_stays(self) -> None:
        items = self._squeeze(list(self.view.items), self._limit - self._room // 8)
        self.view = replace(self.view, items=tuple(items))

    def archive_latest_round(self) -> None:
        self._start, self._quoted = len(self._rounds), None
        self._draw()
        self.clip_what_stays()

    def give_up_the_thread(self) -> None:
        self._claims, self._share, self._threads = {}, 0, {}
        self.archive_latest_round()

    def hide_calls_beside_pins(self) -> None:
        """A pin holds its whole round, which may gain a call of any length later."""
        items = list(self.view.items)
        answered: set[int] = set()  # the replies whose results are pinned
        for pin in shown_in(self.view.pinned):
            answered.update(key.message for key in pin.said.answers if key)
        for at, item in enumerate(items):
            if isinstance(item, Shown) and item.id not in self.view.pins and item.number not in answered:
                items[at] = item.changed(self.view.count, hidden_calls=tuple(range(len(item.message.calls))))
        self.view = replace(self.view, items=tuple(items))

    def _cost(self, at: int) -> int:
        """Of keeping a round whole that would otherwise be taken."""
        return 0 if at in self._held or at == self._prompt else size(self._rounds[at])

    def _squeeze(self, items: Round, allowance: int) -> Round:
        return squeeze(items, allowance, self.view.count, spared=self.view.pins)

    def _draw(self) -> None:
        view = self._whole
        taken = {at: self._rounds[at] for at in range(self._start) if self._cost(at)}
        self._gone = gone = list(chain(*taken.values()))
        if self._start not in self._threads:
            self._threads[self._start] = Thread(view, taken, self._claims, self._share)
        left = self._threads[self._start]
        items: Round = []
        for at, round in enumerate(self._rounds):
            if at == self._start and self._quoted:
                items.append(self._quoted)
            if at in left.kept:
                items += left.kept[at]
            elif at not in taken:
                items += round
        archived = max([self._archived, *(item.number for item in gone)])
        if archived == view.number:
            archived += len(view.tail.open)  # results will follow their calls to the archive
        items = with_stand_ins(view, items, left.ledger, archived)
        self.view = replace(view, items=tuple(items), ledger=left.ledger).closed()


def squeeze(items: Round, allowance: int, count: Counter, *, spared: Collection[str] = ()) -> Round:
    """Clip the largest messages to one common cap, the highest at which all of `items` fit, or else the lowest."""

    def capped(cap: int) -> Round:
        return [item if item.id in spared else _capped(item, cap, count) for item in items]

    if size(items) <= allowance:
        return items
    low, high = 0, 2 * max(allowance, 0)
    while high - low > max(1, low // 50):
        middle = (low + high) // 2
        if size(capped(middle)) <= allowance:
            low = middle
        else:
            high = middle
    return capped(low)


def _capped(item: Item, cap: int, count: Counter) -> Item:
    if not isinstance(item, Shown) or item.tokens <= cap:
        return item
    thinking = sum(part_tokens(part, count) for part in item.parts if isinstance(part, Thinking))
    costly = thinking and max(thinking, item.written) > cap // 2
    clip = 3 * cap
    if item.look.clip is not None:
        clip = min(clip, item.look.clip)
    spared = item.message.places(_cannot_be_clipped)
    clipped = item.changed(count, clip=clip, spared=spared, thinking=item.look.thinking and not costly)
    return min(item, clipped, key=lambda one: one.tokens)


def _cannot_be_clipped(part: Part) -> bool:
    """Models copy a call that was cut short. The words of a change to the tools would mean nothing to the provider."""
    return isinstance(part, Call) or (isinstance(part, Opaque) and clients.changes_tools(part))


def _too_small(view: View, budget: int, items: Round, more: dict[str, int]) -> BudgetTooSmall:
    names = {"user": "prompts", "note": "notes", "pointer": "stand-ins", "table": "table"}
    parts = setup_tokens(view.setup, view.count)
    for item in items:
        name = "pinned messages" if item.id in view.pins else names.get(role(item), "latest round")
        parts[name] = parts.get(name, 0) + item.tokens
    parts |= more
    total = sum(parts.values())
    return BudgetTooSmall(budget, parts | {"the provider's surplus": view.meter.unanchored().tokens(total) - total})
