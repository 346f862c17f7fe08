"""Searching every conversation in a store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from timeslip.search.analysis import query_terms, terms
from timeslip.timeline.archive import Passage, Search
from timeslip.timeline.forest import Forest


@dataclass(frozen=True)
class Hit:
    head: str  # the newest entry of its conversation, whose timeline was searched
    passage: Passage


def search(forest: Forest, query: str, limit: int, *, each: int | None = None) -> list[Hit]:
    """Scores from two timelines cannot be compared, so passages with more of the query come first, then newer ones."""
    wanted = set(query_terms(query))

    def ranked() -> Iterator[tuple[int, int, Hit]]:
        for _, key in forest.tree.conversations():
            head = forest.tree.at_key(key)
            for rank, passage in enumerate(islice(Search(forest, head, query), each or limit)):
                yield -len(wanted.intersection(terms(passage.text))), rank, Hit(head.id, passage)

    return [hit for *_, hit in sorted(ranked(), key=lambda found: found[:2])[:limit]]
