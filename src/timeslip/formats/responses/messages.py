"""OpenAI Responses, where each item of a reply is a message of its own."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from timeslip.core import wording
from timeslip.core.message import (
    Call,
    Json,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Role,
    Text,
    Thinking,
    ToolSpec,
    joined_text,
    text_of,
)
from timeslip.errors import InvalidInput
from timeslip.formats import wire
from timeslip.formats.wire import content_parts, dumps, filled, need, need_role, readable, without

CALL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)

_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_PROGRAM = ("program", "program_output")  # the server runs it, over as many replies as its calls take
_NONE = type(None)


def describe(raw: Json) -> Message:
    kind = need(raw, "type", str, _NONE) or "message"
    part: Part
    if kind == "message":
        role = need_role(raw, "system", "developer", "user", "assistant")
        if raw.get("tool_calls"):
            raise InvalidInput('malformed message: tool_calls needs format="chat"')
        parts = content_parts(need(raw, "content", str, list), "content", _part, role)
        if role != "assistant":
            return Message("responses", "user" if role == "user" else "system", parts, raw)
        # Only text may come back in the assistant's name.
        part = Text(text_of(parts), raw=raw, edited=any(isinstance(inner, Media) for inner in parts))
    elif kind == "reasoning":
        sealed = need(raw, "encrypted_content", str, _NONE) or ""
        text = readable([need(raw, "summary", list), raw.get("content")])
        part = Thinking(text, len(sealed), bound=_is_claudes(raw), raw=raw)
    elif kind in _ARGUMENTS:
        part = Call(need(raw, "call_id", str), need(raw, "name", str), need(raw, _ARGUMENTS[kind], str), raw=raw)
    elif kind in _OUTPUTS:
        call_id = need(raw, "call_id", str)
        part = Result(call_id, content_parts(need(raw, "output", str, list), "output", _part, "tool"), raw=raw)
    elif kind in _PROGRAM:
        part = wire.opaque(kind, raw)
    else:
        part = other_item(kind, raw)
    return Message("responses", "tool" if isinstance(part, Result) else "assistant", (part,), raw)


def _is_claudes(reasoning: Json) -> bool:
    """OpenAI Agents puts any model's thinking in such an item, and names the model."""
    match reasoning:
        case {"provider_data": {"model": str(model)}}:
            return "claude" in model.lower() or "anthropic" in model.lower()
    return False


def pairing_id(item: Json) -> str | None:
    """Built-in tools that the client runs pair up as functions do, whatever they are called."""
    key = {"mcp_approval_request": "id", "mcp_approval_response": "approval_request_id"}.get(item["type"], "call_id")
    id = item.get(key)
    if isinstance(id, str) and item.get("execution") != "server":
        return id
    return None


def _is_output(item: Json) -> bool:
    return str(item.get("type")).endswith(("_output", "_approval_response"))


def other_item(kind: str, raw: Json) -> Part:
    if (id := pairing_id(raw)) is None:
        return wire.opaque(kind, raw)
    if not _is_output(raw):
        return Call(id, kind, dumps(without(raw, "type", "id", "call_id", "status")), raw=raw)
    output = raw.get("output")
    if isinstance(output, dict) and "image_url" in output:
        return Result(id, (Media("image", str(output["image_url"])),), raw=raw)
    return Result(id, (wire.opaque(kind, raw),), raw=raw)


def _part(part: Json, at: str, role: str) -> wire.Content:
    text_type = "output_text" if role == "assistant" else "input_text"
    match kind := need(part, "type", str, at=at):
        case "text" | "input_text" | "output_text" if kind != text_type:
            raise InvalidInput(f"malformed message: {at}type must be {text_type!r} here, but is {kind!r}")
        case "input_text" | "output_text":
            return Text(need(part, "text", str, at=at), raw=part)
        case "input_image":
            return Media("image", need(part, "image_url", str, _NONE, at=at), raw=part)
        case "input_file":
            url = need(part, "file_data", str, _NONE, at=at) or need(part, "file_url", str, _NONE, at=at)
            return Media("file", url, part.get("filename"), raw=part)
        case "input_audio":
            return Media("audio", raw=part)
        case "image_url" | "image" | "tool_use" | "tool_result":
            raise InvalidInput(f"malformed message: {at}type is {kind!r}, which belongs to another format")
    return wire.opaque(kind, part)


def _is_lost_image(part: Part) -> bool:
    """Logs sometimes keep an image's place without the image."""
    return isinstance(part, Media) and part.kind == "image" and not part.url and not (part.raw or {}).get("file_id")


def has_foreign_id(item: Json) -> bool:
    prefix = _ID_PREFIXES.get(item.get("type") or "message", "")
    return not str(item.get("id") or prefix).startswith(prefix)


def sendable(message: Message) -> bool:
    if has_foreign_id(message.raw):
        return False
    return not any(isinstance(part, Thinking) or part.edited or _is_lost_image(part) for part in message.parts)


def write(role: Role, parts: Sequence[Part], original: Json | None) -> list[Json]:
    if role == "assistant":
        return drop_reasoning(reply_items(parts))  # only the writer knows when a reply is whole, and may keep it
    outputs = [_output(part) for part in parts if isinstance(part, Result)]
    content = [part for part in parts if isinstance(part, wire.Content)]
    if role == "tool":
        if content:
            outputs += write("user", content, None)
        return outputs
    return [{"role": role} | without(original or {}, "id") | {"content": _write_content(content)}]


def reply_items(parts: Sequence[Part]) -> list[Json]:
    items = list(filter(None, map(_item, parts)))
    while items and items[-1].get("type") == "reasoning":
        items.pop()  # it is refused without the item that followed it
    return items


def drop_reasoning(items: list[Json]) -> list[Json]:
    """An item with an id needs its reasoning. A hosted call needs its id, so only its words can stay."""
    kept: list[Json] = []
    for item in items:
        kind = item.get("type") or "message"
        if _is_hosted_call(item):
            kept += reply_items([Text(f"[{kind}]\n{readable(item)}".strip())])
        elif kind in ("mcp_approval_request", "program_output"):
            kept.append(item)
        elif kind == "message" or kind.startswith("tool_search") or pairing_id(item) is not None:
            kept.append(without(item, "id"))
        elif kind != "reasoning":  # such as a compaction, or a change to the tools
            kept.append(item)
    return kept


def drop_reasoning_and_hosted(items: list[Json]) -> list[Json]:
    """As the first voice did it."""
    kept = []
    for item in items:
        if item.get("type", "message") == "message" or pairing_id(item) is not None:
            kept.append(item if item.get("type") == "mcp_approval_request" else without(item, "id"))
    return kept


def without_repeated_ids(items: list[Json], seen: set[str]) -> list[Json]:
    """Two items with one id are refused. `seen` has the ids of those before, and gains these."""
    kept: list[Json] = []
    for item in items:
        if not isinstance(id := item.get("id"), str):
            kept.append(item)
        elif id in seen:
            kept += [without(one, "id") for one in drop_reasoning([item])]
        else:
            seen.add(id)
            kept.append(item)
    return kept


def _is_hosted_call(item: Json) -> bool:
    kind = item.get("type") or "message"
    return kind == "program" or (kind.endswith("_call") and kind != "tool_search_call" and pairing_id(item) is None)


def is_plain_reasoning(item: Json) -> bool:
    """A compatible server's. It is tied to no other item, and DeepSeek refuses a call without it."""
    return item.get("type") == "reasoning" and bool(item.get("content")) and not item.get("encrypted_content")


def needing_reasoning(history: Sequence[Message]) -> set[int]:
    """The places of the items in those replies that cannot be sent whole without their reasoning."""
    places: set[int] = set()
    for _, neighbours in groupby(enumerate(history), key=lambda pair: pair[1].role):
        reply = {at: message.raw for at, message in neighbours if message.format == "responses"}
        if any(_is_hosted_call(item) or is_plain_reasoning(item) for item in reply.values()):
            places.update(reply)
    return places


def without_lost_programs(items: list[Json], programs: set[str]) -> list[Json]:
    """A program's calls and output may not name one that has left. `programs` has the ids so far, and gains these."""
    kept = []
    for item in items:
        match item:
            case {"type": "program", "call_id": str(id)}:
                programs.add(id)
                kept.append(item)
            case {"type": "program_output", "call_id": str(id)} if id not in programs:
                kept += reply_items([Text(f"[program_output]\n{readable(item)}".strip())])
            case {"caller": {"type": "program", "caller_id": str(id)}} if id not in programs:
                kept.append(without(item, "caller"))
            case _:
                kept.append(item)
    return kept


def _item(part: Part) -> Json | None:
    match part:
        case _ if part.stored:
            return part.stored
        case Text(text) if text:
            return {"type": "message", "role": "assistant", "content": text}  # llama.cpp needs the type
        case Call(id, name, arguments) if part.raw and part.raw["type"] in _ARGUMENTS:
            return part.raw | {"call_id": id, "name": name, _ARGUMENTS[part.raw["type"]]: arguments}
        case Call(id, name, arguments):
            return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments or "{}"}
    return None


def _output(result: Result) -> Json:
    if result.stored and not any(map(_is_lost_image, result.parts)):
        return result.stored
    output = {"type": "function_call_output", "call_id": result.call_id}
    if result.raw and result.raw["type"] not in _OUTPUTS:  # a built-in tool's blocks have no form in a function's
        return output | {"output": text_of(result.parts)}
    return output | {"output": _write_content(result.parts)}


def _write_content(parts: Sequence[wire.Content]) -> str | list[Json]:
    parts = [Text(wording.left_out("image")) if _is_lost_image(part) else part for part in parts]
    if all(isinstance(part, Text) and not part.raw for part in parts):
        return text_of(tuple(parts))
    return [part.raw or _write_part(part) for part in parts]


def _write_part(part: wire.Content) -> Json:
    if not isinstance(part, Media):
        return {"type": "input_text", "text": part.text}
    if part.kind == "image":
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    if part.url and part.url.startswith("data:"):
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.url}
    return {"type": "input_file", "file_url": part.url}


def finish(messages: list[Json], without_reasoning: Callable[[list[Json]], list[Json]] = drop_reasoning) -> list[Json]:
    """Make each call and its output the same kind of tool again, where either was rewritten as a function's."""
    kinds = {(pairing_id(item), _is_output(item)): item["type"] for item in messages if item.get("type")}

    def mended(item: Json) -> Json:
        if not item.get("type") or (id := pairing_id(item)) is None:
            return item
        call, output = kinds.get((id, False)), kinds.get((id, True))
        if call == "custom_tool_call":
            if _is_output(item):
                return item | {"type": "custom_tool_call_output"}
            return item
        if (call == "function_call") == (output == "function_call_output") or item["type"].startswith("function_call"):
            return item
        part = describe(item).parts[0]
        if isinstance(part, Opaque):  # a program, which the first voice pairs like a call
            part = other_item(item["type"], item)
        if isinstance(part, Call):
            return {"type": "function_call", "call_id": id, "name": part.name, "arguments": part.arguments}
        return {"type": "function_call_output", "call_id": id, "output": text_of((part,))}

    result: list[Json] = []
    for _, run in groupby(messages, key=lambda item: _is_output(item) or item.get("role", "assistant") != "assistant"):
        before = list(run)
        after = list(map(mended, before))
        if after != before and not any(map(_is_output, before)):
            after = without_reasoning(after)
        result += after
    return result


def can_show(part: Part, role: Role) -> bool:
    return isinstance(part, Media) and bool(part.url) and part.kind != "audio" and role != "assistant"


def read_tool(tool: Json) -> ToolSpec | None:
    if tool.get("type") != "function":
        return None
    name = need(tool, "name", str, at="tools[].")
    return ToolSpec(name, tool.get("description") or "", tool.get("parameters") or {"type": "object"})


def write_tool(tool: ToolSpec) -> Json:
    return {"type": "function", **vars(tool), "strict": False}  # strict is the default, and forbids optional arguments


def request(system: str | list[Json] | None, tools: list[Json], messages: list[Json]) -> Json:
    return filled(instructions=joined_text(system or ""), tools=tools) | {"input": messages}
