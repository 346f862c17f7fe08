"""Removing things for good. Everything else only ever moves text out of view."""

import math
from collections import defaultdict
from collections.abc import Collection

from timeslip.core.entries import Setup
from timeslip.store import index
from timeslip.store.database import SEVERAL
from timeslip.timeline import files
from timeslip.timeline.forest import Forest


def delete(forest: Forest, conversations: Collection[int], *, before: float = math.inf) -> int:
    """With every branch, name and snapshot. The store goes first: a snapshot too many harms nobody.

    Any that has an entry from `before` or later is spared. Returns the number deleted.
    """
    roots_by_workspace, deleted = defaultdict(list), 0
    with forest.database.transaction():
        forest.database.lock(SEVERAL)
        for conversation in sorted(conversations):
            forest.database.lock(conversation)
            if max((branch.time for branch in forest.tree.branches(conversation)), default=before) >= before:
                continue
            deleted += 1
            setups = list(forest.tree.everything(conversation, kinds=["setup"]))
            for workspace in {entry.body.workspace for entry in setups if isinstance(entry.body, Setup)}:
                roots_by_workspace[workspace].append(setups[0].id)
            index.remove(forest.database, conversation, forest.tree.segments(conversation))
            forest.tree.remove(conversation)
    forest.forget()
    for workspace, roots in roots_by_workspace.items():
        if workspace:
            files.snapshots_of(forest, workspace).free(roots)
    forest.database.scrub()
    return deleted
