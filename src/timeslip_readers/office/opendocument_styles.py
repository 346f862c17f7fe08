"""The styles of an OpenDocument text, and the list numbers that they define."""

import re
from typing import Any

from timeslip_readers import numbering
from timeslip_readers.content import Omissions
from timeslip_readers.office.elements import attributes, find, find_all, name_of
from timeslip_readers.styles import Style

Settings = dict[str, str]
_DEEPEST_LIST = 10


class OpenDocumentStyles:
    """The shared styles, and the automatic ones of one file: the body and the headers each have their own."""

    def __init__(self, shared: Any, own: Any) -> None:
        self._styles = {}
        self._lists = {}
        self._fonts = {}
        for face in find_all(shared, "font-face-decls/*") + find_all(own, "font-face-decls/*"):
            given = attributes(face)
            self._fonts[given.get("name")] = given.get("font-family", "")
        for style in find_all(shared, "styles/*") + find_all(own, "automatic-styles/*"):
            given = attributes(style)
            if name_of(style) == "style":
                self._styles[given.get("family"), given.get("name")] = style
            elif name_of(style) == "list-style":
                self._lists[given.get("name")] = style
        self.outline = find(shared, "styles/outline-style")

    def settings(self, family: str, element: Any) -> Settings:
        """Those that an element's style gives to its text."""
        settings: Settings = {}
        for style in reversed(self._lineage(family, element)):
            given = attributes(find(style, "text-properties"))
            settings.update(given)
            if "font-name" in given:
                settings["font-family"] = self._fonts.get(given["font-name"]) or given["font-name"]
        return settings

    def list_style_name(self, paragraph: Any) -> str | None:
        for style in self._lineage("paragraph", paragraph):
            if "list-style-name" in attributes(style):
                return attributes(style)["list-style-name"]
        return None

    def list_style(self, name: str | None) -> Any:
        return self._lists.get(name, self.outline if name == "Outline" else None)

    def _lineage(self, family: str, element: Any) -> list[Any]:
        styles: list[Any] = []
        style = self._styles.get((family, attributes(element).get("style-name")))
        while style is not None and style not in styles:
            styles.append(style)
            style = self._styles.get((family, attributes(style).get("parent-style-name")))
        return styles


def style_of(settings: Settings) -> Style:
    style = Style.PLAIN
    if settings.get("text-line-through-style", "none") != "none":
        style |= Style.STRUCK
    shift = settings.get("text-position", "0").strip().partition(" ")[0]
    if shift == "sub" or re.match(r"-[0.]*[1-9]", shift):
        style |= Style.LOWERED
    elif shift == "super" or re.match(r"[0.]*[1-9]", shift):
        style |= Style.RAISED
    return style


class OpenDocumentLists:
    """Counts list items and headings as they come."""

    def __init__(self, styles: OpenDocumentStyles, omissions: Omissions) -> None:
        self._styles = styles
        self._omissions = omissions
        self._headings: dict[int, int] = {}
        self._counts: dict[Any, dict[int, int]] = {}  # by outermost list
        self._by_id: dict[str, dict[int, int]] = {}
        self._latest_by_style: dict[Any, dict[int, int]] = {}

    def label(self, paragraph: Any) -> str:
        """Count a paragraph and give its number, or nothing if it has none."""
        parent = paragraph.getparent()
        if name_of(parent) == "list-item":
            if next(parent.iterchildren("{*}p", "{*}h", "{*}list")) is paragraph:
                return self._item(parent, paragraph)
        elif name_of(parent) == "numbered-paragraph":
            given = attributes(parent)
            counts = self._by_id.setdefault(given.get("list-id", ""), {})
            style = self._styles.list_style(given.get("style-name") or self._styles.list_style_name(paragraph))
            return self._count(counts, style, int(given.get("level", 1)), parent)
        elif name_of(paragraph) == "h" and name_of(parent) != "list-header":
            given = attributes(paragraph)
            if given.get("is-list-header") != "true" and self._styles.list_style_name(paragraph) != "":
                return self._count(self._headings, self._styles.outline, int(given.get("outline-level", 1)), paragraph)
        return ""

    def _item(self, item: Any, paragraph: Any) -> str:
        lists = []  # innermost first; a list in a note or a frame stands alone
        for ancestor in item.iterancestors():
            if name_of(ancestor) == "list":
                lists.append(ancestor)
            elif name_of(ancestor) not in ("list-item", "list-header"):
                break
        names = [attributes(item).get("style-override")]
        names += [attributes(element).get("style-name") for element in lists]
        style = self._styles.list_style(next(filter(None, names), self._styles.list_style_name(paragraph)))
        if lists[-1] not in self._counts:
            self._begin(lists[-1], style)
        return self._count(self._counts[lists[-1]], style, len(lists), item)

    def _begin(self, outermost: Any, style: Any) -> None:
        given = attributes(outermost)
        counts: dict[int, int] = {}
        if "continue-list" in given:
            counts = self._by_id.get(given["continue-list"], {})
        elif given.get("continue-numbering") == "true":
            counts = self._latest_by_style.get(style, {})
        self._counts[outermost] = self._latest_by_style[style] = counts
        if "id" in given:
            self._by_id[given["id"]] = counts

    def _count(self, counts: dict[int, int], style: Any, depth: int, item: Any) -> str:
        depth = min(depth, _DEEPEST_LIST)
        levels = {int(attributes(level).get("level", 1)): attributes(level) for level in find_all(style, "*")}
        level = levels.get(depth, {})
        for above in range(1, depth):
            counts.setdefault(above, int(levels.get(above, {}).get("start-value", 1)))
        numbering.advance(counts, depth, int(level.get("start-value", 1)))
        if "start-value" in attributes(item):
            counts[depth] = int(attributes(item)["start-value"])
        if "bullet-char" in level:
            return ""
        numbers = {shown: self._numeral(counts[shown], levels.get(shown, {})) for shown in range(1, depth + 1)}
        if "num-list-format" in level:
            return re.sub(r"%(\d+)%", lambda found: numbers.get(int(found[1]), ""), level["num-list-format"]).strip()
        last = list(numbers.values())[-int(level.get("display-levels", 1)) :]
        return (level.get("num-prefix", "") + ".".join(filter(None, last)) + level.get("num-suffix", "")).strip()

    def _numeral(self, number: int, level: Settings) -> str:
        first = level.get("num-format", "").partition(",")[0]
        return numbering.numeral(number, first, self._omissions, repeats=level.get("num-letter-sync") == "true")
