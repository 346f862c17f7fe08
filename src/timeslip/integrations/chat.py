"""A framework's messages are recorded as Chat Completions messages. These make the pieces."""

import base64
import json
import re
from typing import Any

from timeslip.core.message import Json
from timeslip.integrations.adapter import jsonable

_TEXT_FILE = re.compile(r"data:(text/|application/[\w.+-]*(json|xml|yaml|toml)\b)[^,]*;base64,")


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def media(kind: str, url: str) -> Json:
    """A text file costs what its text does, however it is attached."""
    if inline := _TEXT_FILE.match(url):
        return text(base64.urlsafe_b64decode(url[inline.end() :] + "==").decode(errors="replace"))
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def opaque(value: Any) -> Json:
    return {"type": "other", "value": jsonable(value)}


def content(parts: list[Json]) -> str | list[Json]:
    if all(part["type"] == "text" for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def reasoning(words: str, sealed: str | None, *, bound: bool) -> Json:
    """In OpenRouter's form. `bound` is for Claude's, which is valid only while all before it is unchanged."""
    detail = {"type": "reasoning.text", "text": words, "signature": sealed}
    if bound:
        detail["format"] = "anthropic-claude-v1"
    return detail


def call(id: str | None, name: str | None, arguments: Any) -> Json:
    if not isinstance(arguments, str):
        arguments = json.dumps(jsonable(arguments or {}), ensure_ascii=False)
    return {"id": id or "", "type": "function", "function": {"name": name or "", "arguments": arguments}}


def reply(parts: list[Json], thinking: list[Json], calls: list[Json]) -> Json:
    more = {"reasoning_details": thinking, "tool_calls": calls}
    return {"role": "assistant", "content": content(parts)} | {key: value for key, value in more.items() if value}
