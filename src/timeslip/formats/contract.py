"""What the folder of each protocol provides."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from timeslip.core.message import Format, Json, Message, Part, Reply, Role, ToolSpec
from timeslip.errors import ModelError

# Rate limits and caps on output also speak of too many tokens, so each wording names the prompt or the window.
_OVERFLOWS = (
    r"context[_ ](length|window|size)[_ ](is |was |has been )?exceeded|exceed_context_size_error|request_too_large",
    r"max(imum)? (context|prompt) length|context window exceeds limit",
    r"(exceed(s|ed)?|(greater|longer|larger) than) (the |this )?(model\W{0,2}s |available |maximum |max )*context",
    r"(prompt|input) (is |was )?too long|prompt exceeds max length|too many (input|prompt) tokens",
    r"exceeds the maximum number of tokens allowed|input token count.{0,40} exceeds",  # Gemini
    r"reduce the length of the messages",  # Groq
    r"prompt token count of \d+ exceeds",  # Copilot
    r"exceeded model token limit",  # Kimi
    r"range of input length should be",  # Qwen
    r"longer than the maximum model length|exceeds the maximum allowed input length",  # vLLM, OpenRouter
    r"input tokens exceed the configured limit",  # OpenAI
    r"`inputs` tokens \+ `max_new_tokens` must be",  # TGI, Together
)
OVERFLOW = re.compile("|".join(_OVERFLOWS), re.IGNORECASE)
END: Json = {"type": "[DONE]"}  # what a `Stream` is given for the line that closes one, which is not JSON


class Messages(Protocol):
    """Reading and writing its messages and tools."""

    CALL_ID: re.Pattern[str]

    def describe(self, raw: Json) -> Message:
        """Raises `InvalidInput`, naming the field, if `raw` is malformed."""

    def sendable(self, message: Message) -> bool:
        """Whether the provider takes this message, which is in its format, as it is stored."""

    def write(self, role: Role, parts: Sequence[Part], original: Json | None) -> list[Json]:
        """Messages that hold `parts`, with the other fields of `original`; none if there is nothing to send."""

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
        """What the client is sent for an event, unless that is among those which end a round before the last."""

    def next_round(self, ending: list[Json], /) -> list[Json]:
        """What it is sent for the events that end a round, when another follows."""

    def failure(self, error: Json, /) -> Json:
        """The event that ends the stream with this error."""


class Dialect(Protocol):
    """What the proxy needs to know of a protocol, which its `dialect` module provides.

    `body` is always the client's request, and `ours` holds the names of our tools, which the client must never see.
    """

    FORMAT: Format
    ROUTE: str  # under the base URL
    HISTORY: str  # the field that holds it
    NAMED_EVENTS: bool

    def unmanageable(self, body: Json) -> str | None:
        """Why the request must pass through, if it must."""

    def system_and_tools(self, body: Json) -> tuple[Any, Any]:
        """The system text that is not among the messages, and the client's tools as they may be stored."""

    def structured(self, body: Json) -> bool:
        """Whether the answer must be JSON, and so cannot follow other text."""

    def outgoing(self, body: Json, request: Json) -> Json:
        """The client's body with our request in it."""

    def replies(self, response: Json) -> list[Json]:
        """The messages in a response that was not streamed."""

    def begins_ending(self, event: Json) -> bool: ...

    def as_one_reply(self, rounds: list[list[Json]], ours: tuple[str, ...]) -> list[Json]: ...

    def with_reply(self, response: Json, reply: list[Json], ours: tuple[str, ...]) -> Json: ...

    def own_reply(self, text: str, model: str, id: str, tokens: int) -> tuple[Json, list[Json]]:
        """A response that says `text` to a context of `tokens`: whole, and as the events of a stream."""

    def error_body(self, status: int, message: str) -> Json: ...

    def overflow_body(self, tokens: int, limit: int, detail: str) -> Json:
        """The provider's own error for a request that is too long, which its clients recognise."""


@dataclass(frozen=True)
class Provided:
    """Everything that differs from one protocol to the next, so that the code above it is written once.

    `formats.protocol` finds it by a format's name. What only some of its models need is a `quirks.Quirk`.
    """

    messages: Messages
    stream: Callable[[], Stream]
    dialect: Dialect
    splice: Callable[[Json, tuple[str, ...]], Splice]  # given the client's body and the names of our tools
