"""A web page's elements as a tree, with the line of the source on which each piece of text begins."""

from dataclasses import dataclass
from html import escape
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, SubElement

from timeslip_readers.web import mathml

_EMPTY = ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr")
_ENDS_A_PARAGRAPH = (
    *("address", "article", "aside", "blockquote", "div", "dl", "figure", "footer", "form", "header", "hr", "main"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "nav", "ol", "p", "pre", "section", "table", "ul"),
)
# End tags may be left out. For a start tag: the open elements that it ends, and those that it does not look past.
_IMPLIED: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(_ENDS_A_PARAGRAPH, (("p",), ("table", "button"))),
    **dict.fromkeys(["td", "th"], (("td", "th", "caption"), ("table",))),
    **dict.fromkeys(["tbody", "tfoot"], (("thead", "tbody", "tr", "td", "th", "caption"), ("table",))),
    **dict.fromkeys(["dd", "dt"], (("dd", "dt"), ("dl", "table"))),
    "tr": (("tr", "td", "th", "caption"), ("table",)),
    "li": (("li",), ("ol", "ul", "menu", "table")),
    "option": (("option",), ("select",)),
    "body": (("head",), ()),
}
LINE = "source line"  # an attribute that each element is given, and that no page can write
_MOST_DEPTH = 200  # tags that are never closed would otherwise nest without end


@dataclass(frozen=True)
class TextNode:
    data: str
    line: int


@dataclass(frozen=True)
class End:
    element: Element


def parse(source: str) -> tuple[Element, list[Element | TextNode | End]]:
    """The root, and in the order of the source each element's start, its text and its end. An equation is text."""
    parser = _Parser()
    parser.feed(source)
    parser.close()
    parser.end_from(1)
    return parser.root, parser.events


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.root = Element("document")
        self.events: list[Element | TextNode | End] = []
        self._open = [self.root]
        self._equation: list[str] = []  # the markup so far, while a `math` element is open

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._equation:
            self._equation.append(self.get_starttag_text() or "")
            return
        if tag in _IMPLIED:
            self._end_implied(*_IMPLIED[tag])
        self.end_from(_MOST_DEPTH)
        element = SubElement(self._open[-1], tag, {name: value or "" for name, value in attrs})
        element.set(LINE, str(self.getpos()[0]))
        self._open.append(element)
        self.events.append(element)
        if tag in _EMPTY:
            self.end_from(len(self._open) - 1)
        elif tag.rpartition(":")[2] == "math":
            self._equation = ["<math>"]

    def handle_endtag(self, tag: str) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag == tag:
                self.end_from(depth)
                return
            if self._open[depth].tag == "table":  # a stray end tag does not reach out of a table
                break
        if self._equation:
            self._equation.append(f"</{tag}>")
        elif tag == "p":  # which a browser takes for an empty paragraph
            self.handle_startendtag(tag, [])

    def handle_data(self, data: str) -> None:
        element = self._open[-1]
        if self._equation:
            self._equation.append(escape(data))
        elif element.tag == "style":
            element.text = (element.text or "") + data
        else:
            element.text = element.text or data  # so that a rule for empty elements passes it over
            self.events.append(TextNode(data, self.getpos()[0]))

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def end_from(self, depth: int) -> None:
        if self._equation:
            text = mathml.text_of("".join(self._equation)) or self._open[-1].get("alttext", "")
            self.events.append(TextNode(f" {text} ", self.getpos()[0]))
            self._equation = []
        while len(self._open) > depth:
            self.events.append(End(self._open.pop()))

    def _end_implied(self, ended: tuple[str, ...], bounds: tuple[str, ...]) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag in bounds:
                return
            if self._open[depth].tag in ended:
                self.end_from(depth)
