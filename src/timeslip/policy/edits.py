"""The running table of current values."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import TableWrite
from timeslip.core.items import Shown, insert
from timeslip.core.message import MAX_NESTING
from timeslip.core.view import View
from timeslip.errors import InvalidInput
from timeslip.policy.cutting import fit

_MOST_TOKENS = 8_000


def write(view: View, rows: Mapping[str, Any], *, announce: bool) -> tuple[TableWrite, View]:
    """A model's own call already shows its update; a program's must be announced in the view."""
    if not isinstance(rows, Mapping) or not all(isinstance(key, str) and key.strip() for key in rows):
        raise InvalidInput('table rows are a mapping from names to values, such as {"owner": "Mara"}')
    try:
        changes = json.loads(json.dumps(dict(rows), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"table values must be JSON: {error}") from None
    if _nesting(changes) > MAX_NESTING:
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
        updated = updated.inserting(insert("table", wording.table_update(changes), view.number, view.count))
    return TableWrite(changes, old), fit(updated, view)


def _nesting(rows: dict[str, Any]) -> int:
    depth, level = 0, list(rows.values())
    while holders := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [inner for value in holders for inner in (value.values() if isinstance(value, dict) else value)]
    return depth


def pins(view: View) -> list[Shown]:
    return [item for item in view.shown if item.id in view.pins and item.message.role == "user"]
