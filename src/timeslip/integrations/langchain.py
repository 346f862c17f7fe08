"""LangChain and LangGraph: `create_agent(model, tools, middleware=[TimeslipMiddleware(budget=32_000)])`."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import astuple, replace
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict

from timeslip.agent.options import fold_sizes
from timeslip.core.entries import CutMode, Entry
from timeslip.core.message import Json, Reply, ToolSpec, Usage
from timeslip.errors import InvalidInput, ModelError, needs_extra
from timeslip.formats import accept
from timeslip.integrations.adapter import AdaptedRequest, Adapter, StoreOption, output_spec, was_cut_off
from timeslip.integrations.context import pieces
from timeslip.integrations.langchain_messages import outgoing, recorded, recorded_history
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client, ClientRun
from timeslip.timeline.head import Head
from timeslip.turn.cycle import Answer, Turn
from timeslip.turn.tools import failure

with needs_extra("timeslip.integrations.langchain", "langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.middleware.types import AgentState, ExtendedModelResponse, PrivateStateAttr
    from langchain.agents.structured_output import ToolStrategy
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableLambda
    from langchain_core.runnables.config import ContextThreadPoolExecutor
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_function
    from langgraph.config import get_config
    from langgraph.types import Command

__all__ = ["TimeslipMiddleware"]

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_ToolResult = ToolMessage | Command[Any]
_AGENTS_NODE = re.compile(r"tools|model|.*\.(before|after)_(model|agent)")
_HISTORY_UNKNOWN = "it was not run, since the request that it answers is not on record: call it again"


class _Receipt(TypedDict):
    """All that is known of a request until its reply is recorded. It is plain JSON, and quotes no message.

    It is kept in the run's own state, and so follows that run through forks and into other processes.
    """

    run: str  # the id of the entry that will close it
    entry: str  # the id of the one that the request was made at
    number: int  # of its last message
    name: str | None
    hash: str
    first_request: bool
    seconds: float
    usage: list[Any]
    truncated: bool


class _Sent(TypedDict):
    """The latest request of a run."""

    receipt: _Receipt
    after: str | None  # the id of the state's last message, which the reply will follow


class _State(AgentState[Any]):
    timeslip_sent: NotRequired[Annotated[_Sent, PrivateStateAttr]]


class TimeslipMiddleware(AgentMiddleware[Any, Any, Any]):
    """Keeps each request within `budget`, gives the model fold, recall and update_table, and records the tree.

    The agent's state keeps every message. A thread's id, if there is one, names its conversation. `store` is a `Store`
    or a path, else `TIMESLIP_STORE`, else one in-memory store for the process. `prefix` goes before our tools' names.
    `fold_over` and `memory_tools` are as for timeslip's `Agent`.

    Other middleware may mask or block a reply once it has passed us. So it is recorded from the state, at whichever
    comes first: a tool call, the next request or the run's end.
    """

    state_schema = _State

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
        self._adapter = Adapter("langchain", "chat", budget, store, prefix if memory_tools else None, cut)
        self._fold_over = fold_sizes(fold_over)
        self.store = self._adapter.store
        self.tools = [_tool(spec) for spec in self._adapter.specs]

    def wrap_model_call(
        self, request: _Request, handler: Callable[[_Request], _Response]
    ) -> ExtendedModelResponse[Any]:
        step = self._begin(request)
        if self._fold_over:
            with ContextThreadPoolExecutor(1) as thread:  # this one may have a running loop
                thread.submit(asyncio.run, step.fold(self._fold_over, partial(self._note, request, handler))).result()
        while True:
            try:
                return _answered(step, request, handler(self._fitted(request, step)))
            except Exception as error:
                if not step.failed(error):
                    raise

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> ExtendedModelResponse[Any]:
        step = await asyncio.to_thread(self._begin, request)
        await step.fold(self._fold_over, partial(self._note, request, handler))
        while True:
            try:
                response = await handler(await asyncio.to_thread(self._fitted, request, step))
                return await asyncio.to_thread(_answered, step, request, response)
            except Exception as error:
                if not await asyncio.to_thread(step.failed, error):
                    raise

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        self._record_reply(request.state)
        return _recordable(handler(self._bound(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        await asyncio.to_thread(self._record_reply, request.state)
        return _recordable(await handler(self._bound(request)))

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._record_reply(state)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self._record_reply, state)

    def _record_reply(self, state: Any) -> None:
        if reply := _reply_in(state):
            _settle(self._adapter.mirror, state["timeslip_sent"]["receipt"], reply)

    def _begin(self, request: _Request) -> AdaptedRequest:
        self._record_reply(request.state)
        return self._adapter.begin(
            recorded_history(request.messages),
            self._name(),
            system=request.system_prompt,
            offered=_offered(request),
            model=str(getattr(request.model, "model_name", None) or getattr(request.model, "model", "")),
        )

    async def _note(self, request: _Request, handler: Callable[[_Request], Any], turn: Turn) -> Reply:
        """Through the middleware after us, which may mask the request, but not into the user's stream."""
        asking = self._fitted(request, turn).override(response_format=None, tool_choice=None)
        message = (await RunnableLambda(handler).ainvoke(asking, {"tags": ["nostream"]})).result[0]
        if message.id is None:  # no model wrote it: middleware may put an apology in the place of an error
            raise ModelError("the model did not answer")
        return _reply(message)

    def _fitted(self, request: _Request, step: Turn) -> _Request:
        request = request.override(messages=[outgoing(piece, request.messages) for piece in pieces(step)])
        if step.lost_thinking and (getattr(request.model, "thinking", None) or {}).get("type") == "enabled":
            request = request.override(model=request.model.model_copy(update={"thinking": {"type": "disabled"}}))
        if request.response_format is not None:  # LangChain may then make every tool strict
            strict = {spec.name: _tool(_fit_for_strict(spec)) for spec in self._adapter.specs}
            request = request.override(tools=[strict.get(getattr(t, "name", ""), t) for t in request.tools])
        return request

    def _bound(self, request: ToolCallRequest) -> ToolCallRequest:
        """Give one of our tools the history as the model was sent it. Other middleware still sees the call."""
        if request.tool is None or not self._adapter.is_ours(request.tool.name):
            return request
        id, state = request.tool_call["id"] or "", request.state

        def answer(**arguments: Any) -> str:
            reply, sent = _reply_in(state), state.get("timeslip_sent", {}).get("receipt")
            # The state's own messages may hold what other middleware keeps from the model.
            if reply is None or (history := _sent_history(self._adapter.mirror, sent)) is None:
                raise ToolException(failure(_HISTORY_UNKNOWN).text)
            outcome = self._adapter.answer([*history, reply], sent["name"], id, arguments)
            if outcome.error:
                raise ToolException(outcome.text)
            return outcome.text

        return replace(request, tool=request.tool.model_copy(update={"func": answer}))

    def _name(self) -> str | None:
        """A sub-agent inherits its parent's thread, and so has no name. An agent that is a graph's node has one."""
        config = get_config().get("configurable", {})
        thread = config.get("thread_id")
        *enclosing, _ = config.get("checkpoint_ns", "").split("|")
        if thread is None or any(_AGENTS_NODE.fullmatch(task.partition(":")[0]) for task in enclosing):
            return None
        return self._adapter.mirror.storable(str(thread))


def _tool(spec: ToolSpec) -> BaseTool:
    """The middleware gives it a function for each call."""
    return StructuredTool(
        name=spec.name, description=spec.description, args_schema=spec.parameters, handle_tool_error=True
    )


def _fit_for_strict(spec: ToolSpec) -> ToolSpec:
    """A strict schema cannot have an object with free keys, and we take one in a string as well."""
    fields = dict(spec.parameters["properties"])
    for name, field in fields.items():
        if field["type"] == "object":
            fields[name] = field | {"type": "string"}
    return replace(spec, parameters=spec.parameters | {"properties": fields})


def _offered(request: _Request) -> list[ToolSpec | Json]:
    """A deferred tool costs nothing until it is found. The provider's count of the request then includes it."""
    offered: list[ToolSpec | Json] = []
    for tool in request.tools:
        if not isinstance(tool, BaseTool):  # one of the provider's own
            if not tool.get("defer_loading"):
                offered.append(tool)
        elif not (tool.extras or {}).get("defer_loading"):
            function = convert_to_openai_function(tool)
            offered.append(ToolSpec(function["name"], function.get("description", ""), function.get("parameters", {})))
    if (strategy := request.response_format) is not None:
        schema: Any = getattr(strategy, "schema", strategy)
        offered += [output_spec(spec.json_schema) for spec in ToolStrategy(schema).schema_specs]
    return offered


def _answered(step: AdaptedRequest, request: _Request, response: _Response) -> ExtendedModelResponse[Any]:
    """Raises `ContextOverflow` if the server read only part of the request."""
    message = next((message for message in response.result if isinstance(message, AIMessage)), None)
    if message is None:
        return ExtendedModelResponse(response)
    step.read(reply := _reply(message))
    earlier = request.state["messages"]
    sent = _Sent(receipt=_issue(step, reply), after=earlier[-1].id if earlier else None)
    return ExtendedModelResponse(response, Command(update={"timeslip_sent": sent}))


def _issue(step: AdaptedRequest, reply: Reply) -> _Receipt:
    """Leave a step open, and store nothing of its reply. The conversation's name moves to what was sent."""
    run = step.run
    if run.client.name:
        with run.head.writing():
            run.move_name()
    return _Receipt(
        run=run.id,
        entry=run.head.entry.id,
        number=run.head.entry.number,
        name=run.client.name,
        hash=run.hash.hex(),
        first_request=run.first_request,
        seconds=step.trace().seconds,
        usage=list(astuple(reply.usage)) if reply.usage else [],
        truncated=reply.truncated,
    )


def _settle(mirror: Mirror, receipt: _Receipt, reply: Json) -> None:
    """Record the reply as it now is, and close the run. Does nothing a second time, or if the store was lost."""
    forest = mirror.forest
    if not _is_open(mirror, receipt):
        return
    with forest.transaction(mirror.marks.keyed(receipt["run"]).hex()):
        if not _is_open(mirror, receipt):  # a reply's calls run in parallel, and each of them comes here
            return
        head = Head(forest, forest.point(forest.tree.get(receipt["entry"])))
        client = Client(name=receipt["name"], anonymous=receipt["name"] is None)
        hash = bytes.fromhex(receipt["hash"])
        marks = mirror.marks_of(client, head.view.setup)
        run = ClientRun(mirror.door, client, marks, head, hash, first_request=receipt["first_request"], recognised=True)
        run.id = receipt["run"]
        step = AdaptedRequest(run)
        step.backdate(receipt["seconds"])
        usage = Usage(*receipt["usage"]) if receipt["usage"] else None
        run.finish(step, Answer.of(Reply([reply], usage, receipt["truncated"]), head.view.setup.format, step.model))


def _sent_history(mirror: Mirror, receipt: _Receipt) -> list[Json] | None:
    """The history that the request was made from, after other middleware. None if the store was lost."""
    forest, end = mirror.forest, _latest(mirror, receipt)
    if end is None:
        return None
    messages = [entry.said.message.raw for entry in forest.tree.walk(end, kinds=["message"])]
    return [*forest.point(end).view.setup.opening, *messages[: receipt["number"]]]


def _latest(mirror: Mirror, receipt: _Receipt) -> Entry | None:
    """The run's end if it has one: as it closed, it may have merged with a chat that is the same so far."""
    found = mirror.forest.tree.many([receipt["run"], receipt["entry"]])
    return found.get(receipt["run"]) or found.get(receipt["entry"])


def _is_open(mirror: Mirror, receipt: _Receipt) -> bool:
    latest = _latest(mirror, receipt)
    return latest is not None and latest.id != receipt["run"]


def _reply(message: AIMessage) -> Reply:
    usage = None
    if counts := message.usage_metadata:
        cache = counts.get("input_token_details") or {}
        read, written = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
        usage = Usage(counts["input_tokens"], counts["output_tokens"], read, written)
    return Reply([recorded(message)], usage, was_cut_off(message.response_metadata))


def _reply_in(state: Any) -> Json | None:
    """The reply to the latest request. It is known by its place, since a masked copy may have another id."""
    if not (sent := state.get("timeslip_sent")):
        return None
    ids = [None, *(message.id for message in state["messages"])]
    if sent["after"] not in ids:  # the history has been rewritten since
        return None
    since = state["messages"][ids.index(sent["after"]) :]
    return next((recorded(message) for message in since if isinstance(message, AIMessage)), None)


def _recordable(result: _ToolResult) -> _ToolResult:
    """A result past our limits would stay in the thread's state, and fail every later request."""
    if isinstance(result, ToolMessage):
        try:
            accept(recorded(result), "chat")
        except InvalidInput as error:
            return result.model_copy(update={"content": failure(error).text, "status": "error"})
    return result
