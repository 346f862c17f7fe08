"""OpenDocument text, as LibreOffice writes it."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from timeslip_readers import symbols
from timeslip_readers.content import CHART, HIDDEN, LIMIT, MAX_BYTES, Content, ContentBuilder, Omissions, Unreadable
from timeslip_readers.office.elements import attributes, find, find_all, name_of, parse
from timeslip_readers.office.opendocument_styles import OpenDocumentLists, OpenDocumentStyles, Settings, style_of
from timeslip_readers.styles import APART, Block, Run, Style, add_pages, joined, labelled, line_of, row_of
from timeslip_readers.web import mathml

# Deleted text, a saved copy of a list number, pronunciation aids, a picture's bytes, an index's design, and macros.
_UNSEEN = ("tracked-changes", "number", "ruby-text", "binary-data", "index-title-template", "script")
_CHARACTERS = {"tab": "\t", "line-break": "\n"}
_NOTES = {"footnote": "footnotes", "endnote": "endnotes"}
_OBJECTS = ("object", "object-ole")
_MOST_REPEATS = 1024  # of a space, or of an empty cell


def read(data: bytes) -> Content:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if _is_encrypted(archive):
            raise Unreadable("encrypted: it needs a password")
        content, shared = parse(archive.read("content.xml")), _member(archive, "styles.xml")
        draft, omissions = ContentBuilder(), Omissions()
        text = _Text(archive, OpenDocumentStyles(shared, content), omissions)
        add_pages(draft, list(text.blocks(find(content, "body/text"))))
        margins = _Text(archive, OpenDocumentStyles(shared, shared), omissions)
        for area in find_all(shared, "master-styles/master-page/*"):
            kind = name_of(area).partition("-")[0]
            if kind in ("header", "footer") and attributes(area).get("display") != "false":
                draft.add(joined(margins.blocks(area)), kind)
        for kind, aside in text.asides + margins.asides:
            draft.add(aside, kind)
    return draft.finish(omissions.summary())


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if name not in archive.namelist():
        return None
    return parse(archive.read(name))


def _is_encrypted(archive: zipfile.ZipFile) -> bool:
    return find(_member(archive, "META-INF/manifest.xml"), "file-entry/encryption-data") is not None


class _Text:
    def __init__(self, archive: zipfile.ZipFile, styles: OpenDocumentStyles, omissions: Omissions) -> None:
        self._archive = archive
        self._styles = styles
        self._omissions = omissions
        self._lists = OpenDocumentLists(styles, omissions)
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
            self._omissions.add(HIDDEN)
            return True
        return name in _UNSEEN

    def _paragraph(self, paragraph: Any) -> str:
        settings = self._styles.settings("paragraph", paragraph)
        text = line_of(self._runs(paragraph, settings)).strip(" ")
        if not text and settings.get("display") == "none":
            return ""
        return labelled(self._lists.label(paragraph), text)

    def _runs(self, element: Any, settings: Settings) -> Iterator[Run]:
        yield from self._characters(element.text, settings)
        for child in element:
            if not self._leaves_out(child):
                yield from self._inline(child, settings)
            yield from self._characters(child.tail, settings)

    def _characters(self, text: str | None, settings: Settings) -> Iterator[Run]:
        if not text:
            return
        if settings.get("display") == "none":
            self._omissions.add(HIDDEN)
            return
        font = settings.get("font-family", "").strip("'\"")
        yield symbols.drawn(re.sub(r"[ \t\r\n]+", " ", text), font, self._omissions), style_of(settings)

    def _inline(self, element: Any, settings: Settings) -> Iterator[Run]:
        name, given = name_of(element), attributes(element)
        if name == "s":
            yield " " * min(int(given.get("c", 1)), _MOST_REPEATS), style_of(settings)
        elif name in _CHARACTERS:
            yield _CHARACTERS[name], style_of(settings)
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
        if self._repeated > MAX_BYTES:
            raise Unreadable(f"its text is larger than {LIMIT}")
        return times

    def _object(self, element: Any) -> str:
        """A formula or a chart, which is a small document of its own."""
        from lxml import etree

        root = find(element, "math")
        if root is None:
            folder = posixpath.normpath(attributes(element).get("href", ""))
            root = _member(self._archive, f"{folder}/content.xml")
        if root is not None and name_of(root) == "math":
            return mathml.text_of(etree.tostring(root, encoding="unicode", with_tail=False))
        chart = find(root, "body/chart/chart")
        if chart is None:
            return self._omissions.embedded_object()
        if find(chart, "table") is None:
            self._omissions.add(CHART)
        for cell in chart.iter("{*}table-cell"):
            if attributes(cell).get("value") == "NaN":  # an empty point
                del cell[:]
        for address in list(chart.iter("{*}g")):  # of the cells that a series came from
            address.clear()
        return f"\n{joined(_Text(self._archive, OpenDocumentStyles(None, root), self._omissions).blocks(chart))}\n"
