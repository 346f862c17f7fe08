"""A view, told in terms of a framework's own history: which of its messages go out, and what is changed in each.

A framework writes the request itself, so nothing is rendered or mended here. What a cut has not touched is not touched.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from timeslip.core import wording
from timeslip.core.entries import WHOLE, CallKey
from timeslip.core.items import Inserted, Round, Shown, calls_in, rounds
from timeslip.core.message import Result, Text, text_of
from timeslip.core.view import VOICE
from timeslip.formats.quirks import our_line, placed, quirks_of
from timeslip.timeline.head import Head
from timeslip.turn.cycle import Turn


@dataclass(frozen=True)
class Own:
    """One of the framework's messages. Unless it is `unchanged`, an adapter sends a copy with only these changes."""

    index: int  # in the history that was recorded
    text: str | None = None  # in place of all that it says or returns, media included, but not of its calls
    ending: str = ""  # words of ours, to add at the end of a result
    thinking: bool = True
    hidden_calls: tuple[int, ...] = ()  # by place

    @property
    def unchanged(self) -> bool:
        return self == Own(self.index)


@dataclass(frozen=True)
class Ours:
    """A message that is not in the history. Only fixed words of ours take the user's or the system's role."""

    role: Literal["assistant", "user", "system"]
    text: str


Piece = Own | Ours


def pieces(turn: Turn) -> list[Piece]:
    view, head, opening = turn.view, turn.run.head, len(turn.view.setup.opening)
    found: list[Piece] = [Own(index) for index in range(opening)]
    quirks = quirks_of(VOICE, "chat", view.setup.model)  # the framework picks the protocol, so assume the strictest
    is_cut = bool(view.inserted("pointer", "note"))
    last_role, last_number = "", 0
    for round in rounds(view.items):
        first = round[0]
        if isinstance(first, Inserted):
            for role, text in placed(first, quirks, opens=not last_role):
                found.append(Ours(role, text))
                last_role = role
            continue
        has_calls = any(isinstance(item, Shown) and item.calls for item in round)
        if is_cut and has_calls and last_role == "assistant" and first.number != last_number + 1:
            found.append(Ours(*our_line(quirks)))  # some providers want a call to follow a user or a result
        found += _round(round, head, opening - 1)
        last_role, last_number = "tool" if has_calls else first.message.role, round[-1].number
    if is_cut:
        return found
    # A result whose call we could not find goes straight to the archive. Before any cut, it is sent all the same.
    sent = {piece.index for piece in found if isinstance(piece, Own)}
    return with_whole(found, [index for index in range(opening + view.number) if index not in sent])


def _round(round: Round, head: Head, shift: int) -> list[Own]:
    """A message's number, plus `shift`, is its index."""
    found, endings = [], []
    shown = calls_in(round)  # a fold's own call has left
    for item in round:
        if isinstance(item, Shown):
            found.append(_own(item, item.number + shift))
        elif item.kind != "note":
            endings.append(item.text)
        elif item.calls and item.round:  # the results that it replaced are known only to the timeline
            results: dict[CallKey | None, int] = {item.calls[0]: item.number}
            if all(other.number != item.number - 1 for other in round):  # it replaced more than that one message
                results = {key: entry.number for entry in head.round(item.round) for key in entry.said.answers}
            texts = [item.text, *[wording.SEE_NOTE] * len(item.calls)]
            keys = [key for key in item.calls if key in shown]
            found += [Own(results[key] + shift, text) for key, text in zip(keys, texts, strict=False)]
    if endings:
        found[-1] = replace(found[-1], ending="\n".join(endings))
    return found


def _own(item: Shown, index: int) -> Own:
    if item.look == WHOLE:
        return Own(index)
    shown = text_of(tuple(part for part in item.parts if isinstance(part, Text | Result)))
    whole = text_of(tuple(part for part in item.message.parts if isinstance(part, Text | Result)))
    text = None if shown == whole else shown
    return Own(index, text, thinking=item.look.thinking, hidden_calls=item.look.hidden_calls)


def with_whole(pieces: list[Piece], indexes: Iterable[int]) -> list[Piece]:
    """Send these messages unchanged, each in its place, whether they had been shortened or left out."""
    pieces = list(pieces)
    for index in indexes:
        places = {piece.index: at for at, piece in enumerate(pieces) if isinstance(piece, Own)}
        if index in places:
            pieces[places[index]] = Own(index)
        else:
            later = (at for other, at in places.items() if other > index)
            pieces.insert(next(later, len(pieces)), Own(index))
    return pieces
