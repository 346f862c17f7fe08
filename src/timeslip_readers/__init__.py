"""From a file's bytes to its text. Each format's library is imported when a file first needs it."""

import io
import re
import warnings
import zipfile
from dataclasses import replace
from functools import partial

from timeslip_readers.content import LIMIT, MAX_BYTES, Content, Unreadable
from timeslip_readers.encoding import decode

# Both are part of the cache's key. Raise the version when any reader's output changes.
VERSION = "6"
LIBRARIES = ("chardet", "cssselect2", "tinycss2", "lxml", "openpyxl", "pypdfium2", "python-pptx", "roman-numerals")

_PACKED = (".docx", ".pptx", ".xlsx", ".epub", ".odt")
_HTML = (".html", ".htm", ".xhtml")
_HTML_START = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(?:!doctype html|html)\b", re.I | re.S)
# These may open as a web page does, and their markup is what a question is about.
_SOURCE = (".ejs", ".erb", ".hbs", ".j2", ".jinja", ".jinja2", ".jsp", ".md", ".php", ".svelte", ".twig", ".vue")
_NOTEBOOK_START = re.compile(r'\s*\{\s*"(?:cells|metadata|nbformat)"\s*:')
_OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_MAIL = (".eml", ".mbox", ".mht", ".mhtml")
# A patch from git has such headers too, under a line with its commit's hash, and is read as the text that it is.
_HEADERS = re.compile(rb"(?:From (?![0-9a-f]{40}).*\n)?(?:[\w-]+:.*\n(?:[ \t].*\n)*+)++(?=\r?\n)")
_MAIL_HEADERS = (rb"(?im)^from:", rb"(?im)^(?:mime-version|message-id|received|content-type):")
_MOST_NESTING = 5  # of attachments


def read(data: bytes, suffix: str, depth: int = 0) -> Content:
    """The bytes decide the format, and the lower-case `suffix` only where they cannot. Raises `Unreadable`.

    An `ImportError` says that the format's library is not installed. `depth` is the number of messages that the file
    lies inside.
    """
    if depth > _MOST_NESTING:
        raise Unreadable(f"nested more than {_MOST_NESTING} deep: save it as a file of its own")
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
            content = _read(data, suffix, depth)
    except (Unreadable, ImportError):
        raise
    except Exception as error:  # parsers raise anything at all on a damaged file
        raise Unreadable("corrupt: it cannot be parsed") from error
    if not content.text.strip():
        raise Unreadable(f"no text: {content.missing}" if content.missing else "no text")
    return content


def _read(data: bytes, suffix: str, depth: int) -> Content:
    if not data:
        raise Unreadable("no text: the file is empty")
    if data.startswith(b"PK\x03\x04"):
        return _unpack(data)
    if data.startswith(_OLD_OFFICE):
        if suffix in _PACKED or "EncryptedPackage".encode("utf-16-le") in data:
            raise Unreadable("encrypted, or in an old Office format: save a copy without a password")
        if suffix == ".msg":
            raise Unreadable("an Outlook message: save it as EML")
        raise Unreadable("an old Office format: save it as DOCX, PPTX or XLSX")
    if data.startswith(b"%PDF-") or suffix == ".pdf":
        from timeslip_readers import pdf

        return pdf.read(data)
    if suffix in _PACKED:
        raise Unreadable(f"corrupt: it is not the {suffix[1:].upper()} file that its name says")
    if data.startswith(b"{\\rtf"):
        raise Unreadable("rich text: save it as DOCX")
    if suffix in _MAIL or _is_mail(data):
        from timeslip_readers import mail

        return mail.read(data, partial(read, depth=depth + 1))
    text, notice = decode(data)
    content = _read_text(text, suffix)
    return replace(content, missing="; ".join(filter(None, [notice, content.missing])))


def _is_mail(data: bytes) -> bool:
    headers = _HEADERS.match(data)
    return headers is not None and all(re.search(header, headers[0]) for header in _MAIL_HEADERS)


def _read_text(text: str, suffix: str) -> Content:
    if suffix in _HTML or (suffix not in _SOURCE and _HTML_START.match(text)):
        from timeslip_readers.web import html

        return html.read(text)
    if suffix == ".ipynb" or (_NOTEBOOK_START.match(text) and '"nbformat"' in text and '"cell_type"' in text):
        from timeslip_readers.web import html

        return html.read_notebook(text)
    return Content(text, [(0, "line", 1)])


def _unpack(data: bytes) -> Content:
    from timeslip_readers.office import opendocument, slides, word

    archive = zipfile.ZipFile(io.BytesIO(data))
    _check_size(archive)
    names = archive.namelist()
    kind = archive.read("mimetype") if "mimetype" in names else b""
    if kind.startswith(b"application/vnd.oasis.opendocument.text"):
        return opendocument.read(archive)
    if kind.startswith(b"application/vnd.oasis.opendocument."):
        raise Unreadable("an OpenDocument file that is not text: save it as XLSX, PPTX or PDF")
    if "META-INF/container.xml" in names:
        from timeslip_readers.web import html

        return html.read_book(archive)
    if "[Content_Types].xml" in names:
        folders = {name.partition("/")[0] for name in names}
        if "xl" in folders:
            from timeslip_readers.office import workbook

            return workbook.read(data, archive)
        if "word" in folders:
            return word.read(data)
        if "ppt" in folders:
            return slides.read(data)
    raise Unreadable("a binary file: an archive that is not DOCX, PPTX, XLSX, ODT or EPUB")


def _check_size(archive: zipfile.ZipFile) -> None:
    """The libraries unpack a member in one piece, so first see that none is larger than it says."""
    members = archive.infolist()
    if sum(member.file_size for member in members) > MAX_BYTES:
        raise Unreadable(f"unpacks to more than {LIMIT}")
    for member in members:
        if member.flag_bits & 1:
            raise Unreadable("encrypted: it needs a password")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable("a binary file: an archive compressed as no document is")
        declared = member.file_size
        member.file_size += 1  # zipfile stops reading at this size
        with archive.open(member) as stream:
            if len(stream.read(declared + 1)) > declared:
                raise Unreadable("corrupt: it unpacks to more than it says")
