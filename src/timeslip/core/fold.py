"""Going back to an earlier view, with a note."""

import collections
from dataclasses import dataclass, replace
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import CallKey, Fold, Said
from timeslip.core.eviction import evict, fit
from timeslip.core.items import Inserted, Item, Shown, insert, role, rounds
from timeslip.core.tokens import part_tokens
from timeslip.core.view import View
from timeslip.errors import InvalidInput

_LONGEST_NOTE = 0.9  # of its source: a fold that frees less would only be followed by another
_LISTED_TOOLS = 6
_CARRIED = ("system", "user", "assistant", "tool", "note")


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
    meter = view.meter.unanchored()
    if before.setup == view.setup:
        meter = replace(before.meter, ratio=view.meter.ratio)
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
    carried = [item for item in view.items if item.number > span.last and role(item) in _CARRIED]
    if by_call:
        check_note(note, view)  # whether it wins enough room was settled when the model asked
        carried = _without(carried, by_call, view)
    else:
        check_note(note, view, span)
    changes = _changes(span.before.table, view.table)
    text = wording.fold_note(note, span.first, span.last, _tools(span, view), changes, restored=restored)
    items = _noted(span, insert("note", text, span.last, view.count), carried)

    folded = fit(resume(view, span.before, items), span.before)
    archived_since = any(role(item) == "pointer" and item.number > span.last for item in view.items)
    if archived_since and view.setup.budget and not by_call:
        # Some of what should have been carried is archived by now, and the earlier pointer does not say so.
        folded = evict(folded, view.setup.budget, point=True)
    return Fold(note, span.first, span.last, max(0, view.tokens - folded.tokens)), folded


def _noted(span: Span, note: Inserted, carried: list[Item]) -> list[Item]:
    """The earlier items, the note, and what is carried."""
    earlier = list(span.before.items)
    later = [item for item in carried if item.round is None or item.round > span.last]
    open_round = next((said.round for said in span.messages if said.round < span.first), None)
    places = [at for at, item in enumerate(earlier) if open_round and item.round == open_round]
    if not places:
        return [*earlier, note, *later]
    at = places[-1] + 1
    siblings = [item for item in carried if item.round == open_round]
    fetched = tuple(key for said in span.messages for key in said.answers if key and key.message < span.first)
    if not fetched:
        return [*earlier[:at], *siblings, *earlier[at:], note, *later]
    # The note becomes the result of the call that fetched the text, and everything before that stays as it was.
    return [*earlier[:at], replace(note, round=open_round, calls=fetched), *siblings, *earlier[at:], *later]


def _without(items: list[Item], key: CallKey, view: View) -> list[Item]:
    """Remove a call and its result, and their whole round if nothing was called beside it."""
    shown = [item for item in items if isinstance(item, Shown)]
    round = next((item.round for item in shown if item.number == key.message), None)
    if [other for item in shown if item.round == round for other, _ in item.calls] == [key]:
        return [item for item in items if item.round != round]
    kept: list[Item] = []
    for item in items:
        if isinstance(item, Shown) and item.number == key.message:
            kept.append(item.changed(view.count, hidden_calls=(key.place,)))
        elif not (isinstance(item, Shown) and item.said.answers == (key,)):
            kept.append(item)
    return kept


def _tools(span: Span, view: View) -> list[str]:
    calls = (call.name for said in span.messages for call in said.message.calls)
    tally = collections.Counter(name for name in calls if name not in view.setup.memory_tools)
    names = [name if times == 1 else f"{name} x{times}" for name, times in tally.most_common()]
    if len(names) > _LISTED_TOOLS:
        names[_LISTED_TOOLS:] = ["others"]
    return names


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {key: new.get(key) for key in old | new if repr(old.get(key)) != repr(new.get(key))}
