"""Every sheet of a workbook, a row to a line."""

import datetime
import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.worksheet._reader import WorkSheetParser

from timeslip_readers.content import Content, ContentBuilder
from timeslip_readers.office import number_formats
from timeslip_readers.styles import HEIGHTS, Run, Style, spell, styled


def read(data: bytes, archive: ZipFile) -> Content:
    draft = ContentBuilder()
    with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, rich_text=True)) as book:
        for sheet in book.worksheets:
            _write(sheet, draft)
    if kinds := _unread(archive):
        draft.miss(f"its {' and '.join(sorted(kinds))} were not read; its cells were")
    return draft.finish()


def _write(sheet: Any, draft: ContentBuilder) -> None:
    heading = f"Sheet: {sheet.title}\n"
    # A workbook that a program wrote holds formulas with no results, and openpyxl gives one or the other.
    for (number, cells), (_, sources) in zip(_rows(sheet, results=True), _rows(sheet, results=False), strict=True):
        shown = {}
        for cell, source in zip(cells, sources, strict=True):
            if text := _shown(ReadOnlyCell(sheet, **cell), source["value"]):
                shown[cell["column"]] = text
        if shown:
            line = " | ".join(shown.get(column, "") for column in range(1, max(shown) + 1))
            draft.add(heading, f"sheet {sheet.title}", end="")
            draft.add(line, f"sheet {sheet.title}, row {number}", end="\n")
            heading = ""
    if not heading:  # the sheet had rows
        draft.extend("\n")


def _rows(sheet: Any, *, results: bool) -> Iterator[tuple[int, list[dict[str, Any]]]]:
    """Each row's number and stored cells. A read-only sheet's own `iter_rows` drops the styles within a cell."""
    with sheet._get_source() as source:
        yield from WorkSheetParser(source, sheet._shared_strings, data_only=results, rich_text=True).parse()


def _shown(cell: Any, formula: Any) -> str:
    match value := cell.value:
        case None if cell.data_type == "n":  # no result was saved, so the formula stands for it
            return str(getattr(formula, "text", formula) or "")
        case None:
            return ""
        case CellRichText():
            return " ".join(spell(_runs(value, cell)).split())
        case bool():
            text = str(value).upper()
        case datetime.date() | datetime.time() | datetime.timedelta():
            text = number_formats.moment(value)
        case int() | float():
            text = number_formats.shown(value, cell.number_format, date1904=cell.parent.parent.epoch == MAC_EPOCH)
        case _:
            text = " ".join(str(value).split())
    if cell.has_style:
        return spell([(text, _style(cell.font))])
    return text


def _runs(value: CellRichText, cell: Any) -> Iterator[Run]:
    for piece in value:
        text = str(piece)
        font = piece.font if isinstance(piece, TextBlock) else cell.font
        if _is_white(font.color) and not cell.fill.fill_type:  # unseen, so no part of what stands beside it
            text = f" {text} "
        yield text, _style(font)


def _style(font: Any) -> Style:
    return styled(HEIGHTS.get(font.vertAlign, 0), struck=font.strike)


def _is_white(colour: Any) -> bool:
    if colour is None or colour.tint < 0:
        return False
    if colour.type == "rgb":
        return bool(colour.value.upper().endswith("FFFFFF"))
    return (colour.type, colour.value) in (("theme", 0), ("indexed", 1), ("indexed", 9))


def _unread(archive: ZipFile) -> set[str]:
    kinds = set()
    for name in archive.namelist():
        if name.startswith("xl/comments"):
            kinds.add("comments")
        elif name.startswith("xl/charts/"):
            kinds.add("charts")
        elif name.startswith("xl/drawings/") and b"<a:t>" in archive.read(name):
            kinds.add("text boxes")
    return kinds
