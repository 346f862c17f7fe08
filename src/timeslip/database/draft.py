"""A store in memory, where a long write is made with no lock held. Its finished rows then move in one transaction."""

from collections.abc import Iterator
from typing import Any

from timeslip.core.entries import Entry
from timeslip.database.database import Database
from timeslip.database.sqlite import SQLite
from timeslip.database.tree import COLUMNS, DEPTH_BITS, Tree, key_of, placeholders

_INSERT = f"INSERT INTO entries ({COLUMNS}) VALUES ({placeholders(COLUMNS.split())})"
_BATCH = 1_000


class Overtaken(Exception):
    """The store has changed in a way that the draft depends on. Nothing was moved: make the draft again."""


class Draft(SQLite):
    """It borrows whole conversations from the store as they are asked for. It has no index."""

    def __init__(self, store: Database) -> None:
        super().__init__(":memory:")
        self.store = store
        self._tree, self._stored = Tree(self), Tree(store)
        self._revision = self._stored.revision()
        self._borrowed: list[int] = []  # the store's numbers for those conversations
        self._borrowed_leaves: set[str] = set()
        self._last_borrowed: dict[int, int] = {}  # a key, for each of the draft's segments that began in the store

    def find(self, id: str) -> Entry | None:
        """The draft's entry with this id. If only the store has one, its conversation is borrowed first."""
        if entry := self._tree.many([id]).get(id):
            return entry
        sql = "SELECT conversation FROM entries WHERE id = ?"
        if not (rows := self.store.rows(sql, [bytes.fromhex(id)])):
            return None
        with self.store.snapshot(), self.transaction():
            self._borrow(rows[0][0])
        return self._tree.many([id]).get(id)

    def _borrow(self, conversation: int) -> None:
        branches = self._stored.branches(conversation)
        if not branches or self._tree.many([self._stored.at(conversation, 0).id]):
            raise Overtaken
        self._borrowed.append(conversation)
        self._borrowed_leaves |= {leaf.id for leaf in self._stored.leaves(conversation)}
        numbers: dict[int, int] = {}  # the draft's, for each of the store's segments
        for branch in branches:
            segment = numbers[branch.segment] = self.new_segment()
            fork = None
            if branch.fork:
                forked, depth = branch.fork
                fork = numbers[forked] << DEPTH_BITS | depth
            self.rows("INSERT INTO segments VALUES (?, ?, ?)", [segment, numbers[conversation], fork])
            _copy_entries(self.store, branch.segment << DEPTH_BITS, self, segment, numbers[conversation])
            self._last_borrowed[segment] = segment << DEPTH_BITS | branch.last

    def move(self) -> None:
        """Add all that is new to the store, inside its transaction, which holds `SEVERAL`. Raises `Overtaken`."""
        firsts = list(self._first_new_entries())
        self._require_current(firsts)
        for first in firsts:
            parent = None
            if first.parent:
                parent = self._stored.get(first.parent)
            placed = self._stored.add(first, parent)
            _copy_entries(self, key_of(first) + 1, self.store, placed.segment, placed.conversation)

    def _first_new_entries(self) -> Iterator[Entry]:
        """One for each segment that has any, parents first."""
        for (segment,) in self.rows("SELECT id FROM segments ORDER BY id"):
            after = self._last_borrowed.get(segment, (segment << DEPTH_BITS) - 1)
            sql = "SELECT key FROM entries WHERE key > ? AND key < ? ORDER BY key LIMIT 1"
            for (key,) in self.rows(sql, [after, segment + 1 << DEPTH_BITS]):
                yield self._tree.at_key(key)

    def _require_current(self, firsts: list[Entry]) -> None:
        leaves: set[str] = set()
        for conversation in self._borrowed:
            self.store.lock(conversation)
            if not (found := self._stored.leaves(conversation)):
                raise Overtaken
            leaves |= {leaf.id for leaf in found}
        if self._borrowed and self._stored.revision() != self._revision:
            raise Overtaken
        if self._stored.many([first.id for first in firsts]):
            raise Overtaken
        continued_by_others = self._borrowed_leaves - leaves
        if any(first.parent in continued_by_others for first in firsts):
            raise Overtaken


def _copy_entries(source: Database, first: int, target: Database, segment: int, conversation: int) -> None:
    """The rest of a segment, from the key `first`, into another at the same depths."""
    old_segment = first >> DEPTH_BITS
    shift = segment - old_segment << DEPTH_BITS
    sql = f"SELECT {COLUMNS} FROM entries WHERE key >= ? AND key < ? ORDER BY key LIMIT {_BATCH}"
    while rows := source.rows(sql, [first, old_segment + 1 << DEPTH_BITS]):
        moved: list[Any] = [(key + shift, id, parent, conversation, *rest) for key, id, parent, _, *rest in rows]
        target.write_many(_INSERT, moved)
        first = rows[-1][0] + 1
