"""Why do two branches differ?"""

from dataclasses import asdict
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import Entry
from timeslip.core.message import Json
from timeslip.errors import WorkspaceError
from timeslip.timeline import files, outline
from timeslip.timeline.forest import Forest
from timeslip.viewer.answers import row

_PATCH = 200_000


def compare(forest: Forest, a: Entry, b: Entry, *, with_patch: bool) -> Json:
    """Without the entries of each side, which the page loads as it needs them. Only a patch holds files' contents."""
    fork, first, second = forest.tree.fork(a, b), forest.point(a).view, forest.point(b).view
    table = {
        key: [None if v is None else wording.cell(v) for v in values]
        for key, values in outline.differing(first.table, second.table).items()
    }
    found: dict[str, Any] = {"a": row(a), "b": row(b), "fork": fork and row(fork), "table": table, "files": None}
    try:
        if (changes := files.changes(forest, a, b)) is not None:
            found["files"] = [asdict(change) for change in changes]
            if with_patch:
                patch = files.patch(forest, a, b)
                found |= {"patch": patch[:_PATCH], "cut": len(patch) > _PATCH}
    except WorkspaceError as error:
        found["trouble"] = str(error)
    return found
