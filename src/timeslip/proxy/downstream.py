"""The response to one client, and the server-sent events of which a streamed one is made."""

import asyncio
import json
import re
import traceback
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Send

from timeslip.core.message import Json, Usage
from timeslip.errors import NotFound, StoreError
from timeslip.proxy.upstream import RawHeaders

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
DONE = b"[DONE]"
DELETED = "the conversation was deleted during this request"
EVENT_STREAM = [(b"content-type", b"text/event-stream")]


@dataclass
class Downstream:
    """Writes one client's response, and gathers what its `x-timeslip-` headers and the log will say of it."""

    send: Send
    mode: str = "passed"  # or "managed", "recorded", "fallback", "command" or "refused"
    reason: str = ""  # why it passed through, or fell back
    entry: str = ""
    tokens: int = 0  # in the latest request that we made, by our count
    rounds: int = 0
    billed: Usage = field(default_factory=Usage)
    status: int = 0  # until the response has begun
    error: str = ""
    ended: bool = False
    lapsed: bool = False  # whether the store or our own code failed it
    stream: RawHeaders | None = None  # the headers of the response, once it is sure to be a stream of our making
    quiet: bool = False  # since the last call of `keep_alive`

    def lapse(self, error: Exception) -> None:
        """Note why the request goes unrecorded. The words of an error that is not ours may quote a message."""
        self.entry, self.lapsed = "", not isinstance(error, NotFound)
        if isinstance(error, NotFound):
            self.reason = DELETED
        elif isinstance(error, StoreError):
            self.reason = str(error)
        else:
            place = traceback.extract_tb(error.__traceback__)[-1]
            self.reason = f"timeslip has a fault: {type(error).__name__} in {place.name}, line {place.lineno}"

    async def keep_alive(self) -> None:
        if self.stream and self.quiet and not self.ended:
            await self.write(b": ping\n\n")
        self.quiet = True

    async def begin(self, status: int, headers: RawHeaders) -> None:
        ours = {"mode": self.mode, "reason": self.reason, "entry": self.entry, "tokens": self.tokens}
        told = [
            (f"x-timeslip-{name}".encode(), ascii(str(value))[1:-1].encode()) for name, value in ours.items() if value
        ]
        self.status, self.quiet = status, False
        await self.send({"type": "http.response.start", "status": status, "headers": headers + told})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self.ended = last
        if data or last:
            if not self.status:
                await self.begin(200, self.stream or EVENT_STREAM)
            self.quiet = False
            await self.send({"type": "http.response.body", "body": data, "more_body": not last})
        if data and not last:
            # The server learns of a hang-up only when the loop has a turn, and until then warns of every write.
            await asyncio.sleep(0)

    async def whole(self, status: int, headers: RawHeaders, body: bytes) -> None:
        await self.begin(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def refuse(self, status: int, body: Json, *, retry: bool = True) -> None:
        """An error of our own."""
        self.error = body["error"]["message"]
        headers = [(b"content-type", b"application/json")]
        if not retry:
            headers.append((b"x-should-retry", b"false"))
        await self.whole(status, headers, json.dumps(body).encode())


@dataclass(frozen=True)
class Event:
    """A server-sent event, kept as bytes so that it can be passed on as it came."""

    raw: bytes

    @property
    def data(self) -> bytes:
        """Empty for a comment."""
        return b"\n".join(line[5:].strip() for line in self.raw.splitlines() if line.startswith(b"data:"))

    def json(self) -> Any:
        """A fresh copy, or None if the event carries none. Raises `ValueError`."""
        data = self.data
        return None if data in (b"", DONE) else json.loads(data)


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[Event]]:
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


def encode_event(event: Json, *, named: bool) -> bytes:
    text = f"data: {json.dumps(event, separators=(',', ':'))}\n\n"
    if named and "type" in event and str(event["type"]).isprintable():
        text = f"event: {event['type']}\n{text}"
    return text.encode()
