"""Which conversations may search each other: a project's, or a user's. A scope is a digest, so it names neither."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from timeslip.core import wording
from timeslip.core.entries import SHORT_ID, Entry, Setup
from timeslip.errors import NotFound
from timeslip.timeline.forest import Forest, unless_deleted
from timeslip.timeline.names import is_a_bookmark
from timeslip.workspace.ignored import top_of


def scope_of(kind: str, *keys: str) -> str:
    return f"{kind} {hashlib.sha256(json.dumps(keys).encode()).hexdigest()}"


def project_of(folder: str | os.PathLike[str]) -> str:
    """The scope of the git work tree that holds a folder, or else of the folder, which need not exist."""
    return scope_of("project", str(top_of(Path(os.path.realpath(folder)))))


def conversations_in(forest: Forest, scope: str) -> list[int]:
    """Latest first."""

    def is_inside(conversation: int) -> bool:
        setup = forest.tree.at(conversation, 0).body
        return isinstance(setup, Setup) and setup.scope == scope

    return [number for number in forest.tree.conversations() if unless_deleted(forest.tree, number, is_inside)]


def live_head(forest: Forest, conversation: int) -> Entry:
    """Where a conversation stands: at its latest name that is no bookmark, or else at its newest entry."""
    tree = forest.tree
    in_use = [id for name, id in tree.names(conversation).items() if not is_a_bookmark(forest, name)]
    if named := tree.many(in_use):
        return max(named.values(), key=lambda entry: entry.time)
    return before_reruns(forest, tree.newest(conversation))


def before_reruns(forest: Forest, end: Entry) -> Entry:
    """Or delegations: neither is where its conversation stands."""
    tree, end = forest.tree, forest.lead_of(end)
    while (rerun := tree.latest(end, "rerun")) and rerun.parent:
        end = tree.get(rerun.parent)
    return end


def session_of(forest: Forest, conversation: int) -> str:
    """What a model calls it: its root's id, which stays the same as it grows."""
    return forest.tree.at(conversation, 0).id[:SHORT_ID]


def recalled_from(forest: Forest, sources: list[int]) -> list[int]:
    """The other conversations that began as a copy of any of these, or in which a result of `recall` quotes one."""
    tree, labels = forest.tree, set()
    for source in sources:
        with suppress(NotFound):  # it has just been deleted
            labels.add(wording.of_session(session_of(forest, source), ""))

    def quotes_them(conversation: int) -> bool:
        setups = [entry.body_as(Setup) for entry in tree.everything(conversation, kinds=["setup"])]
        origins = tree.many([setup.origin for setup in setups if setup.origin])
        if any(origin.conversation in sources for origin in origins.values()):
            return True
        if not any(setup.remembers for setup in setups):
            return False
        results = (entry.text for entry in tree.everything(conversation, kinds=["message"]) if entry.speaker == "tool")
        return any(label in text for text in results for label in labels)

    others = [number for number in tree.conversations() if number not in sources]
    return [number for number in others if unless_deleted(tree, number, quotes_them)]
