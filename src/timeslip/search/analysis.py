"""The one analyser, for what is stored and for what is asked."""

import json
import re
from collections import Counter
from dataclasses import dataclass

from timeslip.core.text import cut
from timeslip.search import TermCache, Terms

# Terms and passages are stored. Any change to them needs a new version, and a migration that rebuilds the index.
VERSION = "1"

_PASSAGE_BYTES = 1_000
_FEWEST_CHARACTERS = 400
_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[ntr"/\\]')
_SHORT_ESCAPES: dict[str, str] = {escape: json.loads(f'"{escape}"') for escape in ("\\n", "\\t", '\\"', "\\\\")}
_COLOUR = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\(B)")
_QUOTED = re.compile(r'(?<![0-9])"([^"]*)"|“([^“”]*)”')  # after a digit it means inches
_SPACED_NUMBER = re.compile(r"\d(?<![\w.,]\d)\d{0,3}\)?(?:[ \u00a0\u202f\u2009-]\(?\d{2,4}\)?){1,5}(?!\d)")
_STOP_WORDS = """
a about an and are as at be been by can could did do does for from had has have he her him his how i if in into is it
its me my of on or our s she should so t than that the their them then there these they this those to us was we were
what when where which who whom whose why will with would you your
"""


def unescaped(text: str) -> str:
    """Tool output is often JSON, JSON inside JSON, or in colour, where an escape hides the word beside it."""
    for _ in range(3):
        if "\\" in text:
            text = _ESCAPE.sub(_meaning, text)
    return _COLOUR.sub("", text)


def _meaning(escape: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(escape[0]) or str(json.loads(f'"{escape[0]}"'))


def _readings(word: str) -> Terms:
    from timeslip.search.words import word_terms  # its Unicode tables are slow to load

    parts, forms = word_terms(word)
    if ("\\" in word or "\x1b" in word) and (plain := unescaped(word)) != word:
        # Both readings, since `C:\new` is not a new line.
        literal, (parts, forms) = parts + forms, word_terms(plain)
        found = {*parts, *forms}
        forms += tuple([term for term in dict.fromkeys(literal) if term not in found])
    return parts, forms


_known = TermCache(_readings)


def _analyse(text: str) -> tuple[list[str], list[str]]:
    parts: list[str] = []
    forms: list[str] = []
    for own, larger in map(_known.__getitem__, text.split()):
        parts += own
        forms += larger
    for number in _SPACED_NUMBER.findall(text):
        if len(number.split()) > 1:
            forms += _known[re.sub(r"\D", "", number)][0]
    return parts, forms


def terms(text: str) -> list[str]:
    parts, forms = _analyse(text)
    return parts + forms


@dataclass(frozen=True)
class Analysed:
    """A passage of some text, by its offsets."""

    start: int
    end: int
    counts: Counter[str]
    length: int


def passages(text: str) -> list[Analysed]:
    found = []
    start = 0
    while start < len(text):
        # By bytes, which follow tokens across scripts better than characters do.
        ahead = text[start : start + _PASSAGE_BYTES]
        size = max(_FEWEST_CHARACTERS, _PASSAGE_BYTES * len(ahead) // len(ahead.encode("utf-8", "replace")))
        left = len(text) - start
        if size < left < size * 3 // 2:
            size = left * 2 // 3  # leave no scrap at the end
        end = cut(text, start, size)
        parts, forms = _analyse(text[start:end])
        if text[start:end].strip():
            found.append(Analysed(start, end, Counter(parts + forms), max(1, len(parts))))
        start = end
    return found


def query_terms(query: str) -> list[str]:
    """Stop words count only in a query that has nothing else."""
    asked = list(dict.fromkeys(terms(query)))
    stop = set(terms(_STOP_WORDS))
    return [term for term in asked if term not in stop] or asked


def required_terms(phrase: str) -> set[str]:
    """What any text that holds `phrase` as whole words must have been indexed under."""
    return {term for word in phrase.split() for term in _known[word][0]}


def phrases(query: str) -> list[str]:
    """What the query has in double quotes. A quote with no partner is only punctuation."""
    return [phrase for pair in _QUOTED.findall(query) if (phrase := "".join(pair).strip())]
