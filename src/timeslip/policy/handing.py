"""What one client's view gives another client, which has other tools and says its own things."""

from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import CallKey
from timeslip.core.excerpts import fields_of
from timeslip.core.items import Round, Shown, insert, message_at, role, rounds
from timeslip.core.message import text_of
from timeslip.core.view import View
from timeslip.policy import clients, ledger
from timeslip.policy.claims import Claim, as_claimed, claims_in
from timeslip.policy.thread import with_stand_ins
from timeslip.policy.working_set import working_set


def handed(whole: View, thread: View) -> View:
    """The `thread` that a cut left of `whole`, less its client's calls and statements, and with a working set."""
    pins = thread.pins - {item.id for item in thread.items if role(item) == "system"}
    groups = rounds([item for item in thread.items if isinstance(item, Shown) or item.kind == "note"])
    claims = claims_in(groups)
    items: Round = []
    for at, round in enumerate(groups):
        if any(item.id in pins for item in round):
            items += [item.without_thinking(whole.count) if isinstance(item, Shown) else item for item in round]
        elif at in claims:
            passed = [replace(claim, calls=()) for claim in claims[at] if _is_passed_on(claim, claims[at], round)]
            items += as_claimed(round, passed, whole.count) + _in_words(round, claims[at], whole)
    replies = [item for item in whole.shown if role(item) == "assistant" and item.message.speech]
    if replies and all(item.round != replies[-1].round for item in items):  # no prompt has claimed it yet
        items += as_claimed([replies[-1]], [Claim("question", replies[-1].number)], whole.count)
        items.sort(key=lambda item: item.round or item.number)
    view = replace(thread, items=tuple(with_stand_ins(thread, items, thread.ledger, thread.number)), pins=pins)
    if quoted := working_set(whole, list(whole.shown), view, (view.room or whole.estimate) // 4):
        return replace(view, items=(*view.items, quoted))
    return view


def _is_passed_on(claim: Claim, beside: list[Claim], round: Round) -> bool:
    if claim.reason == "note":
        return True
    message = message_at(round, claim.number).message
    if claim.calls or clients.is_a_folders_rules(message):
        return False
    if claim.reason == "statement" and claim.block is not None:  # the user may have typed it
        has_words = any(other.reason == "words" for other in beside)
        return has_words and not clients.is_injected(message.tagged[claim.block].tag)
    return claim.reason in ("words", "question", "answer", "plan")


def _in_words(round: Round, claims: list[Claim], view: View) -> Round:
    """A note for each plan, and for what the user said through a tool. A model would copy the call."""
    reasons: dict[CallKey, str] = {}
    for claim in claims:
        if claim.block is None:
            reasons |= dict.fromkeys(claim.calls, claim.reason)
    notes: Round = []
    for key, call, result, number in ledger.exchanges(round):
        text, answer = "\n".join(text for _, text in fields_of(call)), text_of(result.parts if result else ())
        if reasons.get(key) == "relayed":
            text = clients.relayed(answer) or answer
        elif clients.holds_the_approved_plan(call, result):
            text = max(text, clients.what_was_typed(answer), key=len)
        if text and reasons.get(key) in ("plan", "relayed"):
            note = wording.handed(text, number, is_a_plan=reasons[key] == "plan")
            notes.append(insert("note", note, number, view.count))
    return notes
