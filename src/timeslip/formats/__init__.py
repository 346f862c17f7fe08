"""Pure: the providers' wire formats, and a view rendered in one of them."""

import json
from typing import Any

from timeslip.core.message import Format, Message, Part, Role
from timeslip.errors import InvalidInput
from timeslip.formats import anthropic, chat, responses
from timeslip.formats.wire import Wire, plain_json

WIRES: dict[Format, Wire] = {"chat": chat, "anthropic": anthropic, "responses": responses}
LARGEST_MESSAGE = 64 * 2**20  # bytes of JSON
MOST_PARTS = 10_000  # blocks, calls and results in one message

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def wire(format: Format) -> Wire:
    if not isinstance(format, str) or format not in WIRES:
        raise InvalidInput(f"unknown format {format!r}: use one of {', '.join(WIRES)}")
    return WIRES[format]


def accept(message: Any, format: Format) -> Message:
    """Check and describe a private copy of a caller's message, a dict or an SDK object."""
    raw = plain_json(message, "the message")
    if not isinstance(raw, dict):
        raise InvalidInput(f'a message is a dict such as {{"role": "user", "content": "Hi"}}, not {type(raw).__name__}')
    check_size(raw)
    described = wire(format).describe(raw)
    if len(described.parts) > MOST_PARTS:
        raise InvalidInput(f"message of {len(described.parts):,} parts, over the limit of {MOST_PARTS:,}: split it")
    return described


def check_size(value: Any) -> None:
    """Raises `InvalidInput` if plain JSON is too large to be a message."""
    try:
        text = _compact(value)
    except ValueError:  # Python will not write an integer of thousands of digits
        raise InvalidInput("malformed message: it holds a number too long to store") from None
    if (size := len(text if text.isascii() else text.encode(errors="surrogatepass"))) > LARGEST_MESSAGE:
        raise InvalidInput(f"message of {size:,} bytes, over the limit of {LARGEST_MESSAGE >> 20} MB: split it")


def compose(format: Format, role: Role, part: Part) -> Message:
    """A message of our own making, as if its provider had written it."""
    form = wire(format)
    [raw] = form.write(role, [part], None)
    return form.describe(raw)
