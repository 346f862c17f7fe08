"""HTML as a reader sees it: a page, with the source line of each part, or the pages in a book or a notebook."""

import json
import posixpath
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from timeslip_readers import symbols
from timeslip_readers.content import THE_REST, Content, ContentBuilder, Unreadable
from timeslip_readers.encoding import decode
from timeslip_readers.numbering import numeral
from timeslip_readers.office import elements
from timeslip_readers.styles import Run, Style, signs
from timeslip_readers.web import css, mathml, tree

_UNSEEN = {"script", "style", "template"}
_BREAKS = (
    dict.fromkeys(["br", "dd", "div", "dt", "label", "li", "option", "summary", "text", "tr"], "\n")
    | dict.fromkeys(["h1", "h2", "h3", "h4", "h5", "h6", "hr", "p", "pre", "title", "blockquote", "address"], "\n\n")
    | dict.fromkeys(["article", "aside", "footer", "header", "main", "nav", "section", "figure", "figcaption"], "\n\n")
    | dict.fromkeys(["caption", "dl", "ol", "table", "ul"], "\n\n")
)
_NOT_INLINE = {*_BREAKS, "td", "th", "img", "thead", "tbody", "tfoot"}
_GAPS = {"": 0, " ": 1, "\n": 2, "\n\n": 3}  # where two meet, the wider stands for both
_MOST_COLUMNS, _MOST_ROWS = 1_000, 65_534  # that a cell may span, by the HTML standard
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # a terminal's, in what a notebook printed


def read(source: str) -> Content:
    draft = ContentBuilder()
    write(source, draft)
    return draft.finish()


def read_notebook(source: str) -> Content:
    """A Jupyter notebook's cells and what they printed."""
    notebook, draft = json.loads(source), ContentBuilder()
    if "worksheets" in notebook:
        raise Unreadable("a notebook in an old format: save it again with Jupyter")
    for number, cell in enumerate(notebook["cells"], 1):
        draft.add("".join(cell.get("source") or ""), f"cell {number}, line", 1)
        for output in cell.get("outputs") or []:
            label, shown = f"cell {number}, output", output.get("data", {})
            # Beside a richer form, the plain one is often only the name of an object.
            if "text/html" in shown and write("".join(shown["text/html"]), draft, label):
                continue
            if output.get("output_type") == "error":
                trace = "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
                draft.add(_COLOUR.sub("", trace), label)
            elif "application/json" in shown:
                draft.add(json.dumps(shown["application/json"], ensure_ascii=False), label)
            else:
                text = output.get("text") or shown.get("text/markdown") or shown.get("text/plain", "")
                draft.add(_COLOUR.sub("", "".join(text)), label)
    return draft.finish()


def read_book(book: ZipFile) -> Content:
    """An EPUB's chapters, in reading order."""

    def listed(name: str, tag: str) -> list[Element]:
        return list(elements.parse(book.read(name)).iterdescendants("{*}" + tag))

    contents = listed("META-INF/container.xml", "rootfile")[0].get("full-path", "")
    items = {item.get("id"): item.get("href", "") for item in listed(contents, "item")}
    locks = "META-INF/encryption.xml"  # which may list only fonts
    locked = listed(locks, "CipherReference") if locks in book.namelist() else []
    draft = ContentBuilder()
    for number, entry in enumerate(listed(contents, "itemref"), 1):
        name = _beside(contents, items[entry.get("idref")])
        if any(unquote(lock.get("URI", "")) == name for lock in locked):
            raise Unreadable("encrypted: the book is copy-protected")
        # Covers and prefaces count too, so the number is not that of a chapter.
        label = f"section {number} ({posixpath.basename(name)})"
        if name not in book.namelist():
            draft.miss(f"{label} is not in the book")
            continue
        text, notice = decode(book.read(name))
        draft.miss(notice)
        write(text, draft, label, partial(_sheet, book, name))
    return draft.finish()


def _beside(name: str, address: str) -> str:
    """The member of a book that an address in the member `name` leads to."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(address)))


def _sheet(book: ZipFile, chapter: str, address: str) -> str | None:
    try:
        return decode(book.read(_beside(chapter, address)))[0]
    except (KeyError, Unreadable):
        return None


def write(
    source: str, draft: ContentBuilder, label: str = "", fetch: Callable[[str], str | None] = lambda _: None
) -> bool:
    """Whether the page shows any text. With a `label`, all of it has that place. `fetch` gives a linked style sheet."""
    root = tree.parse(source)
    page = _Page(draft, label, css.Sheets(root, fetch))
    page.element(root, css.ComputedStyle())
    if page.started:
        draft.extend(signs(page.last, ("", Style.PLAIN))[0] + "\n\n")
    return page.started


def _integer(value: str | None, default: int) -> int:
    digits = value and re.match(r"\s*(-?[0-9]{1,9})", value)
    return int(digits[1]) if digits else default


class _List:
    """The numbers of a list's items."""

    def __init__(self, element: Element) -> None:
        self._step, first = 1, 1
        if "reversed" in element.attrib:
            self._step, first = -1, len(element.findall("li"))
        self._next = _integer(element.get("start"), first)

    def count(self, item: Element) -> int:
        number = _integer(item.get("value"), self._next)
        self._next = number + self._step
        return number


class _Grid:
    """The column of each cell in a table, given the cells that reach down from the rows above."""

    def __init__(self) -> None:
        self._row = self._column = self._free = 0
        self._taken_until: dict[int, int] = {}  # a row, by column

    def next_row(self) -> None:
        self._row += 1
        self._column = self._free = 0

    def place(self, attributes: dict[str, str]) -> int:
        """How many borders lie between this cell and the one before it, or the start of the row."""
        previous, self._column = self._column, self._free
        while self._taken_until.get(self._column, 0) > self._row:
            self._column += 1
        width = max(_integer(attributes.get("colspan"), 1), 1)
        self._free = self._column + min(width, _MOST_COLUMNS)
        height = _integer(attributes.get("rowspan"), 1) or _MOST_ROWS
        if height > 1:
            columns = range(self._column, min(self._free, _MOST_COLUMNS))
            self._taken_until |= dict.fromkeys(columns, self._row + min(height, _MOST_ROWS))
        return self._column - previous


class _Page:
    """Writes a page's text to a draft. White space and cell borders are owed until text follows, so none is doubled."""

    def __init__(self, draft: ContentBuilder, label: str, sheets: css.Sheets) -> None:
        self.started = False
        self.last: Run = ("", Style.PLAIN)
        self._draft, self._label = draft, label
        self._gap = ""  # owed before the next text
        self._cells = 0  # begun in this row; while there are any, the row stays on one line
        self._bars = 0  # borders of cells, owed before the next text
        self._grid = _Grid()  # of the innermost table
        self._list = _List(Element("ul"))  # the innermost
        self._marker = ""  # an item's number, owed before the next text
        self._sheets = sheets
        self._at_box = self._at_tag = False  # what lies between the last text and the next

    def element(self, element: Element, outer: css.ComputedStyle) -> None:
        tag = element.tag
        look = self._sheets.look(element, outer, inline=tag not in _NOT_INLINE)
        outer_grid, outer_list = self._grid, self._list
        if not look.removed:
            self._edge(tag, look)
            self._begin(element, look)
        if mathml.tag_of(element) == "math":
            self._text(f" {mathml.text_of(element)} ", element, look)
        elif tag not in _UNSEEN:
            for node in element:
                if node.tag is tree.TEXT:
                    self._text(node.text or "", node, look)
                else:
                    self.element(node, look)
        self._list = outer_list
        if tag == "table":
            self._grid = outer_grid
        if not look.removed:
            self._edge(tag, look)
            if tag == "li":
                self._marker = ""

    def _begin(self, element: Element, look: css.ComputedStyle) -> None:
        match element.tag:
            case "td" | "th":
                self._bars += self._grid.place(element.attrib)
                self._cells += 1
            case "img":
                self._text(f" {' '.join(element.get('alt', '').split())} ", element, look)
            case "ol" | "ul" | "menu":
                self._list = _List(element)
            case "li":
                number = self._list.count(element)
                if first := look.first_numeral:
                    self._marker += f"{numeral(number, first, self._draft.miss, repeats=False)}. "
            case "table" | "tbody" | "tfoot":  # no cell reaches into the next group of rows
                self._grid = _Grid()
            case "tr":
                self._grid.next_row()

    def _text(self, data: str, node: Element, look: css.ComputedStyle) -> None:
        if look.removed or look.invisible or look.sizeless:
            if data.strip():
                self._draft.miss("text that the page hides was left out")
            if not look.removed:  # it still takes up room
                self._at_box = True
            return
        if data.isspace() and not look.preformatted:
            self._owe(" ")
            return
        if look.font and symbols.is_a_symbol_font(look.font):
            data = symbols.drawn(data, look.font, lambda notice: self._draft.miss(f"{notice}; {THE_REST}"))
        first_line = int(node.attrib[tree.LINE])
        for number, line in enumerate(data.replace("\xad", "").split("\n"), first_line):
            if number > first_line:
                self._owe("\n" if look.preformatted else " ")
            if look.preformatted and line.strip():
                self._put(line, number, look.style)
                continue
            if line[:1].isspace():
                self._owe(" ")
            self._put(" ".join(line.split()), number, look.style)
            if line[-1:].isspace():
                self._owe(" ")

    def _edge(self, tag: str, look: css.ComputedStyle) -> None:
        self._at_tag = True
        self._at_box = self._at_box or look.boxed
        if tag in ("tr", "table"):
            self._cells = self._bars = 0
        if gap := _BREAKS.get(tag):
            self._owe(" " if self._cells else gap)

    def _owe(self, gap: str) -> None:
        if _GAPS[gap] > _GAPS[self._gap]:
            self._gap = gap

    def _put(self, text: str, line: int, style: Style) -> None:
        if not text:
            return
        gap, bars = self._gap, " | " * self._bars
        if bars:  # which bring their own spaces
            gap = gap.strip(" ")
        elif not gap and style == self.last[1] and self.last[0][-1:].isdigit() and text[0].isdigit():
            gap = self._between_digits()
        closing, opening = signs(self.last, (text, style), gap + bars)
        if self.started:
            self._draft.extend(closing + gap)
        self._draft.add(bars + self._marker + opening + text, self._label or f"line {line}", end="")
        self.last = (text, style)
        self.started, self._gap, self._bars, self._marker = True, "", 0, ""
        self._at_box = self._at_tag = False

    def _between_digits(self) -> str:
        if self._at_box:
            return " "
        if self._at_tag and not self._sheets.complete:
            self._draft.miss("digits that were read as one number may be set apart by a style sheet that was not read")
        return ""
