"""A folder for the snapshots of an in-memory store, which must not outlive it.

Its process holds a lock on a file beside it. However that process ends, the lock does too, so the next one to work
with snapshots can tell that the folder is abandoned.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from timeslip import folders
from timeslip.errors import WorkspaceError
from timeslip.workspace.repository import lock_file

_PREFIX = "in-memory-"


class TemporaryHome:
    def __init__(self) -> None:
        self._process = os.getpid()
        home = folders.snapshots()
        try:
            home.mkdir(parents=True, exist_ok=True)
            while True:
                self._held, name = tempfile.mkstemp(".lock", _PREFIX, home)
                lock_file(self._held)
                if os.path.exists(name):
                    break
                os.close(self._held)  # it was taken for abandoned just before we locked it
        except OSError as error:
            raise WorkspaceError(f"cannot keep snapshots in {home}: {error.strerror}") from error
        self._lock = Path(name)

    @property
    def path(self) -> Path:
        if not self._lock.exists():
            raise WorkspaceError("the snapshots of this in-memory store have gone, as when it is closed")
        return self._lock.with_suffix("")

    def remove(self) -> None:
        if self._process == os.getpid():  # a forked child's end is not the store's
            _remove(self._lock)
        os.close(self._held)


def remove_abandoned() -> None:
    for lock in folders.snapshots().glob(f"{_PREFIX}*.lock"):
        with suppress(OSError), lock.open("r+") as file:  # it is in use, another account's, or just removed
            lock_file(file.fileno(), wait=False)
            _remove(lock)


def _remove(lock: Path) -> None:
    """The lock's file goes last, so that whatever cannot be removed now is tried again."""
    folder = lock.with_suffix("")
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        lock.unlink(missing_ok=True)
