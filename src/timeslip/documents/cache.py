"""Text and passages that were worked out before, kept under a hash of the file's bytes."""

import hashlib
import json
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import timeslip_readers as readers
from timeslip import folders
from timeslip.core import credentials
from timeslip.search import analysis
from timeslip_readers.content import Content

_LAYOUT = "1"
_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Index:
    """One file's passages and terms, searched as loaded: building a table of them would take most of a second run."""

    spans: Sequence[tuple[int, int, int]]  # each passage's start, end and number of terms
    lines: bytes  # one for each term: the term, a tab, then pairs of a passage and a count

    @classmethod
    def of(cls, text: str) -> "Index":
        spans, holders = [], defaultdict(list)
        for number, passage in enumerate(analysis.passages(text)):
            spans.append((passage.start, passage.end, passage.length))
            for term, count in passage.counts.items():
                holders[term].append(f"{number} {count}")
        lines = "".join(f"\n{term}\t{' '.join(pairs)}" for term, pairs in holders.items())
        return cls(spans, f"{lines}\n".encode(errors="surrogatepass"))

    def counts(self, term: str) -> dict[int, int]:
        """How often the term occurs in each passage that has it, in their order."""
        key = f"\n{term}\t".encode(errors="surrogatepass")
        start = self.lines.find(key)
        if start < 0:
            return {}
        numbers = map(int, self.lines[start + len(key) : self.lines.index(b"\n", start + 1)].split())
        return dict(zip(numbers, numbers, strict=True))


class DocumentCache:
    """An entry is a checksum, a line of JSON, the text and the index. One that fails its checksum is a miss.

    Only text in which no credential was found may be saved, so what is loaded needs no second look.
    """

    def __init__(self) -> None:
        self._folder = folders.document_cache()
        self._versions = [_LAYOUT, readers.VERSION, analysis.VERSION, credentials.VERSION]
        self._versions += map(_version, readers.LIBRARIES)

    def entry(self, data: bytes, suffix: str, in_settings: bool) -> Path:
        """Named by a hash of all that decides how a file is read, and whether it seems to hold credentials."""
        digest = hashlib.sha256(json.dumps([*self._versions, suffix, in_settings]).encode())
        digest.update(data)
        return self._folder / (digest.hexdigest() + folders.DOCUMENT_SUFFIX)

    def load(self, entry: Path) -> tuple[Content, Index] | None:
        try:
            with open(entry, "rb") as file:
                checksum, body = file.read(8), file.read()
        except OSError:
            return None
        if checksum != _checksum(entry, body):
            return None
        with suppress(OSError):
            os.utime(entry)
        header, _, rest = body.partition(b"\n")
        size, marks, missing, spans = json.loads(header)
        return Content(rest[:size].decode(errors="surrogatepass"), marks, missing), Index(spans, rest[size:])

    def save(self, entry: Path, content: Content, index: Index) -> None:
        text = content.text.encode(errors="surrogatepass")
        header = json.dumps([len(text), content.marks, content.missing, index.spans])
        body = b"".join([header.encode(), b"\n", text, index.lines])
        with suppress(OSError):  # a cache that cannot be written only costs time
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            entry.unlink(missing_ok=True)  # one that failed its checksum, as this one will until it is whole
            with open(os.open(entry, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(_checksum(entry, body) + body)

    def owns(self, path: Path) -> bool:
        return path.suffix == folders.DOCUMENT_SUFFIX and path.parent == self._folder

    def prune(self) -> None:
        """Delete what has not been used for a month."""
        oldest = time.time() - _KEPT_SECONDS
        with suppress(OSError):
            for entry in folders.cached_documents():
                with suppress(OSError):
                    if entry.stat().st_mtime < oldest:
                        entry.unlink()


def _checksum(entry: Path, body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body, zlib.crc32(entry.stem.encode()))


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return ""
