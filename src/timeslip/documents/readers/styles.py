"""Plain-text signs for the styles that change what text says: without them, ten squared reads as 102."""

from collections.abc import Iterable
from enum import Flag, auto
from itertools import groupby


class Style(Flag):
    PLAIN = 0
    STRUCK = auto()
    RAISED = auto()
    LOWERED = auto()


Run = tuple[str, Style]
_ORDINALS = ("st", "nd", "rd", "th")  # which Word raises by itself


def signs(before: Run, after: Run, gap: str = "") -> tuple[str, str]:
    """What closes one run and what opens the next, on either side of the white space between them."""
    (left, old), (right, new) = before, after
    ended, begun = old & ~new, new & ~old
    digits_meet = not gap and left[-1:].isdigit() and right[:1].isdigit()
    closing = opening = ""
    if Style.STRUCK in ended:
        closing = "~~"
    elif ended and digits_meet:
        closing = " "
    if Style.STRUCK in begun:
        opening = "~~"
    if Style.RAISED in begun and right not in _ORDINALS:
        opening += "^"
    elif Style.LOWERED in begun and digits_meet:  # so that H2O stays one word
        opening += "_"
    return closing, opening


def spell(runs: Iterable[Run]) -> str:
    pieces, last, gap = [], ("", Style.PLAIN), ""
    for style, group in groupby(runs, key=lambda run: run[1]):
        text = "".join(run[0] for run in group)
        if words := text.strip():
            lead, _, trail = text.partition(words)
            closing, opening = signs(last, (words, style), gap + lead)
            pieces += [closing, gap, lead, opening, words]
            last, gap = (words, style), trail
        else:
            gap += text
    return "".join([*pieces, signs(last, ("", Style.PLAIN))[0], gap])
