"""A new history that carries on from an entry, as after a client's own compaction."""

from dataclasses import replace

from timeslip.core.entries import Cut
from timeslip.core.items import Shown
from timeslip.core.message import Message
from timeslip.core.view import Tail, View
from timeslip.policy.clients import is_skill_text, summary_in
from timeslip.policy.cutting import cut_to
from timeslip.policy.statements import statements_in
from timeslip.timeline.head import Head

OPENCODE_ASKS = "What did we do so far?"  # and its summary is the reply
_ROOM_FOR_STAND_INS = 1_000
_SAID_AGAIN_CLIP = 40  # characters


def summary_at(news: list[Message], *, opening: bool) -> int | None:
    """Where a client's summary starts among its new messages. With `opening` they are its whole history."""
    if opening and len(news) > 1 and news[0].text == OPENCODE_ASKS and news[1].role == "assistant":
        return 1
    return max((at for at, message in enumerate(news) if summary_in(message)), default=None)


def carry_on(head: Head, following: list[Message]) -> None:
    """Leave only the thread, the table and the pins in view, less what the `following` messages will say again."""
    if head.view.number:
        view = _without_repeats(head.view, following)
        thread = cut_to(view, view.setup.budget or 2 * view.tokens + _ROOM_FOR_STAND_INS, kept=0)
        head.edit(Cut(), lambda _: replace(thread, tail=Tail()))


def _without_repeats(view: View, following: list[Message]) -> View:
    kinds = {one.kind for new in following for one in statements_in(new, opens_a_turn=False) if one.result is None}
    speech = "\n".join(new.speech for new in following)
    items = []
    for item in view.items:
        if isinstance(item, Shown) and item.id not in view.pins:
            blocks = {one.block for one in statements_in(item.message, opens_a_turn=False) if one.kind in kinds}
            if None in blocks or (is_skill_text(item.message) and item.message.speech.strip() in speech):
                item = item.changed(view.count, clip=_SAID_AGAIN_CLIP)
            elif blocks:
                item = item.changed(view.count, omitted=tuple(blocks.union(item.look.omitted)))
        items.append(item)
    return replace(view, items=tuple(items))
