"""Mending a client's own request, for when we cannot make ours or the provider refuses it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from timeslip.core.entries import REDACTED, Said
from timeslip.core.message import Json, Message, Part, Thinking
from timeslip.formats import protocol
from timeslip.formats.anthropic.messages import without_thinking_mode
from timeslip.formats.contract import Dialect
from timeslip.mirror import commands
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import ClientRun
from timeslip.policy import edits
from timeslip.proxy.body import Asked
from timeslip.timeline.head import Head
from timeslip.upkeep.secret import is_masked

_SEALS = ("signature", "data", "encrypted_content")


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
        assert isinstance(entry.body, Said)
        message = entry.body.message
        if entry.trace and entry.trace.digest not in ("", REDACTED):
            changed.clear()  # nothing before this reply has changed since it was sent
        changed.update(filter(is_masked, _texts(message)))
        if entry.body.round == entry.number:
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
    results = [said.message.raw for _, said in head.round(head.view.tail.round) if said.message.role == "tool"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if not results or not isinstance(items, list):
        return None
    return body | {"input": results + items}
