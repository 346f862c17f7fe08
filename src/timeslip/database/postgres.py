"""A store in the `timeslip` schema of a PostgreSQL database."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from timeslip.database.database import EVERY_KEY, WAIT_SECONDS, Database
from timeslip.errors import StoreError, needs_extra

with needs_extra("a PostgreSQL store", "postgres"):
    import psycopg

    from timeslip.database.postgres_session import PostgresSession, Statement, cause

_PING_SECONDS = 2  # the shortest wait that PostgreSQL's client allows

# A server may be set to acknowledge a commit before it is on disk. One that waits for a standby is left to.
_SETTINGS = f"""
    SET search_path = timeslip; SET lock_timeout = '{WAIT_SECONDS}s'; SET client_encoding = 'UTF8';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""

# A store's format version is the number of these that it has run. Add a step to change the format; never edit one.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE SEQUENCE segment_numbers",
        "CREATE TABLE segments (id bigint PRIMARY KEY, conversation bigint NOT NULL, fork bigint)",
        "CREATE INDEX segments_by_conversation ON segments (conversation)",
        """CREATE TABLE entries (
            key bigint PRIMARY KEY, id bytea NOT NULL UNIQUE, parent bytea, conversation bigint NOT NULL,
            kind text NOT NULL, number integer NOT NULL, base integer NOT NULL, time double precision NOT NULL,
            tokens bigint NOT NULL, total bigint NOT NULL, body bytea NOT NULL
        )""",
        'CREATE TABLE heads (name text COLLATE "C" PRIMARY KEY, entry bigint NOT NULL)',
        "CREATE INDEX heads_by_entry ON heads (entry)",
        "CREATE TABLE marks (hash bytea PRIMARY KEY, entry bigint NOT NULL)",
        "CREATE INDEX marks_by_entry ON marks (entry)",
        "CREATE TABLE settings (name text PRIMARY KEY, value bytea NOT NULL)",
        """CREATE TABLE passages (
            key bigint PRIMARY KEY, entry bigint NOT NULL,
            start integer NOT NULL, stop integer NOT NULL, terms bigint NOT NULL
        )""",
        "CREATE INDEX passages_by_entry ON passages (entry, key)",
        "CREATE TABLE postings (key bigint PRIMARY KEY, terms tsvector NOT NULL)",
        # Every query reads the whole list of pending terms, so it is kept short.
        "CREATE INDEX postings_by_term ON postings USING gin (terms) WITH (gin_pending_list_limit = 256)",
        # The planner's statistics quote rows, and would keep what has been redacted or deleted.
        "ALTER TABLE entries ALTER body SET STATISTICS 0",
        "ALTER TABLE heads ALTER name SET STATISTICS 0",
        "ALTER TABLE settings ALTER value SET STATISTICS 0",
        "ALTER TABLE postings ALTER terms SET STATISTICS 0",
    ),
    (),  # No table changes, but views hold a thread, which an earlier version would misread.
    (),  # Nor here, but entries have new fields and kinds of item, and `settings` records the wipes that are owed.
]


class Postgres(Database):
    version_query = "SELECT version FROM format"
    never_wiped: Sequence[str] = (
        "PostgreSQL's write-ahead log and replicas, and its files until VACUUM FULL rewrites them",
    )

    def __init__(self, url: str, location: str, *, create: bool = True) -> None:
        self.location = location
        self.newest_version = len(MIGRATIONS)
        self._url = url
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its message quotes the URL
            raise StoreError(
                f"{location} is not a URL that PostgreSQL can read: percent-encode any odd characters"
            ) from None
        options: dict[str, Any] = {}
        if "connect_timeout" not in url:
            options["connect_timeout"] = 10
        try:
            with psycopg.connect(url, **options) as connection:
                self._prepare(connection, create=create)
                [(self.identity,)] = connection.execute("SELECT id FROM format")
        except psycopg.Error as error:
            raise StoreError(f"cannot use the store {location}: {cause(error)}") from None
        self._session = PostgresSession(url, location, _SETTINGS)

    def _version(self, connection: psycopg.Connection[Any]) -> int:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'timeslip'"
        tables = [name for (name,) in connection.execute(sql)]
        if not tables:
            return 0
        if "format" not in tables:
            raise StoreError(f"{self.location} is not a timeslip store: its timeslip schema is another program's")
        [(version,)] = connection.execute(self.version_query)
        self.require_readable(version)
        return int(version)

    def _prepare(self, connection: psycopg.Connection[Any], *, create: bool) -> None:
        connection.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}")
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise StoreError(f"{self.location} has the encoding {encoding}, and a store needs UTF8")
        if (version := self._version(connection)) == len(MIGRATIONS):
            return
        if not any(MIGRATIONS[version:]) and not _may_write(connection):
            return  # its tables are today's, and nothing newer can be written to it
        if not version and not create:
            raise StoreError(f"there is no store at {self.location}")
        connection.rollback()  # so that it holds no table while it waits
        connection.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}")
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [_lock_key("migration")])
        if not (version := self._version(connection)):  # again: another replica may have been quicker
            if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'timeslip'").fetchall():
                connection.execute("CREATE SCHEMA timeslip")
            connection.execute("CREATE TABLE timeslip.format AS SELECT 0 AS version, gen_random_uuid()::text AS id")
        for step in MIGRATIONS[version:]:
            for statement in step:
                connection.execute(statement)
        connection.execute("UPDATE format SET version = %s", [len(MIGRATIONS)])

    def ping(self) -> None:
        """It neither waits for the pool nor tries again."""
        try:
            with psycopg.connect(self._url, autocommit=True, connect_timeout=_PING_SECONDS) as connection:
                connection.execute("SELECT 1 FROM timeslip.format")
        except psycopg.Error as error:
            raise StoreError(f"cannot use the store {self.location}: {cause(error)}") from None

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return list(self._session.run(Statement(sql.replace("?", "%s"), parameters)))

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        return int(self._session.run(Statement(sql.replace("?", "%s"), list(rows), many=True)))

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        is_outermost = self._session.current is None
        with self._session.transaction("BEGIN ISOLATION LEVEL READ COMMITTED", keep=keep, repeatable=True):
            if is_outermost:
                self.require_readable(self.rows(self.version_query)[0][0])
            yield

    def snapshot(self) -> AbstractContextManager[None]:
        return self._session.transaction(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", keep=False, repeatable=False
        )

    def lock(self, key: int | str) -> None:
        if isinstance(key, int):  # a row's lock, since the server has room for only so many advisory ones
            self._session.lock("SELECT 1 FROM segments WHERE id = %s FOR UPDATE", key)
        else:
            self._session.lock("SELECT pg_advisory_xact_lock(%s)", _lock_key(key))

    def wrote(self, id: bytes) -> None:
        assert self._session.current
        self._session.current.proof = id

    def new_segment(self) -> int:
        return int(self._session.run(Statement("SELECT nextval('segment_numbers')"), logged=False)[0][0])

    def segments_were_copied(self) -> None:
        self.rows("SELECT setval('segment_numbers', greatest(max(id), nextval('segment_numbers'))) FROM segments")

    def add_postings(self, rows: Sequence[tuple[int, str]]) -> None:
        self.write_many("INSERT INTO postings VALUES (?, array_to_tsvector(string_to_array(?, ' ')))", rows)

    def matching(self, term: str, first: int, stop: int, *, prefix: bool = False) -> list[int]:
        sql = (
            "SELECT array_agg(key ORDER BY key) FROM postings WHERE terms @@ ?::text::tsquery AND key >= ? AND key < ?"
        )
        query = f"'{term}'"
        if prefix:
            query += ":*"
        return self.rows(sql, [query, first, stop])[0][0] or []

    def postings(self, prefix: str, keys: tuple[int, int] = EVERY_KEY) -> list[tuple[int, str]]:
        sql = "SELECT key, array_to_string(tsvector_to_array(terms), ' ') FROM postings WHERE terms @@ ?::text::tsquery"
        return self.rows(f"{sql} AND key BETWEEN ? AND ?", [f"'{prefix}':*", *keys])

    def remove_postings(self, prefix: str | None, keys: tuple[int, int] = EVERY_KEY) -> None:
        if prefix is None:
            self.rows("TRUNCATE postings")
        else:
            sql = "DELETE FROM postings WHERE terms @@ ?::text::tsquery AND key BETWEEN ? AND ?"
            self.rows(sql, [f"'{prefix}':*", *keys])

    def scrub(self, *, thorough: bool = False) -> list[str]:
        self.rows("VACUUM entries, passages, postings, marks, heads")
        return []

    def close(self) -> None:
        self._session.close()


def _may_write(connection: psycopg.Connection[Any]) -> bool:
    sql = "SELECT has_table_privilege('entries', 'INSERT') AND current_setting('transaction_read_only') = 'off'"
    [(allowed,)] = connection.execute(sql)
    return bool(allowed)


def _lock_key(key: str) -> int:
    """Advisory locks are shared by all who use the database, so ours are spread over the whole range."""
    return int.from_bytes(hashlib.sha256(f"timeslip {key!a}".encode()).digest()[:8], signed=True)
