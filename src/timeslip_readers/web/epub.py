"""A book's chapters, in reading order."""

import io
import posixpath
import zipfile
from functools import partial
from typing import Any
from urllib.parse import unquote

from timeslip_readers.content import Content, ContentBuilder, Unreadable
from timeslip_readers.encoding import decode
from timeslip_readers.office import elements
from timeslip_readers.web import html


def read(data: bytes) -> Content:
    with zipfile.ZipFile(io.BytesIO(data)) as book:

        def listed(name: str, tag: str) -> list[Any]:
            return list(elements.parse(book.read(name)).iterdescendants("{*}" + tag))

        contents = listed("META-INF/container.xml", "rootfile")[0].get("full-path", "")
        items = {item.get("id"): unquote(item.get("href", "")) for item in listed(contents, "item")}
        locks = "META-INF/encryption.xml"  # which may list only fonts
        locked = listed(locks, "CipherReference") if locks in book.namelist() else []
        draft = ContentBuilder()
        for number, entry in enumerate(listed(contents, "itemref"), 1):
            name = posixpath.normpath(posixpath.join(posixpath.dirname(contents), items[entry.get("idref")]))
            if any(unquote(lock.get("URI", "")) == name for lock in locked):
                raise Unreadable("encrypted: the book is copy-protected")
            # Covers and prefaces count too, so the number is not that of a chapter.
            label = f"section {number} ({posixpath.basename(name)})"
            if name not in book.namelist():
                draft.miss(f"{label} is not in the book")
                continue
            text, notice = decode(book.read(name))
            draft.miss(notice)
            html.write(text, draft, label, partial(_sheet, book, posixpath.dirname(name)))
    return draft.finish()


def _sheet(book: zipfile.ZipFile, folder: str, address: str) -> str | None:
    try:
        return decode(book.read(posixpath.normpath(posixpath.join(folder, unquote(address)))))[0]
    except (KeyError, Unreadable):
        return None
