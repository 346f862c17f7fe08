"""Plain Python functions as tools."""

import asyncio
import inspect
import logging
import re
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

from timeslip.agent.concurrency import to_its_end
from timeslip.agent.tool_results import outcome_of
from timeslip.core import wording
from timeslip.core.credentials import masked
from timeslip.core.message import Call, ToolSpec
from timeslip.errors import InvalidInput, NotFound
from timeslip.turn.specs import checked_arguments
from timeslip.turn.tools import Outcome, failure

log = logging.getLogger("timeslip.agent")
_is_timed = ContextVar("is_timed", default=False)


def _log_failure(call: Call, error: BaseException) -> None:
    """As text, since a handler that was given the exception would print its credentials."""
    level = logging.INFO if isinstance(error, InvalidInput | NotFound) else logging.WARNING  # INFO: a model's mistake
    log.log(level, "the tool %s failed:\n%s", call.name, masked("".join(traceback.format_exception(error)).rstrip()))


class Tool:
    """A function, with a schema from its signature and a description from its docstring.

    A tool of another kind replaces `spec`, `is_async` and `run`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        import pydantic

        inner = getattr(function, "func", function)  # a `functools.partial` has no name of its own
        name = getattr(inner, "__name__", type(inner).__name__)
        if not callable(function) or not re.fullmatch(r"\w{1,64}", name, re.ASCII):
            raise InvalidInput(f"a tool is a function with a name of letters, digits and _, not {function!r:.60}")
        self.function = function
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)
        try:
            fields: dict[str, Any] = {}
            for p in inspect.signature(function, eval_str=True).parameters.values():
                if p.name in getattr(function, "keywords", {}):  # a `functools.partial` has bound it
                    continue
                if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                    raise TypeError("a model can only pass arguments by name")
                # Under aliases, so that a parameter may be called `schema`, `json` or anything else that pydantic uses.
                field = pydantic.Field(... if p.default is p.empty else p.default, alias=p.name)
                fields[f"field_{p.name}"] = (Any if p.annotation is p.empty else p.annotation, field)
            self._arguments = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
            raise InvalidInput(f"{name} cannot be a tool: {str(error).splitlines()[0]}") from error
        for described in (schema, *schema["properties"].values()):
            described.pop("title", None)  # they only repeat the names, at a cost in every request
        self.spec = ToolSpec(name, inspect.getdoc(inner) or "", schema)

    async def run_within(self, call: Call, seconds: float | None) -> Outcome:
        """After `seconds` an async tool is cancelled. A plain one cannot be, and is left to its thread."""
        _is_timed.set(seconds is not None)
        try:
            async with asyncio.timeout(seconds):
                return await self.run(call)
        except TimeoutError:
            return Outcome(f"{wording.INTERRUPTED} TimeoutError: no result in {seconds} s", error=True)

    async def run(self, call: Call) -> Outcome:
        """Whatever goes wrong is told to the model in a line, so that it can try again."""
        try:
            checked = checked_arguments(call, self._arguments)
        except InvalidInput as error:
            return failure(error)
        arguments = {name.removeprefix("field_"): value for name, value in checked.items()}
        try:
            value = self.function(**arguments) if self.is_async else await self._in_thread(arguments)
            if inspect.isawaitable(value):
                value = await value
            if inspect.isasyncgen(value):
                value = [item async for item in value]
            return outcome_of(value)
        except (Exception, SystemExit) as error:
            _log_failure(call, error)
            return failure(f"{type(error).__name__}: {error}")

    async def _in_thread(self, arguments: dict[str, Any]) -> Any:
        def run() -> Any:
            try:
                return self.function(**arguments)
            except StopIteration as error:  # a future cannot hold this one, and would never finish
                raise RuntimeError("StopIteration") from error

        thread = ThreadPoolExecutor(1)  # its own: a shared pool would make one customer wait for another's tool
        try:
            running = asyncio.wrap_future(thread.submit(copy_context().run, run))
            return await to_its_end(running, patience=0 if _is_timed.get() else None)
        finally:
            thread.shutdown(wait=False)
