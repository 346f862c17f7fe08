"""pydantic-ai: `Agent(model, capabilities=[TimeslipCapability(budget=32_000)])`."""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from timeslip.agent.options import fold_sizes
from timeslip.core.entries import CutMode
from timeslip.core.message import Json, Reply, ToolSpec, Usage
from timeslip.errors import ModelError, needs_extra
from timeslip.integrations.adapter import AdaptedRequest, Adapter, StoreOption, output_spec, was_cut_off
from timeslip.integrations.context import pieces
from timeslip.turn.cycle import Turn
from timeslip.turn.notes import for_a_note
from timeslip.turn.tools import failure

with needs_extra("timeslip.integrations.pydantic_ai", "pydantic-ai"):
    from pydantic_ai import AgentRunResult, FunctionToolset, RetryModelRequest, RunContext, Tool
    from pydantic_ai import messages as m
    from pydantic_ai.capabilities import (
        AbstractCapability,
        AgentNode,
        CapabilityOrdering,
        CombinedCapability,
        WrapRunHandler,
    )
    from pydantic_ai.models import ModelRequestContext

    from timeslip.integrations.pydantic_ai_messages import outgoing, recorded, reply

__all__ = ["TimeslipCapability"]

# The conversation ids of the runs that this code is inside. A sub-agent given its parent's messages inherits that id.
_enclosing: ContextVar[tuple[str | None, ...]] = ContextVar("timeslip_enclosing", default=())
_PLAIN_TEXT: Json = {"output_mode": "text", "output_object": None, "output_tools": [], "allow_text_output": True}


@dataclass
class _PendingRequest:
    """A request whose reply is not yet recorded."""

    step: AdaptedRequest
    history: list[Json]  # as the other capabilities left it
    run_messages: list[m.ModelMessage]  # the run's own list, which the reply will join
    earlier_reply: m.ModelResponse | None
    overflowed: bool = False  # and so `step` now gives a shorter request, for the next attempt


class TimeslipCapability(AbstractCapability[Any]):
    """Keeps each request within `budget`, gives the model fold, recall and update_table, and records the tree.

    `all_messages()` keeps every message, and a run's `conversation_id` names its conversation. `store` is a `Store` or
    a path, else `TIMESLIP_STORE`, else one in-memory store for the process. `prefix` goes before our tools' names.
    `fold_over` and `memory_tools` are as for timeslip's `Agent`.
    """

    def __init__(
        self,
        *,
        budget: int | str | None = 32_000,
        store: StoreOption = None,
        prefix: str = "",
        cut: CutMode = "full",
        fold_over: int | Mapping[str, int] | None = None,
        memory_tools: bool = True,
    ) -> None:
        self._adapter = Adapter("pydantic-ai", "chat", budget, store, prefix if memory_tools else None, cut)
        self._fold_over = fold_sizes(fold_over)
        self._recall = f"{prefix}recall"
        self._ordering: CapabilityOrdering | None = None
        self._request: _PendingRequest | None = None
        self._answered: list[Json] = []  # this run's latest request, and then its reply
        self._has_its_parents_id = False
        self.store = self._adapter.store

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        """A copy with a state of its own, which sees each request after the other capabilities have changed it."""
        own = copy.copy(self)
        own._request, own._answered = None, []
        own._has_its_parents_id = ctx.conversation_id in _enclosing.get()
        own._ordering = CapabilityOrdering(position="innermost")  # any earlier, and the agent would not take our tools
        return CombinedCapability([own])  # a wrapper, such as prefix_tools(), heeds the ordering only of a group

    def get_ordering(self) -> CapabilityOrdering | None:
        return self._ordering

    def get_toolset(self) -> FunctionToolset[Any]:
        def tool(spec: ToolSpec) -> Tool[Any]:
            answer = partial(self._answer, spec.name)
            return Tool.from_schema(answer, spec.name, spec.description, spec.parameters, takes_ctx=True)

        return FunctionToolset([tool(spec) for spec in self._adapter.specs])

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history = recorded(request_context.messages)
        step = await asyncio.to_thread(self._step, ctx, request_context, [one.raw for one in history])

        def fitted(turn: Turn) -> tuple[list[m.ModelMessage], Any]:
            settings: Any = request_context.model_settings or {}
            if turn.lost_thinking and _has_a_thinking_budget(request_context):
                settings = settings | {"anthropic_thinking": {"type": "disabled"}}
            return outgoing(request_context.messages, history, pieces(turn)), settings

        async def note(turn: Turn) -> Reply:
            messages, settings = fitted(turn)
            plain = replace(request_context.model_request_parameters, **_PLAIN_TEXT)
            response = await request_context.model.request(messages, cast(Any, for_a_note(settings)), plain)
            ctx.usage.incr(response.usage)
            return _reply(response)

        await step.fold(self._fold_over, note)
        messages, settings = fitted(step)
        return replace(request_context, messages=messages, model_settings=settings or None)

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> m.ModelResponse:
        request, self._request = self._request, None
        if request is not None and await asyncio.to_thread(request.step.failed, error):
            self._request = replace(request, overflowed=True)
            raise RetryModelRequest from error
        raise error

    async def before_node_run(self, ctx: RunContext[Any], *, node: "AgentNode[Any]") -> "AgentNode[Any]":
        await asyncio.to_thread(self._record_reply)
        return node

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        outside = _enclosing.set((*_enclosing.get(), ctx.conversation_id))
        try:
            return await handler()
        finally:
            _enclosing.reset(outside)
            await asyncio.to_thread(self._close_request)

    def _step(self, context: RunContext[Any], request: ModelRequestContext, history: list[Json]) -> AdaptedRequest:
        last = self._request
        if last and last.overflowed and (last.history, last.step.model) == (history, request.model.model_name):
            last.overflowed = False
            return last.step
        self._close_request()
        parameters = request.model_request_parameters
        step = self._adapter.begin(
            history,
            self._name(context),
            system="\n\n".join(part.content for part in parameters.instruction_parts or ()),
            offered=_offered(request),
            model=request.model.model_name,
        )
        self._request = _PendingRequest(step, history, context.messages, _last_reply(context.messages))
        return step

    def _record_reply(self) -> None:
        """It is read from the run's history, since until it is there any capability may mask or reject it."""
        if (request := self._request) is None:
            return
        response = _last_reply(request.run_messages)
        if response is None or response is request.earlier_reply:
            return
        if response.state == "interrupted":  # a stream that was stopped, perhaps before anything could mask it
            return
        self._request = None
        request.step.finish(answer := _reply(response))
        self._answered = [*request.history, *answer.messages]

    def _close_request(self) -> None:
        self._record_reply()
        request, self._request = self._request, None
        if request:
            request.step.failed(ModelError("no reply was kept"))

    def _answer(self, tool: str, context: RunContext[Any], /, **arguments: Any) -> str:
        name = self._name(context)
        history = [one.raw for one in recorded(context.messages)]
        while history and history[-1]["role"] != "assistant":
            history.pop()
        sent = self._answered or self._stored(name)  # a run that resumes after an approval has sent nothing yet
        if sent[-1:] == history[-1:]:
            history = sent
        elif tool == self._recall:  # the run's own history may hold what other capabilities keep from the model
            return failure("the request that this call answers is not on record: call it again").text
        return self._adapter.answer(history, name, context.tool_call_id or "", arguments).text

    def _stored(self, name: str | None) -> list[Json]:
        timeline = self.store.find(name) if name else None
        return list(timeline.history()) if timeline else []

    def _name(self, context: RunContext[Any]) -> str | None:
        if not context.conversation_id or self._has_its_parents_id:
            return None
        return self._adapter.mirror.storable(context.conversation_id)


def _last_reply(messages: Sequence[m.ModelMessage]) -> m.ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, m.ModelResponse)), None)


def _offered(request: ModelRequestContext) -> list[ToolSpec]:
    """The definitions that the model reads. It does not read a deferred tool's until that is found."""
    parameters = request.model_request_parameters
    offered = []
    for tool in [*parameters.function_tools, *parameters.output_tools]:
        if not tool.defer_loading or tool.name in parameters.revealed_tool_names:
            offered.append(ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema))
    if parameters.output_object and parameters.output_mode in ("native", "auto"):
        offered.append(output_spec(parameters.output_object.json_schema))
    return offered


def _reply(response: m.ModelResponse) -> Reply:
    counts = response.usage
    usage = Usage(counts.input_tokens, counts.output_tokens, counts.cache_read_tokens, counts.cache_write_tokens)
    cut_off = response.finish_reason == "length" or was_cut_off(response.provider_details or {})
    return Reply([reply(response)], usage if counts.input_tokens else None, cut_off)


def _has_a_thinking_budget(request: ModelRequestContext) -> bool:
    """Whether Claude is to be sent `enabled` thinking, by its own setting or by the one for any model."""
    settings: Any = request.model_settings or {}
    profile: Any = request.model.profile
    if mode := (settings.get("anthropic_thinking") or {}).get("type"):
        return bool(mode == "enabled")
    if request.model.system != "anthropic" or profile.get("anthropic_supports_adaptive_thinking"):
        return False
    return bool(settings.get("thinking") or request.model_request_parameters.thinking)
