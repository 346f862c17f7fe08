"""The text layer of a PDF, page by page."""

import threading
from contextlib import closing

import pypdfium2
from pypdfium2 import raw

from timeslip.documents.content import Content, Draft, Unreadable
from timeslip.documents.wording import first_ten

_lock = threading.Lock()  # PDFium is not thread-safe, even across documents
_STAMP = 60  # characters: a scanner may add a page number or its own name as real text


def read(data: bytes) -> Content:
    draft, scanned = Draft(), []
    with _lock, closing(_open(data)) as document:
        pages = len(document)
        for number in range(1, pages + 1):
            with closing(document[number - 1]) as page:
                if raw.FPDFPage_GetAnnotCount(page):  # what was typed into a form joins the page when it is reloaded
                    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            with closing(document[number - 1]) as page:
                # PDFium joins a word that was split at the end of a line, and marks where the hyphen was.
                text = page.get_textpage().get_text_range().replace("\ufffe", "").strip()
                if _is_picture(page, text):
                    scanned.append(str(number))
            draft.add(text, f"page {number}")
    content = draft.finish(_missing(scanned, pages))
    if scanned and not content.text:
        raise Unreadable("no text: it is a scan, and needs OCR")
    return content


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


def _missing(scanned: list[str], pages: int) -> str:
    if not scanned:
        return ""
    noun = "page" if len(scanned) == 1 else "pages"
    return f"no text on scanned {noun} {first_ten(scanned)} (of {pages}); the rest was read"
