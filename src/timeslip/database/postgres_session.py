"""Statements on a pool of PostgreSQL connections, any of which may drop.

A transaction keeps a log of its statements and their results. If its connection drops, the log is run again on a new
one, and must give the same results. If it drops at the commit, we first look whether the commit happened.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from timeslip.database.database import PATIENCE
from timeslip.errors import StoreError

RETRY_SECONDS = 30.0
POOL_SIZE = 10
_LARGEST_LOG = 32 * 2**20  # bytes, roughly. A transaction that outgrows it is not repeated.
_RECONNECT_SECONDS = 1.0  # the pool's own retries back off for far longer than a restart takes

Connection = psycopg.Connection[Any]


class Statement(NamedTuple):
    sql: str
    parameters: Any = ()
    many: bool = False  # whether the parameters are a list of many sets


@dataclass
class _Transaction:
    begin: str
    repeatable: bool
    connection: Connection | None = None
    log: list[tuple[Statement, Any]] = field(default_factory=list)
    size: int = 0
    locks: dict[tuple[str, int], None] = field(default_factory=dict)
    proof: bytes | None = None  # the id of an entry that it added


def _execute(connection: Connection, statement: Statement) -> Any:
    """The rows or, for many sets of parameters, the number changed."""
    sql, parameters, many = statement
    with connection.cursor(binary=True) as cursor:
        if many:
            cursor.executemany(sql, parameters)
            return cursor.rowcount
        cursor.execute(sql, parameters or None)
        if cursor.rownumber is None:
            return []
        return cursor.fetchall()


def _size(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 64 + sum(map(_size, value))
    if isinstance(value, bytes | str):
        return 32 + len(value)
    return 32


def cause(error: Exception) -> str:
    """Without the server's details, which may quote a row."""
    return " ".join((getattr(getattr(error, "diag", None), "message_primary", None) or str(error)).split())


def _close(pool: ConnectionPool[Any], process: int) -> None:
    if process == os.getpid():
        pool.close(2)


class PostgresSession:
    def __init__(self, url: str, location: str, settings: str) -> None:
        self._location = location
        self._url, self._settings = url, settings
        self._start()

    def _start(self) -> None:
        settings, self._local, self._process = self._settings, threading.local(), os.getpid()
        self._pool = ConnectionPool(
            self._url,
            min_size=1,
            max_size=POOL_SIZE,
            kwargs={"autocommit": True},
            configure=lambda connection: connection.execute(settings).close(),
            reconnect_timeout=_RECONNECT_SECONDS,
            open=True,
        )
        self.close = weakref.finalize(self, _close, self._pool, self._process)

    @property
    def current(self) -> _Transaction | None:
        if self._process != os.getpid():  # after a fork, the old connections are the parent's
            self._start()
        return getattr(self._local, "transaction", None)

    def run(self, statement: Statement, *, logged: bool = True) -> Any:
        if (transaction := self.current) is None:
            with self.transaction("", keep=False, repeatable=True):  # with no BEGIN, the statement commits itself
                return self.run(statement, logged=False)
        result = self._retrying(transaction, statement)
        if logged and transaction.repeatable:
            transaction.log.append((statement, result))
            transaction.size += _size(transaction.log[-1])
            if transaction.size > _LARGEST_LOG:
                transaction.repeatable, transaction.log = False, []
        return result

    def lock(self, sql: str, key: int) -> None:
        assert self.current
        if (sql, key) not in self.current.locks:
            self.run(Statement(sql, [key]))
            self.current.locks[sql, key] = None

    @contextmanager
    def transaction(self, begin: str, *, keep: bool, repeatable: bool) -> Iterator[None]:
        if self.current:
            yield
            return
        transaction = self._local.transaction = _Transaction(begin, repeatable)
        try:
            yield
            if keep and transaction.connection:
                self._retrying(transaction, Statement("COMMIT"))
        finally:
            self._local.transaction = None
            self._release(transaction)

    def _release(self, transaction: _Transaction) -> None:
        if connection := transaction.connection:
            transaction.connection = None
            with suppress(psycopg.Error):
                connection.rollback()
            self._pool.putconn(connection)

    def _retrying(self, transaction: _Transaction, statement: Statement) -> Any:
        patience = min(RETRY_SECONDS, PATIENCE.get())
        deadline, committing = time.monotonic() + patience, statement.sql == "COMMIT"
        while True:
            try:
                if transaction.connection is None and self._resume(transaction, committing=committing):
                    return []
                assert transaction.connection
                if committing and transaction.connection.info.transaction_status.name == "INERROR":
                    raise StoreError(f"cannot use the store {self._location}: a statement in this transaction failed")
                return _execute(transaction.connection, statement)
            except psycopg.Error as error:
                dropped = transaction.connection is not None and transaction.connection.broken
                waiting = isinstance(error, PoolTimeout)
                if not (waiting or (dropped and transaction.repeatable)) or time.monotonic() > deadline:
                    what = cause(error)
                    if waiting:
                        what = f"no connection for {patience:.0f} s"
                    if committing and (dropped or not transaction.connection):
                        what += "; the last write may or may not be stored"
                    raise StoreError(f"cannot use the store {self._location}: {what}") from error
                self._release(transaction)

    def _resume(self, transaction: _Transaction, *, committing: bool) -> bool:
        """Bring a new connection to where the transaction stood. True if it turns out to have been committed."""
        connection = transaction.connection = self._pool.getconn(_RECONNECT_SECONDS)
        if transaction.begin:
            connection.execute(f"{transaction.begin}; SET LOCAL lock_timeout = '{PATIENCE.get()}s'")
        if committing and transaction.proof:
            for sql, key in transaction.locks:  # which the old connection holds until its commit is settled
                connection.execute(sql, [key])
            if connection.execute("SELECT 1 FROM entries WHERE id = %s", [transaction.proof]).fetchall():
                return True
        if any(_execute(connection, statement) != result for statement, result in transaction.log):
            outcome = "nothing was stored"
            if committing and not transaction.proof:
                outcome = "it may have been stored"
            raise StoreError(f"the connection to {self._location} dropped, and the store changed meanwhile: {outcome}")
        return False
