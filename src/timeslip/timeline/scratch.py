"""A copy of one timeline, for trying things that are not worth keeping."""

from collections.abc import Iterator
from contextlib import contextmanager

from timeslip.timeline.store import Store, forest_of, open


@contextmanager
def scratch_copy(store: Store, id: str) -> Iterator[Store]:
    """A store in memory with the timeline that ends at `id`, under the same ids."""
    tree = forest_of(store).tree
    with open(":memory:") as scratch:
        copy, parent = forest_of(scratch), None
        with copy.transaction():
            for entry in tree.walk(tree.get(id)):
                parent = copy.add(entry, parent)
        yield scratch
