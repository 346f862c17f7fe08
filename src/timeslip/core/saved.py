"""A view as an edit stores it: ids and looks, with each text kept once, in the entry that brought it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import astuple, replace
from functools import lru_cache
from typing import Any

from timeslip.core.entries import WHOLE, CallKey, Entry, Look, Said, Setup
from timeslip.core.excerpts import Excerpt
from timeslip.core.items import Inserted, Item, Shown, insert, quoting, show
from timeslip.core.message import Json
from timeslip.core.tokens import Counter, Meter
from timeslip.core.view import LedgerLine, Tail, View, empty_view

Reader = Callable[[set[str]], Mapping[str, Entry]]  # the entries with these ids


def adopt(view: View, id: str) -> tuple[View, dict[str, str]]:
    """Hand the view's new text to the entry `id`, which is about to be written. A key begins with its text's kind."""
    texts: dict[str, str] = {}
    items = list(view.items)
    for at, item in enumerate(items):
        if not item.id and isinstance(item, Inserted):
            key = f"{item.kind} {at}" if item.kind in texts else item.kind
            texts[key] = "" if item.kind == "excerpts" else item.text
            items[at] = replace(item, id=id, key=key)
    return replace(view, items=tuple(items)), texts


@lru_cache(maxsize=256)  # most of a thread has the same few, and each edit saves them all
def save_look(look: Look) -> Json:
    return {name: value for name, value in look._asdict().items() if value != getattr(WHOLE, name)}


def load_look(saved: Json) -> Look:
    return Look(**{name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()})  # type: ignore[arg-type]


def _save_item(item: Item) -> Any:
    if isinstance(item, Shown):
        return item.id if item.look == WHOLE else [item.id, save_look(item.look)]
    return [item.id, item.key, item.number, item.round, item.calls]


def _fields(item: str | list[Any]) -> list[Any]:
    """Of a saved item. The first is its id."""
    return [item, {}] if isinstance(item, str) else item


def _load_excerpt(saved: list[Any], entries: Mapping[str, Entry]) -> Excerpt:
    id, place, label, is_a_file, runs, stale = saved
    entry = entries[id]
    runs, stale = (tuple(map(tuple, some)) for some in (runs, stale))
    return Excerpt(id, place, label, is_a_file, runs, stale, entry.number, entry.said)


def save(view: View) -> Json:
    return {
        "setup": view.setup_id,
        "items": [_save_item(item) for item in view.items],
        "excerpts": [[one.id, one.place, one.label, one.is_a_file, one.runs, one.stale] for one in view.excerpts],
        "tail": astuple(view.tail),
        "pins": sorted(view.pins),
        "table": view.table,
        "calls": view.ledger,
        "voice": view.voice,
        "reminded": view.reminded,
        "brief_cache": view.brief_cache,
        "meter": astuple(view.meter),
    }


def ids_in(saved: Json) -> set[str]:
    """Of its setup and its items. A message has left the view though an excerpt quotes it."""
    return {saved["setup"], *(_fields(item)[0] for item in saved["items"])}


def ids_needed(saved: Json) -> set[str]:
    return ids_in(saved) | {excerpt[0] for excerpt in saved.get("excerpts", [])}


def renamed(saved: Json, new_id: Callable[[str], str]) -> Json:
    """The same view, of copies of its entries."""
    items = [new_id(item) if isinstance(item, str) else [new_id(item[0]), *item[1:]] for item in saved["items"]]
    excerpts = [[new_id(id), *rest] for id, *rest in saved.get("excerpts", [])]
    pins = sorted(map(new_id, saved["pins"]))
    return saved | {"setup": new_id(saved["setup"]), "items": items, "excerpts": excerpts, "pins": pins}


def load_item(item: Any, saved: Json, entries: Mapping[str, Entry], count: Counter) -> Item:
    id, *rest = _fields(item)
    entry = entries[id]
    if isinstance(entry.body, Said):
        return show(id, entry.number, entry.body, entry.trace, load_look(rest[0]), count)
    key, number, round, calls = rest
    text = insert(key.partition(" ")[0], entry.inserted[key], number, count)
    if text.kind == "excerpts":
        text = quoting([_load_excerpt(one, entries) for one in saved.get("excerpts", [])], count)
    return replace(text, id=id, key=key, round=round, calls=tuple(CallKey(*key) for key in calls))


def _load_ledger_line(saved: Any) -> LedgerLine:
    if isinstance(saved, str):  # a number and a call, in a view from before the ledger
        number, _, call = saved.partition(" ")
        return LedgerLine(int(number), "Ran", call)
    return LedgerLine(*saved)


def load(saved: Json, number: int, read: Reader, count: Counter, before: View | None = None) -> View:
    """Whatever it has in common with `before`, the view at an entry's parent, is not read or counted again."""
    known: dict[str, Item] = {}
    if before and before.setup_id == saved["setup"]:  # under another setup, an item's size may differ
        known = {json.dumps(_save_item(item)): item for item in before.items}
    keys = list(map(json.dumps, saved["items"]))
    new = {key: item for key, item in zip(keys, saved["items"], strict=True) if key not in known}
    entries = read(ids_needed(saved | {"items": new.values()}))
    for key, item in new.items():
        known[key] = load_item(item, saved, entries, count)
    round, open_calls, last = saved["tail"]
    return replace(
        empty_view(entries[saved["setup"]].body_as(Setup), saved["setup"], count),
        items=tuple(known[key] for key in keys),
        number=number,
        tail=Tail(round, tuple((CallKey(*key), id) for key, id in open_calls), last),
        pins=frozenset(saved["pins"]),
        table=saved["table"],
        ledger=tuple(map(_load_ledger_line, saved["calls"])),
        voice=saved.get("voice", 1),
        reminded=saved.get("reminded", False),
        brief_cache=saved.get("brief_cache", False),
        meter=Meter(*saved["meter"]),
    )
