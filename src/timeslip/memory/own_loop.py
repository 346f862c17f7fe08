"""The model's three tools, for a loop that you write yourself."""

from dataclasses import replace
from typing import Any

from timeslip.core.message import Call, Json
from timeslip.errors import InvalidInput
from timeslip.formats import check_size
from timeslip.formats.render import Rendering
from timeslip.formats.wire import MALFORMED, plain_json
from timeslip.memory import replies, tools
from timeslip.memory.tools import Outcome
from timeslip.providers.streams import STREAMS
from timeslip.timeline.timeline import Timeline, head_of

_ADDED_BY_SDKS = ("parsed", "parsed_arguments", "parsed_output", "index")


def _as_sent(holder: Any) -> Any:
    """A reply without what an SDK's stream and parsing helpers add, which providers may refuse to be sent back."""
    if isinstance(holder, list):
        return list(map(_as_sent, holder))
    if not isinstance(holder, dict):
        return holder
    nested = ("content", "tool_calls", "function")
    return {k: _as_sent(v) if k in nested else v for k, v in holder.items() if k not in _ADDED_BY_SDKS}


class Memory:
    """Adds fold, recall and update_table to a timeline's tools, each name after `prefix`, and answers their calls.

    With `fold_restores_files`, a fold may put back the files of the timeline's workspace.
    Raises `InvalidInput` if one of the timeline's own tools has such a name.
    """

    def __init__(self, timeline: Timeline, *, prefix: str = "", fold_restores_files: bool = False) -> None:
        self._head = head = head_of(timeline)
        self._pending: replies.Pending | None = None
        with head.writing():
            setup = tools.with_files(head.view.setup, head.view.setup.workspace, fold_restores_files)
            head.configure(tools.offer(replace(setup, tools=setup.own_tools), prefix))

    def request(self) -> Json:
        """As `Timeline.request`, but the model is warned before an eviction, and the request can be shown later."""
        head = self._head
        with head.writing():
            head.remind()
        rendering = Rendering(head.view)
        request = rendering.request()
        rendering.report()
        self._pending = replies.Pending(head.entry.id, rendering.digest, "")
        return request

    def record(self, response: Any) -> list[Call]:
        """Append the reply in the provider's whole response, an SDK object or a dict, and return its calls.

        Raises `ModelError` if the provider stopped without an answer, and `InvalidInput` if it is not a response.
        """
        head, whole = self._head, plain_json(response, "the response")
        format, stream = head.view.setup.format, STREAMS[head.view.setup.format]()
        try:
            stream.whole(whole)
            reply = stream.reply()
        except MALFORMED:
            reply = None
        if reply is None:
            raise InvalidInput(f"that is not a whole response in the {format} format: pass what the SDK returned")
        model = str(whole.get("model") or "the model")
        messages = replies.checked(list(map(_as_sent, reply.messages)), format, model)
        pending, self._pending = self._pending or replies.Pending(head.entry.id, "", ""), None
        replies.record(head, messages, replace(pending, model=model).trace(usage=reply.usage))
        return [] if reply.truncated else [call for message in messages for call in message.calls]

    def handle(self, call: Call) -> bool:
        """If the call is to one of our tools, run it and append its result. False if it is yours to run."""
        if ours := call.name in self._head.view.setup.memory_tools:
            self._append(call, tools.answer(self._head, call))
        return ours

    def add_result(self, call: Call, text: str, *, error: bool = False) -> None:
        """Append the result of one of your own tools. A fold is applied once its round has all its results."""
        if not isinstance(text, str):
            raise InvalidInput(f"a result is text, not {type(text).__name__}")
        check_size(text)
        self._append(call, Outcome(text, error))

    def _append(self, call: Call, outcome: Outcome) -> None:
        self._head.append(outcome.message(call, self._head.view.setup))
        tools.close_round(self._head)
