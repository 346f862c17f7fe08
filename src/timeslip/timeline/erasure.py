"""Removing things for good. Everything else only ever moves text out of view."""

import math
from collections.abc import Collection

from timeslip.store import index
from timeslip.store.database import SEVERAL
from timeslip.timeline import files
from timeslip.timeline.forest import Forest


def idle(forest: Forest, before: float) -> list[int]:
    """The conversations that were last written to, and last imported, before that time."""
    return [number for number, _ in forest.tree.conversations() if _is_idle(forest, number, before)]


def _is_idle(forest: Forest, conversation: int, before: float) -> bool:
    last = forest.tree.last_active(conversation)
    return last is not None and last < before


def delete(forest: Forest, conversations: Collection[int], *, before: float = math.inf) -> int:
    """With every branch, name and snapshot. The store goes first: a snapshot too many harms nobody.

    Any that was written to or imported at `before` or later is spared. Returns the number deleted.
    """
    with forest.database.transaction():
        forest.database.lock(SEVERAL)
        doomed = []
        for conversation in sorted(set(conversations)):
            forest.database.lock(conversation)
            if _is_idle(forest, conversation, before):
                doomed.append(conversation)
        workspaces = files.roots_by_workspace(forest, doomed)
        for conversation in doomed:
            index.remove(forest.database, conversation, forest.tree.segments(conversation))
            forest.tree.remove(conversation)
    forest.forget()
    for workspace, roots in workspaces.items():
        files.free(forest, workspace, roots)
    forest.database.scrub()
    return len(doomed)
