"""Bringing our index up to date with a workspace: what differs, what cannot be saved, and reading the rest in.

Other programs may be writing the files meanwhile. Use this only while the repository is locked.
"""

import os
import re
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from timeslip.core import credentials
from timeslip.errors import WorkspaceError
from timeslip.workspace.repository import Repository

LARGEST_FILE = 25 * 2**20
_DENIED = re.compile(rb"(?m)^(?:warning: could not open directory '(.+)'|(?!warning: )(.+)): Permission denied$")
_BESIDE_A_DATABASE = re.compile(rb"-(wal|shm|journal)$")
_READINGS = 3  # of a file that changes each time


@dataclass
class Scan:
    changed: list[bytes] = field(default_factory=list)
    gone: list[bytes] = field(default_factory=list)
    repositories: list[bytes] = field(default_factory=list)  # that git would not look into
    left: dict[str, str] = field(default_factory=dict)  # paths, with the reason. A folder's ends in a slash.
    unsettled: bool = False  # the index is ahead of HEAD, as after a kill
    fresh: list[str] = field(default_factory=list)  # just written with an old date: git could miss another such write


def nul_split(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def is_git_directory(path: bytes) -> bool:
    return all(os.path.lexists(os.path.join(path, name)) for name in (b"HEAD", b"objects", b"refs"))


def scan_workspace(repository: Repository) -> Scan:
    options = "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--no-renames", "--ignore-submodules"
    lines, root, scanned = nul_split(repository.git("status", *options)), os.fsencode(repository.workspace), Scan()
    denied = [folder or file for folder, file in _DENIED.findall(repository.warnings)]
    heads = (line[3:-4] for line in lines if line.endswith(b"/HEAD"))
    bare = [folder for folder in heads if is_git_directory(os.path.join(root, folder))]
    scanned.left = dict.fromkeys(map(os.fsdecode, denied), "unreadable")
    scanned.left |= dict.fromkeys(map(os.fsdecode, bare), "a git repository")
    if shut := (*denied, *bare):
        scanned.gone = [path for path in nul_split(repository.git("ls-files", "-z")) if _under(path, shut)]
    stores = set(map(os.fsencode, Repository(repository.workspace).note("stores")))
    for line in lines:
        staged, state, path = line[:1], line[1:2], line[3:]
        scanned.unsettled |= staged not in b" ?!"
        if state == b" " or (shut and _under(path, shut)):
            continue
        if state == b"!":
            scanned.left[os.fsdecode(path)] = "ignored"
        elif state == b"D":
            scanned.gone.append(path)
        elif path.endswith(b"/"):
            scanned.repositories.append(path)
        else:
            _examine(scanned, path, os.path.join(root, path), stores, known=state != b"?")
    return scanned


def include(scanned: Scan, repository: Repository, paths: Sequence[str]) -> None:
    """Have these files saved although they are ignored."""
    for path in paths:
        whole = repository.workspace / path
        if scanned.left.get(path, "ignored") == "ignored" and os.path.realpath(whole.parent) == str(whole.parent):
            scanned.left.pop(path, None)
            _examine(scanned, os.fsencode(path), os.fsencode(whole), set(), known=False)


def leave_out_credentials(scanned: Scan, repository: Repository) -> None:
    for path in map(os.fsdecode, (*scanned.changed, *nul_split(repository.git("ls-files", "-z")))):
        if credentials.by_name(Path(path)):
            scanned.left[path] = "a credential, by its name"
    scanned.changed = [path for path in scanned.changed if os.fsdecode(path) not in scanned.left]


def _under(path: bytes, shut: tuple[bytes, ...]) -> bool:
    return any(path == one or (one.endswith(b"/") and path.startswith(one)) for one in shut)


def _examine(scanned: Scan, path: bytes, whole: bytes, stores: set[bytes], *, known: bool) -> None:
    """Add a file to those to save, or else say why not, and take it out of the index if it is `known` there."""
    try:
        status = os.lstat(whole)
    except PermissionError:
        scanned.left[os.fsdecode(path)] = "unreadable"
    except OSError:
        pass  # it has just gone
    else:
        reason = _unfit(whole, status, stores)
        if reason is None:
            scanned.changed.append(path)
            just_written = status.st_ctime > time.time() - 1
            if just_written and status.st_mtime + 1 < status.st_ctime:
                scanned.fresh.append(os.fsdecode(path))
            return
        if not stat.S_ISDIR(status.st_mode):
            scanned.left[os.fsdecode(path)] = reason
    if known:
        scanned.gone.append(path)


def _unfit(path: bytes, status: os.stat_result, stores: set[bytes]) -> str | None:
    """Why a file cannot be saved."""
    if stat.S_ISLNK(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        return "not a regular file"
    # Either would be rewound under its writer's feet. We go by names: to close the file would drop SQLite's locks.
    if (database := _BESIDE_A_DATABASE.sub(b"", path)) in stores:
        return "a timeslip store"
    if os.path.lexists(database + b"-shm"):
        return "a database in use"
    if status.st_size > LARGEST_FILE:
        return f"over {LARGEST_FILE >> 20} MB"
    if not os.access(path, os.R_OK):
        return "unreadable"
    return None


def nul_joined(paths: Sequence[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def unstage(repository: Repository, paths: Sequence[bytes]) -> None:
    if paths:
        repository.git("update-index", "--force-remove", "-z", "--stdin", given=nul_joined(paths))


def stage(repository: Repository, paths: list[bytes]) -> list[bytes]:
    """Returns those that changed during every reading. They are left out, since git may have read half of a write."""
    for _ in range(_READINGS):
        paths = _stage_steady(repository, paths)
    unstage(repository, paths)
    return paths


def _stage_steady(repository: Repository, paths: list[bytes]) -> list[bytes]:
    """Add those that hold still, and return the others.

    Git maps a file into memory, so one that is cut short meanwhile kills git. Sizes and dates tell us which it was.
    """
    unsteady: list[bytes] = []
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


def _stamp(repository: Repository, path: bytes) -> tuple[int, ...] | None:
    try:
        status = os.lstat(os.path.join(os.fsencode(repository.workspace), path))
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
