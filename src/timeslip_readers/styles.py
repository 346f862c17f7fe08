"""Running text as lines, rows and pages, with signs for its styles: without them, ten squared reads as 102."""

import re
from collections.abc import Iterable
from enum import Flag, auto
from itertools import groupby

from timeslip_readers.content import ContentBuilder


class Style(Flag):
    PLAIN = 0
    STRUCK = auto()
    RAISED = auto()
    LOWERED = auto()


Run = tuple[str, Style]
HEIGHTS = {"superscript": 1, "subscript": -1}  # as Word and Excel name them
_ORDINALS = ("st", "nd", "rd", "th")  # which Word raises by itself
Block = tuple[str, str]  # a paragraph or a table row, and what follows it
PAGE_BREAK = "\f"
APART: Run = ("\0", Style.PLAIN)  # a space between two digits, and nothing elsewhere
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\0+(?=\f*\d)")


def styled(rise: float, *, struck: bool) -> Style:
    style = Style.STRUCK if struck else Style.PLAIN
    if rise > 0:
        style |= Style.RAISED
    elif rise < 0:
        style |= Style.LOWERED
    return style


def signs(before: Run, after: Run, gap: str = "") -> tuple[str, str]:
    """What closes one run and what opens the next, on either side of the white space between them."""
    (left, old), (right, new) = before, after
    if old is new:
        return "", ""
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


def line_of(runs: Iterable[Run]) -> str:
    return _BETWEEN_DIGITS.sub(" ", spell(runs)).replace("\0", "")


def labelled(label: str, text: str) -> str:
    """A list item behind its number, both on the page where the item begins."""
    if not label:
        return text
    words = text.lstrip(PAGE_BREAK)
    return f"{text.removesuffix(words)}{label} {words}"


def row_of(cells: list[str]) -> Block:
    turns = max((cell.count(PAGE_BREAK) for cell in cells), default=0)  # each cell records the same break
    texts = [" ".join(cell.replace(PAGE_BREAK, "").split()) for cell in cells]
    return PAGE_BREAK * turns + " | ".join(texts), "\n"


def joined(blocks: Iterable[Block]) -> str:
    return "".join(text + end for text, end in blocks).replace(PAGE_BREAK, "").strip()


def add_pages(draft: ContentBuilder, blocks: list[Block]) -> None:
    """A document has pages only once it is laid out. If its writer recorded none, places are paragraphs."""
    is_paged = any(PAGE_BREAK in text for text, _ in blocks)
    page = 1
    for number, (text, end) in enumerate(blocks, 1):
        for position, piece in enumerate(text.split(PAGE_BREAK)):
            if position > 0:
                page += 1
            if piece.isspace():
                draft.extend(piece)
            elif is_paged:
                draft.add(piece, f"page {page}", end="")
            else:
                draft.add(piece, f"paragraph {number}", end="")
        draft.extend(end)
