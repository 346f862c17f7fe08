"""Stand-ins: the line under each prompt that says which messages left there, and what they did."""

from itertools import pairwise

from timeslip.core import wording
from timeslip.core.items import Inserted, Round, Shown, insert, role, rounds
from timeslip.core.view import Ledger, View


def with_stand_ins(view: View, items: Round, lines: Ledger, archived: int) -> Round:
    """Put a stand-in wherever messages up to `archived` have left and no note stands, and the table after the last."""
    present = {item.number for item in items if isinstance(item, Shown)}
    accounted = set(present)
    anchors = []  # what a stand-in may follow: the place after each, and its last message
    end = 0
    for round in rounds(items):
        end += len(round)
        for item in round:
            noted = wording.noted(item.text) if isinstance(item, Inserted) and item.kind == "note" else range(0)
            accounted.update(noted)
            if noted or role(item) in ("user", "system"):
                anchors.append((end, item.number))
    gaps = []
    for (at, after), (_, through) in pairwise([(0, 0), *anchors, (0, archived)]):
        numbers = range(after + 1, min(through, archived) + 1)
        done = tuple(line for line in lines if line.number in numbers)
        if first := next((number for number in numbers if number not in accounted), None):
            gaps.append((at, first, next(number for number in reversed(numbers) if number not in accounted), done))
        elif done:  # a note stands for these messages, but does not list all that they did
            gaps.append((at, 0, done[-1].number, done))
    items = list(items)
    if view.table:
        at = gaps[-1][0] if gaps else 0
        items.insert(at, insert("table", wording.table(view.table, view.number), view.number, view.count))
    # A stand-in that reads as it did need not be counted or stored again.
    stored = [item for item in view.items if isinstance(item, Inserted) and item.kind == "pointer" and item.id]
    earlier = {(item.text, item.number): item for item in stored}
    for at, first, last, done in reversed(gaps):
        mixed = not present.isdisjoint(range(first, last))
        prefix = view.setup.offered_prefix if last == gaps[-1][2] else None  # how to get them back is said once
        text = wording.archived(first, last, done, prefix, mixed)
        items.insert(at, earlier.get((text, last)) or insert("pointer", text, last, view.count))
    return items
