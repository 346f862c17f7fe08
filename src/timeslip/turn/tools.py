"""Answering the model's calls to `fold`, `recall` and `update_table`."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from timeslip.core import wording
from timeslip.core.entries import CallKey, Cut, Entry, Said
from timeslip.core.items import calls_in, role
from timeslip.core.message import Call, Format, Json, Media, Message, Result, Text
from timeslip.errors import InvalidInput, NotFound, TimeslipWarning, WorkspaceError
from timeslip.formats import compose_result
from timeslip.formats.wire import parse_arguments
from timeslip.policy import clients, edits, ledger
from timeslip.policy.folding import Foldable, NeedlessFold, Span, check_note, foldable, stretch
from timeslip.timeline import files
from timeslip.timeline.head import Head
from timeslip.turn import recall
from timeslip.turn.specs import our_arguments

# A call that a framework has run: its message's number, its id and its arguments.
Ran = tuple[int, str, Json | None]


@dataclass(frozen=True)
class Outcome:
    """What a tool call came to."""

    text: str
    error: bool = False
    accepted: bool = False  # it was a fold or a table write, and is to take effect
    media: tuple[Media, ...] = ()  # pictures, which follow the text

    def as_result(self, call: Call, format: Format) -> Message:
        return compose_result(format, Result(call.id, (Text(self.text), *self.media), self.error))


def failure(reason: object) -> Outcome:
    return Outcome(wording.failed(reason), error=True)


def add_result(head: Head, call: Call, outcome: Outcome) -> Entry:
    return head.append(outcome.as_result(call, head.view.setup.format), accepted=outcome.accepted)


def answer(head: Head, call: Call) -> Outcome:
    """Answer a call to one of our tools in the open round. A fold is checked now, and applied by `close_round`."""
    setup = head.view.setup
    try:
        arguments = our_arguments(call, setup)
        match setup.our_tool(call.name):
            case "fold":
                _check_fold(head, arguments)
                return Outcome(wording.FOLDED, accepted=True)
            case "recall":
                return Outcome(recall.answer(head, **arguments))
            case _:
                head.update_table(arguments["rows"], announce=False)
                return Outcome(wording.TABLE_UPDATED + edits.after_a_write(head.view, arguments["rows"]), accepted=True)
    except NeedlessFold as reason:  # no error, or the model would try again, or apologise to the user
        return Outcome(wording.no_need_to_fold(reason))
    except (InvalidInput, NotFound) as error:
        return failure(wording.back_to_the_task(error))


def rehearse(head: Head, call_id: str, arguments: Json | None = None) -> tuple[Outcome, Ran | None]:
    """Answer one of our calls in the open round, after those before it, for a caller who then undoes the writes.

    `arguments` are those that the framework is running it with, where a person may have edited them.
    """
    for key, id in head.view.tail.open:
        call = head.call(key)
        if not head.view.setup.our_tool(call.name):
            continue
        if id != call_id:
            add_result(head, call, answer(head, call))
        elif arguments is not None and arguments != parse_arguments(call.arguments):
            return failure(wording.EDITED), None
        else:
            return answer(head, call), _ran(key, call)
    return failure("that call is not in the latest reply"), None


def _ran(key: CallKey, call: Call) -> Ran:
    return key.message, call.id, parse_arguments(call.arguments)


def was_accepted(head: Head, message: Message, has_run: Callable[[Ran], bool]) -> bool:
    """Whether a message that is about to join the head is the result of a fold or a table write that was accepted.

    `has_run` knows what was, whatever has since become of the result. If the store was lost, its words are all we have.
    """
    setup = head.view.setup
    if setup.memory is None or len(message.results) != 1:
        return False
    if message.raw.get(clients.PURPOSE) == "failed":  # the same call may have run on another branch
        return False
    [key] = head.view.tail.admit(message, head.view.number + 1).answers
    if key is None:
        return False
    in_view = calls_in(head.view.latest_round)
    if setup.our_tool((in_view.get(key) or head.call(key)).name) not in ("fold", "update_table"):
        return False
    return message.text.startswith((wording.FOLDED, wording.TABLE_UPDATED)) or has_run(_ran(key, head.call(key)))


def take_effect(head: Head, results: Said) -> None:
    """Apply the table writes and the fold whose results have arrived in a client's history.

    A framework runs our tools itself, and a person may refuse a call on the way, so until now they were only rehearsed.
    """
    setup = head.view.setup
    for key in _accepted(results):
        call = head.call(key)
        if setup.our_tool(call.name) == "update_table":
            head.update_table(our_arguments(call, setup)["rows"], announce=False)
    close_round(head, touch_files=False)  # a client's history may be a replay of what happened long ago


def close_round(head: Head, *, touch_files: bool = True) -> None:
    """Apply the fold that the model asked for in the round that has just had its last result, if it did."""
    if head.view.tail.open or not (key := _accepted_fold(head)):
        return
    arguments = our_arguments(head.call(key), head.view.setup)
    if numbers := _range(head, arguments):
        with suppress(InvalidInput):  # a cut may have taken the stretch since the fold was accepted
            head.fold_in_place(*numbers, arguments["note"], key)
        return
    steps, restored = arguments.get("steps", 1), False
    if touch_files and arguments.get("restore_files"):
        restored = _restore(head, _span(head, steps))
    with head.writing():
        head.fold(_span(head, steps), arguments["note"], by_call=key, restored=restored)


def _accepted(results: Said) -> list[CallKey]:
    return [key for key in results.answers if key and results.accepted]


def _accepted_fold(head: Head) -> CallKey | None:
    """Read from the timeline: the view may have clipped the call, and another process may have answered it."""
    view, latest = head.view, head.view.latest_round
    if len(latest) > view.number - view.tail.round and not any(item.said.accepted for item in latest):
        return None  # all of the round is in view
    for entry in head.round(view.tail.round):
        for key in _accepted(entry.said):
            if view.setup.our_tool(head.call(key).name) == "fold":
                return key
    return None


def _check_fold(head: Head, arguments: Json) -> None:
    if _accepted_fold(head):
        raise InvalidInput("this round already has a fold")
    if numbers := _range(head, arguments):
        check_note(arguments["note"], head.view, sum(group.frees for group in stretch(head.view, *numbers)))
        return
    span = _span(head, arguments.get("steps", 1))
    if not arguments.get("restore_files"):
        check_note(arguments["note"], head.view, span.tokens)
        return
    check_note(arguments["note"], head.view)  # abandoning an attempt is worth a fold even if it wins no room
    beside = ledger.exchanges(head.round(head.view.tail.round))
    if not all(head.view.setup.our_tool(one.call.name) for one in beside):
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
    """The messages to fold where they are. None for a fold by steps, which goes back to the view before them."""
    first, last = arguments.get("first"), arguments.get("last")  # some models give zero for what they mean to leave out
    if first and not arguments.get("restore_files"):
        return first, min(last or head.view.number, head.view.tail.round - 1)
    if first or last:
        raise InvalidInput("give first with last, or else steps; only a fold by steps can restore files")
    step = _first_step(head, arguments.get("steps", 1))
    if step.kept and not arguments.get("restore_files"):  # a note may not take the place of all its results
        return step.items[0].number, head.view.tail.round - 1
    return None


def _span(head: Head, steps: int) -> Span:
    """The last `steps` rounds before the open one, from their first results on, and never the user's words."""
    reply = [item for item in _first_step(head, steps).items if role(item) == "assistant"]
    span = head.span(head.locate(reply[-1].number), head.locate(head.view.tail.round - 1))
    if any(entry.speaker == "user" and clients.is_typed(entry.said.message) for entry in span.messages):
        raise InvalidInput("that fold would cover a message from the user: fold fewer steps, or give first and last")
    return span


def _first_step(head: Head, count: int) -> Foldable:
    """A step is a round of calls since the user's last message, in the view that the open round's reply answered."""
    seen = reply = head.locate(head.view.tail.round)
    while seen.parent and (seen is reply or isinstance(seen.body, Cut)):
        seen = head.forest.tree.get(seen.parent)
    view = head.forest.point(seen).view
    spoken = [item.number for item in view.shown if item.message.from_user and clients.is_typed(item.message)]
    steps = []
    for group in foldable(view):
        tools = [view.setup.our_tool(one.call.name) for one in ledger.exchanges(group.items)]
        # A refused fold is no step, so that a second try means the same.
        if group.items[0].number > max(spoken, default=0) and any(tool != "fold" for tool in tools):
            steps.append(group)
    if count < 0:
        raise InvalidInput("steps cannot be negative")
    if not steps:
        raise NeedlessFold("there is nothing to fold after the user's last message (earlier ones need first and last)")
    return steps[-(count or 1) :][0]
