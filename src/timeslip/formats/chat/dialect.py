"""Chat Completions through the proxy."""

import copy

from timeslip.core.message import Json
from timeslip.formats import cache_marks
from timeslip.formats.chat.stream import Calls
from timeslip.formats.contract import Dialect

_BETWEEN_ROUNDS = "\n\n"


def _unmanageable(body: Json) -> str | None:
    if body.get("n") not in (None, 1):
        return "n is above 1"
    return "it uses the legacy functions field" if body.get("functions") else None


def _structured(body: Json) -> bool:
    return isinstance(form := body.get("response_format"), dict) and form.get("type") != "text"


def _outgoing(body: Json, request: Json) -> Json:
    request["messages"] = cache_marks.moved(body["messages"], request["messages"], "text")
    body = {key: value for key, value in body.items() if key != "tools"} | request
    if body.get("stream"):  # the budget is kept by the provider's count
        body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    return body


def _choice(chunk: Json) -> Json:
    return next(iter(chunk.get("choices") or []), {})


def _name(call: Json) -> str | None:
    return (call.get("function") or call.get("custom") or {}).get("name")


class _Splice:
    def __init__(self, body: Json, ours: tuple[str, ...]) -> None:
        self._ours = ours
        self._wants_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        self._identity: Json = {}
        self._calls = Calls()
        self._places: list[Json] = []  # the client's calls, by the index that it knows them by
        self._spoken = self._resumed = self._later_round = False

    def take(self, chunk: Json) -> list[Json]:
        if not (choice := _choice(chunk)):
            return [] if chunk.get("usage") and not self._wants_usage else [self._same_reply(chunk)]
        delta = choice.get("delta") or {}
        if self._later_round:
            delta.pop("role", None)  # clients would append it to the first
        if isinstance(text := delta.get("content"), str) and text:
            delta["content"] = _BETWEEN_ROUNDS + text if self._resumed else text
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
        return chunk | self._identity if self._later_round else chunk

    def _fragment(self, fragment: Json) -> Json | None:
        call = self._calls.add(copy.deepcopy(fragment))
        if not _name(call) or _name(call) in self._ours:
            return None
        index = next((i for i, known in enumerate(self._places) if known is call), None)
        if index is None:  # with whatever came before its name
            self._places.append(call)
            index, fragment = len(self._places) - 1, copy.deepcopy(call)
        return fragment | {"index": index}

    def end(self, ending: list[Json], *, last: bool) -> list[Json]:
        if last:
            return [sent for chunk in ending for sent in self.take(chunk)]
        # Some servers send their last words in the chunk that finishes.
        unfinished = (
            c | {"choices": [_choice(c) | {"finish_reason": None}]} for c in ending if _choice(c).get("delta")
        )
        chunks = [sent for chunk in unfinished for sent in self.take({k: v for k, v in chunk.items() if k != "usage"})]
        self._calls, self._resumed, self._later_round = Calls(), self._spoken, True
        return chunks

    def failure(self, error: Json) -> Json:
        return {"error": error}


def _shown(rounds: list[list[Json]], ours: tuple[str, ...]) -> list[Json]:
    message = dict(rounds[-1][0])
    texts = [text for [earlier] in rounds if isinstance(text := earlier.get("content"), str) and text]
    if texts and not isinstance(message.get("content"), list):
        message["content"] = _BETWEEN_ROUNDS.join(texts)
    if message.get("tool_calls"):
        message["tool_calls"] = [call for call in message["tool_calls"] if _name(call) not in ours]
        if not message["tool_calls"]:
            del message["tool_calls"]
    return [message]


def _response(last: Json, shown: list[Json], ours: tuple[str, ...]) -> Json:
    return last | {"choices": [_choice(last) | {"message": shown[0]}]}


def error(status: int, message: str, code: str | None = None) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _overflow(tokens: int, limit: int, items: str) -> Json:
    message = (
        f"This model's maximum context length is {limit} tokens. However, your messages resulted in {tokens} tokens."
    )
    return error(400, f"{message} {items}", "context_length_exceeded")


DIALECT = Dialect(
    format="chat",
    route="/chat/completions",
    history="messages",
    named_events=False,
    unmanageable=_unmanageable,
    system=lambda _: None,
    tools=lambda body: body.get("tools"),
    structured=_structured,
    outgoing=_outgoing,
    replies=lambda response: [_choice(response)["message"]],
    ends=lambda chunk: bool(_choice(chunk).get("finish_reason")),
    splice=_Splice,
    shown=_shown,
    response=_response,
    error=error,
    overflow=_overflow,
)
