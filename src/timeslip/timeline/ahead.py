"""The slow work on a text, done before the write lock is taken."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from timeslip.database import index


class Ahead(threading.local):
    """What this thread has worked out for the writes that it is about to make.

    Each result is filed under the very text that it came from, so a write stores the same with or without it.
    """

    def __init__(self) -> None:
        self._analyses: dict[str, index.Analysis] = {}

    @contextmanager
    def of(self, texts: Iterable[str]) -> Iterator[None]:
        new = {text: index.analyse(text) for text in set(texts) if text not in self._analyses}
        self._analyses.update(new)
        try:
            yield
        finally:
            for text in new:
                del self._analyses[text]

    def analysis(self, text: str) -> index.Analysis | None:
        return self._analyses.get(text)
