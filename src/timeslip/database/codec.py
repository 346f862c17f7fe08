"""An entry's content as JSON, and that JSON as bytes. `docs/stored-format.md` specifies both."""

import json
import zlib
from dataclasses import astuple
from typing import Any

from timeslip.core import entries
from timeslip.core.entries import WHOLE, Body, CallKey, Entry, Said, Trace
from timeslip.core.message import Json, Usage
from timeslip.core.saved import load_look, save_look
from timeslip.core.tokens import Meter
from timeslip.formats import protocol

KINDS: dict[str, type[Body]] = {
    "message": entries.Said,
    "setup": entries.Setup,
    "fold": entries.Fold,
    "eviction": entries.Cut,
    "pin": entries.Pin,
    "table": entries.TableWrite,
    "rewind": entries.Rewind,
    "reminder": entries.Insertion,
    "decision": entries.Decision,
    "rerun": entries.Rerun,
    "delegation": entries.Delegation,
    "aside": entries.Aside,
    "run": entries.RunEnd,
    "snapshot": entries.Snapshot,
}
_NAMES = {body: name for name, body in KINDS.items()}
_COMPRESS_FROM = 200
_LEVEL = 3
_USUAL_COUNTS = 4  # of a usage. The rest of it is stored only if it says something.
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def kind_of(entry: Entry) -> str:
    return _NAMES[type(entry.body)]


def content_of(entry: Entry) -> Json:
    body = entry.body
    content = _said_content(body, entry.number) if isinstance(body, Said) else vars(body).copy()
    if entry.view:
        content["view"] = entry.view
    if entry.inserted:
        content["inserted"] = entry.inserted
    if entry.files:
        content["files"] = entry.files
    if trace := entry.trace:
        usage = list(vars(trace.usage).values()) if trace.usage else None
        if usage and not any(usage[_USUAL_COUNTS:]):
            del usage[_USUAL_COUNTS:]
        content["trace"] = [trace.at, trace.digest, trace.model, trace.seconds, usage, trace.error]
    return content


def _said_content(said: Said, number: int) -> Json:
    content: Json = {said.message.format: said.message.raw}
    if said.round != number:
        content["round"] = said.round
    if said.look is None:
        content["look"] = None
    elif said.look != WHOLE:
        content["look"] = save_look(said.look)
    meter = said.meter and astuple(said.meter)
    optional = {"answers": said.answers, "pinned": said.pinned, "meter": meter, "recalled": said.recalled}
    optional["accepted"] = said.accepted
    return content | {name: value for name, value in optional.items() if value}


def entry_from(kind: str, content: Json, **place: Any) -> Entry:
    content = content.copy()
    view, inserted, trace = content.pop("view", None), content.pop("inserted", {}), content.pop("trace", None)
    files = content.pop("files", None)
    if trace:
        at, digest, model, seconds, usage, error = trace
        trace = Trace(at, digest, model, seconds, Usage(*usage) if usage else None, error)
    body = _said(content, place["number"]) if kind == "message" else KINDS[kind](**content)
    return Entry(body=body, view=view, inserted=inserted, trace=trace, files=files, **place)


def _said(content: Json, number: int) -> Said:
    format: Any = next(name for name in ("chat", "anthropic", "responses") if name in content)
    look = content.get("look", {})
    return Said(
        protocol(format).messages.describe(content[format]),
        content.get("round", number),
        tuple(CallKey(*key) if key else None for key in content.get("answers", ())),
        None if look is None else load_look(look),
        content.get("pinned", False),
        Meter(*content["meter"]) if "meter" in content else None,
        content.get("recalled", False),
        content.get("accepted", False),
    )


def pack(content: Json) -> bytes:
    # Bytes, because real transcripts hold NUL and lone surrogates, which text columns refuse.
    data = _compact(content).encode("utf-8", "surrogatepass")
    if len(data) < _COMPRESS_FROM:
        return data
    return zlib.compress(data, _LEVEL)


def unpack(data: bytes) -> Json:
    if not data.startswith(b"{"):
        data = zlib.decompress(data)
    content: Json = json.loads(data.decode("utf-8", "surrogatepass"))
    return content
