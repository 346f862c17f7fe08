"""What a page's style sheets do to the meaning of its text: raise, lower, strike, hide or number it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import cssselect2
import tinycss2

from timeslip_readers.styles import Style

_PROPERTIES = {
    *("display", "visibility", "opacity", "font-size", "position", "top", "bottom", "vertical-align"),
    *("text-decoration", "font-variant-position", "list-style", "counter-increment"),
    *("float", "font", "font-family"),
}
_SHORTHANDS = {"text-decoration-line": "text-decoration", "list-style-type": "list-style"}
_TAG_STYLES = dict.fromkeys(["del", "s", "strike"], Style.STRUCK) | {"sup": Style.RAISED, "sub": Style.LOWERED}
_OWN_LOOK = {*_TAG_STYLES, "button", "font", "menu", "ol", "pre", "ul"}
_WIDE_SCREEN = re.compile(r"(only )?(all|screen|)( ?(and )?\(min-width[^)]*\))*")
_FIRST_NUMERALS = {"decimal": "1", "lower-roman": "i", "upper-roman": "I"}
_FIRST_NUMERALS |= {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}
_LIST_STYLE = re.compile("|".join(["none|disc|circle|square", *_FIRST_NUMERALS]))
_MOST_DEPTH = 8  # of rules and sheets inside one another

Declaration = tuple[str, str, bool]  # a property, its value, and whether it is marked as important


@dataclass(frozen=True)
class ComputedStyle:
    style: Style = Style.PLAIN
    removed: bool = False  # with all that is inside it
    invisible: bool = False  # which something inside it may undo, as it may the next
    sizeless: bool = False
    boxed: bool = False  # set off from the text around it
    first_numeral: str = ""  # of its list; bullets say nothing, and have none
    font: str = ""
    spreads: bool = False  # it sets each of its children off
    preformatted: bool = False


class _Wrapper(cssselect2.ElementWrapper):  # type: ignore[misc]
    @property
    def previous_siblings(self) -> Iterator[Any]:  # the library's own recurses, once for each
        sibling = self
        while (sibling := sibling.previous) is not None:
            yield sibling


class Sheets:
    """The rules of one page. `fetch` gives the text of a linked sheet, or None where it is not at hand."""

    def __init__(self, root: Element, fetch: Callable[[str], str | None]) -> None:
        self.complete = True  # whether every sheet was at hand and understood
        self._fetch = fetch
        self._linked: set[str] = set()
        self._matcher = cssselect2.Matcher()
        self._subjects: set[str] = set()  # for each rule, an id, a class or a tag that it needs, or else `*`
        for element in root.iter():
            if element.tag not in ("style", "link") or not _is_for_screen(element.get("media", "")):
                continue
            if element.tag == "style":
                self._add((element.text or "").replace("<![CDATA[", "").replace("]]>", ""))
            elif element.get("rel", "").lower().split() == ["stylesheet"]:
                self._link(element.get("href", ""))
        wrappers = _Wrapper.from_html_root(root).iter_subtree() if self._subjects else ()
        self._wrappers = {wrapper.etree_element: wrapper for wrapper in wrappers}

    def _link(self, address: str, depth: int = 0) -> None:
        if address in self._linked:
            return
        self._linked.add(address)
        source = self._fetch(address)
        if source is None:
            self.complete = False
        else:
            self._add(source, address, depth)

    def _add(self, source: Any, address: str = "", depth: int = 0) -> None:
        if depth > _MOST_DEPTH:
            self.complete = False
            return
        for rule in tinycss2.parse_stylesheet(source, skip_comments=True, skip_whitespace=True):
            if rule.type == "qualified-rule":
                self._add_rule(rule)
            elif rule.type == "at-rule":
                self._add_at_rule(rule, address, depth + 1)

    def _add_rule(self, rule: Any) -> None:
        if declarations := _declarations(rule.content):
            try:
                for selector in cssselect2.compile_selector_list(rule.prelude):
                    if not selector.pseudo_element:
                        self._matcher.add_selector(selector, declarations)
                        subject = selector.id or selector.class_name or selector.lower_local_name or "*"
                        self._subjects.update([subject, *subject.split()])
            except cssselect2.SelectorError:
                self.complete = False

    def _add_at_rule(self, rule: Any, address: str, depth: int) -> None:
        kind, prelude = rule.lower_at_keyword, tinycss2.serialize(rule.prelude)
        if kind == "import" and (name := re.match(r"""\s*(?:url\()?["']?([^"')]+)""", prelude)):
            folder = address[: address.rfind("/") + 1]
            self._link(folder + name[1], depth)
        elif rule.content and (kind in ("layer", "supports") or (kind == "media" and _is_for_screen(prelude))):
            self._add(rule.content, address, depth)

    def look(self, element: Element, outer: ComputedStyle, *, inline: bool) -> ComputedStyle:
        """The look of an element inside one that has the `outer` one."""
        tag, attributes = element.tag, element.attrib
        if tag in ("html", "body"):  # hidden only until a script has run
            return outer
        values = self._values(element)
        if not (values or tag in _OWN_LOOK or "hidden" in attributes or "type" in attributes or outer.boxed):
            return outer  # as most elements do, so this is kept quick
        display = values.get("display", "none" if "hidden" in attributes else "")
        style = outer.style | _TAG_STYLES.get(tag, Style.PLAIN)
        if "line-through" in values.get("text-decoration", ""):
            style |= Style.STRUCK
        if inline and tag not in ("sup", "sub"):
            style |= _height(values)
        invisible, sizeless = outer.invisible, outer.sizeless
        if "visibility" in values:
            invisible = values["visibility"] in ("hidden", "collapse")
        if size := values.get("font-size") or values.get("font"):
            sizeless = _amount(size) == 0
        is_clear = inline and _amount(values.get("opacity", "")) == 0
        families = values.get("font-family") or (tag == "font" and attributes.get("face")) or outer.font
        return ComputedStyle(
            style,
            removed=outer.removed or display == "none" or is_clear,
            invisible=invisible,
            sizeless=sizeless,
            boxed=outer.spreads or tag == "button" or _is_a_box(values),
            first_numeral=_first_numeral(tag, attributes.get("type", ""), values, outer),
            font=families.partition(",")[0].strip(" '\""),
            spreads=display.endswith(("flex", "grid")),
            preformatted=outer.preformatted or tag == "pre",
        )

    def _values(self, element: Element) -> dict[str, str]:
        declarations: list[Declaration] = []
        if not self._subjects.isdisjoint(["*", element.tag, element.get("id"), *element.get("class", "").split()]):
            for *_, declared in self._matcher.match(self._wrappers[element]):  # the weakest first
                declarations += declared
        if own := element.get("style"):
            declarations += _declarations(own)
        declarations.sort(key=lambda declaration: declaration[2])  # the important ones last, so that they win
        return {name: value for name, value, _ in declarations}


def _is_for_screen(media: str) -> bool:
    return any(_WIDE_SCREEN.fullmatch(" ".join(query.split())) for query in media.lower().split(","))


def _declarations(source: Any) -> list[Declaration]:
    found = []
    for entry in tinycss2.parse_blocks_contents(source):
        if entry.type != "declaration":
            continue
        name = _SHORTHANDS.get(entry.lower_name, entry.lower_name)
        if name in _PROPERTIES:
            value = tinycss2.serialize(token for token in entry.value if token.type != "comment")
            found.append((name, value.strip().lower(), entry.important))
    return found


def _amount(value: str) -> float | None:
    number = re.match(r"[-+]?\d*\.?\d+", value)
    return float(number[0]) if number else None


def _is_a_box(values: dict[str, str]) -> bool:
    if values.get("display", "inline") not in ("inline", "none"):
        return True
    return values.get("position") in ("absolute", "fixed") or values.get("float", "none") != "none"


def _height(values: dict[str, str]) -> Style:
    align = values.get("font-variant-position") or values.get("vertical-align", "")
    rise = _amount(align) or 0
    if values.get("position") == "relative":
        rise += _amount(values.get("bottom", "")) or -(_amount(values.get("top", "")) or 0)
    is_resized = "font-size" in values  # text of the usual size is moved only to line it up
    if align == "super" or (is_resized and align in ("top", "text-top")) or rise > 0:
        return Style.RAISED
    if align == "sub" or (is_resized and align in ("bottom", "text-bottom")) or rise < 0:
        return Style.LOWERED
    return Style.PLAIN


def _first_numeral(tag: str, type_attribute: str, values: dict[str, str], outer: ComputedStyle) -> str:
    if tag == "li" and "counter-increment" in values:  # the sheet draws the numbers itself
        return "1"
    if named := _LIST_STYLE.search(values.get("list-style", "")):
        return _FIRST_NUMERALS.get(named[0], "")
    if tag in ("ol", "li") and type_attribute in _FIRST_NUMERALS.values():
        return type_attribute
    return {"ol": "1", "ul": "", "menu": ""}.get(tag, outer.first_numeral)
