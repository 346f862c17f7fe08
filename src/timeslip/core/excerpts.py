"""Excerpts: runs of lines from an archived message, which a view shows again as quoted data.

An excerpt has no text of its own, so a redaction reaches it. How a part falls into lines, and how those are written
out, is therefore part of the stored format, and may not change.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import Said
from timeslip.core.message import Call, Part, text_of

Runs = tuple[tuple[int, int], ...]  # of lines, each from its first to before its last

LINE_NUMBER = re.compile(r" {0,8}(\d{1,7})(?:\t|→|: )")  # as a tool that reads files puts before each
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')


@dataclass(frozen=True)
class Excerpt:
    id: str  # of the message
    place: int  # of the part
    label: str  # the file that the lines are of, or else the call that they came from
    is_a_file: bool
    runs: Runs  # none, if it is only kept in mind for the next cut
    stale: Runs  # lines that an edit has replaced since
    number: int = field(compare=False)
    said: Said = field(compare=False, repr=False)

    @property
    def part(self) -> Part:
        return self.said.message.parts[self.place]

    @cached_property
    def lines(self) -> list[str]:
        """A call's first line is the whole call, and those of its arguments follow."""
        part = self.part
        if not isinstance(part, Call):
            return text_of((part,)).split("\n")
        lines = [f"{part.name}({part.arguments})"]
        for _, text in fields_of(part):
            lines += text.split("\n")
        return lines


def fields_of(call: Call) -> list[tuple[str, str]]:
    """Each string among a call's arguments, with its name. A script's are those of its literals that have lines."""
    try:
        return list(_strings("input", json.loads(call.arguments)))
    except (ValueError, RecursionError):
        literals = [_unquoted(literal) for literal in _STRING.findall(call.arguments) if "\\n" in literal]
    if call.arguments.startswith("*** ") or not literals:
        return [("input", call.arguments)]
    return [("input", text) for text in literals]


def _unquoted(literal: str) -> str:
    try:
        return str(json.loads(literal))
    except ValueError:
        return literal


def _strings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _strings(key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(name, inner)


def written_out(excerpts: Sequence[Excerpt]) -> str:
    pieces, previous = [wording.EXCERPTS_BEGIN], None
    for excerpt in excerpts:
        for start, stop in excerpt.runs:
            lines, numbers = excerpt.lines[start:stop], range(0)
            if excerpt.is_a_file or lines[0].startswith(" "):  # in other output, a number that is not padded is data
                lines, numbers = _without_numbers(lines)
            if previous is excerpt:
                pieces.append(wording.further_on(numbers))
            else:
                label = "" if previous and previous.label == excerpt.label else excerpt.label
                pieces.append(wording.excerpt_label(label, excerpt.number, numbers))
            pieces += lines
            previous = excerpt
    return "\n".join([*pieces, wording.EXCERPTS_END])


def _without_numbers(lines: list[str]) -> tuple[list[str], range]:
    """If the lines are numbered in order, their label gives the range instead."""
    found = [number for number in map(LINE_NUMBER.match, lines) if number]
    if len(found) < len(lines) or int(found[-1][1]) - int(found[0][1]) != len(lines) - 1:
        return lines, range(0)
    return [number.string[number.end() :] for number in found], range(int(found[0][1]), int(found[-1][1]) + 1)
