"""The evidence for an answer or a page's findings. Every quote is a slice of a file, never the model's copy."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from timeslip.core.text import cut
from timeslip.documents.catalogue import Page, Slice
from timeslip.documents.library import Reading
from timeslip.search.analysis import terms

_CLOSING_MARKS = {"“": '”"', "„": '“”"', "”": "”", "«": "»", "»": "«", "‹": "›", "「": "」", "『": "』"}
_QUOTED = re.compile(
    "|".join(f"{opening}([^{closing}]+)[{closing}]" for opening, closing in _CLOSING_MARKS.items())
    + r'|(?<![0-9A-Za-z])"([^"]+)"'  # which also writes inches
    + r"|(?<!\w)['‘](?=[^\W\d]|[$€£])((?:[^'‘’\n]|['’](?=\w))+)['’](?!\w)"  # which also write apostrophes
)
_ALIKE = ("'’‘ʼ\"“”„«»", "-‐‑–—−")  # marks that a writer puts for one another
_SHORTEST_EVIDENCE = 15  # a shorter quote is checked, but is only a name or a word
_LONGEST_QUOTE = 400
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n\s*\n")
# Scripts that are written without spaces, or join particles to a word, may be quoted from any character.
_LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_IN_NUMBER = r"(?:[.,:/'\u2019\u066b\u066c\uff0e\u00a0\u2009\u202f]|\^[-\u2212]?)"
_NUMERAL = "[〇一二三四五六七八九十百千万萬億亿兆]"
_MID_WORD = regex.compile(
    rf"(?V1)(?<={_LETTER}){_LETTER}"
    rf"|(?<=\d){_IN_NUMBER}\d|(?<=\d{_IN_NUMBER})\d|(?<=\d|{_NUMERAL}){_NUMERAL}"
    r"|(?<=(?<!\S)[-\u2212.])\d"  # after a number's sign or its leading point
    rf"|(?<={_LETTER}-){_LETTER}|(?<={_LETTER})-{_LETTER}"  # or "non-refundable" would bear out "refundable"
    r"|(?<=n)['\u2019]t\b"  # or "can't" would bear out "can"
)
_LOOSE_START = re.compile(r"^(?:[\s,;…]|\.{2,}|\.(?!\d))+")
_MOST_PICKED = 2
_WORTH_ADDING = 0.15  # of the weight of the words in the question and the answer
_ARRAY_START = re.compile(r"\[(?=\s*(?:[{\]]|$))")  # of objects, or empty, and not a bracket in a sentence
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)


@dataclass(frozen=True)
class Citation:
    path: str
    quote: str
    place: str


@dataclass(frozen=True)
class Finding:
    path: str
    page: int
    finding: str
    quote: str  # a slice of the file or, if it was not found, what the model wrote
    place: str | None  # None if the quote is not on that page


def evidence(reading: Reading, question: str, answer: str) -> tuple[list[Citation], list[str]]:
    """The answer's own quotes that the files bear out, and those that they do not.

    For an answer that quotes nothing, the sentences that were read and come closest to it.
    """
    if not answer:
        return [], []
    found, unverified = [], []
    for quote in dict.fromkeys(match[match.lastindex or 0].strip() for match in _QUOTED.finditer(answer)):
        if quote in question or not any(map(str.isalnum, quote)):
            continue
        if not (quoted := _find(reading, quote)):
            unverified.append(quote)
        elif len(quote) >= _SHORTEST_EVIDENCE:
            found.append(quoted)
    cited = dict.fromkeys(found or _closest(reading, f"{question} {answer}"))
    return [Citation(one.path, one.text, one.place) for one in cited], unverified


def _find(reading: Reading, quote: str) -> Slice | None:
    for document in dict.fromkeys([*(page.document for page in reading.opened), *reading.catalogue.documents]):
        if found := _find_quote(Slice(document, 0, len(document.text)), quote):
            return found
    return None


def findings_in(reply: str, page: Page) -> list[Finding] | None:
    """None unless the reply holds a whole list of findings, so that one which was cut off is not taken for all."""
    reply = _THINKING.sub("", reply)
    items, end = [], 0
    while start := _ARRAY_START.search(reply, end):
        try:
            listed, end = json.JSONDecoder(strict=False).raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            return None
        items += listed
    if not end:
        return None
    findings = []
    for item in items:
        match item:
            case {"finding": str(finding), "quote": str(quote)}:
                findings.append(_checked(page, finding, quote))
            case {"finding": str(finding)}:
                findings.append(_checked(page, finding, ""))
            case _:
                return None
    return list(dict.fromkeys(findings))  # one that is made twice counts once


def _checked(page: Page, finding: str, quote: str) -> Finding:
    if found := _find_quote(page, quote):
        return Finding(page.path, page.number, finding, found.text, found.place)
    return Finding(page.path, page.number, finding, quote, None)


def _find_quote(within: Slice, quote: str) -> Slice | None:
    """Where a quote is, as whole words. A file wraps its lines, and a writer moves the full stop and curls marks."""
    if enclosed := _QUOTED.fullmatch(quote.strip()):
        quote = enclosed[enclosed.lastindex or 0]
    words = _LOOSE_START.sub("", unicodedata.normalize("NFC", quote)).rstrip(" .,;…").split()
    patterns = [list(map(_pattern_for, word)) for word in words]
    if patterns:
        patterns[0][0] = f"(?i:{patterns[0][0].removeprefix('-?')})"  # it may have opened a sentence
    pattern = re.compile(r"\s+".join(map("".join, patterns)))
    text, start = within.document.text, within.start
    while words and (match := pattern.search(text, start, within.end)):
        if not any(_MID_WORD.match(text, edge) for edge in match.span()):
            return Slice(within.document, *match.span())
        start = match.start() + 1
    return None


def _pattern_for(character: str) -> str:
    for marks in _ALIKE:
        if character in marks:
            return f"[{re.escape(marks)}]"
    if character.isascii() and character.islower():
        return f"-?{character}"  # a PDF splits words at the ends of its lines
    if (decomposed := unicodedata.normalize("NFD", character)) != character:
        return f"(?:{character}|{decomposed})"
    return re.escape(character)


def _sentences(page: Slice) -> Iterator[Slice]:
    text, start = page.document.text, page.start
    for end in [*(match.end() for match in _SENTENCE_END.finditer(text, page.start, page.end)), page.end]:
        while start < end:
            stop = end
            if end - start > _LONGEST_QUOTE:
                stop = cut(text, start, _LONGEST_QUOTE)
            piece = text[start:stop]
            if piece.strip():
                yield Slice(page.document, stop - len(piece.lstrip()), start + len(piece.rstrip()))
            start = stop


def _closest(reading: Reading, text: str) -> list[Slice]:
    """Greedily, so that a second sentence supports what the first does not."""
    weights = reading.catalogue.weights(text)
    total = sum(weights.values())
    held = {sentence: set(terms(sentence.text)) for page in reading.opened for sentence in _sentences(page)}
    picked: list[Slice] = []
    while held and len(picked) < _MOST_PICKED:
        gains = {sentence: sum(weights.get(term, 0) for term in words) for sentence, words in held.items()}
        best = max(gains, key=gains.__getitem__)
        if gains[best] <= total * _WORTH_ADDING:
            break
        picked.append(best)
        weights = {term: weight for term, weight in weights.items() if term not in held[best]}
    return picked
