"""A call to an agent: it starts when it is first awaited or iterated, happens once, and is closed however it ends."""

import asyncio
import contextvars
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from timeslip.agent.asker import Asker
from timeslip.agent.events import Event, RunResult
from timeslip.core import wording
from timeslip.core.entries import Stop
from timeslip.core.message import Text
from timeslip.errors import HeadMoved, InvalidInput, NotFound, StoreError
from timeslip.formats import compose
from timeslip.state import in_event_loop, is_in_a_tool_of
from timeslip.timeline import names
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head

Work = Callable[["Run"], Awaitable[RunResult]]
LONGEST_WAIT = 60  # seconds, for another run to end
POLL = 0.02
_GRACE = 2  # seconds for which a caller who has left waits for a tool that has started

_under_way: dict[str, "asyncio.Task[None]"] = {}  # by run, which also keeps a task alive once its caller has gone
_owed: dict[str, tuple[Head, Callable[[], None]]] = {}  # by run: where it stopped, and what writes its end
_settling = threading.Lock()


async def ended(run_id: str | None) -> None:
    """Wait for a run of this process that is still finishing a tool, so as to go on from its result."""
    if run_id in _under_way and is_in_a_tool_of(run_id):
        raise InvalidInput('a tool cannot follow its own run, which waits for it: use as_tool(context="fork")')
    deadline = time.monotonic() + LONGEST_WAIT
    while run_id in _under_way:
        if time.monotonic() > deadline:
            raise HeadMoved(f"the run {run_id} is still going after {LONGEST_WAIT} s, so nothing was stored")
        await asyncio.sleep(POLL)


def close_failed(asker: Asker, stop: Stop, error: str | None) -> None:
    """What the store refuses, as on a full disk, is kept until a run goes on from there."""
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


class Run:
    """`await run.collect()` gives the result; `async for event in run` gives everything on the way to it.

    A failure raises a `TimeslipError`, and a cancellation the usual `CancelledError`; both carry `run_id`. The work is
    done in a task of its own, so that a tool which has started runs to its end, and is recorded, whoever has left.
    """

    def __init__(self, run_id: str, work: Work, on_leaving: Callable[[], None]) -> None:
        self.run_id = run_id
        self._work = work
        self._on_leaving = on_leaving
        self._task: asyncio.Task[None] | None = None
        self._stored = False  # whether the run has begun in the store, and so will have its entry
        self._events: list[Event] = []
        self._outcome: RunResult | BaseException | None = None
        self._changed = asyncio.Event()

    def __await__(self) -> Generator[Any, None, RunResult]:
        return self.collect().__await__()

    async def collect(self) -> RunResult:
        mine = self._start()
        while self._outcome is None:
            await self._change(mine)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _wait(self) -> RunResult:
        """`collect`, for code that is not async."""
        if in_event_loop():  # as in a notebook: this thread cannot start a second loop
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(contextvars.copy_context().run, self._wait).result()
        try:
            return asyncio.run(self.collect())
        except KeyboardInterrupt as interrupt:
            self._mark(interrupt)
            raise

    def __aiter__(self) -> AsyncIterator[Event]:
        """Leaving the loop early cancels the run."""
        events = self._iterate()
        if self._task is None:
            weakref.finalize(events, self._leave).atexit = False  # at the `break`; the generator's clean-up is later
        return events

    async def _iterate(self) -> AsyncIterator[Event]:
        mine, seen = self._start(), 0
        try:
            while self._outcome is None or seen < len(self._events):
                if seen < len(self._events):
                    seen += 1
                    yield self._events[seen - 1]
                else:
                    await self._change(mine)
        except GeneratorExit:
            if mine:
                await self._stop()
            raise
        yield await self.collect()

    def _start(self) -> bool:
        """False if someone else has. Only whoever starts a run cancels it by leaving."""
        if self._task is not None:
            return False
        self._task = _under_way[self.run_id] = asyncio.create_task(self._perform())
        self._task.add_done_callback(self._finished)
        return True

    async def _perform(self) -> None:
        try:
            self._outcome = await self._work(self)
        except BaseException as error:
            self._outcome = error

    def _finished(self, _: object) -> None:
        del _under_way[self.run_id]
        if self._outcome is None:  # it was cancelled before its first step
            self._outcome = asyncio.CancelledError()
        self._wake()

    async def _change(self, mine: bool) -> None:
        try:
            await self._changed.wait()
        except asyncio.CancelledError as error:
            if mine:
                with suppress(asyncio.CancelledError):  # some servers cancel again at every await
                    await self._stop()
            self._mark(error)
            raise

    def _leave(self) -> None:
        if self._task and not self._task.done() and not self._task.cancelling():
            self._on_leaving()
            self._task.cancel()

    async def _stop(self) -> None:
        assert self._task
        self._leave()
        await asyncio.wait([self._task], timeout=_GRACE)

    def _mark(self, error: BaseException) -> None:
        vars(error).update(run_id=self.run_id if self._stored else None, usage=None, cost=None)
        if isinstance(self._outcome, BaseException):  # unless it is still finishing a tool
            vars(error).update(vars(self._outcome))

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._wake()

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
