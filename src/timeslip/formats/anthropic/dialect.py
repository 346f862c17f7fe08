"""Anthropic Messages through the proxy."""

from typing import Any

from timeslip.core.message import Format, Json
from timeslip.formats.anthropic.messages import remarked, without_last_mark
from timeslip.formats.wire import without

FORMAT: Format = "anthropic"
ROUTE = "/messages"
HISTORY = "messages"
NAMED_EVENTS = True

_BILLING = "x-anthropic-billing-header:"  # opens a system block that Claude Code changes with every request
_ERRORS = {400: "invalid_request_error", 413: "request_too_large"}


def _billing(body: Json) -> list[Json]:
    match body.get("system"):
        case [{"text": str(text)} as block, *_] if text.startswith(_BILLING):
            return [block]
    return []


def unmanageable(body: Json) -> str | None:
    if body.get("thread"):
        return "the provider holds the history (thread)"
    return None


def system_and_tools(body: Json) -> tuple[Any, Any]:
    if _billing(body):
        return body["system"][1:], body.get("tools")
    return body.get("system"), body.get("tools")


def structured(body: Json) -> bool:
    match body:
        case (
            {"output_format": dict()}
            | {"output_config": {"format": dict()}}
            | {"messages": [*_, {"role": "assistant"}]}
        ):
            return True
    return False


def _first_mark(body: Json) -> Json | None:
    """The client's first cache mark, which has the longest life of them."""
    lists = [body.get("tools"), body.get("system"), *(message.get("content") for message in body["messages"])]
    marks = (block.get("cache_control") for blocks in lists if isinstance(blocks, list) for block in blocks)
    return next(filter(None, marks), None)


def outgoing(body: Json, request: Json) -> Json:
    if automatic := body.get("cache_control"):
        request = without_last_mark(remarked(request, automatic))
    else:  # cache writes cost more, so we place marks only for a client that does
        request = remarked(request, _first_mark(body))
    system = request.get("system", [])
    if billing := _billing(body):
        request["system"] = billing + system
    elif isinstance(body.get("system"), str) and len(system) == 1 and system[0].keys() == {"type", "text"}:
        request["system"] = body["system"]  # one block with no mark goes as the string that it came as
    return without(body, "system", "tools") | request


def _is_ours(block: Json, ours: tuple[str, ...]) -> bool:
    return block.get("type") == "tool_use" and block.get("name") in ours


class Splice:
    """Sends one `message_start`, and numbers the blocks of all rounds as those of one message."""

    def __init__(self, body: Json, ours: tuple[str, ...]) -> None:
        self._ours = ours
        self._places: dict[int, int] = {}  # this round's blocks, with the index that the client knows each by
        self._blocks = 0
        self._started = False
        self._usage: Json = {}  # of a later round, whose start the client is not sent

    def take(self, event: Json) -> list[Json]:
        match event:
            case {"type": "message_start", "message": message}:
                self._places = {}
                if self._started:
                    self._usage = message.get("usage") or {}
                    return []
                self._started, self._blocks = True, len(message.get("content") or [])
            case {"type": "content_block_start", "index": index, "content_block": block}:
                if not _is_ours(block, self._ours):
                    self._places[index], self._blocks = self._blocks, self._blocks + 1
            case {"type": "message_delta"} if self._usage:
                reported = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                event["usage"] = self._usage | reported
        if "index" not in event:
            return [event]
        if event["index"] not in self._places:
            return []
        return [event | {"index": self._places[event["index"]]}]

    def next_round(self, ending: list[Json]) -> list[Json]:
        return []

    def failure(self, error: Json) -> Json:
        return {"type": "error", "error": error}


def as_one_reply(rounds: list[list[Json]], ours: tuple[str, ...]) -> list[Json]:
    blocks = [block for [message] in rounds for block in message["content"] if not _is_ours(block, ours)]
    return [{"role": "assistant", "content": blocks}]


def replies(response: Json) -> list[Json]:
    return [response]


def begins_ending(event: Json) -> bool:
    return event.get("type") == "message_delta"


def with_reply(response: Json, reply: list[Json], ours: tuple[str, ...]) -> Json:
    return response | {"content": reply[0]["content"]}


def own_reply(text: str, model: str, id: str, tokens: int) -> tuple[Json, list[Json]]:
    usage, ending = {"input_tokens": tokens, "output_tokens": 0}, {"stop_reason": "end_turn", "stop_sequence": None}
    about: Json = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": model}
    empty: Json = about | {"content": [], "usage": usage}
    events: list[Json] = [
        {"type": "message_start", "message": empty | dict.fromkeys(ending)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    return empty | ending | {"content": [{"type": "text", "text": text}]}, events


def error_body(status: int, message: str) -> Json:
    return {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}


def overflow_body(tokens: int, limit: int, detail: str) -> Json:
    return error_body(400, f"prompt is too long: {tokens} tokens > {limit} maximum. {detail}")
