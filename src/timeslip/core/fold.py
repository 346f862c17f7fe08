"""Going back to an earlier view, with a note."""

import collections
from dataclasses import dataclass, replace
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import CallKey, Fold, Said
from timeslip.core.eviction import evict, fit
from timeslip.core.items import Item, Shown, insert, role, rounds
from timeslip.core.tokens import part_tokens
from timeslip.core.view import View
from timeslip.errors import InvalidInput

_LONGEST_NOTE = 0.9  # of its source: a fold that frees less would only be followed by another
_LISTED_TOOLS = 6


@dataclass(frozen=True)
class Span:
    """The messages that a note replaces, and the view before them."""

    before: View
    first: int
    messages: list[Said]

    @property
    def last(self) -> int:
        return self.first + len(self.messages) - 1


def check_note(note: str, view: View, span: Span | None = None) -> None:
    if not isinstance(note, str) or not note.strip():
        raise InvalidInput("the note is empty: say what mattered, or that nothing did")
    tokens = view.count(note)
    if span is not None:
        source = sum(part_tokens(part, view.count) for said in span.messages for part in said.message.parts)
        if tokens > source * _LONGEST_NOTE:
            raise InvalidInput(f"the note has {tokens:,} tokens and would replace only {source:,}: shorten it")
    if (room := view.room) is not None and tokens > room // 2:
        raise InvalidInput(f"the note has {tokens:,} tokens, and this budget allows it {room // 2:,}: shorten it")


def resume(view: View, before: View, items: list[Item]) -> View:
    """The present (setup, table, pins, open calls), showing `items`, which begin with those of `before`."""
    meter = before.meter if before.setup == view.setup else view.meter.unanchored()
    meter = replace(meter, ratio=view.meter.ratio)
    resumed = replace(view, items=tuple(items), archived_calls=before.archived_calls, meter=meter)
    whole = {item.id for item in resumed.shown if item.look.clip is None}
    for group in rounds(view.items):
        if any(item.id in view.pins and item.id not in whole for item in group):
            resumed = resumed.with_round([item for item in group if isinstance(item, Shown)])
    return resumed


def fold(
    view: View, span: Span, note: str, *, by_call: CallKey | None = None, restored: bool = False
) -> tuple[Fold, View]:
    """Replace `span` with `note`, and carry what follows it. A call that asked for this leaves with the span."""
    check_note(note, view, None if by_call else span)  # the model was told when it asked
    before = span.before
    text = wording.fold_note(
        note, span.first, span.last, _tools(span, view), _changes(before.table, view.table), restored=restored
    )
    noted = insert("note", text, span.last, view.count)
    # Where a call fetched the text, the note becomes its result, and everything before that stays as it was.
    fetched = tuple(key for said in span.messages for key in said.answers if key and key[0] < span.first)
    open_round = next((said.round for said in span.messages if said.round < span.first), None)
    at = max((i + 1 for i, item in enumerate(before.items) if open_round and item.round == open_round), default=0)
    if fetched and at:
        noted = replace(noted, round=open_round, calls=fetched)

    carried = [item for item in view.items if item.number > span.last and role(item) in _CARRIED]
    if by_call:
        carried = _without(carried, by_call, view)
    siblings = [item for item in carried if at and item.round == open_round]
    carried = [item for item in carried if item.round is None or item.round > span.last]
    kept = list(before.items)
    if noted.round:
        items = [*kept[:at], noted, *siblings, *kept[at:], *carried]
    else:
        items = [*kept[:at], *siblings, *kept[at:], noted, *carried]

    folded = fit(resume(view, before, items), before)
    pointer = next((item for item in view.items if role(item) == "pointer"), None)
    if pointer and pointer.number > span.last and view.setup.budget and not by_call:
        # Some of what should have been carried is archived by now, and the earlier pointer does not say so.
        folded = evict(folded, view.setup.budget, point=True)
    return Fold(note, span.first, span.last, max(0, view.tokens - folded.tokens)), folded


_CARRIED = ("system", "user", "assistant", "tool", "note")


def _without(items: list[Item], key: CallKey, view: View) -> list[Item]:
    """Remove a call and its result, and their whole round if nothing was called beside it."""
    number = next((item.round for item in items if isinstance(item, Shown) and item.number == key[0]), None)
    calls = [k for item in items if isinstance(item, Shown) and item.round == number for k, _ in item.calls]
    if calls == [key]:
        return [item for item in items if item.round != number]
    return [
        item.changed(view.count, hidden_calls=(key[1],)) if isinstance(item, Shown) and item.number == key[0] else item
        for item in items
        if not (isinstance(item, Shown) and item.said.answers == (key,))
    ]


def _tools(span: Span, view: View) -> list[str]:
    calls = (call.name for said in span.messages for call in said.message.calls)
    tally = collections.Counter(name for name in calls if name not in view.setup.memory_tools)
    names = [name if times == 1 else f"{name} x{times}" for name, times in tally.most_common()]
    return names if len(names) <= _LISTED_TOOLS else [*names[:_LISTED_TOOLS], "others"]


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {key: new.get(key) for key in old | new if repr(old.get(key)) != repr(new.get(key))}
