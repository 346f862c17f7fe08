"""One SQLite file: opening it safely, its schema, and transactions."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from timeslip.database.database import EVERY_KEY, PATIENCE, Database
from timeslip.database.sqlite_access import OpenMode
from timeslip.errors import StoreError

APPLICATION_ID = int.from_bytes(b"tslp")
_RETRY_SECONDS = 0.001  # SQLite's own wait backs off to 0.1 s, and so misses the gaps between another's transactions
_READERS_WAIT_MS = 1_000  # before giving up on emptying the log. Every writer waits meanwhile.
_UNTIDY_SHARE = 0.1  # of the file, which erasures may rewrite before it is tidied
# In older SQLite, such as 3.40, each merge of the whole index adds two levels to it, and at 2,000 it cannot be read.
_MOST_INDEX_LEVELS = 1_000
_INSTANCES = "CREATE VIRTUAL TABLE IF NOT EXISTS temp.instances USING fts5vocab(main, postings, instance)"
_NO_LEVELS = bytes(7)  # FTS5's structure record for an empty index
_STEP_PAGES = 32  # of tidying in one transaction, all of which the log must have room for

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
    (),  # Nor here, but entries have new fields and kinds of item, and `settings` records the wipes that are owed.
]


class SQLite(Database):
    """A connection that threads take in turn, and a spare one for reads while that is taken.

    A transaction holds the whole file, so it needs no other lock.
    """

    version_query = "SELECT user_version FROM pragma_user_version"
    never_wiped: Sequence[str] = ()

    def __init__(self, location: str, *, create: bool = True) -> None:
        self.location = location
        self.newest_version = len(MIGRATIONS)
        self._lock, self._process = threading.RLock(), os.getpid()
        self._access: OpenMode | None = None
        self._spare: sqlite3.Connection | None = None
        self._spare_lock = threading.Lock()
        self._erasing = False  # whether the present transaction takes a conversation out of the index
        self._untidy_pages = 0  # that such transactions have written since the index was last merged
        self.on_close = ExitStack()  # for whatever must not outlive an in-memory store
        with self._translated():
            if location == ":memory:":
                self.identity = f"memory {os.urandom(8).hex()}"
                self._connection = sqlite3.connect(location, isolation_level=None, check_same_thread=False)
            else:
                self.identity = os.path.realpath(location)
                _touch(Path(location), create=create)
                self._access = OpenMode(self.identity)
                self._connection = self._access.connect()
            try:
                self._prepare()
                if self._access and self._access.locks:
                    self._spare = self._access.connect()
                    self._run(self._spare, "PRAGMA temp_store = MEMORY")
            except BaseException:
                self.close()
                raise

    def _version(self) -> int:
        [(application, version, tables)] = self.rows(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError(f"{self.location} is not a timeslip store: it is another program's database")
        self.require_readable(version)
        return int(version)

    def _prepare(self) -> None:
        version = self._version()  # before anything is written, so that a file that we refuse stays untouched
        self.rows("PRAGMA synchronous = FULL")
        self.rows("PRAGMA temp_store = MEMORY")
        self.rows("PRAGMA secure_delete = ON")
        if version == len(MIGRATIONS):
            return
        if not any(MIGRATIONS[version:]) and self._access and not self._access.writable:
            return  # its tables are today's, and nothing newer can be written to it
        self.rows("PRAGMA auto_vacuum = INCREMENTAL")
        self.rows("PRAGMA journal_mode = WAL")
        with self.transaction():
            for step in MIGRATIONS[self._version() :]:  # again: another process may have been quicker
                for statement in step:
                    self.rows(statement)
            self.rows(f"PRAGMA application_id = {APPLICATION_ID}")
            self.rows(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._error(error) from error

    def _error(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
            return StoreError(f"{self.location} is not a timeslip store: it is not a database")
        if _is_index_damage(error):
            return StoreError(
                f"the search index of {self.location} cannot be read, but no conversation is lost: "
                "`timeslip check --rebuild-index` mends it"
            )
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
            return StoreError(f"{self.location} is damaged, as when a file is cut short: restore it from a backup")
        return StoreError(f"cannot use the store {self.location}: {getattr(error, 'strerror', None) or error}")

    def ping(self) -> None:
        if self._access:  # in memory nothing can fail, and a read would wait for the writer
            self.rows("SELECT 1 FROM settings LIMIT 1")

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        if not self._lock.acquire(blocking=False):  # another thread has it, so this one is in no transaction
            if self._spare and sql.lstrip().startswith("SELECT"):
                with self._spare_lock:
                    return self._run(self._spare, sql, parameters)
            self._lock.acquire()
        try:
            return self._run(self._connection, sql, parameters)
        finally:
            self._lock.release()

    def _run(self, connection: sqlite3.Connection, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return _patiently(connection.execute, sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._error(error) from error
        finally:
            if self._access:
                self._access.require_unchanged()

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
        asked = time.monotonic()  # or else threads that queue here would each wait in full, in turn
        with self._lock, self._translated():
            if self._connection.in_transaction:
                yield
                return
            try:
                self._erasing = False
                _patiently(self._connection.execute, begin, since=asked)
                self.require_readable(self.rows("PRAGMA user_version")[0][0])
                yield
                _patiently(self._connection.execute, end)
            except BaseException:
                self._connection.rollback()
                raise
            erased = self._erasing and end == "COMMIT"
        if erased:
            with suppress(StoreError):  # it has committed, and the `scrub` that follows reports what it cannot do
                self._make_room()

    def new_segment(self) -> int:
        return int(self.rows("SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'segments'")[0][0])

    def add_postings(self, rows: Sequence[tuple[int, str]]) -> None:
        self.write_many("INSERT INTO postings (rowid, terms) VALUES (?, ?)", rows)

    def matching(self, term: str, first: int, stop: int, *, prefix: bool = False) -> list[int]:
        sql = "SELECT json_group_array(rowid) FROM postings WHERE postings MATCH ? AND rowid >= ? AND rowid < ?"
        query = f'"{term}"'
        if prefix:
            query += "*"
        keys: list[int] = json.loads(self.rows(sql, [query, first, stop])[0][0])
        return keys

    def postings(self, prefix: str, keys: tuple[int, int] = EVERY_KEY) -> list[tuple[int, str]]:
        self.rows(_INSTANCES)
        sql = "SELECT doc, group_concat(term, ' ') FROM temp.instances WHERE term >= ? AND term < ?"
        return self.rows(f"{sql} AND doc BETWEEN ? AND ? GROUP BY doc", [prefix, f"{prefix[:-1]}`", *keys])

    def remove_postings(self, prefix: str | None, keys: tuple[int, int] = EVERY_KEY) -> None:
        if prefix is None:
            if self.index_is_unreadable():  # FTS5 reads this record before it will empty, or even drop, its table
                self.rows("REPLACE INTO postings_data VALUES (10, ?)", [_NO_LEVELS])
            self.rows("INSERT INTO postings (postings) VALUES ('delete-all')")
        else:  # an index that holds no text must be told a row's terms to delete it
            self._erasing = True
            sql = "INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)"
            self.write_many(sql, self.postings(prefix, keys))

    def index_is_unreadable(self) -> bool:
        try:
            self.rows("SELECT rowid FROM postings WHERE postings MATCH 'none'")
        except StoreError as error:
            if _is_index_damage(error.__cause__):
                return True
            raise
        return False

    def damage(self) -> list[str]:
        return [f"SQLite: {problem}" for (problem,) in self.rows("PRAGMA integrity_check") if problem != "ok"]

    def scrub(self, *, thorough: bool = False) -> list[str]:
        with self._translated():
            self._merge_index()
            # Another's write can end that merge early. This cannot be interrupted, and is free if nothing is left.
            with self.transaction():
                self.rows("INSERT INTO postings (postings) VALUES ('optimize')")
            if thorough:
                with self._pragma("temp_store", "FILE", usually="MEMORY"):  # a whole copy may not fit in memory
                    self.rows("VACUUM")
            else:
                self._give_back_free_pages()
            with self._pragma("busy_timeout", _READERS_WAIT_MS, usually=0):
                [(log_is_needed, _, _)] = self.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # by a long read, such as a copy
        if not log_is_needed:
            return []
        return [f"{self.location} and its log, while another process is reading: `timeslip check` ends the wipe"]

    def _make_room(self) -> None:
        """Keep a run of erasures from filling the disk.

        Each copies the pages that it wipes into the log, and adds to the index. Merging the index then wipes all that
        they deleted from it in one step, however small a step is asked for, so that must not be left to pile up.
        While a reader holds the log, merging would only lengthen it, so those erasures do not count.
        """
        self._untidy_pages += self._reuse_log()
        [(pages,)] = self.rows("PRAGMA page_count")
        if self._untidy_pages > pages * _UNTIDY_SHARE:
            self._merge_index()
            self._give_back_free_pages()

    def _merge_index(self) -> None:
        """Until its trees are merged into one, the index only notes a deletion."""
        self._untidy_pages = 0
        if self._index_levels() > _MOST_INDEX_LEVELS:
            self._refill_index()
        pages = -_STEP_PAGES  # a negative number begins a merge of them all, and a positive one carries it on
        while True:
            with self._lock:
                before = self._connection.total_changes
                with self.transaction():
                    self.rows("INSERT INTO postings (postings, rank) VALUES ('merge', ?)", [pages])
                if self._connection.total_changes - before < 2:  # the command itself counts as one
                    return
            self._reuse_log()
            pages = _STEP_PAGES

    def _index_levels(self) -> int:
        """From FTS5's structure record, where it follows a cookie of four bytes, in one or two groups of seven bits."""
        [((first, second),)] = self.rows("SELECT substr(block, 5, 2) FROM postings_data WHERE id = 10")
        if first < 128:
            return int(first)
        return int((first - 128) * 128 + second)

    def _refill_index(self) -> None:
        """With the same rows. Only emptying it takes its levels away."""
        with self._pragma("temp_store", "FILE", usually="MEMORY"), self.transaction():  # the copy may be large
            self.rows(_INSTANCES)
            self.rows("CREATE TEMP TABLE kept AS SELECT doc, group_concat(term, ' ') FROM temp.instances GROUP BY doc")
            self.remove_postings(None)
            self.rows("INSERT INTO postings (rowid, terms) SELECT * FROM temp.kept ORDER BY doc")
            self.rows("DROP TABLE temp.kept")

    def _give_back_free_pages(self) -> None:
        [(free,)] = self.rows("PRAGMA freelist_count")
        for _ in range(0, free, _STEP_PAGES):
            with self.transaction():
                for _ in range(_STEP_PAGES):  # Python may run this pragma for only one page, whatever is asked
                    self.rows("PRAGMA incremental_vacuum(1)")
            self._reuse_log()

    @contextmanager
    def _pragma(self, name: str, value: int | str, *, usually: int | str) -> Iterator[None]:
        with self._lock:
            self.rows(f"PRAGMA {name} = {value}")
            try:
                yield
            finally:
                self.rows(f"PRAGMA {name} = {usually}")

    def _reuse_log(self) -> int:
        """Let the next transaction write over the log, unless a reader needs it. Returns the pages so won."""
        [(_, pages, copied)] = self.rows("PRAGMA wal_checkpoint(PASSIVE)")
        if copied < pages:
            return 0
        return int(pages)

    def close(self) -> None:
        with self._lock, self._spare_lock:
            if self._spare:
                self._spare.close()
            self._connection.close()
        self.on_close.close()


def _is_index_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorname", "") == "SQLITE_CORRUPT_VTAB"


def _patiently(execute: Callable[..., sqlite3.Cursor], *arguments: Any, since: float = 0) -> sqlite3.Cursor:
    """Try one statement again and again, while another process has a lock that it needs."""
    deadline = (since or time.monotonic()) + PATIENCE.get()
    while True:
        try:
            return execute(*arguments)
        except sqlite3.OperationalError as error:
            busy = getattr(error, "sqlite_errorname", "") in ("SQLITE_BUSY", "SQLITE_BUSY_RECOVERY")
            if not busy or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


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
