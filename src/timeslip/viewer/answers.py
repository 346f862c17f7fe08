"""What the page asks for, as JSON. Each answer is about a screenful, however long the conversation."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, astuple
from itertools import islice
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import Entry, Eviction, Fold, Rewind, RunEnd, Said
from timeslip.core.items import Inserted, Item, Shown
from timeslip.core.message import Format, Json, Media, Opaque, Part, Result, Thinking, text_of
from timeslip.core.text import one_line
from timeslip.core.view import View, setup_tokens
from timeslip.errors import WorkspaceError
from timeslip.formats import protocol
from timeslip.timeline import everywhere, files, outline
from timeslip.timeline.archive import Search
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.turn import recall as recall_tool
from timeslip.viewer import layout

PAGE = 50
_PREVIEW = 3_000  # characters of a text
_ITEMS = 300  # of a view
_TABLE = re.compile(r"(?m)^\[Table (update|as of message \d+)\]$")
_POINTS = 400
_PATCH = 200_000


def conversations(forest: Forest, query: str, limit: int) -> Json:
    name = query.strip()
    if not name:
        found = outline.conversations(forest, limit + 1)
        return {"conversations": [asdict(c) for c in found[:limit]], "more": len(found) > limit}
    tree = forest.tree
    heads = list(filter(None, map(tree.named, tree.names_like(name, limit + 1))))
    if len(name) >= 6:  # it may be the start of an id
        heads += map(tree.get, tree.starting_with(name))
    listed = {head.conversation: asdict(outline.conversation(forest, head)) for head in heads}
    for hit in everywhere.search(forest, query, limit + 1, each=1):
        head, match = tree.get(hit.head), {"match": hit.passage.text.strip(), "head": hit.passage.entry_id}
        listed.setdefault(head.conversation, asdict(outline.conversation(forest, head)) | match)
    return {"conversations": list(listed.values())[:limit], "more": len(listed) > limit}


def pulse(forest: Forest, entry: Entry) -> str:
    """Changes whenever `shape` would."""
    size = sum(branch.size for branch in forest.tree.branches(entry.conversation))
    return " ".join([str(size), *forest.tree.names(entry.conversation).values()])


def shape(forest: Forest, entry: Entry) -> Json:
    """The conversation that holds an entry: its branches, and how they lie in rows."""
    before, branches = pulse(forest, entry), forest.tree.branches(entry.conversation)
    about = outline.conversation(forest, forest.tree.newest(entry.conversation))
    runs = [astuple(run) for run in layout.runs(branches)]
    return asdict(about) | {
        "branches": [asdict(branch) for branch in branches],
        "runs": runs,
        "pulse": before,
        "named": forest.tree.names(entry.conversation),
    }


def row(entry: Entry) -> Json:
    place = {name: getattr(entry, name) for name in ("id", "parent", "segment", "depth", "number", "time", "tokens")}
    failed = bool(entry.trace and entry.trace.error)
    return place | {"kind": outline.kind(entry), "summary": one_line(outline.summary(entry), 160), "failed": failed}


def rows(forest: Forest, segment: int, depth: int) -> list[Json]:
    """A page of one segment."""
    return [row(entry) for entry in forest.tree.page(segment, depth, PAGE)]


def chart(forest: Forest, tip: Entry) -> Json:
    """Each point is an entry, with the least and the most that was in view since the point before."""
    view = forest.point(tip).view
    scale = view.tokens / view.estimate  # the provider's count, where it is known, over ours
    points = []
    for id, depth, kind, low, high, total in forest.tree.sizes(tip, tip.depth // _POINTS + 1):
        everything = round((total + view.overhead) * scale)
        points.append({"id": id, "depth": depth, "kind": kind, "low": low, "high": high, "everything": everything})
    return {"points": points, "budget": view.setup.budget}


def _preview(text: str, entry_id: str | None) -> Json:
    """`rest` is the entry to ask for the whole text, if this is not all of it. A text that is in none goes whole."""
    if entry_id and len(text) > _PREVIEW:
        return {"text": text[:_PREVIEW], "length": len(text), "rest": entry_id}
    return {"text": text, "length": len(text), "rest": None}


def _extras(parts: tuple[Part, ...]) -> Iterator[str]:
    for part in parts:
        match part:
            case Result():
                yield from _extras(part.parts)
            case Thinking():
                yield "thinking"
            case Media() | Opaque():
                yield part.kind


def message(entry: Entry) -> Json:
    about: Json = {"id": entry.id, "number": entry.number, "kind": entry.speaker, "marks": []}
    if isinstance(entry.body, Said):
        about["marks"] += _extras(entry.body.message.parts)
    return about | _preview(entry.text, entry.id)


def messages(forest: Forest, head: Entry, first: int, last: int) -> list[Json]:
    entries = forest.tree.walk(head, since=forest.tree.message(head, first).depth, kinds=["message"])
    return [message(entry) for entry in islice(entries, max(0, min(PAGE, last - first + 1)))]


def _item(item: Item, view: View, edits: dict[str, Entry]) -> Json:
    if isinstance(item, Shown):
        looks = {
            "pinned": item.id in view.pins,
            "clipped": item.look.clip is not None or item.look.page,
            "client's text left out": item.look.untagged,
            "thinking dropped": not item.look.thinking,
        }
        marks = [*(name for name, true in looks.items() if true), *_extras(item.parts)]
        about = {"id": item.id, "number": item.number, "kind": item.message.role, "tokens": item.tokens, "marks": marks}
        text = text_of(item.parts)
        if text == item.message.text:
            return about | _preview(text, item.id)
        return about | _preview(text, None)  # a clip is found nowhere else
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
        details["entry"] |= _preview(entry.text, entry.id)
    match entry.body:
        case Fold(first=first, last=last):
            details["replaces"] = [first, last]
        case Eviction() if entry.parent:
            kept = {item.id for item in after.items}
            before = forest.point(forest.tree.get(entry.parent)).view
            details["evicted"] = [item.number for item in before.shown if item.id not in kept]
        case RunEnd() if entry.parent and (reply := forest.tree.get(entry.parent)).speaker == "assistant":
            details["answer"] = message(reply)
        case Rewind(source=source):
            details["source"] = source
    return details | {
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


def recall(forest: Forest, entry: Entry, query: str) -> Json:
    """As of the same moment as the step's request."""
    if trace := outline.view_at(forest, entry)[1]:
        entry = forest.tree.get(trace.at)
    answer = recall_tool.answer(Head(forest, forest.point(entry)), query=query)
    search = Search(forest, entry, query)
    hits = [asdict(p) | {"given": not p.in_view and p.text.strip()[:200] in answer} for p in islice(search, 20)]
    return {"hits": hits, "total": len(search), "answer": answer}


def compare(forest: Forest, a: Entry, b: Entry, *, with_patch: bool) -> Json:
    """Without the entries of each side, which the page loads as it needs them. Only a patch holds files' contents."""
    fork, first, second = forest.tree.fork(a, b), forest.point(a).view, forest.point(b).view
    table = {
        key: [None if v is None else wording.cell(v) for v in values]
        for key, values in outline.differing(first.table, second.table).items()
    }
    found: dict[str, Any] = {"a": row(a), "b": row(b), "fork": fork and row(fork), "table": table, "files": None}
    try:
        if (changes := files.changes(forest, a, b)) is not None:
            found["files"] = [asdict(change) for change in changes]
            if with_patch:
                patch = files.patch(forest, a, b)
                found |= {"patch": patch[:_PATCH], "cut": len(patch) > _PATCH}
    except WorkspaceError as error:
        found["trouble"] = str(error)
    return found


def store(location: str | None) -> Json:
    """How to name the store in a shell and in Python. An export does not say where it came from."""
    if not location:
        return {"shell": "", "python": repr("store.db")}
    return {"shell": f" --store {shlex.quote(location)}", "python": repr(location)}
