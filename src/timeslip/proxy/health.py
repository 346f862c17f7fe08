"""Whether the store is failing, told without waiting for a writer, or for a server to come back."""

import asyncio
from typing import Protocol, runtime_checkable

from timeslip.errors import StoreError
from timeslip.timeline.forest import Forest

_SERVER_SECONDS = 2.0
_FILE_SECONDS = 0.05


@runtime_checkable
class _Server(Protocol):
    def ping(self) -> None: ...


class Health:
    """One check runs at a time, and all who ask meanwhile share it, since asking needs no token."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._check: asyncio.Task[bool] | None = None

    async def is_failing(self) -> bool:
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(asyncio.to_thread(self._fails))
        check = self._check
        if isinstance(self._forest.database, _Server):  # no writer holds up a ping, so silence is a failure
            await asyncio.wait([check], timeout=_SERVER_SECONDS)
            return not check.done() or check.result()
        await asyncio.wait([check], timeout=_FILE_SECONDS)  # a file that is slow to answer is busy with a write
        return check.done() and check.result()

    def _fails(self) -> bool:
        database = self._forest.database
        try:
            if isinstance(database, _Server):
                database.ping()
            else:
                self._forest.refresh()
        except StoreError:
            return True
        return False
