"""Right-to-left text in the order in which it is read. A PDF holds only where each letter is drawn."""

import re
import unicodedata
from itertools import groupby, pairwise

from timeslip_readers.pdf.lines import SPACE, Line
from timeslip_readers.pdf.spans import TextLayer, TextSpan

RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_SHAPED = re.compile("[\ufb1d-\ufdff\ufe70-\ufefc]+")
# These match a string with a letter for each glyph: R and L for letters, 9 for digits, and punctuation as it is.
_NUMBER = r"[$€£]?9+(?:[-.,:/]9+)*%?"
_LATIN_RUN = re.compile(rf"(?:9+[-.]?)*L(?:[^R]*L)?(?:[- .]?{_NUMBER})?|{_NUMBER}")
_RIGHT_TO_LEFT_RUN = re.compile(r"R(?:[^L]*R)?")
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


def reorder(line: Line, layer: TextLayer) -> Line:
    """The line as one span for each glyph, in reading order."""
    glyphs = _glyphs([part for span in line for part in layer.split(span, r"\S")], layer)
    kinds = "".join(map(_kind, glyphs))
    if kinds.count("R") >= kinds.count("L") or kinds[0] == kinds[-1] == "R":
        glyphs = _reverse(glyphs)
    else:
        for run in _RIGHT_TO_LEFT_RUN.finditer(kinds):
            glyphs[run.start() : run.end()] = _reverse(glyphs[run.start() : run.end()])
    _face_brackets(glyphs)
    ordered, gap = [], ""
    for glyph in glyphs:
        if glyph is None:
            gap = " "
        else:
            glyph.gap, gap = gap, ""
            glyph.text = _SHAPED.sub(lambda shaped: unicodedata.normalize("NFKC", shaped[0]), glyph.text)
            ordered.append(glyph)
    return ordered


def _glyphs(characters: list[TextSpan], layer: TextLayer) -> list[TextSpan | None]:
    """From left to right, with None for a space. The letters of a ligature share one place."""
    marks = [character for character in characters if unicodedata.combining(character.text)]
    letters = [character for character in characters if not unicodedata.combining(character.text)]
    if not letters:
        return [*marks]
    glyphs = []
    for _, group in groupby(letters, lambda letter: (letter.left, letter.right)):
        glyph, *rest = group
        glyph.text += "".join(letter.text for letter in rest)
        if RIGHT_TO_LEFT.match(glyph.text) and not re.fullmatch("ل[اأإآ]", glyph.text):
            glyph.text = glyph.text[::-1]  # PDFium reversed it along with its line
        glyphs.append(glyph)
    for mark in marks:
        base = _base_of(mark, glyphs)
        base.text += mark.text
        base.left = min(base.left, mark.left)
    glyphs.sort(key=lambda glyph: glyph.middle)
    spaces = layer.spaces(characters)
    spaced: list[TextSpan | None] = [glyphs[0]]
    for last, glyph in pairwise(glyphs):
        if _are_apart(last, glyph, spaces, layer):
            spaced.append(None)
        spaced.append(glyph)
    return spaced


def _base_of(mark: TextSpan, glyphs: list[TextSpan]) -> TextSpan:
    """PDFium may divide one glyph's width between a letter and its marks, which then lie just to its left."""
    if mark.right > mark.left:
        for glyph in glyphs:
            if abs(glyph.left - mark.right) < 0.01:
                return glyph
    return min(glyphs, key=lambda glyph: abs(glyph.middle - mark.middle))


def _are_apart(last: TextSpan, glyph: TextSpan, spaces: list[float], layer: TextLayer) -> bool:
    """The box of a letter may be narrower than the letter, most of all under a mark, so a small gap needs a space."""
    gap = (glyph.left - last.right) / (glyph.size or 1)
    if gap <= SPACE:
        return False
    if spaces and any(map(unicodedata.combining, last.text + glyph.text)):
        return gap > 0.7 or any(last.left < space < glyph.middle for space in spaces)
    neighbours = "".join(layer.text[max(span.start - 1, 0) : span.end + 1] for span in (last, glyph))
    return gap > 1.5 * SPACE or any(map(str.isspace, neighbours))


def _kind(glyph: TextSpan | None) -> str:
    if glyph is None:
        return " "
    kinds = {"R": "R", "AL": "R", "L": "L", "EN": "9", "AN": "9"}
    return kinds.get(unicodedata.bidirectional(glyph.text[0]), glyph.text[0])


def _reverse(glyphs: list[TextSpan | None]) -> list[TextSpan | None]:
    """Numbers and Latin words keep their order."""
    kinds = "".join(map(_kind, glyphs))
    if any(glyph and unicodedata.bidirectional(glyph.text[0]) == "AL" for glyph in glyphs):
        # Among Arabic letters, the numbers that a hyphen joins run leftwards too.
        kinds = re.sub(r"(?<![L9-])9+(?:-9+)+", lambda numbers: numbers[0].replace("-", " "), kinds)
    for run in _LATIN_RUN.finditer(kinds):
        glyphs[run.start() : run.end()] = reversed(glyphs[run.start() : run.end()])
    return glyphs[::-1]


def _face_brackets(glyphs: list[TextSpan | None]) -> None:
    """Writers and PDFium each may have mirrored a bracket, so the spaces around it say which way it faces."""
    for before, glyph, after in zip([None, *glyphs], glyphs, [*glyphs[1:], None], strict=False):
        for opening, closing in _BRACKETS:
            if glyph is not None and glyph.text in (opening, closing):
                if before is None and after is not None:
                    glyph.text = opening
                elif before is not None and _kind(after) in " .,:،":
                    glyph.text = closing
