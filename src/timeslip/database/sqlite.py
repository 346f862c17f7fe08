"""One SQLite file: opening it safely, its schema, and transactions."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from timeslip.database.database import WAIT_SECONDS, require_known
from timeslip.errors import StoreError

APPLICATION_ID = int.from_bytes(b"tslp")
# VACUUM builds a whole copy, which may not fit in memory.
_REWRITE = "PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY"

# A store's format version is the number of these that it has run. Add a step to change the format; never edit one.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE segments (id INTEGER PRIMARY KEY AUTOINCREMENT, conversation INTEGER NOT NULL, fork INTEGER)",
        "CREATE INDEX segments_by_conversation ON segments (conversation)",
        """CREATE TABLE entries (
            key INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, parent BLOB, conversation INTEGER NOT NULL,
            kind TEXT NOT NULL, number INTEGER NOT NULL, base INTEGER NOT NULL, time REAL NOT NULL, body BLOB NOT NULL
        )""",
        "CREATE TABLE heads (name TEXT PRIMARY KEY, entry INTEGER NOT NULL) WITHOUT ROWID",
        """CREATE TABLE passages (
            key INTEGER PRIMARY KEY, entry INTEGER NOT NULL,
            start INTEGER NOT NULL, stop INTEGER NOT NULL, terms INTEGER NOT NULL
        )""",
        "CREATE INDEX passages_by_entry ON passages (entry)",
        """CREATE VIRTUAL TABLE postings USING fts5 (
            terms, content='', detail=none, columnsize=0, tokenize="ascii tokenchars '_'"
        )""",
        # Every commit adds a small tree to the index. Merging them eight at a time, not four, rewrites less.
        "INSERT INTO postings (postings, rank) VALUES ('automerge', 8)",
    ),
    (
        "CREATE TABLE marks (hash BLOB PRIMARY KEY, entry INTEGER NOT NULL) WITHOUT ROWID",
        "CREATE INDEX marks_by_entry ON marks (entry)",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID",
        "ALTER TABLE entries ADD COLUMN tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE entries ADD COLUMN total INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX heads_by_entry ON heads (entry)",
    ),
    (),  # No table changes, but views hold a thread, which an earlier version would misread.
]


class SQLite:
    """One connection, which threads take in turn. A transaction holds the whole file, so it needs no other lock."""

    def __init__(self, location: str, *, create: bool = True) -> None:
        self.location = location
        self._lock, self._process = threading.RLock(), os.getpid()
        self.on_close = ExitStack()  # for whatever must not outlive an in-memory store
        with self._translated():
            if location == ":memory:":
                self.identity = f"memory {os.urandom(8).hex()}"
            else:
                self.identity = os.path.realpath(location)
                _touch(Path(location), create=create)
            self._connection = sqlite3.connect(
                location, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def _version(self) -> int:
        [(application, version, tables)] = self.rows(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError(f"{self.location} is not a timeslip store: it is another program's database")
        require_known(self.location, version, len(MIGRATIONS))
        return int(version)

    def _prepare(self) -> None:
        version = self._version()  # before anything is written, so that a file that we refuse stays untouched
        self.rows("PRAGMA synchronous = FULL")
        self.rows("PRAGMA temp_store = MEMORY")
        self.rows("PRAGMA secure_delete = ON")
        if version == len(MIGRATIONS):
            return
        if not any(MIGRATIONS[version:]) and not os.access(self.location, os.W_OK):
            return  # its tables are today's, and nothing newer can be written to it
        self.rows("PRAGMA auto_vacuum = INCREMENTAL")
        self._use_write_ahead_log()
        with self.transaction():
            for step in MIGRATIONS[self._version() :]:  # again: another process may have been quicker
                for statement in step:
                    self.rows(statement)
            self.rows(f"PRAGMA application_id = {APPLICATION_ID}")
            self.rows(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for the lock that this needs, and processes often create a store together.
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from error

    def _error(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
            return StoreError(f"{self.location} is not a timeslip store: it is not a database")
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
            return StoreError(f"{self.location} is damaged, as when a file is cut short: restore it from a backup")
        return StoreError(f"cannot use the store {self.location}: {getattr(error, 'strerror', None) or error}")

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._lock:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._error(error) from error

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        return self._connection.executemany(sql, rows).rowcount

    def transaction(self, *, keep: bool = True) -> AbstractContextManager[None]:
        return self._between("BEGIN IMMEDIATE", "COMMIT" if keep else "ROLLBACK")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._between("BEGIN", "ROLLBACK")

    @contextmanager
    def _between(self, begin: str, end: str) -> Iterator[None]:
        if self._process != os.getpid() and self.location != ":memory:":  # SQLite's locks do not cross a fork
            raise StoreError(f"{self.location} was opened before this process was forked: open it in each process")
        with self._lock, self._translated():
            if self._connection.in_transaction:
                yield
                return
            try:
                self._connection.execute(begin)
                yield
                self._connection.execute(end)
            except BaseException:
                self._connection.rollback()
                raise

    def lock(self, key: int | str) -> None:
        pass

    def wrote(self, id: bytes) -> None:
        pass

    def new_segment(self) -> int:
        return int(self.rows("SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'segments'")[0][0])

    def segments_were_copied(self) -> None:
        pass

    def add_postings(self, rows: Sequence[tuple[int, str]]) -> None:
        self.write_many("INSERT INTO postings (rowid, terms) VALUES (?, ?)", rows)

    def matching(self, term: str, first: int, stop: int, *, prefix: bool = False) -> list[int]:
        sql = "SELECT json_group_array(rowid) FROM postings WHERE postings MATCH ? AND rowid >= ? AND rowid < ?"
        query = f'"{term}"'
        if prefix:
            query += "*"
        keys: list[int] = json.loads(self.rows(sql, [query, first, stop])[0][0])
        return keys

    def postings(self, prefix: str) -> list[tuple[int, str]]:
        self.rows("CREATE VIRTUAL TABLE IF NOT EXISTS temp.instances USING fts5vocab(main, postings, instance)")
        sql = "SELECT doc, group_concat(term, ' ') FROM temp.instances WHERE term >= ? AND term < ? GROUP BY doc"
        return self.rows(sql, [prefix, f"{prefix[:-1]}`"])

    def remove_postings(self, prefix: str | None) -> None:
        if prefix is None:
            self.rows("INSERT INTO postings (postings) VALUES ('delete-all')")
        else:  # an index that holds no text must be told a row's terms to delete it
            self.write_many(
                "INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)", self.postings(prefix)
            )

    def damage(self) -> list[str]:
        return [f"SQLite: {problem}" for (problem,) in self.rows("PRAGMA integrity_check") if problem != "ok"]

    def scrub(self, *, thorough: bool = False) -> list[str]:
        with self._lock, self._translated():
            self.rows("INSERT INTO postings (postings) VALUES ('optimize')")  # until then, it only notes a deletion
            if thorough:
                self._connection.executescript(_REWRITE)
            else:
                self._connection.executescript("PRAGMA incremental_vacuum")
            busy = self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        if busy:
            return [f"{self.location} and its log, while another process is reading: run this again"]
        return []

    def close(self) -> None:
        with self._lock:
            self._connection.close()
        self.on_close.close()


def _touch(path: Path, *, create: bool) -> None:
    """Conversations are private, so a new store is its owner's alone. SQLite gives its log the same mode."""
    if path.is_dir():
        raise StoreError(f"{path} is not a timeslip store: it is a folder")
    if path.exists():
        if 0 < path.stat().st_size < 100:  # SQLite takes the shortest files for empty ones, and overwrites them
            raise StoreError(f"{path} is not a timeslip store: it is not a database")
        return
    if not create:
        raise StoreError(f"there is no store at {path}")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
