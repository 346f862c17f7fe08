"""The slow work on a message, done before the write lock is taken."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from timeslip.core.entries import Entry, Said
from timeslip.core.message import Message
from timeslip.core.tokens import Counter, part_tokens
from timeslip.database import codec, index
from timeslip.policy import clients


class Precomputed(threading.local):
    """What this thread has worked out for the writes that it is about to make.

    Each result is filed under the very text or message that it came from, so a write stores the same content with or
    without it. All are kept until the outermost block ends.
    """

    def __init__(self, count: Counter) -> None:
        self._count = count
        self._blocks = 0  # that are open
        self._analyses: dict[str, index.Analysis] = {}
        self._counts: dict[str, int] = {}
        self._openings: dict[int, codec.Opening] = {}  # by the `id` of a message, which its opening keeps alive

    @contextmanager
    def of(self, messages: Iterable[Message]) -> Iterator[None]:
        self._blocks += 1
        try:
            for message in messages:
                self._prepare(message)
            yield
        finally:
            self._blocks -= 1
            if not self._blocks:
                self._analyses, self._counts, self._openings = {}, {}, {}

    def _analyse(self, text: str) -> None:
        if text not in self._analyses:
            self._analyses[text] = index.analyse(text)

    def _prepare(self, message: Message) -> None:
        if id(message) in self._openings:
            return
        self._analyse(message.text)
        for part in message.parts:
            part_tokens(part, self._count_and_keep)
        if message.role != "assistant":
            clients.is_typed(message)  # a cut asks this, and the message remembers the answer
        self._openings[id(message)] = codec.Opening(message)

    def _count_and_keep(self, text: str) -> int:
        tokens = self._counts[text] = self.count(text)
        return tokens

    def count(self, text: str) -> int:
        if (tokens := self._counts.get(text)) is None:
            return self._count(text)
        return tokens

    def analysis(self, entry: Entry) -> index.Analysis | None:
        return self._analyses.get(entry.text)

    def opening(self, entry: Entry) -> codec.Opening | None:
        if isinstance(entry.body, Said):
            return self._openings.get(id(entry.body.message))
        return None
