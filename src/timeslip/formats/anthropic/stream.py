"""Putting a streamed Messages reply back together."""

from timeslip.core.message import Json, Reply
from timeslip.formats.contract import Failed
from timeslip.formats.wire import anthropic_usage, arguments_object, without

_WINDOW_FULL = "model_context_window_exceeded"
_DISCARDED = ("refusal", "schema_enforcement_failed")
_UNFINISHED = ("max_tokens", _WINDOW_FULL, "pause_turn", "server_timeout")
_LOST_IN_A_FALLBACK = ("thinking", "redacted_thinking", "connector_text", "tool_use")
_STREAMED_TEXT = {"text_delta": "text", "thinking_delta": "thinking"}


class MessageStream:
    """The SDK's own accumulator would hide a cut-off input, and reshape the blocks that it does not know."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, str] = {}
        self._usage: Json = {}

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self._message = event["message"]
                self._blocks = dict(enumerate(self._message.get("content") or []))
                self._usage = self._message.get("usage") or {}
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] == "text":
                    return block.get("text") or ""
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "error":
                raise Failed(event)
            case "message_delta":
                self._message |= without(event, "type", "delta", "usage")
                self._message |= event["delta"]
                self._usage |= {key: count for key, count in (event.get("usage") or {}).items() if count}
        return ""

    def _add_delta(self, index: int, delta: Json) -> str:
        block, kind = self._blocks[index], delta["type"]
        if field := _STREAMED_TEXT.get(kind):
            block[field] = (block.get(field) or "") + delta[field]
        elif kind == "input_json_delta":
            self._inputs[index] = self._inputs.get(index, "") + delta["partial_json"]
        elif kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]
        else:  # a signature or a compaction comes whole, and so, we assume, does a kind that is new to us
            block |= without(delta, "type")
        return delta["text"] if kind == "text_delta" else ""

    def whole(self, response: Json) -> None:
        self.add({"type": "message_start", "message": response})

    def reply(self) -> Reply | None:
        if not (stop := self._message.get("stop_reason")):
            return None
        for index, text in self._inputs.items():
            if text:
                self._blocks[index]["input"] = arguments_object(text)
        content = _after_fallback([self._blocks[index] for index in sorted(self._blocks)])
        # A full window is an overflow, unless the caller has already seen part of an answer.
        if stop in _DISCARDED or (stop == _WINDOW_FULL and not any(block.get("text") for block in content)):
            raise Failed(f"it stopped with {stop}")
        message = self._message | {"type": "message", "role": "assistant", "content": content, "usage": self._usage}
        return Reply([message], anthropic_usage(self._usage), stop in _UNFINISHED)


def _after_fallback(content: list[Json]) -> list[Json]:
    """Where another model took over from one that declined, the first one's calls and thinking are void."""
    hop = max((at for at, block in enumerate(content) if block.get("type") == "fallback"), default=0)
    declined = [block for block in content[:hop] if block.get("type") not in _LOST_IN_A_FALLBACK]
    return without_unanswered_server_calls(declined) + content[hop:]


def without_unanswered_server_calls(content: list[Json]) -> list[Json]:
    """Only the server can answer its own call, and it refuses a conversation that goes on past one left open."""
    answered = {block.get("tool_use_id") for block in content}
    return [b for b in content if b["type"] not in ("server_tool_use", "mcp_tool_use") or b.get("id") in answered]
