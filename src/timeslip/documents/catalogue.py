"""Documents as pages, ranked by how well they match a question."""

import heapq
import os
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import TypeVar

from timeslip.core.text import one_line
from timeslip.core.tokens import estimate
from timeslip.documents import wording
from timeslip.documents.files import STDIN, Document
from timeslip.errors import NotFound
from timeslip.search import ranking
from timeslip.search.analysis import query_terms, terms

_CANDIDATES = 30
_LISTED = 8
_AROUND = 40  # characters
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Slice:
    document: Document
    start: int
    end: int

    @property
    def path(self) -> str:
        return self.document.path

    @property
    def text(self) -> str:
        return self.document.text[self.start : self.end]

    @property
    def place(self) -> str:
        return self.document.content.place(self.start)


@dataclass(frozen=True)
class Page(Slice):
    number: int
    heading: str  # as the model sees it, with its file's short name


@dataclass(frozen=True)
class RankedPassage:
    slice: Slice
    score: float
    coverage: float  # the share of the question's words that it holds, with rare words counting for more


class Catalogue:
    """The documents of one `Library`, as a model meets them: by short names, in pages, and ranked for a query.

    It ranks as recall does, over the passages of all the documents at once. It holds their text and never opens a
    file, so nothing that a model asks of it can reach beyond them.
    """

    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = documents
        self.names = _short_names(documents)
        self._by_name = {document.path: document for document in documents}
        self._by_name |= {name: document for document, name in self.names.items()}
        self._titles = [Counter(terms(os.path.splitext(name)[0])) for name in self.names.values()]
        # A passage's position counts through all the documents.
        self._firsts = list(accumulate((len(d.index.spans) for d in documents), initial=0))
        self._corpus = ranking.Corpus(self._firsts[-1], sum(span[2] for d in documents for span in d.index.spans))
        # Bounded, since an agent may go on searching for as long as its process lives.
        self._postings = lru_cache(64)(self._gather)
        self.pages = lru_cache(64)(self._paginate)

    def _gather(self, term: str) -> ranking.Postings:
        postings = defaultdict(list)
        for document, title, first in zip(self.documents, self._titles, self._firsts, strict=False):
            spans, counts = document.index.spans, document.index.counts(term)
            holders: Iterable[int] = counts
            if term in title:  # a file's name counts as part of each of its passages
                holders = range(len(spans))
            for number in holders:
                posting = (first + number) << ranking.LENGTH_BITS | ranking.length_code(spans[number][2])
                postings[ranking.level(counts.get(number, 0) + title[term])].append(posting)
        return dict(postings)

    def _passage(self, position: int) -> Slice:
        number = bisect_right(self._firsts, position) - 1
        start, end, _ = self.documents[number].index.spans[position - self._firsts[number]]
        return Slice(self.documents[number], start, end)

    def weights(self, question: str) -> dict[str, float]:
        """How much each of the question's terms tells one page from another."""
        return {term: ranking.rarity(self._postings(term), self._corpus) for term in query_terms(question)}

    def rank(self, question: str) -> list[RankedPassage]:
        """The most promising passages, best first."""
        weights = self.weights(question)
        scores = ranking.scores((self._postings(term) for term in weights), self._corpus)
        matches = []
        for position in heapq.nlargest(_CANDIDATES, scores, key=scores.__getitem__):
            passage = self._passage(position)
            held = set(terms(f"{self.names[passage.document]} {passage.text}"))
            coverage = sum(weight for term, weight in weights.items() if term in held) / sum(weights.values())
            matches.append(RankedPassage(passage, scores[position] * coverage, coverage))
        return sorted(matches, key=lambda match: -match.score)

    def all_if_few(self, most: int) -> list[Slice]:
        """Every passage, or none if there are more than `most`."""
        if self._corpus.passages > most:
            return []
        return [self._passage(position) for position in range(self._corpus.passages)]

    def listing(self, query: str, page_tokens: int, *, previews: bool) -> str:
        lines: dict[str, str] = {}
        for match in self.rank(query):
            line = page = self._page_at(match.slice.document, match.slice.start, page_tokens)
            if previews and (preview := one_line(match.slice.text, 100)):
                line += f": {preview}"
            lines.setdefault(page, line)
            if len(lines) == _LISTED:
                break
        return "\n".join(lines.values()) or wording.no_pages(list(self.names.values()))

    def files(self, page_tokens: int) -> list[str]:
        return [wording.file(name, len(self._paginate(document, page_tokens))) for document, name in self.names.items()]

    def holding(self, text: str, page_tokens: int) -> list[str]:
        """A line for each page that has exactly this text, wherever its lines were wrapped."""
        pattern, lines = re.compile(r"\s+".join(map(re.escape, text.split()))), {}
        for document in self.documents:
            for match in pattern.finditer(document.text):
                if (page := self._page_at(document, match.start(), page_tokens)) not in lines:
                    around = document.text[max(0, match.start() - _AROUND) : match.end() + _AROUND]
                    lines[page] = f"{page}: {one_line(around, 200)}"
        return list(lines.values())

    def _page_at(self, document: Document, place: int, page_tokens: int) -> str:
        pages = self.pages(document, page_tokens)
        return pages[bisect_right(pages, place, key=lambda page: page.start) - 1].heading

    def page(self, name: str, number: int, page_tokens: int) -> Page:
        """A name is only ever looked up among the documents, so no name can lead to any other file."""
        document = self._by_name.get(os.path.normpath(name)) or self._by_name.get(name)
        if document is None:
            raise NotFound(f"{name!r} is not one of the files: search for one")
        pages = self.pages(document, page_tokens)
        if not 1 <= number <= len(pages):
            raise NotFound(f"{name} has pages 1 to {len(pages)}")
        return pages[number - 1]

    def _paginate(self, document: Document, page_tokens: int) -> list[Page]:
        """Whole passages, as many to a page as fit."""
        passages = (Slice(document, start, end) for start, end, _ in document.index.spans)
        groups = list(packed(passages, lambda passage: estimate(passage.text), page_tokens))
        breaks = [group[0].start for group in groups[1:]]
        pages = []
        for number, (start, end) in enumerate(pairwise([0, *breaks, len(document.text)]), 1):
            pages.append(Page(document, start, end, number, wording.listed(self.names[document], number, len(groups))))
        return pages


def _short_names(documents: Sequence[Document]) -> dict[Document, str]:
    """What the model calls each file: its path from the folder that all of them share."""
    names = {document: document.path for document in documents}
    if files := [document for document in documents if document.path != STDIN]:
        shared = os.path.commonpath([os.path.dirname(os.path.abspath(file.path)) for file in files])
        names |= {file: os.path.relpath(file.path, shared) for file in files}
    return names


def packed(items: Iterable[_Item], size_of: Callable[[_Item], int], room: int) -> Iterator[list[_Item]]:
    """The items in order, as many to a group as fit, and at least one. No items make one empty group."""
    group: list[_Item] = []
    used = 0
    for item in items:
        size = size_of(item)
        if group and used + size > room:
            yield group
            group, used = [], 0
        group.append(item)
        used += size
    yield group
