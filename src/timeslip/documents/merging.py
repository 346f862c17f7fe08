"""Any number of notes, merged in rounds until one request can hold them."""

import warnings
from collections.abc import Awaitable, Callable

from timeslip.core.text import page_end
from timeslip.core.tokens import Counter
from timeslip.errors import TimeslipWarning

_NOTES_TO_A_REQUEST = 3  # at the least, so that every round leaves fewer notes than it found

# Given the groups of one round, it returns a note for each.
MergeRound = Callable[[list[list[str]]], Awaitable[list[str]]]


def longest_note(room: int) -> int:
    """In tokens, less one for the end of its line."""
    return room // _NOTES_TO_A_REQUEST - 1


async def merged(notes: list[str], room: int, count: Counter, merge_round: MergeRound) -> list[str]:
    """Notes that together take at most `room` tokens."""
    while len(groups := _grouped(notes, room, count)) > 1:
        notes = await merge_round(groups)
    return groups[0]


def _grouped(notes: list[str], room: int, count: Counter) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    used = 0
    for whole in notes:
        note = _shortened(whole, longest_note(room), count)
        tokens = count(note) + 1
        if groups[-1] and used + tokens > room:
            groups.append([])
            used = 0
        groups[-1].append(note)
        used += tokens
    return groups


def _shortened(note: str, tokens: int, count: Counter) -> str:
    if count(note) <= tokens:
        return note
    warning = "a note was shortened to fit the budget, so the summary may leave something out; the findings are whole"
    warnings.warn(warning, TimeslipWarning, stacklevel=1)
    return note[: page_end(note, 0, tokens, count)]
