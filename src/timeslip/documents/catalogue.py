"""Documents as pages, ranked by how well they match a question."""

import heapq
import os
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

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


@dataclass(frozen=True)
class Slice:
    document: Document
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.document.text[self.start : self.end]

    @property
    def place(self) -> str:
        return self.document.content.place(self.start)


@dataclass(frozen=True)
class RankedPage:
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
        self._names = _short_names(documents)
        self._by_name = {d.path: d for d in documents} | {name: d for d, name in self._names.items()}
        self._titles = [Counter(terms(os.path.splitext(name)[0])) for name in self._names.values()]
        # A passage's position counts through all the documents.
        self._firsts = list(accumulate((len(d.index.spans) for d in documents), initial=0))
        self._corpus = ranking.Corpus(self._firsts[-1], sum(span[2] for d in documents for span in d.index.spans))
        # Bounded, since an agent may go on searching for as long as its process lives.
        self._postings = lru_cache(64)(self._gather)
        self._pages = lru_cache(64)(_pages)

    def name(self, document: Document) -> str:
        """What the model calls a file: its path from the folder that all of them share."""
        return self._names[document]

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

    def rank(self, question: str) -> list[RankedPage]:
        """The most promising passages, best first."""
        weights = self.weights(question)
        scores = ranking.scores((self._postings(term) for term in weights), self._corpus)
        matches = []
        for position in heapq.nlargest(_CANDIDATES, scores, key=scores.__getitem__):
            passage = self._passage(position)
            held = set(terms(f"{self.name(passage.document)} {passage.text}"))
            coverage = sum(weight for term, weight in weights.items() if term in held) / sum(weights.values())
            matches.append(RankedPage(passage, scores[position] * coverage, coverage))
        return sorted(matches, key=lambda match: -match.score)

    def all_if_few(self, most: int) -> list[RankedPage]:
        """Every passage, or none if there are more than `most`."""
        if self._corpus.passages > most:
            return []
        return [RankedPage(self._passage(position), 0, 0) for position in range(self._corpus.passages)]

    def listing(self, query: str, page_tokens: int, *, previews: bool) -> str:
        lines: dict[str, str] = {}
        for match in self.rank(query):
            line = page = self._page_at(match.slice.document, match.slice.start, page_tokens)
            if previews and (preview := one_line(match.slice.text, 100)):
                line += f": {preview}"
            lines.setdefault(page, line)
            if len(lines) == _LISTED:
                break
        return "\n".join(lines.values()) or wording.no_pages(list(self._names.values()))

    def files(self, page_tokens: int) -> list[str]:
        return [wording.file(name, len(_pages(document, page_tokens))) for document, name in self._names.items()]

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
        pages = self._pages(document, page_tokens)
        return wording.listed(self.name(document), bisect_right(pages, place, key=lambda page: page.start), len(pages))

    def pages(self, name: str, page_tokens: int) -> list[Slice]:
        """A name is only ever looked up among the documents, so no name can lead to any other file."""
        document = self._by_name.get(os.path.normpath(name)) or self._by_name.get(name)
        if document is None:
            raise NotFound(f"{name!r} is not one of the files: search for one")
        return self._pages(document, page_tokens)


def _short_names(documents: Sequence[Document]) -> dict[Document, str]:
    names = {document: document.path for document in documents}
    if files := [document for document in documents if document.path != STDIN]:
        shared = os.path.commonpath([os.path.dirname(os.path.abspath(file.path)) for file in files])
        names |= {file: os.path.relpath(file.path, shared) for file in files}
    return names


def _pages(document: Document, page_tokens: int) -> list[Slice]:
    """Whole passages, as many to a page as fit."""
    starts, used = [0], 0
    for start, end, _ in document.index.spans:
        tokens = estimate(document.text[start:end])
        if used and used + tokens > page_tokens:
            starts.append(start)
            used = 0
        used += tokens
    return [Slice(document, *span) for span in zip(starts, [*starts[1:], len(document.text)], strict=True)]
