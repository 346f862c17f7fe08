"""The spans of a PDF page as lines, with the styles that their places and the rules show."""

from collections import Counter
from itertools import pairwise

from timeslip_readers.pdf.spans import Box, TextLayer, TextSpan, overlap, turn
from timeslip_readers.styles import Style

Line = list[TextSpan]
SPACE = 0.17  # of the font's size: a wider gap divides words


def lines(spans: list[TextSpan]) -> list[Line]:
    """The page's lines, and after them any stamp that lies across them."""
    stamps = _stamp_looks(spans)
    body = [span for span in spans if _look(span) not in stamps]
    stamped = [span for span in spans if _look(span) in stamps]
    return _gather(body) + _gather(stamped)


def _look(span: TextSpan) -> tuple[complex, int]:
    return span.direction, round(span.size)


def _stamp_looks(spans: list[TextSpan]) -> set[tuple[complex, int]]:
    """A stamp is turned or large, and lies over other text. Each of its letters may be drawn apart."""
    letters: Counter[tuple[complex, int]] = Counter()
    for span in spans:
        letters[_look(span)] += len(span.text)
    usual_direction, usual_size = max(letters, key=letters.__getitem__, default=(1, 0))
    body = [span for span in spans if span.direction == usual_direction and span.size <= usual_size * 1.5]
    boxes = [span.box for span in body]
    looks = set()
    for span in spans:
        if span.direction != usual_direction or span.size > usual_size * 1.5:
            is_slanted = bool(span.direction.real and span.direction.imag) and span.direction != usual_direction
            margin = min(span.size / 5, (span.right - span.left) / 3)
            inner = (span.left + margin, span.baseline, span.right - margin, span.baseline + span.size * 0.7)
            inner = turn(inner, 1 / span.direction)
            if is_slanted or any(overlap(inner, box) for box in boxes):
                looks.add(_look(span))
    return looks


def _gather(spans: list[TextSpan]) -> list[Line]:
    gathered: list[Line] = []
    for span in spans:
        if len(gathered) > 1 and _resumes(gathered[-2][-1], gathered[-1][-1], span):
            gathered[-2].append(span)
        elif gathered and _continues(gathered[-1], span):
            gathered[-1].append(span)
        else:
            gathered.append([span])
    for line in gathered:
        if abs(line[0].baseline - line[-1].baseline) < line[0].size * 0.9:  # or it runs down the page
            line.sort(key=lambda span: span.left)
            for last, span in pairwise(line):
                span.gap = _gap(last, span)
        line[0].gap = ""
    return gathered


def _gap(last: TextSpan, span: TextSpan) -> str:
    gap = span.gap
    if not _is_next(last, span):  # PDFium's gap was about something else
        gap = ""
        if span.left - last.right > SPACE * min(span.size, last.size):
            gap = " "
    if not gap and (last.fraction or span.fraction) and last.text[-1].isalnum() and span.text[0].isalnum():
        return " "
    if not gap and last.text[-1].isdigit() and span.text[0].isdigit() and _is_unrelated(last, span):
        return " "
    return gap


def _is_next(last: TextSpan, span: TextSpan) -> bool:
    """Whether PDFium has them side by side."""
    return span.start == last.end + len(span.gap) and "\n" not in span.gap and not last.text.endswith("\ufffe")


def _is_unrelated(last: TextSpan, span: TextSpan) -> bool:
    """Digits are not one number if one is printed over the other, or is much smaller on the same baseline."""
    smaller, larger = sorted([last.size, span.size])
    if abs(span.baseline - last.baseline) < larger * 0.08 and smaller < larger * 0.7:
        return True
    return min(last.right, span.right) - max(last.left, span.left) > smaller / 3


def _is_stacked(one: TextSpan, other: TextSpan) -> bool:
    """Whether one stands over the other, rather than beside it."""
    smaller = min(one.size, other.size)
    shared_width = min(one.right, other.right) - max(one.left, other.left)
    return abs(one.baseline - other.baseline) > smaller * 0.7 and shared_width > smaller / 3


def _resumes(earlier: TextSpan, last: TextSpan, span: TextSpan) -> bool:
    """PDFium may shuffle a large line with the small one close under it. Whether this span goes back to the first."""
    if span.baseline == last.baseline or _look(span) == _look(last) or _look(span) != _look(earlier):
        return False
    return span.baseline == earlier.baseline and abs(span.left - earlier.right) < span.size / 2


def _continues(line: Line, span: TextSpan) -> bool:
    last = line[-1]
    if span.direction != last.direction:
        return False
    smaller, larger = sorted([last.size, span.size])
    may_be_new_line = not _is_next(last, span) or smaller < larger * 0.7
    if may_be_new_line and span.baseline != last.baseline and any(_is_stacked(earlier, span) for earlier in line):
        return False
    rise = abs(span.baseline - last.baseline) / (larger or 1)
    if _is_next(last, span):
        return rise < 0.9 or not span.text.isascii()  # Chinese and Japanese may run down the page
    return rise < 0.2 or (rise < 0.7 and max(span.left - last.right, last.left - span.right) < last.size)


def mark_raised(line: Line) -> None:
    """Compare each span with the last plain one, or at a line's start with the larger one that it touches."""
    plain = line[0]
    if len(line) > 1 and line[1].size > plain.size * 1.1 and not line[1].gap:
        plain = line[1]
    last = plain
    for span in line:
        rise = (span.baseline - plain.baseline) / (plain.size or 1)
        is_smaller = plain.size * 0.35 < span.size < plain.size * 0.95
        touches = max(span.left - last.right, last.left - span.right) < plain.size / 2
        is_marker = is_smaller or (span.text[0].isdigit() and not span.gap and span.size < plain.size * 1.05)
        if touches and is_marker and 0.15 < rise < 0.8:
            span.style |= Style.RAISED
        elif touches and is_marker and -0.6 < rise < -0.08:
            span.style |= Style.LOWERED
        else:
            plain = span
        last = span


def mark_struck(line: Line, rules: list[Box], layer: TextLayer) -> Line:
    """A rule strikes text if it runs through the small letters and, unlike a chart's grid, ends where text does."""
    size = max(span.size for span in line)
    first, last = min(span.left for span in line) - size, max(span.right for span in line) + size
    floor, ceiling = min(span.baseline for span in line), max(span.baseline for span in line) + size
    short = [rule for rule in rules if first < rule[0] < rule[2] < last and floor < rule[3] < ceiling]
    strokes = [rule for rule in short if any(is_at_mid_height(rule, span) for span in line)]
    if not strokes:
        return line
    characters = [part for span in line for part in layer.split(span, r"\S")]
    for character in characters:
        if any(rule[0] < character.middle < rule[2] and is_at_mid_height(rule, character) for rule in strokes):
            character.style |= Style.STRUCK
    return characters


def is_at_mid_height(rule: Box, span: TextSpan) -> bool:
    """Whether the rule is level, and as high as the span's small letters."""
    left, bottom, right, top = rule
    rise = (bottom + top) / 2 - span.baseline
    return right - left > top - bottom and 0.12 * span.size < rise < 0.55 * span.size
