"""The search index. It can be rebuilt from the entries, and holds no text.

The database keeps postings and does no ranking: its statistics would let other conversations reorder our hits.
A passage's key is its segment and its place in that segment, so a timeline's passages are a few ranges too.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from timeslip.core.entries import Entry, Said
from timeslip.database.database import Database
from timeslip.database.tree import DEPTH_BITS, Range, key_of
from timeslip.search.analysis import passages
from timeslip.search.ranking import LENGTH_BITS, LEVELS, Corpus, Postings, length_code, level

PLACE_BITS = 28
_SUFFIXES = {count: f"_{level(count)}" for count in range(1, LEVELS[-1] + 1)}


# Each passage's offsets, its length in terms, and its `_levelled` terms. It holds for any entry with that text.
Analysis = list[tuple[int, int, int, str]]


def analyse(text: str) -> Analysis:
    """The slow part of indexing, which needs no database."""
    return [(passage.start, passage.end, passage.length, _levelled(passage.counts)) for passage in passages(text)]


def _levelled(counts: Mapping[str, int]) -> str:
    """Each term as `term_level`, with spaces between."""
    most = _SUFFIXES[LEVELS[-1]]
    return " ".join([term + _SUFFIXES.get(count, most) for term, count in counts.items()])


def _tokens(conversation: int, levelled: str) -> str:
    """Each term as `conversation_term_level`."""
    if not levelled:
        return ""
    prefix = f"{conversation:x}_"
    return prefix + levelled.replace(" ", " " + prefix)


def passages_up_to(database: Database, entry_key: int) -> tuple[int, int]:
    """The key that follows the segment's passages up to this entry, and how many terms they hold."""
    segment = entry_key >> DEPTH_BITS
    sql = "SELECT key, terms FROM passages WHERE entry BETWEEN ? AND ? ORDER BY entry DESC, key DESC LIMIT 1"
    rows = database.rows(sql, [segment << DEPTH_BITS, entry_key])
    if not rows:
        return segment << PLACE_BITS, 0
    [(key, terms)] = rows
    return key + 1, terms


def _rows(
    entry: Entry, analysis: Analysis, first: int, terms: int
) -> tuple[list[tuple[int, ...]], list[tuple[int, str]]]:
    """An entry's passages and postings, after `terms` terms in its segment."""
    places: list[tuple[int, ...]] = []
    postings = []
    for key, (start, end, length, levelled) in enumerate(analysis, first):
        terms += length
        places.append((key, key_of(entry), start, end, terms))
        postings.append((key << LENGTH_BITS | length_code(length), _tokens(entry.conversation, levelled)))
    return places, postings


def _indexed(entry: Entry) -> bool:
    """Recall's own results are not."""
    return bool(entry.text) and not (isinstance(entry.body, Said) and entry.body.recalled)


def add(database: Database, entry: Entry, analysis: Analysis | None = None) -> None:
    """`analysis` is that of the entry's text, if it was made ahead."""
    if _indexed(entry):
        places, postings = _rows(entry, analysis or analyse(entry.text), *passages_up_to(database, key_of(entry)))
        database.add_postings(postings)
        database.write_many("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", places)


def passage_keys(segment: int) -> tuple[int, int]:
    return segment << PLACE_BITS, (segment + 1 << PLACE_BITS) - 1


def remove(database: Database, conversation: int, segments: list[int]) -> None:
    database.remove_postings(f"{conversation:x}_")
    database.write_many("DELETE FROM passages WHERE key BETWEEN ? AND ?", map(passage_keys, segments))


def cut(database: Database, entry: Entry) -> None:
    """Remove its passages and the rest of its segment's. Those that stay keep their keys."""
    first, _ = passages_up_to(database, key_of(entry) - 1)
    _, last = passage_keys(entry.segment)
    database.remove_postings(f"{entry.conversation:x}_", (first << LENGTH_BITS, (last + 1 << LENGTH_BITS) - 1))
    database.rows("DELETE FROM passages WHERE key BETWEEN ? AND ?", [first, last])


def is_sound(database: Database, conversation: int, entries: Iterable[Entry]) -> bool:
    """Whether a conversation's part of the index is just what its entries, in their order, would give."""
    stored = {key: set(terms.split(" ")) for key, terms in database.postings(f"{conversation:x}_")}
    for segment, group in groupby(entries, key=lambda entry: entry.segment):
        expected: list[tuple[int, ...]] = []
        total = 0  # of the terms so far in this segment
        for entry in filter(_indexed, group):
            places, postings = _rows(entry, analyse(entry.text), (segment << PLACE_BITS) + len(expected), total)
            expected += places
            total = max((terms for *_, terms in places), default=total)
            if any(stored.pop(key, {""}) != set(terms.split(" ")) for key, terms in postings):
                return False
        sql = "SELECT * FROM passages WHERE key BETWEEN ? AND ? ORDER BY key"
        if database.rows(sql, passage_keys(segment)) != expected:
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
        position = total = 0
        for _, last in lineage:
            first = last >> DEPTH_BITS << PLACE_BITS
            stop, terms = passages_up_to(database, last)
            self._stretches[last >> DEPTH_BITS] = _Stretch(first, stop, position)
            position, total = position + stop - first, total + terms
        self._ordered = list(self._stretches.values())
        self.corpus = Corpus(position, total)

    def postings(self, term: str) -> Postings:
        found = {count: self._matching(_tokens(self._conversation, _levelled({term: count}))) for count in LEVELS}
        return {count: postings for count, postings in found.items() if postings}

    def beginning_with(self, prefix: str) -> Postings:
        return {1: self._matching(f"{self._conversation:x}_{prefix}", prefix=True)}

    def _matching(self, term: str, *, prefix: bool = False) -> list[int]:
        """A term holds only letters and digits, so nothing that a user types is ever read as syntax."""
        bounds = self._ordered[0].first << LENGTH_BITS, self._ordered[-1].stop << LENGTH_BITS
        keys = self._db.matching(term, *bounds, prefix=prefix)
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
        sql = "SELECT entry, start, stop FROM passages WHERE key = ?"
        [(entry, start, stop)] = self._db.rows(sql, [stretch.first + position - stretch.position])
        return entry, start, stop

    def positions(self, entry: Entry) -> range:
        """Those of an entry's passages."""
        stretch = self._stretches[entry.segment]
        shift = stretch.position - stretch.first
        first, _ = passages_up_to(self._db, key_of(entry) - 1)
        stop, _ = passages_up_to(self._db, key_of(entry))
        return range(first + shift, stop + shift)
