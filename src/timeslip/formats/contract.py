"""What the folder of each protocol provides."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from timeslip.core.message import Format, Json, Message, Part, Reply, Role, ToolSpec
from timeslip.errors import ModelError

OVERFLOW = re.compile(
    "context_length_exceeded|maximum context length|exceeds the context window|prompt is too long"
    "|exceeds the maximum number of tokens allowed|exceed_context_size_error|exceed context limit"
    "|exceeds the context length|request_too_large|model_context_window_exceeded"
)


class Messages(Protocol):
    """Reading and writing its messages and tools."""

    CALL_ID: re.Pattern[str]
    IDS_MAY_REPEAT: bool  # from one round to another

    def describe(self, raw: Json) -> Message:
        """Raises `InvalidInput`, naming the field, if `raw` is malformed."""

    def sendable(self, message: Message) -> bool:
        """Whether the provider takes this message, which is in its format, as it is stored."""

    def write(self, role: Role, parts: Sequence[Part], original: Json | None) -> list[Json]:
        """Messages that hold `parts`, with the other fields of `original`; none if there is nothing to send."""

    def finish(self, messages: list[Json]) -> list[Json]:
        """Mend whatever only shows in a whole round."""

    def can_show(self, part: Part, role: Role) -> bool:
        """Whether another format's media has a form here."""

    def read_tool(self, tool: Json) -> ToolSpec | None:
        """None for a tool that only this provider has."""

    def write_tool(self, tool: ToolSpec) -> Json: ...

    def request(self, system: str | list[Json] | None, tools: list[Json], messages: list[Json]) -> Json:
        """Arguments for the provider's SDK."""


class Stream(Protocol):
    """Puts one protocol's events back together."""

    def add(self, event: Json, /) -> str:
        """Take an event, and return the answer's text in it. Raises `Failed`."""

    def whole(self, response: Json, /) -> None:
        """Take a response that was not streamed. Raises `Failed`."""

    def reply(self) -> Reply | None:
        """None if the stream ended before the reply did. Raises `Failed`."""


class Failed(ModelError):
    """The provider's own account of why a stream that began well gave no answer."""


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
    """What the proxy needs to know of it. `ours`, wherever it is a parameter, holds the names of our tools."""

    format: Format
    route: str  # under the base URL
    history: str  # the field that holds it
    named_events: bool
    unmanageable: Callable[[Json], str | None]  # why a request must pass through, if it must
    system: Callable[[Json], Any]  # the system text that is not among the messages
    tools: Callable[[Json], Any]  # the client's, as they may be stored
    structured: Callable[[Json], bool]  # whether the answer must be JSON, and so cannot follow other text
    outgoing: Callable[[Json, Json], Json]  # the client's body with our request in it
    replies: Callable[[Json], list[Json]]  # in a response that was not streamed
    ends: Callable[[Json], bool]  # whether an event begins its round's ending
    splice: Callable[[Json, tuple[str, ...]], Splice]  # for the client's body
    shown: Callable[[list[list[Json]], tuple[str, ...]], list[Json]]  # the rounds' replies, as the client's one
    response: Callable[[Json, list[Json], tuple[str, ...]], Json]  # the last round's, with that reply in it
    error: Callable[[int, str], Json]  # a body for this status
    overflow: Callable[[int, int, str], Json]  # the provider's own error, for these tokens and this limit


@dataclass(frozen=True)
class Provided:
    messages: Messages
    stream: Callable[[], Stream]
    dialect: Dialect
