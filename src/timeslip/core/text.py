"""Cutting text into pieces that join back into the original."""

import re
import time
import unicodedata

from timeslip.core.tokens import Counter

Span = tuple[int, int]

# Best first: a paragraph, a sentence, a line, a line escaped inside JSON, a clause, a word, any punctuation.
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (
        r"\n[ \t\r]*\n",
        r"[.!?][\"')\]]*\s+|[。！？।؟]\s*",
        r"\n",
        r"\\n",
        r"[,;]\s+|[，；、]|\},",
        r"\s+",
        r"[,;:\"'(){}\[\]<>|]",
    )
]


def cut(text: str, start: int, size: int) -> int:
    """Where a piece of at most `size` characters that begins at `start` should end."""
    end = start + size
    if end >= len(text):
        return len(text)
    for boundary in _BOUNDARIES:
        if found := [match.end() for match in boundary.finditer(text, start + size // 3, end)]:
            return found[-1]
    while end > start + 1 + size // 2 and unicodedata.category(text[end]).startswith("M"):
        end -= 1  # keep an accent with its letter
    return end


def page_end(text: str, start: int, tokens: int, count: Counter) -> int:
    """Where a page of at most `tokens` that begins at `start` should end. It holds at least one character."""
    size = max(1, tokens * 6)
    while True:
        end = cut(text, start, size)
        used = count(text[start:end])
        if used <= tokens or end - start <= 1:
            return end
        size = max(1, min(end - start - 1, (end - start) * tokens // used))


def pages(text: str, tokens: int, count: Counter) -> list[Span]:
    """At least one span, even for no text."""
    spans = [(0, page_end(text, 0, tokens, count))]
    while (start := spans[-1][1]) < len(text):
        spans.append((start, page_end(text, start, tokens, count)))
    return spans


def minute(seconds: float, *, local: bool = False) -> str:
    """A time as people and models are shown it, in UTC unless `local`."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds) if local else time.gmtime(seconds))


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def first_ten(names: list[str], joint: str = " and") -> str:
    if len(names) <= 10:
        return ", ".join(names)
    return f"{', '.join(names[:10])}{joint} {len(names) - 10} more"
