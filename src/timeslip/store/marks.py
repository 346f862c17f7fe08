"""Marks: the entry that a client's history leads to, filed under a keyed hash of that history."""

import os
from collections.abc import Sequence

from timeslip.core.entries import Entry
from timeslip.store.database import Database
from timeslip.store.tree import key_of

_BATCH = 200


def secret(database: Database) -> bytes:
    """The key of every hash. It is the store's, so that all who share the store agree."""
    select = "SELECT value FROM settings WHERE name = 'secret'"
    if not database.rows(select):
        with database.transaction():
            database.rows("INSERT INTO settings VALUES ('secret', ?) ON CONFLICT DO NOTHING", [os.urandom(32)])
    return bytes(database.rows(select)[0][0])


def last(database: Database, hashes: Sequence[bytes]) -> tuple[bytes, int] | None:
    """The last of `hashes` to have a mark, and the key of its entry."""
    for stop in range(len(hashes), 0, -_BATCH):
        batch = hashes[max(0, stop - _BATCH) : stop]
        found = dict(
            database.rows(f"SELECT hash, entry FROM marks WHERE hash IN ({','.join('?' * len(batch))})", batch)
        )
        if hash := next((hash for hash in reversed(batch) if hash in found), None):
            return hash, found[hash]
    return None


def drop(database: Database, hash: bytes) -> None:
    database.rows("DELETE FROM marks WHERE hash = ?", [hash])


def put(database: Database, hash: bytes, entry: Entry) -> None:
    sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (hash) DO UPDATE SET entry = excluded.entry"
    database.rows(sql, [hash, key_of(entry)])
