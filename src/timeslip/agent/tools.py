"""Plain Python functions as tools."""

import inspect
import logging
import re
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from timeslip.agent.concurrency import off_loop
from timeslip.agent.tool_results import outcome_of
from timeslip.core.credentials import masked
from timeslip.core.message import Call, ToolSpec
from timeslip.errors import InvalidInput, NotFound
from timeslip.turn.specs import checked_arguments
from timeslip.turn.tools import Outcome, failure

log = logging.getLogger("timeslip.agent")


def _log_failure(call: Call, error: BaseException) -> None:
    """As text, since a handler that was given the exception would print its credentials."""
    level = logging.WARNING
    if isinstance(error, InvalidInput | NotFound):  # as our own tools answer a model's mistake
        level = logging.INFO
    log.log(level, "the tool %s failed:\n%s", call.name, masked("".join(traceback.format_exception(error)).rstrip()))


class Tool:
    """A function, with a schema from its signature and a description from its docstring.

    The loop uses only `spec`, `is_async` and `run`, which a tool of another kind replaces.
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
            bound = getattr(function, "keywords", {})
            parameters = [
                p for p in inspect.signature(function, eval_str=True).parameters.values() if p.name not in bound
            ]
            if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
                raise TypeError("a model can only pass arguments by name")
            # Under aliases, so that a parameter may be called `schema`, `json` or anything else that pydantic uses.
            fields: dict[str, Any] = {
                f"field_{p.name}": (
                    Any if p.annotation is p.empty else p.annotation,
                    pydantic.Field(... if p.default is p.empty else p.default, alias=p.name),
                )
                for p in parameters
            }
            self._arguments = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
            raise InvalidInput(f"{name} cannot be a tool: {str(error).splitlines()[0]}") from error
        for described in (schema, *schema["properties"].values()):
            described.pop("title", None)  # they only repeat the names, at a cost in every request
        self.spec = ToolSpec(name, inspect.getdoc(inner) or "", schema)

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
            return await off_loop(run, on=thread)
        finally:
            thread.shutdown(wait=False)
