"""Word documents."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from timeslip_readers.content import HIDDEN, THE_REST, Content, ContentBuilder, Miss
from timeslip_readers.numbering import numeral
from timeslip_readers.office import elements
from timeslip_readers.office.elements import OFF, attributes, find, find_all, is_on, name_of, setting
from timeslip_readers.office.text import OfficeText
from timeslip_readers.styles import HEIGHTS, Run, Style, add_pages, styled

_ASIDES = ("header", "footer", "footnotes", "endnotes", "comments")
_FIRSTS = {
    "decimal": "1",
    "decimalHalfWidth": "1",
    "decimalZero": "01",
    "ordinal": "1st",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "bullet": "",
    "none": "",
}
_TOGGLES = ("strike", "vanish")  # which a second style switches off again, as italics within italics
_POINTS_IN = {"": 0.5, "pt": 1, "mm": 72 / 25.4, "cm": 72 / 2.54, "in": 72, "pc": 12, "pi": 12}
_LEAST_SHIFT = 2  # in points; less only aligns the text
Levels = dict[int, Any]
Settings = dict[str, str]


def read(data: bytes) -> Content:
    main, draft = elements.main_part(data), ContentBuilder()
    styles = _Styles(elements.related_xml(main, "styles"))
    numbering = elements.related_xml(main, "numbering")
    body = _WordText(main, draft.miss, styles, numbering)
    add_pages(draft, list(body.blocks(body.root)))
    for kind in _ASIDES:
        for part in elements.related(main, kind):
            draft.add(_WordText(part, draft.miss, styles, numbering).read(), kind)
    return draft.finish(THE_REST)


class _Styles:
    """How text looks once its named styles, and the styles that they are based on, are applied."""

    def __init__(self, root: Any) -> None:
        self._defaults = _settings(find(root, "docDefaults/rPrDefault/rPr"))
        self._by_id = {}
        self._default_id = ""
        self._of_style = cache(self._inherit)
        for style in find_all(root, "style"):
            given = attributes(style)
            self._by_id[given.get("styleId")] = style
            if given.get("type") == "paragraph" and given.get("default", "0") not in OFF:
                self._default_id = given.get("styleId", "")

    def lineage(self, style_id: str) -> list[Any]:
        """A style, then the one that it is based on, and so on."""
        styles: list[Any] = []
        while style_id in self._by_id and self._by_id[style_id] not in styles:
            styles.append(self._by_id[style_id])
            style_id = setting(styles[-1], "basedOn")
        return styles

    def paragraph_style(self, paragraph: Any) -> str:
        return setting(paragraph, "pPr/pStyle") or self._default_id

    def settings(self, run: Any) -> Settings:
        """Those of a run, or of a paragraph's mark if given the paragraph's properties."""
        table = next(run.iterancestors("{*}tbl"), None)
        paragraph = next(run.iterancestors("{*}p"), None)
        style_ids = (setting(table, "tblPr/tblStyle"), self.paragraph_style(paragraph), setting(run, "rPr/rStyle"))
        settings = dict(self._defaults)
        for style_id in style_ids:
            for name, value in self._of_style(style_id).items():
                if name not in _TOGGLES:
                    settings[name] = value
                elif value not in OFF:
                    settings[name] = "off" if _is_set(settings, name) else "on"
        for properties in find_all(run, "rPr"):  # a run of an equation has two
            settings.update(_settings(properties))
        return settings

    def _inherit(self, style_id: str) -> Settings:
        settings: Settings = {}
        for style in reversed(self.lineage(style_id)):
            settings.update(_settings(find(style, "rPr")))
        return settings


def _settings(properties: Any) -> Settings:
    settings = {}
    for child in find_all(properties, "*"):
        given = attributes(child)
        if name_of(child) != "rFonts":
            settings[name_of(child)] = given.get("val", "on")
        elif "asciiTheme" in given:
            settings["font"] = ""
        elif "ascii" in given:
            settings["font"] = given["ascii"]
    return settings


def _is_set(settings: Settings, name: str) -> bool:
    return settings.get(name, "off") not in OFF


def _style_of(settings: Settings) -> Style:
    rise = HEIGHTS.get(settings.get("vertAlign", "")) or _shift(settings.get("position", ""))
    return styled(rise, struck=_is_set(settings, "strike") or _is_set(settings, "dstrike"))


def _shift(position: str) -> float:
    """Text can also be moved up or down by a distance."""
    distance = re.fullmatch(r"(-?\d*\.?\d+)(pt|mm|cm|in|pc|pi|)", position)
    if not distance:
        return 0
    points = float(distance[1]) * _POINTS_IN[distance[2]]
    return points if abs(points) >= _LEAST_SHIFT else 0


class _WordText(OfficeText):
    """Counts list items as they come. Lists with one definition share a count, unless one says to start again."""

    def __init__(self, part: Any, miss: Miss, styles: _Styles, numbering: Any) -> None:
        super().__init__(part, miss)
        self._styles = styles
        self._lists = {attributes(item).get("numId"): item for item in find_all(numbering, "num")}
        self._definitions = {attributes(item).get("abstractNumId"): item for item in find_all(numbering, "abstractNum")}
        self._counts: dict[Any, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def run(self, run: Any) -> Iterator[Run]:
        settings = self._styles.settings(run)
        if not _is_set(settings, "vanish"):
            yield from self.contents(run, _style_of(settings), settings.get("font", ""))
        elif any((text.text or "").strip() for text in run.iter("{*}t")):
            self.miss(HIDDEN)

    def list_label(self, paragraph: Any, text: str) -> str:
        if not text.strip() and self._takes_no_line(paragraph):
            return ""
        sources = [paragraph, *self._styles.lineage(self._styles.paragraph_style(paragraph))]
        list_id = _first_setting(sources, "pPr/numPr/numId")
        if list_id not in self._lists:
            return ""
        definition = self._definition(list_id)
        levels = _by_level(find_all(definition, "lvl") + find_all(self._lists[list_id], "lvlOverride/lvl"))
        depth = _depth(sources, levels)
        if depth not in levels:
            return ""
        counts = self._counts.setdefault(definition, {})
        self._count(counts, list_id, levels, depth)
        if setting(levels[depth], "numFmt") == "bullet":
            return ""
        return self._spell(counts, levels, depth)

    def _takes_no_line(self, paragraph: Any) -> bool:
        """Whether an empty paragraph is deleted or hidden, or only ends a section."""
        if any(find(paragraph, f"pPr/{path}") is not None for path in ("rPr/del", "rPr/moveFrom", "sectPr")):
            return True
        mark = find(paragraph, "pPr")
        return mark is not None and _is_set(self._styles.settings(mark), "vanish")

    def _definition(self, list_id: str) -> Any:
        """A definition may only point to a list style, which names the list that has the real one."""
        definition = self._definitions.get(setting(self._lists[list_id], "abstractNumId"))
        if style_id := setting(definition, "numStyleLink"):
            styled_id = _first_setting(self._styles.lineage(style_id), "pPr/numPr/numId")
            return self._definitions.get(setting(self._lists.get(styled_id), "abstractNumId"))
        return definition

    def _count(self, counts: dict[int, int], list_id: str, levels: Levels, depth: int) -> None:
        override = _by_level(find_all(self._lists[list_id], "lvlOverride")).get(depth)
        restart = setting(override, "startOverride")
        if restart and ((list_id, depth) not in self._begun or depth not in counts):
            counts[depth] = int(restart)
        elif depth in counts:
            counts[depth] += 1
        else:
            counts[depth] = _start(levels[depth])
        self._begun.add((list_id, depth))
        for other, level in levels.items():
            if other < depth:
                counts.setdefault(other, _start(level))
            elif other > depth and depth < int(setting(level, "lvlRestart", str(other))):
                counts.pop(other, None)

    def _spell(self, counts: dict[int, int], levels: Levels, depth: int) -> str:
        def number_at(placeholder: re.Match[str]) -> str:
            other = int(placeholder[1]) - 1
            if other not in counts or other not in levels:
                return ""
            kind = attributes(levels[other].find(".//{*}numFmt")).get("val", "decimal")
            if is_on(levels[depth], "isLgl") and kind != "decimalZero":
                kind = "decimal"
            return numeral(counts[other], _FIRSTS.get(kind, kind), self.miss)

        return re.sub(r"%([1-9])", number_at, setting(levels[depth], "lvlText")).strip()


def _first_setting(sources: list[Any], path: str) -> str:
    for source in sources:
        if find(source, path) is not None:
            return setting(source, path)
    return ""


def _by_level(elements: list[Any]) -> Levels:
    return {int(attributes(element).get("ilvl", 0)): element for element in elements}


def _depth(sources: list[Any], levels: Levels) -> int:
    """A paragraph or its style gives the level, or else a level names the style."""
    for source in sources:
        if depth := setting(source, "pPr/numPr/ilvl"):
            return int(depth)
        for number, level in levels.items():
            if setting(level, "pStyle") == attributes(source).get("styleId"):
                return number
    return 0


def _start(level: Any) -> int:
    return int(setting(level, "start", "0"))
