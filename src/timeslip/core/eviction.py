"""Making a view fit its budget.

An eviction loses the provider's cache, so it is rare and large. It gives things up in this order: the excess of an
oversized latest round, old rounds, old notes, the middle of whatever must stay, and at last the latest round itself.
"""

from dataclasses import replace

from timeslip.core import wording
from timeslip.core.items import Inserted, Item, Shown, insert, role, rounds
from timeslip.core.message import Thinking
from timeslip.core.text import one_line
from timeslip.core.tokens import Counter, part_tokens
from timeslip.core.view import View, setup_tokens
from timeslip.errors import BudgetTooSmall

_REDRAWN = ("pointer", "table", "warning")  # the new pointer supersedes these
_LISTED_CALLS = 20
# What a pointer and a few of the shortest clips need. Pins may not eat into it, or no message could follow them.
_WORKING_ROOM = 150
_SHORTEST_CLIP = 30

Round = list[Item]


def fit(view: View, before: View) -> View:
    """`view`, an edit of `before`, made valid and no larger than its budget. Raises `BudgetTooSmall`."""
    view = view.settled(before)
    return view if view.fits or view.setup.budget is None else evict(view, view.setup.budget)


def require_working_room(view: View) -> None:
    """Refuse a setup or a pin that fits but would leave the conversation stuck."""
    table, room = view.count(wording.rows(view.table)), view.room
    pinned = [item for item in view.shown if item.id in view.pins]
    # A pin holds its whole round, whose other messages can be clipped only so far, results yet to come included.
    held = {item.round for item in pinned}
    beside: Round = [item for item in view.shown if item.round in held and item.id not in view.pins]
    least = _size(_squeeze(beside, 0, view)) + _SHORTEST_CLIP * len(view.tail.open) * (view.tail.round in held)
    if view.setup.budget is not None and (room or 0) < _WORKING_ROOM + table + least:
        more = {"the rest of their rounds": least, "table": table, "room to work": _WORKING_ROOM}
        raise _too_small(view, view.setup.budget, pinned, more)


def evict(view: View, budget: int, *, point: bool = False) -> View:
    """Shrink `view` to about half of `budget`. With `point`, draw a pointer even if no round has to leave."""
    view = replace(view, meter=view.meter.unanchored())
    limit = view.meter.allows(budget) - view.overhead
    pinned = _size([item for item in view.shown if item.id in view.pins])
    half = (limit - pinned) // 2

    groups = rounds(view.items)
    prompts = [group for group in groups if role(group[0]) == "user"]
    latest = next((group for group in reversed(groups) if group[0].id and role(group[0]) not in _REDRAWN), [])
    for group in (latest, *prompts[:1]):
        if not prompts or group is not prompts[-1]:
            least = _size(_squeeze(group, 0, view))  # calls and pins, which no clip can shorten
            group[:] = _squeeze(group, min(limit, half + least), view)

    def held(group: Round) -> bool:
        return any(item.id in view.pins or (isinstance(item, Inserted) and item.id is None) for item in group)

    staying = {id(group) for group in (latest, *prompts[:1], *prompts[-1:], *filter(held, groups))}
    leavers = [group for group in groups if id(group) not in staying and role(group[0]) not in _REDRAWN]
    size = _size(_arrange(view, groups, leavers, half, point=True))
    leaving = _choose(
        leavers, spare=pinned + half - size, spare_for_notes=min(pinned + half + _size(latest), limit) - size
    )

    items = _arrange(view, groups, leaving, half, point=point)
    if _size(items) > limit:
        items = _squeeze(items, limit - half // 4, view)
    if _size(items) > limit and latest and not held(latest) and role(latest[0]) != "user":
        items = _squeeze(_arrange(view, groups, [*leaving, latest], half, point=point), limit - half // 4, view)
        leaving.append(latest)
    if _size(items) > limit:
        raise _too_small(view, budget, items, {})
    return replace(view, items=tuple(items), archived_calls=_calls(view, leaving, half)).settled(view)


def _size(items: Round) -> int:
    return sum(item.tokens for item in items)


def _precious(group: Round) -> bool:
    """A note, or words that the user sent beside a tool's result."""
    return any(role(item) == "note" or (role(item) == "tool" and item.message.from_user) for item in group)  # type: ignore[union-attr]


def _choose(candidates: list[Round], *, spare: int, spare_for_notes: int) -> list[Round]:
    """The rounds that leave. The newest stay while there is room to spare, and notes have the first claim on it."""
    noted = [group for group in candidates if _precious(group)]
    plain = [group for group in candidates if not _precious(group)]
    while noted and _size(noted[-1]) <= spare_for_notes:
        size = _size(noted.pop())
        spare, spare_for_notes = spare - size, spare_for_notes - size
    kept: list[Round] = []
    while plain and not noted and _size(plain[-1]) <= spare:
        kept.append(plain.pop())
        spare -= _size(kept[-1])
    if len(kept) > 1 and plain and [role(plain[-1][0]), role(kept[-1][-1])] == ["user", "assistant"]:
        plain.append(kept[-1])  # an answer is of little use without its question
    return sorted(plain + noted, key=lambda group: group[0].number)


def _arrange(view: View, groups: list[Round], leaving: list[Round], half: int, *, point: bool) -> Round:
    """The items that remain, with a fresh pointer after the first prompt."""
    if not (leaving or point or view.table):  # a clip may have hidden a row, so a table is always redrawn
        return [item for group in groups for item in group]
    gone = {id(group) for group in leaving}
    items = [item for group in groups if id(group) not in gone and role(group[0]) not in _REDRAWN for item in group]
    present = {item.number for item in items if isinstance(item, Shown)}
    first = next((n for n in range(1, view.number + 1) if n not in present), None)
    last = next((n for n in range(view.number, 0, -1) if n not in present), None)
    if first and last:
        last += len(view.tail.open) if last == view.number else 0  # results will follow their calls to the archive
        text = wording.pointer(first, last, view.number, _calls(view, leaving, half), view.table, view.setup.memory)
    else:
        text = wording.table_update(view.table)
    roles = [role(item) for item in items]
    at = roles.index("user") if "user" in roles else next((i for i, r in enumerate(roles) if r != "system"), len(roles))
    if roles[at : at + 1] == ["user"] and (len(roles) > at + 1 or items[at].number < view.number):
        at += 1
    return [*items[:at], insert("pointer", text, last or 0, view.count), *items[at:]]


def _calls(view: View, leaving: list[Round], half: int) -> tuple[str, ...]:
    """The latest calls to leave, so that a model does not read again what it has already read."""
    ours = view.setup.memory_tools
    calls = list(view.archived_calls)
    for item in (item for group in leaving for item in group if isinstance(item, Shown)):
        lines = (one_line(f"{call.name}({call.arguments})", 70) for _, call in item.calls if call.name not in ours)
        calls += [f"{item.number} {line}" for line in lines]
    calls = calls[-_LISTED_CALLS:]
    while calls and view.count("; ".join(calls)) > half // 8:
        del calls[0]
    return tuple(calls)


def _squeeze(items: Round, allowance: int, view: View) -> Round:
    """Clip the largest messages to one common cap, the highest at which all of `items` fit, or else the lowest."""

    def capped(cap: int) -> Round:
        return [
            _clip(item, cap, view.count) if isinstance(item, Shown) and item.id not in view.pins else item
            for item in items
        ]

    if _size(items) <= allowance:
        return items
    low, high = 0, 2 * max(allowance, 0)
    while high - low > max(1, low // 50):
        middle = (low + high) // 2
        low, high = (middle, high) if _size(capped(middle)) <= allowance else (low, middle)
    return capped(low)


def _clip(item: Shown, cap: int, count: Counter) -> Shown:
    if item.tokens <= cap:
        return item
    thinking = sum(part_tokens(part, count) for part in item.parts if isinstance(part, Thinking))
    costly = thinking and max(thinking, item.written) > cap // 2
    clip = 3 * cap if item.look.clip is None else min(3 * cap, item.look.clip)
    clipped = item.changed(count, clip=clip, thinking=item.look.thinking and not costly)
    return clipped if clipped.tokens < item.tokens else item


def _too_small(view: View, budget: int, items: Round | list[Shown], more: dict[str, int]) -> BudgetTooSmall:
    names = {"user": "prompts", "note": "notes", "pointer": "pointer and table"}
    parts = setup_tokens(view.setup, view.count)
    for item in items:
        name = "pinned messages" if item.id in view.pins else names.get(role(item), "latest round")
        parts[name] = parts.get(name, 0) + item.tokens
    parts |= more
    total = sum(parts.values())
    return BudgetTooSmall(budget, parts | {"the provider's surplus": view.meter.unanchored().tokens(total) - total})
