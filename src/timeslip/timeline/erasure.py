"""Removing things for good. Everything else only ever moves text out of view."""

import math
from collections.abc import Collection

from timeslip.store import index
from timeslip.store.database import SEVERAL
from timeslip.timeline import files
from timeslip.timeline.forest import Forest


def delete(forest: Forest, conversations: Collection[int], *, before: float = math.inf) -> int:
    """With every branch, name and snapshot. The store goes first: a snapshot too many harms nobody.

    Any that has an entry from `before` or later is spared. Returns the number deleted.
    """
    with forest.database.transaction():
        forest.database.lock(SEVERAL)
        doomed = []
        for conversation in sorted(set(conversations)):
            forest.database.lock(conversation)
            if max((branch.time for branch in forest.tree.branches(conversation)), default=before) < before:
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
