"""A file as the JSON values in it, each with its line, however much of it is damaged."""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from timeslip.core.message import Json

_T = TypeVar("_T")
_DECODER = json.JSONDecoder()
_VALUE = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte order marks
_CLOSER = {"[": "]", "{": "}"}
_NEXT_RECORD = re.compile(r"\n\ufeff?(?=[{[])|\Z")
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
    """The objects in JSON Lines, or in one document. A document that is a list gives its items."""
    text = data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\ufffd") > data.decode(json.detect_encoding(data), "ignore").count("\ufffd"):
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        warnings.append(f"line {line}: bytes that are not text, here or later, were read as U+FFFD")
    values = _values(text, warnings)
    if len(values) == 1 and isinstance(values[0][1], list):
        return numbered(values[0][1], "item", warnings)
    return _objects([(f"line {line}", value) for line, value in values], warnings)


def numbered(items: list[Any], noun: str, warnings: list[str]) -> list[Record]:
    return _objects([(f"{noun} {i}", item) for i, item in enumerate(items, 1)], warnings)


def _objects(values: list[tuple[str, Any]], warnings: list[str]) -> list[Record]:
    warnings += [f"{where}: skipped: not a JSON object" for where, value in values if not isinstance(value, dict)]
    return [Record(where, value) for where, value in values if isinstance(value, dict)]


def _values(text: str, warnings: list[str]) -> list[tuple[int, Any]]:
    values: list[tuple[int, Any]] = []
    line, start, end, uncounted = 1, 0, 0, _Uncounted(text)
    while found := _VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(uncounted, start)
            values.append((line, value))
        except (ValueError, RecursionError) as error:
            following = _NEXT_RECORD.search(text, start)
            end = following.end() if following else len(text)
            document = not values and (end == len(text) or re.match(r"\[\s*\{", text[start : start + 100]))
            if document and isinstance(error, json.JSONDecodeError) and (value := _closed(text[start : error.pos])):
                last = line + text.count("\n", start, error.pos)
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
