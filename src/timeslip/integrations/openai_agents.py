"""OpenAI Agents: a session, the input filter that keeps its budget, and the model's three tools."""

import asyncio
from contextvars import ContextVar
from typing import Any, cast

from timeslip.core.entries import Said
from timeslip.core.message import Json, ToolSpec
from timeslip.errors import InvalidInput, needs_extra
from timeslip.formats.wire import plain_json
from timeslip.integrations.adapter import Adapter, StoreOption, output_spec
from timeslip.turn.specs import specs

with needs_extra("timeslip.integrations.openai_agents", "openai-agents"):
    from agents import (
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
        self._known: tuple[object, list[Json]] = (
            None,
            [],
        )  # a head in one revision of the store, and the items that lead to it

    def run_config(self, **options: Any) -> RunConfig:
        """A `RunConfig` with these options, and `input_filter` as its `call_model_input_filter`."""
        return RunConfig(call_model_input_filter=self.input_filter, **options)

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """The part of the model's input that fits. Raises `BudgetTooSmall`."""
        agent, given = data.agent, data.model_data
        items = plain_json(given.input, "the input")
        _asked.set((self, agent, list(items)))
        offered = [_spec(tool) for tool in await agent.get_all_tools(RunContextWrapper(data.context))]
        for target in (h if isinstance(h, Handoff) else handoff(h) for h in agent.handoffs):
            offered.append(ToolSpec(target.tool_name, target.tool_description, target.input_json_schema))
        if agent.output_type not in (None, str):
            output = agent.output_type
            schema = output if isinstance(output, AgentOutputSchemaBase) else AgentOutputSchema(output, False)
            offered += [] if schema.is_plain_text() else [output_spec(schema.json_schema())]
        model = str(getattr(agent.model, "model", agent.model) or "")
        step = await asyncio.to_thread(
            self._adapter.begin, items, self._name, system=given.instructions, offered=offered, model=model
        )
        context = step.messages(list(zip(items, given.input, strict=True)), lambda raw: cast(TResponseInputItem, raw))
        return ModelInputData(context, given.instructions)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The whole history, or its last `limit` items."""
        items = await asyncio.to_thread(self._items)
        return cast(
            list[TResponseInputItem],
            plain_json(items[max(0, len(items) - limit) if limit is not None else 0 :], "items"),
        )

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await asyncio.to_thread(self._splice, slice(None), plain_json(items, "the items"))

    async def pop_item(self) -> TResponseInputItem | None:
        """Rewind by one item: the table and the archive go back too. The old branch stays in the store."""
        before = await asyncio.to_thread(self._splice, slice(-1), [])
        return cast(TResponseInputItem, before[-1]) if before else None

    async def clear_session(self) -> None:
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

    def _splice(self, kept: slice, added: list[Json]) -> list[Json]:
        """Make the history some of what it is, and more. Returns what it was."""
        with self._forest.transaction(f"name {self._name}"):
            before = self._items()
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


def _spec(tool: Tool) -> ToolSpec | Json:
    if isinstance(tool, FunctionTool):
        return ToolSpec(tool.name, tool.description, tool.params_json_schema)
    return {"type": tool.name}  # a hosted tool, whose options may hold credentials
