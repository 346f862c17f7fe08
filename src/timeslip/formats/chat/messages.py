"""OpenAI Chat Completions, which most other servers speak too."""

import re
from collections.abc import Sequence
from typing import Any

from timeslip.core import wording
from timeslip.core.message import Call, Json, Media, Message, Part, Result, Role, Text, Thinking, ToolSpec, text_of
from timeslip.errors import InvalidInput
from timeslip.formats import wire
from timeslip.formats.wire import dumps, filled, need, need_role, parse_arguments, readable, without

CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
NO_REASONING = " "  # for a server that refuses a reply with none

_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")  # added by compatible servers
# What compatible servers put in a reply, and no request has a place for.
_REPLY_ONLY = ("channel", "executed_tools", "index", "finish_reason", "logprobs", "token_id", "token_ids")
_NONE = type(None)


def describe(raw: Json) -> Message:
    role = need_role(raw, "system", "developer", "user", "assistant", "tool")
    if role == "tool":
        result = Result(need(raw, "tool_call_id", str), _content(need(raw, "content", str, list)), raw=raw)
        return Message("chat", "tool", (result,), raw)
    if role != "assistant":
        return Message("chat", "user" if role == "user" else "system", _content(need(raw, "content", str, list)), raw)
    parts: list[Part] = [_thinking(key, raw[key]) for key in _THINKING_FIELDS if raw.get(key)]
    parts += _content(need(raw, "content", str, list, _NONE) or [])
    if isinstance(raw.get("refusal"), str):
        parts.append(Text(raw["refusal"]))
    parts += wire.content_parts(need(raw, "tool_calls", list, _NONE) or [], "tool_calls", _call)
    return Message("chat", "assistant", tuple(parts), raw)


def _thinking(key: str, value: Any) -> Thinking:
    listed = value if isinstance(value, list) else []
    details = [detail for detail in listed if isinstance(detail, dict)]
    sealed = sum(len(str(detail.get("data") or detail.get("signature") or "")) for detail in details)
    bound = any(str(detail.get("format")).startswith("anthropic") for detail in details)
    return Thinking(readable(value), sealed, bound, raw={key: value})


def _content(content: str | list[Any]) -> tuple[wire.Content, ...]:
    return wire.content_parts(content, "content", _part)


def _part(part: Json, at: str) -> wire.Content:
    match kind := need(part, "type", str, at=at):
        case "text":
            return Text(need(part, "text", str, at=at), raw=part)
        case "image_url":
            url = need(need(part, "image_url", dict, at=at), "url", str, at=f"{at}image_url.")
            return Media("image", url, raw=part)
        case "file":
            file = need(part, "file", dict, at=at)
            return Media("file", need(file, "file_data", str, _NONE, at=f"{at}file."), file.get("filename"), raw=part)
        case "input_audio":
            return Media("audio", raw=part)
        case "input_text" | "output_text" | "input_image" | "input_file":
            raise InvalidInput(f'malformed message: {at}type is {kind!r}, which needs format="responses"')
        case "tool_use" | "tool_result":
            raise InvalidInput(f'malformed message: {at}type is {kind!r}, which needs format="anthropic"')
    return wire.opaque(kind, part)


def _call(call: Json, at: str) -> Call:
    key, arguments = "function", "arguments"
    if call.get("type") == "custom":
        key, arguments = "custom", "input"
    inner, inside = need(call, key, dict, at=at), f"{at}{key}."
    name = need(inner, "name", str, at=inside)
    return Call(need(call, "id", str, at=at), name, need(inner, arguments, str, at=inside), raw=call)


def _is_cut_off(call: Call) -> bool:
    """Arguments cut off in the middle. Local servers parse them, and would refuse every later request."""
    return not (call.raw and call.raw.get("type") == "custom") and parse_arguments(call.arguments) is None


def sendable(message: Message) -> bool:
    raw = message.raw
    if message.role != "assistant":
        return bool(raw["content"])
    if message.calls:
        return not any(map(_is_cut_off, message.calls))
    return bool(raw.get("content")) and raw.get("tool_calls") != []


def write(role: Role, parts: Sequence[Part], original: Json | None) -> list[Json]:
    results = [part for part in parts if isinstance(part, Result)]
    content = [part for part in parts if isinstance(part, wire.Content)]
    if role == "tool":
        # Results hold text only, so their media follow in a user message, with any words of the user's.
        media = [inner for result in results for inner in result.parts if isinstance(inner, Media)]
        written = list(map(_write_result, results))
        if media or content:
            written += write("user", media + content, None)
        return written
    extras = without(original or {}, "content", "tool_calls", "refusal", *_THINKING_FIELDS)
    message: Json = {"role": role, "content": _write_content(content), **extras}
    if role != "assistant":
        return [message | {"content": message["content"] or wording.EMPTY}]
    for part in parts:
        if isinstance(part, Thinking) and part.raw:
            message |= part.raw
    if calls := [_write_call(part) for part in parts if isinstance(part, Call)]:
        return [message | {"content": message["content"] or None, "tool_calls": calls}]
    if message["content"]:
        return [message]
    # An empty turn is refused by some servers, but one with a field of its own may be carrying a signature.
    if any(without(extras, "role").values()):
        return [message | {"content": ""}]
    return []


def _write_content(parts: Sequence[wire.Content]) -> str | list[Json]:
    if all(isinstance(part, Text) and not part.raw for part in parts):
        return text_of(tuple(parts))
    return [part.raw or _write_part(part) for part in parts if part.raw or part != Text("")]


def _write_part(part: wire.Content) -> Json:
    if not isinstance(part, Media):
        return {"type": "text", "text": part.text}
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": part.url}}


def _write_call(call: Call) -> Json:
    if call.stored and not _is_cut_off(call):
        return call.stored
    if call.raw and call.raw.get("type") == "custom":
        return call.raw | {"id": call.id, "custom": {"name": call.name, "input": call.arguments}}
    arguments = call.arguments
    if not arguments or _is_cut_off(call):
        arguments = dumps(wire.arguments_object(arguments))
    function = {"name": call.name, "arguments": arguments}
    return (call.raw or {}) | {"id": call.id, "type": "function", "function": function}


def _write_result(result: Result) -> Json:
    media = any(isinstance(part, Media) for part in result.parts)
    if result.stored and result.parts and not media:
        return result.stored
    parts = result.parts
    if media:
        parts += (Text(wording.MEDIA_FOLLOWS),)
    return (result.raw or {}) | {"role": "tool", "tool_call_id": result.call_id, "content": text_of(parts)}


def whole_result(result: Result) -> Json:
    """A result as it is stored, with its media inside."""
    return {"role": "tool", "tool_call_id": result.call_id, "content": _write_content(result.parts)}


def can_show(part: Part, role: Role) -> bool:
    if not isinstance(part, Media) or not part.url or role not in ("user", "tool"):
        return False
    return part.kind == "image" or (part.kind == "file" and part.url.startswith("data:"))


def read_tool(tool: Json) -> ToolSpec | None:
    if tool.get("type") != "function":
        return None
    function = need(tool, "function", dict, at="tools[].")
    name = need(function, "name", str, at="tools[].function.")
    return ToolSpec(name, function.get("description") or "", function.get("parameters") or {"type": "object"})


def write_tool(tool: ToolSpec) -> Json:
    return {"type": "function", "function": vars(tool).copy()}


def request(system: str | list[Json] | None, tools: list[Json], messages: list[Json]) -> Json:
    if system:
        messages = [{"role": "system", "content": system}, *messages]
    return {"messages": list(messages)} | filled(tools=tools)


def as_taken_back(reply: Json, original: Json, renamed: dict[str, str]) -> Json:
    """A reply without the fields that its server refuses, and with those of `original` that it demands.

    `renamed` has the id that each of its calls is now sent under.
    """
    reply = without(reply, *_REPLY_ONLY)
    if isinstance(audio := reply.get("audio"), dict) and "id" in audio:
        reply["audio"] = {"id": audio["id"]}
    if isinstance(original.get("reasoning_content"), str):
        reply.setdefault("reasoning_content", NO_REASONING)
    if isinstance(details := reply.get("reasoning_details"), list):  # a signature names its call
        reply["reasoning_details"] = [_renamed_detail(detail, renamed) for detail in details]
    return reply


def _renamed_detail(detail: Any, renamed: dict[str, str]) -> Any:
    match detail:
        case {"id": str(id)} if id in renamed:
            return detail | {"id": renamed[id]}
    return detail


def for_gemini(messages: list[Json]) -> list[Json]:
    """Gemini wants a signature on a turn's first call, and documents a placeholder for calls that it did not make."""
    placeholder = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
    mended = []
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):  # it refuses blank text
            content = [part for part in content if part["type"] != "text" or part["text"].strip()]
        elif isinstance(content, str) and not content.strip():
            content = None
        if calls := message.get("tool_calls"):
            first, *rest = calls
            if not first.get("extra_content"):
                first = first | placeholder
            mended.append(message | {"content": content or None, "tool_calls": [first, *rest]})
        else:
            mended.append(message | {"content": content or wording.EMPTY})
    return mended
