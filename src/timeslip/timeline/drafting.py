"""A long write, such as an import: made in a draft while others go on writing, then stored all at once."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from timeslip.database.draft import Draft, Overtaken
from timeslip.timeline.forest import Forest

# With what the layers above need from `database/`, which they may not import.
__all__ = ["Draft", "Overtaken", "draft_of"]


@contextmanager
def draft_of(forest: Forest) -> Iterator[Draft]:
    with closing(Draft(forest.database)) as draft, draft.transaction(keep=False):
        yield draft
