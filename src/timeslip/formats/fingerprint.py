"""Recognising a history that a client sends again.

Clients move cache marks, drop thinking and nulls, reorder keys, and swap a string for a list of one text. None of that
changes a fingerprint. Any other change to a prompt or a result does: a miss costs tokens, but a false hit would leak.
Stores hold these hashes, so a change here makes every conversation under way look new.
"""

import hashlib
import json
import marshal
import threading
from functools import cache
from typing import Any, Literal

from cachetools import LRUCache

from timeslip.core.message import Call, Format, Json, Media, Message, Opaque, Part
from timeslip.formats import accept
from timeslip.formats.wire import CACHE_MARKS, parse_arguments, without

# What makes two messages the same. "call ids" is for a client that tidies a call's arguments, and never edits them.
Likeness = Literal["usual", "call ids", "exact"]

_BOOKKEEPING = ("id", "status")
_DEFAULTS = [("type", "message"), ("type", "text"), ("type", "input_text"), ("is_error", False)]
_RECENT = 16  # how far from a history's end an earlier request's end is looked for
_LIST_HEADER = len(marshal.dumps([], 2))  # what follows it is each item, as if marshalled alone
_AT_ONCE = 32  # messages: a buffer for all of them would cost more in fresh pages than in work
_REMEMBERED = 8_192


def digest(value: Any, key: bytes) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), key=key, digest_size=16).digest()


def is_hosted_search(raw: Json) -> bool:
    """OpenAI's search for tools, which clients send back reworded or in part."""
    return raw.get("type") in ("tool_search_call", "tool_search_output") and raw.get("execution") == "server"


def roll(hash: bytes, message: Message, likeness: Likeness, *, searches: bool = False) -> bytes:
    """The hash of a history after one more message. An earlier release counted hosted `searches`."""
    if likeness == "exact":
        return digest(message.raw, hash)
    if message.role != "assistant":
        return digest(_canonical(without(message.raw, *_BOOKKEEPING)), hash)
    if message.raw.get("type") == "reasoning" or (is_hosted_search(message.raw) and not searches):
        return hash
    # Some clients send a reply's texts back as one.
    return digest([message.speech.strip(), *filter(None, (_action(part, likeness) for part in message.parts))], hash)


def _canonical(holder: Any) -> Any:
    """A message or a block, in one of the ways that it can be spelt."""
    if not isinstance(holder, dict):
        return holder
    holder = plain(holder)
    for field in ("content", "output"):
        content = holder.get(field)
        if isinstance(content, str):
            holder[field] = [{"text": content}]
        elif isinstance(content, list):
            holder[field] = list(map(_canonical, content))
    return {key: value for key, value in holder.items() if (key, value) not in _DEFAULTS}


def _action(part: Part, likeness: Likeness) -> Any:
    """Clients rebuild a reply in their own way, so only what it says and does counts."""
    match part:
        case Call(id, name) if likeness == "call ids":
            return [id, name]
        case Call(id, name, arguments):
            parsed = parse_arguments(arguments)
            return [id, name, arguments if parsed is None else parsed]
        case Media() | Opaque():
            return plain(without(part.raw or {}, *_BOOKKEEPING))
    return None


def plain(value: Any) -> Any:
    """Without nulls or cache marks."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if item is not None and key not in CACHE_MARKS}
    if isinstance(value, list):
        return list(map(plain, value))
    return value


class History:
    """A client's messages, each of which is described only if it is asked for, and then once."""

    def __init__(self, raws: list[Json], format: Format) -> None:
        self.raws = raws
        self.message = cache(lambda at: accept(raws[at], format))  # raises `InvalidInput` for a malformed one
        first = max(0, len(raws) - _RECENT)
        running = hashlib.sha256()
        for start in range(0, first, _AT_ONCE):
            running.update(marshal.dumps(raws[start : min(first, start + _AT_ONCE)], 2)[_LIST_HEADER:])
        self.exact = {first: running.digest()}  # hashes of its bytes, by the number of messages that they cover
        for count, raw in enumerate(raws[first:], first + 1):
            running.update(marshal.dumps(raw, 2))
            self.exact[count] = running.digest()


class Shortcuts:
    """Describing a long history takes far longer than hashing its bytes, so each request leaves one for the next."""

    def __init__(self) -> None:
        self._known: LRUCache[bytes, bytes] = LRUCache(_REMEMBERED)  # from the bytes' hash to the meaning's
        self._lock = threading.Lock()

    def chain(self, seed: bytes, history: History, likeness: Likeness, *, whole: bool = False) -> dict[int, bytes]:
        """Hashes by the number of messages that they cover, from some point on or, with `whole`, from none."""
        keys = {count: seed + exact for count, exact in history.exact.items()}
        with self._lock:
            known = {count: self._known[key] for count, key in keys.items() if key in self._known and not whole}
        hashes = known or {0: seed}
        for count in range(max(hashes), len(history.raws)):
            hashes[count + 1] = roll(hashes[count], history.message(count), likeness)
        with self._lock:
            for count in keys.keys() & hashes.keys():
                self._known[keys[count]] = hashes[count]
        return hashes
