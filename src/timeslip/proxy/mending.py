"""Mending a request's JSON directly, where no view renders it: for a redaction, a fallback, or a stored response."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from timeslip.core.entries import REDACTED
from timeslip.core.message import Json, Message, Part, Thinking
from timeslip.errors import InvalidInput
from timeslip.formats import accept, protocol
from timeslip.formats.anthropic.messages import without_thinking_mode
from timeslip.formats.contract import Dialect
from timeslip.mirror import commands
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import ClientRun
from timeslip.policy import edits
from timeslip.proxy.body import Asked, parse, serialise
from timeslip.timeline.head import Head
from timeslip.upkeep.fingerprints import Fingerprints
from timeslip.upkeep.secret import is_masked

_SEALS = ("signature", "data", "encrypted_content")


def masked(payload: bytes, asked: Asked, redacted: Fingerprints) -> bytes:
    """What is about to be sent for that request, without redacted text. The very same bytes if they have none."""
    try:
        body = parse(payload)
    except InvalidInput:  # such as an upload
        for text, mask in redacted.found_in(payload).items():
            payload = payload.replace(text, mask.encode())
        return payload
    new = redacted.masked(body)
    if new is body:
        return payload
    if asked.wants != "other" and isinstance(new.get(asked.dialect.HISTORY), list):
        with suppress(InvalidInput):  # the provider may understand what we do not
            new = _without_broken_seals(asked.dialect, body, new)
    return serialise(new)


def _without_broken_seals(dialect: Dialect, old: Json, new: Json) -> Json:
    """The provider would refuse thinking that was signed over text which has now changed."""
    messages = [accept(raw, dialect.FORMAT) for raw in new[dialect.HISTORY]]
    changed = dialect.system_and_tools(old) != dialect.system_and_tools(new)
    broken: set[str] = set()
    for raw, message in zip(old[dialect.HISTORY], messages, strict=True):
        changed = changed or raw != message.raw
        if changed:
            broken |= bound_seals([message])
    if not broken:
        return new
    return without_thinking(dialect, new, messages, broken)


def own_request(run: ClientRun, asked: Asked) -> Json | None:
    """Less our commands, and the thinking that was signed for our requests. None if it would undo a redaction."""
    head, messages = run.head, asked.messages()
    if run.client.commands:
        messages, _ = commands.without_commands(messages)
        texts = {message.text for message in messages}  # the client may have compacted a pin's command away
        messages[:0] = [pin.message for pin in edits.pins(head.view) if pin.message.text not in texts]
    ours = False
    changed: set[str] = set()  # texts that a redaction may have changed
    signed: set[str] = set()
    for entry in head.forest.tree.walk(head.entry, kinds=["message"]):
        message = entry.said.message
        if entry.trace and entry.trace.digest not in ("", REDACTED):
            changed.clear()  # nothing before this reply has changed since it was sent
        changed.update(filter(is_masked, _texts(message)))
        if entry.said.round == entry.number:
            ours = bool(entry.trace and entry.trace.digest)
        if ours:
            signed.update(seal for part in message.parts for seal in seals(part))
    ever_redacted = head.forest.refresh()
    if ever_redacted and changed.difference(*map(_texts, messages)):
        return None
    return without_thinking(asked.dialect, asked.body, messages, signed)


def bound_seals(messages: list[Message]) -> set[str]:
    """Those of the thinking that holds only in the context for which it was signed."""
    thinking = [part for message in messages for part in message.parts if isinstance(part, Thinking)]
    return {seal for part in thinking if part.bound for seal in seals(part)}


def without_thinking(dialect: Dialect, body: Json, messages: list[Message], signed: set[str]) -> Json:
    """`body` with `messages` for its history, less the thinking that has any of these seals."""
    sent: list[Json] = []
    turn_lost_thinking = turn_begins = False
    for role, neighbours in groupby(messages, key=lambda message: message.role):
        group = list(neighbours)
        stripped = _reply_without(signed, group)
        sent += [message.raw for message in group] if stripped is None else stripped
        if role == "user":
            turn_lost_thinking, turn_begins = False, True
        elif role == "assistant":
            turn_lost_thinking, turn_begins = turn_lost_thinking or (turn_begins and stripped is not None), False
    if turn_lost_thinking and dialect.FORMAT == "anthropic":
        body = without_thinking_mode(body)
    if isinstance(body[dialect.HISTORY], str):
        return body
    return body | {dialect.HISTORY: sent}


def _texts(message: Message) -> list[str]:
    return [message.text, *(part.text for part in message.parts if isinstance(part, Thinking))]


def _reply_without(signed: set[str], reply: list[Message]) -> list[Json] | None:
    """None if it has none of that thinking."""
    parts = [part for message in reply for part in message.parts]
    kept = [part for part in parts if signed.isdisjoint(seals(part))]
    if len(kept) == len(parts):
        return None
    first = reply[0]
    original = None if first.format == "responses" else first.raw  # there, items lose their ids with their reasoning
    return protocol(first.format).messages.write("assistant", kept, original)


def seals(part: Part) -> Iterator[str]:
    def within(value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            yield from (value[key] for key in _SEALS if isinstance(value.get(key), str) and value[key])
            value = list(value.values())
        if isinstance(value, list):
            for inner in value:
                yield from within(inner)

    return within(part.raw if isinstance(part, Thinking) else None)


def mark_mixed_response(run: ClientRun, response_id: str) -> None:
    """Record a response that the provider stores, and that calls one of our tools beside the client's."""
    with run.head.writing():
        run.marks.put(run.marks.keyed(["response", run.client.owner, response_id]), run.head.entry)


def with_our_results(mirror: Mirror, tenant: str, body: Json) -> Json | None:
    """Add our calls' results to a request that goes on from such a response by id. None if it lacks none."""
    previous, items = body.get("previous_response_id"), body.get("input") or []
    if not previous or not (end := mirror.marks.get(mirror.marks.keyed(["response", tenant, previous]))):
        return None
    head = Head(mirror.forest, mirror.forest.point(end))
    results = [entry.said.message.raw for entry in head.round(head.view.tail.round) if entry.speaker == "tool"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if not results or not isinstance(items, list):
        return None
    return body | {"input": results + items}
