"""A call to an agent: it starts when it is first awaited or iterated, and happens once."""

import asyncio
import contextvars
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from timeslip.agent.events import Event, RunResult

Work = Callable[[Callable[[Event], None]], Awaitable[RunResult]]


class Run:
    """`await run.collect()` gives the result; `async for event in run` gives everything on the way to it.

    A failure raises a `TimeslipError`, and a cancellation the usual `CancelledError`; both carry `run_id`.
    """

    def __init__(self, run_id: str, work: Work, on_leaving: Callable[[], None]) -> None:
        self.run_id = run_id
        self._work: Work | None = work
        self._on_leaving = on_leaving
        self._events: list[Event] = []
        self._outcome: RunResult | BaseException | None = None
        self._changed = asyncio.Event()

    def __await__(self) -> Generator[Any, None, RunResult]:
        return self.collect().__await__()

    async def collect(self) -> RunResult:
        await self._perform()
        while self._outcome is None:  # another task is performing it
            await self._changed.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _wait(self) -> RunResult:
        """`collect`, for code that is not async."""
        if asyncio._get_running_loop() is not None:  # as in a notebook: this thread cannot start a second loop
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(contextvars.copy_context().run, self._wait).result()
        try:
            return asyncio.run(self.collect())
        except KeyboardInterrupt as interrupt:
            interrupt.run_id = getattr(self._outcome, "run_id", None)  # type: ignore[attr-defined]
            raise

    def __aiter__(self) -> AsyncIterator[Event]:
        """Leaving the loop early cancels the run."""
        events = self._iterate()
        if self._work:
            weakref.finalize(events, self._on_leaving)  # at the `break`; the generator's own clean-up comes later
        return events

    async def _iterate(self) -> AsyncIterator[Event]:
        task = asyncio.create_task(self._perform()) if self._work else None
        seen = 0
        try:
            while self._outcome is None or seen < len(self._events):
                if seen < len(self._events):
                    seen += 1
                    yield self._events[seen - 1]
                else:
                    await self._changed.wait()
        except asyncio.CancelledError as error:
            await _stop(task)
            error.run_id = getattr(self._outcome, "run_id", None)  # type: ignore[attr-defined]
            raise
        finally:
            await _stop(task)
        yield await self.collect()

    async def _perform(self) -> None:
        work, self._work = self._work, None
        if work is not None:
            try:
                self._outcome = await work(self._emit)
            except BaseException as error:
                self._outcome = error
            self._wake()

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        self._wake()

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


async def _stop(task: "asyncio.Task[None] | None") -> None:
    if task and task.cancel():
        with suppress(asyncio.CancelledError):
            await task
