"""Searching every conversation in a store."""

from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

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
    ranked = []
    for _, key in forest.tree.conversations():
        head = forest.tree.at_key(key)
        for rank, passage in enumerate(islice(Search(forest, head, query), each or limit)):
            lacking = len(wanted.difference(terms(passage.text)))
            ranked.append(((lacking, rank), Hit(head.id, passage)))
    return [hit for _, hit in sorted(ranked, key=itemgetter(0))[:limit]]
