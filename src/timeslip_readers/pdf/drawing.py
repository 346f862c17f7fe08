"""What a PDF page draws besides text: rules, which strike words and divide cells, and fills, which may hide them."""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pypdfium2
from pypdfium2 import raw

from timeslip_readers.pdf.spans import Box, TextLayer, TextSpan, address, overlap

_THIN = 2.5  # points: a filled box this narrow is a rule
_SHADOW = 6  # points: the most by which the bounds of text and of its shadow differ
_WHITE = (255, 255, 255, 255)
_ALIKE = 12  # of 255: colours this close cannot be told apart
_MOST_PIXELS = 1600  # along the longer side of a page


@dataclass(frozen=True)
class Fill:
    box: Box
    order: int
    colour: tuple[int, ...] | None  # a picture has none


class Drawing:
    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self.rules: list[Box] = []
        self._page = page
        self._fills: list[Fill] = []
        self._texts: dict[int, Any] = {}  # by address
        self._order: dict[int, int] = {}
        count = raw.FPDFPage_CountObjects(page)
        self._collect([raw.FPDFPage_GetObject(page.raw, index) for index in range(count)], pypdfium2.PdfMatrix())

    def visible(self, spans: list[TextSpan], layer: TextLayer) -> list[TextSpan]:
        """The spans without the characters that a person cannot see."""
        doubted = {span.start: span for span in spans if self._may_be_hidden(span)}
        if not doubted:
            return spans
        shown = self._render()
        listed = {address(span.drawn_by) for span in spans}
        places = {key: pypdfium2.PdfObject(drawn, self._page).get_bounds() for key, drawn in self._texts.items()}
        unlisted = [(drawn, places[key]) for key, drawn in self._texts.items() if key not in listed]
        for span in doubted.values():
            # Text with a shadow is drawn twice, and PDFium lists only the first copy, which may be the unseen one.
            place = places.get(address(span.drawn_by), (0, 0, 0, 0))
            copies = [drawn for drawn, bounds in unlisted if math.dist(bounds, place) < _SHADOW]
            for drawn in [span.drawn_by, *copies]:
                raw.FPDFPageObj_SetIsActive(drawn, False)
        blanked = self._render()
        is_scan = len(doubted) > len(spans) / 2
        kept = []
        for span in spans:
            if span.start not in doubted or (is_scan and self._is_on_picture(span)):  # a scan's words are unseen
                kept.append(span)
            else:
                kept += [part for part in layer.split(span, r"\S") if self._differs(part, shown, blanked)]
        return kept

    def _collect(self, objects: list[Any], matrix: pypdfium2.PdfMatrix) -> None:
        for drawn in objects:
            self._order[address(drawn)] = order = len(self._order)
            kind = raw.FPDFPageObj_GetType(drawn)
            if kind == raw.FPDF_PAGEOBJ_FORM:
                count = raw.FPDFFormObj_CountObjects(drawn)
                inner = [raw.FPDFFormObj_GetObject(drawn, index) for index in range(count)]
                self._collect(inner, pypdfium2.PdfObject(drawn, self._page).get_matrix().multiply(matrix))
            elif kind == raw.FPDF_PAGEOBJ_PATH:
                self._add_path(pypdfium2.PdfObject(drawn, self._page), matrix, order)
            elif kind == raw.FPDF_PAGEOBJ_TEXT:
                self._texts[address(drawn)] = drawn
            else:
                box = matrix.on_rect(*pypdfium2.PdfObject(drawn, self._page).get_bounds())
                self._fills.append(Fill(box, order, None))

    def _add_path(self, path: Any, matrix: pypdfium2.PdfMatrix, order: int) -> None:
        filled, stroked = ctypes.c_int(), ctypes.c_int()
        raw.FPDFPath_GetDrawMode(path, filled, stroked)
        box = matrix.on_rect(*path.get_bounds())
        if _is_thin(box):
            self.rules.append(box)
            return
        if filled.value:
            self._fills.append(Fill(box, order, _colour(path)))
        if stroked.value:
            self.rules += filter(_is_thin, _straight_lines(path, path.get_matrix().multiply(matrix)))

    def _may_be_hidden(self, span: TextSpan) -> bool:
        """A quick test that errs towards yes. Rendering the page settles it."""
        colour, box = _colour(span.drawn_by), span.box
        if not colour[3] or raw.FPDFTextObj_GetTextRenderMode(span.drawn_by) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            return True
        behind: tuple[int, ...] | None = _WHITE
        for fill in self._fills:
            if overlap(fill.box, box):
                if fill.order > self._order.get(address(span.drawn_by), 0):
                    return True
                behind = fill.colour
        return behind is not None and all(abs(a - b) < _ALIKE for a, b in zip(colour[:3], behind[:3], strict=True))

    def _is_on_picture(self, span: TextSpan) -> bool:
        return any(fill.colour is None and overlap(fill.box, span.box) for fill in self._fills)

    def _render(self) -> pypdfium2.PdfBitmap:
        return self._page.render(scale=_MOST_PIXELS / max(self._page.get_size()), grayscale=True)

    def _differs(self, character: TextSpan, shown: pypdfium2.PdfBitmap, blanked: pypdfium2.PdfBitmap) -> bool:
        """Whether the page looks different without it. Its edges are left out: a neighbour's ink may reach there."""
        margin = (character.right - character.left) / 4
        if margin < character.size / 100:  # an accent has no width, and so no pixels of its own
            return True
        convert = shown.get_posconv(self._page)
        corners = (
            complex(character.left + margin, character.baseline - character.size * 0.3) * character.direction,
            complex(character.right - margin, character.baseline + character.size * 0.8) * character.direction,
        )
        columns, rows = zip(*(convert.to_bitmap(corner.real, corner.imag) for corner in corners), strict=True)
        for row in range(max(min(rows), 0), min(max(rows) + 1, shown.height)):
            for column in range(max(min(columns), 0), min(max(columns) + 1, shown.width)):
                pixel = row * shown.stride + column
                if abs(shown.buffer[pixel] - blanked.buffer[pixel]) >= _ALIKE:
                    return True
        return False


def _is_thin(box: Box) -> bool:
    left, bottom, right, top = box
    return min(right - left, top - bottom) <= _THIN < max(right - left, top - bottom)


def _colour(drawn: Any) -> tuple[int, ...]:
    red, green, blue, opacity = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint(255)
    raw.FPDFPageObj_GetFillColor(drawn, red, green, blue, opacity)
    return red.value, green.value, blue.value, opacity.value


def _straight_lines(path: Any, matrix: pypdfium2.PdfMatrix) -> Iterator[Box]:
    x, y = ctypes.c_float(), ctypes.c_float()
    for index in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        last_x, last_y = x.value, y.value
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        if raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_LINETO:
            yield matrix.on_rect(last_x, last_y, x.value, y.value)
