"""Entries, their ancestry and named heads.

An entry's key is `segment << 32 | depth`. A first child continues its parent's segment and a later child opens a new
one, so a timeline is a few ranges of keys, and the primary key settles any race for a place.

Deleting a branch may cut a segment short. It is then closed: every later child opens a new one. So no key is used
twice, and a process that still holds a deleted entry cannot take another for it.
"""

import os
import re
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import time as now
from typing import Any

from timeslip.core.entries import SHORT_ID, Entry, derived_id
from timeslip.database import codec
from timeslip.database.database import Database
from timeslip.database.settings import WIPE_FILE, Settings
from timeslip.errors import HeadMoved, NotFound, StoreError

DEPTH_BITS = 32
_DEPTH = (1 << DEPTH_BITS) - 1
COLUMNS = "key, id, parent, conversation, kind, number, base, time, tokens, total, body"
_SEGMENTS = 1 << 29  # the index needs the other 34 bits of its keys
_BATCH = 200
IN_SEGMENT = f"BETWEEN (s.id << {DEPTH_BITS}) AND ((s.id << {DEPTH_BITS}) | {_DEPTH})"  # for a key and `segments s`
_TIPS = f"segments s JOIN entries e ON e.key = (SELECT max(key) FROM entries WHERE key {IN_SEGMENT})"

Range = tuple[int, int]  # the first and last key of a timeline's stay in one segment


@dataclass(frozen=True)
class Branch:
    """A segment. It ends at a leaf, unless it is closed and others go on from its end."""

    segment: int
    fork: tuple[int, int] | None  # the segment and depth of the entry that it follows
    last: int  # the leaf's depth, id, number and time
    id: str
    number: int
    time: float

    @property
    def size(self) -> int:
        if self.fork is None:
            return self.last + 1
        _, fork_depth = self.fork
        return self.last - fork_depth


def key_of(entry: Entry) -> int:
    return entry.segment << DEPTH_BITS | entry.depth


def keys_of(segment: int) -> Range:
    return segment << DEPTH_BITS, segment << DEPTH_BITS | _DEPTH


def placeholders(values: Collection[object]) -> str:
    return ", ".join("?" for _ in values)


def lease_key(name: str) -> str:
    return f"lease {derived_id(name)}"


def _imported(conversation: int) -> str:
    return f"imported {conversation}"


def _closed(segment: int) -> str:
    return f"closed {segment}"


class Tree:
    """Every conversation's entries, as rows: finding one, walking a timeline, and the names that point at heads.

    It knows nothing of views or of the index, which `Forest` adds. A read of a deleted conversation raises `NotFound`,
    and of a damaged one `StoreError`. Writes go inside a transaction.
    """

    def __init__(self, database: Database) -> None:
        self._db = database
        self.settings = Settings(database)

    def _select(self, where: str, parameters: Sequence[Any]) -> list[Entry]:
        """The format is read with the rows, since a newer version's would be misread, or look like damage."""
        sql = f"SELECT ({self._db.version_query}), {COLUMNS} FROM entries WHERE {where}"
        entries = []
        for version, *row in self._db.rows(sql, parameters):
            self._db.require_readable(version)
            entries.append(self._entry(*row))
        return entries

    def _entry(self, key: int, id: bytes, parent: bytes | None, conversation: int, kind: str, *rest: Any) -> Entry:
        number, base, time, tokens, total, body = rest
        try:
            return codec.entry_from(
                kind,
                codec.unpack(body),
                id=id.hex(),
                parent=parent.hex() if parent else None,
                segment=key >> DEPTH_BITS,
                depth=key & _DEPTH,
                conversation=conversation,
                number=number,
                base=base,
                time=time,
                tokens=tokens,
                total=total,
            )
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration, zlib.error) as error:
            raise StoreError(f"{self._db.location} is damaged: entry {id.hex()} cannot be read ({error})") from error

    def get(self, id: str) -> Entry:
        missing = f"no entry or run has the id {id!r} in {self._db.location}"
        if isinstance(id, str):
            if re.fullmatch("[0-9a-f]{16}", id) and (found := self.many([id])):
                return found[id]
            if meant := self.starting_with(id):
                missing += f"; did you mean {meant[0]!r}?"
        raise NotFound(missing)

    def many(self, ids: Collection[str]) -> dict[str, Entry]:
        wanted = [bytes.fromhex(id) for id in ids]
        found: dict[str, Entry] = {}
        for start in range(0, len(wanted), _BATCH):
            batch = wanted[start : start + _BATCH]
            found |= {entry.id: entry for entry in self._select(f"id IN ({placeholders(batch)})", batch)}
        return found

    def at_key(self, key: int) -> Entry:
        if found := self._select("key = ?", [key]):
            return found[0]
        raise self._missing(key)

    def _missing(self, key: int) -> StoreError:
        self._fork_of(key)
        return StoreError(f"{self._db.location} is damaged: an entry is missing from segment {key >> DEPTH_BITS}")

    def at(self, segment: int, depth: int) -> Entry:
        return self.at_key(segment << DEPTH_BITS | depth)

    def _fork_of(self, key: int) -> int | None:
        """The key that an entry's segment branches from. Raises `NotFound` if the entry has been deleted."""
        sql = """
            SELECT fork FROM segments WHERE id = ?
            AND (NOT EXISTS (SELECT 1 FROM settings WHERE name = ?) OR EXISTS (SELECT 1 FROM entries WHERE key = ?))
        """
        segment = key >> DEPTH_BITS
        if not (rows := self._db.rows(sql, [segment, _closed(segment), key])):
            raise self._deleted()
        fork: int | None = rows[0][0]
        return fork

    def revision(self, segment: int | None = None) -> bytes:
        """A value that changes when entries do. Raises `NotFound` if all of `segment` has been deleted."""
        sql = "SELECT (SELECT value FROM settings WHERE name = 'revision')"
        parameters = []
        if segment is not None:
            sql += " FROM segments WHERE id = ?"
            parameters.append(segment)
        if not (rows := self._db.rows(sql, parameters)):
            raise self._deleted()
        return bytes(rows[0][0] or b"")

    def revise(self) -> None:
        self.settings.put("revision", os.urandom(len(self.revision()) or 16))

    def revised_without_fingerprints(self) -> bool:
        """Versions whose redactions left none wrote a revision of 8 bytes, and it keeps its length ever after."""
        return len(self.revision()) == 8

    def _deleted(self) -> NotFound:
        return NotFound(f"that branch or conversation has been deleted from {self._db.location}")

    def number_at(self, key: int) -> int:
        if rows := self._db.rows("SELECT number FROM entries WHERE key = ?", [key]):
            return int(rows[0][0])
        raise self._missing(key)

    def starting_with(self, prefix: str) -> list[str]:
        """Two ids at most: enough to tell a unique prefix from an ambiguous one.

        A prefix shorter than we print matches nothing: it is more likely a name, such as a customer's number.
        """
        if not re.fullmatch(f"[0-9a-f]{{{SHORT_ID},16}}", prefix):
            return []
        bounds = [bytes.fromhex(prefix.ljust(16, digit)) for digit in "0f"]
        return [id.hex() for (id,) in self._db.rows("SELECT id FROM entries WHERE id BETWEEN ? AND ? LIMIT 2", bounds)]

    def add(self, entry: Entry, parent: Entry | None) -> Entry:
        """Write `entry`, inside a transaction, and return it with its place."""
        if parent is None:
            segment = conversation = self._new_segment()
            self._db.rows("INSERT INTO segments VALUES (?, ?, NULL)", [segment, conversation])
        else:
            segment, conversation = parent.segment, parent.conversation
            self._db.lock(conversation)
            sql = "SELECT count(*), EXISTS (SELECT 1 FROM settings WHERE name = ?) FROM entries WHERE key IN (?, ?)"
            [(there, closed)] = self._db.rows(sql, [_closed(segment), key_of(parent), key_of(parent) + 1])
            if not there:
                raise self._deleted()
            if there > 1 or closed:
                segment = self._new_segment()
                self._db.rows("INSERT INTO segments VALUES (?, ?, ?)", [segment, conversation, key_of(parent)])
        if (entry.segment, entry.conversation) != (segment, conversation):
            entry = replace(entry, segment=segment, conversation=conversation)
        id, parent_id = bytes.fromhex(entry.id), bytes.fromhex(parent.id) if parent else None
        row = [key_of(entry), id, parent_id, conversation, codec.kind_of(entry), entry.number, entry.base, entry.time]
        row += [entry.tokens, entry.total, codec.pack(codec.content_of(entry))]
        self._db.rows(f"INSERT INTO entries ({COLUMNS}) VALUES ({placeholders(row)})", row)
        self._db.wrote(id)
        return entry

    def _new_segment(self) -> int:
        if (segment := self._db.new_segment()) >= _SEGMENTS:
            raise StoreError(f"{self._db.location} has had {_SEGMENTS - 1:,} branches, its limit: start another store")
        return segment

    def overwrite(self, entry: Entry) -> None:
        self.settings.owe_wipe(WIPE_FILE)
        self._db.rows("UPDATE entries SET body = ? WHERE key = ?", [codec.pack(codec.content_of(entry)), key_of(entry)])

    def lineage(self, head: Entry, *, since: int = 0) -> list[Range]:
        """The timeline that ends at `head`, from the depth `since`, oldest first."""
        ranges: list[Range] = []
        last: int | None = key_of(head)
        while last is not None and last & _DEPTH >= since:
            fork = self._fork_of(last)
            first_depth = since
            if fork is not None:
                first_depth = max(since, (fork & _DEPTH) + 1)
            ranges.append((last & ~_DEPTH | first_depth, last))
            last = fork
        return ranges[::-1]

    def walk(self, head: Entry, *, since: int = 0, kinds: Sequence[str] = ()) -> Iterator[Entry]:
        for first, last in self.lineage(head, since=since):
            yield from self.between(first, last, kinds)
            self._fork_of(last)  # a deletion may have come between the batches

    def between(self, first: int, last: int, kinds: Sequence[str]) -> Iterator[Entry]:
        only = ""
        if kinds:
            only = f"AND kind IN ({placeholders(kinds)})"
        while first <= last:
            batch = self._select(f"key BETWEEN ? AND ? {only} ORDER BY key LIMIT {_BATCH}", [first, last, *kinds])
            yield from batch
            if len(batch) < _BATCH:
                break
            first = key_of(batch[-1]) + 1

    def tip(self, entry: Entry) -> Entry:
        """Where the branch that first went on from `entry` ends."""
        sql = "SELECT max(key) FROM entries WHERE key BETWEEN ? AND ?"
        first = key_of(entry)
        while True:
            [(key,)] = self._db.rows(sql, [first, first | _DEPTH])
            if key is None:
                raise self._missing(first)
            heirs = "SELECT min(id) FROM segments WHERE conversation = ? AND fork = ?"
            [(heir,)] = self._db.rows(heirs, [entry.conversation, key])
            if heir is None:
                return self.at_key(key)
            first = heir << DEPTH_BITS

    def latest(self, head: Entry, kind: str, *, since: int = 0) -> Entry | None:
        if codec.kind_of(head) == kind:
            return head
        for first, last in reversed(self.lineage(head, since=since)):
            if found := self._select("key BETWEEN ? AND ? AND kind = ? ORDER BY key DESC LIMIT 1", [first, last, kind]):
                return found[0]
        return None

    def holds(self, head: Entry, entry: Entry) -> bool:
        ranges = self.lineage(head, since=entry.depth)
        return bool(ranges) and ranges[0][0] == key_of(entry)

    def fork(self, a: Entry, b: Entry) -> Entry | None:
        """The last entry that two timelines share."""
        shared = None
        for (first, last), (other_first, other_last) in zip(self.lineage(a), self.lineage(b), strict=False):
            if first == other_first:
                shared = min(last, other_last)
        if shared is None:
            return None
        return self.at_key(shared)

    def message(self, head: Entry, number: int) -> Entry:
        """The timeline's message with this number, found by bisection: numbers never fall along a timeline."""
        if isinstance(number, bool) or not 1 <= number <= head.number:
            raise NotFound(f"there is no message {number}: this timeline has {head.number}")
        ranges = self.lineage(head, since=number)
        keys = next(range(first, last + 1) for first, last in ranges if self.number_at(last) >= number)
        return self.at_key(keys.start + bisect_left(keys, number, hi=len(keys) - 1, key=self.number_at))

    def conversations(self) -> list[int]:
        """The one with the newest entry comes first."""
        sql = f"SELECT s.conversation FROM {_TIPS} ORDER BY e.time DESC, e.key DESC"
        return list(dict.fromkeys(conversation for (conversation,) in self._db.rows(sql)))

    def note_import(self, conversation: int) -> None:
        """Record that it was imported now, since its entries keep their own times."""
        self.settings.put(_imported(conversation), str(now()).encode())

    def last_active(self, conversation: int) -> float | None:
        """When it was last written to or imported. None if it has been deleted."""
        times = [branch.time for branch in self.branches(conversation)]
        if imported := self.settings.get(_imported(conversation)):
            times.append(float(imported))
        return max(times, default=None)

    def segments(self, conversation: int) -> list[int]:
        rows = self._db.rows("SELECT id FROM segments WHERE conversation = ? ORDER BY id", [conversation])
        return [id for (id,) in rows]

    def everything(self, conversation: int, *, kinds: Sequence[str] = (), since: int = 0) -> Iterator[Entry]:
        """The whole tree from the depth `since`, parents before their children."""
        for segment in self.segments(conversation):
            yield from self.page(segment, since, _DEPTH + 1 - since, kinds)

    def beside(self, head: Entry) -> Iterator[Entry]:
        """The entries of its conversation that are not on its timeline, parents before their children."""
        shared = {last >> DEPTH_BITS: (last & _DEPTH) + 1 for _, last in self.lineage(head)}
        for segment in self.segments(head.conversation):
            since = shared.get(segment, 0)
            yield from self.page(segment, since, _DEPTH + 1 - since)

    def page(self, segment: int, depth: int, size: int, kinds: Sequence[str] = ()) -> Iterator[Entry]:
        """At most `size` of a segment's entries, from this depth on. Raises `NotFound` if it is deleted meanwhile."""
        first = segment << DEPTH_BITS | depth
        yield from self.between(first, first + size - 1, kinds)
        self.revision(segment)

    def branches(self, conversation: int) -> list[Branch]:
        sql = f"SELECT s.id, s.fork, e.key, e.id, e.number, e.time FROM {_TIPS} WHERE s.conversation = ? ORDER BY s.id"
        return [
            Branch(segment, fork and (fork >> DEPTH_BITS, fork & _DEPTH), key & _DEPTH, id.hex(), number, time)
            for segment, fork, key, id, number, time in self._db.rows(sql, [conversation])
        ]

    def leaves(self, conversation: int) -> list[Branch]:
        """The branches whose ends nothing follows."""
        branches = self.branches(conversation)
        forks = {branch.fork for branch in branches}
        return [branch for branch in branches if (branch.segment, branch.last) not in forks]

    def sizes(self, head: Entry, step: int) -> Iterator[tuple[str, int, int, int, int, int]]:
        """For every `step` entries: the last one's id, depth and number, the least and most in view, and the total."""
        sql = """
            SELECT e.id, e.key, e.number, low, high, e.total FROM entries e JOIN (
                SELECT max(key) AS last, min(tokens) AS low, max(tokens) AS high FROM entries
                WHERE key BETWEEN ? AND ? GROUP BY key / ?
            ) AS groups ON e.key = last ORDER BY e.key
        """
        for first, last in self.lineage(head):
            for id, key, *rest in self._db.rows(sql, [first, last, step]):
                yield id.hex(), key & _DEPTH, *rest

    def newest(self, conversation: int) -> Entry:
        sql = f"SELECT e.key FROM {_TIPS} WHERE s.conversation = ? ORDER BY e.time DESC, e.key DESC LIMIT 1"
        if not (rows := self._db.rows(sql, [conversation])):
            raise self._deleted()
        return self.at_key(rows[0][0])

    def remove(self, conversation: int) -> None:
        """Inside a transaction. Segments' numbers are never used again."""
        for segment in self.segments(conversation):
            self.cut(segment, 0)
        self.settings.drop(_imported(conversation))

    def cut(self, segment: int, depth: int) -> None:
        """Inside a transaction: delete a segment's entries from this depth on, with their names and marks."""
        start, end = keys_of(segment)
        keys = [start | depth, end]
        self._db.rows("DELETE FROM entries WHERE key BETWEEN ? AND ?", keys)
        self._db.rows("DELETE FROM marks WHERE entry BETWEEN ? AND ?", keys)
        for (name,) in self._db.rows("SELECT name FROM heads WHERE entry BETWEEN ? AND ?", keys):
            self.settings.drop(lease_key(name))
        self._db.rows("DELETE FROM heads WHERE entry BETWEEN ? AND ?", keys)
        if self._db.rows("SELECT 1 FROM entries WHERE key BETWEEN ? AND ? LIMIT 1", [start, end]):
            self.settings.put(_closed(segment), b"")
        else:
            self._db.rows("DELETE FROM segments WHERE id = ?", [segment])
            self.settings.drop(_closed(segment))

    def names(self, conversation: int) -> dict[str, str]:
        """Each of its names, with the id of that head."""
        sql = f"""
            SELECT h.name, e.id FROM segments s JOIN heads h ON h.entry {IN_SEGMENT}
            JOIN entries e ON e.key = h.entry WHERE s.conversation = ?
        """
        return {name: id.hex() for name, id in sorted(self._db.rows(sql, [conversation]))}

    def names_like(self, part: str, limit: int) -> list[str]:
        sql = "SELECT name FROM heads WHERE replace(lower(name), lower(?), '') != lower(name) ORDER BY name LIMIT ?"
        if not part.isprintable():
            return []
        return [name for (name,) in self._db.rows(sql, [part, limit])]

    def named(self, name: str) -> Entry | None:
        if name.isprintable() and (rows := self._db.rows("SELECT entry FROM heads WHERE name = ?", [name])):
            with suppress(NotFound):  # it has just been deleted
                return self.at_key(rows[0][0])
        return None

    def put(self, name: str, entry: Entry) -> None:
        """Point a name at an entry, wherever it was."""
        sql = "INSERT INTO heads (name, entry) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET entry = excluded.entry"
        self._db.rows(sql, [name, key_of(entry)])

    def rename(self, old: str, new: str) -> None:
        self.settings.owe_wipe(WIPE_FILE)
        self._db.rows("UPDATE heads SET name = ? WHERE name = ?", [new, old])

    def move(self, name: str, old: Entry | None, new: Entry) -> None:
        """Compare and swap, inside a transaction."""
        if old is None:
            sql, values = "INSERT INTO heads (entry, name) VALUES (?, ?) ON CONFLICT DO NOTHING", [key_of(new), name]
        else:
            # It may be there already, if a commit is being repeated after a dropped connection.
            sql = "UPDATE heads SET entry = ? WHERE name = ? AND entry IN (?, ?)"
            values = [key_of(new), name, key_of(old), key_of(new)]
        if not self._db.write_many(sql, [values]):
            raise HeadMoved(f"another writer moved the timeline {name!r}; open it again to go on from its new head")
