"""OpenAI Agents: a session, the input filter that keeps its budget, and the model's three tools."""

import asyncio
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, dropwhile, repeat, takewhile
from types import MethodType
from typing import Any, cast

from timeslip.core import wording
from timeslip.core.entries import CutMode, Entry
from timeslip.core.message import Json, Reply, ToolSpec, Usage
from timeslip.errors import ContextOverflow, InvalidInput, needs_extra
from timeslip.formats.responses.messages import describe, write_tool
from timeslip.integrations.adapter import AdaptedRequest, Adapter, StoreOption, output_spec, was_cut_off
from timeslip.integrations.context import pieces
from timeslip.integrations.openai_items import is_encrypted, original, recorded, to_send
from timeslip.turn.specs import specs
from timeslip.turn.tools import failure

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

    # Nothing public tells a filter which run it is called for, or whether that run is another's tool.
    from agents.run_internal.guardrails import _input_guardrail_tool_gate as _current_run
    from agents.tool_context import ToolContext

__all__ = ["TimeslipSession", "memory_tools"]

_Wrapper = RunContextWrapper[Any] | None


@dataclass
class _Request:
    """What the input filter was given, kept for our tools and until the session is given the reply."""

    history: list[Json]
    name: str | None
    begin: Callable[[Adapter], AdaptedRequest]
    cap: int | None  # on the reply's tokens
    adapter: Adapter
    calls: list[Json] = field(default_factory=list)  # to our tools, in the reply


@dataclass
class _Run:
    """One call to `Runner.run`, as its filter, its tools and its session see it. It is forgotten with the run."""

    has_a_parent: bool = False
    wrapper: _Wrapper = None  # shown only to the run's own session, and only if all of its methods take `wrapper`
    may_be_encrypted: bool = False  # it has read the session, and has yet to add to it
    request: _Request | None = None
    step: AdaptedRequest | None = None
    counted: int = 0  # the requests in the run's usage before this one
    answering: asyncio.Lock = field(default_factory=asyncio.Lock)  # a reply's calls are answered in their order

    @property
    def is_a_tool(self) -> bool:
        """An agent that is run as a tool inherits its parent's filter, but not its session."""
        return self.wrapper is None and self.has_a_parent

    def usage(self) -> Usage | None:
        if self.wrapper is None:
            return None
        for request in self.wrapper.usage.request_usage_entries[self.counted :]:
            if request.input_tokens:  # an attempt that failed has none
                return Usage(request.input_tokens, request.output_tokens, request.input_tokens_details.cached_tokens)
        return None


class TimeslipSession:
    """A `Session` that is a named timeline. Pass `run_config=session.run_config()` as well, to keep to `budget`.

    It holds every item. `store` is a `Store` or a path, else `TIMESLIP_STORE`, else one in-memory store for the
    process. `prefix` is the one given to `memory_tools()`. Pass `memory_tools=False` if the agent has none of them.
    """

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        session_id: str,
        *,
        budget: int | str | None = 32_000,
        store: StoreOption = None,
        prefix: str = "",
        cut: CutMode = "full",
        memory_tools: bool = True,
    ) -> None:
        self.session_id = session_id
        offered = prefix if memory_tools else None
        self._adapter_in = partial(Adapter, "openai-agents", "responses", budget, prefix=offered, cut=cut)
        self._adapter = self._adapter_in(store)
        self.store = self._adapter.store
        self._forest = self._adapter.mirror.forest
        self._name = self._adapter.mirror.storable(session_id)
        # A head in one revision of the store, and the items that lead to it.
        self._known: tuple[object, list[Json]] = (None, [])
        self._prefix = prefix
        self._runs: dict[int, _Run] = {}  # by the id of the SDK's own record of each, for as long as that lives

    def run_config(self, **options: Any) -> RunConfig:
        """A `RunConfig` with these options, and `input_filter` after any `call_model_input_filter` of yours."""
        own_filter = options.pop("call_model_input_filter", None)
        if own_filter is None:
            return RunConfig(call_model_input_filter=self.input_filter, **options)

        async def both(session: TimeslipSession, data: CallModelData[Any]) -> ModelInputData:
            return await session.input_filter(replace(data, model_data=await _awaited(own_filter(data))))

        return RunConfig(call_model_input_filter=MethodType(both, self), **options)  # our tools find us by its self

    async def input_filter(self, data: CallModelData[Any]) -> ModelInputData:
        """The part of the model's input that fits. Raises `BudgetTooSmall`."""
        agent, given, run = data.agent, data.model_data, self._run()
        offered = await _offered(agent, data.context, run.wrapper)
        name: str | None = self._name
        if run.is_a_tool:
            name = None
            if not any(isinstance(tool, ToolSpec) and tool.name == f"{self._prefix}recall" for tool in offered):
                return given  # it could not recall what a cut took
        stored = await asyncio.to_thread(self._items)
        history, system = list(map(recorded, given.input, chain(stored, repeat(None)))), given.instructions
        model = str(getattr(agent.model, "model", agent.model) or "")
        adapter = await asyncio.to_thread(self._adapter_for, run, history, stored[-1:])
        begin = partial(Adapter.begin, history=history, name=name, system=system, offered=offered, model=model)
        run.request = _Request(history, name, begin, agent.model_settings.max_tokens, adapter)
        run.step = await asyncio.to_thread(begin, adapter)
        if run.wrapper:
            run.counted = len(run.wrapper.usage.request_usage_entries)
        return ModelInputData(to_send(pieces(run.step), given.input, history), given.instructions)

    async def get_items(self, limit: int | None = None, *, wrapper: _Wrapper = None) -> list[TResponseInputItem]:
        """The whole history, or its last `limit` items."""
        run = self._run(wrapper)
        if run.request is None:
            run.may_be_encrypted = True
        items = await asyncio.to_thread(self._items)
        if limit is not None:
            items = items[max(0, len(items) - limit) :]
        return [original(raw) for raw in items]

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: _Wrapper = None) -> None:
        """Raises `ContextOverflow`, with the items stored, if they answer only part of what the model was sent."""
        await asyncio.to_thread(self._add, [recorded(item) for item in items], self._run(wrapper))

    async def pop_item(self, *, wrapper: _Wrapper = None) -> TResponseInputItem | None:
        """Rewind by one item: the table and the archive go back too. The old branch stays in the store."""
        if before := await asyncio.to_thread(self._keep, slice(-1)):
            return cast(TResponseInputItem, original(before[-1]))
        return None

    async def clear_session(self, *, wrapper: _Wrapper = None) -> None:
        """Rewind to the beginning. The old branch stays in the store."""
        await asyncio.to_thread(self._keep, slice(0))

    def _run(self, wrapper: _Wrapper = None) -> _Run:
        current = _current_run.get()
        if current is None:
            return _Run()
        if id(current) not in self._runs:
            self._runs[id(current)] = _Run(has_a_parent=current.parent is not None)
            weakref.finalize(current, self._runs.pop, id(current))
        run = self._runs[id(current)]
        run.wrapper = wrapper or run.wrapper
        return run

    @cached_property
    def _in_memory(self) -> Adapter:
        return self._adapter_in(":memory:")

    def _adapter_for(self, run: _Run, history: list[Json], latest: list[Json]) -> Adapter:
        """A filter is given plain text even if the session is wrapped in encryption, and then must not store it.

        A streamed run makes its first request before it adds anything, so that one may leave it in doubt.
        """
        if any(map(is_encrypted, latest)):
            return self._in_memory
        if run.is_a_tool and any(other.may_be_encrypted for other in list(self._runs.values())):
            return self._in_memory
        if run.may_be_encrypted and not any(raw in history for raw in latest):
            return self._in_memory
        return self._adapter

    def _items(self) -> list[Json]:
        head = self._forest.tree.named(self._name)
        if head is None:
            return []
        if (key := (head.id, self._forest.refresh())) != self._known[0]:
            self._known = key, self._history(head)
        return self._known[1]

    def _history(self, head: Entry) -> list[Json]:
        messages = [entry.said.message for entry in self._forest.tree.walk(head, kinds=["message"])]
        if any(message.format != "responses" for message in messages):
            raise InvalidInput(f"the timeline {self._name!r} is another program's: choose another session id")
        return [*self._forest.point(head).view.setup.opening, *(message.raw for message in messages)]

    def _put(self, items: list[Json]) -> None:
        head = self._adapter.follow(items, self._name).head.entry
        self._forest.tree.put(self._name, head)
        self._known = (head.id, self._forest.revision), items

    def _keep(self, kept: slice) -> list[Json]:
        """Make the history some of what it is. Returns what it was."""
        with self._forest.transaction(f"name {self._name}"):
            if before := self._items():
                self._put(before[kept])
        return before

    def _add(self, added: list[Json], run: _Run) -> None:
        if not added:
            return
        run.may_be_encrypted = False
        overflow = None
        with self._forest.transaction(f"name {self._name}"):
            before = self._items()
            try:
                if run.wrapper and not any(map(is_encrypted, added)):
                    self._finish(run, added)
            except ContextOverflow as error:
                overflow = error
            self._put(before + added)
        if overflow:
            raise overflow

    def _finish(self, run: _Run, added: list[Json]) -> None:
        """Record the reply in what the session is given: a prompt, or a reply and then the results of its calls."""
        request, step = run.request, run.step
        if request is None or step is None:
            return
        if request.adapter is not self._adapter:  # it was in doubt, but the session is given plain text
            request.adapter = self._adapter
            run.step = step = request.begin(self._adapter)
        rest = list(dropwhile(lambda message: message.role in ("user", "system"), map(describe, added)))
        if not rest:
            return
        run.step = None
        reply = list(takewhile(lambda message: message.role == "assistant", rest))
        if not reply:
            return
        usage = run.usage()
        # The SDK drops a Chat Completions model's reason for stopping. Its only sign is a reply that used its cap.
        used_its_cap = usage is not None and usage.output_tokens == request.cap
        items = [message.raw for message in reply]
        step.finish(Reply(items, usage, truncated=used_its_cap or any(map(was_cut_off, items))))
        answered = {result.call_id for message in rest for result in message.results}
        for call in (call for message in reply for call in message.calls):
            if self._adapter.is_ours(call.name) and call.id not in answered:
                self._adapter.mirror.marks.put(self._mark_of_waiting(call.id, run.wrapper), step.run.head.entry)

    def _mark_of_waiting(self, call_id: str, wrapper: _Wrapper) -> bytes:
        """Under this is filed the reply whose call awaits approval, on the timeline that the model was sent.

        Providers reuse ids, so the run's prompts tell it from a run of the session's next user.
        """
        assert wrapper is not None
        messages = [describe(recorded(item)) for item in wrapper.turn_input]
        prompts = [message.text for message in messages if message.role == "user"]
        return self._adapter.mirror.marks.keyed(["waiting", self._name, prompts, call_id])

    def _answer(self, context: ToolContext[Any]) -> str:
        """The session is given a reply only after its tools have run, so the calls are all that we know of it."""
        if not self._adapter.is_ours(context.tool_name):
            raise InvalidInput(f"the session has no tool {context.tool_name}: give it and memory_tools the same prefix")
        run, id = self._run(), context.tool_call_id
        call = {"type": "function_call", "call_id": id, "name": context.tool_name, "arguments": context.tool_arguments}
        if request := run.request:
            request.calls.append(call)
            return request.adapter.answer(request.history + request.calls, request.name, id).text
        if not run.is_a_tool and (history := self._sent_before_the_pause(call, context)):
            return self._adapter.answer(history, self._name, id).text
        # No request of this resumed run is on record. Its own input is all that it is known to have been shown.
        if context.tool_name == f"{self._prefix}fold":
            return failure(wording.STEPS_NOT_ON_RECORD).text
        found = self._in_memory.answer([*map(recorded, context.turn_input), call], None, id).text
        if context.tool_name == f"{self._prefix}recall":
            return f"{found}\n[Only the run's input was read: {wording.STEPS_NOT_ON_RECORD}.]"
        return found

    def _sent_before_the_pause(self, call: Json, wrapper: _Wrapper) -> list[Json]:
        reply = self._adapter.mirror.marks.get(self._mark_of_waiting(call["call_id"], wrapper))
        if reply is None or not any(call.items() <= raw.items() for raw in self._items()):
            return []
        return self._history(reply)


def memory_tools(*, prefix: str = "") -> list[FunctionTool]:
    """fold, recall and update_table, for an agent's `tools`. Each call goes to the session of its own run."""

    async def invoke(context: ToolContext[Any], _: str) -> str:
        session = getattr(context.run_config and context.run_config.call_model_input_filter, "__self__", None)
        if not isinstance(session, TimeslipSession):
            raise InvalidInput("timeslip's tools need Runner.run(..., run_config=session.run_config(...))")
        async with session._run().answering:
            return await asyncio.to_thread(session._answer, context)

    return [FunctionTool(s.name, s.description, s.parameters, invoke, strict_json_schema=False) for s in specs(prefix)]


async def _offered(agent: Agent[Any], context: Any, wrapper: _Wrapper) -> list[ToolSpec | Json]:
    """All that the model is sent as a tool or a schema."""
    tools = [*await agent.get_mcp_tools(wrapper or RunContextWrapper(context)), *agent.tools]
    offered = [_spec(tool) for tool in tools if await _is_enabled(tool, agent, wrapper)]
    for target in agent.handoffs:
        if not isinstance(target, Handoff):
            target = handoff(target)
        if await _is_enabled(target, agent, wrapper):
            offered.append(ToolSpec(target.tool_name, target.tool_description, target.input_json_schema))
    output = agent.output_type
    if output is not None and not isinstance(output, AgentOutputSchemaBase):
        output = AgentOutputSchema(output, strict_json_schema=False)
    if output is not None and not output.is_plain_text():
        offered.append(output_spec(output.json_schema()))
    return offered


async def _is_enabled(offer: Tool | Handoff[Any, Any], agent: Agent[Any], wrapper: _Wrapper) -> bool:
    """Without the run's own context a callback cannot be asked, and its tool is counted."""
    enabled: Any = getattr(offer, "is_enabled", True)
    if callable(enabled) and wrapper is not None:
        enabled = await _awaited(enabled(wrapper, agent))
    return bool(enabled)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _spec(tool: Tool) -> ToolSpec | Json:
    if not isinstance(tool, FunctionTool):
        return {"type": tool.name}  # a hosted tool, whose options may hold credentials
    spec = ToolSpec(tool.name, tool.description, tool.params_json_schema)
    if tool.defer_loading:
        return write_tool(spec) | {"defer_loading": True}
    return spec
