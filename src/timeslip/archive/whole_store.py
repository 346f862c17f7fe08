"""Reading and searching every conversation in a store, while others may be deleting some."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from timeslip.archive.search import Passage, Search
from timeslip.core.entries import Entry
from timeslip.search.analysis import query_terms, terms
from timeslip.timeline.forest import Forest, T, unless_deleted


@dataclass(frozen=True)
class Hit:
    head: str  # the end of the timeline that was searched
    passage: Passage


def each_conversation(forest: Forest, read: Callable[[int], T | None], *, skip: int = 0) -> Iterator[T]:
    """What `read` makes of each, newest first, where that is anything. The `skip` newest are not read."""
    for conversation, _ in forest.tree.conversations()[skip:]:
        if (found := unless_deleted(forest.tree, conversation, read)) is not None:
            yield found


def search(forest: Forest, query: str, limit: int) -> list[Hit]:
    """On each conversation's newest branch."""

    def hits(conversation: int) -> list[Hit]:
        return _hits(forest, forest.tree.newest(conversation), query, limit)

    return _merged(query, each_conversation(forest, hits))[:limit]


def best_of_each(forest: Forest, query: str) -> list[Hit]:
    """One hit for each conversation that has any, from whichever branch has the best."""

    def best(conversation: int) -> list[Hit]:
        heads = [forest.tree.get(leaf.id) for leaf in reversed(forest.tree.leaves(conversation))]
        return _merged(query, (_hits(forest, head, query, 1) for head in heads))[:1]

    return _merged(query, each_conversation(forest, best))


def _hits(forest: Forest, head: Entry, query: str, limit: int) -> list[Hit]:
    return [Hit(head.id, passage) for passage in islice(Search(forest, head, query), limit)]


def _merged(query: str, timelines: Iterator[list[Hit]]) -> list[Hit]:
    """Scores from two timelines cannot be compared, so passages with more of the query come first, then newer ones."""
    wanted = set(query_terms(query))
    ranked = []
    for hits in timelines:
        for rank, hit in enumerate(hits):
            lacking = len(wanted.difference(terms(hit.passage.text)))
            ranked.append(((lacking, rank), hit))
    return [hit for _, hit in sorted(ranked, key=itemgetter(0))]
