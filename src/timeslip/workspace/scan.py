"""Bringing our index up to date with a workspace: what differs, what cannot be saved, and reading the rest in.

Other programs may be writing the files meanwhile. Use this only while the repository is locked.
"""

import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from timeslip.core import credentials
from timeslip.errors import WorkspaceError
from timeslip.workspace.repository import Repository

LARGEST_FILE = 25 * 2**20
_DENIED = re.compile(r"(?m)^(?:warning: could not open directory '(.+)'|(?!warning: )(.+)): Permission denied$")
_BESIDE_A_DATABASE = re.compile(r"-(wal|shm|journal)$")
_STATUS_OPTIONS = "--untracked-files=all", "--ignored=matching", "--no-renames", "--ignore-submodules"
_READINGS = 3  # of a file that changes each time


def nul_split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def nul_joined(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\0" for line in lines))


def is_git_directory(path: Path) -> bool:
    return all(os.path.lexists(path / name) for name in ("HEAD", "objects", "refs"))


class Scan:
    """How a workspace differs from our index, at the moment when this is made."""

    def __init__(self, repository: Repository) -> None:
        self.changed: list[str] = []
        self.gone: list[str] = []
        self.repositories: list[str] = []  # that git would not look into
        self.left: dict[str, str] = {}  # paths, with the reason. A folder's ends in a slash.
        self.unsettled = False  # the index is ahead of HEAD, as after a kill
        self.backdated: list[str] = []  # just written with an old date: git could miss another such write
        self._repository = repository
        self._stores = Repository(repository.workspace).note("stores")
        self._read_status()

    def _read_status(self) -> None:
        repository = self._repository
        lines = nul_split(repository.git("status", "--porcelain", "-z", *_STATUS_OPTIONS))
        for folder, file in _DENIED.findall(os.fsdecode(repository.warnings)):
            self.left[folder or file] = "unreadable"
        for line in lines:
            if line.endswith("/HEAD") and is_git_directory(repository.workspace / line[3:-4]):
                self.left[line[3:-4]] = "a git repository"
        if shut := list(self.left):
            self.gone = [path for path in indexed(repository) if _under(path, shut)]
        for line in lines:
            staged, state, path = line[0], line[1], line[3:]
            self.unsettled |= staged not in " ?!"
            if state == " " or (shut and _under(path, shut)):
                continue
            if state == "!":
                self.left[path] = "ignored"
            elif state == "D":
                self.gone.append(path)
            elif path.endswith("/"):
                self.repositories.append(path)
            else:
                self._examine(path, known=state != "?")

    def include(self, paths: Sequence[str]) -> None:
        """Have these files saved although they are ignored."""
        for path in paths:
            folder = (self._repository.workspace / path).parent
            if self.left.get(path, "ignored") == "ignored" and os.path.realpath(folder) == str(folder):
                self.left.pop(path, None)
                self._examine(path, known=False)

    def leave_out_credentials(self) -> None:
        for path in self.changed + indexed(self._repository):
            if credentials.by_name(Path(path)):
                self.left[path] = "a credential, by its name"
        self.changed = [path for path in self.changed if path not in self.left]

    def _examine(self, path: str, *, known: bool) -> None:
        """Add a file to those to save, or else say why not, and take it out of the index if it is `known` there."""
        whole = os.path.join(self._repository.workspace, path)
        try:
            status = os.lstat(whole)
        except PermissionError:
            self.left[path] = "unreadable"
        except OSError:
            pass  # it has just gone
        else:
            reason = _unfit(whole, status, self._stores)
            if reason is None:
                self.changed.append(path)
                just_written = status.st_ctime > time.time() - 1
                if just_written and status.st_mtime + 1 < status.st_ctime:
                    self.backdated.append(path)
                return
            if not stat.S_ISDIR(status.st_mode):
                self.left[path] = reason
        if known:
            self.gone.append(path)


def _under(path: str, shut: list[str]) -> bool:
    return any(path == one or (one.endswith("/") and path.startswith(one)) for one in shut)


def _unfit(path: str, status: os.stat_result, stores: Collection[str]) -> str | None:
    """Why a file cannot be saved."""
    if stat.S_ISLNK(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        return "not a regular file"
    # Either would be rewound under its writer's feet. We go by names: to close the file would drop SQLite's locks.
    if (database := _BESIDE_A_DATABASE.sub("", path)) in stores:
        return "a timeslip store"
    if os.path.lexists(database + "-shm"):
        return "a database in use"
    if status.st_size > LARGEST_FILE:
        return f"over {LARGEST_FILE >> 20} MB"
    if not os.access(path, os.R_OK):
        return "unreadable"
    return None


def indexed(repository: Repository, *options: str) -> list[str]:
    return nul_split(repository.git("ls-files", "-z", *options))


def unstage(repository: Repository, paths: Sequence[str]) -> None:
    if paths:
        repository.git("update-index", "--force-remove", "-z", "--stdin", given=nul_joined(paths))


def stage(repository: Repository, paths: list[str]) -> list[str]:
    """Returns those that changed during every reading. They are left out, since git may have read half of a write."""
    for _ in range(_READINGS):
        paths = _stage_steady(repository, paths)
    unstage(repository, paths)
    return paths


def _stage_steady(repository: Repository, paths: list[str]) -> list[str]:
    """Add those that hold still, and return the others.

    Git maps a file into memory, so one that is cut short meanwhile kills git. Sizes and dates tell us which it was.
    """
    unsteady: list[str] = []
    while paths:
        before = {path: _stamp(repository, path) for path in paths}
        failure = None
        try:
            repository.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=nul_joined(paths))
        except WorkspaceError as error:
            failure = error
        changed = {path for path in paths if _stamp(repository, path) != before[path]}
        unsteady += sorted(changed)
        if failure is None:
            break
        if not changed:
            raise failure
        paths = [path for path in paths if path not in changed]
    return unsteady


def _stamp(repository: Repository, path: str) -> tuple[int, ...] | None:
    try:
        status = os.lstat(os.path.join(repository.workspace, path))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
