"""What the view lost at an entry, why, and what stands in its place."""

from bisect import bisect_left

from timeslip.core import saved
from timeslip.core.entries import WHOLE, Cut, Entry, Fold, Insertion, Look, Pin, Rewind, Said, Setup, TableWrite
from timeslip.core.items import Inserted, Shown, show
from timeslip.core.message import Json
from timeslip.core.view import View
from timeslip.timeline.forest import Forest, Point
from timeslip.viewer.answers import row

_EDITS = ("setup", "fold", "eviction", "pin", "table", "rewind", "reminder", "decision", "rerun", "delegation")
_NOTHING: Json = {"why": None, "numbers": [], "notes": [], "clipped": [], "instead": []}


def losses(forest: Forest, point: Point) -> Json:
    """The `numbers` of the messages that left, the `notes` that left, and the messages that were `clipped`."""
    entry, after = point.entry, point.view
    if isinstance(entry.body, Said):
        return _on_arrival(after, entry, entry.body)
    if entry.parent is None or entry.base != entry.depth:  # it is no edit
        return _NOTHING
    before = forest.point(forest.tree.get(entry.parent)).view
    kept = {item.id: item for item in after.shown}
    numbers = sorted(item.number for item in before.shown if item.id not in kept)
    kept_notes = after.inserted("note")
    notes = [note for note in before.inserted("note") if note not in kept_notes]
    clipped = [_clip(item, kept[item.id]) for item in before.shown if item.id in kept and _lost(item, kept[item.id])]
    if not (numbers or notes or clipped):
        return _NOTHING
    gone = [*numbers, *(note.number for note in notes)]
    if isinstance(fold := entry.body, Fold):
        gone = [number for number in gone if not fold.first <= number <= fold.last]  # its note stands for the others
    why, instead = _why(entry, before, after), _stand_ins(after, gone)
    if isinstance(entry.body, Fold) and instead:
        why += " More had to leave for the view to fit its budget."
    return {"why": why, "numbers": numbers, "notes": list(map(_text, notes)), "clipped": clipped, "instead": instead}


def taken_by(forest: Forest, head: Entry, number: int) -> Json | None:
    """The row of the latest entry, up to `head`, at which this message left the view."""
    message = forest.tree.message(head, number)
    taker = message if losses(forest, forest.point(message))["numbers"] else None
    in_view = taker is None
    for edit in forest.tree.walk(head, since=message.depth, kinds=_EDITS):  # a pin or a fold can bring it back
        if edit.view is None:
            continue
        was_in_view, in_view = in_view, message.id in saved.ids_in(edit.view)
        if was_in_view and not in_view:
            taker = edit
    return row(taker) if taker else None


def _on_arrival(view: View, entry: Entry, said: Said) -> Json:
    """A message can lose only itself: a cut that makes room for it is an entry of its own."""
    shown = next((item for item in reversed(view.items) if isinstance(item, Shown) and item.id == entry.id), None)
    if shown is None:
        why = "It did not fit in the budget, or the rest of its round had left, so it went straight to the archive."
        if said.answers and not any(said.answers):
            why = "It answers no open call, so it went straight to the archive."
        return _NOTHING | {"why": why, "numbers": [entry.number], "instead": _stand_ins(view, [entry.number])}
    if shown.look == WHOLE:
        return _NOTHING
    whole = show(entry.id, entry.number, said, entry.trace, WHOLE, view.count)
    if not _lost(whole, shown):
        return _NOTHING
    only_thinking = shown.look == Look(thinking=False)
    why = "Its thinking could not be sent again." if only_thinking else "It was too large to show whole."
    return _NOTHING | {"why": why, "clipped": [_clip(whole, shown)]}


def _why(entry: Entry, before: View, after: View) -> str:
    budget = before.setup.budget
    match entry.body:
        case Cut(why="cold"):
            return "The provider's cache had expired, so a cut made the next request cheaper."
        case Cut(why="carried"):
            return "Carrying the old messages had come to cost more than a cut."
        case Cut(why="handed"):
            return "Another client took over the conversation."
        case Cut() if entry.trace:
            return "The provider did not take the whole request, so it was made shorter."
        case Cut() if budget is None or before.tail != after.tail:  # no other cut ends the latest round
            return "The client compacted its history."
        case Cut():
            return f"Message {entry.number + 1:,} needed room in the budget of {budget:,} tokens."
        case Setup(budget=int(new)) if budget is None:
            return f"A budget of {new:,} tokens was set."
        case Setup(budget=int(new)) if budget and new < budget:
            return f"The budget was lowered from {budget:,} to {new:,} tokens."
        case Setup():
            return "The model, system text or tools changed, and the view could not stay as it was."
        case Fold():
            return "A fold put its note in place of what left."
        case Pin(number, removed=True):
            return f"The pin was taken off message {number}."
        case Pin(number):
            return f"Pinning message {number} needed room."
        case Insertion():
            return "This reminder needed room."
        case TableWrite():
            return "This write to the table needed room."
        case Rewind():
            return "The rewind's note needed room."
    return "The view was made to fit its budget at this step."


def _lost(before: Shown, after: Shown) -> bool:
    return after.look != before.look and after.parts != before.parts and after.tokens <= before.tokens


def _clip(before: Shown, after: Shown) -> Json:
    what = "clipped"
    if before.look._replace(thinking=False) == after.look:
        what = "thinking dropped"
    return {"id": after.id, "number": after.number, "what": what, "before": before.tokens, "after": after.tokens}


def _text(item: Inserted) -> Json:
    return {"edit": item.id, "kind": item.kind, "tokens": item.tokens, "text": item.text}


def _stand_ins(view: View, numbers: list[int]) -> list[Json]:
    """The stand-ins that speak of these messages. Each has the number of its last one."""
    pointers = view.inserted("pointer")
    places = {bisect_left(pointers, number, key=lambda pointer: pointer.number) for number in numbers}
    return [_text(pointer) for place, pointer in enumerate(pointers) if place in places]
