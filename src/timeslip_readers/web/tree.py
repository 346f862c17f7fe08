"""A web page's elements as a tree, with the line of the source on which each piece of text begins."""

from html.parser import HTMLParser
from typing import Any
from xml.etree.ElementTree import Comment, Element, SubElement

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
LINE = "source line"  # an attribute that each node is given, and that no page can write
TEXT: Any = Comment  # the tag of a piece of text, since selectors pass over comments
_MOST_DEPTH = 200  # tags that are never closed would otherwise nest without end


def parse(source: str) -> Element:
    """Each piece of text is a node of its own."""
    parser = _Parser()
    parser.feed(source)
    parser.close()
    return parser.root


def equation(markup: str) -> str:
    """The text of a `math` element, which may have any prefix."""
    return mathml.text_of(parse(markup)[0]).strip()


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.root = Element("document")
        self._open = [self.root]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        attributes[LINE] = str(self.getpos()[0])
        if tag in _IMPLIED:
            self._end_implied(*_IMPLIED[tag])
        del self._open[_MOST_DEPTH:]
        self._open.append(SubElement(self._open[-1], tag, attributes))
        if tag in _EMPTY:
            self._open.pop()

    def handle_endtag(self, tag: str) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag == tag:
                del self._open[depth:]
                return
            if self._open[depth].tag == "table":  # a stray end tag does not reach out of a table
                break
        if tag == "p":  # which a browser takes for an empty paragraph
            self.handle_startendtag(tag, [])

    def handle_data(self, data: str) -> None:
        element = self._open[-1]
        if element.tag == "style":
            element.text = (element.text or "") + data
        else:
            element.text = element.text or data  # so that a rule for empty elements passes it over
            SubElement(element, TEXT, {LINE: str(self.getpos()[0])}).text = data

    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self.handle_data(data.removeprefix("CDATA["))

    def _end_implied(self, ended: tuple[str, ...], bounds: tuple[str, ...]) -> None:
        for depth in range(len(self._open) - 1, 0, -1):
            if self._open[depth].tag in (*bounds, "annotation-xml"):  # which holds a page within an equation
                return
            if self._open[depth].tag in ended:
                del self._open[depth:]
