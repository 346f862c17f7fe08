"""Running jobs in parallel, and work that a cancellation must not cut short: a commit, or a tool that has started."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

T = TypeVar("T")
# A job is given what to call once its reply has begun, which it passes to `Asker.note`.
Job = Callable[[Callable[[], None]], Awaitable[T]]


async def in_parallel(jobs: Sequence[Job[T]], parallel: int, *, warm: bool) -> list[T]:
    """Each job's result, in order. A failure stops no other job: the first is raised once all have ended.

    A provider's cache can be read only once a reply has begun, so with `warm` the others wait for the first one's.
    """
    stop_if_cancelled()
    places, begun = asyncio.Semaphore(parallel), asyncio.Event()

    async def run(job: Job[T], *, waits: bool) -> T:
        if waits:
            await begun.wait()
        async with places:
            try:
                return await job(begun.set)
            finally:
                begun.set()

    running = [run(job, waits=warm and place > 0) for place, job in enumerate(jobs)]
    outcomes = await asyncio.gather(*running, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return cast(list[T], outcomes)


async def to_its_end(future: "asyncio.Future[T]", *, patience: float | None = None) -> T:
    """A cancellation meanwhile is put off until the next `stop_if_cancelled`, or passed on after `patience` seconds."""
    task = asyncio.current_task()
    while not future.done():
        if patience is not None and task and task.cancelling():
            future.get_loop().call_later(patience, future.cancel)
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    return future.result()


async def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """In a thread, since the store may be locked by another process."""
    work = partial(contextvars.copy_context().run, function, *arguments)
    return await to_its_end(asyncio.get_running_loop().run_in_executor(None, work))


def stop_if_cancelled() -> None:
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
