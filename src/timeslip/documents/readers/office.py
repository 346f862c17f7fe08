"""Word documents and slides.

The libraries open the package. Its XML is walked here because their own `text` leaves out text boxes, content
controls, tracked insertions and footnotes.
"""

import io
from collections.abc import Iterator
from typing import Any

from timeslip.documents.content import Content, Draft
from timeslip.documents.readers.styles import Run, Style, spell

# Deleted text, the second copy of a drawing, formatting (which lists tab stops as tabs), and pronunciation aids.
_UNSEEN = ("del", "moveFrom", "Fallback", "pPr", "rt")
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_ASIDES = ("header", "footer", "footnotes", "endnotes", "comments")
_POSITIONS = {"superscript": Style.RAISED, "subscript": Style.LOWERED}
_EQUATION_PARTS = {"sup": Style.RAISED, "sub": Style.LOWERED}
_MOST_COLUMNS = 63  # in a Word table
_PAGE_BREAK = ".//{*}lastRenderedPageBreak"


def read_docx(data: bytes) -> Content:
    from docx.opc.package import OpcPackage
    from docx.oxml.parser import parse_xml

    main, draft = OpcPackage.open(io.BytesIO(data)).main_document_part, Draft()
    body = parse_xml(main.blob)
    # A document has pages only once it is laid out. Word records where they broke; other writers do not.
    paged, page = body.find(_PAGE_BREAK) is not None, 1
    for number, (text, end) in enumerate(_blocks(body), 1):
        for position, piece in enumerate(text.split("\f")):
            if position > 0:
                page += 1
            if piece.isspace():
                draft.extend(piece)
            else:
                draft.add(piece, f"page {page}" if paged else f"paragraph {number}", end="")
        draft.extend(end)
    for kind in _ASIDES:
        for part in _related(main, kind):
            draft.add(_text(parse_xml(part.blob)), kind)
    return draft.finish()


def read_pptx(data: bytes) -> Content:
    import pptx
    from pptx.oxml import parse_xml

    draft = Draft()
    for number, slide in enumerate(pptx.Presentation(io.BytesIO(data)).slides, 1):
        label = f"slide {number}"
        draft.add(_text(slide.element), label)
        for part in _related(slide.part, "diagramData"):
            draft.add(_text(parse_xml(part.blob)), label)
        for part in _related(slide.part, "chart"):
            draft.add(_chart(parse_xml(part.blob)), label)
        if slide.has_notes_slide:
            draft.add(_text(slide.notes_slide.element), f"{label}, notes")
    return draft.finish()


def _related(part: Any, kind: str) -> list[Any]:
    return [link.target_part for link in part.rels.values() if link.reltype.endswith(f"/{kind}")]


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _text(element: Any) -> str:
    return "".join(text + end for text, end in _blocks(element)).replace("\f", "").strip()


def _blocks(element: Any) -> Iterator[tuple[str, str]]:
    """Each paragraph or table row, and what follows it. A form feed stands where a page broke."""
    for child in element:
        name = _name(child)
        if name == "p":
            if (text := _inline(child)).strip(" \t\n"):
                yield text, "\n\n"
        elif name == "tr":
            cells = list(_cells(child))
            turns = "\f" * max((cell.count("\f") for cell in cells), default=0)  # each cell records the same break
            yield turns + " | ".join(" ".join(cell.replace("\f", "").split()) for cell in cells), "\n"
        elif name not in _UNSEEN:
            yield from _blocks(child)


def _cells(row: Any) -> Iterator[str]:
    """One for each column, so that what follows a merged cell stays under its heading."""
    yield from [""] * _columns(row.find("{*}trPr/{*}gridBefore"))
    for cell in row:
        if _name(cell) in ("tc", "sdt"):
            yield _inline(cell)
            yield from [""] * (_columns(cell.find("{*}tcPr/{*}gridSpan")) - 1)


def _columns(setting: Any) -> int:
    if setting is None:
        return 0
    return min(int(_value(setting) or 0), _MOST_COLUMNS)


def _value(setting: Any) -> str:
    return next((str(value) for key, value in setting.items() if key.endswith("}val")), "")


def _inline(element: Any) -> str:
    return spell(_runs(element, Style.PLAIN))


def _runs(element: Any, style: Style) -> Iterator[Run]:
    for child in element:
        name = _name(child)
        if name == "rPr":  # which comes first in its run
            style |= _style(child)
        elif name == "t":
            yield child.text or "", style
        elif name == "lastRenderedPageBreak":
            yield "\f", style
        elif name == "p":
            yield f"\n{_inline(child)}\n", Style.PLAIN
        elif name in _CHARACTERS:
            yield _CHARACTERS[name], style
        elif name not in _UNSEEN:
            yield from _runs(child, style | _EQUATION_PARTS.get(name, Style.PLAIN))


def _style(properties: Any) -> Style:
    """Slides give it in attributes, and Word in elements."""
    style = Style.PLAIN
    if properties.get("strike", "noStrike") != "noStrike":
        style |= Style.STRUCK
    if shift := float(properties.get("baseline", "0").rstrip("%")):
        style |= Style.RAISED if shift > 0 else Style.LOWERED
    for setting in properties:
        name = _name(setting)
        if name in ("strike", "dstrike") and _value(setting) not in ("0", "false", "off"):
            style |= Style.STRUCK
        elif name == "vertAlign":
            style |= _POSITIONS.get(_value(setting), Style.PLAIN)
    return style


def _chart(chart: Any) -> str:
    """The title, then each series as rows: its name, its categories and its values."""
    rows = (
        " | ".join(value.text or "" for value in row.iter("{*}v")) for series in chart.iter("{*}ser") for row in series
    )
    return "\n".join(filter(None, [_text(chart), *rows]))
