"""Messages on the official `anthropic` SDK."""

from collections.abc import Callable
from itertools import groupby

from timeslip.core.message import Format, Json, Usage, counts
from timeslip.formats.wire import arguments_object
from timeslip.providers.endpoint import Endpoint
from timeslip.providers.model import Reply
from timeslip.providers.sdk import Connection, Failed

_MOST_PARTS = 10  # of one paused turn; each is a request that is paid for
_WINDOW_FULL = "model_context_window_exceeded"
_STREAMED_TEXT = {"text_delta": "text", "thinking_delta": "thinking"}


class MessagesModel:
    format: Format = "anthropic"
    calls_tools = True
    window = None

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._connection = Connection(name, endpoint)

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {"max_tokens": max_tokens, **_with_beta_header(with_valid_thinking(request))}
        content: list[Json] = []
        usage = Usage()
        for _ in range(_MOST_PARTS):
            part = await self._connection.stream("/v1/messages", arguments, MessageStream(), on_text)
            message = part.messages[0]
            content += message["content"]
            usage += part.usage or Usage()
            if message["stop_reason"] != "pause_turn":
                break
            # The server paused its own tools, and goes on when it is sent the turn so far.
            with self._connection.reading():
                so_far = [block for block in content if block["type"] != "text" or block["text"].strip()]
                if container := message.get("container"):
                    arguments.setdefault("container", container["id"])
            arguments["messages"] = [*request["messages"], {"role": "assistant", "content": so_far}]
        if part.truncated:
            with self._connection.reading():
                content = _without_unanswered_server_calls(content)
        return Reply([message | {"content": content}], usage if usage.input_tokens else None, part.truncated)


def with_valid_thinking(request: Json, *, hidden: bool = False) -> Json:
    """The API refuses `enabled` thinking for a turn that has none, so the mode is off until the next prompt.

    `hidden` says that the latest calls had thinking which is not in the request.
    """
    match request:
        case {"thinking": {"type": "enabled"}} if hidden or _turn_lost_its_thinking(request["messages"]):
            request = {key: value for key, value in request.items() if key != "thinking"}
        case _:
            return request
    match request:
        case {
            "context_management": {"edits": list(edits)} as management
        }:  # an edit that clears thinking needs the mode
            kept = [edit for edit in edits if "clear_thinking" not in str(edit)]
            request["context_management"] = management | {"edits": kept}
    return request


def _turn_lost_its_thinking(messages: list[Json]) -> bool:
    """Whether the request returns tool results to a turn that does not open with thinking, as after an eviction."""
    opening: set[str] = set()
    # Neighbours of one role are one message to the API, so a reminder after the results does not end the turn.
    for role, neighbours in groupby(reversed(messages), key=lambda message: message["role"]):
        kinds = {block["type"] for m in neighbours if isinstance(m["content"], list) for block in m["content"]} | {
            "text"
        }
        if role == "assistant":
            opening = kinds
        elif "tool_result" not in kinds:
            break
    return bool(opening) and not opening & {"thinking", "redacted_thinking"}


def _with_beta_header(request: Json) -> Json:
    arguments = dict(request)
    if betas := arguments.pop("betas", None):
        headers = {name.lower(): value for name, value in (request.get("extra_headers") or {}).items()}
        names = [headers.get("anthropic-beta"), *([betas] if isinstance(betas, str) else betas)]
        arguments["extra_headers"] = headers | {"anthropic-beta": ",".join(filter(None, names))}
    return arguments


def _without_unanswered_server_calls(content: list[Json]) -> list[Json]:
    """Only the server can answer its own call, and it refuses a conversation that goes on past one left open."""
    answered = {block.get("tool_use_id") for block in content}
    return [b for b in content if b["type"] not in ("server_tool_use", "mcp_tool_use") or b.get("id") in answered]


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
                return block.get("text") or "" if block["type"] == "text" else ""
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "error":
                raise Failed(event)
            case "message_delta":
                self._message |= {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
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
            block |= {key: value for key, value in delta.items() if key != "type"}
        return delta["text"] if kind == "text_delta" else ""

    def whole(self, response: Json) -> None:
        self.add({"type": "message_start", "message": response})

    def reply(self) -> Reply | None:
        if not (stop := self._message.get("stop_reason")):
            return None
        for index, text in self._inputs.items():
            if text:
                self._blocks[index]["input"] = arguments_object(text)
        content = [self._blocks[index] for index in sorted(self._blocks)]
        # A full window is an overflow, unless the caller has already seen part of an answer.
        if stop == "refusal" or (stop == _WINDOW_FULL and not any(block.get("text") for block in content)):
            raise Failed(f"it stopped with {stop}")
        kinds = ("input", "cache_read_input", "cache_creation_input", "output")
        fresh, read, written, output = counts(*(self._usage.get(f"{kind}_tokens") for kind in kinds))
        message = self._message | {"type": "message", "role": "assistant", "content": content, "usage": self._usage}
        truncated = stop in ("max_tokens", _WINDOW_FULL, "pause_turn")
        return Reply([message], Usage(fresh + read + written, output, read, written), truncated)
