"""Responses that the provider stores, from which a client may go on by id.

Such a response may hold a call to one of our tools beside the client's. The client never saw that call, so its next
request lacks the result, and would be refused.
"""

from timeslip.core.entries import Entry
from timeslip.core.message import Json
from timeslip.timeline.head import Head
from timeslip.turn.mirror import Mirror


def remember(mirror: Mirror, tenant: str, response_id: str, end: Entry) -> None:
    with mirror.forest.transaction():
        mirror.marks.put(mirror.keyed(["response", tenant, response_id]), end)


def with_our_results(mirror: Mirror, tenant: str, body: Json) -> Json | None:
    """None if the request lacks nothing of ours."""
    previous, items = body.get("previous_response_id"), body.get("input") or []
    if not previous or not (end := mirror.marks.get(mirror.keyed(["response", tenant, previous]))):
        return None
    head = Head(mirror.forest, mirror.forest.point(end))
    results = [said.message.raw for _, said in head.round(head.view.tail.round) if said.message.role == "tool"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if not results or not isinstance(items, list):
        return None
    return body | {"input": results + items}
