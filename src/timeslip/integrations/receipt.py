"""Recording a reply after the request that it answers has returned, since other middleware may still mask or block it.

In between, all that is known of the request is a receipt, which the framework keeps in the run's own state. It follows
that run through forks and into other processes, and it quotes no message.
"""

from dataclasses import astuple
from typing import Any, TypedDict

from timeslip.core.entries import Entry, Said
from timeslip.core.message import Json, Reply, Usage
from timeslip.integrations.adapter import AdaptedRequest
from timeslip.mirror.matching import Mirror
from timeslip.mirror.run import Client, ClientRun
from timeslip.timeline.head import Head
from timeslip.turn.cycle import Answer


class Receipt(TypedDict):
    """Plain JSON, so that any checkpointer can keep it."""

    run: str  # the id of the entry that will close it
    entry: str  # the id of the one that the request was made at
    number: int  # of its last message
    name: str | None
    hash: str
    first_request: bool
    seconds: float
    usage: list[Any]
    truncated: bool


def issue(step: AdaptedRequest, reply: Reply) -> Receipt:
    """Leave a step open, and store nothing of its reply. The conversation's name moves to what was sent."""
    run = step.run
    if run.client.name:
        with run.head.writing():
            run.move_name()
    return Receipt(
        run=run.id,
        entry=run.head.entry.id,
        number=run.head.entry.number,
        name=run.client.name,
        hash=run.hash.hex(),
        first_request=run.first_request,
        seconds=step.trace().seconds,
        usage=list(astuple(reply.usage)) if reply.usage else [],
        truncated=reply.truncated,
    )


def settle(mirror: Mirror, receipt: Receipt, reply: Json) -> None:
    """Record the reply as it now is, and close the run. Does nothing a second time, or if the store was lost."""
    forest = mirror.forest
    if not _is_open(mirror, receipt):
        return
    with forest.transaction(mirror.marks.keyed(receipt["run"]).hex()):
        if not _is_open(mirror, receipt):  # a reply's calls run in parallel, and each of them comes here
            return
        head = Head(forest, forest.point(forest.tree.get(receipt["entry"])))
        client = Client(name=receipt["name"], anonymous=receipt["name"] is None)
        hash = bytes.fromhex(receipt["hash"])
        marks = mirror.marks_of(client, head.view.setup)
        run = ClientRun(mirror.door, client, marks, head, hash, first=receipt["first_request"], recognised=True)
        run.id = receipt["run"]
        step = AdaptedRequest(run)
        step.backdate(receipt["seconds"])
        usage = Usage(*receipt["usage"]) if receipt["usage"] else None
        run.finish(step, Answer.of(Reply([reply], usage, receipt["truncated"]), head.view.setup.format, step.model))


def history(mirror: Mirror, receipt: Receipt) -> list[Json] | None:
    """The history that the request was made from, after other middleware. None if the store was lost."""
    forest, end = mirror.forest, _latest(mirror, receipt)
    if end is None:
        return None
    messages = [entry.body.message.raw for entry in forest.tree.walk(end) if isinstance(entry.body, Said)]
    return [*forest.point(end).view.setup.opening, *messages[: receipt["number"]]]


def _latest(mirror: Mirror, receipt: Receipt) -> Entry | None:
    """The run's end if it has one: as it closed, it may have merged with a chat that is the same so far."""
    found = mirror.forest.tree.many([receipt["run"], receipt["entry"]])
    return found.get(receipt["run"]) or found.get(receipt["entry"])


def _is_open(mirror: Mirror, receipt: Receipt) -> bool:
    latest = _latest(mirror, receipt)
    return latest is not None and latest.id != receipt["run"]
