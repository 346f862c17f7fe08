"""Marks: the entry that a client's history leads to, filed under a keyed hash of that history."""

import os
from collections.abc import Sequence

from timeslip.core.entries import Entry
from timeslip.database.tree import key_of, placeholders
from timeslip.timeline.forest import Forest

_BATCH = 200


class Marks:
    """How a client that resends its whole history finds its place again, in any process that shares the store."""

    def __init__(self, forest: Forest) -> None:
        self._tree = forest.tree
        self._database = database = forest.database
        select = "SELECT value FROM settings WHERE name = 'secret'"
        if not database.rows(select):
            with database.transaction():
                database.rows("INSERT INTO settings VALUES ('secret', ?) ON CONFLICT DO NOTHING", [os.urandom(32)])
        [(secret,)] = database.rows(select)
        self.secret = bytes(secret)  # the key of every hash: the store's, so that all who share the store agree

    def last(self, hashes: Sequence[bytes]) -> tuple[bytes, Entry] | None:
        """The last of `hashes` to have a mark, and its entry."""
        if not (found := self.last_key(hashes)):
            return None
        hash, key = found
        return hash, self._tree.at_key(key)

    def last_key(self, hashes: Sequence[bytes]) -> tuple[bytes, int] | None:
        """As `last`, without reading the entry, which outside a transaction may be deleted at any moment."""
        for stop in range(len(hashes), 0, -_BATCH):
            batch = hashes[max(0, stop - _BATCH) : stop]
            sql = f"SELECT hash, entry FROM marks WHERE hash IN ({placeholders(batch)})"
            found = dict(self._database.rows(sql, batch))
            for hash in reversed(batch):
                if hash in found:
                    return hash, found[hash]
        return None

    def get(self, hash: bytes) -> Entry | None:
        for (key,) in self._database.rows("SELECT entry FROM marks WHERE hash = ?", [hash]):
            return self._tree.at_key(key)
        return None

    def put(self, hash: bytes, entry: Entry) -> None:
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (hash) DO UPDATE SET entry = excluded.entry"
        self._database.rows(sql, [hash, key_of(entry)])

    def drop(self, hash: bytes) -> None:
        self._database.rows("DELETE FROM marks WHERE hash = ?", [hash])
