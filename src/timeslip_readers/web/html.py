"""A web page as a reader sees it, with the line of the source that each part came from."""

import re
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element

import cssselect2

from timeslip_readers import symbols
from timeslip_readers.content import Content, ContentBuilder, Omissions
from timeslip_readers.numbering import numeral
from timeslip_readers.styles import Run, Style, signs
from timeslip_readers.web import css, tree

_UNSEEN = ("script", "style", "template")
_BREAKS = (
    dict.fromkeys(["br", "dd", "div", "dt", "label", "li", "option", "summary", "text", "tr"], "\n")
    | dict.fromkeys(["h1", "h2", "h3", "h4", "h5", "h6", "hr", "p", "pre", "title", "blockquote", "address"], "\n\n")
    | dict.fromkeys(["article", "aside", "footer", "header", "main", "nav", "section", "figure", "figcaption"], "\n\n")
    | dict.fromkeys(["caption", "dl", "ol", "table", "ul"], "\n\n")
)
_GAPS = ("", " ", "\n", "\n\n")  # where two meet, the later in this list stands for both
_SPACE = re.compile(r"\s+")
_LISTS = ("ol", "ul", "menu")
_CELLS = ("td", "th")
_FIRST_NUMERALS = {"decimal": "1", "lower-roman": "i", "upper-roman": "I"}
_FIRST_NUMERALS |= {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}
_MOST_COLUMNS, _MOST_ROWS = 1_000, 65_534  # that a cell may span, by the HTML standard


def read(source: str) -> Content:
    draft = ContentBuilder()
    write(source, draft)
    return draft.finish()


def write(
    source: str, draft: ContentBuilder, label: str = "", fetch: Callable[[str], str | None] = lambda _: None
) -> bool:
    """Whether the page shows any text. With a `label`, all of it has that place. `fetch` gives a linked style sheet."""
    root, events = tree.parse(source)
    page = _Page(draft, label, root, _sheets(root, fetch))
    for event in events:
        match event:
            case tree.TextNode(data, line):
                page.text(data, line)
            case tree.End(element):
                page.end(element.tag)
            case _:
                page.start(event)
    if page.started:
        draft.extend(signs(page.last, ("", Style.PLAIN))[0] + "\n\n")
    return page.started


def _sheets(root: Element, fetch: Callable[[str], str | None]) -> css.Sheets:
    sheets = css.Sheets(fetch)
    for element in root.iter():
        if element.tag not in ("style", "link") or not css.is_for_screen(element.get("media", "")):
            continue
        if element.tag == "style":
            sheets.add((element.text or "").replace("<![CDATA[", "").replace("]]>", ""))
        elif element.get("rel", "").lower().split() == ["stylesheet"]:
            sheets.link(element.get("href", ""))
    return sheets


def _integer(value: str | None, default: int) -> int:
    digits = re.match(r"\s*(-?[0-9]{1,9})", value or "")
    return int(digits[1]) if digits else default


def _marker(number: int, numbering: str) -> str:
    """What stands before an item of a list. Bullets say nothing, and are left out."""
    if numbering not in _FIRST_NUMERALS:
        return ""
    return f"{numeral(number, _FIRST_NUMERALS[numbering], Omissions(), repeats=False)}. "


class _List:
    """The numbers of a list's items."""

    def __init__(self, element: Element) -> None:
        self._step, first = 1, 1
        if "reversed" in element.attrib:
            self._step, first = -1, len(element.findall("li"))
        self._next = _integer(element.get("start"), first)

    def number(self, item: Element) -> int:
        number = _integer(item.get("value"), self._next)
        self._next = number + self._step
        return number


def _span(value: str | None, most: int) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", value or "")
    if not digits:
        return 1
    return min(int(digits[1]), most)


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
        self._free = self._column + (_span(attributes.get("colspan"), _MOST_COLUMNS) or 1)
        if (rows := _span(attributes.get("rowspan"), _MOST_ROWS) or _MOST_ROWS) > 1:
            columns = range(self._column, min(self._free, _MOST_COLUMNS))
            self._taken_until |= dict.fromkeys(columns, self._row + rows)
        return self._column - previous


class _Page:
    """Writes a page's text to a draft. White space and cell borders are owed until text follows, so none is doubled."""

    def __init__(self, draft: ContentBuilder, label: str, root: Element, sheets: css.Sheets) -> None:
        self.started = False
        self.last: Run = ("", Style.PLAIN)
        self._draft, self._label = draft, label
        self._unseen = self._preformatted = 0
        self._gap = ""  # owed before the next text
        self._cells = 0  # begun in this row; while there are any, the row stays on one line
        self._bars = 0  # borders of cells, owed before the next text
        self._grids = [_Grid()]  # one more for each open table
        self._lists = [_List(Element("ul"))]  # one more for each open list
        self._marker = ""  # an item's number, owed before the next text
        self._looks = [css.ComputedStyle()]  # one more for each open element
        self._sheets = sheets
        self._elements: Any = cssselect2.ElementWrapper.from_html_root(root).iter_subtree()
        next(self._elements)  # the root, which has no tag in the source
        self._at_box = self._at_tag = False  # what lies between the last text and the next

    def start(self, element: Element) -> None:
        tag = element.tag
        is_inline = tag not in _BREAKS and tag not in (*_CELLS, "img", "thead", "tbody", "tfoot")
        look = self._sheets.look(next(self._elements), self._looks[-1], inline=is_inline)
        self._looks.append(look)
        if tag in _UNSEEN:
            self._unseen += 1
        if look.removed:
            return
        self._edge(tag, look)
        if tag == "pre":
            self._preformatted += 1
        elif tag in _CELLS:
            self._bars += self._grids[-1].place(element.attrib)
            self._cells += 1
        elif tag == "img":
            self.text(f" {' '.join(element.get('alt', '').split())} ", int(element.get(tree.LINE, 1)))
        elif tag in _LISTS:
            self._lists.append(_List(element))
        elif tag == "li":
            self._marker += _marker(self._lists[-1].number(element), look.numbering)
        elif tag == "table":
            self._grids.append(_Grid())
        elif tag == "tr":
            self._grids[-1].next_row()
        elif tag in ("tbody", "tfoot"):  # no cell reaches into the next group of rows
            self._grids[-1] = _Grid()

    def end(self, tag: str) -> None:
        look = self._looks.pop()
        if tag in _UNSEEN:
            self._unseen -= 1
        if look.removed:
            return
        self._edge(tag, look)
        if tag == "pre":
            self._preformatted -= 1
        elif tag == "table":
            self._grids.pop()
        elif tag in _LISTS:
            self._lists.pop()
        elif tag == "li":
            self._marker = ""

    def text(self, data: str, first_line: int) -> None:
        if self._unseen:
            return
        look = self._looks[-1]
        if look.hidden:
            if data.strip():
                self._draft.miss("text that the page hides was left out")
            if not look.removed:  # it still takes up room
                self._at_box = True
            return
        if symbols.is_a_symbol_font(look.font):
            omissions = Omissions()
            data = symbols.drawn(data, look.font, omissions)
            self._draft.miss(omissions.summary())
        for number, line in enumerate(data.replace("\xad", "").split("\n"), first_line):
            if number > first_line:
                self._owe("\n" if self._preformatted else " ")
            if self._preformatted and line.strip():
                self._put(line, number)
                continue
            if line[:1].isspace():
                self._owe(" ")
            self._put(_SPACE.sub(" ", line).strip(), number)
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
        self._gap = max(self._gap, gap, key=_GAPS.index)

    def _put(self, text: str, line: int) -> None:
        if not text:
            return
        style = self._looks[-1].style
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
