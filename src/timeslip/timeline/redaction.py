"""Taking a leaked secret out of every entry. This is the one thing that ever changes an entry."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from timeslip.core.entries import REDACTED, Entry, Said, Setup
from timeslip.core.message import Json, Thinking
from timeslip.core.tokens import estimate
from timeslip.errors import InvalidInput
from timeslip.store import codec, index
from timeslip.store.database import SEVERAL
from timeslip.timeline.forest import Forest

MASK = "[redacted]"
_SHORT_MASK = "***"
SHORTEST, LONGEST = 8, 100_000
_SHORTEST_PIECE = 6
_THEIRS = ("chat", "anthropic", "responses", "rows", "old", "table")  # fields in which a number may be the secret
_IDS = ("files", "source", "before", "parent_run", "view", "trace")  # fields of ours, whose ids must stay as they are


@dataclass(frozen=True)
class Redacted:
    entries: int
    conversations: list[str]  # the newest entry of each that had the text
    out_of_reach: list[str]  # where it may still be


class _Secret:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not SHORTEST <= len(text.strip()) <= LONGEST or text in MASK:
            raise InvalidInput(f"the text to redact must have {SHORTEST} to {LONGEST:,} characters")
        # A call's arguments are JSON inside JSON, and so is much of what tools return.
        spellings = {text}
        for _ in range(3):
            spellings |= {json.dumps(one, ensure_ascii=plain)[1:-1] for one in spellings for plain in (True, False)}
        spellings |= {one.replace("/", "\\/") for one in spellings} | {" ".join(text.split())}
        self._spellings = sorted(spellings, key=len, reverse=True)
        # A view that fitted its budget must still fit.
        self._mask = MASK if estimate(MASK) <= estimate(text) else _SHORT_MASK

    def masked(self, value: Any, *, cut: bool = False, numbers: bool = False) -> Any:
        """With `cut`, the value is a copy that we made, where a page or a line may end in the middle of the secret."""
        mask = self._mask
        match value:
            case str():
                for spelling in self._spellings:
                    value = value.replace(spelling, mask)
                for spelling in self._spellings if cut else ():
                    value = _without_ends(_without_ends(value, spelling, mask)[::-1], spelling[::-1], mask[::-1])[::-1]
                return value
            case dict():
                return {self.masked(key): self.masked(item, cut=cut, numbers=numbers) for key, item in value.items()}
            case list() | tuple():
                return type(value)(self.masked(item, cut=cut, numbers=numbers) for item in value)
            case int() | float() if numbers and (masked := self.masked(str(value))) != str(value):
                return masked
        return value


def _without_ends(text: str, secret: str, mask: str) -> str:
    """Mask each beginning of `secret` that runs to the end of a line, or to an ellipsis."""
    start = text.find(secret[:_SHORTEST_PIECE])
    while start >= 0:
        end = start + len(os.path.commonprefix([text[start : start + len(secret)], secret]))  # noqa: RUF071 - not paths
        if text[end : end + 1] in ("", "\n", "…"):
            text, end = text[:start] + mask + text[end:], start + len(mask)
        start = text.find(secret[:_SHORTEST_PIECE], end)
    return text


def redact(forest: Forest, text: str, *, dry_run: bool = False) -> Redacted:
    secret, database, tree = _Secret(text), forest.database, forest.tree
    found = [number for number, _ in tree.conversations() if _holds(forest, number, secret)]
    entries, heads, workspaces = 0, [], set()
    with database.transaction(keep=not dry_run):
        database.lock(SEVERAL)
        for number in sorted(filter(tree.segments, found)):  # unless it has just been deleted
            database.lock(number)
            heads.append(tree.newest(number).id)
            for entry, held in _rewritten(forest, number, secret):
                tree.overwrite(entry)
                entries += held
            for name, id in tree.names(number).items():
                tree.rename(name, f"{secret.masked(name)[:180]} {id}" if secret.masked(name) != name else name)
            index.remove(database, number, tree.segments(number))
            for entry in tree.everything(number):
                index.add(database, entry)
                workspaces |= {entry.body.workspace} if isinstance(entry.body, Setup) else set()
        if found:
            forest.entries_changed()
    forest.refresh()
    beyond = [
        "the model's provider, and any reasoning that it encrypted: revoke the secret",
        "backups, exports, imported logs, the cache of documents, and a client's or a framework's own history",
        "other spellings of it, such as in another case, in base64 or in a picture",
        *(
            f"the files and snapshots of {workspace}: deleting the conversation frees those"
            for workspace in sorted(filter(None, workspaces))
        ),
    ]
    return Redacted(entries, heads, beyond if dry_run else database.scrub(thorough=True) + beyond)


def _holds(forest: Forest, conversation: int, secret: _Secret) -> bool:
    """Whether it has the whole secret. Elsewhere, what looks like a piece of it is something else."""
    names = list(forest.tree.names(conversation))
    contents = map(codec.content_of, forest.tree.everything(conversation))
    return secret.masked(names) != names or any(_masked(one, secret, pieces=False) != one for one in contents)


def _masked(content: Json, secret: _Secret, *, pieces: bool = True) -> Json:
    def field(name: str, value: Any) -> Any:
        cut = pieces and (name in ("calls", "pointer", "trace") or bool(content.get("recalled")))
        return secret.masked(value, cut=cut, numbers=name in _THEIRS)

    new = {name: value if name in _IDS else field(name, value) for name, value in content.items()}
    if view := content.get("view"):
        new["view"] = view | {name: field(name, view[name]) for name in ("table", "calls", "tail")}
    if inserted := content.get("inserted"):
        new["inserted"] = {kind: field(kind, text) for kind, text in inserted.items()}
    if trace := content.get("trace"):
        new["trace"] = [*trace[:2], *field("trace", trace[2:])]
    return new


def _rewritten(forest: Forest, conversation: int, secret: _Secret) -> Iterator[tuple[Entry, bool]]:
    """Each entry that has to change, and whether it held the secret.

    A request after a changed entry is no longer the one that was sent, so its digest goes, and thinking that was signed
    for it is no longer shown: the provider would refuse it.
    """
    later: set[str] = set()
    unsigned: set[str] = set()
    for entry in forest.tree.everything(conversation):
        old = codec.content_of(entry)
        content = _masked(old, secret)
        if not (held := content != old) and entry.parent not in later:
            continue
        later.add(entry.id)
        if content.get("trace") and content["trace"][1] and (entry.parent in later or entry.view):
            content["trace"][1] = REDACTED
        if isinstance(said := entry.body, Said) and said.look:
            thinking = [part for part in said.message.parts if isinstance(part, Thinking)]
            if any(part.bound or (part.sealed and secret.masked(part.text) != part.text) for part in thinking):
                content["look"] = content.get("look", {}) | {"thinking": False}
                unsigned.add(entry.id)
        if view := content.get("view"):
            view["items"] = [_without_thinking(item, unsigned) for item in view["items"]]
        if content != old:
            yield _decoded(entry, content), held


def _without_thinking(item: Any, unsigned: set[str]) -> Any:
    id, look = (item, {}) if isinstance(item, str) else item[:2]
    return [id, look | {"thinking": False}] if id in unsigned else item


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
