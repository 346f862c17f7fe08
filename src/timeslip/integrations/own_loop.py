"""The model's three tools, for a loop that you write yourself."""

from dataclasses import replace
from typing import Any

from timeslip.api.timeline import Timeline
from timeslip.core.entries import CutMode, checked_cut_mode
from timeslip.core.message import Call, Json
from timeslip.errors import ContextOverflow, InvalidInput
from timeslip.formats import check_size, protocol
from timeslip.formats.wire import MALFORMED, plain_json, without
from timeslip.turn import specs, tools
from timeslip.turn.cycle import RunLog, Turn, prepare
from timeslip.turn.tools import Outcome

_ADDED_BY_SDKS = ("parsed", "parsed_arguments", "parsed_output", "index")


def _as_sent(holder: Any) -> Any:
    """A reply without what an SDK's stream and parsing helpers add, which providers may refuse to be sent back."""
    if isinstance(holder, list):
        return list(map(_as_sent, holder))
    if not isinstance(holder, dict):
        return holder
    kept = without(holder, *_ADDED_BY_SDKS)
    return kept | {key: _as_sent(kept[key]) for key in ("content", "tool_calls", "function") if key in kept}


class Memory:
    """Adds fold, recall and update_table to a timeline's tools, each name after `prefix`, and answers their calls.

    With `fold_restores_files`, a fold may put back the files of the timeline's workspace. With `cut="cheap"`, old
    rounds also leave whenever that lowers the bill.
    Raises `InvalidInput` if one of the timeline's own tools has such a name.
    """

    def __init__(
        self, timeline: Timeline, *, prefix: str = "", fold_restores_files: bool = False, cut: CutMode = "full"
    ) -> None:
        self._head = head = timeline._head
        self._turn: Turn | None = None
        with head.writing():
            setup = specs.with_files(head.view.setup, head.view.setup.workspace, fold_restores_files)
            head.configure(specs.offer(replace(setup, tools=setup.own_tools, cut=checked_cut_mode(cut)), prefix))

    def request(self, **parameters: Any) -> Json:
        """As `Timeline.request`, but the model is warned before an eviction, and the request can be shown later.

        `parameters` are added to it, less any that it may not carry, such as `thinking` after a cut within a turn.
        """
        with self._head.writing():
            prepare(self._head)
        self._turn = Turn(RunLog(self._head, "memory"))
        return self._turn.allowed(parameters) | self._turn.request()

    def record(self, response: Any) -> list[Call]:
        """Append the reply in the provider's whole response, an SDK object or a dict, and return its calls.

        Raises `ModelError` if the provider stopped without an answer, and `InvalidInput` if it is not a response.
        Raises `ContextOverflow` if the server read only part of the request: ask again, and it will be shorter.
        """
        format, whole = self._head.view.setup.format, plain_json(response, "the response")
        stream = protocol(format).stream()
        try:
            stream.whole(whole)
            reply = stream.reply()
        except MALFORMED:
            reply = None
        if reply is None:
            raise InvalidInput(f"that is not a whole response in the {format} format: pass what the SDK returned")
        turn = self._turn or Turn(RunLog(self._head, "memory"), verbatim=True)
        turn.model = str(whole.get("model") or "the model")
        self._turn = None
        try:
            answer = turn.read(replace(reply, messages=_as_sent(reply.messages)))
        except ContextOverflow as error:
            turn.refused(error)  # so that the next request is shorter
            raise
        turn.answered(answer, end=answer.stop != "calls")
        return answer.calls if answer.stop == "calls" else []

    def handle(self, call: Call) -> bool:
        """If the call is to one of our tools, run it and append its result. False if it is yours to run."""
        if not self._head.view.setup.our_tool(call.name):
            return False
        self._append(call, tools.answer(self._head, call))
        return True

    def add_result(self, call: Call, text: str, *, error: bool = False) -> None:
        """Append the result of one of your own tools. A fold is applied once its round has all its results."""
        if not isinstance(text, str):
            raise InvalidInput(f"a result is text, not {type(text).__name__}")
        check_size(text)
        self._append(call, Outcome(text, error))

    def _append(self, call: Call, outcome: Outcome) -> None:
        tools.add_result(self._head, call, outcome)
        tools.close_round(self._head)
