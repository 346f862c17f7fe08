"""Office's equations, restated as MathML so that every format spells an equation in the same way."""

from collections.abc import Callable
from html import escape
from itertools import groupby
from typing import Any

from timeslip_readers.office.elements import find, find_all, is_on, name_of, setting
from timeslip_readers.web import tree

# The MathML element for each structure, and the order in which it takes the structure's arguments.
_STRUCTURES = {
    "f": ("mfrac", "num", "den"),
    "sSup": ("msup", "e", "sup"),
    "sSub": ("msub", "e", "sub"),
    "sSubSup": ("msubsup", "e", "sub", "sup"),
    "rad": ("mroot", "e", "deg"),
    "limLow": ("munder", "e", "lim"),
    "limUpp": ("mover", "e", "lim"),
}
_SPACE = "<mspace/>"
_NOTHING = "<mrow/>"


def text_of(equation: Any, read_run: Callable[[Any], str]) -> str:
    return tree.equation(_tag("math", _Translation(read_run).row(equation)))


def _tag(name: str, *children: str) -> str:
    return f"<{name}>{''.join(children)}</{name}>"


def _sign(character: str) -> str:
    return _tag("mo", escape(character))


class _Translation:
    def __init__(self, read_run: Callable[[Any], str]) -> None:
        self._read_run = read_run

    def row(self, element: Any) -> str:
        pieces = []
        for are_runs, children in groupby(self._children(element), lambda child: name_of(child) == "r"):
            if are_runs:  # Word splits runs anywhere, even inside a number
                text = "".join(map(self._read_run, children))
                pieces.append(_tag("mtext", escape(text)))
            else:
                pieces += map(self._structure, children)
        return _tag("mrow", *pieces)

    def _children(self, element: Any) -> list[Any]:
        """Those that are shown, with tracked changes accepted."""
        children = []
        for child in find_all(element, "*"):
            name = name_of(child)
            if name in ("ins", "moveTo"):
                children += self._children(child)
            elif name.endswith("Pr") or name in ("del", "moveFrom") or len(child) == 0:
                continue
            elif find(child, f"{name}Pr/ctrlPr/del") is None:
                children.append(child)
        return children

    def _argument(self, element: Any, name: str) -> str:
        return self.row(find(element, name))

    def _structure(self, element: Any) -> str:
        name = name_of(element)
        match name:
            case "rad" if not _is_shown(element, "deg"):
                return _tag("msqrt", self._argument(element, "e"))
            case "f" if setting(element, "fPr/type") == "noBar":
                halves = self._argument(element, "num") + self._argument(element, "den")
                return f'<mfrac linethickness="0">{halves}</mfrac>'
            case _ if name in _STRUCTURES:
                tag, *arguments = _STRUCTURES[name]
                return _tag(tag, *(self._argument(element, argument) for argument in arguments))
            case "d":
                return self._brackets(element)
            case "nary":
                return self._large_operator(element)
            case "m":
                return _tag("mtable", *(self._table_row(find_all(row, "e")) for row in find_all(element, "mr")))
            case "eqArr":
                return _tag("mtable", *(self._table_row([line]) for line in find_all(element, "e")))
            case "func":
                return _tag("mrow", self._argument(element, "fName"), _SPACE, self._argument(element, "e"))
            case "sPre":
                scripts = _tag("msubsup", _NOTHING, self._argument(element, "sub"), self._argument(element, "sup"))
                return _tag("mrow", scripts, _SPACE, self._argument(element, "e"))
            case "acc":
                return _tag("mover", self._argument(element, "e"), _sign(setting(element, "accPr/chr", "\u0302")))
            case "bar" if setting(element, "barPr/pos") == "top":
                return _tag("mover", self._argument(element, "e"), _sign("‾"))
            case "phant" if setting(element, "phantPr/show") in ("0", "false", "off"):
                return _SPACE
            case "borderBox" if any(is_on(element, f"borderBoxPr/strike{way}") for way in ("H", "BLTR", "TLBR")):
                return _tag("mrow", _tag("mtext", "~~"), self._argument(element, "e"), _tag("mtext", "~~"))
        return self.row(element)

    def _brackets(self, element: Any) -> str:
        separator = _sign(setting(element, "dPr/sepChr", "|") or " ")
        inside = separator.join(self.row(item) for item in find_all(element, "e"))
        opening = _sign(setting(element, "dPr/begChr", "("))
        closing = _sign(setting(element, "dPr/endChr", ")"))
        return _tag("mrow", opening, inside, closing)

    def _large_operator(self, element: Any) -> str:
        limits = [self._argument(element, name) if _is_shown(element, name) else _NOTHING for name in ("sub", "sup")]
        operator = _tag("msubsup", _sign(setting(element, "naryPr/chr", "∫")), *limits)
        return _tag("mrow", operator, _SPACE, self._argument(element, "e"))

    def _table_row(self, cells: list[Any]) -> str:
        return _tag("mtr", *(_tag("mtd", self.row(cell)) for cell in cells))


def _is_shown(element: Any, argument: str) -> bool:
    if is_on(element, f"{name_of(element)}Pr/{argument}Hide"):
        return False
    return element.find(f"{{*}}{argument}//{{*}}t") is not None
