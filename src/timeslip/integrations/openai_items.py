"""The items of OpenAI Agents: how each is recorded, and how a copy of one is changed for a cut."""

import json
import marshal
from contextlib import suppress
from itertools import groupby
from typing import Any

from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.formats.fingerprint import plain
from timeslip.formats.responses import messages
from timeslip.formats.wire import plain_json, readable
from timeslip.integrations.context import Ours, Own, Piece

_ORIGINAL = "x-timeslip-item"  # in a stand-in: the item that it stands for, or else that item's JSON text
_SYSTEM = ("system", "developer")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def recorded(item: Any, stored: Json | None = None) -> Json:
    """A copy of an item of the Responses API. A session takes any JSON, so all else gets a stand-in that holds it."""
    if stored and stored == item and _ORIGINAL not in stored:  # as most of a request is, and that was checked before
        return stored
    with suppress(InvalidInput):
        [copy] = plain_json([item], "the item")
        # The system text that opens a history is stored without its nulls and cache marks.
        if isinstance(copy, dict) and (copy.get("role") not in _SYSTEM or plain(copy) == copy):
            with suppress(InvalidInput):
                if _ORIGINAL not in copy:
                    return messages.describe(copy).raw
            return _stand_in(copy) | {_ORIGINAL: copy}
    try:
        return _stand_in(item) | {_ORIGINAL: json.dumps(item, ensure_ascii=False)}
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"an item is not JSON: {error}") from None


def original(raw: Json) -> Any:
    """A copy of the item that was recorded."""
    item = raw.get(_ORIGINAL, raw)
    if isinstance(item, str):
        return json.loads(item)
    return marshal.loads(marshal.dumps(item))  # every run asks for them all, and no other deep copy is as quick


def is_encrypted(raw: Json) -> bool:
    """Whether it records an envelope such as `EncryptedSession`'s, which has neither of an item's fields."""
    item = raw.get(_ORIGINAL)
    return isinstance(item, dict) and "type" not in item and "role" not in item


def _stand_in(item: Any) -> Json:
    match item:
        case {"role": "assistant"}:
            return {"role": "assistant", "content": readable(item.get("content"))}
        case {"role": "user" | "system" | "developer" as role}:
            return {"role": role, "content": _content(item.get("content"))}
        case {"type": "function_call_output" | "custom_tool_call_output" as kind, "call_id": str(id)}:
            return {"type": kind, "call_id": id, "output": _content(item.get("output"))}
    return {"type": "other"}


def _content(content: Any) -> list[Json]:
    if not isinstance(content, list):
        content = [content]
    return [_part(part) for part in content]


def _part(part: Any) -> Json:
    match part:
        case str(text) | {"text": str(text)}:
            return {"type": "input_text", "text": text}
        case {"image_url": str(url) | {"url": str(url)}}:
            return {"type": "input_image", "image_url": url}
        case {"file_data": str(data)} | {"file": {"file_data": str(data)}}:
            return {"type": "input_file", "file_data": data}
    return {"type": "other", "text": readable(part)}


def to_send(pieces: list[Piece], items: list[Any], history: list[Json]) -> list[Any]:
    """The SDK's own `items`, which were recorded as `history`, with copies of those that a cut has changed."""
    if len(pieces) == len(items) and pieces == list(map(Own, range(len(items)))):
        return items

    def is_of_a_reply(piece: Piece) -> bool:
        return isinstance(piece, Own) and messages.describe(history[piece.index]).role == "assistant"

    sent: list[Json] = []
    for is_reply, neighbours in groupby(pieces, is_of_a_reply):
        if is_reply:
            sent += _reply([(piece, items[piece.index]) for piece in neighbours if isinstance(piece, Own)])
            continue
        for piece in neighbours:
            if isinstance(piece, Ours):
                sent.append({"role": piece.role, "content": piece.text})
            else:
                sent.append(_prompt_or_result(piece, items[piece.index]))
    return messages.finish(messages.without_lost_programs(sent, set()))


def _reply(pieces: list[tuple[Own, Json]]) -> list[Json]:
    """OpenAI takes a reply's reasoning back only with all of the items that followed it, and those only with it."""
    sent, is_whole = [], True
    for own, item in pieces:
        kind = item.get("type") or "message"
        if (kind == "reasoning" and not own.thinking) or own.hidden_calls or own.text == "":
            is_whole = False
        elif own.text is None:
            sent.append(item)
        elif kind == "message":
            sent.append(item | {"content": [{"type": "output_text", "text": own.text, "annotations": []}]})
        else:
            sent.append({"role": "assistant", "content": own.text})
            is_whole = False
    if is_whole or any(map(_is_loose_reasoning, sent)):
        return sent
    return messages.drop_reasoning(sent)


def _is_loose_reasoning(item: Json) -> bool:
    """Another provider's is tied to no other item, and that provider may refuse a call without it."""
    return messages.is_plain_reasoning(item) or (item.get("type") == "reasoning" and messages.has_foreign_id(item))


def _prompt_or_result(own: Own, item: Json) -> Json:
    if own.text is not None:
        if item.get("type") in _OUTPUTS:
            item = item | {"output": own.text}
        elif "role" in item:
            item = item | {"content": own.text}
        else:  # a built-in tool's result has no field for shorter words
            item = {"type": "function_call_output", "call_id": messages.pairing_id(item), "output": own.text}
    if own.ending and item.get("type") in _OUTPUTS:
        match item.get("output"):
            case str(text):
                return item | {"output": f"{text}\n{own.ending}"}
            case list(parts):
                return item | {"output": [*parts, {"type": "input_text", "text": own.ending}]}
    return item
