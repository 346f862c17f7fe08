"""One managed request: ask the model until it says something that is the client's to act on."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field

import httpx2

from timeslip.core.entries import Trace
from timeslip.core.message import Json, Message, Usage
from timeslip.errors import BudgetTooSmall, ModelError, StoreError
from timeslip.formats import accept
from timeslip.formats.render import Rendering
from timeslip.formats.wire import MALFORMED
from timeslip.memory import replies, tools
from timeslip.memory.mirror import Turn
from timeslip.providers.model import Reply
from timeslip.providers.sdk import OVERFLOW, Failed, Stream
from timeslip.providers.streams import STREAMS
from timeslip.proxy import sse
from timeslip.proxy.body import serialise
from timeslip.proxy.dialect import Dialect
from timeslip.proxy.downstream import Downstream
from timeslip.proxy.upstream import RawHeaders, passed_on, trouble

HIDDEN_ROUNDS = 8  # then the model is asked once more, without our tools
_GARBLED = "the provider sent something that is not its API's JSON"


@dataclass
class _Round:
    """One response from upstream, less whatever of it the client has been sent."""

    status: int
    headers: RawHeaders
    body: bytes | None = None  # None if it was a stream
    held: list[sse.Event] = field(default_factory=list)
    ending: list[sse.Event] = field(default_factory=list)
    reply: Reply | None = None  # None if it failed, or is not one that we can record
    messages: list[Message] = field(default_factory=list)


class Relay:
    def __init__(
        self,
        turn: Turn,
        dialect: Dialect,
        body: Json,
        verbatim: bytes | None,
        send: Callable[[bytes], AbstractAsyncContextManager[httpx2.Response]],
        out: Downstream,
    ) -> None:
        """With `verbatim`, those bytes go upstream and the response comes back as it is: we only record."""
        self._turn = turn
        self._dialect = dialect
        self._body = body
        self._verbatim = verbatim
        self._send = send
        self._out = out
        self._ours = turn.head.view.setup.memory_tools
        self._splice = dialect.splice(body, self._ours)
        # JSON cannot follow other text, so the client gets nothing of a round until it is known to be the last.
        self._holds = bool(self._ours) and dialect.structured(body)
        self._said: list[list[Json]] = []  # the replies that the client gets
        self._pending: replies.Pending | None = None  # a request that has had no answer

    async def run(self) -> None:
        try:
            await self._rounds()
        except asyncio.CancelledError:
            await self._record_failure(None)
            raise
        except httpx2.HTTPError as error:
            await self._fail(*trouble(error))
        except ModelError as error:
            await self._fail(502, str(error), retry=not isinstance(error, _Endless))
        except BudgetTooSmall as error:
            await self._record_failure(str(error))
            await self._refuse(400, overflow(self._dialect, error))
        except StoreError as error:
            await self._refuse(500, self._dialect.error(500, f"timeslip: {error}"))

    async def _rounds(self) -> None:
        turn, head = self._turn, self._turn.head
        for number in range(HIDDEN_ROUNDS + 1):
            if number == HIDDEN_ROUNDS:
                await asyncio.to_thread(tools.withdraw, head)
            round = await self._ask()
            if self._overflowed(round) and await asyncio.to_thread(head.shrink, self._failed("it was too long")):
                round = await self._ask()
            if round.reply is None:
                self._out.error = (
                    f"the provider gave no usable reply (HTTP {round.status})"  # its own words may quote a key
                )
                rest = self._rest(round)
                await self._record_failure(self._out.error)
                return await self._finish(round, rest)
            messages, trace = round.messages, self._answered(round.reply.usage)
            calls = [call for message in messages for call in message.calls]
            if round.reply.truncated or not calls or any(call.name not in self._ours for call in calls):
                self._said.append(round.reply.messages)
                with _reading():
                    shown = self._dialect.shown(self._said, self._ours)
                    seen = [accept(message, self._dialect.format) for message in shown]
                rest = self._rest(round)  # first, so that a run which cannot be sent is not recorded as answered
                await asyncio.to_thread(
                    turn.finish,
                    messages,
                    trace,
                    seen,
                    answering=not round.reply.truncated,
                    truncated=round.reply.truncated,
                )
                return await self._finish(round, rest, shown)
            await asyncio.to_thread(turn.answer, messages, trace)
            if not self._holds:
                self._said.append(round.reply.messages)
                if round.body is None:
                    with _reading():
                        ending = self._ending(round, last=False)
                    await self._write(round, ending)
        raise _Endless(f"the model made {HIDDEN_ROUNDS + 1} rounds of calls to timeslip's tools, and gave no answer")

    def _overflowed(self, round: _Round) -> bool:
        said = round.body if round.body is not None else b"".join(event.raw for event in round.ending)
        unseen = round.body is not None or not self._out.status
        return (
            not round.reply and not self._verbatim and unseen and bool(OVERFLOW.search(said.decode(errors="replace")))
        )

    def _answered(self, usage: Usage | None) -> Trace:
        assert self._pending
        trace, self._pending = self._pending.trace(usage=usage), None
        self._out.billed += usage or Usage()
        return trace

    def _failed(self, error: str) -> Trace | None:
        return self._pending.trace(error=error) if self._pending else None

    async def _ask(self) -> _Round:
        head, payload, digest = self._turn.head, self._verbatim, ""
        if payload is None:
            rendering = Rendering(head.view)
            payload = serialise(self._dialect.outgoing(self._body, rendering.request(), head.view))
            digest = rendering.digest
        self._pending = replies.Pending(head.entry.id, digest, head.view.setup.model or "")
        self._out.tokens = head.view.tokens
        self._out.rounds += 1
        async with self._send(payload) as response:
            round = _Round(response.status_code, passed_on(response.headers.raw, same_body=False))
            stream = STREAMS[self._dialect.format]()
            try:
                if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
                    await self._read_events(response, round, stream)
                else:
                    round.body = await response.aread()
                    if not response.is_success:
                        return round
                    stream.whole(json.loads(round.body))
                reply = stream.reply()
                round.messages = replies.checked(reply.messages, self._dialect.format, "it") if reply else []
                round.reply = reply
            except ModelError:  # the client may make more of it than we can
                return round
            except MALFORMED as error:
                if round.body is not None and not self._out.status:
                    return round  # perhaps an error with a status of 200, which the client may know how to read
                raise ModelError(_GARBLED) from error
        if round.reply is None and round.body is None:
            raise ModelError("the provider closed the stream before its answer was complete")
        return round

    async def _read_events(self, response: httpx2.Response, round: _Round, stream: Stream) -> None:
        """Pass on all but the round's ending, which must wait until the round is on disk."""
        async for events in sse.events(response.aiter_bytes()):
            ready: list[sse.Event] = []
            try:
                for event in events:
                    data = event.json()
                    is_ending = round.ending or (isinstance(data, dict) and self._dialect.ends(data))
                    try:
                        if isinstance(data, list):  # Gemini wraps its errors so
                            raise Failed(data)
                        stream.add(data or {})
                    except Failed:
                        round.ending = [event]
                        raise
                    (round.ending if is_ending else round.held if self._holds and data else ready).append(event)
            finally:
                await self._write(round, b"".join(map(self._spliced, ready)))

    def _spliced(self, event: sse.Event) -> bytes:
        data = None if self._verbatim else event.json()
        return event.raw if data is None else self._encoded(self._splice.take(data))

    def _ending(self, round: _Round, *, last: bool) -> bytes:
        ending = round.ending
        data = [event.json() for event in ending]
        if self._verbatim or any(isinstance(one, list) for one in data):
            return b"".join(event.raw for event in ending)
        done = b"".join(event.raw for event in ending if last and event.data == sse.DONE)
        return self._encoded(self._splice.end(list(filter(None, data)), last=last)) + done

    def _encoded(self, events: list[Json]) -> bytes:
        return b"".join(sse.encode(event, named=self._dialect.named_events) for event in events)

    async def _write(self, round: _Round, data: bytes, *, last: bool = False) -> None:
        if (data or last) and not self._out.status:
            await self._out.begin(round.status, round.headers)
        await self._out.write(data, last=last)

    def _rest(self, round: _Round) -> bytes:
        """What the client has not been sent of the last round's stream."""
        if round.body is not None:
            return b""
        with _reading():
            return b"".join(map(self._spliced, round.held)) + self._ending(round, last=True)

    async def _finish(self, round: _Round, rest: bytes, shown: list[Json] | None = None) -> None:
        """Send the client the rest of the last round."""
        if round.body is None:
            await self._write(round, rest, last=True)
        elif self._out.status:
            await self._out.write(self._encoded([self._splice.failure(_error_in(round))]), last=True)
        else:
            await self._out.whole(round.status, round.headers, self._without_ours(round.body, shown))

    def _without_ours(self, body: bytes, shown: list[Json] | None) -> bytes:
        if self._verbatim or (shown is None and not any(name.encode() in body for name in self._ours)):
            return body
        try:
            response, dialect = json.loads(body), self._dialect
            shown = dialect.shown([dialect.replies(response)], self._ours) if shown is None else shown
            return json.dumps(dialect.response(response, shown, self._ours)).encode()
        except MALFORMED:  # an error, which has no reply in it
            return body

    async def _fail(self, status: int, cause: str, *, retry: bool = True) -> None:
        await self._record_failure(cause)
        await self._refuse(status, self._dialect.error(status, f"timeslip: {cause}"), retry=retry)

    async def _refuse(self, status: int, body: Json, *, retry: bool = True) -> None:
        if self._out.status:
            self._out.error = body["error"]["message"]
            await self._out.write(self._encoded([self._splice.failure(body["error"])]), last=True)
        else:
            await self._out.refuse(status, body, retry=retry)

    async def _record_failure(self, cause: str | None) -> None:
        await asyncio.to_thread(self._turn.fail, cause, self._failed(cause or "the client left"))


class _Endless(ModelError):
    """Asking again would only pay for the same rounds again."""


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise ModelError(_GARBLED) from error


def overflow(dialect: Dialect, error: BudgetTooSmall) -> Json:
    return dialect.overflow(sum(error.items.values()), error.budget, f"timeslip: {error}")


def _error_in(round: _Round) -> Json:
    """The error in a response that came too late to be sent as one."""
    text = (round.body or b"").decode(errors="replace")
    try:
        match json.loads(text):
            case {"error": dict(error)} | [{"error": dict(error)}]:
                return error
    except (ValueError, RecursionError):
        pass
    return {"type": "api_error", "message": f"HTTP {round.status}: {text[:2_000]}"}
