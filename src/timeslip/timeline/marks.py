"""Marks: entries filed under a keyed hash, of the client's history that leads to one or of a call that it holds."""

import hmac
import os
from collections.abc import Sequence
from typing import Any

from timeslip.core.entries import Entry
from timeslip.database.tree import key_of, placeholders
from timeslip.formats.fingerprint import digest
from timeslip.timeline.forest import Forest

_BATCH = 200
Place = int  # of an entry in its store
place_of = key_of
_CALL_HASH = 12  # bytes
_KEY = 8
CALL_MARK_LENGTH = _CALL_HASH + _KEY  # which tells these marks from those of histories


class Marks:
    """How a client that resends its whole history finds its place again, in any process that shares the store."""

    def __init__(self, forest: Forest) -> None:
        self._tree = forest.tree
        self._database = database = forest.database
        while (secret := forest.tree.settings.get("secret")) is None:  # read again: another's may have come first
            with database.transaction():
                database.rows("INSERT INTO settings VALUES ('secret', ?) ON CONFLICT DO NOTHING", [os.urandom(32)])
        self.secret = secret  # the key of every hash: the store's, so that all who share the store agree

    def keyed(self, value: Any) -> bytes:
        """A hash that only this store can make."""
        return digest(value, self.secret)

    def last(self, hashes: Sequence[bytes]) -> tuple[bytes, Place] | None:
        """The last of `hashes` to have a mark. Its entry is not read: outside a transaction, it may be deleted."""
        for stop in range(len(hashes), 0, -_BATCH):
            batch = hashes[max(0, stop - _BATCH) : stop]
            sql = f"SELECT hash, entry FROM marks WHERE hash IN ({placeholders(batch)})"
            found = dict(self._database.rows(sql, batch))
            for hash in reversed(batch):
                if hash in found:
                    return hash, found[hash]
        return None

    def get(self, *hashes: bytes) -> Entry | None:
        found = self.last(hashes)
        return self._tree.at_key(found[1]) if found else None

    def put(self, hash: bytes, entry: Entry) -> None:
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (hash) DO UPDATE SET entry = excluded.entry"
        self._database.rows(sql, [hash, key_of(entry)])

    def drop(self, hash: bytes) -> None:
        self._database.rows("DELETE FROM marks WHERE hash = ?", [hash])


class CallMarks:
    """Finds the last entry of a timeline that was filed under a call's signature, without reading those between.

    A mark's hash ends with its entry's key, so a timeline's marks are a few ranges, as its entries are.
    """

    def __init__(self, forest: Forest, signature: str) -> None:
        self._forest = forest
        self._marks = Marks(forest)
        self._prefix = hmac.digest(self._marks.secret, signature.encode(), "sha256")[:_CALL_HASH]

    def put(self, entry: Entry) -> None:
        self._marks.put(self._hash(key_of(entry)), entry)

    def last_before(self, entry: Entry) -> Entry | None:
        sql = "SELECT entry FROM marks WHERE hash BETWEEN ? AND ? AND entry != ? ORDER BY hash DESC LIMIT 1"
        for first, last in reversed(self._forest.tree.lineage(entry)):
            for (key,) in self._forest.database.rows(sql, [self._hash(first), self._hash(last), key_of(entry)]):
                return self._forest.tree.at_key(key)
        return None

    def _hash(self, key: int) -> bytes:
        return self._prefix + key.to_bytes(_KEY)
