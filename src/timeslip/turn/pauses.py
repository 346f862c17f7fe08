"""A run that must not make a call stops with that round open. Any process goes on from there, once."""

from collections.abc import Collection, Mapping

from timeslip.core import wording
from timeslip.core.entries import Decision, Entry, Insertion
from timeslip.core.message import Call
from timeslip.errors import InvalidInput
from timeslip.policy import edits
from timeslip.timeline.head import Head
from timeslip.timeline.marks import CallMarks
from timeslip.timeline.runs import open_calls, paused_sub_agents, pending, require_undecided, waiting_calls
from timeslip.turn import tools
from timeslip.turn.cycle import RunLog

Decisions = Mapping[str, bool | str]  # by the id of a call: True allows it, and False or a reason refuses it


def hold(head: Head, ids: Collection[str], sub_agents: dict[str, str]) -> None:
    """Record which open calls wait for a decision, before the others run: they wait though the run never ends."""
    head.edit(Insertion("waiting", sorted(ids), sub_agents), lambda v: edits.with_waiting(v.without("waiting"), ids))


def pause(run: RunLog, ids: Collection[str], sub_agents: dict[str, str]) -> None:
    """End the run, with these calls held already, and those whose `sub_agents` have paused since."""
    with run.head.writing():
        if sub_agents:
            hold(run.head, {*ids, *sub_agents}, sub_agents)
        run.close("paused")


def may_be_sent_again(head: Head, decisions: Decisions) -> bool:
    """Providers reuse ids, so a late copy of one approval could otherwise pass for the next.

    Each decision is read once, and marked under the ids that it allowed. That is done here, as an import has no marks.
    """
    forest, read = head.forest, CallMarks(head.forest, "decisions")
    with head.writing():
        last = read.last_before(head.entry)
        for entry in forest.tree.walk(head.entry, since=last.depth + 1 if last else 0, kinds=["decision"]):
            read.put(entry)
            for id in entry.body_as(Decision).allowed:
                CallMarks(forest, f"allowed {id!r}").put(entry)
    return any(CallMarks(forest, f"allowed {id!r}").last_before(head.entry) for id in decisions)


def decide(run: RunLog, paused: Entry, decisions: Decisions | None) -> list[Call]:
    """Claim the pause, answer the calls that are refused, and return the rest. With no `decisions`, all are refused.

    The claim is on disk before any tool runs, and the conversation is locked meanwhile, so only one run gets it.
    """
    head = run.head
    with head.writing():
        require_undecided(head.forest, paused)
        calls = waiting_calls(head)
        if decisions is None:
            decisions = {call.id: wording.MOVED_ON for call in calls}
        elif set(decisions) != (ids := {call.id for call in pending(head)}):
            raise InvalidInput(f"decisions needs one for each call that waits, and no other: {', '.join(sorted(ids))}")
        else:  # a sub-agent goes on, to hear what was decided
            decisions = {**decisions, **dict.fromkeys(paused_sub_agents(head), True)}
        if not all(isinstance(decision, bool | str) for decision in decisions.values()):
            raise InvalidInput("a decision is True, False, or the reason for refusing the call")
        allowed = [call for call in calls if decisions[call.id] is True]
        head.edit(Decision(paused.id, run.id, [call.id for call in allowed]), lambda view: view.without("waiting"))
        for call in open_calls(head).values():
            if call.id not in decisions:  # its run died
                tools.add_result(head, call, tools.Outcome(wording.INTERRUPTED, error=True))
            elif (reason := decisions[call.id]) is not True:
                tools.add_result(head, call, tools.Outcome(wording.refused(reason or ""), error=True))
        tools.close_round(head, touch_files=False)
    return allowed
