"""Reading files into our index, while other programs may be writing them. Use it only while the repository is locked.

Git maps a file into memory to read it, so one that is cut short meanwhile kills git, which cannot say which it was.
We find that out from the files' sizes and dates.
"""

import os
from collections.abc import Sequence

from timeslip.errors import WorkspaceError
from timeslip.workspace.repository import Repository
from timeslip.workspace.survey import fields

_READINGS = 3  # of a file that changes each time


def listed(paths: Sequence[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def forget(repository: Repository, paths: Sequence[bytes]) -> None:
    if paths:
        repository.git("update-index", "--force-remove", "-z", "--stdin", given=listed(paths))


def forget_touched(repository: Repository) -> None:
    """Have files whose dates have changed count as new, so that `git status` does not read them to compare them."""
    forget(repository, fields(repository.git("diff-files", "--name-only", "-z")))


def add(repository: Repository, paths: list[bytes]) -> list[bytes]:
    """Returns those that changed during every reading. They are left out, since git may have read half of a write."""
    for _ in range(_READINGS):
        paths = _add_steady(repository, paths)
    forget(repository, paths)
    return paths


def _add_steady(repository: Repository, paths: list[bytes]) -> list[bytes]:
    """Add those that hold still, and return the others."""
    unsteady: list[bytes] = []
    while paths:
        before = {path: _stamp(repository, path) for path in paths}
        failure = None
        try:
            repository.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=listed(paths))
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
