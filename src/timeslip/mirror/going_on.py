"""A new history that carries on from an entry: after a client's own compaction, its fork, or a hand-over."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from timeslip.core import saved
from timeslip.core.entries import Cut, Decision, Delegation, Entry, Insertion, Rerun, Said, Setup, derived_id
from timeslip.core.items import Shown
from timeslip.core.message import Message
from timeslip.core.view import Tail, View
from timeslip.policy.clients import is_skill_text
from timeslip.policy.cutting import cut_to
from timeslip.policy.handing import handed
from timeslip.policy.statements import statements_in
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head

_ROOM_FOR_STAND_INS = 1_000
_SAID_AGAIN_CLIP = 40  # characters


class HandOver(NamedTuple):
    source: str  # the id of the entry where another client left off
    root: str  # the id that the new conversation will have, so that there is only one


def copy_of(forest: Forest, end: Entry, setup: Setup, id: str = "", *, resent: bool = True) -> Head:
    """A new conversation with a timeline's messages and views, and none of its requests, runs or files.

    Unless they are `resent` by the client, its messages would have cost nothing without us.
    """
    parent = Head.start(forest, replace(setup, origin=end.id), id=id).entry
    new_id = partial(derived_id, parent.id)
    for old in forest.tree.walk(end):
        body, depth = old.body, parent.depth + 1
        base, view = parent.base, None
        if old.view and old.base == old.depth:
            base, view = depth, saved.renamed(old.view, new_id)
        elif not isinstance(body, Said):
            continue
        if isinstance(body, Setup):
            body = replace(body, workspace=None, scope=setup.scope)
        elif isinstance(body, Decision | Delegation | Rerun):  # of runs that are not copied
            body = Insertion()
        new = Entry(new_id(old.id), parent.id, depth, old.number, base, old.time, body, view, old.inserted)
        parent = forest.add(replace(new, tokens=old.tokens, total=old.total if resent else 0), parent)
    return Head(forest, forest.point(parent))


def take_over(forest: Forest, end: Entry, setup: Setup, id: str) -> Head:
    head = copy_of(forest, end, setup, id, resent=False)
    head.configure(setup)
    head.edit(Cut(why="handed"), lambda view: handed(view, _thread(view)))
    return head


def carry_on(head: Head, following: list[Message]) -> None:
    """Leave only the thread, the table and the pins in view, less what the `following` messages will say again."""
    if head.view.number:
        head.edit(Cut(), lambda view: _thread(_without_repeats(view, following)))


def _thread(view: View) -> View:
    return replace(cut_to(view, view.setup.budget or 2 * view.tokens + _ROOM_FOR_STAND_INS, kept=0), tail=Tail())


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
