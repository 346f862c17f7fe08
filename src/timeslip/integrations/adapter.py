"""What every framework's adapter does, in terms of wire messages.

The framework keeps its whole history, and runs our tools like any others. So the tree is a function of that history,
and follows it through forks, edits and approvals without being told of them. Its messages are recorded as Chat
Completions messages, whose pieces the functions at the end make.
"""

import base64
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pydantic_core

from timeslip.agent.concurrency import off_loop, stop_if_cancelled
from timeslip.agent.folding import Folding
from timeslip.api.store import Store, forest_of, given_or_default
from timeslip.core.entries import CutMode, Setup, checked_cut_mode
from timeslip.core.message import Format, Json, Reply, ToolSpec
from timeslip.core.tokens import parse_budget
from timeslip.errors import ContextOverflow, InvalidInput, ModelError
from timeslip.formats import protocol
from timeslip.formats.contract import OVERFLOW
from timeslip.formats.fingerprint import Likeness
from timeslip.formats.wire import dumps, filled
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client, ClientRun
from timeslip.turn import specs
from timeslip.turn.cycle import Turn, prepare
from timeslip.turn.notes import NoteTurn, ViewWithin
from timeslip.turn.tools import Outcome

StoreOption = Store | str | os.PathLike[str] | None
# Why a reply stopped short, as each provider spells it. A stream's pieces may be joined, as in "lengthlength".
_CUT_OFF = re.compile("length|max_(output_)?tokens|token_limit|context_window|pause_turn|incomplete", re.IGNORECASE)
_STOP_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_TEXT_FILE = re.compile(r"data:(text/|application/[\w.+-]*(json|xml|yaml|toml)\b)[^,]*;base64,")


class Adapter:
    """One framework's way into a store.

    Each integration turns its framework's messages into wire messages, and leaves the rest to this: `begin` before a
    request to the model, and `answer` for a call to one of our tools. It holds nothing of any one run, so concurrent
    runs may share it. With no `prefix`, the model gets none of our tools.
    """

    def __init__(
        self, door: str, format: Format, budget: int | str | None, store: StoreOption, prefix: str | None, cut: CutMode
    ) -> None:
        self.store = given_or_default(store)
        self.mirror = Mirror(forest_of(self.store), door)
        self.specs = [] if prefix is None else specs.specs(prefix)
        self._bare = Setup(format, parse_budget(budget), cut=checked_cut_mode(cut), memory=prefix)
        # For a conversation that is first seen while no request is being made.
        self._unasked = replace(self._bare, budget=None, tools=[*map(protocol(format).messages.write_tool, self.specs)])

    def is_ours(self, tool: str) -> bool:
        return any(spec.name == tool for spec in self.specs)

    def _client(self, name: str | None) -> Client:
        # A session sees a reply only once the framework has stored it, so it cannot tell ours from others.
        is_a_session = self._bare.format == "responses"
        likeness: Likeness = "exact" if is_a_session else "usual"
        return Client(name=name, likeness=likeness, any_system=True, trusted=is_a_session, anonymous=name is None)

    def follow(self, history: list[Json], name: str | None) -> ClientRun:
        """Record a history, with no request to follow."""
        return self.mirror.follow(self._client(name), self._unasked, history, asking=False)

    def begin(
        self,
        history: list[Json],
        name: str | None,
        *,
        system: str | None,
        offered: Sequence[ToolSpec | Json],
        model: str,
    ) -> "AdaptedRequest":
        """`offered` is every tool that the model will be sent. Raises `BudgetTooSmall`.

        Ours are known by their descriptions, since a framework may put a prefix of its own before their names.
        """
        form, prefix = protocol(self._bare.format).messages, self._bare.memory
        ours = {spec.description: spec.name for spec in specs.specs()}
        tools: list[Json] = []
        for tool in offered:
            if isinstance(tool, ToolSpec):
                if (plain := ours.get(tool.description)) and tool.name.endswith(plain):
                    prefix = tool.name.removesuffix(plain)
                tool = form.write_tool(tool)
            tools.append(jsonable(tool))
        setup = replace(self._bare, system=system or None, tools=tools, model=model, memory=prefix)
        return AdaptedRequest(self.mirror.follow(self._client(name), setup, history))

    def answer(self, history: list[Json], name: str | None, call_id: str, arguments: Json | None = None) -> Outcome:
        """For a call in the last reply of `history`, which must be as the model was sent it, and then that reply.

        A call whose `arguments` are no longer the model's own is not run.
        """
        return self.mirror.answer(self._client(name), self._unasked, history, call_id, arguments)


class AdaptedRequest(Turn):
    """One request to the model, in the framework's terms."""

    run: ClientRun

    def backdate(self, seconds: float) -> None:
        """For a request that has already been made, and took this long."""
        self._started -= seconds

    async def fold(self, fold_over: Mapping[str, int], send: Callable[[Turn], Awaitable[Reply]]) -> None:
        """Put notes in the place of the latest reply's large results. `send` asks the framework's model for one."""

        async def ask(view_within: ViewWithin, begun: Callable[[], None]) -> str:
            turn = await off_loop(NoteTurn, self.run, view_within)
            while True:
                stop_if_cancelled()
                try:
                    return await off_loop(turn.noted, turn.read(await send(turn)))
                except Exception as error:
                    if not await off_loop(turn.refused, ours := _storable(error)):
                        raise InvalidInput(f"the request for its note failed: {ours}") from None

        await Folding(self.run.head, ask, fold_over).fold_what_is_due(only_the_latest=True)
        if self.run.waiting is not self:  # a note was asked for
            await off_loop(prepare, self.run.head)
            self._begin(self.run.head.view)
        stop_if_cancelled()

    def finish(self, reply: Reply) -> None:
        """Raises `ContextOverflow` if the server read only part of the request. The next one will then be shorter."""
        try:
            answer = self.read(reply)
        except ContextOverflow as error:
            self.refused(error)
            self.run.close("error", str(error))
            raise
        self.run.finish(self, answer)

    def failed(self, error: Exception) -> bool:
        """True if the provider found the request too long, and this is now a shorter one."""
        if self.refused(ours := _storable(error)):
            return True
        self.run.close("error", str(ours))
        return False


def _storable(error: Exception) -> ModelError:
    """A framework's own words may quote a key."""
    if isinstance(error, ContextOverflow):
        return error
    kind = ContextOverflow if OVERFLOW.search(str(error)) else ModelError
    return kind(type(error).__name__)


def was_cut_off(details: Json) -> bool:
    """Whether a reply stopped short, by the provider's own fields, which frameworks pass on as they come."""
    return any(_CUT_OFF.search(str(details.get(field))) for field in _STOP_FIELDS)


def output_spec(schema: Json) -> ToolSpec:
    """The schema of a structured answer is part of the prompt, and costs what a tool's does."""
    return ToolSpec("structured_output", "", schema)


def jsonable(value: Any) -> Any:
    return pydantic_core.to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=repr)


def text_part(words: str) -> Json:
    return {"type": "text", "text": words}


def media_part(kind: str, url: str) -> Json:
    """A text file costs what its text does, however it is attached."""
    if inline := _TEXT_FILE.match(url):
        return text_part(base64.urlsafe_b64decode(url[inline.end() :] + "==").decode(errors="replace"))
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def opaque_part(value: Any) -> Json:
    return {"type": "other", "value": jsonable(value)}


def content(parts: list[Json]) -> str | list[Json]:
    is_text = all(part["type"] == "text" for part in parts)
    return "\n".join(part["text"] for part in parts) if is_text else parts


def reasoning(words: str, sealed: str | None, *, bound: bool) -> Json:
    """In OpenRouter's form. `bound` is for Claude's, which is valid only while all before it is unchanged."""
    detail = {"type": "reasoning.text", "text": words, "signature": sealed}
    if bound:
        detail["format"] = "anthropic-claude-v1"
    return detail


def tool_call(id: str | None, name: str | None, arguments: Any) -> Json:
    if not isinstance(arguments, str):
        arguments = dumps(jsonable(arguments or {}))
    return {"id": id or "", "type": "function", "function": {"name": name or "", "arguments": arguments}}


def assistant_message(said: str | list[Json], thinking: list[Json], calls: list[Json]) -> Json:
    return {"role": "assistant", "content": said} | filled(reasoning_details=thinking, tool_calls=calls)
