"""A file as the JSON values in it, each with its line, however much of it is damaged."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from timeslip.core.message import Json
from timeslip.errors import InvalidInput

MOST_RECORDS = 400_000  # in a file, each of which takes a kilobyte of memory once read, however small it is
_LAST_TIME = 32_503_680_000  # the year 3000, past which some platforms cannot show a date
_T = TypeVar("_T")
_DECODER = json.JSONDecoder()
_VALUE = re.compile(r"[^\s\ufeff,\0]")  # files that were joined keep their byte order marks, and a crash leaves NULs
_CLOSER = {"[": "]", "{": "}"}
# A record starts a line, or stands where no value could: straight after one that was cut short.
_NEXT_RECORD = re.compile(r'\n\ufeff?(?=[{[])|[^\s:,[] *+(?=\{"\w)|\Z')
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')


@dataclass(frozen=True)
class Record:
    where: str  # for warnings, such as "line 12"
    data: Json


class _Uncounted(str):
    """A `JSONDecodeError` counts the lines before it, which is quadratic in a file with many damaged ones."""

    def count(self, *_: Any) -> int:
        return 0


def read_records(data: bytes, warnings: list[str]) -> list[Record]:
    """The objects in JSON Lines, or in one document. A document that is a list of conversations gives each."""
    narrow = data.replace(b"\0", b"")  # so that UTF-16 counts too
    is_our_export = b'{"timeslip":' in narrow[:20]  # which must always open
    if not is_our_export and max(narrow.count(b'"role"'), narrow.count(b"\n{")) > MOST_RECORDS:
        raise InvalidInput(f"it has more messages or records than the limit of {MOST_RECORDS:,}: split it")
    values = _values(_Uncounted(_decoded(data, warnings).replace("\r\n", "\n").replace("\r", "\n")), warnings)
    places = [(f"line {line}", value) for line, value in values]
    if len(values) == 1:
        document = values[0][1]
        if "messages" not in field(document, dict):  # or else "conversations" is only a field of a request
            document = field(document, list, "conversations") or document
        if isinstance(document, list):
            places = [(f"item {i}", item) for i, item in enumerate(document, 1)]
    if any(isinstance(value, dict) and "messages" not in value for _, value in places):
        return _objects(places, warnings)  # a list among a log's records, or among messages, is damage
    bodies = [(where, {"messages": value} if isinstance(value, list) else value) for where, value in places]
    return _objects(bodies, warnings)  # a bare list of messages is a conversation, as a request's body is


def _decoded(data: bytes, warnings: list[str]) -> str:
    encoding: str = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
    if encoding == "utf-8" and _is_legacy(data):
        encoding = "cp1252"  # not guessed: amid JSON, a detector takes French for Baltic
        warnings.append(f"line {line}: not UTF-8, so the file was read as Windows-1252; if it is not, save it as UTF-8")
    else:
        warnings.append(f"line {line}: bytes that are not text, here or later, were read as U+FFFD")
    return data.decode(encoding, "replace")


def _is_legacy(data: bytes) -> bool:
    """Whether few characters beyond ASCII are good UTF-8. A log with a torn character must read as it did before."""
    readable = data.decode("utf-8", "ignore")
    good = len(readable) - len(readable.encode("ascii", "ignore"))
    bad = len(data.decode("utf-8", "replace")) - len(readable)
    return bad > 2 * good


def numbered(items: list[Any], noun: str, warnings: list[str]) -> list[Record]:
    return _objects([(f"{noun} {i}", item) for i, item in enumerate(items, 1)], warnings)


def _objects(values: list[tuple[str, Any]], warnings: list[str]) -> list[Record]:
    warnings += [f"{where}: skipped: not a JSON object" for where, value in values if not isinstance(value, dict)]
    return [Record(where, value) for where, value in values if isinstance(value, dict)]


def _values(text: _Uncounted, warnings: list[str]) -> list[tuple[int, Any]]:
    values: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    while found := _VALUE.search(text, end):
        line, start = line + str.count(text, "\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
            values.append((line, value))
        except (ValueError, RecursionError) as error:
            following = _NEXT_RECORD.search(text, start)
            end = following.end() if following else len(text)
            document = not values and (end == len(text) or re.match(r"\[\s*\{", text[start : start + 100]))
            if document and isinstance(error, json.JSONDecodeError) and (value := _closed(text[start : error.pos])):
                last = line + str.count(text, "\n", start, error.pos)
                warnings.append(f"line {last}: the JSON breaks off at column {error.colno}; the rest is lost")
                return [(line, value)]
            last = line + text[start:end].rstrip().count("\n")
            where = f"line {line}"
            if last > line:
                where = f"lines {line}-{last}"
            warnings.append(f"{where}: skipped: not valid JSON")
    return values


def _closed(beginning: str) -> Any:
    """The start of a document, up to its last whole object, with its brackets closed."""
    closers = ""
    end, closers_at_end = 0, ""
    for token in _TOKEN.finditer(beginning):
        if token[0] in _CLOSER:
            closers = _CLOSER[token[0]] + closers
        elif token[0] in "]}":
            closers = closers[1:]
        if token[0] == "}":
            end, closers_at_end = token.end(), closers
    try:
        return json.loads(beginning[:end] + closers_at_end)
    except (ValueError, RecursionError):
        return None


def field(data: Any, kind: type[_T], *path: str) -> _T:
    """The value at `path`, or an empty one of its kind: no field of another program's file can be relied on."""
    for key in path:
        if not isinstance(data, dict):
            return kind()
        data = data.get(key)
    if isinstance(data, kind):
        return data
    return kind()


def seconds(stamp: Any) -> float:
    """An ISO date or a Unix time as a Unix time; 0 for anything else."""
    if isinstance(stamp, str):
        try:
            date = datetime.fromisoformat(stamp)
        except ValueError:
            return 0
        stamp = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    if isinstance(stamp, int | float) and 0 < stamp < _LAST_TIME:
        return float(stamp)
    return 0
