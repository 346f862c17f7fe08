"""Work that must not be cut short by a cancellation: a commit, or a tool that has started."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


async def to_its_end(future: "asyncio.Future[T]", *, patience: float | None = None) -> T:
    """A cancellation meanwhile is put off until the next `stop_if_cancelled`, or passed on after `patience` seconds."""
    task = asyncio.current_task()
    while not future.done():
        if patience is not None and task and task.cancelling():
            future.get_loop().call_later(patience, future.cancel)
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    return future.result()


async def off_loop(function: Callable[..., T], *arguments: Any, on: Executor | None = None) -> T:
    """In a thread, since the store may be locked by another process."""
    work = partial(contextvars.copy_context().run, function, *arguments)
    return await to_its_end(asyncio.get_running_loop().run_in_executor(on, work))


def stop_if_cancelled() -> None:
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
