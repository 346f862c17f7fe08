"""How many pages an attached PDF has. The base install has no PDF library, and a price needs only this number."""

import base64
import re
import zlib

_PAGE = re.compile(rb"/Type\s*/Page(?![A-Za-z0-9])")
# Since PDF 1.5, the objects that describe pages may be packed into compressed streams.
_OBJECT_STREAM = re.compile(rb"/Type\s*/ObjStm\b.{0,500}?stream\r?\n", re.DOTALL)
_ENDS_STREAM = b"endstream"
_MOST_UNPACKED = 2**25  # bytes, for the whole file


def pdf_pages(url: str) -> int:
    """The pages of a PDF given as a data: URL or as bare base64. 0 for a link, another file, or pages under a lock."""
    try:
        data = base64.b64decode(url.rpartition(",")[2])
    except ValueError:
        return 0
    if b"%PDF-" not in data[:1024]:
        return 0
    pages, room = len(_PAGE.findall(data)), _MOST_UNPACKED
    for piece in data.split(_ENDS_STREAM):
        if room > 0 and (header := _OBJECT_STREAM.search(piece)):
            objects = _unpacked(piece[header.end() :], room)
            pages += len(_PAGE.findall(objects))
            room -= len(objects)
    return pages


def _unpacked(stream: bytes, limit: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(stream, limit)
    except zlib.error:  # encrypted, or not compressed and so counted already
        return b""
