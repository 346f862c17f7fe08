"""Word documents."""

import re
from collections.abc import Iterator
from typing import Any

from timeslip_readers.content import HIDDEN, Content, ContentBuilder, Omissions
from timeslip_readers.numbering import numeral
from timeslip_readers.office import elements
from timeslip_readers.office.elements import attributes, find, find_all, is_on, setting
from timeslip_readers.office.text import OfficeText
from timeslip_readers.office.word_styles import Styles, is_set, style_of
from timeslip_readers.styles import Run, add_pages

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
Levels = dict[int, Any]


def read(data: bytes) -> Content:
    main, draft, omissions = elements.main_part(data), ContentBuilder(), Omissions()
    styles = Styles(elements.related_xml(main, "styles"))
    numbering = elements.related_xml(main, "numbering")
    body = _WordText(main, omissions, styles, numbering)
    add_pages(draft, list(body.blocks(body.root)))
    for kind in _ASIDES:
        for part in elements.related(main, kind):
            draft.add(_WordText(part, omissions, styles, numbering).read(), kind)
    return draft.finish(omissions.summary())


class _WordText(OfficeText):
    def __init__(self, part: Any, omissions: Omissions, styles: Styles, numbering: Any) -> None:
        super().__init__(part, omissions)
        self._styles = styles
        self._lists = Lists(numbering, styles, omissions)

    def list_label(self, paragraph: Any, text: str) -> str:
        if not text.strip() and self._takes_no_line(paragraph):
            return ""
        return self._lists.label(paragraph)

    def run(self, run: Any) -> Iterator[Run]:
        settings = self._styles.settings(run)
        if not is_set(settings, "vanish"):
            yield from self.contents(run, style_of(settings), settings.get("font", ""))
        elif any((text.text or "").strip() for text in run.iter("{*}t")):
            self.omissions.add(HIDDEN)

    def _takes_no_line(self, paragraph: Any) -> bool:
        """Whether an empty paragraph is deleted or hidden, or only ends a section."""
        if any(find(paragraph, f"pPr/{path}") is not None for path in ("rPr/del", "rPr/moveFrom", "sectPr")):
            return True
        mark = find(paragraph, "pPr")
        return mark is not None and is_set(self._styles.settings(mark), "vanish")


class Lists:
    """Counts paragraphs as they come. Lists with one definition share a count, unless one says to start again."""

    def __init__(self, root: Any, styles: Styles, omissions: Omissions) -> None:
        self._styles = styles
        self._omissions = omissions
        self._lists = {attributes(item).get("numId"): item for item in find_all(root, "num")}
        self._definitions = {attributes(item).get("abstractNumId"): item for item in find_all(root, "abstractNum")}
        self._counts: dict[Any, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def label(self, paragraph: Any) -> str:
        """Count a paragraph and give its number, or nothing if it is not in a numbered list."""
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
            return numeral(counts[other], _FIRSTS.get(kind, kind), self._omissions)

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
