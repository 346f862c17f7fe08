"""From the paths that a user gave to the text in them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timeslip_readers as readers
from timeslip.core import credentials
from timeslip.documents.cache import DocumentCache, Index
from timeslip.errors import InvalidInput, MissingExtra
from timeslip.workspace.ignored import IgnoreRules
from timeslip_readers.content import LIMIT, MAX_BYTES, Content, Unreadable

STDIN = "<stdin>"


@dataclass(frozen=True, eq=False)
class Document:
    """A file that was read: its text, and the index by which a `Catalogue` finds its passages."""

    path: str  # as the user would write it
    content: Content
    index: Index

    @property
    def text(self) -> str:
        return self.content.text


@dataclass(frozen=True)
class Skipped:
    """A file that was not read, or not wholly, and why."""

    path: str
    reason: str


def load(paths: Sequence[str | os.PathLike[str]]) -> Iterator[Document | Skipped]:
    """Raises `InvalidInput` if a path does not exist, or if there is no telling what git ignores in a folder."""
    for path in paths:
        if path != "-" and not os.path.lexists(path):
            raise InvalidInput(f"there is no file or folder at {os.fspath(path) or repr('')}")
    cache, seen = DocumentCache(), set()
    named = {Path(os.path.realpath(path)) for path in paths if path != "-"}
    for path in dict.fromkeys(paths):
        if path == "-":
            yield from _read(STDIN, _piped)
            continue
        for found in _files(Path(path)):
            if isinstance(found, Skipped):
                yield found
                continue
            written, real = found
            if real not in seen and not cache.owns(real):
                seen.add(real)
                yield from _read(str(written), partial(_file, written, cache, real in named))
    cache.prune()


def _files(given: Path) -> Iterator[tuple[Path, Path] | Skipped]:
    """Each file, as the user would write it and as it really is."""
    real = Path(os.path.realpath(given))
    if os.path.isdir(given):
        yield from _walk(given, real, real, IgnoreRules.at(real))
    else:
        yield given, real


def _walk(folder: Path, real: Path, root: Path, rules: IgnoreRules) -> Iterator[tuple[Path, Path] | Skipped]:
    try:
        with os.scandir(folder) as entries:
            children = sorted((e.name, e.is_dir(follow_symlinks=False), e.is_symlink()) for e in entries)
    except OSError as error:
        yield Skipped(str(folder), error.strerror or str(error))
        return
    for name, is_folder, is_link in children:
        child, target = folder / name, real / name
        if name.startswith(".") or rules.ignores(name, is_folder):
            continue
        if is_folder:
            yield from _walk(child, target, root, rules.inside(target))
        elif not is_link:
            yield child, target
        # No link is followed. What one leads to inside the folder is read under its own name, or is meant not to be.
        elif not Path(os.path.realpath(child)).is_relative_to(root):
            yield Skipped(str(child), "a link to somewhere outside the folder")
        elif not os.path.exists(child):
            yield Skipped(str(child), "a broken link")


def _read(name: str, read: Callable[[], tuple[Content, Index]]) -> Iterator[Document | Skipped]:
    try:
        content, index = read()
    except OSError as error:
        yield Skipped(name, error.strerror or str(error))
    except ImportError:
        yield Skipped(name, str(MissingExtra("reading it", "documents")))
    except Unreadable as error:
        yield Skipped(name, str(error))
    else:
        yield Document(name, content, index)
        if content.missing:
            yield Skipped(name, content.missing)


def _file(path: Path, cache: DocumentCache, named: bool) -> tuple[Content, Index]:
    """A file of credentials is read only if the user named it, and is never cached."""
    secret_name = credentials.by_name(path)
    if secret_name and not named:
        raise Unreadable("credentials, by its name: name the file to have it read")
    data, suffix = _bytes(path), path.suffix.lower()
    in_settings = credentials.is_settings(path)
    entry = cache.entry(data, suffix, in_settings)
    if cached := cache.load(entry):
        return cached
    content = readers.read(data, suffix)
    secret = credentials.in_text(content.text, in_settings=in_settings) or _enclosed_secret(content)
    if secret and not named:
        raise Unreadable(f"credentials, as it seems to hold {secret}: name the file to have it read")
    index = Index.of(content.text)
    if not secret and not secret_name:
        cache.save(entry, content, index)
    return content, index


def _enclosed_secret(content: Content) -> str | None:
    """An attachment is judged by its own name and kind, as it would be in a folder."""
    for name, text in content.enclosed:
        if credentials.by_name(Path(name)):
            return f"some in its attachment {name}"
        if secret := credentials.in_text(text, in_settings=credentials.is_settings(Path(name))):
            return f"{secret} in its attachment {name}"
    return None


def _bytes(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a regular file")
    if status.st_size > MAX_BYTES:
        raise Unreadable(f"larger than {LIMIT}")
    return path.read_bytes()


def _piped() -> tuple[Content, Index]:
    """Never cached: it may have been piped so that it would not be on the disk."""
    data = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_BYTES:
        raise Unreadable(f"larger than {LIMIT}")
    content = readers.read(data, "")
    return content, Index.of(content.text)
