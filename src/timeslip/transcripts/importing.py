"""Bringing a file into a store, whichever program wrote it."""

import os
from dataclasses import dataclass
from pathlib import Path

from timeslip.core.entries import Entry
from timeslip.errors import InvalidInput
from timeslip.timeline.forest import SEVERAL, Forest
from timeslip.transcripts import chatgpt, claude_code, codex, provider, swe_agent, tree
from timeslip.transcripts.records import Record, read_records
from timeslip.transcripts.writing import Writer

LARGEST_FILE = 2**30
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_READERS = {
    "Claude Code": (claude_code.recognises, claude_code.read),
    "Codex": (codex.recognises, codex.read),
    "ChatGPT": (chatgpt.recognises, chatgpt.read),
    "SWE-agent": (swe_agent.recognises, swe_agent.read),
    "provider messages": (provider.recognises, provider.read),
}


@dataclass(frozen=True)
class Conversation:
    head: str  # the live leaf
    messages: int  # on that timeline
    source: str
    file: str


@dataclass(frozen=True)
class Imported:
    conversations: list[Conversation]
    warnings: list[str]
    added: int  # messages that the store did not have, on any branch


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())


def import_file(forest: Forest, path: str | os.PathLike[str]) -> Imported:
    """Add whatever of the file is readable and new, in one transaction.

    Raises `InvalidInput`, having stored nothing, if the file cannot be opened, is too large or holds no conversation.
    """
    warnings: list[str] = []
    # A forest of its own: our ids come again at the next attempt, so no view may be remembered past a rollback.
    writer = Writer(Forest(forest.database, forest.count), warnings)
    try:
        records = read_records(_bytes(Path(path)), warnings)
        with forest.transaction(SEVERAL):  # and two imports of one file would give their entries the same ids
            source, heads = _write(writer, records)
            if not heads:
                raise InvalidInput(f"it has no readable messages{_first(warnings)}")
            forest.note_import(heads)
    except OSError as error:
        raise InvalidInput(f"cannot import {path}: {error.strerror}") from error
    except RecursionError as error:
        raise InvalidInput(f"cannot import {path}: its JSON is nested too deeply") from error
    except InvalidInput as error:
        raise InvalidInput(f"cannot import {path}: {error}") from error
    conversations = [Conversation(head.id, head.number, source, str(path)) for head in heads]
    return Imported(conversations, [f"{path}: {warning}" for warning in warnings], writer.added)


def _bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= LARGEST_FILE:
            data = bytearray()
            while len(data) <= LARGEST_FILE:  # a pipe has no size until it has been read
                if not (chunk := file.read(2**20)):
                    return bytes(data)
                data += chunk
    raise InvalidInput(f"it is larger than the limit of {LARGEST_FILE >> 30} GB: split it")


def _write(writer: Writer, records: list[Record]) -> tuple[str, list[Entry]]:
    if not records and not writer.warnings:
        raise InvalidInput("it is empty")
    if any(tree.recognises(record.data) for record in records):
        return "timeslip", tree.restore(writer, records)
    for source, (recognises, read) in _READERS.items():
        if any(recognises(record.data) for record in records):
            return source, [head for one in read(records, writer.warnings) if (head := writer.write(one))]
    raise InvalidInput(f"it is not a transcript in any format that `timeslip import -h` lists{_first(writer.warnings)}")


def _first(warnings: list[str]) -> str:
    if not warnings:
        return ""
    return f" ({warnings[0].replace('skipped: ', '')})"
