"""Mending a log that counted each reply's output as it began to stream."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from timeslip.core.entries import Entry, Said

_CHARACTERS = 4  # to a token
_SLACK = 50  # tokens


def mended(entries: Iterable[Entry], estimated: set[str]) -> Iterator[Entry]:
    """With an estimate for each logged output count that is under a third of it. Their ids join `estimated`."""
    for _, pieces in groupby(entries, _reply):
        first, *rest = pieces
        trace = first.trace
        if trace and trace.usage and not (trace.digest or trace.seconds):
            estimate = sum(len(piece.text) for piece in (first, *rest)) // _CHARACTERS
            if 3 * trace.usage.output_tokens + _SLACK < estimate:
                estimated.add(first.id)
                first = replace(first, trace=replace(trace, usage=replace(trace.usage, output_tokens=estimate)))
        yield first
        yield from rest


def confession(replies: int) -> str:
    return f"The log's output counts are too small for {replies:,} of the replies, so those are estimated."


def _reply(entry: Entry) -> object:
    if isinstance(entry.body, Said) and entry.speaker == "assistant":
        return entry.segment, entry.body.round
    return entry.id
