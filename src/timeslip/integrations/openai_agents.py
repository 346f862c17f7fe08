"""OpenAI Agents: a session, the input filter that keeps its budget, and the model's three tools."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Any, cast

from timeslip.core.entries import Said
from timeslip.core.message import Json, Reply, ToolSpec, Usage
from timeslip.errors import InvalidInput, needs_extra
from timeslip.formats import accept
from timeslip.formats.wire import plain_json
from timeslip.integrations.adapter import Adapter, Step, StoreOption, output_spec
from timeslip.turn.specs import specs

with needs_extra("timeslip.integrations.openai_agents", "openai-agents"):
    from agents import (
        Agent,
        AgentOutputSchema,
        AgentOutputSchemaBase,
        FunctionTool,
        Handoff,
        RunConfig,
        RunContextWrapper,
        Tool,
        TResponseInputItem,
        handoff,
    )
    from agents.memory import SessionSettings
    from agents.run import CallModelData, ModelInputData
    from agents.tool_context import ToolContext

__all__ = ["TimeslipSession", "memory_tools"]

# This run's latest input, and then its calls to our tools. Runs may overlap, as when an agent is another's tool.
_asked: ContextVar[tuple[object, object, list[Json]]] = ContextVar("timeslip_asked")
_Wrapper = RunContextWrapper[Any] | None


@dataclass
class _Run:
    """A run's request, from the input filter that makes it until the session is given its reply.

    The SDK tells neither of the other, and shows usage only to a session all of whose methods take `wrapper`.
    """

    session: "TimeslipSession"
    wrapper: RunContextWrapper[Any]
    step: Step | None = None
    counted: int = 0  # the requests in the run's usage before this one
    cap: int | None = None  # on the reply's tokens

    def begin(self, step: Step, cap: int | None) -> None:
        if self.step is None:  # or else this is an agent run as a tool, whose replies the session is never given
            self.step, self.cap = step, cap
            self.counted = len(self.wrapper.usage.request_usage_entries)

    def finish(self, added: list[Json]) -> None:
        """Record the reply in what the session is given: a prompt, or a reply and then the results of its calls."""
        messages = (accept(item, "responses") for item in added)
        rest = list(dropwhile(lambda message: message.role in ("user", "system"), messages))
        if self.step is None or not rest:
            return
        step, self.step = self.step, None
        if reply := [message.raw for message in takewhile(lambda message: message.role == "assistant", rest)]:
            usage = self._usage()
            # The SDK drops the provider's reason for stopping, so the only sign is a reply that used its whole cap.
            step.finish(Reply(reply, usage, truncated=usage is not None and usage.output_tokens == self.cap))

    def _usage(self) -> Usage | None:
        for request in self.wrapper.usage.request_usage_entries[self.counted :]:
            if request.input_tokens:  # an attempt that failed has none
                return Usage(request.input_tokens, request.output_tokens, request.input_tokens_details.cached_tokens)
        return None


_run: ContextVar[_Run | None] = ContextVar("timeslip_run", default=None)


class TimeslipSession:
    """A `Session` that is a named timeline. Pass `run_config=session.run_config()` as well, to keep to `budget`.

    It holds every item. `store` is a `Store` or a path, else `TIMESLIP_STORE`, else one in-memory store for the
    process. `prefix` is the one given to `memory_tools`.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self, session_id: str, *, budget: int | str | None = 32_000, store: StoreOption = None, prefix: str = ""
    ) -> None:
        self.session_id = session_id
        self._adapter = Adapter("openai-agents", budget, store, prefix, "responses", "exact")
        self.store = self._adapter.store
        self._forest = self._adapter.mirror.forest
        self._name = self._adapter.mirror.storable(session_id)
        # A head in one revision of the store, and the items that lead to it.
        self._known: tuple[object, list[Json]] = (None, [])

    def run_config(self, **options: Any) -> RunConfig:
        """A `RunConfig` with these options, and `input_filter` as its `call_model_input_filter`."""
        return RunConfig(call_model_input_filter=self.input_filter, **options)

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """The part of the model's input that fits. Raises `BudgetTooSmall`."""
        agent, given = data.agent, data.model_data
        items = plain_json(given.input, "the input")
        _asked.set((self, agent, list(items)))
        offered = await _offered(agent, data.context)
        model = str(getattr(agent.model, "model", agent.model) or "")
        step = await asyncio.to_thread(
            self._adapter.begin, items, self._name, system=given.instructions, offered=offered, model=model
        )
        if (run := _run.get()) and run.session is self:
            run.begin(step, agent.model_settings.max_tokens)
        history = list(zip(items, given.input, strict=True))
        context = step.messages(history, lambda raw: cast(TResponseInputItem, raw), _ended)
        return ModelInputData(context, given.instructions)

    async def get_items(self, limit: int | None = None, *, wrapper: _Wrapper = None) -> list[TResponseInputItem]:
        """The whole history, or its last `limit` items."""
        if wrapper:  # a run begins by reading its session
            _run.set(_Run(self, wrapper))
        items = await asyncio.to_thread(self._items)
        if limit is not None:
            items = items[max(0, len(items) - limit) :]
        return cast(list[TResponseInputItem], plain_json(items, "items"))

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: _Wrapper = None) -> None:
        run = _run.get()
        if wrapper is None:
            run = None
        elif run is None or run.wrapper is not wrapper:  # it was resumed, and did not read its session
            _run.set(run := _Run(self, wrapper))
        await asyncio.to_thread(self._splice, slice(None), plain_json(items, "the items"), run)

    async def pop_item(self, *, wrapper: _Wrapper = None) -> TResponseInputItem | None:
        """Rewind by one item: the table and the archive go back too. The old branch stays in the store."""
        if before := await asyncio.to_thread(self._splice, slice(-1), []):
            return cast(TResponseInputItem, before[-1])
        return None

    async def clear_session(self, *, wrapper: _Wrapper = None) -> None:
        """Rewind to the beginning. The old branch stays in the store."""
        await asyncio.to_thread(self._splice, slice(0), [])

    def _items(self) -> list[Json]:
        head = self._forest.tree.named(self._name)
        if head is None:
            return []
        if (key := (head.id, self._forest.refresh())) != self._known[0]:
            setup = self._forest.point(head).view.setup
            said = [entry.body for entry in self._forest.tree.walk(head) if isinstance(entry.body, Said)]
            if any(one.message.format != "responses" for one in said):
                raise InvalidInput(f"the timeline {self._name!r} is another program's: choose another session id")
            self._known = key, [*setup.opening, *(one.message.raw for one in said)]
        return self._known[1]

    def _splice(self, kept: slice, added: list[Json], run: _Run | None = None) -> list[Json]:
        """Make the history some of what it is, and more. Returns what it was."""
        with self._forest.transaction(f"name {self._name}"):
            before = self._items()
            if run:
                run.finish(added)
            if (items := before[kept] + added) != before:
                head = self._adapter.follow(items, self._name).head.entry
                self._forest.put_name(self._name, head)
                self._known = (head.id, self._forest.revision), items
        return before

    async def _answer(self, context: ToolContext[Any]) -> str:
        """The session is given a reply only after its tools have run, so the calls are all that we know of it."""
        if not self._adapter.is_ours(context.tool_name):
            raise InvalidInput(f"the session has no tool {context.tool_name}: give it and memory_tools the same prefix")
        call = {"type": "function_call", "call_id": context.tool_call_id, "name": context.tool_name}
        session, agent, items = _asked.get((None, None, []))
        if session is not self or agent is not context.agent:  # the run was resumed, perhaps with its reply stored
            stored = await asyncio.to_thread(self._items)
            items = [item for item in stored if not call.items() <= item.items()]
        items.append(call | {"arguments": context.tool_arguments})
        return (await asyncio.to_thread(self._adapter.answer, list(items), self._name, context.tool_call_id)).text


def memory_tools(*, prefix: str = "") -> list[FunctionTool]:
    """fold, recall and update_table, for an agent's `tools`. Each call goes to the session of its own run."""

    async def invoke(context: ToolContext[Any], _: str) -> str:
        session = getattr(context.run_config and context.run_config.call_model_input_filter, "__self__", None)
        if not isinstance(session, TimeslipSession):
            raise InvalidInput("timeslip's tools need Runner.run(..., run_config=session.run_config())")
        return await session._answer(context)

    return [FunctionTool(s.name, s.description, s.parameters, invoke, strict_json_schema=False) for s in specs(prefix)]


def _ended(result: Any, words: str) -> Any:
    if isinstance(result["output"], str):
        return result | {"output": f"{result['output']}\n{words}"}
    return result | {"output": [*result["output"], {"type": "input_text", "text": words}]}


async def _offered(agent: Agent[Any], context: Any) -> list[ToolSpec | Json]:
    """All that the model is sent as a tool or a schema."""
    offered = [_spec(tool) for tool in await agent.get_all_tools(RunContextWrapper(context))]
    for target in agent.handoffs:
        if not isinstance(target, Handoff):
            target = handoff(target)
        offered.append(ToolSpec(target.tool_name, target.tool_description, target.input_json_schema))
    output = agent.output_type
    if output is not None and not isinstance(output, AgentOutputSchemaBase):
        output = AgentOutputSchema(output, strict_json_schema=False)
    if output is not None and not output.is_plain_text():
        offered.append(output_spec(output.json_schema()))
    return offered


def _spec(tool: Tool) -> ToolSpec | Json:
    if isinstance(tool, FunctionTool):
        return ToolSpec(tool.name, tool.description, tool.params_json_schema)
    return {"type": tool.name}  # a hosted tool, whose options may hold credentials
