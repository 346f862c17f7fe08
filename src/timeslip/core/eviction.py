"""Making a view fit its budget. A cut loses the provider's cache, so it is rare and large."""

from dataclasses import replace

from timeslip.core import wording
from timeslip.core.items import Item, Round, Shown, insert, role, rounds, size, squeeze
from timeslip.core.text import one_line
from timeslip.core.view import View, setup_tokens
from timeslip.errors import BudgetTooSmall

_REDRAWN = ("pointer", "table", "warning")  # the new pointer supersedes these
_LISTED_CALLS = 20
# What a pointer and a few of the shortest clips need. Pins may not eat into it, or no message could follow them.
_WORKING_ROOM = 150
_SHORTEST_CLIP = 30


def fit(view: View, before: View) -> View:
    """`view`, an edit of `before`, made valid and no larger than its budget. Raises `BudgetTooSmall`."""
    view = view.settled(before)
    if view.fits or view.setup.budget is None:
        return view
    return evict(view, view.setup.budget)


def require_working_room(view: View) -> None:
    """Refuse a setup or a pin that fits but would leave the conversation stuck."""
    if view.setup.budget is None:
        return
    pinned: Round = [item for item in view.shown if item.id in view.pins]
    # A pin holds its whole round, whose other messages can be clipped only so far, results yet to come included.
    held = {item.round for item in pinned}
    beside: Round = [item for item in view.shown if item.round in held and item.id not in view.pins]
    least = size(squeeze(beside, 0, view.count))
    if view.tail.round in held:
        least += _SHORTEST_CLIP * len(view.tail.open)
    table = view.count(wording.rows(view.table))
    needed = {"the rest of their rounds": least, "table": table, "room to work": _WORKING_ROOM}
    if (view.room or 0) < sum(needed.values()):
        raise _too_small(view, view.setup.budget, pinned, needed)


def evict(view: View, budget: int, *, point: bool = False) -> View:
    """Shrink `view` to about half of `budget`. With `point`, draw a pointer even if no round has to leave."""
    cut = _Cut(replace(view, meter=view.meter.unanchored()), budget, point)
    cut.clip_oversized_rounds()
    cut.archive_old_rounds()
    if not cut.fits:
        cut.clip_what_stays()
    if not cut.fits:
        cut.archive_latest_round()
    if not cut.fits:
        raise _too_small(cut.view, budget, cut.items, {})
    return replace(cut.view, items=tuple(cut.items), archived_calls=cut.calls()).settled(cut.view)


class _Cut:
    """One eviction under way. Each public method is a rule that gives something up, and `evict` says in what order.

    Rounds are known by their place in `rounds`. `items` is what the view would show if the cut ended now.
    """

    def __init__(self, view: View, budget: int, point: bool) -> None:
        self.view = view
        self.items = list(view.items)
        self._point = point
        self._limit = view.meter.allows(budget) - view.overhead
        self._pinned = size([item for item in view.shown if item.id in view.pins])
        self._half = (self._limit - self._pinned) // 2
        self._rounds = rounds(view.items)
        self._leaving: list[int] = []
        self._prompts = [at for at, round in enumerate(self._rounds) if role(round[0]) == "user"]
        self._movable = [at for at, round in enumerate(self._rounds) if role(round[0]) not in _REDRAWN]
        self._latest = [at for at in self._movable if self._rounds[at][0].id][-1:]

    @property
    def fits(self) -> bool:
        return size(self.items) <= self._limit

    def clip_oversized_rounds(self) -> None:
        """The latest round and the first prompt each get half the room. The current prompt is spared."""
        for at in self._latest + self._prompts[:1]:
            if at not in self._prompts[-1:]:
                least = size(self._squeeze(self._rounds[at], 0))  # calls and pins, which no clip can shorten
                self._rounds[at] = self._squeeze(self._rounds[at], min(self._limit, self._half + least))

    def archive_old_rounds(self) -> None:
        """The newest stay while there is room to spare, and notes have the first claim on it."""
        staying = self._latest + self._prompts[:1] + self._prompts[-1:]
        self._leaving = [at for at in self._movable if at not in staying and not self._is_held(at)]
        least = size(self._arranged(point=True))
        spare = self._pinned + self._half - least
        for_notes = min(self._pinned + self._half + sum(map(self._size, self._latest)), self._limit) - least
        notes = [at for at in self._leaving if _is_precious(self._rounds[at])]
        plain = [at for at in self._leaving if at not in notes]
        spare -= sum(map(self._size, self._take_newest(notes, for_notes)))
        if not notes:
            kept = self._take_newest(plain, spare)
            if (
                len(kept) > 1
                and plain
                and plain[-1] in self._prompts
                and role(self._rounds[kept[-1]][-1]) == "assistant"
            ):
                plain.append(kept[-1])  # an answer is of little use without its question
        self._leaving = sorted(plain + notes)
        self.items = self._arranged(point=self._point)

    def clip_what_stays(self) -> None:
        self.items = self._squeeze(self.items, self._limit - self._half // 4)

    def archive_latest_round(self) -> None:
        self._leaving += [at for at in self._latest if at not in self._prompts and not self._is_held(at)]
        self.items = self._arranged(point=self._point)
        self.clip_what_stays()

    def calls(self) -> tuple[str, ...]:
        """The latest calls to leave, so that a model does not read again what it has already read."""
        calls = list(self.view.archived_calls)
        gone = [item for at in self._leaving for item in self._rounds[at] if isinstance(item, Shown)]
        for item in gone:
            for _, call in item.calls:
                if not self.view.setup.our_tool(call.name):
                    calls.append(f"{item.number} {one_line(f'{call.name}({call.arguments})', 70)}")
        calls = calls[-_LISTED_CALLS:]
        while calls and self.view.count("; ".join(calls)) > self._half // 8:
            del calls[0]
        return tuple(calls)

    def _size(self, at: int) -> int:
        return size(self._rounds[at])

    def _squeeze(self, items: Round, allowance: int) -> Round:
        return squeeze(items, allowance, self.view.count, spared=self.view.pins)

    def _is_held(self, at: int) -> bool:
        """Pinned, or text that the edit under way is putting in view."""
        return any(item.id in self.view.pins or item.id is None for item in self._rounds[at])

    def _take_newest(self, places: list[int], room: int) -> list[int]:
        taken = []
        while places and self._size(places[-1]) <= room:
            room -= self._size(places[-1])
            taken.append(places.pop())
        return taken

    def _arranged(self, *, point: bool) -> Round:
        """The items that remain, with a fresh pointer after the first prompt."""
        view, leaving = self.view, set(self._leaving)
        if not (leaving or point or view.table):  # a clip may have hidden a row, so a table is always redrawn
            return [item for round in self._rounds for item in round]
        items = [item for at in self._movable if at not in leaving for item in self._rounds[at]]
        roles = [role(item) for item in items]
        if "user" in roles:
            at = roles.index("user")
            if items[at].number < view.number:
                at += 1
        else:
            at = next((i for i, one in enumerate(roles) if one != "system"), len(roles))
        return [*items[:at], self._pointer(items), *items[at:]]

    def _pointer(self, items: Round) -> Item:
        view, present = self.view, {item.number for item in items if isinstance(item, Shown)}
        first = next((n for n in range(1, view.number + 1) if n not in present), None)
        last = next((n for n in range(view.number, 0, -1) if n not in present), None)
        if not (first and last):
            return insert("pointer", wording.table_update(view.table), 0, view.count)
        if last == view.number:
            last += len(view.tail.open)  # results will follow their calls to the archive
        text = wording.pointer(first, last, view.number, self.calls(), view.table, view.setup.memory)
        return insert("pointer", text, last, view.count)


def _is_precious(round: Round) -> bool:
    """A note, or words that the user sent beside a tool's result."""
    results = [item.message for item in round if isinstance(item, Shown) and item.message.role == "tool"]
    return "note" in map(role, round) or any(message.from_user for message in results)


def _too_small(view: View, budget: int, items: Round, more: dict[str, int]) -> BudgetTooSmall:
    names = {"user": "prompts", "note": "notes", "pointer": "pointer and table"}
    parts = setup_tokens(view.setup, view.count)
    for item in items:
        name = "pinned messages" if item.id in view.pins else names.get(role(item), "latest round")
        parts[name] = parts.get(name, 0) + item.tokens
    parts |= more
    total = sum(parts.values())
    return BudgetTooSmall(budget, parts | {"the provider's surplus": view.meter.unanchored().tokens(total) - total})
