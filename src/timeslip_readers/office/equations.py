"""Office's equations, restated as MathML so that every format spells an equation in the same way."""

import re
from collections.abc import Callable
from html import escape
from itertools import groupby
from typing import Any

from timeslip_readers.office.elements import OFF, find, find_all, is_on, name_of, setting
from timeslip_readers.web import tree

# The MathML for each structure. A name in braces stands for its argument of that name.
_TEMPLATES = {
    "f": "<mfrac>{num}{den}</mfrac>",
    "sSup": "<msup>{e}{sup}</msup>",
    "sSub": "<msub>{e}{sub}</msub>",
    "sSubSup": "<msubsup>{e}{sub}{sup}</msubsup>",
    "sPre": "<mrow><msubsup><mrow/>{sub}{sup}</msubsup><mspace/>{e}</mrow>",
    "rad": "<mroot>{e}{deg}</mroot>",
    "limLow": "<munder>{e}{lim}</munder>",
    "limUpp": "<mover>{e}{lim}</mover>",
    "func": "<mrow>{fName}<mspace/>{e}</mrow>",
}
_ARGUMENT = re.compile(r"\{(\w+)\}")


def text_of(equation: Any, read_run: Callable[[Any], str]) -> str:
    return tree.equation(_tag("math", _Translation(read_run).row(equation)))


class _Translation:
    def __init__(self, read_run: Callable[[Any], str]) -> None:
        self._read_run = read_run

    def row(self, element: Any) -> str:
        pieces = []
        for are_runs, children in groupby(_children(element), lambda child: name_of(child) == "r"):
            if are_runs:  # Word splits runs anywhere, even inside a number
                text = "".join(map(self._read_run, children))
                pieces.append(_tag("mtext", escape(text)))
            else:
                pieces += map(self._structure, children)
        return _tag("mrow", *pieces)

    def _structure(self, element: Any) -> str:
        if template := _template(element):
            return _ARGUMENT.sub(lambda name: self.row(find(element, name[1])), template)
        match name_of(element):
            case "d":
                separator = _sign(setting(element, "dPr/sepChr", "|") or " ")
                inside = separator.join(map(self.row, find_all(element, "e")))
                opening, closing = setting(element, "dPr/begChr", "("), setting(element, "dPr/endChr", ")")
                return _tag("mrow", _sign(opening), inside, _sign(closing))
            case "m":
                return _tag("mtable", *(self._table_row(find_all(row, "e")) for row in find_all(element, "mr")))
            case "eqArr":
                return _tag("mtable", *(self._table_row([line]) for line in find_all(element, "e")))
        return self.row(element)

    def _table_row(self, cells: list[Any]) -> str:
        return _tag("mtr", *(_tag("mtd", self.row(cell)) for cell in cells))


def _children(element: Any) -> list[Any]:
    """Those that are shown, with tracked changes accepted."""
    children = []
    for child in find_all(element, "*"):
        name = name_of(child)
        if name in ("ins", "moveTo"):
            children += _children(child)
        elif name.endswith("Pr") or name in ("del", "moveFrom") or len(child) == 0:
            continue
        elif find(child, f"{name}Pr/ctrlPr/del") is None:
            children.append(child)
    return children


def _template(element: Any) -> str | None:
    """A structure's own, unless its settings call for another."""
    match name_of(element):
        case "rad" if not _is_shown(element, "deg"):
            return "<msqrt>{e}</msqrt>"
        case "f" if setting(element, "fPr/type") == "noBar":
            return '<mfrac linethickness="0">{num}{den}</mfrac>'
        case "nary":
            lower = "{sub}" if _is_shown(element, "sub") else "<mrow/>"
            upper = "{sup}" if _is_shown(element, "sup") else "<mrow/>"
            operator = _tag("msubsup", _sign(setting(element, "naryPr/chr", "∫")), lower, upper)
            return _tag("mrow", operator, "<mspace/>{e}")
        case "acc":
            return _tag("mover", "{e}", _sign(setting(element, "accPr/chr", "\u0302")))
        case "bar" if setting(element, "barPr/pos") == "top":
            return "<mover>{e}<mo>‾</mo></mover>"
        case "phant" if setting(element, "phantPr/show") in OFF:
            return "<mspace/>"
        case "borderBox" if any(is_on(element, f"borderBoxPr/strike{way}") for way in ("H", "BLTR", "TLBR")):
            return "<mrow><mtext>~~</mtext>{e}<mtext>~~</mtext></mrow>"
    return _TEMPLATES.get(name_of(element))


def _is_shown(element: Any, argument: str) -> bool:
    if is_on(element, f"{name_of(element)}Pr/{argument}Hide"):
        return False
    return element.find(f"{{*}}{argument}//{{*}}t") is not None


def _tag(name: str, *children: str) -> str:
    return f"<{name}>{''.join(children)}</{name}>"


def _sign(character: str) -> str:
    return _tag("mo", escape(character).replace("{", "&#123;"))  # so that no template takes it for an argument
