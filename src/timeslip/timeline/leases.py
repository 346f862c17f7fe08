"""One run at a time on a named timeline, across processes.

A lease names the run that holds it. It ends when that run's last entry is written, so releasing it costs no commit. If
its process dies it ends at once, as seen from the same machine, and otherwise when it is no longer renewed. So too if
the store refused that entry, except that its own process knows at once.
"""

import json
import os
import socket
import time

from timeslip.database.tree import lease_key
from timeslip.timeline.forest import Forest

SECONDS = 30

_given_up: set[str] = set()  # runs of this process that ended with no last entry


def take(forest: Forest, name: str, run_id: str) -> bool:
    """Take or renew the lease. False if another run holds it. It joins the caller's transaction."""
    with forest.transaction(f"name {name}"):
        if holder(forest, name) not in (None, run_id):
            return False
        lease = [run_id, time.time() + SECONDS, _machine(), os.getpid()]
        forest.tree.put_setting(lease_key(name), json.dumps(lease).encode())
        return True


def give_up(run_id: str) -> None:
    """It writes nothing, so it works on a full disk."""
    _given_up.add(run_id)


def is_unsettled(forest: Forest, name: str) -> bool:
    """Whether this process still has to store the end of the run that had the timeline."""
    if not _given_up or not (held := forest.tree.setting(lease_key(name))):
        return False
    run_id = json.loads(held)[0]
    return run_id in _given_up and not forest.tree.many([run_id])


def holder(forest: Forest, name: str) -> str | None:
    """The id of the run that has the timeline now."""
    if not (held := forest.tree.setting(lease_key(name))):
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
