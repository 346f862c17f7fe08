"""ChatGPT's data export. Its nodes are no API's messages, so they become Chat Completions."""

from collections import Counter

from timeslip.core import wording
from timeslip.core.entries import Setup
from timeslip.core.message import Json
from timeslip.formats.wire import dumps, readable
from timeslip.formats.writer import sendable_name
from timeslip.transcripts.records import Record, field, seconds
from timeslip.transcripts.transcript import LoggedStep, Transcript, gap, parents_first

_TEXT_FIELDS = ("title", "url", "text", "result", "summary", "user_profile", "user_instructions", "model_set_context")


def recognises(record: Json) -> bool:
    return any(isinstance(node, dict) and "message" in node for node in field(record, dict, "mapping").values())


def read(records: list[Record], warnings: list[str]) -> list[Transcript]:
    warnings += [f"{record.where}: skipped: it has no messages" for record in records if not recognises(record.data)]
    return [_conversation(record, warnings) for record in records if recognises(record.data)]


def _conversation(record: Record, warnings: list[str]) -> Transcript:
    data, nodes = record.data, record.data["mapping"]
    own_id = field(data, str, "conversation_id") or field(data, str, "id")
    transcript = Transcript(own_id and f"chatgpt {own_id}", Setup("chat", None))
    parents = {id: field(node, str, "parent") for id, node in nodes.items()}
    children = Counter(parents.values())
    listed_by = {str(child): id for id, node in nodes.items() for child in field(node, list, "children")}
    places: dict[str, LoggedStep | None] = {}
    # A node that is lost is still listed by its parent, so the two sides can be joined where they belong.
    lost = {id: listed_by.get(parent, parent) for id, parent in parents.items() if parent not in nodes}
    for id in parents_first(parents | lost):
        where, parent = f"{record.where}, node {id:.60}", parents[id]
        at = places.get(parent)
        if parent and parent not in places:
            at = places.get(listed_by.get(parent, ""), transcript.live)
            warnings.append(gap(where, parent, joined=at is not None))
        node = field(nodes[id], dict, "message")
        before = field(at and at.content, dict)
        message = _message(node, id, before)
        if message and message["role"] == before.get("role") == "tool" and children[parent] == 1:
            before["content"] += "\n\n" + message["content"]  # one call has one result, however many pages it quotes
        elif message:
            at = transcript.add(LoggedStep(at, message, where, seconds(node.get("create_time")), id))
            if not (at.time or at.parent):
                at.time = seconds(data.get("create_time"))
            if message["role"] == "assistant":
                at.model = field(node, str, "metadata", "model_slug")
        places[id] = at
    transcript.live = places.get(field(data, str, "current_node")) or transcript.live
    return transcript


def _message(node: Json, id: str, before: Json) -> Json | None:
    role, text = field(node, str, "author", "role"), _text(field(node, dict, "content"))
    recipient = field(node, str, "recipient")
    if role == "assistant" and recipient not in ("", "all"):
        function = {"name": sendable_name(recipient), "arguments": dumps({"input": text})}
        call = {"id": id[:40], "type": "function", "function": function}
        return {"role": role, "content": None, "tool_calls": [call]}
    if role == "tool" and (calls := before.get("tool_calls")):
        return {"role": role, "tool_call_id": calls[0]["id"], "content": text}
    if role == "tool" and text:
        return {"role": role, "tool_call_id": id, "content": text}
    if role != "tool" and (thoughts := readable(field(node, list, "content", "thoughts"))):
        return {"role": role, "content": text, "reasoning_content": thoughts}
    if text:
        return {"role": role, "content": text}
    return None


def _text(content: Json) -> str:
    pieces = [field(content, str, name) for name in _TEXT_FIELDS]
    for part in field(content, list, "parts"):
        if not isinstance(part, dict):
            pieces.append(field(part, str))
        elif text := field(part, str, "text"):
            pieces.append(text)
        elif "image" in field(part, str, "content_type"):  # an export holds only a pointer to each picture
            pieces.append(wording.left_out("image"))
        else:
            pieces.append(wording.left_out("attachment"))
    return "\n".join(filter(None, pieces))
