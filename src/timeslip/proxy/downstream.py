"""The response to one client."""

import asyncio
import json
from dataclasses import dataclass, field

from starlette.types import Send

from timeslip.core.message import Json, Usage
from timeslip.proxy.upstream import RawHeaders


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

    async def begin(self, status: int, headers: RawHeaders) -> None:
        ours = {"mode": self.mode, "reason": self.reason, "entry": self.entry, "tokens": self.tokens}
        told = [
            (f"x-timeslip-{name}".encode(), ascii(str(value))[1:-1].encode()) for name, value in ours.items() if value
        ]
        self.status = status
        await self.send({"type": "http.response.start", "status": status, "headers": headers + told})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        self.ended = last
        if data or last:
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
