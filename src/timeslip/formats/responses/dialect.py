"""OpenAI Responses through the proxy."""

from itertools import count
from typing import Any

from timeslip.core.message import Format, Json
from timeslip.formats import wire
from timeslip.formats.chat.dialect import error_body as error_body
from timeslip.formats.wire import without

FORMAT: Format = "responses"
ROUTE = "/responses"
HISTORY = "input"
NAMED_EVENTS = True

_SECRET = ("authorization", "headers", "server_url")
_OPENINGS = ("response.created", "response.in_progress", "response.queued")


def unmanageable(body: Json) -> str | None:
    for field in ("previous_response_id", "conversation", "background"):
        if body.get(field):
            return f"the provider holds the history ({field})"
    items = body.get("input")
    if isinstance(items, list) and any(isinstance(i, dict) and i.get("type") == "item_reference" for i in items):
        return "the provider holds the history (item_reference)"
    return None


def system_and_tools(body: Json) -> tuple[Any, Any]:
    tools = body.get("tools")
    if isinstance(tools, list):  # a remote MCP server's definition holds its credentials
        tools = [without(tool, *_SECRET) if isinstance(tool, dict) else tool for tool in tools]
    return body.get("instructions"), tools


def outgoing(body: Json, request: Json) -> Json:
    if theirs := body.get("tools"):
        request["tools"][: len(theirs)] = theirs
    if isinstance(body["input"], list):
        request["input"] = wire.with_their_marks(body["input"], request["input"], "input_text")
    return without(body, "tools") | request


def structured(body: Json) -> bool:
    match body:
        case {"text": {"format": {"type": "json_schema" | "json_object"}}}:
            return True
    return False


def _is_ours(item: Json, ours: tuple[str, ...]) -> bool:
    return item.get("type") in ("function", "function_call") and item.get("name") in ours


class Splice:
    """Sends one opening, renumbers the items and events, and puts every round's items in the closing response."""

    def __init__(self, body: Json, ours: tuple[str, ...]) -> None:
        self._ours = ours
        # A client may go on from a stored response by its id, and only the last round's holds the whole turn.
        self._same_id = body.get("store") is False
        self._id: Any = None
        self._earlier: list[Json] = []  # the items of earlier rounds
        self._done: list[Json] = []
        self._places: dict[Any, int] = {}  # this round's items, with the index that the client knows each by
        self._current: Any = None  # some servers give no index, and mean the latest item
        self._indexes, self._numbers = count(), count()  # of the items and the events that the client is sent
        self._later_round = False

    def take(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind in _OPENINGS and self._later_round:
            return []
        if kind == "response.output_item.added":
            self._current = event.get("output_index", object())
        place = event.get("output_index", self._current)
        item = event.get("item")
        if isinstance(item, dict) and not _is_ours(item, self._ours):
            if place not in self._places:
                self._places[place] = next(self._indexes)
            if kind == "response.output_item.done":
                self._done.append(item)
        if {"output_index", "item", "item_id"} & event.keys():
            if place not in self._places or (item and _is_ours(item, self._ours)):
                return []
            event["output_index"] = self._places[place]
        if isinstance(response := event.get("response"), dict):
            self._id = self._id or response.get("id")
            output = self._earlier + as_one_reply([response.get("output") or []], self._ours)
            event["response"] = with_reply(response, output, self._ours)
            if self._same_id:
                event["response"]["id"] = self._id
        if "sequence_number" in event:
            event["sequence_number"] = next(self._numbers)
        return [event]

    def next_round(self, ending: list[Json]) -> list[Json]:
        self._earlier += self._done
        self._done, self._places, self._later_round = [], {}, True
        return []

    def failure(self, error: Json) -> Json:
        # The API documents these fields at the top, and the SDK raises only if they are under `error`.
        fields = {key: error.get(key) for key in ("code", "message", "param")}
        return fields | {"type": "error", "error": error, "sequence_number": next(self._numbers)}


def as_one_reply(rounds: list[list[Json]], ours: tuple[str, ...]) -> list[Json]:
    """An item with no type is our own record of an empty output."""
    return [item for items in rounds for item in items if item.get("type") and not _is_ours(item, ours)]


def replies(response: Json) -> list[Json]:
    return list(response["output"])


def begins_ending(event: Json) -> bool:
    return event.get("type") in ("response.completed", "response.incomplete")


def with_reply(response: Json, reply: list[Json], ours: tuple[str, ...]) -> Json:
    response = response | {"output": reply}
    if response.get("tools"):  # it repeats the request's
        response["tools"] = [tool for tool in response["tools"] if not _is_ours(tool, ours)]
    return response


def own_reply(text: str, model: str, id: str, tokens: int) -> tuple[Json, list[Json]]:
    part: Json = {"type": "output_text", "text": text, "annotations": []}
    item: Json = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": [part]}
    usage: Json = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    about: Json = {"id": f"resp_{id}", "object": "response", "created_at": 0, "model": model}
    response = about | {"status": "completed", "output": [item], "usage": usage}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: dict[str, Json] = {
        "created": {"response": about | {"status": "in_progress", "output": []}},
        "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
        "content_part.added": place | {"part": part | {"text": ""}},
        "output_text.delta": place | {"delta": text, "logprobs": []},
        "output_text.done": place | {"text": text, "logprobs": []},
        "content_part.done": place | {"part": part},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    numbered = enumerate(events.items())
    return response, [{"type": f"response.{kind}", "sequence_number": n, **event} for n, (kind, event) in numbered]


def overflow_body(tokens: int, limit: int, detail: str) -> Json:
    return error_body(400, f"Your input exceeds the context window of this model. {detail}", "context_length_exceeded")
