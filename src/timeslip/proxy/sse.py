"""Server-sent events, each kept with its bytes so that it can be passed on as it came."""

import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from timeslip.core.message import Json

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
DONE = b"[DONE]"


@dataclass(frozen=True)
class Event:
    raw: bytes

    @property
    def data(self) -> bytes:
        """Empty for a comment."""
        return b"\n".join(line[5:].strip() for line in self.raw.splitlines() if line.startswith(b"data:"))

    def json(self) -> Any:
        """A fresh copy, or None if the event carries none. Raises `ValueError`."""
        data = self.data
        return None if data in (b"", DONE) else json.loads(data)


async def events(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[Event]]:
    """The events that each chunk completes."""
    buffer = bytearray()
    async for chunk in chunks:
        searched, start, found = max(0, len(buffer) - 3), 0, []
        buffer += chunk
        for end in [match.end() for match in _BLANK_LINE.finditer(buffer, searched)]:
            found.append(Event(bytes(buffer[start:end])))
            start = end
        del buffer[:start]
        yield found
    if buffer.strip():
        yield [Event(bytes(buffer) + b"\n\n")]


def encode(event: Json, *, named: bool) -> bytes:
    text = f"data: {json.dumps(event, separators=(',', ':'))}\n\n"
    if named and "type" in event and str(event["type"]).isprintable():
        text = f"event: {event['type']}\n{text}"
    return text.encode()
