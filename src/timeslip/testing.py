"""A stand-in for a model, for testing agents with no network and no key."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from timeslip.core.entries import Aside
from timeslip.core.message import Call, Format, Json, Part, Reply, Text
from timeslip.errors import InvalidInput, ModelError
from timeslip.formats import protocol
from timeslip.formats.render import Rendering
from timeslip.formats.wire import dumps
from timeslip.reports.steps import RecordedRun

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

    @classmethod
    def from_run(cls, run: RecordedRun) -> "ScriptedModel":
        """One that gives a recorded run's replies, with the notes that it wrote between them, in their format."""
        if not run.steps:
            raise InvalidInput(f"the run {run.run_id} has no reply")
        forest, first = run.steps[0]._forest, run.steps[0]._reply
        steps = {step._reply.id: step for step in run.steps}
        left: list[tuple[Json | None, Reply | str]] = []
        for entry in forest.tree.walk(forest.tree.get(run.run_id), since=first.depth):
            if entry.id in steps:
                left.append((None, steps[entry.id].reply))
            elif isinstance(entry.body, Aside) and entry.trace and not entry.trace.error:
                left.append((Rendering(forest.seen(entry)).request(), entry.body.reply))
        if run.stop == "max_tokens":
            left[-1] = None, replace(run.steps[-1].reply, truncated=True)

        def reply(request: Json) -> Any:
            if not left:
                raise ModelError(f"the run {run.run_id} has no more replies")
            # Notes that are asked for at once may come in another order.
            same = (at for at, (asked, _) in enumerate(left) if asked and asked.items() <= request.items())
            return left.pop(next(same, 0))[1]

        return cls(reply, format=forest.seen(first).setup.format)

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
