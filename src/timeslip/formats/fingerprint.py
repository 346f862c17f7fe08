"""Recognising a history that a client sends again.

Clients move cache marks, drop thinking and nulls, reorder keys, and swap a string for a list of one text. None of that
changes a fingerprint, and anything else does: a miss costs tokens, but a false hit would leak. Stores hold these
hashes, so a change here makes every conversation under way look new.
"""

import hashlib
import json
import marshal
import threading
from collections import OrderedDict
from typing import Any

from timeslip.core.message import Call, Format, Json, Media, Message, Opaque, Part, Result, Text
from timeslip.formats import accept
from timeslip.formats.wire import parse_arguments

_NOISE = ("cache_control", "prompt_cache_breakpoint", "id", "status")
_RECENT = 16  # how far from a history's end an earlier request's end is looked for
_LIST_HEADER = len(marshal.dumps([], 2))  # what follows it is each item, as if marshalled alone
_REMEMBERED = 8_192


def digest(value: Any, key: bytes) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), key=key, digest_size=16).digest()


def roll(hash: bytes, message: Message) -> bytes:
    """The hash of a history after one more message. A reply with nothing in it but thinking leaves it as it was."""
    content = _content(message.parts)
    if message.role == "assistant":
        return digest(["assistant", content], hash) if content else hash
    return digest([message.raw.get("role"), message.raw.get("name"), content], hash)


def _content(parts: tuple[Part, ...]) -> list[Any]:
    content: list[Any] = []
    for part in parts:
        match part:
            case Text(text) if text.strip():
                content.append(text.strip())
            case Call(id, name, arguments):
                parsed = parse_arguments(arguments)
                content.append(["call", id, name, arguments if parsed is None else parsed])
            case Result(id, inner, error):
                content.append(["result", id, _content(inner), error])
            case Media(kind, str(url)):
                content.append([kind, url])
            case Media() | Opaque():
                content.append(plain({key: value for key, value in (part.raw or {}).items() if key not in _NOISE}))
    return content


def plain(value: Any) -> Any:
    """Without nulls or cache marks."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if item is not None and key != "cache_control"}
    return list(map(plain, value)) if isinstance(value, list) else value


class Shortcuts:
    """Describing a long history takes far longer than hashing its bytes, so each request leaves one for the next."""

    def __init__(self) -> None:
        self._known: OrderedDict[bytes, bytes] = OrderedDict()  # from the hash of the bytes to that of the meaning
        self._lock = threading.Lock()

    def chain(self, seed: bytes, history: list[Json], format: Format, *, whole: bool = False) -> dict[int, bytes]:
        """Hashes by the number of messages that they cover, from some point on or, with `whole`, from none.

        Raises `InvalidInput` for a malformed message.
        """
        first = max(0, len(history) - _RECENT)
        running = hashlib.sha256(seed)
        running.update(memoryview(marshal.dumps(history[:first], 2))[_LIST_HEADER:])
        exact = {first: running.digest()}
        for count, raw in enumerate(history[first:], first + 1):
            running.update(marshal.dumps(raw, 2))
            exact[count] = running.digest()
        with self._lock:
            known = {count: self._known[key] for count, key in exact.items() if key in self._known and not whole}
        hashes = known or {0: seed}
        for count in range(max(hashes), len(history)):
            hashes[count + 1] = roll(hashes[count], accept(history[count], format))
        with self._lock:
            for count, key in exact.items():
                if count in hashes:
                    self._known[key] = hashes[count]
                    self._known.move_to_end(key)
            while len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return hashes
