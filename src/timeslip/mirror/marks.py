"""Which marks a chat may follow.

Two chats with no name, behind one key, may have the very same history. What their clients sent can be shared, since
both sent it. But hidden rounds, thinking and the table are *private*: they must reach no other chat.
"""

import functools
import re
from typing import Any

from timeslip.core.entries import Entry
from timeslip.timeline.forest import Forest
from timeslip.timeline.marks import Marks, Place, place_of


class ChatMarks:
    """The marks of one client's request.

    A timeline with nothing private is marked by the hash of its history alone. A reply on any other is marked under
    the exact system text too, and what follows that reply under the reply's own place. Once two chats have had one
    reply, its private mark is void for good, and each goes on from what its client sent.
    """

    def __init__(self, forest: Forest, marks: Marks, *, user: str = "", system: str | None = None) -> None:
        """`system` is the exact system text of a chat that could be taken for another's, and otherwise None."""
        self._forest = forest
        self.store = marks
        self._user = user
        self._system = system
        self.anonymous = system is not None
        self._private = False
        self._reply: Place | None = None  # of the latest reply, on a private timeline

    def note_private(self) -> None:
        """The timeline is gaining something that the hash of the history does not cover."""
        self._private = self.anonymous

    def longest(self, hashes: dict[int, bytes], least: int) -> tuple[Place, int] | None:
        """Where the longest known part of a history leads, and how many messages that is. Reads no entry."""
        hashes = {count: hash for count, hash in hashes.items() if count >= least}
        counts: dict[bytes, int] = {}
        private_keys = set()
        for count, hash in hashes.items():
            # Thinking adds nothing to a hash, so the first count stands. An earlier release knew of no `user`.
            counts.setdefault(hash, count)
            counts.setdefault(self._shared(hash), count)
            if self.anonymous:
                private_keys.add(key := self._private_key(hash))
                counts.setdefault(key, count)
        found = self.store.last(list(counts))
        self._private = found is not None and found[0] in private_keys
        if not found:
            return None
        key, place = found
        known = counts[key]
        if not self._private:
            return place, known
        self._reply = place
        counts = {self._since_reply(hash): count for count, hash in hashes.items() if count >= known}
        if found := self.store.last(list(counts)):
            return found[1], counts[found[0]]
        return place, known

    def get(self, hash: bytes) -> Entry | None:
        return self.store.get(hash, self._shared(hash), self._private_key(hash))

    def put(self, hash: bytes, entry: Entry) -> None:
        self.store.put(self._since_reply(hash) if self._private else self._shared(hash), entry)

    def claim_failed(self, hash: bytes) -> Entry | None:
        """The conversation of a first request that had no answer. Only one retry gets it."""
        if entry := self.get(self.retry_of(hash)):
            self.store.drop(self._shared(self.retry_of(hash)))
        return entry

    def put_reply(self, hash: bytes, entry: Entry, *, repeated: bool = False) -> None:
        """Mark a history that ends in a reply. It is `repeated` if it was had before, with all that is private."""
        if not self.anonymous:
            return self.put(hash, entry)
        private_key, void = self._private_key(hash), self._keyed("void", hash.hex(), self._system)
        if self.store.get(void) or (not repeated and self._was_had(hash)):
            self.store.drop(private_key)
            self.store.put(void, entry)
        elif self._private:
            self.store.put(private_key, entry)
        self._reply = place_of(entry)
        return self.put(hash, entry)

    def retry_of(self, hash: bytes) -> bytes:
        """Return the hash under which a first request that had no answer awaits its retry."""
        return self.store.keyed(["retry", hash.hex()])

    def _was_had(self, hash: bytes) -> bool:
        """Whether a chat with this system text has had that reply already."""
        if self.store.get(self._private_key(hash)):
            return True
        other = self.store.get(self._shared(hash))
        return other is not None and self._forest.point(other).view.setup.system_text == self._system

    def _shared(self, hash: bytes) -> bytes:
        return self._keyed("shared", hash.hex()) if self._user else hash

    def _private_key(self, hash: bytes) -> bytes:
        return self._keyed("private", hash.hex(), self._system)

    def _since_reply(self, hash: bytes) -> bytes:
        return self._keyed("since", hash.hex(), self._reply)

    def _keyed(self, *fields: Any) -> bytes:
        return self.store.keyed([self._user, *fields])


# Leaving the clock out of a system text, so that a conversation stays the same one as time passes. Other numbers stay,
# since they may be all that tells one customer's conversation from another's.


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_CLOCKS = [
    r"(?<!\d)\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[ap]\.?m\.?|z|[+-]\d\d:?\d\d)?",
    r"(?<![\d.-])(?:20\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]20\d\d|\d\d?/\d\d?/\d\d)(?!\d)",
    r"20\d\d\s?[年년]\s?\d\d?\s?[月월]\s?\d\d?\s?[日일]",
    rf"\b{_DAY}[ -](?:de )?[^\W\d]{{3,10}}\.?[ -](?:de )?20\d\d\b",  # a month in any language
    rf"\b(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {{1,2}}{_DAY})(?:,? 20\d\d)?\b|\b{_MONTH} 20\d\d\b",
    r"\b20\d{6}t\d{4,6}z?|星期[一二三四五六日天]|\d\d?[时時点]\d\d?分",
    r"\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b|\b(?:mon|tue|wed|thu|fri|sat|sun)(?=,? (?:\d|[a-z]{3} +\d))",
    r"\b\d\d?\s?[ap]m\b",
    r"(?:time|timestamp|now|epoch)\W{1,4}(?:is )?\d{10,13}(?:\.\d{1,9})?",
]
_CLOCK = re.compile("|".join(_CLOCKS), re.IGNORECASE)


@functools.lru_cache(maxsize=32)
def without_clock(text: str) -> str:
    return _CLOCK.sub("<clock>", text)
