"""Stand-ins: the line under each prompt that says which messages left there, and what they did."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from timeslip.core import wording
from timeslip.core.items import Inserted, Round, Shown, insert, role
from timeslip.core.view import Ledger, View


def with_stand_ins(view: View, items: Round, lines: Ledger, archived: int) -> Round:
    """Put a stand-in under each prompt that lost messages, up to number `archived`, and the table after the last."""
    present = {item.number for item in items if isinstance(item, Shown)}
    prompts = [(at + 1, item.number) for at, item in enumerate(items) if role(item) in ("user", "system")]
    numbers_of_lines = [line.number for line in lines]
    gaps = []
    for (at, after), (_, before) in pairwise([(0, 0), *prompts, (0, archived + 1)]):
        numbers = range(after + 1, min(before, archived + 1))
        if first := next((number for number in numbers if number not in present), None):
            last = next(number for number in reversed(numbers) if number not in present)
            done = lines[bisect_right(numbers_of_lines, after) : bisect_left(numbers_of_lines, before)]
            gaps.append((at, first, last, done))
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
