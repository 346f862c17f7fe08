"""Finding a secret in text and JSON, however it was escaped or cut, and masking it."""

import json
import os
import re
from typing import Any

from timeslip.core.tokens import estimate
from timeslip.errors import InvalidInput
from timeslip.formats.wire import dumps, parse_arguments

MASK = "[redacted]"
_SHORT_MASK = "***"
SHORTEST, LONGEST = 8, 100_000
# A key of `LONG` characters, or of several lines, is often read in pages or lines, so any `STRETCH` of it is masked
# too. That is less than a line of a PEM file, and more than the header that all such files have in common.
LONG, STRETCH = 200, 60
_SHORTEST_PIECE = 6
_FEWEST_DISTINCT = 8
_STRIDE = STRETCH // 2
_GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&"}
_DOTNET_ESCAPES = {ord(c): f"\\u{ord(c):04X}" for c in "<>&'+`"}


def _spellings(text: str) -> list[str]:
    """Longest first. A call's arguments are JSON inside JSON, and so is much of what tools return."""
    escaped = json.dumps(text)[1:-1]
    found = {text, escaped.translate(_GO_ESCAPES), escaped.translate(_DOTNET_ESCAPES)}
    found |= {re.sub("\r?\n", ending, text) for ending in ("\n", "\r\n")}
    for _ in range(3):
        found |= {json.dumps(one, ensure_ascii=plain)[1:-1] for one in found for plain in (True, False)}
    found |= {one.replace("/", "\\/") for one in found} | {" ".join(text.split())}
    return sorted(found, key=lambda one: (-len(one), one))


def _slices(spellings: list[str], size: int) -> set[str]:
    return {one[i : i + size] for one in spellings for i in range(len(one) - size + 1)}


def _rewrapped(text: str) -> re.Pattern[str] | None:
    """The whole text, wrapped or indented in any way. A shorter one might occur so by chance."""
    characters = "".join(text.split())
    if not _STRIDE <= len(characters) < LONG:
        return None
    return re.compile(r"(?:\s|\\+[nrt])*+".join(map(re.escape, characters)))


class Secret:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not SHORTEST <= len(text.strip()) <= LONGEST or text in MASK:
            raise InvalidInput(f"the text to redact must have {SHORTEST} to {LONGEST:,} characters")
        self._text = text
        self._spellings = _spellings(text)
        self._rewrapped = _rewrapped(text)
        sliced = self._spellings if len(text) >= LONG or "\n" in text.strip() else []
        # Padding and indentation are no part of a secret, nor is the line break before or after it. A stretch that
        # ended in a backslash could split an escape.
        self._stretches = {
            one
            for one in _slices(sliced, STRETCH)
            if len(set(one)) >= _FEWEST_DISTINCT and one == one.strip("\n").rstrip("\\")
        }
        self._strides = _slices(sliced, _STRIDE)
        # A view that fitted its budget must still fit, though a number may gain quotes.
        self._mask = MASK if estimate(dumps(MASK) if text.isdecimal() else MASK) <= estimate(text) else _SHORT_MASK

    def masked(self, value: Any, *, cut: bool = False, numbers: bool = False) -> Any:
        """With `cut`, the value is a copy that we made, where a page or a line may end in the middle of the secret."""
        match value:
            case str():
                return self._still_json(value, self._in_text(value, cut=cut))
            case dict():
                result = {}
                for key, item in value.items():
                    new = self.masked(key)
                    while new != key and (new in value or new in result):  # two rows of a table must stay two
                        new += "'"
                    result[new] = self.masked(item, cut=cut, numbers=numbers)
                return result
            case list() | tuple():
                return type(value)(self.masked(item, cut=cut, numbers=numbers) for item in value)
            case int() | float() if numbers and (masked := self.masked(str(value))) != str(value):
                return masked
        return value

    def _in_text(self, text: str, *, cut: bool) -> str:
        mask = self._mask
        for spelling in self._spellings:
            text = text.replace(spelling, mask)
        text = self._rewrapped.sub(mask, text) if self._rewrapped else text
        text = self._without_stretches(text) if self._stretches else text
        # As it was given first: another spelling would take only its first line, and so hide the rest.
        for spelling in dict.fromkeys([self._text, *self._spellings]) if cut else ():
            text = _without_ends(_without_ends(text, spelling, mask)[::-1], spelling[::-1], mask[::-1])[::-1]
        return text

    def _without_stretches(self, text: str) -> str:
        """As when a key was read in pages, or with line numbers. Every stretch covers one whole stride."""
        kept: list[str] = []
        end = 0
        for stride in range(0, len(text), _STRIDE):
            if text[stride : stride + _STRIDE] in self._strides:
                for start in range(max(0, stride - _STRIDE + 1), stride + 1):
                    if text[start : start + STRETCH] in self._stretches and text[start - 1 : start] != "\\":
                        kept += [text[end:start], self._mask] if start > end or not kept else []
                        end = start + STRETCH
        return "".join(kept) + text[end:]

    def _still_json(self, old: str, new: str) -> str:
        """A call's arguments must still parse, though the secret was a bare number in them."""
        if new == old or parse_arguments(new) is not None or parse_arguments(old) is None:
            return new
        string_or_number = rf'("(?:[^"\\]|\\.)*+")|[-\d.]*+(?:{re.escape(self._mask)}[-+\d.eE]*+)+'
        quoted = re.sub(string_or_number, lambda found: found[1] or f'"{found[0]}"', new)
        return new if parse_arguments(quoted) is None else quoted


def _without_ends(text: str, secret: str, mask: str) -> str:
    """Mask each beginning of `secret` that runs to the end of a line, or to an ellipsis."""
    start = text.find(secret[:_SHORTEST_PIECE])
    while start >= 0:
        end = start + len(os.path.commonprefix([text[start : start + len(secret)], secret]))  # noqa: RUF071 - not paths
        # Where the secret was cut at a line's end, the match may run on into the line after.
        edge = end if text[end : end + 1] in ("", "\n", "…") else text.rfind("\n", start + _SHORTEST_PIECE, end)
        if edge >= 0:
            text, end = text[:start] + mask + text[edge:], start + len(mask)
        start = text.find(secret[:_SHORTEST_PIECE], end)
    return text
