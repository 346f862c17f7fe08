"""Verifying a store: its trees, its views, the digests of its requests, its index, and its snapshots."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from timeslip.core.entries import REDACTED
from timeslip.database import index
from timeslip.database.tree import DEPTH_BITS, IN_SEGMENT, Branch
from timeslip.errors import TimeslipError
from timeslip.formats.render import Rendering
from timeslip.timeline import files
from timeslip.timeline.forest import Forest

_DANGLING = "SELECT count(*) FROM {} WHERE NOT EXISTS (SELECT 1 FROM entries e WHERE e.key = entry)"
_ORPHANS = f"SELECT count(*) FROM entries WHERE (key >> {DEPTH_BITS}) NOT IN (SELECT id FROM segments)"
_EMPTY = f"SELECT count(*) FROM segments s WHERE NOT EXISTS (SELECT 1 FROM entries WHERE key {IN_SEGMENT})"
_COUNTS = {
    "names that lead nowhere": _DANGLING.format("heads"),
    "marks that lead nowhere": _DANGLING.format("marks"),
    "passages of no entry, which --rebuild-index removes": _DANGLING.format("passages"),
    "entries in no branch": _ORPHANS,
    "branches with no entries": _EMPTY,
}
WIPE_OWED = (
    "an erasure has not been wiped yet, so its text or snapshots may still be on disk: "
    "run this again with the right to write, free space, and no other process in a long read"
)


@dataclass
class Checked:
    conversations: int = 0
    entries: int = 0
    requests: int = 0  # that were rebuilt, and compared with their digests
    redacted: int = 0  # that could not be
    problems: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # workspaces of other machines, whose snapshots went unchecked


_Named = dict[str, dict[str, str]]  # for each workspace, its snapshots, each with the first entry that names it


def check(forest: Forest) -> Checked:
    database, found = forest.database, Checked()
    named: _Named = defaultdict(dict)
    with database.snapshot():
        found.problems += database.damage()
        if forest.tree.settings.owed_wipes():
            found.problems.append(WIPE_OWED)
        for what, sql in _COUNTS.items():
            found.problems += [f"{what}: {count:,}" for (count,) in database.rows(sql) if count]
        for conversation in forest.tree.conversations():
            found.conversations += 1
            try:
                for branch in forest.tree.branches(conversation):
                    found.problems += _branch(forest, branch, found, named)
                if not index.is_sound(database, conversation):
                    head = forest.tree.newest(conversation).id
                    found.problems.append(f"the index of conversation {head} is wrong: --rebuild-index mends it")
            except TimeslipError as error:
                found.problems.append(str(error))
    for workspace, entries in named.items():
        found.problems += _snapshots(forest, workspace, entries, found)
    return found


def _snapshots(forest: Forest, workspace: str, entries: dict[str, str], found: Checked) -> Iterator[str]:
    snapshots = files.snapshots_of(forest, workspace)
    if not snapshots.repository.exists and not os.path.exists(workspace):
        found.elsewhere.append(workspace)
        return
    for id in snapshots.missing(entries):
        if forest.tree.many([entries[id]]):  # or else it was deleted while we were checking
            yield files.why_missing(workspace, id, entries[id])


def _branch(forest: Forest, branch: Branch, found: Checked, named: _Named) -> Iterator[str]:
    parent = None
    if branch.fork:
        parent = forest.tree.at(*branch.fork)
    for entry in forest.tree.page(branch.segment, 0, branch.last + 1):
        found.entries += 1
        if not entry.follows(parent):
            yield f"entry {entry.id} is out of place: what came before it is missing or changed"
            return
        try:
            if entry.trace and entry.trace.digest == REDACTED:
                found.redacted += 1
            elif entry.trace and entry.trace.digest:
                found.requests += 1
                if Rendering(forest.seen(entry)).digest != entry.trace.digest:
                    yield f"the request at entry {entry.id} does not match the hash taken when it was sent"
            if parent:
                forest.step(parent, entry)
            workspace = forest.point(entry).view.setup.workspace
            if workspace and entry.files and files.is_snapshot(entry.files):
                named[workspace].setdefault(entry.files, entry.id)
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            yield f"the view at entry {entry.id} cannot be rebuilt ({error})"
            return
        parent = entry
