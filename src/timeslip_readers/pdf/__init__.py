"""The text layer of a PDF, page by page."""

import re
import threading
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import pypdfium2
from pypdfium2 import raw

from timeslip_readers import symbols
from timeslip_readers.content import THE_REST, Content, ContentBuilder, Unreadable
from timeslip_readers.pdf import bidi, lines, tables
from timeslip_readers.pdf.drawing import Drawing
from timeslip_readers.pdf.lines import Line
from timeslip_readers.pdf.spans import Box, TextLayer, TextSpan, turn

_lock = threading.Lock()  # PDFium is not thread-safe, even across documents
_STAMP = 60  # characters: a scanner may add a page number or its own name as real text
_MEANINGLESS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ue000-\uf8ff]")  # controls, and a font's private codes
_SCANNED = "no text on scanned"
_HIDDEN = "hidden text was left out on"
_UNALIGNED = "a table's values could not be matched to its headings on"
_UNMAPPED = "a font does not say what its characters are, so some may be wrong on"
_BREAK = "\ufffe"  # stands for a hyphen at the end of a line, and the line break after it
_AT_LINE_END = re.compile(r"[-\u2010\u00ad\ufffe](?<=\w.)\n(?=\w)")
_SPLIT_WORD = re.compile(r"(?<![\w-])[\w-]*+\ufffe[\w\ufffe-]*")
_WORD = re.compile(r"[\w\ufffe-]+")
_BAR_REACH = 1.3  # of the font's size: how far from the bar the baseline of a numerator or denominator may be


def read(data: bytes) -> Content:
    texts = []
    faults: dict[str, list[str]] = {}  # the pages on which each was found
    with _lock, closing(_open(data)) as document:
        for number in range(1, len(document) + 1):
            with closing(document[number - 1]) as page:
                if raw.FPDFPage_GetAnnotCount(page):  # what was typed into a form joins the page when it is reloaded
                    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            with closing(document[number - 1]) as page, closing(page.get_textpage()) as textpage:
                text, found = _read_page(page, TextLayer(textpage))
            texts.append(text)
            for fault in found:
                faults.setdefault(fault, []).append(str(number))
    draft = ContentBuilder()
    for number, text in enumerate(_rejoin_words(texts), 1):
        draft.add(text, f"page {number}")
    if _SCANNED in faults and not draft.size:
        raise Unreadable("no text: it is a scan, and needs OCR")
    for fault, numbers in faults.items():
        draft.miss(f"{fault} {_pages(numbers)} (of {len(texts)})")
    return draft.finish(THE_REST)


def _read_page(page: pypdfium2.PdfPage, layer: TextLayer) -> tuple[str, list[str]]:
    """Its text, and what kept any of it from being read."""
    faults = []
    if _is_picture(page, layer.text.strip()):
        faults.append(_SCANNED)
    if not layer.text.strip():
        return "", faults
    drawing, spans = Drawing(page), layer.spans()
    visible = drawing.visible(spans, layer)
    if _ink(visible) < _ink(spans):
        faults.append(_HIDDEN)
    visible, rules = _join_fractions(visible, drawing.rules)
    written = []
    for direction, group in groupby(lines.lines(visible), lambda line: line[0].direction):
        turned = [turn(rule, direction) for rule in rules]
        texts, is_in_doubt = tables.write([_read_line(line, turned, layer) for line in group], turned)
        written += texts
        if is_in_doubt and _UNALIGNED not in faults:
            faults.append(_UNALIGNED)
    text = "\n".join(written)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # PDFium counts in halves of a pair
    text = _MEANINGLESS.sub("\ufffd", text)
    if "\ufffd" in text or layer.has_unmapped_characters():
        faults.append(_UNMAPPED)
    return text, faults


def _ink(spans: list[TextSpan]) -> int:
    return len("".join("".join(span.text for span in spans).split()))


def _read_line(line: Line, rules: list[Box], layer: TextLayer) -> Line:
    line = lines.mark_struck(line, rules, layer)
    if any(bidi.RIGHT_TO_LEFT.search(span.text) for span in line):
        line = bidi.reorder(line, layer)
    else:
        line = [part for span in line for part in tables.split_at_gaps(span, layer)]
    lines.mark_raised(line)
    for span in line:
        span.text = span.fraction or symbols.drawn_in_pdf(span.text, span.font)
    return line


def _open(data: bytes) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("encrypted: it needs a password") from error
        raise


def _is_picture(page: pypdfium2.PdfPage, text: str) -> bool:
    if len(text) > _STAMP:
        return False
    if not text:
        return any(page.get_objects())
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > page.get_width() * page.get_height() / 2)


def _pages(numbers: list[str]) -> str:
    noun = "page" if len(numbers) == 1 else "pages"
    listed = ", ".join(numbers[:10])
    if len(numbers) > 10:
        listed += f" and {len(numbers) - 10} more"
    return f"{noun} {listed}"


def _rejoin_words(pages: list[str]) -> list[str]:
    """A hyphen that ends a line stays, unless the document elsewhere spells the word whole and never with it."""
    pages = [_AT_LINE_END.sub(_BREAK, page) for page in pages]
    distinct = set(" ".join(pages).lower().split())  # far less to search than the whole text
    words = set(_WORD.findall(" ".join(distinct)))

    def spelling(match: re.Match[str]) -> str:
        word = match[0]
        whole, hyphenated = word.replace(_BREAK, ""), word.replace(_BREAK, "-")
        is_ordinary = whole.isalpha() and whole[1:].islower() and not word.endswith(_BREAK)
        if is_ordinary and whole.lower() in words and hyphenated.lower() not in words:
            return whole
        return hyphenated

    return [_SPLIT_WORD.sub(spelling, page) for page in pages]


def _join_fractions(spans: list[TextSpan], rules: list[Box]) -> tuple[list[TextSpan], list[Box]]:
    """One span in place of each stacked fraction, whose parts a PDF does not link, and the rules without its bar."""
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
    while start > 0 and _is_at_bar(spans[start - 1], bar) and spans[start - 1].baseline > height:
        start -= 1
    while end < len(spans) and _is_at_bar(spans[end], bar) and spans[end].baseline < height:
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
            written = f"{_fraction_part(spans[start:index])}/{_fraction_part(spans[index:end])}"
            fraction = replace(parts[0], text=parts[0].text[0], fraction=written, left=left, right=right)
            fraction.baseline, fraction.size = neighbour.baseline, neighbour.size
            return start, end, fraction
    return None


def _is_at_bar(span: TextSpan, bar: Box) -> bool:
    left, bottom, right, _ = bar
    margin = span.size / 4
    is_near = abs(span.baseline - bottom) < _BAR_REACH * span.size
    return is_near and left - margin < span.left and span.right < right + margin


def _fraction_part(spans: list[TextSpan]) -> str:
    part = [replace(span, text=span.fraction or symbols.drawn_in_pdf(span.text, span.font)) for span in spans]
    part[0].gap = ""
    lines.mark_raised(part)
    text = " ".join(tables.spell_spans(part).split())
    if re.fullmatch(r"[\w.,]+", text):
        return text
    return f"({text})"
