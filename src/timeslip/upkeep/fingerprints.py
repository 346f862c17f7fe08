"""Knowing a redacted text when a client sends it again, without keeping the text."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from timeslip.timeline.forest import Forest
from timeslip.upkeep.secret import SHORTEST, Masker, texts_in

_SETTING = "redacted"
_Value = TypeVar("_Value")


class Fingerprint(NamedTuple):
    """Stores hold these, so a change to how one is made undoes every redaction."""

    size: int  # in bytes
    checksum: str  # 16 bits, of the middle of the text: it only says where a hash is worth making
    digest: str
    mask: str


@dataclass(frozen=True)
class Fingerprints:
    """Of all that a store has redacted, whoever said it: a client with a new key is a new tenant.

    Once loaded, it needs no store. It is false if it is empty.
    """

    key: bytes = b""
    known: frozenset[Fingerprint] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.known)

    def of(self, text: str, mask: str) -> Fingerprint:
        data = _encoded(text)
        middle = _middle(len(data))
        return Fingerprint(len(data), self._checksums(data)[middle : middle + 2].hex(), self._digest(data), mask)

    def masked(self, value: _Value) -> _Value:
        """A copy of some JSON without redacted text, or the very same object if it has none."""
        if not self:
            return value
        found = self.found_in(_encoded("\0".join(texts_in(value))))
        for mask in dict.fromkeys(found.values()):
            texts = [data.decode(errors="surrogatepass") for data in found if found[data] == mask]
            value = Masker(texts, mask).masked(value, numbers=True)
        return value

    def found_in(self, data: bytes) -> dict[bytes, str]:
        """Each redacted text that is there, longest first, with its mask."""
        checksums = self._checksums(data)
        found = {}
        for size, checksum, digest, mask in sorted(self.known, reverse=True):
            wanted, middle = bytes.fromhex(checksum), _middle(size)
            at = checksums.find(wanted, middle)
            while at >= 0:
                candidate = data[at - middle : at - middle + size]
                if self._digest(candidate) == digest:
                    found[candidate] = mask
                    break
                at = checksums.find(wanted, at + 1)
        return found

    def _checksums(self, data: bytes) -> bytes:
        """For each position, one byte that depends only on the seven that start there.

        A loop over megabytes would take seconds, so they are all worked out at once, as one large integer.
        """
        substitutes = hashlib.shake_256(self.key).digest(256)
        number = int.from_bytes(data.translate(substitutes), "little")
        for distance in (1, 2, 3):
            number ^= number >> (8 * distance)
        return number.to_bytes(len(data), "little")

    def _digest(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self.key, digest_size=16).hexdigest()


def _middle(size: int) -> int:
    return (size - SHORTEST) // 2


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def load(forest: Forest, *, since: bytes | None = None) -> Fingerprints:
    """One row is read, or none if the store is still at the revision `since`: it is then empty. Raises `StoreError`."""
    if forest.revision == since or (setting := forest.tree.settings.get(_SETTING)) is None:
        return Fingerprints()
    key, rows = json.loads(setting)
    return Fingerprints(bytes.fromhex(key), frozenset(map(Fingerprint._make, rows)))


def add(forest: Forest, texts: Iterable[str], mask: str) -> None:
    """Inside a transaction that keeps other redactions out."""
    old = load(forest) or Fingerprints(os.urandom(32))
    known = old.known.union(old.of(text, mask) for text in texts)
    forest.tree.settings.put(_SETTING, json.dumps([old.key.hex(), sorted(known)]).encode())
