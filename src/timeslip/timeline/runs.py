"""Reading how a run ended, from any process, and whether its timeline may be written to."""

from dataclasses import replace

from timeslip.core.entries import CallKey, Decision, Entry, Insertion, RunEnd
from timeslip.core.message import Call
from timeslip.errors import HeadMoved
from timeslip.policy import ledger
from timeslip.timeline import names
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head


def open_calls(head: Head) -> dict[CallKey, Call]:
    """Read from the timeline, since the view may have clipped them."""
    if not head.view.tail.open:
        return {}
    made = ledger.exchanges(head.round(head.view.tail.round))
    return {one.key: one.call for one in made if one.result is None}


def waiting_calls(head: Head) -> list[Call]:
    """The open calls that await a decision."""
    if not (tail := head.view.tail).open:
        return []
    ids: list[str] = []
    for entry in head.since(head.locate(tail.round), "reminder", "run", "decision"):
        match entry.body:
            case Insertion(waiting=waiting) if waiting:
                ids = waiting
            case RunEnd(stop="paused"):
                ids = [id for _, id in tail.open]
            case Decision():
                ids = []
    if not ids:
        return []
    return [call for call in open_calls(head).values() if call.id in ids]


def paused_sub_agents(head: Head) -> dict[str, str]:
    held = head.forest.tree.latest(head.entry, "reminder")
    return held.body.sub_agents if held and isinstance(held.body, Insertion) else {}


def pending(head: Head) -> list[Call]:
    """The calls to decide. A sub-agent's take the place of the call to it, and their ids begin with its pause's."""
    forest, calls = head.forest, waiting_calls(head)
    paused = paused_sub_agents(head) if calls else {}
    calls = [call for call in calls if call.id not in paused]
    for pause in dict.fromkeys(paused.values()):  # two retries of one call share a pause
        theirs = pending(Head(forest, forest.point(forest.tree.get(pause))))
        calls += [replace(call, id=pause + call.id) for call in theirs]
    return calls


def pause_at(head: Head) -> Entry | None:
    """If calls wait on this timeline, the end of the run that made them or, if it has none, the head."""
    if not waiting_calls(head):
        return None
    return head.forest.tree.latest(head.entry, "run", since=head.locate(head.view.tail.round).depth) or head.entry


def same_round(forest: Forest, one: Entry, other: Entry) -> bool:
    """A pause is known by its round, since any of that round's entries may stand for it."""
    return _opening(forest, one).id == _opening(forest, other).id


def _opening(forest: Forest, entry: Entry) -> Entry:
    latest = forest.tree.message(entry, entry.number)
    return forest.tree.message(entry, latest.said.round)


def require_undecided(forest: Forest, paused: Entry) -> None:
    opening = _opening(forest, paused)
    for entry in forest.tree.everything(paused.conversation, kinds=["decision"], since=opening.depth):
        is_of_its_round = entry.number >= opening.number and same_round(forest, entry, paused)
        if is_of_its_round and not forest.tree.holds(paused, entry):  # a sub-agent may pause a round again
            run = entry.body_as(Decision).run
            raise HeadMoved(f"the pause {paused.id} was already decided, by the run {run}: go on from that")


def require_idle(head: Head) -> None:
    """A write to a named timeline in the middle of an agent's run would part a call there from its result."""
    if head.name:
        names.require_free(head.forest, head.name)
