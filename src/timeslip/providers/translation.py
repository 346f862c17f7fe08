"""A Chat Completions request as a Responses one, and the reply back again. Reasoning has no place in the first."""

from dataclasses import replace

from timeslip.core.message import Call, Json, Part, Reply, Result, Text, Thinking
from timeslip.errors import InvalidInput
from timeslip.formats.chat import messages as chat
from timeslip.formats.responses import messages as responses


def as_responses_request(request: Json) -> Json:
    """Parameters that have no other name there go as they are, for the server to judge."""
    sent: Json = {}
    for name, value in request.items():
        match name, value:
            case "messages", _:
                sent["input"] = [item for message in value for item in _items(message)]
            case "tools", _:
                sent["tools"] = [_tool(tool) for tool in value]
            case "tool_choice", {"function": {"name": tool}}:
                sent["tool_choice"] = {"type": "function", "name": tool}
            case "reasoning_effort", _:
                sent["reasoning"] = {"effort": value}
            case "response_format", {"type": kind}:
                sent.setdefault("text", {})["format"] = {"type": kind, **value.get("json_schema", {})}
            case "verbosity", _:
                sent.setdefault("text", {})["verbosity"] = value
            case "max_tokens" | "max_completion_tokens", _:
                sent["max_output_tokens"] = value
            case _ if name != "stream_options":
                sent[name] = value
    return sent


def _tool(tool: Json) -> Json:
    if spec := chat.read_tool(tool):
        return responses.write_tool(spec)
    return tool


def _items(raw: Json) -> list[Json]:
    message = chat.describe(raw)
    parts = [_bare(part) for part in message.parts if not isinstance(part, Thinking)]
    for part in parts:
        if not isinstance(part, Text | Call | Result) and not responses.can_show(part, message.role):
            raise InvalidInput("this model needs the Responses API, which has no form for a part of the prompt")
    return responses.write(message.role, parts, None)


def _bare(part: Part) -> Part:
    """Without the JSON of the format that it came in."""
    if isinstance(part, Result):
        part = replace(part, parts=tuple(replace(inner, raw=None) for inner in part.parts))
    return replace(part, raw=None)


def as_chat_reply(reply: Reply) -> Reply:
    described = (responses.describe(item) for item in reply.messages)
    parts = [_bare(part) for message in described for part in message.parts if isinstance(part, Text | Call)]
    return replace(reply, messages=chat.write("assistant", parts, None) or [{"role": "assistant", "content": ""}])
