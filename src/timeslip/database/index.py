"""The search index. It can be rebuilt from the entries, and holds no text.

The database keeps postings and does no ranking: its statistics would let other conversations reorder our hits.
A passage's key is its segment and its place in that segment, so a timeline's passages are a few ranges too.

Writes do not wait for it. A segment's last passage shows how far it has got, and a search analyses the rest itself.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from timeslip.core.entries import Entry, Said
from timeslip.database.database import PATIENCE, Database
from timeslip.database.tree import DEPTH_BITS, Range, Tree, key_of, keys_of
from timeslip.errors import NotFound, StoreError
from timeslip.search.analysis import passages
from timeslip.search.ranking import LENGTH_BITS, LEVELS, Corpus, Postings, length_code, level

PLACE_BITS = 28
_SUFFIXES = {count: f"_{level(count)}" for count in range(1, LEVELS[-1] + 1)}
_KINDS_WITH_TEXT = ("message", "fold", "rewind", "table")
_BATCH = 200  # entries in a transaction
MOST_TOKENS = 8_000  # that a branch leaves unindexed
_MOST_BRANCHES = 16
_LATER = ContextVar("index later", default=False)


class _Place(NamedTuple):
    """A row of `passages`."""

    key: int
    entry: int
    start: int  # offsets in that entry's text
    stop: int
    terms: int  # in its segment, up to its end


def _tokens(conversation: int, counts: Mapping[str, int]) -> str:
    """Each term as `conversation_term_level`, with spaces between."""
    most, prefix = _SUFFIXES[LEVELS[-1]], f"{conversation:x}_"
    levelled = " ".join([term + _SUFFIXES.get(count, most) for term, count in counts.items()])
    return levelled and prefix + levelled.replace(" ", " " + prefix)


def _before_any(segment: int) -> _Place:
    return _Place((segment << PLACE_BITS) - 1, (segment << DEPTH_BITS) - 1, 0, 0, 0)


def _last_place(database: Database, entry_key: int) -> _Place:
    """The segment's last stored passage up to this entry."""
    segment = entry_key >> DEPTH_BITS
    sql = "SELECT * FROM passages WHERE entry BETWEEN ? AND ? ORDER BY entry DESC, key DESC LIMIT 1"
    rows = database.rows(sql, [segment << DEPTH_BITS, entry_key])
    return _Place(*rows[0]) if rows else _before_any(segment)


def _entries_after(database: Database, place: _Place, last: int) -> Iterator[Entry]:
    """Up to the key `last`, those that have a place in the index. Recall's own results have none."""
    for entry in Tree(database).between(place.entry + 1, last, _KINDS_WITH_TEXT):
        if entry.text.strip() and not (isinstance(entry.body, Said) and entry.body.recalled):
            yield entry


def _rows(entries: Iterable[Entry], previous: _Place) -> tuple[list[_Place], list[tuple[int, str]]]:
    """The passages and postings that follow `previous` in its segment. This is the slow part of indexing."""
    places, postings = [], []
    for entry in entries:
        for one in passages(entry.text):
            previous = _Place(previous.key + 1, key_of(entry), one.start, one.end, previous.terms + one.length)
            places.append(previous)
            key = previous.key << LENGTH_BITS | length_code(one.length)
            postings.append((key, _tokens(entry.conversation, one.counts)))
    return places, postings


def catch_up(database: Database, segment: int, *, lock: bool = True) -> None:
    """Index the rest of a segment. The lock is taken only to insert. Raises `NotFound` if it has been deleted."""
    tree, (_, last) = Tree(database), keys_of(segment)
    while True:
        revision, previous = tree.revision(segment), _last_place(database, last)
        if not (entries := list(islice(_entries_after(database, previous, last), _BATCH))):
            return
        places, postings = _rows(entries, previous)
        with database.transaction():
            if lock:
                database.lock(entries[0].conversation)
            # Meanwhile, that text may have been redacted, or indexed by another.
            if (tree.revision(segment), _last_place(database, last)) == (revision, previous):
                database.add_postings(postings)
                database.write_many("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", places)


@contextmanager
def indexing_later() -> Iterator[None]:
    """No backlog is due inside this block. Every write is in one, so that nothing is analysed under its lock."""
    as_it_was = _LATER.set(True)
    try:
        yield
    finally:
        _LATER.reset(as_it_was)


class Backlog:
    """What one process has written and not yet indexed. After a kill, a segment's next writer finds its rest."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._segments: set[int] = set()
        self._is_due = False

    def add(self, segments: Iterable[int], *, due: bool) -> None:
        self._segments.update(segments)
        if due or len(self._segments) > _MOST_BRANCHES:
            self._is_due = True

    def catch_up_if_due(self) -> None:
        if self._is_due and not _LATER.get():
            self.catch_up()

    def catch_up(self) -> None:
        """No search needs it, so it does not wait long, and leaves what it cannot do for the next time."""
        self._is_due = False
        impatient = copy_context()
        impatient.run(PATIENCE.set, 1)
        for segment in sorted(self._segments):
            self._segments.discard(segment)  # first, since another thread may add to it meanwhile
            try:
                with suppress(NotFound):
                    impatient.run(catch_up, self._db, segment)
            except StoreError:
                self._segments.add(segment)
                return


def _passage_keys(segment: int) -> tuple[int, int]:
    return segment << PLACE_BITS, (segment + 1 << PLACE_BITS) - 1


def remove(database: Database, conversation: int, segments: list[int]) -> None:
    database.remove_postings(f"{conversation:x}_")
    database.write_many("DELETE FROM passages WHERE key BETWEEN ? AND ?", map(_passage_keys, segments))


def cut(database: Database, entry: Entry) -> None:
    """Remove its passages and the rest of its segment's. Those that stay keep their keys."""
    first = _last_place(database, key_of(entry) - 1).key + 1
    _, last = _passage_keys(entry.segment)
    database.remove_postings(f"{entry.conversation:x}_", (first << LENGTH_BITS, (last + 1 << LENGTH_BITS) - 1))
    database.rows("DELETE FROM passages WHERE key BETWEEN ? AND ?", [first, last])


def is_sound(database: Database, conversation: int) -> bool:
    """Whether a conversation's part of the index is just what its entries would give, as far as it has got."""
    stored = {key: set(terms.split(" ")) for key, terms in database.postings(f"{conversation:x}_")}
    for segment in Tree(database).segments(conversation):
        start, end = _before_any(segment), _last_place(database, keys_of(segment)[1])
        places, postings = _rows(_entries_after(database, start, end.entry), start)
        if any(stored.pop(key, {""}) != set(terms.split(" ")) for key, terms in postings):
            return False
        sql = "SELECT * FROM passages WHERE key BETWEEN ? AND ? ORDER BY key"
        if database.rows(sql, _passage_keys(segment)) != places:
            return False
    return not stored


@dataclass(frozen=True)
class _Stretch:
    first: int  # passage keys
    stop: int
    position: int  # of the first, on the timeline


class TimelineIndex:
    """One timeline's part of the index, with its passages numbered from zero in the order they were written."""

    def __init__(self, database: Database, conversation: int, lineage: list[Range]) -> None:
        self._db = database
        self._conversation = conversation
        self._stretches: dict[int, _Stretch] = {}  # by segment, which only ever grows along a timeline
        self._late_places: dict[int, _Place] = {}  # these two are not stored yet
        self._late_postings: list[tuple[int, str]] = []
        position = total = 0
        for _, last in lineage:
            stored = _last_place(database, last)
            places, postings = _rows(_entries_after(database, stored, last), stored)
            self._late_places |= {place.key: place for place in places}
            self._late_postings += [(key, f" {terms} ") for key, terms in postings]
            first, end = last >> DEPTH_BITS << PLACE_BITS, max([stored, *places])
            self._stretches[last >> DEPTH_BITS] = _Stretch(first, end.key + 1, position)
            position, total = position + end.key + 1 - first, total + end.terms
        self._ordered = list(self._stretches.values())
        self.corpus = Corpus(position, total)

    def postings(self, term: str) -> Postings:
        found = {count: self._matching(_tokens(self._conversation, {term: count})) for count in LEVELS}
        return {count: postings for count, postings in found.items() if postings}

    def beginning_with(self, prefix: str) -> Postings:
        return {1: self._matching(f"{self._conversation:x}_{prefix}", prefix=True)}

    def _matching(self, term: str, *, prefix: bool = False) -> list[int]:
        """A term holds only letters and digits, so nothing that a user types is ever read as syntax."""
        bounds = self._ordered[0].first << LENGTH_BITS, self._ordered[-1].stop << LENGTH_BITS
        keys = self._db.matching(term, *bounds, prefix=prefix)
        sought = f" {term}" if prefix else f" {term} "
        if late := [key for key, terms in self._late_postings if sought in terms]:
            keys = sorted({*keys, *late})
        if not keys:
            return []
        positions: list[int] = []
        for stretch in self._ordered:
            start, stop = (bisect_left(keys, key << LENGTH_BITS) for key in (stretch.first, stretch.stop))
            shift = (stretch.first - stretch.position) << LENGTH_BITS
            positions += [key - shift for key in keys[start:stop]]
        return positions

    def place(self, position: int) -> tuple[int, int, int]:
        """The key of the passage's entry, and its offsets in that entry's text."""
        stretch = self._ordered[bisect_right(self._ordered, position, key=lambda s: s.position) - 1]
        key = stretch.first + position - stretch.position
        if not (row := self._late_places.get(key)):
            [row] = self._db.rows("SELECT * FROM passages WHERE key = ?", [key])
        _, entry, start, stop, _ = row
        return entry, start, stop

    def positions(self, entry: Entry) -> range:
        """Those of an entry's passages."""
        stretch = self._stretches[entry.segment]
        shift = stretch.position - stretch.first
        return range(self._key_after(key_of(entry) - 1) + shift, self._key_after(key_of(entry)) + shift)

    def _key_after(self, entry_key: int) -> int:
        """The key that follows the segment's passages up to this entry."""
        late = [place for place in self._late_places.values() if place.entry <= entry_key]
        return max([_last_place(self._db, entry_key), *late]).key + 1
