"""What the model saw at one step, what filled it, what it wrote to the table, and how to branch from it."""

import heapq
import json
import os
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from timeslip.archive.search import row_history
from timeslip.core import wording
from timeslip.core.entries import CallKey, Delegation, Entry, Fold, Rewind, RunEnd, TableWrite
from timeslip.core.items import Inserted, Item, Shown, role
from timeslip.core.message import Call, Json
from timeslip.core.text import one_line
from timeslip.core.view import View, setup_tokens
from timeslip.policy import clients, ledger
from timeslip.reports import outline, status
from timeslip.timeline.forest import Forest
from timeslip.viewer import removed
from timeslip.viewer.answers import PAGE, message, openings, preview, row

_ITEMS = 300  # of a view
_LARGEST = 8
_LABEL = 120  # characters
_UNREACHABLE = {  # by location; an export has none, since it does not say where it came from
    "": "This file does not say where its store is. Set TIMESLIP_STORE to it first.",
    ":memory:": "No other process can open this store, which is in memory.",
}


def _source(call: Call) -> str:
    """The tool and its files, or else the tool and its arguments."""
    if paths := [path for _, path in clients.files(call)]:
        return one_line(f"{call.name} {', '.join(paths)}", _LABEL)
    return ledger.source_of(call)


def _sources(item: Shown, calls: dict[CallKey, Call]) -> list[str]:
    return [_source(calls[key]) for key in item.said.answers if key in calls]


def _item(item: Item, view: View, edits: dict[str, Entry], calls: dict[CallKey, Call]) -> Json:
    if isinstance(item, Shown):
        looks = {
            "pinned": item.id in view.pins,
            "clipped": item.look.clip is not None or item.look.page or item.look.emptied,
            "client's text left out": item.look.untagged or item.look.omitted,
            "thinking dropped": not item.look.thinking,
        }
        marks = [*(name for name, true in looks.items() if true), *outline.extras(item.parts)]
        about = {"id": item.id, "number": item.number, "kind": item.message.role, "tokens": item.tokens, "marks": marks}
        about |= {"sources": _sources(item, calls), "calls": openings(item.said)}
        text = item.text
        return about | preview(text, item.id if text == item.message.text else None)  # a clip is found nowhere else
    about = {"edit": item.id, "kind": item.kind, "tokens": item.tokens, "text": item.text}
    if item.excerpts:
        about["marks"] = view.quoted_files
    elif item.calls:
        about["marks"] = ["sent as the tool's result"]
    elif item.round and item.kind != "note":
        about["marks"] = ["ends the result above"]
    if item.id in edits and isinstance(fold := edits[item.id].body, Fold):
        about["replaces"] = [fold.first, fold.last]
    return about


def _large(item: Item, calls: dict[CallKey, Call]) -> Json:
    """A line in the list of the largest."""
    about = {"id": item.id, "kind": role(item), "tokens": item.tokens}
    if isinstance(item, Inserted):
        return about | {"label": one_line(item.text, _LABEL)}
    sources = [*_sources(item, calls), *map(_source, item.message.calls)]
    label = one_line("; ".join(sources) or item.text, _LABEL)
    return about | {"number": item.number, "label": label, "names_calls": bool(sources)}


class Listing:
    """What a view is made of. Most views extend the one before, so it goes on from the last that it was shown."""

    _view: View | None = None

    def show(self, forest: Forest, view: View) -> None:
        last, self._view = self._view, view
        if last and last.setup is view.setup and last.pins == view.pins and last.items == view.items[: len(last.items)]:
            view = replace(view, items=view.items[len(last.items) :])
        else:
            self.calls: dict[CallKey, Call] = {}
            self.estimates = Counter[str]()
            self.items: list[Json] = []
        self.calls |= status.stored_calls(view)
        self.estimates.update(status.estimates_of(view, self.calls))
        new = view.items[-_ITEMS:]
        edits = forest.tree.many({item.id for item in new if role(item) == "note" and item.id})
        self.items = self.items + [_item(item, view, edits, self.calls) for item in new]
        if len(view.items) > _ITEMS or len(self.items) > 2 * _ITEMS:
            self.items = self.items[-_ITEMS:]


def step(forest: Forest, entry: Entry, listing: Listing | None = None) -> Json:
    """An entry, and the request at it: the one that it answers, or else the one that would follow it."""
    view, trace = outline.view_at(forest, entry)
    point, setup, listing = forest.point(entry), view.setup, listing or Listing()
    listing.show(forest, view)
    largest = heapq.nlargest(_LARGEST, view.items, key=lambda item: item.tokens)
    fixed = setup_tokens(setup, view.count)
    unlisted = [item.number for item in view.items[: -len(listing.items)] if isinstance(item, Shown)]
    called = forest.sub_agents(entry.conversation, [entry.id]) if entry.speaker == "assistant" else ()
    details: Json = {"entry": row(entry) | {"text": outline.summary(entry)}, "trace": trace and asdict(trace)}
    if entry.text:
        details["entry"] |= preview(entry.text, entry.id)
    parts = status.parts_of(view, listing.estimates)
    if trace and trace.usage and not trace.digest and trace.usage.input_tokens > view.tokens:  # it is from a log
        parts.append(status.Share("not in the log", trace.usage.input_tokens - view.tokens))
    match entry.body:
        case Fold(first=first, last=last):
            details["replaces"] = [first, last]
        case RunEnd() if entry.parent and (reply := forest.tree.get(entry.parent)).speaker == "assistant":
            details["answer"] = message(reply)
        case Rewind(source=source) | Delegation(reply=source):
            details["source"] = source
    return (
        details
        | {
            "left": removed.losses(forest, point),
            "wrote": wrote(entry),
            "sub_agents": list(dict.fromkeys(forest.tree.tip(start).id for start in called)),
            "tokens": sum(part.tokens for part in parts),
            "budget": setup.budget,
            "scale": view.tokens / view.estimate,  # from our estimate of an item to its share of the view
            "parts": [asdict(part) for part in sorted(parts, key=lambda part: -part.tokens)],
            "largest": [_large(item, listing.calls) for item in largest],
            "setup": {
                "system": setup.system_text,
                "system_tokens": fixed["system text"],
                "tools": [outline.tool_name(tool, setup.format) for tool in setup.tools],
                "tools_tokens": fixed["tool definitions"],
                "workspace": bool(setup.workspace),
            },
            "items": listing.items,
            "unlisted": unlisted[-1:],  # messages up to this one may be in view too
            "number": view.number,
            "table": cells(point.view),
        }
    )


def cells(view: View) -> dict[str, str]:
    return {name: wording.cell(value) for name, value in view.table.items()}


def written(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _all_written(request: Json) -> Json:
    return {key: list(map(written, one)) if isinstance(one, list) else written(one) for key, one in request.items()}


def request(forest: Forest, entry: Entry, write: Callable[[Json], Json] = _all_written) -> Json:
    """Each value, or each item of a list, is already JSON: a browser would round large numbers."""
    found = outline.request_at(forest, entry)
    return {"request": write(found.request), "format": found.format, "exact": found.exact, "redacted": found.redacted}


def store_reference(location: str) -> Json:
    """How to name the store from any folder, in a shell and in Python. `location` has no password."""
    if advice := _UNREACHABLE.get(location):
        python = 'os.environ["TIMESLIP_STORE"]'
        return {"shell": "", "python": python, "imports": "import os\nimport timeslip", "advice": advice}
    if "://" in location:
        advice = "If the database needs a password, set PGPASSWORD first."
    else:
        location = os.path.realpath(location)
    shell = f" --store {shlex.quote(location)}"
    return {"shell": shell, "python": repr(location), "imports": "import timeslip", "advice": advice}


def wrote(entry: Entry) -> Json:
    """For each row that the entry wrote: its `value`, or None if it was deleted, and the other value that it `was`."""
    if not isinstance(entry.body, TableWrite):
        return {}
    rows, old = entry.body.rows, entry.body.old
    return {name: {"value": _cell(value), "was": _cell(old.get(name))} for name, value in rows.items()}


def _cell(value: object) -> str | None:
    return None if value is None else wording.cell(value)


def row_writes(forest: Forest, head: Entry, name: str) -> list[Json]:
    """The latest writes to one row, oldest first: a page, and one more if there are others before it."""
    latest = [forest.tree.get(write.entry_id) for write in row_history(forest, head, name)[-PAGE - 1 :]]
    return [{"entry": row(entry), "wrote": wrote(entry)[name]} for entry in latest]
