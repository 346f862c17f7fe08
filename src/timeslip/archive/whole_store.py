"""Reading and searching every conversation in a store, while others may be deleting some."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from operator import attrgetter

from timeslip.archive.scopes import live_head
from timeslip.archive.search import Passage, Search
from timeslip.core.entries import Entry
from timeslip.errors import NotFound
from timeslip.timeline.forest import Forest, T, unless_deleted


@dataclass(frozen=True)
class Hit:
    head: str  # the end of the timeline that was searched
    passage: Passage


@dataclass(frozen=True)
class _Match:
    """A passage that is known only from the index. Few are ever read."""

    order: tuple[int, int]
    head: Entry
    search: Search
    position: int

    def read(self, _conversation: int) -> Hit:
        return Hit(self.head.id, self.search.passage(self.position))


def each_conversation(
    forest: Forest, read: Callable[[int], T | None], *, skip: int = 0, among: list[int] | None = None
) -> Iterator[T]:
    """What `read` makes of each, newest first, where that is anything. The `skip` newest are not read."""
    if among is None:
        among = forest.tree.conversations()
    for conversation in among[skip:]:
        if (found := unless_deleted(forest.tree, conversation, read)) is not None:
            yield found


def search(forest: Forest, query: str, limit: int, among: list[int] | None = None, since: float = 0) -> list[Hit]:
    """On the live branch of each conversation, or of each of `among`, in what was said from the time `since`."""

    def matches(conversation: int) -> list[_Match]:
        head = live_head(forest, conversation)
        if head.time < since:
            return []
        older = 0
        if since:
            older = bisect_left(range(1, head.number + 1), since, key=lambda n: forest.tree.message(head, n).time)
        return _matches(head, Search(forest, head, query, after=older or None), limit)

    def best(found: list[_Match]) -> list[Hit]:
        """A fork or a hand-over has copies of its source's messages, with their times."""
        hits: dict[tuple[float, int, str], Hit] = {}
        for hit in _best_first(forest, found):
            hits.setdefault((hit.passage.time, hit.passage.message, hit.passage.text), hit)
            if len(hits) == limit:
                break
        return list(hits.values())

    found: list[_Match] = []
    for more in each_conversation(forest, matches, among=among):
        found += more
        unbeatable = [match for match in found if match.order == (0, 0)]  # by any in an older conversation
        if len(unbeatable) >= limit and len(best(unbeatable)) == limit:
            break
    return best(found)


def best_of_each(forest: Forest, query: str) -> list[Hit]:
    """One hit for each conversation that has any, from whichever branch has the best."""

    def best(conversation: int) -> list[_Match]:
        heads = [forest.tree.get(leaf.id) for leaf in reversed(forest.tree.leaves(conversation))]
        matches = [match for head in heads for match in _matches(head, Search(forest, head, query), 1)]
        return sorted(matches, key=attrgetter("order"))[:1]

    return list(_best_first(forest, chain.from_iterable(each_conversation(forest, best))))


def _matches(head: Entry, found: Search, limit: int) -> list[_Match]:
    best = islice(found.positions(), limit)
    return [_Match((found.lacking(position), rank), head, found, position) for rank, position in enumerate(best)]


def _best_first(forest: Forest, matches: Iterable[_Match]) -> Iterator[Hit]:
    """Scores from two timelines cannot be compared, so passages with more of the query come first, then newer ones."""
    for match in sorted(matches, key=attrgetter("order")):
        with suppress(NotFound):  # one of its branches has just been deleted
            if hit := unless_deleted(forest.tree, match.head.conversation, match.read):
                yield hit
