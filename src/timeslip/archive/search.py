"""Searching and paging through one timeline's text."""

import hashlib
import re
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

from cachetools import LRUCache, cached

from timeslip.archive.phrases import Phrase
from timeslip.core.entries import WHOLE, Entry, TableWrite
from timeslip.core.items import Inserted
from timeslip.core.text import Span, pages
from timeslip.core.tokens import Counter
from timeslip.core.view import View
from timeslip.database.index import TimelineIndex
from timeslip.errors import InvalidInput, NotFound
from timeslip.policy.sources import bare
from timeslip.search.analysis import phrases, query_terms
from timeslip.search.ranking import LENGTH_BITS, Postings, Ranking
from timeslip.timeline.forest import Forest

LONGEST_QUERY = 10_000  # characters
_LARGEST_PAGE = 2_000
_CACHED_TEXTS = 1_024
_SHORTEST_PREFIX = 6
_HASH = re.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]+")


@dataclass(frozen=True)
class Passage:
    """A piece of a message, a note or an overwritten table row, word for word."""

    text: str
    entry_id: str
    in_view: bool
    message: int  # its message's number; for a note or a row, that of the message before it
    speaker: str  # "system", "user", "assistant", "tool", "note" or "table"
    time: float
    later: int | None  # the number of the last message that matches as well, if that is a later one


@dataclass(frozen=True)
class Page:
    text: str
    page: int
    pages: int


@dataclass(frozen=True)
class RowValue:
    value: Any  # None where the row was deleted
    message: int  # the number of the last message before the write
    entry_id: str
    time: float


class Search:
    """The passages that match a query, between two messages. Iterating reads them, best first.

    `asker` is the message that the query comes from: it matches, but it is no later word on the subject.
    """

    def __init__(
        self,
        forest: Forest,
        head: Entry,
        query: str,
        *,
        before: int | None = None,
        after: int | None = None,
        asker: Entry | None = None,
    ) -> None:
        if not isinstance(query, str):
            raise InvalidInput(f"a query is a string, not {type(query).__name__}")
        if len(query) > LONGEST_QUERY:
            raise InvalidInput(
                f"the query has {len(query):,} characters, over the limit of {LONGEST_QUERY:,}: shorten it"
            )
        self._forest, self._tree, self._head = forest, forest.tree, head
        self._entry_at = cache(forest.tree.at_key)
        self._index = TimelineIndex(forest.database, head.conversation, forest.tree.lineage(head))
        self._asker = self._index.positions(asker) if asker else range(0)
        self._ranking = Ranking({term: self._postings(term) for term in query_terms(query)}, self._index.corpus)
        self._latest: dict[tuple[str, ...], int] = {}
        self._stops: dict[int, int] = {}  # where a passage with a phrase ends, since that may run on into the next

        self._matches: Collection[int] = self._ranking.scores
        self._exact: set[int] = set()
        self.inexact = False  # a quoted phrase was found nowhere, so its words were used instead
        if quoted := phrases(query):
            self._exact = set.intersection(*map(self._holding, quoted))
            # A phrase is a demand, unless it is part of a question, which may only be naming a title, or misquoting it.
            if query.rstrip().endswith(("?", "？", "؟")):
                self._matches, self.inexact = self._exact.union(self._matches), not self._exact
            else:
                self._matches = self._exact
        self._all_matches = self._matches
        if before is not None or after is not None:
            window = self._window(before, after)
            self._matches = {position for position in self._matches if position in window}

    def _postings(self, term: str) -> Postings:
        """A hash may be given by its start, and a word that is nowhere may be in a language that we cannot stem."""
        found = self._index.postings(term)
        known = any(posting >> LENGTH_BITS not in self._asker for level in found.values() for posting in level)
        if len(term) < _SHORTEST_PREFIX or (known and not _HASH.fullmatch(term)):
            return found
        if term.isalpha():
            term = term[: max(_SHORTEST_PREFIX, len(term) - 2)]  # without what may be its ending
        return self._index.beginning_with(term)

    def _window(self, before: int | None, after: int | None) -> range:
        head = self._head
        start, stop = 0, self._index.corpus.passages
        for name, number in (("before", before), ("after", after)):
            if number is not None and (isinstance(number, bool) or not isinstance(number, int) or number < 0):
                raise InvalidInput(f"{name} is a message's number, not {number!r}")
        if before == 0 or (after and after > head.number):
            return range(0)
        if after:
            start = self._index.positions(self._tree.message(head, after)).stop
        if before and before <= head.number:
            stop = self._index.positions(self._tree.message(head, before)).start
        return range(start, stop)

    def _holding(self, phrase: str) -> set[int]:
        held = set()
        for match in Phrase(phrase).matches(self._forest, self._index):
            held.add(match.position)
            self._stops[match.position] = max(match.stop, self._stops.get(match.position, 0))
        return held

    def _later(self, position: int, entry: Entry) -> int | None:
        """The last message to hold every word of the query that this passage holds."""
        gains = self._ranking.gains
        held = tuple(term for term in gains if position in gains[term])
        if held not in self._latest:
            rarest, *others = sorted([self._all_matches, *(gains[term] for term in held)], key=len)
            newest_first = (p for p in sorted(rarest, reverse=True) if p not in self._asker)
            last = next((p for p in newest_first if all(p in other for other in others)), None)
            self._latest[held] = 0
            if last is not None:
                key, _, _ = self._index.place(last)
                self._latest[held] = self._tree.number_at(key)
        if self._latest[held] > entry.number:
            return self._latest[held]
        return None

    @cached_property
    def _view(self) -> View:
        return self._forest.point(self._head).view

    def __len__(self) -> int:
        return len(self._matches)

    def __iter__(self) -> Iterator[Passage]:
        return (self.passage(position, self._view) for position in self.positions())

    def positions(self) -> Iterator[int]:
        """Best first. This and `lacking` read no text."""
        groups = [self._matches]
        if self._exact:
            groups = [self._exact.intersection(self._matches), set(self._matches) - self._exact]
        return chain.from_iterable(map(self._ranking.ordered, groups))

    def lacking(self, position: int) -> int:
        """How many of the query's words the passage does not hold."""
        return sum(position not in holders for holders in self._ranking.gains.values())

    def passage(self, position: int, view: View | None = None) -> Passage:
        key, start, stop = self._index.place(position)
        entry, stop = self._entry_at(key), self._stops.get(position, stop)
        visible = view is not None and _in_view(view, entry, start, stop)
        later = self._later(position, entry)
        return Passage(entry.text[start:stop], entry.id, visible, entry.number, entry.speaker, entry.time, later)


def row_history(forest: Forest, head: Entry, row: str) -> list[RowValue]:
    writes = ((entry, entry.body_as(TableWrite).rows) for entry in forest.tree.walk(head, kinds=["table"]))
    return [RowValue(rows[row], entry.number, entry.id, entry.time) for entry, rows in writes if row in rows]


def _in_view(view: View, entry: Entry, start: int, stop: int) -> bool:
    for item in view.items:
        if isinstance(item, Inserted) and any(excerpt.id == entry.id for excerpt in item.excerpts):
            lines = entry.text[start:stop].strip().splitlines()
            if all(bare(line) in item.text for line in lines):
                return True
        if item.id != entry.id:
            continue
        if isinstance(item, Inserted):
            if item.kind == "note":
                return True
        else:
            return item.look == WHOLE or entry.text[start:stop].strip() in item.text
    return False


def allowance(view: View) -> int:
    """The tokens in a page, and in one answer from the model's recall tool."""
    if view.setup.budget is None:
        return _LARGEST_PAGE
    return max(16, min(_LARGEST_PAGE, (view.setup.budget - view.overhead) // 4))


def read(entry: Entry, page: int, view: View) -> Page:
    text = entry.text
    spans, _ = _page_spans(text, allowance(view), view.count)
    if not isinstance(page, int) or not 1 <= page <= len(spans):
        raise NotFound(f"there is no page {page!r}: the pages run from 1 to {len(spans)}")
    start, end = spans[page - 1]
    return Page(text[start:end], page, len(spans))


def _pages_key(text: str, tokens: int, count: Counter) -> tuple[bytes, int, int]:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest(), tokens, id(count)  # it may not be hashable


@cached(LRUCache(_CACHED_TEXTS), key=_pages_key, lock=threading.Lock())
def _page_spans(text: str, tokens: int, count: Counter) -> tuple[tuple[Span, ...], Counter]:
    """What `pages` gives, cached so that a long message is cut up once, and not for each page.

    Only offsets are kept, under a digest of the text. So nothing here outlives a redaction, or goes stale after one.
    The counter is kept with them, so that no other gets its id.
    """
    return tuple(pages(text, tokens, count)), count
