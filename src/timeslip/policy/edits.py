"""The small edits of a view: the table, pins, and calls that wait. `Head.edit` makes the result fit."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import TableWrite
from timeslip.core.items import Kind, Shown, insert
from timeslip.core.message import MAX_NESTING, Message
from timeslip.core.view import View
from timeslip.errors import InvalidInput

_MOST_TOKENS = 8_000
_MOST_REPEATED = 300  # tokens


def with_rows(view: View, rows: Mapping[str, Any], *, announce: bool) -> tuple[TableWrite, View]:
    """A model's own call already shows its update; a program's must be announced in the view."""
    if not isinstance(rows, Mapping) or not all(isinstance(key, str) and key.strip() for key in rows):
        raise InvalidInput('table rows are a mapping from names to values, such as {"owner": "Mara"}')
    try:
        changes = json.loads(json.dumps(dict(rows), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"table values must be JSON: {error}") from None
    if any(_is_deeper(value, MAX_NESTING) for value in changes.values()):
        raise InvalidInput(f"a table value is nested more than {MAX_NESTING} deep")
    table = {key: value for key, value in (view.table | changes).items() if value is not None}
    # The table always stays in view, so it is capped. A write that shrinks it is welcome at any size.
    cap = _MOST_TOKENS
    if view.room is not None:
        cap = min(cap, view.room // 3)
    tokens = view.count(wording.rows(table))
    if tokens > cap and tokens > view.count(wording.rows(view.table)):
        raise InvalidInput(f"the table would have {tokens:,} tokens, over its cap of {cap:,}: delete or shorten rows")
    old = {key: view.table[key] for key in changes if key in view.table and view.table[key] != changes[key]}
    updated = replace(view, table=table)
    if announce:
        updated = updated.saying("table", wording.table_update(changes) + after_a_write(updated, changes))
    return TableWrite(changes, old), updated


def after_a_write(view: View, written: Collection[str]) -> str:
    """The whole table, so that nobody need piece it together: unless the write shows it all, or it is too long."""
    whole = wording.whole_table(view.table)
    if view.table.keys() <= set(written) or view.count(whole) > _MOST_REPEATED:
        return ""
    return whole


def _is_deeper(value: Any, levels: int) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and (levels == 0 or any(_is_deeper(inner, levels - 1) for inner in value))


def pins(view: View) -> list[Shown]:
    return [item for item in view.shown if item.id in view.pins and item.message.role == "user"]


def pinned_texts(view: View) -> dict[str, str]:
    """The instructions that `with_pinned_text` put in view, each with its id."""
    return {item.text: item.id for item in view.inserted("instruction") if item.id and item.id in view.pins}


def with_pinned_text(view: View, message: Message, id: str) -> View:
    """With a message's text before all else, for good. `id` is that of the edit that will hold it."""
    kind: Kind = "instruction" if message.role in ("user", "system") else "note"
    return replace(view, items=(insert(kind, message.text, 0, view.count), *view.items), pins=view.pins | {id})


def without_pin(view: View, id: str) -> View:
    """The message leaves the view with its pin."""
    rest = tuple(item for item in view.items if item.id != id)
    return replace(view, items=rest, pins=view.pins - {id}, meter=view.meter.unanchored())


def with_waiting(view: View, ids: Collection[str]) -> View:
    """These open calls read as waiting, and not as interrupted."""
    if not view.latest_round:
        return view
    text = insert("waiting", wording.WAITING, view.number, view.count)
    waiting = [replace(text, round=view.tail.round, calls=(key,)) for key, id in view.tail.open if id in ids]
    at = 1 + view.items.index(view.latest_round[-1])
    return replace(view, items=(*view.items[:at], *waiting, *view.items[at:]))
