"""Closing a run that failed. What the store refuses, as on a full disk, is kept until a run goes on from there."""

import threading
from contextlib import suppress
from dataclasses import dataclass

from timeslip.agent.asker import Asker
from timeslip.core import wording
from timeslip.core.entries import Stop
from timeslip.core.message import Text
from timeslip.errors import HeadMoved, NotFound, StoreError
from timeslip.formats import compose
from timeslip.timeline import names
from timeslip.timeline.forest import Forest


@dataclass(frozen=True)
class _Ending:
    asker: Asker
    stop: Stop
    error: str | None

    def write(self) -> None:
        """One commit: the results that are not on disk yet, and the run's last entry."""
        run = self.asker.run
        with suppress(HeadMoved), run.head.writing():  # it is written all the same, and the first error says more
            for store in self.asker.unstored:
                store()
            if self.stop == "cancelled" and (seen := "".join(self.asker.streamed).strip()):
                run.head.append(compose(self.asker.model.format, "assistant", Text(seen + wording.PARTIAL)))
            run.close(self.stop, self.error)


_owed: dict[str, _Ending] = {}  # by run
_settling = threading.Lock()


def close(asker: Asker, stop: Stop, error: str | None) -> None:
    ending = _Ending(asker, stop, error)
    try:
        ending.write()
    except StoreError:
        _owed[asker.run.id] = ending
        names.give_up_lease(asker.run.id)


def is_owed() -> bool:
    return bool(_owed)


def settle(forest: Forest, parent_id: str | None, timeline: str | None) -> None:
    """Write the end of the run that is to be followed, if it is owed. Raises `StoreError` if it is still refused."""
    with _settling:
        for run_id, ending in list(_owed.items()):
            head = ending.asker.run.head
            is_followed = run_id == parent_id or (timeline is not None and timeline == head.name)
            if is_followed and head.forest.database.identity == forest.database.identity:
                head.observer = None  # its event loop may have closed
                head.forest = forest  # the store may have been closed, and opened again
                with suppress(NotFound):  # its conversation has been deleted
                    ending.write()
                del _owed[run_id]
