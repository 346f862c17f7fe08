"""Numbers and dates as a spreadsheet's format code shows them."""

import datetime
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from operator import eq, ge, gt, le, lt, ne

_SECTION = re.compile(r'((?:"[^"]*"|[\\_*].|\[[^\]]*\]|[^;])*);')
_TOKEN = re.compile(
    r"""
      "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^\]-]*)[^\]]*\]
    | (?P<elapsed>\[(?:h+|m+|s+)\])
    | [_*]. | \[[^\]]*\]  # padding, a colour or a condition
    | (?P<general>General|@)
    | (?P<exponent>E[-+][#0]+)
    | (?P<fraction>[#0?]+/(?:[1-9]\d*|[#0?]+))
    | (?P<digits>[#0?][#0?,]*)
    | (?P<point>\.)
    | (?P<date>[dmyhs])
    | (?P<sign>.)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)\s*(-?\d*\.?\d+)\]")
_COMPARE = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "<>": ne}
_THOUSANDS = re.compile(r"(?<=\d)(?=(?:\d{3})+$)")
_DECIMALS = Context(prec=400, rounding=ROUND_HALF_UP)

Token = tuple[str, str]  # the name of its group in `_TOKEN`, and its text


def shown(value: float, format_code: str, *, date1904: bool = False) -> str:
    """A date is given year first. A number is given in full where its format hides it or has an exponent."""
    if not math.isfinite(value):
        return str(value)
    section, is_for_negatives = _section(value, format_code)
    tokens = [(token.lastgroup, token[token.lastgroup]) for token in _TOKEN.finditer(section) if token.lastgroup]
    kinds = [kind for kind, _ in tokens]
    if "elapsed" in kinds:
        return moment(datetime.timedelta(days=value))
    if "date" in kinds and "general" not in kinds and "fraction" not in kinds and not _has_unit(kinds):
        return _date(value, date1904)
    text = _number(Decimal(_in_full(abs(value))), tokens).strip()
    if not text:
        return _in_full(value)
    # A format may show a negative number by its colour alone.
    if value < 0 and not (is_for_negatives and re.search(r"[-−(]", text)):
        return f"-{text}"
    return text


def moment(value: datetime.date | datetime.time | datetime.timedelta) -> str:
    """Year first, since 01/02 depends on the computer that shows it."""
    match value:
        case datetime.datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            sign = "-" if value.days < 0 else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _in_full(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.15g}"


def _section(value: float, format_code: str) -> tuple[str, bool]:
    """The part of the code that applies to the value, and whether that part is kept for negative numbers."""
    sections = _SECTION.findall(format_code + ";")[:3]
    if _CONDITION.search(format_code):
        for section in sections:
            condition = _CONDITION.search(section)
            if not condition or _COMPARE[condition[1]](value, float(condition[2])):
                return section, value < 0
        return "General", False
    if value < 0 and len(sections) > 1 and "@" not in sections[1]:
        return sections[1], True
    if value == 0 and len(sections) > 2 and "@" not in sections[2]:
        return sections[2], False
    return sections[0], False


def _has_unit(kinds: list[str]) -> bool:
    """Whether the letters follow a number, as in `0.0 m`. In a date, digits come only after the seconds."""
    return "digits" in kinds[: kinds.index("date")]


def _date(serial: float, date1904: bool) -> str:
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    try:
        return moment(from_excel(serial, MAC_EPOCH if date1904 else WINDOWS_EPOCH))
    except (OverflowError, ValueError):  # past the year 9999
        return _in_full(serial)


def _number(number: Decimal, tokens: list[Token]) -> str:
    kinds, pieces = [kind for kind, _ in tokens], [text for _, text in tokens]
    runs = [at for at, kind in enumerate(kinds) if kind == "digits"]
    if "exponent" in kinds and runs:
        return "".join([*pieces[: runs[0]], f"{number:g}", *pieces[kinds.index("exponent") + 1 :]])
    number = number.scaleb(2 * tokens.count(("sign", "%")))
    if "general" in kinds:
        pieces[kinds.index("general")] = f"{number:g}"
    elif "fraction" in kinds:
        at = kinds.index("fraction")
        start = min([*runs, at])
        pieces[start : at + 1] = [_fraction(number, pieces[at].partition("/")[2], mixed=start < at)]
    elif runs:
        return _decimal(number, kinds, pieces)
    return "".join(pieces)


def _fraction(number: Decimal, below: str, *, mixed: bool) -> str:
    if below[0] in "#0?":
        denominator = Fraction(number).limit_denominator(10 ** len(below) - 1).denominator
    else:
        denominator = int(below)
    numerator = round(number * denominator)
    if not mixed:
        return f"{numerator}/{denominator}"
    whole, numerator = divmod(numerator, denominator)
    if not numerator:
        return str(whole)
    return f"{whole} {numerator}/{denominator}".removeprefix("0 ")


def _decimal(number: Decimal, kinds: list[str], pieces: list[str]) -> str:
    """The number's digits, dealt out to runs such as those of `#,##0.00` or `00000-0000`."""
    point = [*kinds, "point"].index("point")
    before = [at for at in range(point) if kinds[at] == "digits"]
    after = [at for at in range(point, len(kinds)) if kinds[at] == "digits"]
    for at in before[-1:] + after[-1:]:  # each comma after the last digit divides by a thousand
        run = pieces[at].rstrip(",")
        number = number.scaleb(-3 * (len(pieces[at]) - len(run)))
        pieces[at] = run
    whole_places, decimal_places = "".join(pieces[at] for at in before), "".join(pieces[at] for at in after)
    number = number.quantize(Decimal(10) ** -len(decimal_places), context=_DECIMALS)
    whole, _, decimals = format(number, "f").partition(".")
    decimals = decimals.rstrip("0")
    is_padding = set(whole_places) == {"?"} and not decimals  # as after an accountant's dash
    if whole == "0" and (is_padding or "0" in whole_places):
        whole = ""
    for at in after:
        digits, decimals = decimals[: len(pieces[at])], decimals[len(pieces[at]) :]
        pieces[at] = digits + _zeros(pieces[at][len(digits) :])
    if after and not any(pieces[at] for at in after):
        pieces[point] = ""
    for at in reversed(before):
        places = pieces[at].replace(",", "")
        digits = whole if at == before[0] else whole[-len(places) :]
        whole = whole.removesuffix(digits)
        pieces[at] = _zeros(places[::-1][len(digits) :]) + digits
    if not before:
        pieces[point] = whole + pieces[point]
    elif len(before) == 1 and "," in whole_places:
        pieces[before[0]] = _THOUSANDS.sub(",", pieces[before[0]])
    return "".join(pieces)


def _zeros(unfilled: str) -> str:
    """What placeholders show when the number has no digit for them: a `0` itself, and a `#` or `?` nothing."""
    return "0" * unfilled.count("0")
