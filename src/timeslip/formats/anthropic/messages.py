"""Anthropic Messages."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from timeslip.core import wording
from timeslip.core.message import Call, Json, Media, Message, Opaque, Part, Result, Role, Text, Thinking, ToolSpec
from timeslip.errors import InvalidInput
from timeslip.formats.wire import arguments_object, dumps, need, need_role, objects, readable

CALL_ID = re.compile(r"[\w-]+", re.ASCII)
IDS_MAY_REPEAT = False

_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_MEDIA_TYPES = {"image": ("image/jpeg", "image/png", "image/gif", "image/webp"), "file": ("application/pdf",)}
_ONLY_IN = {"tool_use": "assistant", "thinking": "assistant", "redacted_thinking": "assistant", "tool_result": "user"}
_MARK = "cache_control"


def describe(raw: Json) -> Message:
    role: Any = need_role(raw, "user", "assistant", "system")
    if raw.get("tool_calls"):
        raise InvalidInput('malformed message: tool_calls needs format="chat"')
    parts = _content(need(raw, "content", str, list), "content", role)
    return Message("anthropic", "tool" if any(isinstance(part, Result) for part in parts) else role, parts, raw)


def _content(content: str | list[Any], at: str, role: str) -> tuple[Any, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return tuple(_part(block, where, role) for block, where in objects(content, at))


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
            content = _content(need(block, "content", str, list, type(None), at=at) or [], f"{at}content", "result")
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
    return Opaque(kind, readable(block), raw=block)


_TEXTUAL = ("text", "content")


def _fine(part: Part) -> bool:
    if part.raw and _MARK in part.raw:
        return False
    match part:
        case Text(text):
            return bool(text.strip())
        case Thinking(_, sealed):
            return sealed > 0  # it was cut off before its signature
        case Result(_, inner):
            return all(map(_fine, inner))
        case Media(kind, str(url)) if data := _DATA_URL.match(url):
            return data[1] in _MEDIA_TYPES[kind]
    return True


def sendable(message: Message) -> bool:
    parts = message.parts
    whole_response = message.raw.get("type") == "message"
    return bool(parts) and not whole_response and all(map(_fine, parts)) and not isinstance(parts[-1], Thinking)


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
    # A whole response has an id, a model and usage, none of which a request may hold.
    extras = original if original and original.get("type") != "message" else {}
    content = blocks or [{"type": "text", "text": wording.EMPTY}]
    return [extras | {"role": "user" if role == "tool" else role, "content": content}]


def _unmarked(block: Json) -> Json:
    """A caller's marks would pile up past the four that are allowed, so requests carry only ours."""
    return {key: value for key, value in block.items() if key != _MARK}


def _block(part: Part) -> Json | None:
    raw = _unmarked(part.raw or {})
    match part:
        case Text(text):
            return (raw or {"type": "text", "text": text}) if text.strip() else None
        case Thinking(_, sealed):
            return raw if sealed else None
        case Call(id, name, arguments) if not part.stored:
            return raw | {"type": "tool_use", "id": id, "name": name, "input": arguments_object(arguments)}
        case Result(id, inner, error) if not (part.stored and all(map(_fine, inner))):
            blocks = list(filter(None, map(_block, inner)))
            content = blocks[0]["text"] if [sorted(block) for block in blocks] == [["text", "type"]] else blocks or ""
            flag = {"is_error": True} if error else {}
            return raw | {"type": "tool_result", "tool_use_id": id, "content": content} | flag
        case Media(kind) if not _fine(replace(part, raw=None)):
            return {"type": "text", "text": wording.left_out(kind)}
        case Media(kind, str(url)) if not raw:
            data = _DATA_URL.match(url)
            source = {"type": "base64", "media_type": data[1], "data": url[data.end() :]} if data else None
            return {"type": "image" if kind == "image" else "document", "source": source or {"type": "url", "url": url}}
    return raw


def finish(messages: list[Json]) -> list[Json]:
    return messages


def can_show(part: Part, role: Role) -> bool:
    if not isinstance(part, Media) or not part.url or role not in ("user", "tool") or part.kind == "audio":
        return False
    data = _DATA_URL.match(part.url)
    return data[1] in _MEDIA_TYPES[part.kind] if data else part.url.startswith("http")


def read_tool(tool: Json) -> ToolSpec | None:
    if tool.get("type") not in (None, "custom", "function"):
        return None
    name, schema = need(tool, "name", str, at="tools[]."), need(tool, "input_schema", dict, at="tools[].")
    return ToolSpec(name, tool.get("description") or "", schema)


def write_tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def request(system: str | list[Json] | None, tools: list[Json], messages: list[Json]) -> Json:
    """With four cache marks. A mark in the setup sets how long all of them live."""
    opening = [block for block in _blocks(system or []) if block["text"].strip()]
    mark = next((holder[_MARK] for holder in (*tools, *opening) if holder.get(_MARK)), {"type": "ephemeral"})
    tools, opening, messages = list(map(_unmarked, tools)), list(map(_unmarked, opening)), list(messages)
    if last_of_setup := opening or [tool for tool in tools if not tool.get("defer_loading")]:
        last_of_setup[-1][_MARK] = mark
    # The end; the call before its results, which are what a fold replaces; and where the last request ended, since
    # a read looks back only twenty blocks.
    reply = next((i for i in range(len(messages) - 1, -1, -1) if messages[i]["role"] == "assistant"), 0)
    for i in {len(messages) - 1, reply, reply - 1} & set(range(max(0, reply - 1), len(messages))):
        *rest, last = _blocks(messages[i]["content"])
        if last["type"] in ("text", "tool_use", "tool_result", "image", "document"):
            messages[i] = messages[i] | {"content": [*rest, last | {_MARK: mark}]}
    return ({"system": opening} if opening else {}) | ({"tools": tools} if tools else {}) | {"messages": messages}


def without_thinking_mode(parameters: Json) -> Json:
    """The API refuses `enabled` thinking for a turn that has none, so the mode is off until the next prompt."""
    thinking = parameters.get("thinking")
    if not isinstance(thinking, dict) or thinking.get("type") != "enabled":
        return parameters
    parameters = {key: value for key, value in parameters.items() if key != "thinking"}
    match parameters:
        case {"context_management": {"edits": list(edits)} as management}:  # an edit that clears thinking needs it
            kept = [edit for edit in edits if "clear_thinking" not in str(edit)]
            parameters["context_management"] = management | {"edits": kept}
    return parameters


def remarked(request: Json, mark: Json | None) -> Json:
    """`request` without our cache marks or, given a top-level `mark`, with that in place of the last of them."""

    def redone(blocks: list[Json], mark: Json | None) -> list[Json]:
        return [
            block if _MARK not in block else block | {_MARK: mark} if mark else _unmarked(block) for block in blocks
        ]

    last = len(request["messages"]) - 1
    messages = [
        m if isinstance(m["content"], str) else m | {"content": redone(m["content"], None if i == last else mark)}
        for i, m in enumerate(request["messages"])
    ]
    return (
        request
        | {key: redone(request[key], mark) for key in ("system", "tools") if key in request}
        | {"messages": messages}
    )


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
