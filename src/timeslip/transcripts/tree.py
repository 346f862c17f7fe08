"""A whole conversation as JSON Lines: a header, then its entries, parents first.

Views and pairings refer to one another in too many ways to check one by one, so each line has a checksum. A line is
restored exactly if it and all its ancestors are as they were exported. Any other message is appended afresh, with the
checks that every message gets.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from timeslip.core.entries import Entry, Said, Setup, derived_id
from timeslip.core.message import Format, Json
from timeslip.errors import BudgetTooSmall, InvalidInput
from timeslip.formats import PROTOCOLS
from timeslip.formats.render import Rendering
from timeslip.formats.wire import MALFORMED, filled
from timeslip.timeline.forest import Forest, content_of, entry_from, is_name, kind_of
from timeslip.timeline.names import is_a_bookmark
from timeslip.transcripts.records import Record, field, seconds
from timeslip.transcripts.transcript import LoggedStep, gap, parents_first
from timeslip.transcripts.writing import TranscriptWriter

VERSION = 3
_PLACE = ("id", "parent", "depth", "number", "base", "time")


def lines(forest: Forest, head: Entry) -> Iterator[str]:
    names = forest.tree.names(head.conversation)
    entries = list(forest.tree.everything(head.conversation))
    header = {"timeslip": VERSION, "head": head.id, "entries": len(entries), "names": names}
    yield _line(header | filled(bookmarks=[name for name in names if is_a_bookmark(forest, name)]))
    for entry in entries:
        data = {name: getattr(entry, name) for name in _PLACE} | {"time": float(entry.time)}
        data |= {"tokens": entry.tokens, "total": entry.total, "kind": kind_of(entry), "body": content_of(entry)}
        yield _line(data | {"check": _checksum(data)})


def _line(data: Json) -> str:
    return json.dumps(data, separators=(",", ":")) + "\n"


def _checksum(data: Json) -> str:
    return derived_id({key: value for key, value in data.items() if key != "check"})


def recognises(record: Json) -> bool:
    return {"timeslip", "head"} <= record.keys() or {"kind", "body", *_PLACE} <= record.keys()


def restore(writer: TranscriptWriter, records: list[Record]) -> list[Entry]:
    """Returns the head of each tree in the file. Raises `InvalidInput` for one from a newer timeslip."""
    trees: list[tuple[Json, list[Record]]] = [({}, [])]
    for record in records:
        if "timeslip" not in record.data:
            trees[-1][1].append(record)
        elif (version := record.data["timeslip"]) in range(1, VERSION + 1):
            trees.append((record.data, []))
        else:
            raise InvalidInput(
                f"this export has version {version!r:.20}, and we read up to {VERSION}: upgrade timeslip"
            )
    writer.expected_steps = sum(len(entries) for _, entries in trees)
    return [head for header, entries in trees if (head := _restore_tree(writer, header, entries))]


def _restore_tree(writer: TranscriptWriter, header: Json, records: list[Record]) -> Entry | None:
    if len(records) < (expected := field(header, int, "entries")):
        writer.warnings.append(f"only {len(records)} of the export's {expected} entries are there")
    if records and not header:
        writer.warnings.append(f"{records[0].where}: the header before it is missing, and any names with it")
    by_id = {field(record.data, str, "id") or record.where: record for record in records}
    parents = {id: field(record.data, str, "parent") for id, record in by_id.items()}
    places: dict[str, Entry] = {}
    exact: set[str] = set()
    last = None
    for id in parents_first(parents):
        record, parent = by_id[id], places.get(parents[id])
        if parents[id] and not parent:
            writer.warnings.append(gap(record.where, parents[id], joined=last is not None))
        if record.data.get("check") != _checksum(record.data):
            writer.warnings.append(f"{record.where}: changed since the export; from here only messages are kept")
        elif not parents[id] or parents[id] in exact:
            exact.add(id)
        with _reading(record):
            if id in exact:
                last = places[id] = _exactly(writer, record, parent)
            elif entry := _afresh(writer, record, parent or last):
                last = places[id] = entry
        writer.step_done()
    # A checksum shows damage, but not that whatever wrote the line got it right.
    leaves = exact - {parents[id] for id in exact}
    for id in leaves | (exact & {field(header, str, "head")}):
        with _reading(by_id[id]):
            Rendering(writer.forest.point(places[id]).view).request()
    for name, id in field(header, dict, "names").items():
        if is_name(name) and (named := places.get(str(id))):
            writer.names.append((name, named.id, name in field(header, list, "bookmarks")))
        else:
            writer.warnings.append(f"the name {name!r:.60} could not be restored")
    writer.roots |= {entry.id for entry in places.values() if entry.parent is None}
    return places.get(field(header, str, "head"), last)


@contextmanager
def _reading(record: Record) -> Iterator[None]:
    try:
        yield
    except (*MALFORMED, StopIteration, AssertionError) as error:
        raise InvalidInput(f"{record.where} is not an entry that this timeslip can read: {error}") from error


def _exactly(writer: TranscriptWriter, record: Record, parent: Entry | None) -> Entry:
    forest, data = writer.forest, record.data
    sizes = {name: field(data, int, name) for name in ("tokens", "total")}
    entry = entry_from(data["kind"], data["body"], **{name: data[name] for name in _PLACE}, **sizes)
    if not (_well_formed(entry) and entry.follows(parent)):
        raise ValueError("it is out of place")
    if known := writer.draft.find(entry.id):
        if known.parent != entry.parent:
            raise ValueError(f"the store has another entry with the id {entry.id}")
        return known
    entry = forest.add(entry, parent)
    if entry.view:
        forest.point(entry)  # only to see that it loads
    if isinstance(entry.body, Said):
        writer.added += 1
    return entry


def _well_formed(entry: Entry) -> bool:
    return (
        bool(re.fullmatch("[0-9a-f]{16}", entry.id))
        and all(type(value) is int for value in (entry.depth, entry.number, entry.base))
        and isinstance(entry.time, int | float)
        and math.isfinite(entry.time)
    )


def _afresh(writer: TranscriptWriter, record: Record, parent: Entry | None) -> Entry | None:
    """Add the record's message, if it has one. Returns the entry that its children follow."""
    body = field(record.data, dict, "body")
    format: Format | None = next((name for name in PROTOCOLS if name in body), None)
    if format is None:
        return parent
    step = LoggedStep(None, body[format], record.where, seconds(record.data.get("time")), field(record.data, str, "id"))
    if (message := writer.checked(step, format)) is None:
        return parent
    parent = parent or writer.root(step.key, Setup(format, None), step.time)
    try:
        return writer.add(parent, step, message, format)
    except BudgetTooSmall as error:
        writer.warnings.append(f"{record.where}: skipped: {error}")
        return parent
