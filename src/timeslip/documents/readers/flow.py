"""Running text, as word processors and slides hold it: lines, table rows and pages."""

import re
from collections.abc import Iterable

from timeslip.documents.content import Draft
from timeslip.documents.readers.styles import Run, Style, spell

Block = tuple[str, str]  # a paragraph or a table row, and what follows it
PAGE_BREAK = "\f"
APART: Run = ("\0", Style.PLAIN)  # a space between two digits, and nothing elsewhere
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\0+(?=\f*\d)")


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


def add_pages(draft: Draft, blocks: list[Block]) -> None:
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
