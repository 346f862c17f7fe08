"""The characters of a PDF page, in stretches that share a font and a baseline."""

import ctypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pypdfium2
from pypdfium2 import raw

from timeslip_readers.styles import Style

Box = tuple[float, float, float, float]  # left, bottom, right, top
_WORD = re.compile(r"\S+")
_LINE = re.compile(r"[^\r\n\ufffe]+\ufffe?|\ufffe")  # PDFium has this mark for a hyphen and the line break after it


@dataclass(slots=True)
class TextSpan:
    """Part of a line. Places are measured along and across its own direction, so a turned page needs no care."""

    text: str
    start: int  # the index of its first character on the page
    drawn_by: Any  # PDFium's text object
    direction: complex  # of length 1
    size: float
    baseline: float
    left: float = 0
    right: float = 0
    gap: str = ""  # the white space before it
    style: Style = Style.PLAIN
    fraction: str = ""  # how a stacked fraction is written; `text` is then only its first character

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    @property
    def font(self) -> str:
        name = ctypes.create_string_buffer(256)
        raw.FPDFFont_GetBaseFontName(raw.FPDFTextObj_GetFont(self.drawn_by), name, len(name))
        return name.value.decode("latin-1").rpartition("+")[2]  # a subset's name has a tag before the plus

    @property
    def box(self) -> Box:
        """Where its small letters are on the page."""
        return turn((self.left, self.baseline, self.right, self.baseline + self.size / 2), 1 / self.direction)


def turn(box: Box, direction: complex) -> Box:
    """A box on the page, as text that runs in this direction sees it."""
    if direction == 1:
        return box
    corners = [complex(x, y) / direction for x in box[::2] for y in box[1::2]]
    along, across = [corner.real for corner in corners], [corner.imag for corner in corners]
    return min(along), min(across), max(along), max(across)


def overlap(one: Box, other: Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


def address(drawn: Any) -> int:
    return int.from_bytes(drawn, "little")


class TextLayer:
    """A page's text in PDFium's order. To ask about each character is slow, so spans are cut only where needed."""

    def __init__(self, textpage: pypdfium2.PdfTextPage) -> None:
        self._page = textpage.raw
        self._rectangle = raw.FS_RECTF()
        count = textpage.count_chars()
        self.text: str = textpage.get_text_range()
        if len(self.text) != count:  # it left characters out, or paired them
            self.text = "".join(map(self._character, range(count)))

    def has_unmapped_characters(self) -> bool:
        return any(map(partial(raw.FPDFText_HasUnicodeMapError, self._page), range(len(self.text))))

    def spans(self) -> list[TextSpan]:
        spans: list[TextSpan] = []
        for line in _LINE.finditer(self.text):
            for start, end in self._by_object(*line.span()):
                span = self._span(start, end)
                if spans:
                    span.gap = self.text[spans[-1].end : start]
                spans.append(span)
        return spans

    def split(self, span: TextSpan, pattern: str) -> list[TextSpan]:
        """A span for each match of the pattern. A fraction stays whole."""
        if span.fraction:
            return [span]
        parts: list[TextSpan] = []
        for match in re.finditer(pattern, span.text):
            part = replace(span, text=match[0], start=span.start + match.start())
            if parts:
                part.gap = self.text[parts[-1].end : part.start]
            self._measure(part)
            parts.append(part)
        return parts

    def spaces(self, line: list[TextSpan]) -> list[float]:
        """Where along a line the page itself draws a space."""
        indices = range(min(span.start for span in line), max(span.end for span in line))
        drawn = [i for i in indices if self.text[i].isspace() and not raw.FPDFText_IsGenerated(self._page, i)]
        return [self._box(index, line[0].direction)[0] for index in drawn]

    def _character(self, index: int) -> str:
        if raw.FPDFText_IsHyphen(self._page, index):
            return "\ufffe"
        return chr(raw.FPDFText_GetUnicode(self._page, index))

    def _object_at(self, index: int) -> int:
        return address(raw.FPDFText_GetTextObject(self._page, index))

    def _by_object(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        line = self.text[start:end]
        if not line.strip():
            return
        first, last = end - len(line.lstrip()), start + len(line.rstrip()) - 1
        if self._object_at(first) == self._object_at(last):
            yield first, last + 1
            return
        current, end = self._object_at(first), first
        for word in _WORD.finditer(self.text, first, last + 1):
            if self._object_at(word.end() - 1) != current:
                for index in range(*word.span()):
                    if (drawn_by := self._object_at(index)) != current:
                        yield first, end
                        first, current = index, drawn_by
                    end = index + 1
            end = word.end()
        yield first, end

    def _span(self, start: int, end: int) -> TextSpan:
        matrix, x, y = raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetMatrix(self._page, start, matrix)
        raw.FPDFText_GetCharOrigin(self._page, start, x, y)
        font_size = raw.FPDFText_GetFontSize(self._page, start)
        along = complex(matrix.a, matrix.b) * font_size or 1
        along /= abs(along)
        direction = complex(round(along.real, 1), round(along.imag, 1))  # a scan's lines are a little askew
        direction /= abs(direction)
        size = abs(font_size * (complex(matrix.c, matrix.d) / direction).imag)
        baseline = (complex(x.value, y.value) / direction).imag
        drawn_by = raw.FPDFText_GetTextObject(self._page, start)
        span = TextSpan(self.text[start:end], start, drawn_by, direction, size, baseline)
        self._measure(span)
        if size < 2:  # a bitmap font keeps its scale to itself
            _, bottom, _, top = self._box(start, direction)
            span.size = max(size, top - bottom, (span.right - span.left) / len(span.text) * 2)
        return span

    def _measure(self, span: TextSpan) -> None:
        first, last = self._box(span.start, span.direction), self._box(span.end - 1, span.direction)
        span.left, span.right = min(first[0], last[0]), max(first[2], last[2])

    def _box(self, index: int, direction: complex) -> Box:
        found = self._rectangle
        raw.FPDFText_GetLooseCharBox(self._page, index, found)
        return turn((found.left, found.bottom, found.right, found.top), direction)
