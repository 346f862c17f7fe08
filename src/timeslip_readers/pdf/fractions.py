"""Stacked fractions in a PDF, which draws a numerator, a bar and a denominator with nothing to link them."""

import re
from dataclasses import replace

from timeslip_readers import symbols
from timeslip_readers.pdf import lines, tables
from timeslip_readers.pdf.spans import Box, TextSpan, turn

_REACH = 1.3  # of the font's size: how far from the bar the baseline of a numerator or denominator may be


def join(spans: list[TextSpan], rules: list[Box]) -> tuple[list[TextSpan], list[Box]]:
    """The spans with one in place of each fraction, and the rules without the fractions' bars."""
    spans, rules = list(spans), list(rules)
    index = 1
    while index < len(spans):
        if spans[index].baseline < spans[index - 1].baseline - spans[index].size / 2:
            for rule in rules:
                if found := _fraction_at(index, spans, turn(rule, spans[index].direction)):
                    start, end, fraction = found
                    spans[start:end] = [fraction]
                    rules.remove(rule)
                    index = start
                    break
        index += 1
    return spans, rules


def _fraction_at(index: int, spans: list[TextSpan], bar: Box) -> tuple[int, int, TextSpan] | None:
    """The fraction whose denominator begins at this index, after the range of spans that it replaces."""
    left, bottom, right, top = bar
    height = (bottom + top) / 2
    start = end = index
    while start > 0 and _is_within(spans[start - 1], bar) and spans[start - 1].baseline > height:
        start -= 1
    while end < len(spans) and _is_within(spans[end], bar) and spans[end].baseline < height:
        end += 1
    if not start < index < end:
        return None
    parts = spans[start:end]
    width = max(span.right for span in parts) - min(span.left for span in parts)
    if right - left > width + parts[0].size:
        return None
    # An underline, or the rule above a total, has no text beside it at its own height.
    for neighbour in spans[max(start - 1, 0) : start] + spans[end : end + 1]:
        if lines.is_at_mid_height(bar, neighbour):
            written = f"{_spell(spans[start:index])}/{_spell(spans[index:end])}"
            fraction = replace(parts[0], text=parts[0].text[0], fraction=written, left=left, right=right)
            fraction.baseline, fraction.size = neighbour.baseline, neighbour.size
            return start, end, fraction
    return None


def _is_within(span: TextSpan, bar: Box) -> bool:
    left, bottom, right, _ = bar
    margin = span.size / 4
    is_near = abs(span.baseline - bottom) < _REACH * span.size
    return is_near and left - margin < span.left and span.right < right + margin


def _spell(spans: list[TextSpan]) -> str:
    part = [replace(span, text=span.fraction or symbols.spell(span.text, span.font)) for span in spans]
    part[0].gap = ""
    lines.mark_raised(part)
    text = " ".join(tables.spell_spans(part).split())
    if re.fullmatch(r"[\w.,]+", text):
        return text
    return f"({text})"
