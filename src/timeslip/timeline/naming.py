"""Giving a name to a branch that is already there."""

from timeslip.core.entries import Entry
from timeslip.database.tree import lease_key
from timeslip.errors import HeadMoved, InvalidInput
from timeslip.timeline import leases
from timeslip.timeline.forest import Forest


def require_free(forest: Forest, name: str) -> None:
    if run_id := leases.holder(forest, name):
        raise HeadMoved(f"the run {run_id} is under way on {name!r}, so nothing was changed")
    if leases.is_unsettled(forest, name):
        raise HeadMoved(f"a run on {name!r} could not store its results: run the agent there first, which stores them")


def clear_ended_lease(forest: Forest, name: str) -> None:
    """A lease ends with its run's last entry, so it would be held again if that entry were deleted."""
    if leases.holder(forest, name) is None:
        forest.tree.drop_setting(lease_key(name))


def give(forest: Forest, entry: Entry, name: str, *, move: bool) -> None:
    """Raises `InvalidInput` if another head has the name, unless it may `move`, and `HeadMoved` if a run holds it."""
    with forest.transaction(f"name {name}"):
        forest.database.lock(entry.conversation)
        entry = forest.tree.get(entry.id)  # it may have been deleted while we waited
        old = forest.tree.named(name)
        if old and old.id == entry.id:
            return
        if old and not move:
            raise InvalidInput(f"the name {name!r} is taken by {old.id}: --move, or move=True, takes it from there")
        require_free(forest, name)
        clear_ended_lease(forest, name)
        forest.move_name(name, old, entry)
