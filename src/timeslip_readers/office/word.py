"""Word documents."""

from collections.abc import Iterator
from typing import Any

from timeslip_readers.content import HIDDEN, Content, ContentBuilder, Omissions
from timeslip_readers.office import elements
from timeslip_readers.office.elements import find
from timeslip_readers.office.text import OfficeText
from timeslip_readers.office.word_lists import Lists
from timeslip_readers.office.word_styles import Styles
from timeslip_readers.styles import Run, add_pages

_ASIDES = ("header", "footer", "footnotes", "endnotes", "comments")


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
        look = self._styles.look(run)
        if not look.is_hidden:
            yield from self.contents(run, look.style, look.font)
        elif any((text.text or "").strip() for text in run.iter("{*}t")):
            self.omissions.add(HIDDEN)

    def _takes_no_line(self, paragraph: Any) -> bool:
        """Whether an empty paragraph is deleted or hidden, or only ends a section."""
        if any(find(paragraph, f"pPr/{path}") is not None for path in ("rPr/del", "rPr/moveFrom", "sectPr")):
            return True
        mark = find(paragraph, "pPr")
        return mark is not None and self._styles.look(mark).is_hidden
