"""Taking, comparing and freeing snapshots.

A snapshot is a commit with no parent. The first line of its message lists what was left alone, and the second, if there
is one, has the permissions. Our index and HEAD describe the latest one, so that `git status` finds what has changed.
"""

import json
import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from timeslip import folders
from timeslip.errors import InvalidInput, WorkspaceError
from timeslip.workspace import permissions, scan
from timeslip.workspace.ignored import outer_rules
from timeslip.workspace.permissions import Permissions, folders_of
from timeslip.workspace.repository import Claims, Repository, short_hash
from timeslip.workspace.scan import Scan, is_git_directory, nul_joined, nul_split

DRAFT = ".timeslip-restoring-"  # begins the name of a file that a restore has not finished writing
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_ATTEMPTS = 3
_DEEPEST_NESTING = 20  # of repositories


class Blob(NamedTuple):
    """A file as git keeps it."""

    mode: str
    id: str

    @property
    def kind(self) -> permissions.Kind:
        return "program" if self.mode == "100755" else "file"


@dataclass(frozen=True)
class FileChange:
    path: str  # within the workspace, with forward slashes
    change: Literal["added", "modified", "deleted"]


@dataclass(frozen=True)
class FileDifference:
    path: str
    old: Blob | None
    new: Blob | None

    @property
    def summary(self) -> FileChange:
        if not self.old:
            return FileChange(self.path, "added")
        if not self.new:
            return FileChange(self.path, "deleted")
        return FileChange(self.path, "modified")


def checked(folder: str | os.PathLike[str]) -> Path:
    """A folder that may be a workspace, as its real path."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise InvalidInput(f"a workspace is the path of a folder, not {folder!r}")
    path = Path(os.path.realpath(os.path.expanduser(folder)))
    if not path.is_dir():
        raise InvalidInput(f"the workspace {path} is not a folder")
    holds_our_home = Path.home().resolve().is_relative_to(path)
    if holds_our_home or path == path.parent or str(path.parent) in ("/home", "/Users"):
        raise InvalidInput(
            f"{path} is a home or root directory, or holds one: give a project's folder as the workspace"
        )
    if ".git" in path.parts or is_git_directory(path):
        raise InvalidInput(f"{path} is a git directory, or inside one: give a project's folder as the workspace")
    home = folders.snapshots()
    if home.is_relative_to(path) or path.is_relative_to(home):
        raise InvalidInput(f"the workspace {path} overlaps the snapshots in {home}: set TIMESLIP_SNAPSHOTS elsewhere")
    return path


def _blob(mode: str, id: str) -> Blob | None:
    """Git writes a mode of zeros for a file that is not there."""
    return Blob(mode, id) if int(mode) else None


class Snapshots:
    """One workspace's snapshots, as one store uses them. `store` is a file's real path, or else any name for it.

    `timeline/files.py` takes them and `restoring` reads them. Nothing here writes in the workspace. Equal files give
    equal ids, and threads and processes may take snapshots at once, since each locks the repository.
    """

    def __init__(self, workspace: Path, store: str, under: Path | None = None, *, credentials: bool = True) -> None:
        self.workspace = workspace
        self._with_credentials = credentials
        self.repository = Repository(workspace, under)
        self._claims = Claims(self.repository, store)

    def take(self, conversation: str | None, *, reread: Sequence[str] = (), forced: Sequence[str] = ()) -> str:
        """Returns the snapshot's id, which is kept until `conversation` is freed.

        Paths in `reread` are read whatever their size and times say, and those in `forced` even if they are ignored.
        """
        repository = self.repository
        if not repository.exists:
            raise WorkspaceError(f"{self.workspace} has no snapshots here: name it as a workspace to start them")
        if not self.workspace.is_dir() or self.workspace.resolve() != self.workspace:
            raise WorkspaceError(f"the workspace {self.workspace} is no longer there")
        with repository.locked():
            for _ in range(_ATTEMPTS - 1):
                with suppress(WorkspaceError):  # a file may have changed while git read it
                    id = self._commit(reread, forced)
                    break
            else:
                id = self._commit(reread, forced)
            if conversation:
                self._claims.keep(conversation, id)
            return id

    def _scan(self) -> Scan:
        try:
            scanned = Scan(self.repository)
        except WorkspaceError:  # a file may have changed while git compared it
            # Have those whose dates have changed count as new, so that `git status` does not read them.
            scan.unstage(self.repository, nul_split(self.repository.git("diff-files", "--name-only", "-z")))
            scanned = Scan(self.repository)
        if not self._with_credentials:
            scanned.leave_out_credentials()
        return scanned

    def _set_rules(self, nested: list[str]) -> bool:
        rules = outer_rules(self.workspace, nested) + DRAFT.encode() + b"*\n"
        if changed := rules != self.repository.read("info/exclude"):
            self.repository.write("info/exclude", rules)
        return changed

    def _commit(self, reread: Sequence[str], forced: Sequence[str]) -> str:
        repository, last = self.repository, self.repository.note("last")
        nested = [folder for folder in last.get("nested", []) if os.path.lexists(self.workspace / folder / ".git")]
        new_rules = self._set_rules(nested)
        scan.unstage(repository, [*reread, *last.get("fresh", ())])
        scanned = self._scan()
        same = not (scanned.changed or scanned.gone or scanned.unsettled or scanned.repositories or new_rules or forced)
        same = same and scanned.left == last.get("left") and repository.read("HEAD").strip().decode() == last["id"]
        if same and short_hash(self._present_permissions().line) == last.get("permissions"):
            return str(last["id"])

        scanned = self._without_stale_paths(scanned)
        scanned, nested = self._with_nested_repositories(scanned, nested)
        scanned.include(forced)
        scan.unstage(repository, scanned.gone + [path for path in scanned.left if not path.endswith("/")])
        for path in scan.stage(repository, scanned.changed):
            scanned.left[path] = "being written"
        tree = repository.git("write-tree").strip().decode()
        access = self._present_permissions()
        id = self._commit_tree(tree, scanned.left, access)
        repository.git("update-ref", "--no-deref", "HEAD", id)
        last = {"id": id, "nested": nested, "fresh": scanned.backdated, "permissions": short_hash(access.line)}
        if not forced:
            last["left"] = scanned.left
        repository.set_note("last", last)
        return id

    def _without_stale_paths(self, scanned: Scan) -> Scan:
        """Drop from the index what is ignored by now, and any file that hides a repository that took its place."""
        newly_ignored = scan.indexed(self.repository, "--cached", "--ignored", "--exclude-standard")
        if newly_ignored or any(os.path.isdir(self.workspace / path) for path in scanned.gone):
            scan.unstage(self.repository, newly_ignored + scanned.gone)
            return self._scan()
        return scanned

    def _with_nested_repositories(self, scanned: Scan, nested: list[str]) -> tuple[Scan, list[str]]:
        """Scan their working files too. Returns that scan, and all the nested repositories that are known."""
        for _ in range(_DEEPEST_NESTING):
            if not scanned.repositories:
                break
            nested = sorted({*nested, *scanned.repositories})
            self._set_rules(nested)
            # Git looks into a nested repository only if the index has a path in it. This one is then found gone.
            lines = [f"100644 {_EMPTY_BLOB}\t{path}{DRAFT}" for path in scanned.repositories]
            self.repository.git("update-index", "--replace", "-z", "--index-info", given=nul_joined(lines))
            scanned = self._scan()
        scanned.left |= dict.fromkeys(scanned.repositories, "nested too deeply")
        return scanned, nested

    def _present_permissions(self) -> Permissions:
        return permissions.read(self.workspace, scan.indexed(self.repository))

    def _commit_tree(self, tree: str, left: dict[str, str], access: Permissions) -> str:
        message = f"{json.dumps(left, sort_keys=True)}\n{access.line}"
        return self.repository.git("commit-tree", tree, given=message.encode()).strip().decode()

    def combine(self, base: str, other: str, paths: Collection[str], conversation: str) -> str:
        """Keep a new snapshot: `base`, but with `paths` as they are in `other`, where nothing is in their way."""
        files = {path: blob for path, blob in self.listing(base).items() if path not in paths}
        present_folders = set(folders_of(files))
        access, others_access = self.permissions(base), self.permissions(other)
        for path, blob in self.listing(other).items():
            if path not in paths:
                continue
            above = folders_of([path])
            if path in present_folders or any(folder in files for folder in above):
                continue
            files[path] = blob
            if known := others_access.of(path, blob.kind):
                access.unusual[path] = known
            for folder in set(above) - present_folders:
                access.unusual[f"{folder}/"] = permissions.for_folder(others_access, folder)
        left = self.left_alone(other) | self.left_alone(base)
        lines = [f"{mode} {id}\t{path}" for path, (mode, id) in files.items()]
        with tempfile.TemporaryDirectory() as scratch, self.repository.locked():
            self.repository.git("update-index", "-z", "--index-info", given=nul_joined(lines), scratch=Path(scratch))
            tree = self.repository.git("write-tree", scratch=Path(scratch)).strip().decode()
            combined = self._commit_tree(tree, left, access)
            self._claims.keep(conversation, combined)
        return combined

    def listing(self, id: str) -> dict[str, Blob]:
        files = {}
        for line in nul_split(self._reading("ls-tree", "-r", "-z", id)):
            description, _, path = line.partition("\t")
            mode, _, blob = description.split()
            files[path] = Blob(mode, blob)
        return files

    def missing(self, ids: Collection[str]) -> list[str]:
        """Those that this machine does not have, or not in full."""
        if not self.repository.exists:
            return list(ids)
        asked = "".join(f"{id}\n" for id in ids).encode()
        answers = self._reading("cat-file", "--batch-check", given=asked).decode().splitlines()
        there = [answer.split()[0] for answer in answers if answer.split()[1] == "commit"]
        if not self._are_whole(there):
            there = [id for id in there if self._are_whole([id])]
        return sorted(set(ids).difference(there))

    def _are_whole(self, ids: Sequence[str]) -> bool:
        try:
            self._reading("rev-list", "--objects", "--quiet", "--stdin", given="\n".join(ids).encode())
        except WorkspaceError:
            return False
        return True

    def ignored_at(self, id: str, paths: Sequence[str]) -> list[str]:
        """Those of `paths` that the `.gitignore` files in a snapshot would ignore."""
        rules = {path: blob for path, (_, blob) in self.listing(id).items() if os.path.basename(path) == ".gitignore"}
        with tempfile.TemporaryDirectory() as scratch, self.repository.locked():
            for path in (*rules, *paths):
                with suppress(OSError):  # a folder then may be a file now
                    (file := Path(scratch, path)).parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(self.repository.git("cat-file", "blob", rules[path]) if path in rules else b"")
            found = self.repository.git(
                "ls-files", "-z", "--others", "--ignored", "--exclude-standard", scratch=Path(scratch)
            )
        return sorted(set(nul_split(found)).intersection(paths))

    def left_alone(self, id: str) -> dict[str, str]:
        return dict(json.loads(self._message(id)[0]))

    def permissions(self, id: str) -> Permissions:
        lines = self._message(id)
        if len(lines) < 2:
            return Permissions()
        return Permissions(**json.loads(lines[1]))

    def _message(self, id: str) -> list[bytes]:
        return self._reading("cat-file", "commit", id).partition(b"\n\n")[2].splitlines()

    def differences(self, old: str, new: str) -> list[FileDifference]:
        parts = nul_split(self._reading("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = []
        for description, path in zip(parts[::2], parts[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = description[1:].split()
            found.append(FileDifference(path, _blob(old_mode, old_id), _blob(new_mode, new_id)))
        return found

    def patch(self, old: str, new: str) -> str:
        options = "-r", "--patch", "--no-renames", "--no-ext-diff", "--no-textconv"
        return self._reading("diff-tree", *options, old, new).decode(errors="replace")

    def _reading(self, *arguments: str, given: bytes = b"") -> bytes:
        if not self.repository.exists:
            raise WorkspaceError(
                f"the snapshots of {self.workspace} are not on this machine, under {folders.snapshots()}"
            )
        with self.repository.locked():
            try:
                return self.repository.git(*arguments, given=given, in_workspace=False)
            except WorkspaceError as error:
                raise WorkspaceError(f"a snapshot has been freed or damaged ({error})") from error

    def share(self, conversations: Sequence[str]) -> None:
        """Keep other stores' snapshots of these conversations until this one has freed them too."""
        if self.repository.exists:
            with self.repository.locked():
                self._claims.join(conversations)

    def free(self, conversations: Sequence[str], *, holds: Callable[[str], bool]) -> None:
        """A copy of the store keeps its own. `holds` says whether a conversation is in this store."""
        if not (repository := self.repository).exists:
            return
        with repository.locked():
            if not (freed := self._claims.settle(conversations, holds).union(conversations)):
                return
            if repository.note("restoring").get("conversation") in freed:
                repository.set_note("restoring", {})
            self._prune()

    def free_some(self, conversation: str, ids: Collection[str], *, keep_index: bool = False) -> None:
        """Another conversation with the same files keeps them, and so does a copy of the store."""
        if self.repository.exists:
            with self.repository.locked():
                self._claims.drop(conversation, ids)
                self._prune(keep_index=keep_index)

    def _prune(self, *, keep_index: bool = False) -> None:
        """Delete whatever nothing claims. The index and HEAD make the next snapshot quick, but keep the latest one."""
        if not keep_index:
            (self.repository.path / "index").unlink(missing_ok=True)
            self.repository.write("HEAD", b"ref: refs/heads/none\n")
            self.repository.set_note("last", {})
        self.repository.git("prune", "--expire=now", in_workspace=False)
