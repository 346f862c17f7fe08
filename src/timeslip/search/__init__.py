"""Pure: turning text into terms, and ranking passages by them."""

from collections.abc import Callable

Terms = tuple[tuple[str, ...], tuple[str, ...]]  # a word's smallest parts, and the larger forms that they make

_MOST_WORDS = 100_000
_LONGEST_WORD = 64


class TermCache(dict[str, Terms]):
    """What `work_out` gives for each word. Indexing looks up every word, and no cache is as quick as a dict."""

    def __init__(self, work_out: Callable[[str], Terms]) -> None:
        self._work_out = work_out

    def __missing__(self, word: str) -> Terms:
        terms = self._work_out(word)
        if len(self) >= _MOST_WORDS:
            self.clear()
        if len(word) <= _LONGEST_WORD:
            self[word] = terms
        return terms
