"""Putting a streamed Chat Completions reply back together, with every field that the server sent."""

from typing import Any

from timeslip.core.message import Json, Reply, Usage
from timeslip.formats.contract import END, Failed
from timeslip.formats.wire import filled, openai_usage

_STREAMED_TEXT = ("content", "refusal", "reasoning_content", "reasoning", "arguments", "input")
_STREAMED_REASONING = {"reasoning.text": "text", "reasoning.summary": "summary"}


def first_choice(chunk: Json) -> Json:
    return next(iter(chunk.get("choices") or []), {})


def is_closing_usage(chunk: Json) -> bool:
    """The chunk that follows the last choice, in a stream that was asked for its usage."""
    return not chunk.get("choices") and bool((chunk.get("usage") or {}).get("completion_tokens"))


class Calls:
    """Tool calls, put together from their fragments."""

    def __init__(self) -> None:
        self.all: list[Json] = []
        self._by_index: dict[int | None, Json] = {}

    def add(self, fragment: Json) -> Json:
        """Returns the call that the fragment is part of."""
        # Some servers give no index, or the same one for every call. A new id or name then opens a new call.
        fragment = dict(fragment)
        index = fragment.pop("index", None)
        call = self._by_index.get(index)
        id, named = fragment.get("id"), (fragment.get("function") or {}).get("name")
        if call is None or (id and call["id"] and id != call["id"]) or (index is None and named and not id):
            call = self._by_index[index] = {"id": "", "type": "function"}
            self.all.append(call)
        _merge(call, fragment)
        return call


class ChatStream:
    def __init__(self) -> None:
        self._message: Json = {"role": "assistant", "content": None}
        self._calls = Calls()
        self._usage: Usage | None = None
        self._tier: str | None = None
        self._finish: str | None = None
        self._ended = False  # some servers end a whole stream without giving a finish reason

    def add(self, chunk: Json) -> str:
        if chunk.get("error"):
            raise Failed(chunk)
        if chunk is END or is_closing_usage(chunk):
            self._ended = True
        elif chunk.get("choices"):
            self._ended = False
        self._tier = chunk.get("service_tier") or self._tier
        if (usage := chunk.get("usage")) and usage.get("prompt_tokens"):
            self._usage = openai_usage(usage, "prompt_tokens", "completion_tokens", self._tier)
        choice = first_choice(chunk)
        self._finish = choice.get("finish_reason") or self._finish
        delta = dict(choice.get("delta") or {})
        for fragment in delta.pop("tool_calls", None) or []:
            self._calls.add(fragment)
        for fragment in delta.pop("reasoning_details", None) or []:
            self._add_reasoning(dict(fragment))
        _merge(self._message, delta)
        text = delta.get("content")
        return text if isinstance(text, str) else ""

    def whole(self, response: Json) -> None:
        self.add(response)
        choice = response["choices"][0]
        self._message, self._finish = choice["message"], self._finish or "stop"

    def _add_reasoning(self, fragment: Json) -> None:
        # OpenRouter streams a block in pieces and then its signature, which holds only for the whole block.
        details = self._message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        field = _STREAMED_REASONING.get(fragment.get("type", ""))
        if field and not last.get("signature") and all(last.get(key) == fragment.get(key) for key in ("type", "index")):
            _merge(last, fragment | {field: (last.get(field) or "") + (fragment.get(field) or "")})
        else:
            details.append(fragment)

    def reply(self) -> Reply | None:
        if self._finish is None and not (self._ended and (self._message["content"] or self._calls.all)):
            return None
        if (self._finish or "").startswith(("content_filter", "error")):
            raise Failed(f"it stopped with {self._finish}")
        for call in self._calls.all:
            if call["type"] == "function":
                call["function"] = {"name": "", "arguments": ""} | call.get("function", {})
        message = self._message | filled(tool_calls=self._calls.all)
        return Reply([message], self._usage, truncated=self._finish == "length")


def _merge(into: Json, delta: Json) -> None:
    for key, value in delta.items():
        old: Any = into.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            _merge(old, value)
        elif type(old) is type(value) and (isinstance(old, list) or (isinstance(old, str) and key in _STREAMED_TEXT)):
            into[key] += value
        elif value is not None and (value != "" or old is None):
            into[key] = value
