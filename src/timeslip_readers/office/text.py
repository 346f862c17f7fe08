"""The walk through paragraphs, tables and drawings that Word documents and slides share."""

import re
from collections.abc import Iterator
from typing import Any

from timeslip_readers import styles, symbols
from timeslip_readers.content import CHART, Miss, embedded_object
from timeslip_readers.office import charts, elements, equations
from timeslip_readers.office.elements import attributes, find, name_of, parse, setting
from timeslip_readers.styles import Run, Style

# Deleted text, the second copy of a drawing, formatting (which lists tab stops as tabs), and pronunciation aids.
_UNSEEN = ("del", "moveFrom", "Fallback", "pPr", "rPr", "sdtPr", "lstStyle", "rt")
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_EMBEDDED = ("relIds", "OLEObject", "oleObj", "objectEmbed", "objectLink", "altChunk")
# Word draws these fields each time, and saves no result for them.
_DRAWN_FIELD = re.compile(r"\s*(EQ|SYMBOL|LISTNUM|AUTONUM|AUTONUMLGL|AUTONUMOUT|FORMCHECKBOX|FORMDROPDOWN)\b", re.I)
_MOST_COLUMNS = 63  # in a Word table


class OfficeText:
    """Reads the text of one part of a file, and tells `miss` what it cannot.

    As it stands, it reads the text of drawings, such as a chart's title. Word and slides each add their own list
    numbers, and Word its styles. The libraries' own `text` is not used because it leaves out text boxes, content
    controls, equations and tracked insertions.
    """

    def __init__(self, part: Any, miss: Miss) -> None:
        self.part = part
        self.root = parse(part.blob)
        self.miss = miss

    def read(self) -> str:
        return styles.joined(self.blocks(self.root))

    def blocks(self, element: Any) -> Iterator[styles.Block]:
        for child in element:
            name = name_of(child)
            if name == "p":
                text = self._paragraph(child)
                if text.strip(" \t\n"):
                    yield text, "\n\n"
            elif name == "tr":
                if find(child, "trPr/del") is None:
                    yield styles.row_of(self._cells(child))
            elif (embedded := self._embedded(child)) is not None:
                yield embedded, "\n\n"
            elif name not in _UNSEEN:
                yield from self.blocks(child)

    def list_label(self, paragraph: Any, text: str) -> str:
        """The number before a paragraph, if it has one. Called once for each paragraph, in order."""
        return ""

    def run(self, run: Any) -> Iterator[Run]:
        """A stretch of text in one format."""
        properties = find(run, "rPr")
        given = attributes(properties)
        rise = float(given.get("baseline", "0").rstrip("%"))
        style = styles.styled(rise, struck=given.get("strike", "noStrike") != "noStrike")
        font = attributes(find(properties, "latin")).get("typeface", "")
        symbol_font = attributes(find(properties, "sym")).get("typeface", font)
        text = run.findtext("{*}t", "")
        text = symbols.PRIVATE.sub(lambda found: symbols.drawn(found[0], symbol_font, self.miss), text)
        yield symbols.drawn(text, font, self.miss), style

    def contents(self, element: Any, style: Style = Style.PLAIN, font: str = "") -> Iterator[Run]:
        for child in element:
            name = name_of(child)
            if name in ("r", "fld"):
                yield from self.run(child)
            elif name == "t":
                yield symbols.drawn(child.text or "", font, self.miss), style
            elif name in ("sym", "symEx"):
                yield self._symbol(child), style
            elif name in _CHARACTERS:
                yield _CHARACTERS[name], style
            elif name == "lastRenderedPageBreak":
                yield styles.PAGE_BREAK, style
            elif name in ("footnoteReference", "endnoteReference"):
                yield styles.APART
            elif field := _drawn_field(child):
                self.miss(f"a field of the kind {field} was not read")
                yield "[field]", Style.PLAIN
            elif name == "oMath":
                yield from self._equation(child)
            elif name == "p":
                yield f"\n{self._paragraph(child)}\n", Style.PLAIN
            elif name == "tbl":
                yield f"\n{styles.joined(self.blocks(child))}\n", Style.PLAIN
            elif (embedded := self._embedded(child)) is not None:
                yield f"\n{embedded}\n", Style.PLAIN
            elif name not in _UNSEEN:
                yield from self.contents(child, style, font)

    def _paragraph(self, paragraph: Any) -> str:
        text = styles.line_of(self.contents(paragraph))
        return styles.labelled(self.list_label(paragraph, text), text)

    def _cells(self, row: Any) -> list[str]:
        """One for each column, so that what follows a merged cell stays under its heading."""
        cells = [""] * _columns(row, "trPr/gridBefore")
        for cell in row:
            if name_of(cell) == "tc":
                cells.append(styles.line_of(self.contents(cell)))
                cells += [""] * (_columns(cell, "tcPr/gridSpan") - 1)
            elif name_of(cell) in ("sdt", "sdtContent", "customXml"):
                cells += self._cells(cell)
        return cells

    def _symbol(self, symbol: Any) -> str:
        given = attributes(symbol)
        return symbols.drawn(chr(int(given.get("char", "FFFD"), 16)), given.get("font", ""), self.miss)

    def _equation(self, equation: Any) -> Iterator[Run]:
        previous = equation.getprevious()
        if previous is not None and name_of(previous) == "oMath":
            yield "\n", Style.PLAIN
        for _ in equation.iter("{*}lastRenderedPageBreak"):
            yield styles.PAGE_BREAK, Style.PLAIN
        yield styles.APART
        yield equations.text_of(equation, self._equation_run), Style.PLAIN
        yield styles.APART

    def _equation_run(self, run: Any) -> str:
        return styles.line_of(self.run(run)).replace(styles.PAGE_BREAK, "")

    def _embedded(self, element: Any) -> str | None:
        """The text of a chart, a diagram or another object. None if the element is no such thing."""
        name = name_of(element)
        if name == "chart" and "id" in attributes(element):  # the body of a chart's own part has this name too
            return self._chart(elements.linked(self.part, attributes(element)["id"]))
        if name == "relIds" and (diagram := elements.linked(self.part, attributes(element).get("dm", ""))):
            return OfficeText(diagram, self.miss).read()
        if name in _EMBEDDED:
            return embedded_object(self.miss)
        return None

    def _chart(self, part: Any) -> str:
        if part is None:
            self.miss(CHART)
            return ""
        chart = OfficeText(part, self.miss)
        lines = [chart.read(), *charts.rows(chart.root, self.miss)]
        for notes in elements.related(part, "chartUserShapes"):
            lines.append(OfficeText(notes, self.miss).read())
        return "\n".join(filter(None, lines))


def _drawn_field(element: Any) -> str:
    instruction = ""
    if name_of(element) == "instrText":
        instruction = element.text or ""
    elif name_of(element) == "fldSimple" and len(element) == 0:
        instruction = attributes(element).get("instr", "")
    if found := _DRAWN_FIELD.match(instruction):
        return found[1].upper()
    return ""


def _columns(element: Any, path: str) -> int:
    return min(int(setting(element, path) or 0), _MOST_COLUMNS)
