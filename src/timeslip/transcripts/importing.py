"""Bringing a file into a store, whichever program wrote it: once, or again and again as it grows."""

import io
import os
import re
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from timeslip.core.entries import Entry
from timeslip.errors import InvalidInput, StoreError, TimeslipError
from timeslip.timeline import names
from timeslip.timeline.forest import SEVERAL, Forest, Overtaken, draft_of
from timeslip.transcripts import chatgpt, claude_code, codex, provider, tree
from timeslip.transcripts.records import Record, read_records
from timeslip.transcripts.writing import Progress, TranscriptWriter

LARGEST_FILE = 2**30
_ATTEMPTS = 20  # one is lost only to another writer of the same conversations
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_ZIP = b"PK\x03\x04"
_IN_CHATGPT_ZIP = re.compile(r"(.*/)?conversations(-\d+)?\.json")  # a large export is split into numbered files
_READERS = {
    "Claude Code": (claude_code.recognises, claude_code.read),
    "Codex": (codex.recognises, codex.read),
    "ChatGPT": (chatgpt.recognises, chatgpt.read),
    "SWE-agent": (provider.recognises_swe_agent, provider.read_swe_agent),
    "provider messages": (provider.recognises, provider.read),
}
_SHORTEST_PAUSE = 2.0


@dataclass(frozen=True)
class ImportedConversation:
    head: str  # the live leaf
    messages: int  # on that timeline
    source: str
    file: str


@dataclass(frozen=True)
class Imported:
    conversations: list[ImportedConversation]
    warnings: list[str]
    added: int  # messages that the store did not have, on any branch


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())


def import_found(forest: Forest, file: Path, given: Path | None, progress: Progress = lambda share: None) -> Imported:
    """A file that was only found in a folder gets a warning if it is no transcript: nobody said that it is one."""
    try:
        return import_file(forest, file, progress)
    except InvalidInput as error:
        if file == given:
            raise
        return Imported([], [str(error)], 0)


def import_file(forest: Forest, path: str | os.PathLike[str], progress: Progress = lambda share: None) -> Imported:
    """Add whatever of the file is readable and new, in one transaction, which begins once all its rows are made.

    Raises `InvalidInput`, having stored nothing, if the file cannot be opened, is too large or holds no conversation.
    """
    try:
        data = _bytes(Path(path))
        for _ in range(_ATTEMPTS):
            with suppress(Overtaken):
                return _attempt(forest, data, str(path), progress)
    except OSError as error:
        raise InvalidInput(f"cannot import {path}: {error.strerror}") from error
    except RecursionError as error:
        raise InvalidInput(f"cannot import {path}: its JSON is nested too deeply") from error
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # their frames hold all that was read
        raise InvalidInput(f"cannot import {path}: it is too large for the memory that is free: split it") from None
    except InvalidInput as error:
        raise InvalidInput(f"cannot import {path}: {error}") from error
    raise StoreError(f"cannot import {path}: its conversations keep changing in {forest.database.location}; try again")


def _attempt(forest: Forest, data: bytes, path: str, progress: Progress) -> Imported:
    warnings: list[str] = []
    with draft_of(forest) as draft:
        writer = TranscriptWriter(draft, forest.count, warnings, progress)
        source, heads = _write(writer, _records(data, warnings))
        if not heads:
            raise InvalidInput(f"it has no readable messages{_first(warnings)}")
        with forest.transaction(SEVERAL):  # and two imports of one file would give their entries the same ids
            draft.move()
            for name, id, bookmark in writer.names:
                if not names.bring_in(forest, forest.tree.get(id), name, bookmark=bookmark):
                    warnings.append(f"the name {name!r} is taken, so this timeline is only known as {id}")
            forest.note_import(forest.tree.many(writer.roots).values())
    forest.backlog.catch_up_if_due()
    conversations = [ImportedConversation(head.id, head.number, source, path) for head in heads]
    return Imported(conversations, [f"{path}: {warning}" for warning in warnings], writer.added)


def _bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= LARGEST_FILE:
            data = io.BytesIO()
            while data.tell() <= LARGEST_FILE:  # a pipe has no size until it has been read
                if not (chunk := file.read(2**20)):
                    return data.getvalue()
                data.write(chunk)
    raise InvalidInput(f"it is larger than the limit of {LARGEST_FILE >> 30} GB: split it")


def _records(data: bytes, warnings: list[str]) -> list[Record]:
    if not data.startswith(_ZIP):
        return read_records(data, warnings)
    records = []
    for name, unpacked in _unzipped(data):
        problems: list[str] = []
        records += [Record(f"{name}, {one.where}", one.data) for one in read_records(unpacked, problems)]
        warnings += [f"{name}, {problem}" for problem in problems]
    return records


def _unzipped(data: bytes) -> Iterator[tuple[str, bytes]]:
    """The files of conversations in ChatGPT's export, by name. Nothing is written to disk."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [member for member in archive.infolist() if _IN_CHATGPT_ZIP.fullmatch(member.filename)]
            if not members:
                raise InvalidInput("it is a zip with no conversations.json: unpack it, and import the folder")
            if sum(member.file_size for member in members) > LARGEST_FILE:
                raise InvalidInput(f"unpacked, it is larger than the limit of {LARGEST_FILE >> 30} GB: split it")
            for member in members:
                # Only these two methods stop at the size that is asked for, whatever the zip claims.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InvalidInput("it is a zip with an unusual compression: unpack it, and import the folder")
                with archive.open(member) as file:
                    yield member.filename, file.read(member.file_size)
    except InvalidInput:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InvalidInput(f"it is a zip that is damaged or locked ({error})") from error


def _write(writer: TranscriptWriter, records: list[Record]) -> tuple[str, list[Entry]]:
    if not records and not writer.warnings:
        raise InvalidInput("it is empty")
    if any(tree.recognises(record.data) for record in records):
        return "timeslip", tree.restore(writer, records)
    for source, (recognises, read) in _READERS.items():
        if any(recognises(record.data) for record in records):
            return source, writer.write_all(read(records, writer.warnings))
    raise InvalidInput(f"it is not a transcript in any format that `timeslip import -h` lists{_first(writer.warnings)}")


def _first(warnings: list[str]) -> str:
    if not warnings:
        return ""
    return f" ({warnings[0].replace('skipped: ', '')})"


class Follower:
    """Keeps importing a log, or a folder of them. `warn` is told of each thing wrong with a file, once."""

    def __init__(self, forest: Forest, path: Path, warn: Callable[[str], None]) -> None:
        if not path.exists():
            raise InvalidInput(f"cannot follow {path}: there is no such file or folder")
        self._forest = forest
        self._path = path.resolve()
        self._warn = warn
        self._seen: dict[Path, tuple[int, int]] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        with self._lock:
            for file in files_under(self._path):
                if file.resolve().is_relative_to(self._path):  # and not a link to something that we were not given
                    self._import(file)

    def _import(self, file: Path) -> None:
        try:
            status = file.stat()
            if self._seen.get(file) == (stamp := (status.st_mtime_ns, status.st_size)):
                return
            problems = import_found(self._forest, file, None).warnings
        except OSError:  # it has just been deleted
            return
        self._seen[file] = stamp
        for problem in set(problems) - self._warned:
            self._warn(problem)
        self._warned.update(problems)

    def run(self, stop: threading.Event) -> None:
        """A changed file is read whole, so the pauses grow with the work, which takes a tenth of the time at most."""
        while True:
            started = time.monotonic()
            try:
                self.catch_up()
            except TimeslipError as error:
                self._warn(str(error))
            if stop.wait(max(_SHORTEST_PAUSE, 9 * (time.monotonic() - started))):
                return
