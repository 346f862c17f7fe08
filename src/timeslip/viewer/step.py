"""What the model saw at one step, and what filled it."""

import json
import re
from dataclasses import asdict
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import Entry, Fold, Rewind, RunEnd
from timeslip.core.items import Inserted, Item, Shown
from timeslip.core.message import Format, Json, text_of
from timeslip.core.view import View, setup_tokens
from timeslip.formats import protocol
from timeslip.timeline import outline
from timeslip.timeline.forest import Forest
from timeslip.viewer import leaving, table
from timeslip.viewer.answers import extras, message, preview, row

_ITEMS = 300  # of a view
_TABLE = re.compile(r"(?m)^\[Table (update|as of message \d+)\]$")


def _item(item: Item, view: View, edits: dict[str, Entry]) -> Json:
    if isinstance(item, Shown):
        looks = {
            "pinned": item.id in view.pins,
            "clipped": item.look.clip is not None or item.look.page,
            "client's text left out": item.look.untagged,
            "thinking dropped": not item.look.thinking,
        }
        marks = [*(name for name, true in looks.items() if true), *extras(item.parts)]
        about = {"id": item.id, "number": item.number, "kind": item.message.role, "tokens": item.tokens, "marks": marks}
        text = text_of(item.parts)
        if text == item.message.text:
            return about | preview(text, item.id)
        return about | preview(text, None)  # a clip is found nowhere else
    about = {"edit": item.id, "kind": item.kind, "tokens": item.tokens, "text": item.text}
    if item.calls:
        about["marks"] = ["sent as the tool's result"]
    elif item.round and item.kind != "note":
        about["marks"] = ["ends the result above"]
    if item.id in edits and isinstance(fold := edits[item.id].body, Fold):
        about["replaces"] = [fold.first, fold.last]
    return about


def _fill(view: View) -> dict[str, int]:
    """The estimate for each thing that fills a request, scaled so that they add up to its size."""
    setup = setup_tokens(view.setup, view.count)
    fill = {"system": setup["system text"], "tools": setup["tool definitions"], "table": 0, "notes": 0, "messages": 0}
    for item in view.items:
        if isinstance(item, Inserted):
            fill["notes"] += item.tokens
            if rows := _TABLE.search(item.text):
                table = view.count(item.text[rows.start() :])
                fill["table"] += table
                fill["notes"] -= table
    fill = {name: tokens * view.tokens // view.estimate for name, tokens in fill.items()}
    return fill | {"messages": view.tokens - sum(fill.values())}


def _tool_name(tool: Json, format: Format) -> str:
    if spec := protocol(format).messages.read_tool(tool):
        return spec.name
    return str(tool.get("type"))


def step(forest: Forest, entry: Entry) -> Json:
    """An entry, and the request at it: the one that it answers, or else the one that would follow it."""
    view, trace = outline.view_at(forest, entry)
    after, setup = forest.point(entry).view, view.setup
    shown = view.items[-_ITEMS:]
    unlisted = [item.number for item in view.items[:-_ITEMS] if isinstance(item, Shown)]
    notes = {item.id for item in shown if isinstance(item, Inserted) and item.kind == "note" and item.id}
    edits = forest.tree.many(notes)
    names = [_tool_name(tool, setup.format) for tool in setup.tools]
    details: Json = {"entry": row(entry) | {"text": outline.summary(entry)}, "trace": trace and asdict(trace)}
    if entry.text:
        details["entry"] |= preview(entry.text, entry.id)
    match entry.body:
        case Fold(first=first, last=last):
            details["replaces"] = [first, last]
        case RunEnd() if entry.parent and (reply := forest.tree.get(entry.parent)).speaker == "assistant":
            details["answer"] = message(reply)
        case Rewind(source=source):
            details["source"] = source
    return details | {
        "left": leaving.left(forest, entry),
        "wrote": table.wrote(entry),
        "tokens": view.tokens,
        "budget": setup.budget,
        "fill": _fill(view),
        "setup": {"system": setup.system_text, "tools": names, "workspace": bool(setup.workspace)},
        "items": [_item(item, view, edits) for item in shown],
        "unlisted": unlisted[-1:],  # messages up to this one may be in view too
        "number": view.number,
        "table": {name: wording.cell(value) for name, value in after.table.items()},
    }


def request(forest: Forest, entry: Entry) -> Json:
    """Each value, or each item of a list, is already JSON: a browser would round large numbers."""
    found = outline.request_at(forest, entry)
    written = {key: _written(value) for key, value in found.request.items()}
    return {"request": written, "format": found.format, "exact": found.exact, "redacted": found.redacted}


def _written(value: Any) -> str | list[str]:
    if isinstance(value, list):
        return [json.dumps(item, indent=2, ensure_ascii=False) for item in value]
    return json.dumps(value, indent=2, ensure_ascii=False)
