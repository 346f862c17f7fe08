"""Answering the model's calls to `fold`, `recall` and `update_table`."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from timeslip.core import wording
from timeslip.core.entries import CallKey, Entry, Eviction, Said
from timeslip.core.fold import Span, check_note, fold_in_place, foldable, stretch
from timeslip.core.items import Shown, rounds, size
from timeslip.core.message import Call, Json, Result, Text, text_of
from timeslip.errors import InvalidInput, NotFound, TimeslipWarning, WorkspaceError
from timeslip.formats import compose
from timeslip.timeline import files
from timeslip.timeline.head import Head
from timeslip.turn import recall
from timeslip.turn.specs import our_arguments


@dataclass(frozen=True)
class Outcome:
    """What a tool call came to."""

    text: str
    error: bool = False


def failure(reason: object) -> Outcome:
    return Outcome(wording.failed(reason), error=True)


def add_result(head: Head, call: Call, outcome: Outcome) -> Entry:
    return head.append(compose(head.view.setup.format, "tool", Result(call.id, (Text(outcome.text),), outcome.error)))


def answer(head: Head, call: Call) -> Outcome:
    """Answer a call to one of our tools in the open round. A fold is checked now, and applied by `close_round`."""
    setup = head.view.setup
    try:
        arguments = our_arguments(call, setup)
        match setup.our_tool(call.name):
            case "fold":
                _check_fold(head, arguments)
                return Outcome(wording.FOLDED)
            case "recall":
                return Outcome(recall.answer(head, **arguments))
            case _:
                head.update_table(arguments["rows"], announce=False)
                return Outcome(wording.TABLE_UPDATED)
    except (InvalidInput, NotFound) as error:
        return failure(error)


def rehearse(head: Head, call_id: str) -> Outcome:
    """Answer one of our calls in the open round, after those before it, for a caller who then undoes the writes."""
    for key, id in head.view.tail.open:
        call = _call(head, key)
        if head.view.setup.our_tool(call.name):
            outcome = answer(head, call)
            if id == call_id:
                return outcome
            add_result(head, call, outcome)
    return failure("that call is not in the latest reply")


def take_effect(head: Head, results: Said) -> None:
    """Apply the table writes and the fold whose results have arrived in a client's history.

    A framework runs our tools itself, and a person may refuse a call on the way, so until now they were only rehearsed.
    """
    setup = head.view.setup
    for key in _accepted(results):
        call = _call(head, key)
        if setup.our_tool(call.name) == "update_table":
            head.update_table(our_arguments(call, setup)["rows"], announce=False)
    close_round(head, touch_files=False)  # a client's history may be a replay of what happened long ago


def close_round(head: Head, *, touch_files: bool = True) -> None:
    """Apply the fold that the model asked for in the round that has just had its last result, if it did."""
    if head.view.tail.open or not (key := _accepted_fold(head)):
        return
    arguments = our_arguments(_call(head, key), head.view.setup)
    if numbers := _range(head, arguments):
        with suppress(InvalidInput):  # a cut may have taken the stretch since the fold was accepted
            head.write(*fold_in_place(head.view, *numbers, arguments["note"], key))
        return
    span = _span(head, arguments.get("steps", 1))
    restored = False
    if touch_files and arguments.get("restore_files"):
        restored = _restore(head, span)
    head.fold(span, arguments["note"], by_call=key, restored=restored)


def _call(head: Head, key: CallKey) -> Call:
    said = head.locate(key.message).body
    assert isinstance(said, Said)
    return said.message.calls[key.place]


def _accepted(results: Said) -> list[CallKey]:
    """The calls that these results say were accepted. A framework's history holds nothing of them but the words."""
    accepted = []
    for key, result in zip(results.answers, results.message.results, strict=True):
        if key and text_of(result.parts) in (wording.FOLDED, wording.TABLE_UPDATED):
            accepted.append(key)
    return accepted


def _accepted_fold(head: Head) -> CallKey | None:
    """Read from the timeline: the view may have clipped the call, and another process may have answered it."""
    for _, said in head.round(head.view.tail.round):
        for key in _accepted(said):
            if head.view.setup.our_tool(_call(head, key).name) == "fold":
                return key
    return None


def _check_fold(head: Head, arguments: Json) -> None:
    if _accepted_fold(head):
        raise InvalidInput("this round already has a fold")
    if numbers := _range(head, arguments):
        check_note(arguments["note"], head.view, size(stretch(head.view, *numbers)))
        return
    span = _span(head, arguments.get("steps", 1))
    if not arguments.get("restore_files"):
        check_note(arguments["note"], head.view, span.tokens)
        return
    check_note(arguments["note"], head.view)  # abandoning an attempt is worth a fold even if it wins no room
    for _, said in head.round(head.view.tail.round):
        if not all(head.view.setup.our_tool(call.name) for call in said.message.calls):
            raise InvalidInput("restoring files would undo the calls beside this one: make it on its own")
    files.at(head.forest, head.locate(span.first - 1))


def _restore(head: Head, span: Span) -> bool:
    """If it fails, the fold goes ahead, and its note tells the model that the effects remain."""
    try:
        restore = files.Restore(head.forest, head.locate(span.first - 1))
        undo = None
        if restore.preview.changes:
            undo = head.write(restore.record, snapshot=restore.present).id
        restore.apply(undo)
    except (WorkspaceError, NotFound, InvalidInput) as error:
        warnings.warn(f"a fold did not restore the files: {error}", TimeslipWarning, stacklevel=1)
        return False
    return True


def _range(head: Head, arguments: Json) -> tuple[int, int] | None:
    """Some models fill in every argument, so zero means that it was not given."""
    first, last = arguments.get("first"), arguments.get("last")
    if not (first or last):
        return None
    if not first or arguments.get("restore_files"):
        raise InvalidInput("give first with last, or else steps; only a fold by steps can restore files")
    return first, last or head.view.tail.round - 1


def _span(head: Head, steps: int) -> Span:
    """The last `steps` rounds before the open one, as the model saw them, and never the user's words."""
    opening = head.locate(head.view.tail.round)
    starts = _steps(head, opening)
    if steps < 1 or not starts:
        raise InvalidInput(
            "there is nothing to fold: steps are tool calls since the user's last message; or give first and last"
        )
    span = head.span(head.locate(starts[-steps:][0].id), head.locate(opening.number - 1))
    if any(said.message.from_user for said in span.messages):
        raise InvalidInput("that fold would cover a message from the user: fold fewer steps")
    return span


def _steps(head: Head, reply: Entry) -> list[Shown]:
    """The end of each reply with calls since the user's last message, in the view that `reply` answered."""
    seen = reply
    while seen.parent and (seen is reply or isinstance(seen.body, Eviction)):
        seen = head.forest.tree.get(seen.parent)
    steps: list[Shown] = []
    view = head.forest.point(seen).view
    may_fold = {group[0].number for group in foldable(view)}
    for group in rounds(view.items):
        shown = [item for item in group if isinstance(item, Shown)]
        tools = [head.view.setup.our_tool(call.name) for item in shown for _, call in item.calls]
        if any(item.message.from_user for item in shown):
            steps.clear()
        # A refused fold is no step, so that a second try means the same.
        elif group[0].number in may_fold and any(tool != "fold" for tool in tools):
            steps.append([item for item in shown if item.message.role == "assistant"][-1])
    return steps
