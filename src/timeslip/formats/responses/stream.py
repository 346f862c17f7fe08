"""Putting a streamed Responses reply back together."""

from timeslip.core.message import Json, Reply
from timeslip.formats.contract import Failed
from timeslip.formats.wire import openai_usage


class ResponseStream:
    def __init__(self) -> None:
        self._items: dict[int, Json] = {}
        self._response: Json | None = None
        self._incomplete = False

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return event.get("delta") or ""
            case "response.output_item.done":  # the copy in `added` may have only part of its encrypted reasoning
                self._items[event.get("output_index", len(self._items))] = event["item"]
            case "response.completed" | "response.incomplete" as kind:
                self._response, self._incomplete = event["response"], kind == "response.incomplete"
            case "response.failed":
                raise Failed(event["response"].get("error") or "it gave no reason")
            case "error":
                raise Failed(event)
        return ""

    def whole(self, response: Json) -> None:
        self.add({"type": f"response.{response.get('status') or 'completed'}", "response": response})

    def reply(self) -> Reply | None:
        if (response := self._response) is None:
            return None
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            raise Failed("it stopped with content_filter")
        # An item that was cut off may never be announced as done.
        items = dict(enumerate(response.get("output") or [])) | self._items
        messages = [items[index] for index in sorted(items)] or [{"role": "assistant", "content": ""}]
        usage = None
        if (reported := response.get("usage")) and reported.get("input_tokens"):
            usage = openai_usage(reported, "input_tokens", "output_tokens", response.get("service_tier"))
        return Reply(messages, usage, truncated=self._incomplete)
