"""Taking a leaked secret out of every entry. This is the one thing that ever changes an entry."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from timeslip.core.entries import REDACTED, Entry, Said, Setup
from timeslip.core.message import Json, Thinking
from timeslip.core.wording import DETAIL
from timeslip.database import codec, index
from timeslip.database.database import SEVERAL
from timeslip.errors import InvalidInput, NotFound
from timeslip.timeline.files import workspace_in
from timeslip.timeline.forest import Forest
from timeslip.upkeep import erasure, fingerprints
from timeslip.upkeep.secret import Secret

_THEIRS = ("chat", "anthropic", "responses", "rows", "old", "table")  # fields in which a number may be the secret
# Fields of ours, whose ids must stay as they are.
_IDS = ("files", "source", "before", "parent_run", "pause", "run", "view", "trace")
_PATHS = ("workspace", "paths", "touched")  # without which its snapshots could be neither restored nor freed
# Our own words on either side of a path or a call, in a stand-in, a note's heading or a notice.
_AROUND_AN_EXCERPT = re.compile(
    r"(\b(?:Changed|Read|Ran|Called|Failed|Refused|Running|earlier read of) | — | \(\d+\)[,.] ?| is no longer in view)"
)


@dataclass(frozen=True)
class Redacted:
    entries: int
    conversations: list[str]  # the newest entry of each that had the text
    out_of_reach: list[str]  # where it may still be


def redact(forest: Forest, secret: Secret, *, dry_run: bool = False) -> Redacted:
    database, tree = forest.database, forest.tree
    found, alike = _search(forest, secret)
    entries, heads, workspaces = 0, [], set[str]()
    with index.indexing_later(), forest.transaction(SEVERAL, keep=not dry_run):
        texts = secret.recognisable([])
        for number in sorted(filter(tree.segments, found)):  # unless it has just been deleted
            database.lock(number)
            texts |= secret.recognisable(list(_suspects(forest, number, secret)))
            heads.append(tree.newest(number).id)
            for entry, held in _rewritten(forest, number, secret):
                tree.overwrite(entry)
                if held:
                    entries += 1
            for name, id in tree.names(number).items():
                if secret.masked(name) != name:
                    tree.rename(name, f"{secret.masked(name)[:180]} {id}")
            index.remove(database, number, tree.segments(number))
            forest.backlog.add(tree.segments(number), due=not dry_run)
            workspaces.update(filter(None, map(workspace_in, tree.everything(number))))
        fingerprints.add(forest, texts, secret.mask)  # even if no entry has it, a client may
        if found:
            tree.revise()
    forest.refresh()
    forest.backlog.catch_up_if_due()  # only once no view in memory holds the secret
    beyond = [
        "the model's provider, and any reasoning that it encrypted: revoke the secret",
        "backups, exports, imported logs, and a client's or a framework's own history",
        "other spellings of it, such as in another case, in base64 or in a picture",
        "short pieces that a tool or a model cut from it",
        *(
            f"the path, files and snapshots of {secret.masked(workspace)}: to free the snapshots, "
            "delete the conversation here and in any copy of the store"
            for workspace in sorted(workspaces)
        ),
    ]
    if alike:
        ids = ", ".join(alike)
        beyond.append(f"text that it shares with what seems to be another secret, left in these conversations: {ids}")
    if not dry_run:
        done = "the redaction was committed, and needs running again to finish"
        beyond = [*erasure.wipe_traces(forest, done, thorough=True), *database.never_wiped, *beyond]
    return Redacted(entries, heads, beyond)


def _search(forest: Forest, secret: Secret) -> tuple[list[int], list[str]]:
    """The conversations that hold the secret, and the newest entry of each that only has text in common with it."""
    holders, alike = [], []
    for number in forest.tree.conversations():
        with suppress(NotFound):  # it has just been deleted
            suspects = list(_suspects(forest, number, secret))
            if secret.is_in(suspects):
                holders.append(number)
            elif suspects:
                alike.append(forest.tree.newest(number).id)
    return holders, alike


def _suspects(forest: Forest, conversation: int, secret: Secret) -> Iterator[Json | str]:
    """Each entry's content and each name that has the secret or a long stretch. A short piece proves nothing."""
    for content in map(codec.content_of, forest.tree.everything(conversation)):
        paths = [content.get(name) for name in _PATHS]
        if _masked(content, secret, pieces=False) != content or secret.masked(paths) != paths:
            yield content
    for name in forest.tree.names(conversation):
        if secret.masked(name) != name:
            yield name


def _masked(content: Json, secret: Secret, *, pieces: bool = True) -> Json:
    def field(name: str, value: Any) -> Any:
        cut = pieces and (name == "trace" or bool(content.get("recalled")))
        return secret.masked(value, cut=cut, numbers=name in _THEIRS)

    new = content | {name: field(name, value) for name, value in content.items() if name not in _IDS + _PATHS}
    if view := content.get("view"):
        new["view"] = view | {name: field(name, view[name]) for name in ("table", "calls", "tail")}
        if pieces:
            new["view"]["calls"] = [_masked_line(line, secret) for line in view["calls"]]
            if excerpts := view.get("excerpts"):
                new["view"]["excerpts"] = [
                    [id, at, secret.masked_excerpt(label), *rest] for id, at, label, *rest in excerpts
                ]
            new["view"]["items"] = [_masked_tags(item, secret) for item in view["items"]]
    if inserted := content.get("inserted"):
        new["inserted"] = {key: secret.masked(text) for key, text in inserted.items()}
        if pieces:
            new["inserted"] = {key: _masked_inserted(key, text, secret) for key, text in new["inserted"].items()}
    if trace := content.get("trace"):
        new["trace"] = [*trace[:2], *field("trace", trace[2:])]
    return new


def _masked_line(line: Any, secret: Secret) -> Any:
    if isinstance(line, str):  # a number and a call, in a view from before the ledger
        return secret.masked(line, cut=True)
    number, verb, subject = line
    return [number, verb, DETAIL.join(map(secret.masked_excerpt, secret.masked(subject).split(DETAIL)))]


def _masked_tags(item: Any, secret: Secret) -> Any:
    """A look names the tags that it leaves out, and so must follow what becomes of them in the message."""
    match item:
        case [id, {"untagged": tags} as look]:
            return [id, look | {"untagged": secret.masked(tags)}]
    return item


def _masked_inserted(key: str, text: str, secret: Secret) -> str:
    """Mask what is left of the secret in the paths and calls that an inserted text quotes."""
    kind = key.partition(" ")[0]
    if kind == "note":  # only its heading is ours
        heading, newline, note = text.partition("\n")
        return _without_excerpts(heading, secret) + newline + note
    if kind in ("pointer", "notice"):
        return _without_excerpts(text, secret)
    return text


def _without_excerpts(text: str, secret: Secret) -> str:
    pieces = _AROUND_AN_EXCERPT.split(secret.masked(text, cut=True))
    pieces[::2] = map(secret.masked_excerpt, pieces[::2])
    return "".join(pieces)


def _rewritten(forest: Forest, conversation: int, secret: Secret) -> Iterator[tuple[Entry, bool]]:
    """Each entry that has to change, and whether it held the secret.

    A request after a changed entry is no longer the one that was sent, so its digest goes, and thinking that was signed
    for it is no longer shown: the provider would refuse it.
    """
    later: set[str] = set()
    unsigned: set[str] = set()
    masked: set[str] = set()  # entries whose lines may have moved, so that no excerpt of them can stay
    for entry in forest.tree.everything(conversation):
        old = codec.content_of(entry)
        content = _masked(old, secret)
        if not (held := content != old) and entry.parent not in later:
            continue
        later.add(entry.id)
        if held:
            masked.add(entry.id)
        if content.get("trace") and content["trace"][1] and (entry.parent in later or entry.view):
            content["trace"][1] = REDACTED
        if isinstance(said := entry.body, Said) and said.look:
            thinking = [part for part in said.message.parts if isinstance(part, Thinking)]
            if any(part.bound or (part.sealed and secret.masked(part.text) != part.text) for part in thinking):
                content["look"] = content.get("look", {}) | {"thinking": False}
                unsigned.add(entry.id)
        if view := content.get("view"):
            view["items"] = [_without_thinking(item, unsigned) for item in view["items"]]
            if excerpts := view.get("excerpts"):
                view["excerpts"] = [excerpt for excerpt in excerpts if excerpt[0] not in masked]
        if content != old:
            yield _decoded(entry, content), held


def _without_thinking(item: Any, unsigned: set[str]) -> Any:
    """A saved view's item is an id, or a list that begins with an id and a look."""
    id, look = (item, {}) if isinstance(item, str) else item[:2]
    if id in unsigned:
        return [id, look | {"thinking": False}]
    return item


def _decoded(entry: Entry, content: Json) -> Entry:
    """Raises `InvalidInput` if the text was part of the entry's structure, as a role or a type is."""
    try:
        new = codec.entry_from(
            codec.kind_of(entry), content, id="", parent=None, depth=0, number=entry.number, base=0, time=0
        )
    except (ValueError, LookupError, TypeError):
        new = None
    if new is None or _structure(new) != _structure(entry):
        raise InvalidInput(f"that text is part of how entry {entry.id} is built, so nothing was redacted")
    return replace(entry, body=new.body, view=new.view, inserted=new.inserted, trace=new.trace)


def _structure(entry: Entry) -> object:
    match entry.body:
        case Said(message):
            return message.role, list(map(type, message.parts))
        case Setup(format):
            return format
    return None
