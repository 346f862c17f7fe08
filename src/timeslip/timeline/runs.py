"""Reading how a run ended, from any process, and whether its timeline may be written to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

from timeslip.core import ledger
from timeslip.core.entries import CallKey, Decision, Entry, Reminder, RunEnd, Said, Stop
from timeslip.core.message import Call
from timeslip.errors import HeadMoved
from timeslip.timeline import naming
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.timeline.steps import Step, steps_to


@dataclass(frozen=True)
class RecordedRun:
    """A run as the store has it. One that is "unfinished" is still going, or its process died."""

    run_id: str  # of an unfinished one, the id of its latest entry
    stop: Stop | Literal["unfinished"]
    error: str | None
    pending: list[Call]  # the calls that wait for a decision, even if it failed or died before it could pause
    _read_steps: Callable[[], list[Step]] = field(default=list, repr=False, compare=False)

    @cached_property
    def steps(self) -> list[Step]:
        """Those since its prompt, so with any that came before a pause or a failure."""
        return self._read_steps()


def last_run(head: Head) -> RecordedRun | None:
    """None if the timeline has no message."""
    if not head.entry.number:
        return None
    end, pending = head.forest.tree.latest(head.entry, "run"), waiting_calls(head)
    if end is None or end.number < head.entry.number or _was_decided(head, end):
        read = partial(steps_to, head.forest, head.entry)
        if head.view.ends_with_reply and not head.view.tail.open:  # as a log does, which has no entry for a run's end
            return RecordedRun(head.entry.id, "answer", None, [], read)
        return RecordedRun(head.entry.id, "unfinished", None, pending, read)
    assert isinstance(end.body, RunEnd)
    return RecordedRun(end.id, end.body.stop, end.body.error, pending, partial(steps_to, head.forest, end))


def open_calls(head: Head) -> dict[CallKey, Call]:
    """Read from the timeline, since the view may have clipped them."""
    if not head.view.tail.open:
        return {}
    messages = [(entry.number, said) for entry, said in head.round(head.view.tail.round)]
    return {one.key: one.call for one in ledger.exchanges(messages) if one.result is None}


def waiting_calls(head: Head) -> list[Call]:
    """The open calls that await a decision."""
    tree, tail = head.forest.tree, head.view.tail
    if not tail.open:
        return []
    ids: list[str] = []
    for entry in tree.walk(head.entry, since=head.locate(tail.round).depth, kinds=["reminder", "run", "decision"]):
        match entry.body:
            case Reminder(waiting) if waiting:
                ids = waiting
            case RunEnd(stop="paused"):
                ids = [id for _, id in tail.open]
            case Decision():
                ids = []
    if not ids:
        return []
    return [call for call in open_calls(head).values() if call.id in ids]


def pause_at(head: Head) -> Entry | None:
    """If calls wait on this timeline, the end of the run that made them or, if it has none, the head."""
    if not waiting_calls(head):
        return None
    last = head.forest.tree.latest(head.entry, "run")
    if last is None or last.number < head.view.tail.round:
        return head.entry
    return last


def same_round(forest: Forest, one: Entry, other: Entry) -> bool:
    """A pause is known by its round, since any of that round's entries may stand for it."""
    return _opening(forest, one).id == _opening(forest, other).id


def _opening(forest: Forest, entry: Entry) -> Entry:
    said = forest.tree.message(entry, entry.number).body
    assert isinstance(said, Said)
    return forest.tree.message(entry, said.round)


def require_undecided(forest: Forest, paused: Entry) -> None:
    opening = _opening(forest, paused)
    for entry in forest.tree.everything(paused.conversation, kinds=["decision"]):
        assert isinstance(entry.body, Decision)
        if entry.number >= opening.number and same_round(forest, entry, paused):
            raise HeadMoved(f"the pause {paused.id} was already decided, by the run {entry.body.run}: go on from that")


def require_idle(head: Head) -> None:
    """A write to a named timeline in the middle of an agent's run would part a call there from its result."""
    if head.name:
        naming.require_free(head.forest, head.name)


def _was_decided(head: Head, end: Entry) -> bool:
    return any(isinstance(entry.body, Decision) for entry in head.since(end))
