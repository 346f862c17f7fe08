"""Pure: the providers' wire formats, and a view rendered in one of them."""

import json
from typing import Any

from timeslip.core.message import Format, Message, Part, Result, Role
from timeslip.errors import InvalidInput
from timeslip.formats.anthropic import dialect as anthropic_dialect
from timeslip.formats.anthropic import messages as anthropic_messages
from timeslip.formats.anthropic.stream import MessageStream
from timeslip.formats.chat import dialect as chat_dialect
from timeslip.formats.chat import messages as chat_messages
from timeslip.formats.chat.stream import ChatStream
from timeslip.formats.contract import Provided
from timeslip.formats.responses import dialect as responses_dialect
from timeslip.formats.responses import messages as responses_messages
from timeslip.formats.responses.stream import ResponseStream
from timeslip.formats.wire import plain_json

PROTOCOLS: dict[Format, Provided] = {
    "chat": Provided(chat_messages, ChatStream, chat_dialect, chat_dialect.Splice),
    "anthropic": Provided(anthropic_messages, MessageStream, anthropic_dialect, anthropic_dialect.Splice),
    "responses": Provided(responses_messages, ResponseStream, responses_dialect, responses_dialect.Splice),
}
LARGEST_MESSAGE = 64 * 2**20  # bytes of JSON
MOST_PARTS = 10_000  # blocks, calls and results in one message

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def protocol(format: Format) -> Provided:
    if not isinstance(format, str) or format not in PROTOCOLS:
        raise InvalidInput(f"unknown format {format!r}: use one of {', '.join(PROTOCOLS)}")
    return PROTOCOLS[format]


def accept(message: Any, format: Format) -> Message:
    """Check and describe a private copy of a caller's message, a dict or an SDK object."""
    raw = plain_json(message, "the message")
    if not isinstance(raw, dict):
        raise InvalidInput(f'a message is a dict such as {{"role": "user", "content": "Hi"}}, not {type(raw).__name__}')
    check_size(raw)
    described = protocol(format).messages.describe(raw)
    if len(described.parts) > MOST_PARTS:
        raise InvalidInput(f"message of {len(described.parts):,} parts, over the limit of {MOST_PARTS:,}: split it")
    return described


def check_size(value: Any) -> None:
    """Raises `InvalidInput` if plain JSON is too large to be a message."""
    try:
        text = _compact(value)
    except ValueError:  # Python will not write an integer of thousands of digits
        raise InvalidInput("malformed message: it holds a number too long to store") from None
    size = len(text if text.isascii() else text.encode(errors="surrogatepass"))
    if size > LARGEST_MESSAGE:
        raise InvalidInput(f"message of {size:,} bytes, over the limit of {LARGEST_MESSAGE >> 20} MB: split it")


def compose(format: Format, role: Role, *parts: Part) -> Message:
    """A message of our own making, as if its provider had written it."""
    form = protocol(format).messages
    [raw] = form.write(role, parts, None)
    return form.describe(raw)


def compose_result(format: Format, result: Result) -> Message:
    """One message, even where the provider must be sent a result's media in a second. Rendering parts them."""
    if format == "chat":
        return chat_messages.describe(chat_messages.whole_result(result))
    return compose(format, "tool", result)
