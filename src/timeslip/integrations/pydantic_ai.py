"""pydantic-ai: `Agent(model, capabilities=[TimeslipCapability(budget=32_000)])`."""

import asyncio
import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

from timeslip.core.message import Json, Reply, ToolSpec, Usage
from timeslip.errors import needs_extra
from timeslip.formats.wire import readable
from timeslip.integrations import chat
from timeslip.integrations.adapter import Adapter, Step, StoreOption, jsonable, output_spec, was_cut_off

with needs_extra("timeslip.integrations.pydantic_ai", "pydantic-ai"):
    from pydantic_ai import FunctionToolset, RetryModelRequest, RunContext, Tool
    from pydantic_ai import messages as m
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models import ModelRequestContext

__all__ = ["TimeslipCapability"]

# A response, or some parts of a request with the request that they are in, if it is not of our making.
_Piece = m.ModelResponse | tuple[m.ModelRequest | None, list[m.ModelRequestPart]]


class TimeslipCapability(AbstractCapability[Any]):
    """Keeps each request within `budget`, gives the model fold, recall and update_table, and records the tree.

    `all_messages()` keeps every message, and a run's `conversation_id` names its conversation. `store` is a `Store` or
    a path, else `TIMESLIP_STORE`, else one in-memory store for the process. `prefix` goes before our tools' names.
    """

    def __init__(self, *, budget: int | str | None = 32_000, store: StoreOption = None, prefix: str = "") -> None:
        self._adapter = Adapter("pydantic-ai", budget, store, prefix)
        self._step: Step | None = None
        self.store = self._adapter.store

    def get_toolset(self) -> FunctionToolset[Any]:
        def answer(context: RunContext[Any], /, **_: Any) -> str:
            history = [raw for raw, _ in _recorded(context.messages)]
            return self._adapter.answer(history, self._name(context), context.tool_call_id or "").text

        specs = self._adapter.specs
        return FunctionToolset([Tool.from_schema(answer, s.name, s.description, s.parameters, True) for s in specs])

    async def for_run(self, ctx: RunContext[Any]) -> "TimeslipCapability":
        return copy.copy(self)  # with a step of its own

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history = list(_recorded(request_context.messages))
        if self._step is None:  # or else it was refused, and is to be tried again
            self._step = await asyncio.to_thread(self._begin, ctx, request_context, [raw for raw, _ in history])
        return _fitted(request_context, self._step, history)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: m.ModelResponse
    ) -> m.ModelResponse:
        step, self._step = self._step, None
        if step:
            cut_off = response.finish_reason == "length" or was_cut_off(response.provider_details or {})
            await asyncio.to_thread(step.finish, Reply([_reply(response)], _usage(response), cut_off))
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> m.ModelResponse:
        step, self._step = self._step, None
        if step is not None and await asyncio.to_thread(step.failed, error):
            self._step = step
            raise RetryModelRequest from error
        raise error

    def _begin(self, context: RunContext[Any], request: ModelRequestContext, history: list[Json]) -> Step:
        parameters = request.model_request_parameters
        definitions = [*parameters.function_tools, *parameters.output_tools]
        offered = [ToolSpec(d.name, d.description or "", d.parameters_json_schema) for d in definitions]
        if parameters.output_object and parameters.output_mode in ("native", "auto"):
            offered.append(output_spec(parameters.output_object.json_schema))
        return self._adapter.begin(
            history,
            self._name(context),
            system="\n\n".join(part.content for part in parameters.instruction_parts or ()),
            offered=offered,
            model=request.model.model_name,
        )

    def _name(self, context: RunContext[Any]) -> str | None:
        if not context.conversation_id:
            return None
        return self._adapter.mirror.storable(context.conversation_id)


def _usage(response: m.ModelResponse) -> Usage | None:
    counts = response.usage
    if not counts.input_tokens:
        return None
    return Usage(counts.input_tokens, counts.output_tokens, counts.cache_read_tokens, counts.cache_write_tokens)


def _fitted(request: ModelRequestContext, step: Step, history: list[tuple[Json, _Piece]]) -> ModelRequestContext:
    names = {id: name for raw, _ in history for id, name, _ in chat.calls_of(raw)}
    pieces = step.messages(history, lambda raw: _built(raw, names), _ended)
    messages = _joined(_unhoisted(pieces, step), request.messages[-1])
    settings: Any = request.model_settings or {}
    if step.turn.lost_thinking and _has_a_thinking_budget(request):
        settings = settings | {"anthropic_thinking": {"type": "disabled"}}
    return replace(request, messages=messages, model_settings=settings or None)


def _has_a_thinking_budget(request: ModelRequestContext) -> bool:
    """Whether Claude is to be sent `enabled` thinking, by its own setting or by the one for any model."""
    settings: Any = request.model_settings or {}
    profile: Any = request.model.profile
    if mode := (settings.get("anthropic_thinking") or {}).get("type"):
        return bool(mode == "enabled")
    if request.model.system != "anthropic" or profile.get("anthropic_supports_adaptive_thinking"):
        return False
    return bool(settings.get("thinking") or request.model_request_parameters.thinking)


def _recorded(messages: Sequence[m.ModelMessage]) -> Iterator[tuple[Json, _Piece]]:
    for message in messages:
        if isinstance(message, m.ModelResponse):
            yield _reply(message), message
            continue
        # Results go first, as they do on the wire: anything between them and their calls would end the round.
        for part in sorted(message.parts, key=lambda part: not isinstance(part, m.BaseToolReturnPart)):
            yield _said(part), (message, [part])


def _said(part: m.ModelRequestPart) -> Json:
    match part:
        case m.UserPromptPart(str(text)):
            return {"role": "user", "content": text}
        case m.UserPromptPart(items):
            return {"role": "user", "content": chat.content(_parts(items))}
        case m.BaseToolReturnPart():
            returned = chat.content(_parts([part.model_response_str(), *part.files]))
            return {"role": "tool", "tool_call_id": part.tool_call_id, "content": returned}
        case m.RetryFeedbackPart():
            return {"role": "user", "content": part.model_response()}
        case m.SystemPromptPart(text):
            return {"role": "system", "content": text}
    details = {key: value for key, value in jsonable(part).items() if key != "timestamp"}
    return {"role": "system", "content": readable(details)}


def _parts(items: Sequence[Any]) -> list[Json]:
    return [_content(item) for item in items if not isinstance(item, m.CachePoint)]


def _content(item: Any) -> Json:
    match item:
        case str():
            return chat.text(item)
        case m.TextContent():
            return chat.text(item.content)
        case m.BinaryContent(is_image=True):
            return chat.media("image", item.data_uri)
        case m.BinaryContent():
            return chat.media("file", item.data_uri)
        case m.ImageUrl():
            return chat.media("image", item.url)
        case m.FileUrl():
            return chat.media("file", item.url)
    return chat.opaque(item)


def _reply(response: m.ModelResponse) -> Json:
    parts, thinking, calls = [], [], []
    for part in response.parts:
        match part:
            case m.TextPart(text):
                parts.append(chat.text(text))
            case m.ThinkingPart(text):
                signed_by_claude = bool(part.signature) and "claude" in (response.model_name or "")
                bound = signed_by_claude or part.provider_name == "anthropic"
                thinking.append(chat.reasoning(text, part.signature, bound=bound))
            case m.ToolCallPart():
                calls.append(chat.call(part.tool_call_id, part.tool_name, part.args))
            case _:
                parts.append(chat.opaque(part))
    return chat.reply(parts, thinking, calls)


def _ended(piece: _Piece, words: str) -> _Piece:
    request, [result] = cast(tuple[m.ModelRequest, list[m.ToolReturnPart]], piece)
    if result.tool_kind:  # the framework reads this one itself, as it does a tool search's, so it must keep its shape
        return piece
    text = f"{result.model_response_str(wrap_if_error=False)}\n{words}"
    if result.files:
        return request, [replace(result, content=[text, *result.files])]
    return request, [replace(result, content=text)]


def _unhoisted(pieces: list[_Piece], step: Step) -> list[_Piece]:
    """pydantic-ai takes the system parts that open a history for its standing prompt, so there ours is a user line."""
    for at, piece in enumerate(pieces):
        match piece:
            case (None, [m.SystemPromptPart(text)]) if step.is_our_line(text):
                return [*pieces[:at], (None, [m.UserPromptPart(text)]), *pieces[at + 1 :]]
            case (_, [m.SystemPromptPart()]):
                continue
        break
    return pieces


def _built(raw: Json, names: dict[str, str]) -> _Piece:
    text = chat.text_of(raw)
    match raw["role"]:
        case "assistant":
            calls = [m.ToolCallPart(name, arguments, id) for id, name, arguments in chat.calls_of(raw)]
            return m.ModelResponse([m.TextPart(text), *calls] if text else calls)
        case "tool":
            return None, [m.ToolReturnPart(names.get(raw["tool_call_id"], "tool"), text, raw["tool_call_id"])]
        case "system":
            return None, [m.SystemPromptPart(text)]
    return None, [m.UserPromptPart(text if isinstance(raw["content"], str) else [*map(_item, chat.parts_of(raw))])]


def _item(part: Json) -> m.UserContent:
    if part["type"] == "text":
        return cast(str, part["text"])
    url = part["image_url"]["url"] if part["type"] == "image_url" else part["file"]["file_data"]
    if url.startswith("data:"):
        return m.BinaryContent.from_data_uri(url)
    return m.ImageUrl(url) if part["type"] == "image_url" else m.DocumentUrl(url)


def _joined(pieces: list[_Piece], latest: m.ModelMessage) -> list[m.ModelMessage]:
    """A request that is still whole is the original. The last one carries the instructions."""
    messages: list[m.ModelMessage] = []
    for _, run in groupby(pieces, key=lambda piece: id(piece[0] if isinstance(piece, tuple) else piece)):
        group = list(run)
        if isinstance(group[0], m.ModelResponse):
            messages.append(group[0])
            continue
        original = group[0][0]
        parts = [part for piece in group if isinstance(piece, tuple) for part in piece[1]]
        if original and set(map(id, parts)) == set(map(id, original.parts)):
            messages.append(original)
        else:
            messages.append(replace(original or m.ModelRequest([]), parts=parts))
    if not messages:  # a run with instructions and no prompt
        return [latest]
    if isinstance(last := messages[-1], m.ModelRequest) and isinstance(latest, m.ModelRequest) and last is not latest:
        messages[-1] = replace(latest, parts=last.parts)
    return messages
