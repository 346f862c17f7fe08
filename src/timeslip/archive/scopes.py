"""Which conversations may search each other: a project's, or a user's. A scope is a digest, so it names neither."""

import hashlib
import json
import os
from pathlib import Path

from timeslip.core.entries import Entry, Setup
from timeslip.timeline.forest import Forest, unless_deleted


def scope_of(kind: str, *keys: str) -> str:
    return f"{kind} {hashlib.sha256(json.dumps(keys).encode()).hexdigest()}"


def project_of(folder: str | os.PathLike[str]) -> str:
    """The scope of the git work tree that holds a folder, or else of the folder, which need not exist."""
    real = Path(os.path.realpath(folder))
    top = next((above for above in (real, *real.parents) if os.path.exists(above / ".git")), real)
    return scope_of("project", str(top))


def conversations_in(forest: Forest, scope: str) -> list[int]:
    """Latest first."""

    def is_inside(conversation: int) -> bool:
        setup = forest.tree.at(conversation, 0).body
        return isinstance(setup, Setup) and setup.scope == scope

    return [number for number, _ in forest.tree.conversations() if unless_deleted(forest.tree, number, is_inside)]


def live_head(forest: Forest, conversation: int) -> Entry:
    """Where a conversation stands: at its latest name, or else at its newest entry, short of any re-run."""
    tree = forest.tree
    if named := tree.many(tree.names(conversation).values()):
        return max(named.values(), key=lambda entry: entry.time)
    head = tree.newest(conversation)
    while (rerun := tree.latest(head, "rerun")) and rerun.parent:
        head = tree.get(rerun.parent)
    return head
