"""Finding a secret in text and JSON, however it was escaped or cut, and masking it."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from timeslip.core.credentials import mask_spans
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
# As Python reads one from a file, a command line or a Windows code page.
_BYTE_ORDER_MARKS = re.compile("^(?:\ufeff|\udcff\udcfe|\udcfe\udcff|\xef\xbb\xbf)+")
# What many secrets have in common: a web token's header and claims, and the first line of an OpenSSH key.
_COMMON = re.compile(r"\beyJ[\w-]+\.(?:eyJ[\w-]+\.(?=[\w-]))?|(?:-----BEGIN OPENSSH.*\s+)?b3BlbnNzaC1rZXktdjE\S{,51}")
_SIGNATURE = re.compile(r"\beyJ[\w-]+\.eyJ[\w-]+\.([\w-]{20,})")  # the part of a web token that is its own
_KEY_TEXT = re.compile(r"[\w+/-]+", re.ASCII)
_GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&"}
_DOTNET_ESCAPES = {ord(c): f"\\u{ord(c):04X}" for c in "<>&'+`"}


def is_masked(text: str) -> bool:
    """Whether a redaction may have changed it."""
    return MASK in text or _SHORT_MASK in text


def _as_escaped(text: str) -> list[str]:
    """Longest first. A call's arguments are JSON inside JSON, and so is much of what tools return."""
    escaped = json.dumps(text)[1:-1]
    found = {text, escaped.translate(_GO_ESCAPES), escaped.translate(_DOTNET_ESCAPES)}
    found |= {re.sub("\r?\n", ending, text) for ending in ("\n", "\r\n")}
    for _ in range(3):
        found |= {json.dumps(one, ensure_ascii=plain)[1:-1] for one in found for plain in (True, False)}
    found |= {one.replace("/", "\\/") for one in found} | {" ".join(one.split()) for one in found}
    return sorted(found, key=lambda one: (-len(one), one))


def _slices(variants: list[str], size: int) -> set[str]:
    return {one[i : i + size] for one in variants for i in range(len(one) - size + 1)}


def _rewrapped(text: str) -> re.Pattern[str] | None:
    """The whole text, wrapped or indented in any way. A shorter one might occur so by chance."""
    characters = "".join(text.split())
    if not _STRIDE <= len(characters) < LONG:
        return None
    return re.compile(r"(?:\s|\\+[nrt])*+".join(map(re.escape, characters)))


def texts_in(value: Any) -> Iterator[str]:
    """Every key, string and number in some JSON, in no particular order."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting += item.keys()
            waiting += item.values()
        elif isinstance(item, (list, tuple)):
            waiting += item
        else:
            yield str(item)


class Masker:
    """Replaces exact texts, in the order given, and leaves JSON valid."""

    def __init__(self, variants: list[str], mask: str) -> None:
        self._variants = variants
        self.mask = mask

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
            case list():
                return [self.masked(item, cut=cut, numbers=numbers) for item in value]
            case tuple():
                return tuple(self.masked(list(value), cut=cut, numbers=numbers))
            case int() | float() if numbers and (masked := self.masked(str(value))) != str(value):
                return masked
        return value

    def _in_text(self, text: str, *, cut: bool) -> str:
        for variant in self._variants:
            text = text.replace(variant, self.mask)
        return text

    def _still_json(self, old: str, new: str) -> str:
        """A call's arguments must still parse, though the secret was a bare number in them."""
        if new == old or parse_arguments(new) is not None or parse_arguments(old) is None:
            return new
        string_or_number = rf'("(?:[^"\\]|\\.)*+")|[-\d.]*+(?:{re.escape(self.mask)}[-+\d.eE]*+)+'
        quoted = re.sub(string_or_number, lambda found: found[1] or f'"{found[0]}"', new)
        if parse_arguments(quoted) is None:
            return new
        return quoted


class Secret(Masker):
    """A text to redact, in every form that JSON, wrapping or paging may have given it.

    A redaction asks `is_in` which conversations hold it, and rewrites those with `masked`.
    """

    def __init__(self, text: str) -> None:
        if isinstance(text, str):
            text = _BYTE_ORDER_MARKS.sub("", text)
        if not isinstance(text, str) or not SHORTEST <= len(text.strip()) <= LONGEST or text in MASK:
            raise InvalidInput(f"the text to redact must have {SHORTEST} to {LONGEST:,} characters")
        self._text = text
        # A view that fitted its budget must still fit, though a number may gain quotes.
        written = dumps(MASK) if text.isdecimal() else MASK
        mask = _SHORT_MASK if estimate(written) > estimate(text) else MASK
        super().__init__(_as_escaped(text), mask)
        self._rewrapped = _rewrapped(text)
        sliced = []
        if len(text) >= LONG or "\n" in text.strip():
            sliced = self._variants
        # Padding and indentation are no part of a secret, nor is the line break before or after it. A stretch that
        # ended in a backslash could split an escape.
        self._stretches = {
            one
            for one in _slices(sliced, STRETCH)
            if len(set(one)) >= _FEWEST_DISTINCT and one == one.strip("\n").rstrip("\\")
        }
        self._strides = _slices(sliced, _STRIDE)
        self._common = [variant for part in _COMMON.findall(text) for variant in _as_escaped(part)]
        self._signatures = _SIGNATURE.findall(text)

    def recognisable(self, holders: Any) -> set[str]:
        """The texts to know it by later: its variants, its long lines, and the forms that it has in `holders`.

        Never every stretch: from one that is known, the next could be guessed, a character at a time.
        """
        texts = {*self._variants, *self._signatures}
        for line in map(str.strip, self._text.splitlines()):
            if line[:STRETCH] in self._stretches and not any(line in part for part in self._common):
                texts.add(line)
        for text in texts_in(holders):
            if self._rewrapped:
                texts.update(self._rewrapped.findall(text))
            for start, end in self._spans(text):
                if self._is_its_own(text, start, end):
                    texts.add(text[start:end])
        return {text for text in texts if len(text) >= SHORTEST}

    def is_in(self, value: Any) -> bool:
        """Whether the value has this very secret, or a stretch of it, and not just another that is like it."""
        return any(map(self._is_in_text, texts_in(value)))

    def _is_in_text(self, text: str) -> bool:
        if self._without_whole(text) != text or any(signature in text for signature in self._signatures):
            return True
        return any(self._is_its_own(text, start, end) for start, end in self._spans(text))

    def _is_its_own(self, text: str, start: int, end: int) -> bool:
        """A piece of the secret stops where a page or a line does. Another key runs on, with other characters."""
        if any(text[start:end] in part for part in self._common):
            return False
        has_the_end = any(variant.endswith(text[end - STRETCH : end]) for variant in self._variants)
        if not has_the_end and _KEY_TEXT.match(text, end) and text[end - _STRIDE + 1 : end + 1] not in self._strides:
            return False
        # Two keys may also end alike. But if most of this one is there, what comes before is only another label.
        has_the_start = any(variant.startswith(text[start : start + STRETCH]) for variant in self._variants)
        if has_the_start or start < _SHORTEST_PIECE or end - start > len(self._text) / 2:
            return True
        if text[start - 1 : start - 1 + _STRIDE] in self._strides:
            return True
        return not _KEY_TEXT.fullmatch(text, start - _SHORTEST_PIECE, start)

    def masked_excerpt(self, text: str) -> str:
        """For a path or a call that we took out of a longer text: it may begin, end or lie inside the secret."""
        piece = text.removesuffix("…")
        if len(piece) >= _SHORTEST_PIECE and any(piece in variant for variant in self._variants):
            return self.mask
        return self._in_text(text, cut=True)

    def _in_text(self, text: str, *, cut: bool) -> str:
        mask = self.mask
        text = self._without_whole(text)
        text = mask_spans(text, self._spans(text), mask)  # as when a key was read in pages, or with line numbers
        for signature in self._signatures:
            text = text.replace(signature, mask)
        if cut:
            # As it was given first: another variant would take only its first line, and so hide the rest.
            for variant in dict.fromkeys([self._text, *self._variants]):
                text = _without_ends(text, variant, mask)
                text = _without_ends(text[::-1], variant[::-1], mask[::-1])[::-1]  # endings that begin a line
        return text

    def _without_whole(self, text: str) -> str:
        text = super()._in_text(text, cut=False)
        if self._rewrapped:
            text = self._rewrapped.sub(self.mask, text)
        return text

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where the text has stretches of the secret, joined if they touch. Every stretch covers one whole stride."""
        spans: list[tuple[int, int]] = []
        if not self._stretches:
            return spans
        for stride in range(0, len(text), _STRIDE):
            if text[stride : stride + _STRIDE] in self._strides:
                for start in range(max(0, stride - _STRIDE + 1), stride + 1):
                    if text[start : start + STRETCH] in self._stretches and text[start - 1 : start] != "\\":
                        if spans and start <= spans[-1][1]:
                            spans[-1] = spans[-1][0], start + STRETCH
                        else:
                            spans.append((start, start + STRETCH))
        return spans


def _without_ends(text: str, secret: str, mask: str) -> str:
    """Mask each beginning of `secret` that runs to the end of a line, or to an ellipsis."""
    start = text.find(secret[:_SHORTEST_PIECE])
    while start >= 0:
        end = start + len(os.path.commonprefix([text[start : start + len(secret)], secret]))  # noqa: RUF071 - not paths
        edge = end
        if text[end : end + 1] not in ("", "\n", "…"):
            # Where the secret was cut at a line's end, the match may run on into the line after.
            edge = text.rfind("\n", start + _SHORTEST_PIECE, end)
        if edge >= 0:
            text, end = text[:start] + mask + text[edge:], start + len(mask)
        start = text.find(secret[:_SHORTEST_PIECE], end)
    return text
