"""Slides, with their notes and comments."""

from typing import Any

from timeslip_readers import numbering
from timeslip_readers.content import THE_REST, Content, ContentBuilder, Miss
from timeslip_readers.office import elements
from timeslip_readers.office.elements import attributes, find, find_all, name_of, parse
from timeslip_readers.office.text import OfficeText

_FIRSTS = {"arabic": "1", "alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_PUNCTUATION = {"ParenBoth": "({})", "ParenR": "{})", "Period": "{}.", "Plain": "{}"}
_BULLETS = ("{*}buNone", "{*}buAutoNum", "{*}buChar", "{*}buBlip")


def read(data: bytes) -> Content:
    main, draft = elements.main_part(data), ContentBuilder()
    for number, entry in enumerate(find_all(parse(main.blob), "sldIdLst/sldId"), 1):
        link_id = next(value for key, value in entry.items() if key.endswith("}id"))
        slide = elements.linked(main, link_id)
        if slide is None:
            draft.miss(f"slide {number} is not in the file")
            continue
        draft.add(_SlideText(slide, draft.miss).read(), f"slide {number}")
        for notes in elements.related(slide, "notesSlide"):
            draft.add(_SlideText(notes, draft.miss).read(), f"slide {number}, notes")
        for part in elements.related(slide, "comments"):
            comments = OfficeText(part, draft.miss)
            old_style = [text.text or "" for text in find_all(comments.root, "cm/text")]
            for text in [comments.read(), *old_style]:
                draft.add(text, f"slide {number}, comments")
    return draft.finish(THE_REST)


class _SlideText(OfficeText):
    """Each text box counts its own items. A level starts again after an item of another kind."""

    def __init__(self, part: Any, miss: Miss) -> None:
        super().__init__(part, miss)
        self._box = None
        self._counts: dict[int, int] = {}
        self._schemes: dict[int, tuple[str, int]] = {}
        self._layout = self._master = None
        for layout in elements.related(part, "slideLayout"):
            self._layout = parse(layout.blob)
            self._master = elements.related_xml(layout, "slideMaster")

    def list_label(self, paragraph: Any, text: str) -> str:
        if not text.strip():
            return ""
        if paragraph.getparent() is not self._box:
            self._box = paragraph.getparent()
            self._counts.clear()
        level = int(attributes(find(paragraph, "pPr")).get("lvl", 0))
        bullet = self._bullet(paragraph, level)
        if bullet is None or name_of(bullet) != "buAutoNum":
            numbering.forget_below(self._counts, level - 1)
            return ""
        scheme, start = bullet.get("type", "arabicPeriod"), int(bullet.get("startAt", 1))
        if self._schemes.get(level) != (scheme, start):
            self._schemes[level] = (scheme, start)
            self._counts.pop(level, None)
        numbering.advance(self._counts, level, start)
        # A name such as `romanLcParenR` gives the series, then the punctuation.
        punctuation = next(filter(scheme.endswith, _PUNCTUATION), "Plain")
        series = scheme.removesuffix(punctuation)
        number = numbering.numeral(self._counts[level], _FIRSTS.get(series, series), self.miss)
        return _PUNCTUATION[punctuation].format(number)

    def _bullet(self, paragraph: Any, level: int) -> Any:
        """The paragraph's own, or the nearest that it inherits."""
        sources = find_all(paragraph, "pPr")
        for list_style in self._list_styles(paragraph.getparent()):
            sources += find_all(list_style, f"lvl{level + 1}pPr")
        for source in sources:
            for bullet in source.iterchildren(*_BULLETS):
                return bullet
        return None

    def _list_styles(self, box: Any) -> list[Any]:
        """Those of a text box, of its placeholder in the layout, and of the master slide."""
        styles = find_all(box, "lstStyle")
        placeholder = find(box.getparent(), "nvSpPr/nvPr/ph")
        if placeholder is None:
            return styles
        for shape in find_all(self._layout, "cSld/spTree/sp"):
            other = find(shape, "nvSpPr/nvPr/ph")
            if other is not None and other.get("idx", "0") == placeholder.get("idx", "0"):
                styles += find_all(shape, "txBody/lstStyle")
        if placeholder.get("type", "obj") in ("obj", "body"):
            styles += find_all(self._master, "txStyles/bodyStyle")
        return styles
