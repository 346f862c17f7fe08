"""Chat Completions through the proxy."""

import copy
from typing import Any

from timeslip.core.message import Format, Json
from timeslip.formats import wire
from timeslip.formats.chat.stream import Calls, first_choice, is_closing_usage
from timeslip.formats.wire import without

FORMAT: Format = "chat"
ROUTE = "/chat/completions"
HISTORY = "messages"
NAMED_EVENTS = False

_BETWEEN_ROUNDS = "\n\n"


def unmanageable(body: Json) -> str | None:
    if body.get("n") not in (None, 1):
        return "n is above 1"
    if body.get("functions"):
        return "it uses the legacy functions field"
    return None


def system_and_tools(body: Json) -> tuple[Any, Any]:
    return None, body.get("tools")


def structured(body: Json) -> bool:
    return isinstance(form := body.get("response_format"), dict) and form.get("type") != "text"


def outgoing(body: Json, request: Json) -> Json:
    request["messages"] = wire.with_their_marks(body["messages"], request["messages"], "text")
    body = without(body, "tools") | request
    if body.get("stream"):  # the budget is kept by the provider's count
        body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    return body


def _name(call: Json) -> str | None:
    return (call.get("function") or call.get("custom") or {}).get("name")


class Splice:
    """Gives every chunk the first round's id, parts the rounds' texts, and renumbers the client's calls."""

    def __init__(self, body: Json, ours: tuple[str, ...]) -> None:
        self._ours = ours
        self._wants_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        self._identity: Json = {}
        self._calls = Calls()
        self._places: list[Json] = []  # the client's calls, by the index that it knows them by
        self._spoken = False
        self._resumed = False  # whether the next text follows that of an earlier round
        self._later_round = False

    def take(self, chunk: Json) -> list[Json]:
        if not (choice := first_choice(chunk)):
            if chunk.get("usage") and not self._wants_usage:
                return []
            return [self._same_reply(chunk)]
        delta = choice.get("delta") or {}
        if self._later_round:
            delta.pop("role", None)  # clients would append it to the first
        if isinstance(text := delta.get("content"), str) and text:
            if self._resumed:
                delta["content"] = _BETWEEN_ROUNDS + text
            self._spoken, self._resumed = True, False
        if fragments := delta.get("tool_calls"):
            delta["tool_calls"] = list(filter(None, map(self._fragment, fragments)))
            if not delta["tool_calls"]:
                del delta["tool_calls"]
                if not any(delta.values()) and not choice.get("finish_reason"):
                    return []
        return [self._same_reply(chunk)]

    def _same_reply(self, chunk: Json) -> Json:
        if not self._identity and chunk.get("id"):
            self._identity = {key: chunk[key] for key in ("id", "created") if key in chunk}
        if self._later_round:
            return chunk | self._identity
        return chunk

    def _fragment(self, fragment: Json) -> Json | None:
        call = self._calls.add(copy.deepcopy(fragment))
        if not _name(call) or _name(call) in self._ours:
            return None
        index = next((i for i, known in enumerate(self._places) if known is call), None)
        if index is None:  # with whatever came before its name
            self._places.append(call)
            index, fragment = len(self._places) - 1, copy.deepcopy(call)
        return fragment | {"index": index}

    def next_round(self, ending: list[Json]) -> list[Json]:
        chunks = []
        for chunk in ending:
            choice = first_choice(chunk)
            if choice.get("delta"):  # some servers send their last words in the chunk that finishes
                chunks += self.take(without(chunk, "usage") | {"choices": [choice | {"finish_reason": None}]})
        self._calls, self._resumed, self._later_round = Calls(), self._spoken, True
        return chunks

    def failure(self, error: Json) -> Json:
        return {"error": error}


def as_one_reply(rounds: list[list[Json]], ours: tuple[str, ...]) -> list[Json]:
    message = dict(rounds[-1][0])
    contents = [reply.get("content") for [reply] in rounds]
    texts = [content for content in contents if content and isinstance(content, str)]
    if texts and not isinstance(message.get("content"), list):
        message["content"] = _BETWEEN_ROUNDS.join(texts)
    if message.get("tool_calls"):
        message["tool_calls"] = [call for call in message["tool_calls"] if _name(call) not in ours]
        if not message["tool_calls"]:
            del message["tool_calls"]
    return [message]


def replies(response: Json) -> list[Json]:
    return [first_choice(response)["message"]]


def begins_ending(event: Json) -> bool:
    return bool(first_choice(event).get("finish_reason")) or is_closing_usage(event)


def with_reply(response: Json, reply: list[Json], ours: tuple[str, ...]) -> Json:
    return response | {"choices": [first_choice(response) | {"message": reply[0]}]}


def own_reply(text: str, model: str, id: str, tokens: int) -> tuple[Json, list[Json]]:
    about = {"id": f"chatcmpl-{id}", "created": 0, "model": model}
    message = {"role": "assistant", "content": text}
    usage = {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}
    chunk = about | {"object": "chat.completion.chunk"}
    events = [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage},
    ]
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return about | {"object": "chat.completion", "choices": [choice], "usage": usage}, events


def error_body(status: int, message: str, code: str | None = None) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def overflow_body(tokens: int, limit: int, detail: str) -> Json:
    maximum = f"This model's maximum context length is {limit} tokens."
    message = f"{maximum} However, your messages resulted in {tokens} tokens. {detail}"
    return error_body(400, message, "context_length_exceeded")
