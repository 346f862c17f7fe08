"""How did this value change?"""

from collections import deque

from timeslip.core import wording
from timeslip.core.entries import Entry, TableWrite
from timeslip.core.message import Json
from timeslip.timeline.forest import Forest
from timeslip.viewer.answers import PAGE, row


def wrote(entry: Entry) -> Json:
    """For each row that the entry wrote: its `value`, or None if it was deleted, and the other value that it `was`."""
    if not isinstance(entry.body, TableWrite):
        return {}
    rows, old = entry.body.rows, entry.body.old
    return {name: {"value": _cell(value), "was": _cell(old.get(name))} for name, value in rows.items()}


def _cell(value: object) -> str | None:
    if value is None:
        return None
    return wording.cell(value)


def history(forest: Forest, head: Entry, name: str) -> list[Json]:
    """The latest writes to one row, oldest first: a page, and one more if there are others before it."""
    latest: deque[Entry] = deque(maxlen=PAGE + 1)
    for entry in forest.tree.walk(head, kinds=["table"]):
        if isinstance(entry.body, TableWrite) and name in entry.body.rows:
            latest.append(entry)
    return [{"entry": row(entry), "wrote": wrote(entry)[name]} for entry in latest]
