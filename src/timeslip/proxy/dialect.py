"""What the proxy needs to know about each protocol."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from timeslip.core.message import Format, Json
from timeslip.core.view import View


class Splice(Protocol):
    """Makes one well-formed stream out of several rounds' streams, leaving out the calls to our tools."""

    def take(self, event: Json, /) -> list[Json]:
        """What the client is sent for an event that comes before its round's ending."""

    def end(self, ending: list[Json], /, *, last: bool) -> list[Json]:
        """What it is sent for the events that end a round."""

    def failure(self, error: Json, /) -> Json:
        """The event that ends the stream with this error."""


@dataclass(frozen=True)
class Dialect:
    """One for each protocol. `ours`, wherever it is a parameter, holds the names of our tools."""

    format: Format
    history: str  # the field that holds it
    named_events: bool
    unmanageable: Callable[[Json], str | None]  # why a request must pass through, if it must
    system: Callable[[Json], Any]  # the system text that is not among the messages
    tools: Callable[[Json], Any]  # the client's, as they may be stored
    structured: Callable[[Json], bool]  # whether the answer must be JSON, and so cannot follow other text
    outgoing: Callable[[Json, Json, View], Json]  # the client's body with our request for this view in it
    replies: Callable[[Json], list[Json]]  # in a response that was not streamed
    ends: Callable[[Json], bool]  # whether an event begins its round's ending
    splice: Callable[[Json, tuple[str, ...]], Splice]  # for the client's body
    shown: Callable[[list[list[Json]], tuple[str, ...]], list[Json]]  # the rounds' replies, as the client's one
    response: Callable[[Json, list[Json], tuple[str, ...]], Json]  # the last round's, with that reply in it
    error: Callable[[int, str], Json]  # a body for this status
    overflow: Callable[[int, int, str], Json]  # the provider's own error, for these tokens and this limit
