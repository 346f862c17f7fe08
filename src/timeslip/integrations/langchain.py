"""LangChain and LangGraph: `create_agent(model, tools, middleware=[TimeslipMiddleware(budget=32_000)])`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from timeslip.core.message import Json, Reply, ToolSpec, Usage
from timeslip.errors import InvalidInput, needs_extra
from timeslip.formats import accept
from timeslip.integrations import chat
from timeslip.integrations.adapter import Adapter, Step, StoreOption, output_spec, was_cut_off
from timeslip.turn.tools import failure

with needs_extra("timeslip.integrations.langchain", "langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
    from langchain.agents.structured_output import ToolStrategy
    from langchain_core.messages import AIMessage, AnyMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_function
    from langgraph.config import get_config
    from langgraph.types import Command

__all__ = ["TimeslipMiddleware"]

_Request = ModelRequest[Any]
_Response = ModelResponse[Any]
_ToolResult = ToolMessage | Command[Any]


class TimeslipMiddleware(AgentMiddleware[Any, Any, Any]):
    """Keeps each request within `budget`, gives the model fold, recall and update_table, and records the tree.

    The agent's state keeps every message. A thread's id, if there is one, names its conversation. `store` is a `Store`
    or a path, else `TIMESLIP_STORE`, else one in-memory store for the process. `prefix` goes before our tools' names.
    """

    def __init__(self, *, budget: int | str | None = 32_000, store: StoreOption = None, prefix: str = "") -> None:
        self._adapter = Adapter("langchain", budget, store, prefix)
        self.store = self._adapter.store
        self.tools = [_tool(spec) for spec in self._adapter.specs]

    def wrap_model_call(self, request: _Request, handler: Callable[[_Request], _Response]) -> _Response:
        step = self._begin(request)
        while True:
            try:
                response = handler(self._fitted(request, step))
            except Exception as error:
                if not step.failed(error):
                    raise
            else:
                return _finished(step, response)

    async def awrap_model_call(
        self, request: _Request, handler: Callable[[_Request], Awaitable[_Response]]
    ) -> _Response:
        step = await asyncio.to_thread(self._begin, request)
        while True:
            try:
                response = await handler(await asyncio.to_thread(self._fitted, request, step))
            except Exception as error:
                if not await asyncio.to_thread(step.failed, error):
                    raise
            else:
                return await asyncio.to_thread(_finished, step, response)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        return _recordable(handler(self._bound(request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        return _recordable(await handler(self._bound(request)))

    def _begin(self, request: _Request) -> Step:
        return self._adapter.begin(
            list(map(_recorded, request.messages)),
            self._name(),
            system=request.system_prompt,
            offered=[*map(_spec, request.tools), *_outputs(request)],
            model=str(getattr(request.model, "model_name", None) or getattr(request.model, "model", "")),
        )

    def _fitted(self, request: _Request, step: Step) -> _Request:
        history = [(_recorded(message), message) for message in request.messages]
        request = request.override(messages=step.messages(history, _built, _ended))
        if step.turn.lost_thinking and (getattr(request.model, "thinking", None) or {}).get("type") == "enabled":
            request = request.override(model=request.model.model_copy(update={"thinking": {"type": "disabled"}}))
        if request.response_format is not None:  # LangChain may then make every tool strict
            strict = {spec.name: _tool(_fit_for_strict(spec)) for spec in self._adapter.specs}
            request = request.override(tools=[strict.get(getattr(t, "name", ""), t) for t in request.tools])
        return request

    def _bound(self, request: ToolCallRequest) -> ToolCallRequest:
        """Give one of our tools the history that it is called in. Other middleware still sees the call."""
        if request.tool is None or not self._adapter.is_ours(request.tool.name):
            return request
        id, name, messages = request.tool_call["id"] or "", self._name(), request.state["messages"]

        def answer(**arguments: Any) -> str:
            history = list(map(_recorded, messages))
            if not any((id, arguments) == (other, asked) for raw in history for other, _, asked in chat.calls_of(raw)):
                raise ToolException(failure("it was edited, so it was not run: call it again as it should be").text)
            outcome = self._adapter.answer(history, name, id)
            if outcome.error:
                raise ToolException(outcome.text)
            return outcome.text

        return replace(request, tool=request.tool.model_copy(update={"func": answer}))

    def _name(self) -> str | None:
        thread = get_config().get("configurable", {}).get("thread_id")
        if thread is None:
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


def _spec(tool: BaseTool | Json) -> ToolSpec | Json:
    if not isinstance(tool, BaseTool):  # one of the provider's own
        return tool
    function = convert_to_openai_function(tool)
    return ToolSpec(function["name"], function.get("description", ""), function.get("parameters", {}))


def _outputs(request: _Request) -> list[ToolSpec]:
    strategy: Any = request.response_format
    if strategy is None:
        return []
    return [output_spec(spec.json_schema) for spec in ToolStrategy(getattr(strategy, "schema", strategy)).schema_specs]


def _finished(step: Step, response: _Response) -> _Response:
    if reply := next((message for message in response.result if isinstance(message, AIMessage)), None):
        usage = None
        if counts := reply.usage_metadata:
            cache = counts.get("input_token_details") or {}
            read, written = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
            usage = Usage(counts["input_tokens"], counts["output_tokens"], read, written)
        step.finish(Reply([_recorded(reply)], usage, was_cut_off(reply.response_metadata)))
    return response


def _recordable(result: _ToolResult) -> _ToolResult:
    """A result past our limits would stay in the thread's state, and fail every later request."""
    if isinstance(result, ToolMessage):
        try:
            accept(_recorded(result), "chat")
        except InvalidInput as error:
            return result.model_copy(update={"content": failure(error).text, "status": "error"})
    return result


def _recorded(message: AnyMessage) -> Json:
    parts, thinking = [], []
    blocks: list[Any] = message.content_blocks
    for block in blocks:
        match block:
            case {"type": "text", "text": words}:
                parts.append(chat.text(words))
            case {"type": "reasoning"}:
                extras = block.get("extras") or {}
                sealed = extras.get("signature") or extras.get("encrypted_content")
                thinking.append(chat.reasoning(block.get("reasoning", ""), sealed, bound="signature" in extras))
            case {"type": "non_standard", "value": {"type": "redacted_thinking", "data": sealed}}:
                thinking.append(chat.reasoning("", sealed, bound=True))
            case {"type": "image" | "file" | "audio" | "video" as kind, "base64": data}:
                parts.append(chat.media(kind, f"data:{block.get('mime_type')};base64,{data}"))
            case {"type": "image" | "file" | "audio" | "video" as kind}:
                parts.append(chat.media(kind, block.get("url") or block.get("file_id") or ""))
            case {"type": "tool_call" | "invalid_tool_call"}:
                pass
            case _:
                parts.append(chat.opaque(block))
    match message:
        case AIMessage():
            asked: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
            return chat.reply(parts, thinking, [chat.call(c["id"], c["name"], c["args"]) for c in asked])
        case ToolMessage():
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": chat.content(parts)}
        case SystemMessage():
            return {"role": "system", "content": chat.content(parts)}
        case ChatMessage(role="system" | "assistant" as role):
            return {"role": role, "content": chat.content(parts)}
    return {"role": "user", "content": chat.content(parts)}


def _ended(result: AnyMessage, words: str) -> AnyMessage:
    if isinstance(result.content, str):
        return result.model_copy(update={"content": f"{result.content}\n{words}"})
    return result.model_copy(update={"content": [*result.content, chat.text(words)]})


def _built(raw: Json) -> AnyMessage:
    match raw["role"]:
        case "assistant":
            calls = [{"id": id, "name": name, "args": arguments} for id, name, arguments in chat.calls_of(raw)]
            return AIMessage(chat.text_of(raw), tool_calls=calls)
        case "tool":
            return ToolMessage(chat.text_of(raw), tool_call_id=raw["tool_call_id"])
        case "system":
            return SystemMessage(chat.text_of(raw))
    if isinstance(raw["content"], str):
        return HumanMessage(raw["content"])
    return HumanMessage([*chat.parts_of(raw)])
