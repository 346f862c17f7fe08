"""OpenDocument text, as LibreOffice writes it."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

from timeslip_readers import content, numbering, symbols
from timeslip_readers.content import Content, ContentBuilder, Miss, Unreadable
from timeslip_readers.office.elements import attributes, find, find_all, name_of, parse
from timeslip_readers.styles import APART, Block, Run, Style, add_pages, joined, labelled, line_of, row_of, styled
from timeslip_readers.web import tree

# Deleted text, a saved copy of a list number, pronunciation aids, a picture's bytes, an index's design, and macros.
_UNSEEN = ("tracked-changes", "number", "ruby-text", "binary-data", "index-title-template", "script")
_CHARACTERS = {"tab": "\t", "line-break": "\n"}
_NOTES = {"footnote": "footnotes", "endnote": "endnotes"}
_OBJECTS = ("object", "object-ole")
_MOST_REPEATS = 1024  # of a space, or of an empty cell
_DEEPEST_LIST = 10

_Settings = dict[str, str]


def read(archive: ZipFile) -> Content:
    if find(_member(archive, "META-INF/manifest.xml"), "file-entry/encryption-data") is not None:
        raise Unreadable("encrypted: it needs a password")
    body, shared = parse(archive.read("content.xml")), _member(archive, "styles.xml")
    draft = ContentBuilder()
    text = _Text(archive, _Styles(shared, body), draft.miss)
    add_pages(draft, list(text.blocks(find(body, "body/text"))))
    margins = _Text(archive, _Styles(shared, shared), draft.miss)
    for area in find_all(shared, "master-styles/master-page/*"):
        kind = name_of(area).partition("-")[0]
        if kind in ("header", "footer") and attributes(area).get("display") != "false":
            draft.add(joined(margins.blocks(area)), kind)
    for kind, aside in text.asides + margins.asides:
        draft.add(aside, kind)
    return draft.finish(content.THE_REST)


def _member(archive: ZipFile, name: str) -> Any:
    if name not in archive.namelist():
        return None
    return parse(archive.read(name))


class _Styles:
    """The shared styles, and the automatic ones of one file: the body and the headers each have their own."""

    def __init__(self, shared: Any, own: Any) -> None:
        self._styles = {}
        self._fonts = {}
        for face in find_all(shared, "font-face-decls/*") + find_all(own, "font-face-decls/*"):
            given = attributes(face)
            self._fonts[given.get("name")] = given.get("font-family", "")
        for style in find_all(shared, "styles/*") + find_all(own, "automatic-styles/*"):
            given = attributes(style)
            if name_of(style) in ("style", "list-style"):
                self._styles[given.get("family", "list"), given.get("name")] = style
        self.outline = find(shared, "styles/outline-style")

    def settings(self, family: str, element: Any) -> _Settings:
        """Those that an element's style gives to its text."""
        settings: _Settings = {}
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
        return self._styles.get(("list", name), self.outline if name == "Outline" else None)

    def _lineage(self, family: str, element: Any) -> list[Any]:
        styles: list[Any] = []
        style = self._styles.get((family, attributes(element).get("style-name")))
        while style is not None and style not in styles:
            styles.append(style)
            style = self._styles.get((family, attributes(style).get("parent-style-name")))
        return styles


def _style_of(settings: _Settings) -> Style:
    position = settings.get("text-position", "0").strip().partition(" ")[0]
    percent = re.match(r"-?\d*\.?\d+", position)
    rise = float(percent[0]) if percent else {"super": 1, "sub": -1}.get(position, 0)
    return styled(rise, struck=settings.get("text-line-through-style", "none") != "none")


class _Lists:
    """Counts list items and headings as they come."""

    def __init__(self, styles: _Styles, miss: Miss) -> None:
        self._styles = styles
        self._miss = miss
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

    def _numeral(self, number: int, level: _Settings) -> str:
        first = level.get("num-format", "").partition(",")[0]
        return numbering.numeral(number, first, self._miss, repeats=level.get("num-letter-sync") == "true")


class _Text:
    def __init__(self, archive: ZipFile, styles: _Styles, miss: Miss) -> None:
        self._archive = archive
        self._styles = styles
        self._miss = miss
        self._lists = _Lists(styles, miss)
        self._repeated = 0
        self.asides: list[tuple[str, str]] = []  # the notes and comments met so far, each behind its kind

    def blocks(self, element: Any) -> Iterator[Block]:
        for child in element:
            name = name_of(child)
            if self._leaves_out(child):
                continue
            if name in ("p", "h"):
                text = self._paragraph(child)
                if text.strip(" \t\n"):
                    yield text, "\n\n"
            elif name == "table-row":
                yield from self._rows(child)
            elif name in _OBJECTS:
                yield self._object(child), "\n\n"
            else:
                yield from self.blocks(child)

    def _leaves_out(self, element: Any) -> bool:
        name, given = name_of(element), attributes(element)
        if name == "p":
            given = attributes(find(element, "hidden-paragraph"))
        is_hidden_section = name == "section" and given.get("display") == "none"
        if is_hidden_section or given.get("is-hidden") == "true":
            self._miss(content.HIDDEN)
            return True
        return name in _UNSEEN

    def _paragraph(self, paragraph: Any) -> str:
        settings = self._styles.settings("paragraph", paragraph)
        text = line_of(self._runs(paragraph, settings)).strip(" ")
        if not text and settings.get("display") == "none":
            return ""
        return labelled(self._lists.label(paragraph), text)

    def _runs(self, element: Any, settings: _Settings) -> Iterator[Run]:
        yield from self._characters(element.text, settings)
        for child in element:
            if not self._leaves_out(child):
                yield from self._inline(child, settings)
            yield from self._characters(child.tail, settings)

    def _characters(self, text: str | None, settings: _Settings) -> Iterator[Run]:
        if not text:
            return
        if settings.get("display") == "none":
            self._miss(content.HIDDEN)
            return
        font = settings.get("font-family", "").strip("'\"")
        yield symbols.drawn(re.sub(r"[ \t\r\n]+", " ", text), font, self._miss), _style_of(settings)

    def _inline(self, element: Any, settings: _Settings) -> Iterator[Run]:
        name, given = name_of(element), attributes(element)
        if name == "s":
            yield " " * min(int(given.get("c", 1)), _MOST_REPEATS), _style_of(settings)
        elif name in _CHARACTERS:
            yield _CHARACTERS[name], _style_of(settings)
        elif name == "note":
            kind = _NOTES.get(given.get("note-class", ""), "footnotes")
            self.asides.append((kind, joined(self.blocks(element))))
            yield APART
        elif name == "annotation":
            self.asides.append(("comments", joined(self.blocks(element))))
        elif name == "frame" and find(element, "object") is not None:
            yield from (APART, (self._object(find(element, "object")), Style.PLAIN), APART)
        elif ":drawing:" in element.tag:
            yield APART
            if text := joined(self.blocks(element)):
                yield f"\n{text}\n", Style.PLAIN
        else:
            yield from self._runs(element, settings | self._styles.settings("text", element))

    def _rows(self, row: Any) -> list[Block]:
        cells = []
        for cell in row:
            text = ""
            if name_of(cell) == "table-cell":  # and not one that a merged cell covers
                text = "\n".join(block for block, _ in self.blocks(cell))
            cells += [text] * self._repeats(cell, "number-columns-repeated", text)
        block = row_of(cells)
        if not any(cells):
            return [block]
        return [block] * self._repeats(row, "number-rows-repeated", block[0])

    def _repeats(self, element: Any, attribute: str, text: str) -> int:
        """How often a cell or a row stands. A small file could otherwise claim any amount of text."""
        times = int(attributes(element).get(attribute, 1))
        if not text:
            times = min(times, _MOST_REPEATS)
        self._repeated += max(times - 1, 0) * len(text + " | ")
        if self._repeated > content.MAX_BYTES:
            raise Unreadable(f"its text is larger than {content.LIMIT}")
        return times

    def _object(self, element: Any) -> str:
        """A formula or a chart, which is a small document of its own."""
        from lxml import etree

        root = find(element, "math")
        if root is None:
            folder = posixpath.normpath(attributes(element).get("href", ""))
            root = _member(self._archive, f"{folder}/content.xml")
        if root is not None and name_of(root) == "math":
            return tree.equation(etree.tostring(root, encoding="unicode", with_tail=False))
        chart = find(root, "body/chart/chart")
        if chart is None:
            return content.embedded_object(self._miss)
        if find(chart, "table") is None:
            self._miss(content.CHART)
        for cell in chart.iter("{*}table-cell"):
            if attributes(cell).get("value") == "NaN":  # an empty point
                del cell[:]
        for address in list(chart.iter("{*}g")):  # of the cells that a series came from
            address.clear()
        return f"\n{joined(_Text(self._archive, _Styles(None, root), self._miss).blocks(chart))}\n"
