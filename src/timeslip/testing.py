"""A stand-in for a model, for testing agents with no network and no key."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from timeslip.core.message import Call, Format, Json, Part, Reply, Text
from timeslip.errors import InvalidInput, ModelError
from timeslip.formats import protocol
from timeslip.formats.wire import dumps

__all__ = ["ScriptedModel", "call"]


def call(name: str, /, **arguments: Any) -> Call:
    """A tool call, for a script."""
    return Call("", name, dumps(arguments))


class ScriptedModel:
    """Replies from a list, or from a function (sync or async) of the request. `requests` keeps what it was sent.

    A reply is a string, a `call(...)`, a list of those, a provider's message as a dict, a `Reply`, or an exception
    to raise. A list that runs out raises `ModelError`.
    """

    def __init__(
        self,
        replies: Iterable[Any] | Callable[[Json], Any],
        *,
        name: str = "scripted",
        format: Format = "chat",
        calls_tools: bool = True,
        window: int | None = None,
    ) -> None:
        if isinstance(replies, str):
            raise InvalidInput("a script is a list of replies or a function, not one string")
        self.name = name
        self.format = format
        self.calls_tools = calls_tools
        self.window = window
        self.requests: list[Json] = []
        self._script = replies if callable(replies) else iter(replies)
        self._wire = protocol(format).messages

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        self.requests.append(request)
        if callable(self._script):
            step = self._script(request)
        else:
            step = next(self._script, ModelError(f"the script has no reply for request {len(self.requests)}"))
        reply = self._reply(await step if inspect.isawaitable(step) else step)
        for message in reply.messages:
            for piece in re.findall(r"(?s).{1,80}", self._wire.describe(message).speech):
                on_text(piece)
        return reply

    def _reply(self, step: Any) -> Reply:
        match step:
            case BaseException():
                raise step
            case Reply():
                return step
            case dict():
                return Reply([step])
        parts: list[Part] = []
        for i, part in enumerate(step if isinstance(step, list | tuple) else [step]):
            if not isinstance(part, str | Call):
                raise InvalidInput(f"a scripted reply is text or a call(...), not {part!r:.40}")
            id = f"call_{len(self.requests)}_{i}"
            parts.append(Text(part) if isinstance(part, str) else Call(part.id or id, part.name, part.arguments))
        return Reply(self._wire.write("assistant", parts, None) or [{"role": "assistant", "content": ""}])
