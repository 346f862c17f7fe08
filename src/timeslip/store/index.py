"""The search index. It can be rebuilt from the entries, and holds no text.

The database keeps postings and does no ranking: its statistics would let other conversations reorder our hits.
A passage's key is its segment and its place in that segment, so a timeline's passages are a few ranges too.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

from timeslip.core.entries import Entry
from timeslip.search.analysis import Analysed
from timeslip.search.ranking import LENGTH_BITS, LEVELS, Corpus, Postings, length_code, level
from timeslip.store.sqlite import Database
from timeslip.store.tree import DEPTH_BITS, Range, key_of

_PLACE_BITS = 28
_SUFFIXES = {count: f"_{level(count)}" for count in range(1, LEVELS[-1] + 1)}


def _tokens(conversation: int, counts: Mapping[str, int]) -> str:
    """Each term as `conversation_term_level`."""
    prefix, most = f"{conversation:x}_", _SUFFIXES[LEVELS[-1]]
    return " ".join([prefix + term + _SUFFIXES.get(count, most) for term, count in counts.items()])


def _last(database: Database, entry_key: int) -> tuple[int, int]:
    """The key that follows the segment's passages up to this entry, and how many terms they hold."""
    segment = entry_key >> DEPTH_BITS
    sql = "SELECT key, terms FROM passages WHERE entry BETWEEN ? AND ? ORDER BY entry DESC, key DESC LIMIT 1"
    rows = database.rows(sql, [segment << DEPTH_BITS, entry_key])
    return (rows[0][0] + 1, rows[0][1]) if rows else (segment << _PLACE_BITS, 0)


def add(database: Database, entry: Entry, passages: list[Analysed]) -> None:
    if not passages:
        return
    first, terms = _last(database, key_of(entry))
    places, postings = [], []
    for key, passage in enumerate(passages, first):
        terms += passage.length
        places.append((key, key_of(entry), passage.start, passage.end, terms))
        tokens = _tokens(entry.conversation, passage.counts)
        postings.append((key << LENGTH_BITS | length_code(passage.length), tokens))
    database.write_many("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", places)
    database.write_many("INSERT INTO postings (rowid, terms) VALUES (?, ?)", postings)


def remove(database: Database, conversation: int, segments: list[int]) -> None:
    """An index that holds no text must be told a row's terms to delete it, so they are read back from the index."""
    database.rows("CREATE VIRTUAL TABLE IF NOT EXISTS temp.instances USING fts5vocab(main, postings, instance)")
    sql = "SELECT doc, group_concat(term, ' ') FROM temp.instances WHERE term >= ? AND term < ? GROUP BY doc"
    rows = database.rows(sql, [f"{conversation:x}_", f"{conversation:x}`"])
    database.write_many("INSERT INTO postings (postings, rowid, terms) VALUES ('delete', ?, ?)", rows)
    keys = [(segment << _PLACE_BITS, (segment + 1 << _PLACE_BITS) - 1) for segment in segments]
    database.write_many("DELETE FROM passages WHERE key BETWEEN ? AND ?", keys)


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
        position = total = 0
        for _, last in lineage:
            first = last >> DEPTH_BITS << _PLACE_BITS
            stop, terms = _last(database, last)
            self._stretches[last >> DEPTH_BITS] = _Stretch(first, stop, position)
            position, total = position + stop - first, total + terms
        self._ordered = list(self._stretches.values())
        self.corpus = Corpus(position, total)

    def postings(self, term: str) -> Postings:
        found = {count: self._matching(f'"{_tokens(self._conversation, {term: count})}"') for count in LEVELS}
        return {count: postings for count, postings in found.items() if postings}

    def beginning_with(self, prefix: str) -> Postings:
        return {1: self._matching(f'"{self._conversation:x}_{prefix}"*')}

    def _matching(self, expression: str) -> list[int]:
        """A term holds only letters and digits, so nothing that a user types is ever read as syntax."""
        sql = "SELECT json_group_array(rowid) FROM postings WHERE postings MATCH ? AND rowid >= ? AND rowid < ?"
        bounds = self._ordered[0].first << LENGTH_BITS, self._ordered[-1].stop << LENGTH_BITS
        keys = json.loads(self._db.rows(sql, [expression, *bounds])[0][0])
        positions: list[int] = []
        for stretch in self._ordered if keys else ():
            start, stop = (bisect_left(keys, key << LENGTH_BITS) for key in (stretch.first, stretch.stop))
            shift = (stretch.first - stretch.position) << LENGTH_BITS
            positions += [key - shift for key in keys[start:stop]]
        return positions

    def place(self, position: int) -> tuple[int, int, int]:
        """The key of the passage's entry, and its offsets in that entry's text."""
        stretch = self._ordered[bisect_right(self._ordered, position, key=lambda s: s.position) - 1]
        sql = "SELECT entry, start, stop FROM passages WHERE key = ?"
        [(entry, start, stop)] = self._db.rows(sql, [stretch.first + position - stretch.position])
        return entry, start, stop

    def positions(self, entry: Entry) -> range:
        """Those of an entry's passages."""
        stretch = self._stretches[entry.segment]
        shift = stretch.position - stretch.first
        return range(_last(self._db, key_of(entry) - 1)[0] + shift, _last(self._db, key_of(entry))[0] + shift)
