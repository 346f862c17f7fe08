"""How to open a SQLite file that this process may be unable to write, or to write beside.

SQLite's readers and writers meet in two files beside the store, `-wal` and `-shm`. A reader makes any that is missing,
with the store's own mode. That fails in a read-only folder, and elsewhere leaves files that no writer can use. So a
store that cannot be written, and that nobody is writing, is read without them, and so without locks.
"""

import os
import sqlite3
from pathlib import Path

from timeslip.errors import StoreError

_WRITABLE = "mode=rw"
_BESIDE_A_WRITER = "mode=ro"
_FILE_ALONE = "mode=ro&immutable=1"
_FILE_AND_LOG = "mode=ro&vfs=unix-none"


class OpenMode:
    """The way in to the file at a real path, chosen once for all of a store's connections."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._as_opened = self._stamps()
        self._options = _options_for(path)
        self.writable = self._options == _WRITABLE
        self.locks = self._options in (_WRITABLE, _BESIDE_A_WRITER)

    def connect(self) -> sqlite3.Connection:
        uri = f"{Path(self._path).as_uri()}?{self._options}"
        connection = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        if self._options == _FILE_AND_LOG:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # which keeps the log's index in memory, not in -shm
        return connection

    def require_unchanged(self) -> None:
        """After a read. Without locks, it may be stale or torn if somebody has begun to write."""
        if not self.locks and self._stamps() != self._as_opened:
            raise StoreError(f"{self._path} is read-only here, and has changed since it was opened: open it again")

    def _stamps(self) -> list[tuple[int, int] | None]:
        return [_stamp(self._path), _stamp(f"{self._path}-wal")]


def _options_for(path: str) -> str:
    has_index = os.path.exists(f"{path}-shm")
    if os.access(path, os.W_OK) and (os.access(os.path.dirname(path), os.W_OK) or has_index):
        return _WRITABLE
    if _stamp(f"{path}-journal"):  # only SQLite can tell whether the file is half written
        return _BESIDE_A_WRITER
    if not _stamp(f"{path}-wal"):
        return _FILE_ALONE
    if has_index:
        return _BESIDE_A_WRITER
    return _FILE_AND_LOG


def _stamp(path: str) -> tuple[int, int] | None:
    """A file's size and the time of its last write, or None if it is missing or empty."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not status.st_size:
        return None
    return status.st_size, status.st_mtime_ns
