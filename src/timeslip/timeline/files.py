"""A timeline's workspace: which snapshot belongs to an entry, and restoring it."""

import os
import re
import shlex
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from timeslip import folders
from timeslip.core.entries import Entry, Setup, Snapshot
from timeslip.database.draft import Draft
from timeslip.database.sqlite import SQLite
from timeslip.errors import InvalidInput, NotFound, TimeslipError, TimeslipWarning, WorkspaceError
from timeslip.timeline.forest import Forest
from timeslip.workspace import restoring
from timeslip.workspace.ignored import top_of
from timeslip.workspace.repository import Repository, TemporaryHome, remove_abandoned_homes
from timeslip.workspace.snapshots import FileChange, Snapshots, checked

FAILED = "failed"  # in place of a snapshot's id, so that an older one is never taken for this moment's

_temporary_homes: weakref.WeakKeyDictionary[SQLite, TemporaryHome] = weakref.WeakKeyDictionary()
_making_a_home = threading.Lock()


@dataclass(frozen=True)
class Restored:
    changes: list[FileChange]
    left_alone: dict[str, str]  # each path that a restore never touches, with the reason
    undo: str | None  # an entry that has the files as they were: restore it to undo this. None if nothing changed.


def snapshots_of(forest: Forest, workspace: str, *, credentials: bool = True) -> Snapshots:
    remove_abandoned_homes()
    database = forest.database
    if isinstance(database, Draft):
        database = database.store
    if isinstance(database, SQLite) and database.location == ":memory:":
        return Snapshots(Path(workspace), database.identity, _temporary_home(database), credentials=credentials)
    return Snapshots(Path(workspace), database.identity, credentials=credentials)


def _temporary_home(database: SQLite) -> Path:
    """It is removed when the store is closed or collected, or else when the program ends."""
    with _making_a_home:
        if database not in _temporary_homes:
            made = _temporary_homes[database] = TemporaryHome()
            database.on_close.callback(weakref.finalize(database, made.remove))
        return _temporary_homes[database].path


def adopt(forest: Forest, folder: str | os.PathLike[str] | None) -> str | None:
    """Check a workspace that a caller has named, and take the slow first snapshot while no transaction is open."""
    if folder is None:
        return None
    snapshots = snapshots_of(forest, str(checked(folder)))
    snapshots.repository.create()
    snapshots.take(None)
    if unfinished := snapshots.repository.note("restoring") or Repository(snapshots.workspace).note("restoring"):
        warnings.warn(f"a restore was interrupted, and {unfinished['advice']}", TimeslipWarning, stacklevel=3)
    return str(snapshots.workspace)


def work_tree() -> str | None:
    """The top of the git work tree that we are in, unless that is no project's folder, such as a home."""
    with suppress(InvalidInput, OSError):
        if os.path.lexists((top := top_of(Path.cwd())) / ".git"):
            return str(checked(top))
    return None


def take(forest: Forest, workspace: str, conversation: str) -> str:
    """A conversation goes on without its snapshots, rather than stop."""
    try:
        return snapshots_of(forest, workspace).take(conversation)
    except WorkspaceError as error:
        warnings.warn(f"no snapshot was taken: {error}", TimeslipWarning, stacklevel=1)
        return FAILED


def root_id(forest: Forest, entry: Entry) -> str:
    return forest.tree.at(entry.conversation, 0).id


def roots_by_workspace(forest: Forest, conversations: Iterable[int]) -> dict[str, list[str]]:
    """Each workspace that any of these has had, with the ids that their snapshots are kept under."""
    found = defaultdict(list)
    for conversation in conversations:
        entries = list(forest.tree.everything(conversation, kinds=["setup", "snapshot"]))
        for workspace in filter(None, set(map(workspace_in, entries))):
            found[workspace].append(entries[0].id)
    return found


def workspace_in(entry: Entry) -> str | None:
    return entry.body.workspace if isinstance(entry.body, Setup | Snapshot) else None


def is_at_a_prompt(entry: Entry) -> bool:
    return isinstance(entry.body, Snapshot) and not entry.body.before


def at_older_prompts(forest: Forest, conversation: int, kept: int) -> set[str]:
    """The snapshots that belong only to prompts before the last `kept`."""
    entries = sorted(forest.tree.everything(conversation, kinds=["snapshot"]), key=lambda entry: entry.time)
    older = list(filter(is_at_a_prompt, entries))[:-kept]
    older_ids = {entry.id for entry in older}
    return named_by(older) - named_by(entry for entry in entries if entry.id not in older_ids)


def free(forest: Forest, workspace: str, roots: Sequence[str]) -> None:
    snapshots_of(forest, workspace).free(roots, holds=lambda root: bool(forest.tree.many([root])))


def named_by(entries: Iterable[Entry]) -> set[str]:
    return {entry.files for entry in entries if entry.files and is_snapshot(entry.files)}


def free_unused(forest: Forest, conversation: int, workspaces: dict[str, list[str]], snapshots: set[str]) -> None:
    """Free those that no entry of the conversation names. It is locked, since equal files would give an equal id."""
    if not snapshots:
        return
    with forest.transaction():
        forest.database.lock(conversation)
        unused = snapshots - named_by(forest.tree.everything(conversation))
        for workspace, [root] in workspaces.items():
            snapshots_of(forest, workspace).free_some(root, unused)


def interrupted_restores(forest: Forest, conversation: int) -> set[str]:
    """The entries that would undo the unfinished restores in this conversation's workspaces."""
    undoing = set()
    for workspace in roots_by_workspace(forest, [conversation]):
        if undo := snapshots_of(forest, workspace).repository.note("restoring").get("undo"):
            undoing.add(undo)
    return undoing


@contextmanager
def sharing(source: Forest, copy: Forest) -> Iterator[None]:
    """Around a copy: keep this machine's snapshots for it too, whatever its source deletes, even meanwhile."""

    def share(forest: Forest) -> set[str]:
        found = roots_by_workspace(forest, forest.tree.conversations())
        for workspace, roots in found.items():
            snapshots_of(copy, workspace).share(roots)
        return set(found)

    before = share(source)
    yield
    for workspace in before | share(copy):
        free(copy, workspace, [])  # what an earlier backup of the same name had, and this one has not


def is_snapshot(files: str | None) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", files or ""))


def why_missing(workspace: str | Path, snapshot: str, entry: str) -> str:
    return (
        f"the snapshot {snapshot} of {workspace}, at entry {entry}, is missing from {folders.snapshots()}: "
        "it was freed by another copy of this store, removed, or taken on another machine"
    )


def at(forest: Forest, entry: Entry) -> tuple[Snapshots, str, float]:
    """The latest snapshot at or before an entry, and when it was taken. Raises `NotFound`."""
    found, workspace = entry, workspace_in(entry) or forest.point(entry).view.setup.workspace
    while workspace and not found.files and found.parent:  # the setup that named the workspace has one
        found = forest.tree.get(found.parent)
    if not (found.files and workspace):
        raise NotFound(f"there are no files at entry {entry.id}: its conversation had no workspace then")
    if not is_snapshot(found.files):
        raise NotFound(f"there are no files at entry {entry.id}: its snapshot could not be taken")
    under_run = isinstance(entry.body, Snapshot) and entry.body.workspace
    return snapshots_of(forest, workspace, credentials=not under_run), found.files, found.time


def changes(forest: Forest, a: Entry, b: Entry) -> list[FileChange] | None:
    """None unless both have a snapshot of the same workspace."""
    try:
        (snapshots, old, _), (others, new, _) = at(forest, a), at(forest, b)
    except NotFound:
        return None
    if snapshots.workspace != others.workspace:
        return None
    return [difference.summary for difference in snapshots.differences(old, new)]


def patch(forest: Forest, a: Entry, b: Entry) -> str:
    (snapshots, old, _), (_, new, _) = at(forest, a), at(forest, b)
    return snapshots.patch(old, new)


class Restore:
    """One restore of a workspace to the files at an entry, in two steps, so that a person can be asked between them.

    Making it saves the present and touches nothing; `preview` says what would change. The caller records the present
    with `rewinding.save_present`, and only then calls `apply`, so an interrupted restore can always be undone.
    """

    def __init__(
        self, forest: Forest, to: Entry, paths: Sequence[str | os.PathLike[str]] = (), *, keep: bool = True
    ) -> None:
        if isinstance(paths, str | os.PathLike):
            raise InvalidInput("paths is a list of paths")
        self.to = to
        self.snapshots, target, taken = at(forest, to)
        if self.snapshots.missing([target]):
            raise WorkspaceError(why_missing(self.snapshots.workspace, target, to.id))
        if not os.path.lexists(workspace := self.snapshots.workspace):
            raise WorkspaceError(f"the workspace {workspace} is gone: make that folder again, and then restore")
        if checked(workspace) != workspace:
            raise WorkspaceError(f"the workspace {workspace} is now a link to another folder")
        undone = Snapshot(to.id)
        if isinstance(to.body, Snapshot):  # then this is the undoing of an earlier restore
            undone = to.body
        given = [os.fspath(path) for path in paths] or undone.paths
        self._conversation, self._database = root_id(forest, to), forest.database
        kept_for = self._conversation if keep else None
        self._plan = restoring.plan(self.snapshots, target, taken, given, undone.touched, kept_for)
        self.present = self._plan.present
        self.record = Snapshot(to.id, self._plan.paths, self._plan.touched, undone.workspace)
        self.preview = Restored([step.summary for step in self._plan.steps], self._plan.left_alone, None)

    def apply(self, undo: str | None) -> Restored:
        """`undo` is the entry, already on disk, that holds `record` and `present`."""
        repository, plan = self.snapshots.repository, self._plan
        earlier = repository.note("restoring")
        if plan.finishes and not undo and earlier["store"] == self._database.identity:
            undo = earlier["undo"]  # it had changed its last file when it was interrupted
        if plan.finishes or earlier.get("undo") == self.to.id or not plan.paths:
            earlier = {}  # only a restore of some other paths leaves it unfinished
        advice = self._advice(undo)
        if undo:
            note = {"conversation": self._conversation, "store": self._database.identity, "undo": undo}
            note |= {"target": plan.target, "present": plan.present, "advice": advice}
            with repository.locked():
                repository.set_note("restoring", {**note, "paths": plan.paths, "touched": plan.touched})
        try:
            restoring.apply(self.snapshots, plan)
        except TimeslipError as error:
            raise WorkspaceError(f"{error}. The restore stopped there, and {advice}") from error
        with repository.locked():
            repository.set_note("restoring", earlier)
        return replace(self.preview, undo=undo)

    def _advice(self, undo: str | None) -> str:
        store = self._database.location
        if store == ":memory:":
            finish = f"store.restore({self.to.id!r}, paths={self._plan.paths!r})"
            return f"while the store is open, finish it with `{finish}`, or undo it with `store.restore({undo!r})`"
        if os.path.isabs(self._database.identity):
            store = self._database.identity  # the advice may be read in another folder
        again = shlex.join([self.to.id, *(str(self.snapshots.workspace / path) for path in self._plan.paths)])
        return (
            f"nothing is lost: finish it with `timeslip restore {again} --store {shlex.quote(store)}`, "
            f"or undo it with `timeslip restore {undo} --store {shlex.quote(store)}`"
        )
