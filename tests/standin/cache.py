"""Prompt caching: which part of a request an earlier one already paid for."""

import hashlib
import json
from typing import NamedTuple

READ_PRICE = 0.1
WRITE_PRICE = {"5m": 1.25, "1h": 2.0}
LOOK_BACK = 20


class Piece(NamedTuple):
    """A stretch of the prompt that is cached whole or not at all. `mark` is the lifetime of a breakpoint on it."""

    content: object
    tokens: int
    mark: str | None = None


class Usage(NamedTuple):
    """`total` is the whole prompt, including what was read and written. `written_1h` is part of `written`."""

    total: int
    read: int = 0
    written: int = 0
    written_1h: int = 0

    @property
    def cost(self):
        writes = (self.written - self.written_1h) * WRITE_PRICE["5m"] + self.written_1h * WRITE_PRICE["1h"]
        return self.total - self.read - self.written + self.read * READ_PRICE + writes


class Cache:
    """Entries expire only when it is told to `forget` them."""

    def __init__(self, factor):
        self._factor = factor
        self._known = set()

    def forget(self):
        self._known.clear()

    def automatic(self, scope, pieces, minimum):
        prefixes = self._prefixes(scope, pieces)
        read = max((size for key, size in prefixes if key in self._known), default=0)
        self._known.update(key for key, size in prefixes if size >= minimum)
        return Usage(prefixes[-1][1], read)

    def by_breakpoints(self, scope, pieces, minimum):
        prefixes = self._prefixes(scope, pieces)
        marks = [at for at, piece in enumerate(pieces) if piece.mark and prefixes[at][1] >= minimum]
        in_reach = [prefix for at in marks for prefix in prefixes[max(0, at - LOOK_BACK) : at + 1]]
        read = max((size for key, size in in_reach if key in self._known), default=0)
        self._known.update(prefixes[at][0] for at in marks)
        end = max([read, *(prefixes[at][1] for at in marks)])
        end_1h = max([read, *(prefixes[at][1] for at in marks if pieces[at].mark == "1h")])
        return Usage(prefixes[-1][1], read, end - read, end_1h - read)

    def _prefixes(self, scope, pieces):
        running, size, prefixes = hashlib.sha1(repr(scope).encode()), 0, []
        for piece in pieces:
            running.update(json.dumps(piece.content, sort_keys=True).encode())
            size += piece.tokens
            prefixes.append((running.digest(), round(size * self._factor)))
        return prefixes
