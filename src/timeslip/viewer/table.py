"""How did this value change?"""

from timeslip.core import wording
from timeslip.core.entries import Entry, TableWrite
from timeslip.core.message import Json
from timeslip.timeline.forest import Forest
from timeslip.viewer.answers import row


def wrote(entry: Entry) -> Json:
    """What the entry did to each row of the table that it wrote."""
    if not isinstance(entry.body, TableWrite):
        return {}
    return {name: wording.cell(value) for name, value in entry.body.rows.items()}


def history(forest: Forest, head: Entry, name: str) -> list[Json]:
    """Each write to one row, oldest first."""
    writes = forest.tree.walk(head, kinds=["table"])
    return [{"entry": row(entry), "wrote": wrote(entry)[name]} for entry in writes if name in wrote(entry)]
