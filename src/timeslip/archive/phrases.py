"""Finding a string as it was typed, without ranking, and reading no further than the caller does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from timeslip.core.entries import Entry
from timeslip.core.text import cut
from timeslip.database.index import TimelineIndex
from timeslip.database.tree import DEPTH_BITS, Range
from timeslip.search.analysis import phrases, required_terms, unescaped
from timeslip.search.ranking import LENGTH_BITS
from timeslip.timeline.forest import Forest

_NARROWED_BY = 300  # characters of a string, which lie in one passage or in two


@dataclass(frozen=True)
class Match:
    entry: Entry
    text: str  # the passage in which the string begins, and enough of what follows to hold it


class Exact:
    """A query as one string of whole words, whatever their case and spacing. Quotes around it are left out."""

    def __init__(self, query: str) -> None:
        from timeslip.search.words import whole_words  # its Unicode tables are slow to load

        self.string = query.strip()
        if phrases(self.string) == [self.string[1:-1].strip()]:
            self.string = self.string[1:-1].strip()
        self._pattern = whole_words(self.string)
        self._terms = required_terms(self.string[: cut(self.string, 0, _NARROWED_BY)])

    def is_in(self, text: str) -> bool:
        from timeslip.search.words import folded

        return any(self._pattern.search(folded(reading)) for reading in {text, unescaped(text)})

    def on_timeline(self, forest: Forest, head: Entry) -> Iterator[Match]:
        """The first match in each entry, oldest first."""
        return self._within(forest, head.conversation, forest.tree.lineage(head))

    def on_any_branch(self, forest: Forest, conversation: int) -> Iterator[Match]:
        """What branches share is searched once."""
        ends = [branch.segment << DEPTH_BITS | branch.last for branch in forest.tree.branches(conversation)]
        for last in ends:
            yield from self._within(forest, conversation, [(last >> DEPTH_BITS << DEPTH_BITS, last)])

    def _within(self, forest: Forest, conversation: int, ranges: list[Range]) -> Iterator[Match]:
        index = TimelineIndex(forest.database, conversation, ranges)
        matched = None
        for position in candidates(index, self._terms):
            key, start, stop = index.place(position)
            if key == matched:
                continue
            entry = forest.tree.at_key(key)
            reach = cut(entry.text, stop, 6 * len(self.string) + 60)  # an escape takes up to six characters
            if self.is_in(text := entry.text[start:reach]):
                matched = key
                yield Match(entry, text)


def candidates(index: TimelineIndex, terms: Iterable[str]) -> list[int]:
    """The passages, in order, in which a string with all these terms may begin."""
    near_each_term = []
    for term in terms:
        holders = {posting >> LENGTH_BITS for found in index.postings(term).values() for posting in found}
        if not holders:
            return []
        holders |= {position - 1 for position in holders if position}  # it may begin in the passage before
        near_each_term.append(holders)
    if not near_each_term:
        return list(range(index.corpus.passages))
    return sorted(set.intersection(*near_each_term))
