"""Naming a branch, and the lease that lets one run at a time use a name, across processes.

A lease ends when its run's last entry is written, so releasing it costs no commit. If its process dies it ends at
once, as seen from the same machine, and otherwise when it is no longer renewed. So too if the store refused that
entry, except that its own process knows at once.
"""

import json
import os
import socket
import time

from timeslip.core.entries import Entry
from timeslip.database.tree import lease_key
from timeslip.errors import HeadMoved, InvalidInput
from timeslip.timeline.forest import Forest

LEASE_SECONDS = 30

_given_up: set[str] = set()  # runs of this process that ended with no last entry


def require_free(forest: Forest, name: str) -> None:
    if run_id := lease_holder(forest, name):
        raise HeadMoved(f"the run {run_id} is under way on {name!r}, so nothing was changed")
    if is_unsettled(forest, name):
        raise HeadMoved(f"a run on {name!r} could not store its results: run the agent there first, which stores them")


def clear_ended_lease(forest: Forest, name: str) -> None:
    """A lease ends with its run's last entry, so it would be held again if that entry were deleted."""
    if lease_holder(forest, name) is None and not is_a_bookmark(forest, name):
        forest.tree.settings.drop(lease_key(name))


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
        if old is None:
            forest.tree.settings.put(lease_key(name), b"")
        clear_ended_lease(forest, name)
        forest.tree.move(name, old, entry)


def bring_in(forest: Forest, entry: Entry, name: str, *, bookmark: bool) -> bool:
    """Give an imported name, inside a transaction. One that is in use only moves forwards: False if it is another's."""
    tree, old = forest.tree, forest.tree.named(name)
    if old and not tree.holds(entry, old):
        return tree.holds(old, entry)
    if bookmark and old is None:
        tree.settings.put(lease_key(name), b"")
    tree.move(name, old, entry)
    return True


def is_a_bookmark(forest: Forest, name: str) -> bool:
    """A name that was given afterwards has an empty lease, until a run takes it."""
    return forest.tree.settings.get(lease_key(name)) == b""


def take_lease(forest: Forest, name: str, run_id: str) -> bool:
    """Take or renew the lease. False if another run holds it. It joins the caller's transaction."""
    with forest.transaction(f"name {name}"):
        if lease_holder(forest, name) not in (None, run_id):
            return False
        lease = [run_id, time.time() + LEASE_SECONDS, _machine(), os.getpid()]
        forest.tree.settings.put(lease_key(name), json.dumps(lease).encode())
        return True


def give_up_lease(run_id: str) -> None:
    """It writes nothing, so it works on a full disk."""
    _given_up.add(run_id)


def is_unsettled(forest: Forest, name: str) -> bool:
    """Whether this process still has to store the end of the run that had the timeline."""
    if not _given_up or not (held := forest.tree.settings.get(lease_key(name))):
        return False
    run_id = json.loads(held)[0]
    return run_id in _given_up and not forest.tree.many([run_id])


def lease_holder(forest: Forest, name: str) -> str | None:
    """The id of the run that has the timeline now."""
    if not (held := forest.tree.settings.get(lease_key(name))):
        return None
    run_id, until, host, process = json.loads(held)
    if until < time.time() or run_id in _given_up or forest.tree.many([run_id]) or _has_died(host, process):
        return None
    return str(run_id)


def _machine() -> str:
    """Containers may share a host name and not see each other's processes, so Linux's name for that view is added."""
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _has_died(host: str, process: int) -> bool:
    if host != _machine() or os.name != "posix":
        return False
    try:
        os.kill(process, 0)  # no signal is sent
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
