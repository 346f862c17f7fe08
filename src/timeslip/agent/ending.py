"""Closing a run that failed. What the store refuses, as on a full disk, is kept until a run goes on from there."""

import threading
from collections.abc import Callable
from contextlib import suppress

from timeslip.agent.asker import Asker
from timeslip.core import wording
from timeslip.core.entries import Stop
from timeslip.core.message import Text
from timeslip.errors import HeadMoved, NotFound, StoreError
from timeslip.formats import compose
from timeslip.timeline import names
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head

_owed: dict[str, tuple[Head, Callable[[], None]]] = {}  # by run: where it stopped, and what writes its end
_settling = threading.Lock()


def close(asker: Asker, stop: Stop, error: str | None) -> None:
    run = asker.run

    def write() -> None:
        """One commit: the results that are not on disk yet, and the run's last entry."""
        with suppress(HeadMoved), run.head.writing():  # it is written all the same, and the first error says more
            for store in asker.unstored:
                store()
            if stop == "cancelled" and (seen := "".join(asker.streamed).strip()):
                run.head.append(compose(asker.model.format, "assistant", Text(seen + wording.PARTIAL)))
            run.close(stop, error)

    try:
        write()
    except StoreError:
        _owed[run.id] = run.head, write
        names.give_up_lease(run.id)


def settle(forest: Forest, parent_id: str | None, timeline: str | None) -> None:
    """Write the end of the run that is to be followed, if it is owed. Raises `StoreError` if it is still refused."""
    with _settling:
        for run_id, (head, write) in list(_owed.items()):
            is_followed = run_id == parent_id or (timeline is not None and timeline == head.name)
            if is_followed and head.forest.database.identity == forest.database.identity:
                head.observer = None  # its event loop may have closed
                head.forest = forest  # the store may have been closed, and opened again
                with suppress(NotFound):  # its conversation has been deleted
                    write()
                del _owed[run_id]
