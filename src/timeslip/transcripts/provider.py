"""The providers' own JSON, in any of the three formats: a list of messages, request bodies, or SWE-agent's history."""

from typing import Any

from timeslip.api.timeline import amended
from timeslip.core.entries import Setup
from timeslip.core.message import Format, Json
from timeslip.errors import InvalidInput
from timeslip.transcripts.records import Record, field, numbered
from timeslip.transcripts.transcript import LoggedStep, Transcript, is_reply

_ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document", "compaction"}
_RESPONSES_ITEMS = ("function_call", "function_call_output", "reasoning", "custom_tool_call")


def recognises(record: Json) -> bool:
    return _is_message(record) or any(map(_is_message, _messages(record)))


def _is_message(item: Any) -> bool:
    spoken = field(item, str, "role") in ("system", "developer", "user", "assistant", "tool")
    return (spoken and ("content" in item or "tool_calls" in item)) or field(item, str, "type") in _RESPONSES_ITEMS


def _messages(body: Json) -> list[Any]:
    if isinstance(body.get("input"), str) and "model" in body:
        return [{"role": "user", "content": body["input"]}]
    return field(body, list, "messages") or field(body, list, "input")


def read(records: list[Record], warnings: list[str]) -> list[Transcript]:
    if any(_is_message(record.data) for record in records):
        return [_transcript({}, records, warnings)]
    transcripts = []
    for record in records:
        if messages := _messages(record.data):
            noun = "message"
            if len(records) > 1:
                noun = f"{record.where}, message"
            transcripts.append(_transcript(record.data, numbered(messages, noun, warnings), warnings))
        else:
            warnings.append(f"{record.where}: skipped: it has no messages")
    return transcripts


def _transcript(body: Json, records: list[Record], warnings: list[str], format: Format | None = None) -> Transcript:
    setup = Setup(format or _format(body, [record.data for record in records]), None)
    for name, option in (("system", "system"), ("instructions", "system"), ("tools", "tools")):
        try:
            if body.get(name):
                setup = amended(setup, **{option: body[name]})
        except InvalidInput as error:
            warnings.append(f"{name}: skipped: {error}")
    transcript, replying = Transcript("", setup), False
    if id := body.get("conversation_id") or body.get("session_id") or body.get("id"):
        transcript.key = f"request {id}"
    for record in records:
        step = transcript.add(LoggedStep(transcript.live, record.data, record.where))
        by_model = is_reply(record.data)
        if by_model and not replying:
            step.model = field(body, str, "model")
        replying = by_model and setup.format != "chat"
    return transcript


def _format(body: Json, messages: list[Json]) -> Format:
    """Plain text is the same in all three, and is taken for chat."""
    blocks = {field(block, str, "type") for message in messages for block in field(message, list, "content")}
    if any(message.get("tool_calls") or message.get("role") == "tool" for message in messages):
        return "chat"
    if "input" in body or blocks & {"input_text", "output_text", "input_image", "input_file"}:
        return "responses"
    if "system" in body or blocks & _ANTHROPIC_BLOCKS or any(kind.endswith("_tool_use") for kind in blocks):
        return "anthropic"
    if any("role" not in message and "type" in message for message in messages):
        return "responses"
    tools = field(body, list, "tools")
    if any(field(tool, dict, "function") for tool in tools):
        return "chat"
    if tools or field(body, str, "model").startswith("claude"):
        return "anthropic"
    return "chat"


def recognises_swe_agent(record: Json) -> bool:
    return any(field(message, str, "role") for message in field(record, list, "history"))


def read_swe_agent(records: list[Record], warnings: list[str]) -> list[Transcript]:
    transcripts = []
    for run in filter(recognises_swe_agent, (record.data for record in records)):
        history = [Record(one.where, _as_chat(one.data)) for one in numbered(run["history"], "message", warnings)]
        model = field(run, str, "replay_config", "agent", "model", "name")
        transcripts.append(_transcript({"model": model}, history, warnings, "chat"))
    return transcripts


def _as_chat(logged: Json) -> Json:
    """Without the fields that a provider would refuse. `thought` and `action` only repeat the content and the calls."""
    message = {key: logged.get(key) for key in ("role", "content")}
    if calls := logged.get("tool_calls"):
        message["tool_calls"] = calls
    if message["role"] == "tool":
        ids = field(logged, list, "tool_call_ids") or [logged.get("tool_call_id")]
        message["tool_call_id"] = ids[0]
    return message
