"""Taking, comparing and freeing snapshots.

A snapshot is a commit with no parent, whose message lists what was left alone. Our index and HEAD describe the latest
one, so that `git status` finds what has changed since.
"""

import json
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from timeslip.errors import InvalidInput, WorkspaceError
from timeslip.workspace.ignored import outer_rules
from timeslip.workspace.repository import Repository, home, short_hash

LARGEST_FILE = 25 * 2**20
DRAFT = ".timeslip-restoring-"  # begins the name of a file that a restore has not finished writing
_EMPTY_BLOB = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_ATTEMPTS = 3
_DEEPEST_NESTING = 20  # of repositories

Blob = tuple[str, str]  # git's mode and id


@dataclass(frozen=True)
class FileChange:
    path: str  # within the workspace, with forward slashes
    change: Literal["added", "modified", "deleted"]


@dataclass(frozen=True)
class Difference:
    path: str
    old: Blob | None
    new: Blob | None

    @property
    def summary(self) -> FileChange:
        return FileChange(self.path, "added" if not self.old else "modified" if self.new else "deleted")


@dataclass
class _Survey:
    """What differs from our index."""

    changed: list[bytes] = field(default_factory=list)
    gone: list[bytes] = field(default_factory=list)
    repositories: list[bytes] = field(default_factory=list)  # that git would not look into
    left: dict[str, str] = field(default_factory=dict)  # paths, with the reason. A folder's ends in a slash.
    unsettled: bool = False  # the index is ahead of HEAD, as after a kill


def checked(folder: str | os.PathLike[str]) -> Path:
    """A folder that may be a workspace, as its real path."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise InvalidInput(f"a workspace is the path of a folder, not {folder!r}")
    path = Path(os.path.realpath(os.path.expanduser(folder)))
    if not path.is_dir():
        raise InvalidInput(f"the workspace {path} is not a folder")
    if (
        Path.home().resolve().is_relative_to(path)
        or path == path.parent
        or path.parent in map(Path, ("/home", "/Users"))
    ):
        raise InvalidInput(
            f"{path} is a home or root directory, or holds one: give a project's folder as the workspace"
        )
    if ".git" in path.parts or _is_git_directory(os.fsencode(path)):
        raise InvalidInput(f"{path} is a git directory, or inside one: give a project's folder as the workspace")
    if home().is_relative_to(path) or path.is_relative_to(home()):
        raise InvalidInput(f"the workspace {path} overlaps the snapshots in {home()}: set TIMESLIP_SNAPSHOTS elsewhere")
    return path


def _is_git_directory(path: bytes) -> bool:
    return all(os.path.lexists(os.path.join(path, name)) for name in (b"HEAD", b"objects", b"refs"))


def _fields(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def _listed(paths: Sequence[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


class Snapshots:
    """One workspace's, as one store uses them. `store` is a file's real path, or else any name for the store."""

    def __init__(self, workspace: Path, store: str) -> None:
        self.workspace = workspace
        self.repository = Repository(workspace)
        self._store = store

    def take(self, conversation: str | None, *, reread: Sequence[str] = ()) -> str:
        """Returns the snapshot's id, which is kept until `conversation` is freed.

        Paths in `reread` are read even if their size and times are as they were.
        """
        repository = self.repository
        if not repository.exists:
            raise WorkspaceError(f"{self.workspace} has no snapshots here: name it as a workspace to start them")
        if not self.workspace.is_dir() or self.workspace.resolve() != self.workspace:
            raise WorkspaceError(f"the workspace {self.workspace} is no longer there")
        with repository.locked():
            if self._store not in (stores := repository.note("stores")):
                repository.set_note("stores", stores | {self._store: True})
            if reread:
                repository.git(
                    "update-index", "--force-remove", "-z", "--stdin", given=_listed(list(map(os.fsencode, reread)))
                )
            for _ in range(_ATTEMPTS - 1):
                with suppress(WorkspaceError):  # a file may have changed while git read it
                    id = self._commit()
                    break
            else:
                id = self._commit()
            if conversation and not (repository.path / (ref := f"{self._refs(conversation)}/{id}")).exists():
                (repository.path / f"{ref}.lock").unlink(missing_ok=True)
                repository.git("update-ref", ref, id)
            return id

    def _refs(self, conversation: str, store: str | None = None) -> str:
        return f"refs/{short_hash(store or self._store)}/{conversation}"

    def _commit(self) -> str:
        repository, last = self.repository, self.repository.note("last")
        rules = outer_rules(self.workspace) + DRAFT.encode() + b"*\n"
        if new_rules := rules != repository.read("info/exclude"):
            repository.write("info/exclude", rules)
        # A store in its own workspace would be rewound under our feet.
        files = (
            f"{store}{suffix}" for store in repository.note("stores") for suffix in ("", "-wal", "-shm", "-journal")
        )
        stores = {os.fsencode(os.path.relpath(file, self.workspace)) for file in files if os.path.isabs(file)}
        survey = self._survey(stores)
        same = not (survey.changed or survey.gone or survey.unsettled or survey.repositories or new_rules)
        if same and survey.left == last.get("left") and repository.read("HEAD").strip().decode() == last["id"]:
            return str(last["id"])

        newly_ignored = _fields(repository.git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
        if newly_ignored:
            repository.git("update-index", "--force-remove", "-z", "--stdin", given=_listed(newly_ignored))
            survey = self._survey(stores)
        for _ in range(_DEEPEST_NESTING):
            if not survey.repositories:
                break
            # Git looks into a nested repository only if the index has a path in it. This one is then found gone.
            lines = [b"100644 %s\t%s%s" % (_EMPTY_BLOB, path, DRAFT.encode()) for path in survey.repositories]
            repository.git("update-index", "--replace", "-z", "--index-info", given=_listed(lines))
            survey = self._survey(stores)
        survey.left |= {os.fsdecode(path): "nested too deeply" for path in survey.repositories}
        if gone := survey.gone + [path for path in stores if not path.startswith(b"../")]:
            repository.git("update-index", "--force-remove", "-z", "--stdin", given=_listed(gone))
        if survey.changed:
            repository.git(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=_listed(survey.changed)
            )
        tree = repository.git("write-tree").strip().decode()
        id = (
            repository.git("commit-tree", tree, given=json.dumps(survey.left, sort_keys=True).encode()).strip().decode()
        )
        repository.git("update-ref", "--no-deref", "HEAD", id)
        repository.set_note("last", {"id": id, "left": survey.left})
        return id

    def _survey(self, stores: set[bytes]) -> _Survey:
        options = (
            "--porcelain",
            "-z",
            "--untracked-files=all",
            "--ignored=matching",
            "--no-renames",
            "--ignore-submodules",
        )
        lines, root, survey = _fields(self.repository.git("status", *options)), os.fsencode(self.workspace), _Survey()
        heads = (line[3:-4] for line in lines if line.endswith(b"/HEAD"))
        bare = tuple(folder for folder in heads if _is_git_directory(os.path.join(root, folder)))
        survey.left = {os.fsdecode(folder): "a git repository" for folder in bare}
        for line in lines:
            staged, state, path = line[:1], line[1:2], line[3:]
            survey.unsettled |= staged not in b" ?!"
            if state == b" ":
                continue
            if path in stores or path.startswith(bare):
                survey.left |= {os.fsdecode(path): "a timeslip store"} if path in stores else {}
                survey.gone += [path] * (state not in b"?!")
            elif state == b"!":
                survey.left[os.fsdecode(path)] = "ignored"
            elif state == b"D":
                survey.gone.append(path)
            elif path.endswith(b"/"):
                survey.repositories.append(path)
            elif reason := _unfit(os.path.join(root, path)):
                survey.left |= {os.fsdecode(path): reason} if reason != "gone" else {}
                survey.gone += [path] * (state != b"?")
            else:
                survey.changed.append(path)
        return survey

    def left_alone(self, id: str) -> dict[str, str]:
        return dict(json.loads(self._reading("cat-file", "commit", id).partition(b"\n\n")[2]))

    def differences(self, old: str, new: str) -> list[Difference]:
        fields = _fields(self._reading("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = []
        for description, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = description[1:].decode().split()
            blobs = [blob if int(blob[0]) else None for blob in ((old_mode, old_id), (new_mode, new_id))]
            found.append(Difference(os.fsdecode(path), *blobs))
        return found

    def patch(self, old: str, new: str, *paths: str) -> str:
        options = "-r", "--patch", "--no-renames", "--no-ext-diff", "--no-textconv"
        return self._reading("diff-tree", *options, old, new, "--", *paths).decode(errors="replace")

    def _reading(self, *arguments: str) -> bytes:
        if not self.repository.exists:
            raise WorkspaceError(f"the snapshots of {self.workspace} are not on this machine, under {home()}")
        with self.repository.locked():
            return self.repository.git(*arguments, in_workspace=False)

    def free(self, conversations: Sequence[str]) -> None:
        """Also under any name that the store had before it was moved. A copy that is still there keeps its own."""
        if not (repository := self.repository).exists:
            return
        with repository.locked():
            moved = [store for store in repository.note("stores") if os.path.isabs(store) and not os.path.exists(store)]
            for store in (self._store, *moved):
                for conversation in conversations:
                    shutil.rmtree(repository.path / self._refs(conversation, store), ignore_errors=True)
            (repository.path / "index").unlink(missing_ok=True)
            repository.write("HEAD", b"ref: refs/heads/none\n")
            repository.set_note("last", {})
            repository.git("prune", "--expire=now", in_workspace=False)


def _unfit(path: bytes) -> str | None:
    """Why a path cannot be saved."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return "gone"
    except OSError:
        return "unreadable"
    if stat.S_ISLNK(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        return "gone" if stat.S_ISDIR(status.st_mode) else "not a regular file"
    if status.st_size > LARGEST_FILE:
        return f"over {LARGEST_FILE >> 20} MB"
    return None if os.access(path, os.R_OK) else "unreadable"
