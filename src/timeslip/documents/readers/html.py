"""A web page as a reader sees it, with the line of the source that each part came from."""

import re
from html.parser import HTMLParser

from timeslip.documents.content import Content, Draft
from timeslip.documents.readers.styles import Run, Style, signs

_UNSEEN = ("script", "style", "template")
_BREAKS = (
    dict.fromkeys(["br", "dd", "div", "dt", "label", "li", "option", "summary", "text", "tr"], "\n")
    | dict.fromkeys(["h1", "h2", "h3", "h4", "h5", "h6", "hr", "p", "pre", "title", "blockquote", "address"], "\n\n")
    | dict.fromkeys(["article", "aside", "footer", "header", "main", "nav", "section", "figure", "figcaption"], "\n\n")
    | dict.fromkeys(["caption", "dl", "ol", "table", "ul"], "\n\n")
)
_GAPS = ("", " ", "\n", "\n\n")  # where two meet, the later in this list stands for both
_SPACE = re.compile(r"\s+")
_TAG_STYLES = dict.fromkeys(["del", "s", "strike"], Style.STRUCK) | {"sup": Style.RAISED, "sub": Style.LOWERED}
_CSS_STYLES = {
    re.compile(r"text-decoration[^;]*line-through", re.I): Style.STRUCK,
    re.compile(r"vertical-align\s*:\s*super", re.I): Style.RAISED,
    re.compile(r"vertical-align\s*:\s*sub", re.I): Style.LOWERED,
}
_INLINE = (*_TAG_STYLES, "a", "b", "em", "font", "i", "small", "span", "strong")  # whose end tags cannot be left out
_MOST_COLUMNS, _MOST_ROWS = 1_000, 65_534  # that a cell may span, by the HTML standard


def read(source: str) -> Content:
    draft = Draft()
    write(source, draft)
    return draft.finish()


def write(source: str, draft: Draft, label: str = "") -> bool:
    """Whether the page shows any text. With a `label`, all of it has that place."""
    page = _Page(draft, label)
    page.feed(source)
    page.close()
    if page.started:
        draft.extend(signs(page.last, ("", Style.PLAIN))[0] + "\n\n")
    return page.started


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

    def place(self, attributes: dict[str, str | None]) -> int:
        """How many borders lie between this cell and the one before it, or the start of the row."""
        previous, self._column = self._column, self._free
        while self._taken_until.get(self._column, 0) > self._row:
            self._column += 1
        self._free = self._column + (_span(attributes.get("colspan"), _MOST_COLUMNS) or 1)
        if (rows := _span(attributes.get("rowspan"), _MOST_ROWS) or _MOST_ROWS) > 1:
            columns = range(self._column, min(self._free, _MOST_COLUMNS))
            self._taken_until |= dict.fromkeys(columns, self._row + rows)
        return self._column - previous


class _Page(HTMLParser):
    """Writes a page's text to a draft. White space and cell borders are owed until text follows, so none is doubled."""

    def __init__(self, draft: Draft, label: str) -> None:
        super().__init__()
        self.started = False
        self.last: Run = ("", Style.PLAIN)
        self._draft, self._label = draft, label
        self._unseen = self._preformatted = 0
        self._gap = ""  # owed before the next text
        self._cells = 0  # begun in this row; while there are any, the row stays on one line
        self._bars = 0  # borders of cells, owed before the next text
        self._grids = [_Grid()]  # one more for each open table
        self._open: list[tuple[str, Style]] = []  # inline tags, each with the style of the text inside it

    @property
    def _style(self) -> Style:
        return self._open[-1][1] if self._open else Style.PLAIN

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN:
            self._unseen += 1
        elif tag == "pre":
            self._preformatted += 1
        if tag in ("td", "th"):
            self._bars += self._grids[-1].place(dict(attrs))
            self._cells += 1
        elif tag == "img":
            self.handle_data(f" {dict(attrs).get('alt') or ''} ")
        elif tag in _INLINE:
            style, css = self._style | _TAG_STYLES.get(tag, Style.PLAIN), dict(attrs).get("style") or ""
            for pattern, meaning in _CSS_STYLES.items():
                if pattern.search(css):
                    style |= meaning
            self._open.append((tag, style))
        else:
            self._break(tag)
        if tag == "table":
            self._grids.append(_Grid())
        elif tag == "tr":
            self._grids[-1].next_row()
        elif tag in ("tbody", "tfoot"):  # no cell reaches into the next group of rows
            self._grids[-1] = _Grid()

    def handle_endtag(self, tag: str) -> None:
        if tag in _UNSEEN and self._unseen:
            self._unseen -= 1
        elif tag == "pre" and self._preformatted:
            self._preformatted -= 1
        elif tag == "table" and len(self._grids) > 1:
            self._grids.pop()
        if tag in _INLINE:
            while self._open and self._open.pop()[0] != tag:  # it also ends any left open inside it
                pass
        elif tag not in ("td", "th"):
            self._break(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        for number, line in enumerate(data.replace("\xad", "").split("\n"), self.getpos()[0]):
            if number > self.getpos()[0]:
                self._owe("\n" if self._preformatted else " ")
            if self._preformatted and line.strip():
                self._put(line, number)
                continue
            if line[:1].isspace():
                self._owe(" ")
            self._put(_SPACE.sub(" ", line).strip(), number)
            if line[-1:].isspace():
                self._owe(" ")

    def _break(self, tag: str) -> None:
        if tag in ("tr", "table"):
            self._cells = self._bars = 0
        if gap := _BREAKS.get(tag):
            self._owe(" " if self._cells else gap)

    def _owe(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=_GAPS.index)

    def _put(self, text: str, line: int) -> None:
        if not text:
            return
        gap, bars = self._gap, " | " * self._bars
        if bars:  # which bring their own spaces
            gap = gap.strip(" ")
        closing, opening = signs(self.last, (text, self._style), gap + bars)
        if self.started:
            self._draft.extend(closing + gap)
        self._draft.add(bars + opening + text, self._label or f"line {line}", end="")
        self.last = (text, self._style)
        self.started, self._gap, self._bars = True, "", 0
