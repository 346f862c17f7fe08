"""What every framework's adapter does, in terms of wire messages.

The framework keeps its whole history, and runs our tools like any others. So the tree is a function of that history,
and follows it through forks, edits and approvals without being told of them.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import pydantic_core

from timeslip.core.entries import Setup
from timeslip.core.message import Format, Json, ToolSpec, Usage
from timeslip.core.tokens import parse_budget
from timeslip.formats import accept, wire
from timeslip.formats.fingerprint import Likeness
from timeslip.formats.render import Rendering
from timeslip.formats.wire import for_sending
from timeslip.memory import replies, tools
from timeslip.memory.mirror import Mirror, Turn
from timeslip.memory.tools import Outcome
from timeslip.providers.sdk import OVERFLOW
from timeslip.timeline.store import Store, forest_of, given_or_default

T = TypeVar("T")
StoreOption = Store | str | os.PathLike[str] | None


class Adapter:
    def __init__(
        self,
        door: str,
        budget: int | str | None,
        store: StoreOption,
        prefix: str,
        format: Format = "chat",
        likeness: Likeness = "usual",
    ) -> None:
        self.store = given_or_default(store)
        self.mirror = Mirror(forest_of(self.store), door)
        self.specs = tools.specs(prefix)
        self._bare = Setup(format, parse_budget(budget))
        self._prefix = prefix
        self._likeness = likeness

    def is_ours(self, tool: str) -> bool:
        return any(spec.name == tool for spec in self.specs)

    def follow(self, history: list[Json], name: str | None, setup: Setup | None = None) -> Turn:
        """With no `setup`, the conversation keeps the one that it has."""
        return self.mirror.follow(
            setup or tools.offer(replace(self._bare, budget=None), self._prefix),
            history,
            name=name,
            likeness=self._likeness,
            any_system=True,
            configure=setup is not None,
            # A session sees a reply only once the framework has stored it, so it cannot tell ours from others.
            trusted=self._likeness == "exact",
        )

    def begin(
        self,
        history: list[Json],
        name: str | None,
        *,
        system: str | None,
        offered: Sequence[ToolSpec | Json],
        model: str,
    ) -> "Step":
        """`offered` is every tool that the model will be sent. Raises `BudgetTooSmall`."""
        form, left = wire(self._bare.format), {spec.name: spec.description for spec in self.specs}
        theirs: list[Json] = []
        for tool in offered:
            if isinstance(tool, ToolSpec) and left.get(tool.name) == tool.description:
                del left[tool.name]
            else:
                theirs.append(jsonable(form.write_tool(tool) if isinstance(tool, ToolSpec) else tool))
        setup = replace(self._bare, system=system or None, tools=theirs, model=model)
        return Step(
            self.follow(history, name, setup if len(left) == len(self.specs) else tools.offer(setup, self._prefix))
        )

    def answer(self, history: list[Json], name: str | None, call_id: str) -> Outcome:
        """For a call in the history's last reply. Its effect comes when its result does, so nothing is written."""
        with self.mirror.forest.database.transaction(keep=False):
            return tools.rehearse(self.follow(history, name).head, call_id)


class Step:
    """One request to the model."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._pending: replies.Pending | None = None
        self.lost_thinking = False  # the model is in the middle of a turn that has lost its thinking

    def messages(self, history: Sequence[tuple[Json, T]], build: Callable[[Json], T]) -> list[T]:
        """The context, as the framework's own objects wherever a message is unchanged. `build` makes the others."""
        head = self._turn.head
        rendering, opening = Rendering(head.view), len(head.view.setup.opening)
        originals = defaultdict(list)
        for raw, original in history[opening:]:
            originals[_key(raw)].append(original)
        context = rendering.messages
        self._pending = replies.Pending(head.entry.id, rendering.digest, head.view.setup.model or "")
        self.lost_thinking = head.view.hides_latest_thinking or _lost_thinking(context)
        chosen = [same.pop() if (same := originals[_key(raw)]) else build(raw) for raw in reversed(context)]
        return [original for _, original in history[:opening]] + chosen[::-1]

    def finish(self, reply: Json, usage: Usage | None) -> None:
        assert self._pending
        messages = [accept(reply, self._turn.head.view.setup.format)]
        self._turn.finish(messages, self._pending.trace(usage=usage), messages, answering=False)

    def failed(self, error: Exception, *, first_try: bool) -> bool:
        """True if the provider found the request too long, and a new step will now send a shorter one."""
        assert self._pending
        trace = self._pending.trace(error=type(error).__name__)  # its words may quote a key
        shorter = first_try and bool(OVERFLOW.search(str(error))) and self._turn.head.shrink(trace)
        self._turn.fail(trace.error, trace)
        return shorter


def _key(raw: Json) -> str:
    return json.dumps(for_sending(raw), sort_keys=True)


def _lost_thinking(context: list[Json]) -> bool:
    """A user line straight after results does not end the turn: Anthropic merges the two."""
    opening = None
    for before, message in reversed(list(pairwise([{}, *context]))):
        if message.get("role") == "assistant":
            opening = message
        elif message.get("role") == "user" and before.get("role") not in ("tool", "user"):
            break
    return opening is not None and not opening.get("reasoning_details")


def output_spec(schema: Json) -> ToolSpec:
    """The schema of a structured answer is part of the prompt, and costs what a tool's does."""
    return ToolSpec("structured_output", "", schema)


def jsonable(value: Any) -> Any:
    return pydantic_core.to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=repr)
