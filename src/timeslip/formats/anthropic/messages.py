"""Anthropic Messages."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from timeslip.core import wording
from timeslip.core.message import Call, Json, Media, Message, Opaque, Part, Result, Role, Text, Thinking, ToolSpec
from timeslip.errors import InvalidInput
from timeslip.formats import wire
from timeslip.formats.wire import as_blocks, content_parts, dumps, filled, need, need_role, readable, without

CALL_ID = re.compile(r"[\w-]+", re.ASCII)

_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_MEDIA_TYPES = {"image": ("image/jpeg", "image/png", "image/gif", "image/webp"), "file": ("application/pdf",)}
_ONLY_IN = {"tool_use": "assistant", "thinking": "assistant", "redacted_thinking": "assistant", "tool_result": "user"}
_TEXTUAL = ("text", "content")  # the sources of a document that are not media
_MARK = "cache_control"
_BRIEF = {"type": "ephemeral", "ttl": "5m"}
_MARKABLE = ("text", "tool_use", "tool_result", "image", "document")


def describe(raw: Json) -> Message:
    role: Any = need_role(raw, "user", "assistant", "system")
    if raw.get("tool_calls"):
        raise InvalidInput('malformed message: tool_calls needs format="chat"')
    if role == "system" and raw.get("output_config") and "content" not in raw:
        return Message("anthropic", role, (), raw)
    parts = content_parts(need(raw, "content", str, list), "content", _part, role)
    if any(isinstance(part, Result) for part in parts):
        role = "tool"
    return Message("anthropic", role, parts, raw)


def _part(block: Json, at: str, role: str) -> Part:
    kind = need(block, "type", str, at=at)
    if _ONLY_IN.get(kind, role) != role:
        raise InvalidInput(f"malformed message: {at}type is {kind!r}, which only the {_ONLY_IN[kind]} may send")
    match kind:
        case "text":
            return Text(need(block, "text", str, at=at), raw=block)
        case "thinking":
            signature = need(block, "signature", str, type(None), at=at) or ""
            return Thinking(need(block, "thinking", str, at=at), len(signature), bound=True, raw=block)
        case "redacted_thinking":
            return Thinking("", len(need(block, "data", str, at=at)), bound=True, raw=block)
        case "tool_use":
            id, name = need(block, "id", str, at=at), need(block, "name", str, at=at)
            return Call(id, name, dumps(need(block, "input", dict, at=at)), raw=block)
        case "tool_result":
            blocks = need(block, "content", str, list, type(None), at=at) or []
            content = content_parts(blocks, f"{at}content", _part, "result")
            return Result(need(block, "tool_use_id", str, at=at), content, bool(block.get("is_error")), raw=block)
        case "image" | "document" if (source := need(block, "source", dict, at=at)).get("type") not in _TEXTUAL:
            url = need(source, "url", str, type(None), at=f"{at}source.")
            if source.get("type") == "base64":
                media_type, data = (need(source, key, str, at=f"{at}source.") for key in ("media_type", "data"))
                url = f"data:{media_type};base64,{data}"
            return Media("image" if kind == "image" else "file", url, block.get("title"), raw=block)
        case "document":
            return Opaque(kind, readable([block["source"].get("data"), block["source"].get("content")]), raw=block)
        case "image_url" | "input_text" | "output_text" | "input_image" | "input_file":
            raise InvalidInput(f"malformed message: {at}type is {kind!r}, which belongs to another format")
    return wire.opaque(kind, block)


def is_directive(raw: Json) -> bool:
    """A system message that only changes a setting, such as the effort. It may go anywhere."""
    return raw.get("role") == "system" and bool(raw.get("output_config")) and not raw.get("content")


def _is_valid(part: Part) -> bool:
    if part.raw and _MARK in part.raw:
        return False
    match part:
        case Text(text):
            return bool(text.strip())
        case Thinking(_, sealed):
            return sealed > 0  # it was cut off before its signature
        case Result(_, inner):
            return all(map(_is_valid, inner))
        case Media(kind, str(url)) if data := _DATA_URL.match(url):
            return data[1] in _MEDIA_TYPES[kind]
    return True


def sendable(message: Message) -> bool:
    parts = message.parts
    whole_response = message.raw.get("type") == "message"
    return bool(parts) and not whole_response and all(map(_is_valid, parts)) and not isinstance(parts[-1], Thinking)


def write(role: Role, parts: Sequence[Part], original: Json | None) -> list[Json]:
    parts = list(parts)
    while parts and (isinstance(parts[-1], Thinking) or not _block(parts[-1])):
        parts.pop()  # a turn may not end in thinking
    blocks = list(filter(None, map(_block, parts)))
    if role == "system" and original is None:
        # Few models take this role among the messages. It loses authority here, which is the safe direction.
        role, blocks = "user", [{"type": "text", "text": wording.SYSTEM_LABEL}, *blocks]
    if not blocks and role == "assistant":
        return []
    extras = original or {}
    if extras.get("type") == "message":  # a whole response: a request may not hold its id, model or usage
        extras = {}
    if role == "tool":
        role = "user"
    return [extras | {"role": role, "content": blocks or as_blocks(wording.EMPTY)}]


def _unmarked(block: Json) -> Json:
    """A caller's marks would pile up past the four that are allowed, so requests carry only ours."""
    return without(block, _MARK)


def _block(part: Part) -> Json | None:
    raw = _unmarked(part.raw or {})
    match part:
        case Text(text) if not text.strip():
            return None
        case Text(text):
            return raw or {"type": "text", "text": text}
        case Thinking(_, sealed) if not sealed:
            return None
        case Call(id, name, arguments) if not part.stored:
            return raw | {"type": "tool_use", "id": id, "name": name, "input": wire.arguments_object(arguments)}
        case Result(id, inner, error) if not (part.stored and all(map(_is_valid, inner))):
            fields = {"type": "tool_result", "tool_use_id": id, "content": _result_content(inner)}
            return raw | fields | filled(is_error=bool(error))
        case Media(kind) if not _is_valid(replace(part, raw=None)):
            return {"type": "text", "text": wording.left_out(kind)}
        case Media(kind, str(url)) if not raw:
            source = {"type": "url", "url": url}
            if data := _DATA_URL.match(url):
                source = {"type": "base64", "media_type": data[1], "data": url[data.end() :]}
            return {"type": "image" if kind == "image" else "document", "source": source}
    return raw


def _result_content(parts: Sequence[Part]) -> Any:
    blocks = list(filter(None, map(_block, parts)))
    if len(blocks) == 1 and blocks[0].keys() == {"type", "text"}:
        return blocks[0]["text"]
    return blocks or ""


def can_show(part: Part, role: Role) -> bool:
    if not isinstance(part, Media) or not part.url or role not in ("user", "tool") or part.kind == "audio":
        return False
    if data := _DATA_URL.match(part.url):
        return data[1] in _MEDIA_TYPES[part.kind]
    return part.url.startswith("http")


def read_tool(tool: Json) -> ToolSpec | None:
    if tool.get("type") not in (None, "custom", "function"):
        return None
    name, schema = need(tool, "name", str, at="tools[]."), need(tool, "input_schema", dict, at="tools[].")
    return ToolSpec(name, tool.get("description") or "", schema)


def write_tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def _mark_places(messages: list[Json], move_back: bool) -> set[int]:
    """The end, the last reply, and where the last request ended, or else the nearest before each that takes a mark.

    The reply comes before its results, which are what a fold replaces. A read looks back only twenty blocks.
    """
    reply = next((i for i in range(len(messages) - 1, -1, -1) if messages[i]["role"] == "assistant"), 0)
    targets = {at for at in (len(messages) - 1, reply, reply - 1) if 0 <= at < len(messages)}
    if not move_back:
        return {at for at in targets if as_blocks(messages[at]["content"])[-1]["type"] in _MARKABLE}
    places = set()
    for target in targets:
        for at in range(target, -1, -1):
            if _takes_a_mark(messages, at):
                places.add(at)
                break
    return places


def _takes_a_mark(messages: list[Json], at: int) -> bool:
    message = messages[at]
    if not message.get("content") or message.get("clear_at") == "next_user_message":
        return False
    last = as_blocks(message["content"])[-1]
    if last["type"] == "tool_result":
        calls = (block for i in range(at - 1, -1, -1) for block in as_blocks(messages[i].get("content") or []))
        last = next((block for block in calls if block.get("id") == last["tool_use_id"]), last)
    caller = last.get("caller")
    if isinstance(caller, dict) and caller.get("type") != "direct":  # the model never sees what its code calls
        return False
    return last["type"] in _MARKABLE


def request(system: str | list[Json] | None, tools: list[Json], messages: list[Json], move_back: bool = True) -> Json:
    """With four cache marks. A mark in the setup sets how long all of them live."""
    opening = [block for block in as_blocks(system or []) if block["text"].strip()]
    mark = next((holder[_MARK] for holder in (*tools, *opening) if holder.get(_MARK)), {"type": "ephemeral"})
    tools, opening, messages = list(map(_unmarked, tools)), list(map(_unmarked, opening)), list(messages)
    if last_of_setup := opening or [tool for tool in tools if not tool.get("defer_loading")]:
        last_of_setup[-1][_MARK] = mark
    for at in _mark_places(messages, move_back):
        *rest, last = as_blocks(messages[at]["content"])
        messages[at] = messages[at] | {"content": [*rest, last | {_MARK: mark}]}
    return filled(system=opening, tools=tools) | {"messages": messages}


def without_thinking_mode(parameters: Json) -> Json:
    """The API refuses `enabled` thinking for a turn that has none, so the mode is off until the next prompt."""
    thinking = parameters.get("thinking")
    if not isinstance(thinking, dict) or thinking.get("type") != "enabled":
        return parameters
    parameters = without(parameters, "thinking")
    match parameters:
        case {"context_management": {"edits": list(edits)} as management}:  # an edit that clears thinking needs it
            kept = [edit for edit in edits if "clear_thinking" not in str(edit)]
            parameters["context_management"] = management | {"edits": kept}
    return parameters


def remarked(request: Json, mark: Json | None) -> Json:
    """`request` with `mark` in place of each of our cache marks, or with none."""
    for field in ("system", "tools"):
        request = _remarked(request, field, mark)
    return request | {"messages": [_remarked(message, "content", mark) for message in request["messages"]]}


def with_brief_marks(request: Json) -> Json:
    """Its messages are cached for five minutes, and its system text and tools for as long as they ask."""
    return request | {"messages": [_remarked(message, "content", _BRIEF) for message in request["messages"]]}


def without_last_mark(request: Json) -> Json:
    """A top-level mark stands for the last of the four."""
    messages = list(request["messages"])
    for at in reversed(range(len(messages))):
        if (unmarked := _remarked(messages[at], "content", None)) != messages[at]:
            messages[at] = unmarked
            break
    return request | {"messages": messages}


def _remarked(holder: Json, field: str, mark: Json | None) -> Json:
    if not isinstance(holder.get(field), list):
        return holder
    blocks = []
    for block in holder[field]:
        if _MARK not in block or (mark and block[_MARK] is _BRIEF):
            blocks.append(block)
        elif mark:
            blocks.append(block | {_MARK: mark})
        else:
            blocks.append(_unmarked(block))
    return holder | {field: blocks}
