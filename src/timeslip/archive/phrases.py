"""Finding a string as it was typed, without ranking, and reading no further than the caller does."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from timeslip.core.entries import Entry
from timeslip.core.text import cut
from timeslip.database.index import TimelineIndex
from timeslip.database.tree import DEPTH_BITS
from timeslip.search.analysis import phrases, required_terms, unescaped
from timeslip.search.ranking import LENGTH_BITS
from timeslip.timeline.forest import Forest

_NARROWED_BY = 300  # characters of a string, which lie in one passage or in two


@dataclass(frozen=True)
class Match:
    position: int  # in the index, of the passage in which the phrase begins
    entry: Entry
    text: str
    stop: int  # past the end of that passage, if the phrase runs on into the next


class Phrase:
    """A string of whole words, whatever their case and spacing. The index is asked for the terms of `lead`, or all."""

    def __init__(self, string: str, lead: str | None = None) -> None:
        from timeslip.search.words import whole_words  # its Unicode tables are slow to load

        self._pattern = whole_words(string)
        self._terms = required_terms(lead or string)
        self._reach = 6 * len(string) + 60  # an escape takes up to six characters

    @classmethod
    def from_query(cls, query: str) -> "Phrase":
        """The whole of a query, however long, without any quotes around it."""
        string = query.strip()
        if phrases(string) == [string[1:-1].strip()]:
            string = string[1:-1].strip()
        return cls(string, lead=string[: cut(string, 0, _NARROWED_BY)])

    def is_in(self, text: str) -> bool:
        from timeslip.search.words import folded

        return any(self._pattern.search(folded(reading)) for reading in {text, unescaped(text)})

    def matches(self, forest: Forest, index: TimelineIndex) -> Iterator[Match]:
        """Oldest first. The index narrows the passages down, and their text decides."""
        entry_at = lru_cache(maxsize=1)(forest.tree.at_key)  # an entry's passages come one after another
        for position in self._candidates(index):
            key, start, stop = index.place(position)
            entry = entry_at(key)
            reach = cut(entry.text, stop, self._reach)
            if self.is_in(entry.text[start:stop]):
                yield Match(position, entry, entry.text[start:stop], stop)
            elif self.is_in(entry.text[start:reach]) and not self.is_in(entry.text[stop:reach]):
                yield Match(position, entry, entry.text[start:reach], reach)

    def on_timeline(self, forest: Forest, head: Entry) -> Iterator[Match]:
        """The first match in each entry."""
        index = TimelineIndex(forest.database, head.conversation, forest.tree.lineage(head))
        for _, in_one_entry in groupby(self.matches(forest, index), key=lambda match: match.entry.id):
            yield next(in_one_entry)

    def on_any_branch(self, forest: Forest, conversation: int) -> Iterator[Match]:
        """What branches share is searched once."""
        for branch in forest.tree.branches(conversation):
            first = branch.segment << DEPTH_BITS
            index = TimelineIndex(forest.database, conversation, [(first, first | branch.last)])
            yield from self.matches(forest, index)

    def _candidates(self, index: TimelineIndex) -> list[int]:
        """The passages, in order, in which a string with all its terms may begin."""
        near_each_term = []
        for term in self._terms:
            holders = {posting >> LENGTH_BITS for found in index.postings(term).values() for posting in found}
            if not holders:
                return []
            holders |= {position - 1 for position in holders if position}  # it may begin in the passage before
            near_each_term.append(holders)
        if not near_each_term:
            return list(range(index.corpus.passages))
        return sorted(set.intersection(*near_each_term))
