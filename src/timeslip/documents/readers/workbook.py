"""Every sheet of a workbook, a row to a line."""

import datetime
import io
import re
from contextlib import closing
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from timeslip.documents.content import Content, Draft

# In a number format: quoted text, an escaped character, a currency, padding or a colour, and digits.
_TOKEN = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|[_*].|\[[^\]]*\]|(?P<digits>[#0?][#0?,]*(?:\.[#0?]*,*)?)|(?P<sign>.)'
)
_DECIMALS = Context(prec=400, rounding=ROUND_HALF_UP)


def read(data: bytes) -> Content:
    draft = Draft()
    # A workbook that a program wrote holds formulas with no results, and openpyxl gives one or the other.
    with (
        closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as results,
        closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True)) as formulas,
    ):
        for sheet, written in zip(results.worksheets, formulas.worksheets, strict=True):
            heading = f"Sheet: {sheet.title}\n"
            for number, (row, sources) in enumerate(zip(_rows(sheet), _rows(written), strict=True), 1):
                # A row is padded out to its last styled cell, which may be thousands of columns past its last value.
                stored: list[Any] = [cell for cell in row if cell is not EMPTY_CELL]
                shown = {cell.column: text for cell in stored if (text := _shown(cell, sources[cell.column - 1]))}
                if shown:
                    cells = [shown.get(column, "") for column in range(1, max(shown) + 1)]
                    draft.add(heading, f"sheet {sheet.title}", end="")
                    draft.add(" | ".join(cells), f"sheet {sheet.title}, row {number}", end="\n")
                    heading = ""
            if not heading:  # the sheet had rows
                draft.extend("\n")
    return draft.finish()


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # many writers record too small a range
    return sheet.iter_rows()


def _shown(cell: Any, source: Any) -> str:
    match value := cell.value:
        case None if cell.data_type == "n":  # no result was saved, so the formula stands for it
            return str(getattr(source.value, "text", source.value) or "")
        case None:
            return ""
        case bool():
            return str(value).upper()
        case datetime.datetime():  # year first, since 01/02 depends on the computer that shows it
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            sign = "-" if value.days < 0 else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case int() | float():
            return _number(value, cell.number_format or "General")
    return " ".join(str(value).split())


def _number(value: float, form: str) -> str:
    """In its format if that is one run of digits with text around it; in full otherwise."""
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    sections = form.split(";")
    has_own_section = value < 0 and len(sections) > 1  # the second is for negative numbers
    tokens = list(_TOKEN.finditer(sections[1] if has_own_section else sections[0]))
    runs = [token["digits"] for token in tokens if token["digits"]]
    signs = [token["sign"] for token in tokens]
    if len(runs) != 1 or re.search(r"\[[<>=]", form) or "/" in signs:
        return plain
    digits = _digits(abs(Decimal(plain)).scaleb(2 * signs.count("%")), runs[0])
    text = ""
    for token in tokens:
        text += digits if token["digits"] else "".join(token.groups(""))
    text = text.strip()
    # A format may show a negative number by its colour alone.
    if value < 0 and not (has_own_section and re.search(r"[-(]", text)):
        return f"-{text}"
    return text


def _digits(number: Decimal, run: str) -> str:
    """The number as a run such as `#,##0.00` shows it."""
    whole, _, fraction = run.partition(".")
    # Each comma after the last digit, on either side of the point, divides by a thousand.
    thousands = len(whole) - len(whole.rstrip(",")) + fraction.count(",")
    whole, fraction = whole.rstrip(","), fraction.rstrip(",")
    number = number.scaleb(-3 * thousands).quantize(Decimal(10) ** -len(fraction), context=_DECIMALS)
    left, _, right = format(number, ",f" if "," in whole else "f").partition(".")
    return f"{left.zfill(whole.count('0'))}.{right.rstrip('0').ljust(fraction.count('0'), '0')}".rstrip(".")
