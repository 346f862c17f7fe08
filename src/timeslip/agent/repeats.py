"""Calls that the model has made before: which idempotency key they get, and whether the earlier one worked.

A call's first try is marked in the store, and so is the result that shows it to have worked. So the last mark says
whether a call is a retry, however long ago its first try left the view.
"""

from timeslip.core import wording
from timeslip.core.entries import CallKey, Entry
from timeslip.core.message import Call, Result, text_of
from timeslip.policy import ledger
from timeslip.reports.steps import signature
from timeslip.timeline.head import Head
from timeslip.timeline.marks import CallMarks
from timeslip.timeline.runs import open_calls
from timeslip.turn.cycle import RunLog


def is_an_error(result: Result) -> bool:
    """Only Anthropic's protocol stores a flag, so our own opening words count too: old runs and logs have no other.

    It is narrower than `ledger.outcome_of`: a tool that returns a failed build's log has itself worked.
    """
    _, text = wording.without_repeat(text_of(result.parts))
    return result.error or text.startswith((wording.failed(""), wording.refused(""), wording.INTERRUPTED))


def idempotency_keys(run: RunLog, calls: dict[CallKey, Call]) -> dict[CallKey, str]:
    """Each is unique to a call in the open round, unless it retries one that is not known to have worked.

    A call that failed may have had its effect all the same, as when a bank's answer timed out.
    """
    first_tries = {key: _first_try(run, key, call) for key, call in calls.items()}
    return {key: f"{run.head.locate(first.message).id}-{first.place}" for key, first in first_tries.items()}


def mark_first_tries(run: RunLog) -> None:
    """For the open round, in the transaction that stores its reply."""
    head = run.head
    for key, call in open_calls(head).items():
        if not head.view.setup.our_tool(call.name):
            CallMarks(head.forest, signature(call)).put(head.locate(_first_try(run, key, call).message))


def mark_if_it_worked(head: Head, call: Call, result: Entry) -> None:
    """In the transaction that stores the result."""
    if not head.view.setup.our_tool(call.name) and not any(map(is_an_error, result.said.message.results)):
        CallMarks(head.forest, signature(call)).put(result)


def _first_try(run: RunLog, key: CallKey, call: Call) -> CallKey:
    first_try = key
    for round in sorted(_earlier_rounds(run, call), reverse=True):
        # Read from the timeline, since a note may stand in a result's place.
        for earlier in reversed(ledger.exchanges(run.head.round(round))):
            if signature(earlier.call) != signature(call):
                continue
            if earlier.result and not is_an_error(earlier.result):
                return first_try
            first_try = earlier.key
    return first_try


def _earlier_rounds(run: RunLog, call: Call) -> set[int]:
    """The last that is marked with this call, and any in view from before the run: an import has no marks."""
    head, rounds, marked_round, wanted = run.head, set(), 0, signature(call)
    opening = head.locate(head.view.tail.round)
    if marked := CallMarks(head.forest, wanted).last_before(opening):
        marked_round = marked.said.round
        rounds.add(marked_round)
    for item in head.view.shown:
        is_unmarked = item.number <= run.began_after and marked_round < item.round < opening.number
        if is_unmarked and wanted in map(signature, item.message.calls):
            rounds.add(item.round)
    return rounds
