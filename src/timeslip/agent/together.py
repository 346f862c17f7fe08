"""Asking for several notes side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from timeslip.agent.waiting import stop_if_cancelled

T = TypeVar("T")
# A job is given what to call once its reply has begun, which it passes to `Asker.note`.
Job = Callable[[Callable[[], None]], Awaitable[T]]


async def together(jobs: Sequence[Job[T]], parallel: int, *, warm: bool) -> list[T | BaseException]:
    """Each job's result or error, in order. One failure stops no other job.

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
    return await asyncio.gather(*running, return_exceptions=True)
