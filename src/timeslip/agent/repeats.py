"""Calls that the model has made before: which idempotency key they get, and whether the earlier one worked."""

from timeslip.core import ledger, wording
from timeslip.core.entries import CallKey, Said
from timeslip.core.items import numbered
from timeslip.core.message import Call, Result, text_of
from timeslip.timeline.head import Head
from timeslip.timeline.steps import signature


def has_failed(result: Result) -> bool:
    """One protocol has no mark for an error, so our own opening words count too."""
    _, text = wording.without_repeat(text_of(result.parts))
    return result.error or text.startswith((wording.failed(""), wording.refused(""), wording.INTERRUPTED))


def idempotency_key(head: Head, key: CallKey, call: Call) -> str:
    """Unique to a call in the open round, unless it retries one in view that is not known to have worked.

    A call that failed may have had its effect all the same, as when a bank's answer timed out.
    """
    view = head.view
    first_try = key
    for earlier in reversed(ledger.exchanges(numbered(view.items))):
        if earlier.key.message >= view.tail.round or earlier.call.name != call.name:
            continue
        if signature(earlier.call) != signature(call):
            continue
        if _has_worked(head, earlier.key):
            break
        first_try = earlier.key
    return f"{head.locate(first_try.message).id}-{first_try.place}"


def _has_worked(head: Head, key: CallKey) -> bool:
    """Read from the timeline, since a note may stand in the result's place."""
    round = head.locate(key.message).body
    assert isinstance(round, Said)
    stored = ledger.exchanges((entry.number, said) for entry, said in head.round(round.round))
    return any(one.key == key and one.result and not has_failed(one.result) for one in stored)
