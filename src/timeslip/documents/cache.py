"""Text and passages that were worked out before, kept under a hash of the file's bytes."""

import hashlib
import json
import os
import tempfile
import time
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import timeslip_readers as readers
from timeslip.core import credentials
from timeslip.documents.index import Index
from timeslip.search import analysis
from timeslip.upkeep import document_cache
from timeslip_readers.content import Content

_LAYOUT = "1"
_KEPT_SECONDS = 30 * 24 * 3600


class Cache:
    """An entry is a checksum, a line of JSON, the text and the index. One that fails its checksum is a miss.

    Only text in which no credential was found may be saved, so what is loaded needs no second look.
    """

    def __init__(self) -> None:
        self._folder = document_cache.folder()
        self._versions = [_LAYOUT, readers.VERSION, analysis.VERSION, credentials.VERSION]
        self._versions += map(_version, readers.LIBRARIES)

    def key(self, data: bytes, suffix: str, in_settings: bool) -> str:
        """A hash of all that decides how a file is read, and whether it seems to hold credentials."""
        digest = hashlib.sha256(json.dumps([*self._versions, suffix, in_settings]).encode())
        digest.update(data)
        return digest.hexdigest()

    def load(self, key: str) -> tuple[Content, Index] | None:
        path = self._folder / (key + document_cache.SUFFIX)
        try:
            with open(path, "rb") as file:
                checksum, body = file.read(8), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, body):
            return None
        with suppress(OSError):
            os.utime(path)
        header, _, rest = body.partition(b"\n")
        size, marks, missing, spans = json.loads(header)
        return Content(rest[:size].decode(errors="surrogatepass"), marks, missing), Index(spans, rest[size:])

    def save(self, key: str, content: Content, index: Index) -> None:
        text = content.text.encode(errors="surrogatepass")
        header = json.dumps([len(text), content.marks, content.missing, index.spans])
        body = b"".join([header.encode(), b"\n", text, index.lines])
        with suppress(OSError):  # a cache that cannot be written only costs time
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            # Only its owner can read a temporary file, and the rename shows another process all of it or none.
            descriptor, draft = tempfile.mkstemp(document_cache.SUFFIX, dir=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_checksum(key, body) + body)
                os.replace(draft, self._folder / (key + document_cache.SUFFIX))
            finally:
                Path(draft).unlink(missing_ok=True)

    def owns(self, path: Path) -> bool:
        return path.suffix == document_cache.SUFFIX and path.parent == self._folder

    def prune(self) -> None:
        """Delete what has not been used for a month."""
        oldest = time.time() - _KEPT_SECONDS
        with suppress(OSError):
            for entry in document_cache.entries():
                with suppress(OSError):
                    if entry.stat().st_mtime < oldest:
                        entry.unlink()


def _checksum(key: str, body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body, zlib.crc32(key.encode()))


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return ""
