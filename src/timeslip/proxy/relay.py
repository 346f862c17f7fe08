"""One managed request: ask the model until it says something that is the client's to act on."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field, replace

import httpx2

from timeslip.core.message import Json, Usage
from timeslip.errors import BudgetTooSmall, ContextOverflow, ModelError, StoreError
from timeslip.formats import accept, protocol
from timeslip.formats.contract import OVERFLOW, Dialect, Failed, Stream
from timeslip.formats.wire import MALFORMED
from timeslip.proxy import sse
from timeslip.proxy.body import serialise
from timeslip.proxy.downstream import Downstream
from timeslip.proxy.upstream import RawHeaders, passed_on, trouble
from timeslip.turn.cycle import Answer, Turn
from timeslip.turn.mirror import ClientRun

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
    answer: Answer | None = None  # None if it failed, or is not one that we can record


class Relay:
    """Drives the turns of one client request against the upstream, and gives the client one response for them all.

    Rounds that call only our tools are answered here and hidden. A stream is passed on as it arrives, but its ending
    waits until the round is on disk. With `verbatim`, those bytes go upstream and the response comes back as it is.
    """

    def __init__(
        self,
        run: ClientRun,
        dialect: Dialect,
        body: Json,
        verbatim: bytes | None,
        send: Callable[[bytes], AbstractAsyncContextManager[httpx2.Response]],
        out: Downstream,
    ) -> None:
        self._run = run
        self._dialect = dialect
        self._body = body
        self._verbatim = verbatim
        self._send = send
        self._out = out
        self._ours = run.head.view.setup.memory_tools
        self._splice = dialect.splice(body, self._ours)
        # JSON cannot follow other text, so the client gets nothing of a round until it is known to be the last.
        self._holds = bool(self._ours) and dialect.structured(body)
        self._said: list[list[Json]] = []  # the replies that the client gets

    async def run(self) -> None:
        try:
            await self._rounds()
        except asyncio.CancelledError:
            await asyncio.to_thread(self._run.close, "cancelled")
            raise
        except httpx2.HTTPError as error:
            await self._fail(*trouble(error))
        except ModelError as error:
            await self._fail(502, str(error), retry=not isinstance(error, _Endless))
        except BudgetTooSmall as error:
            await asyncio.to_thread(self._run.close, "error", str(error))
            await self._refuse(400, overflow(self._dialect, error))
        except StoreError as error:
            await self._refuse(500, self._dialect.error(500, f"timeslip: {error}"))

    async def _rounds(self) -> None:
        head = self._run.head
        for number in range(HIDDEN_ROUNDS + 1):
            if number == HIDDEN_ROUNDS:
                await asyncio.to_thread(head.configure, replace(head.view.setup, tools=head.view.setup.own_tools))
            turn = Turn(self._run, verbatim=self._verbatim is not None)
            round = await self._ask(turn)
            while not round.answer and await asyncio.to_thread(turn.refused, self._error(round)):
                round = await self._ask(turn)
            if not (answer := round.answer):
                return await self._pass_on_failure(round)
            self._out.billed += answer.usage or Usage()
            if answer.stop != "calls" or any(call.name not in self._ours for call in answer.calls):
                return await self._last_round(turn, round, answer)
            await self._hidden_round(turn, round, answer)
        raise _Endless(f"the model made {HIDDEN_ROUNDS + 1} rounds of calls to timeslip's tools, and gave no answer")

    async def _hidden_round(self, turn: Turn, round: _Round, answer: Answer) -> None:
        await asyncio.to_thread(self._run.answer, turn, answer)
        if not self._holds:
            self._said.append([message.raw for message in answer.messages])
            if round.body is None:
                with _reading():
                    ending = self._ending(round, last=False)
                await self._write(round, ending)

    async def _last_round(self, turn: Turn, round: _Round, answer: Answer) -> None:
        self._said.append([message.raw for message in answer.messages])
        with _reading():
            shown = self._dialect.shown(self._said, self._ours)
            seen = [accept(message, self._dialect.format) for message in shown]
        rest = self._rest(round)  # first, so that a run which cannot be sent is not recorded as answered
        await asyncio.to_thread(self._run.finish, turn, answer, seen)
        await self._finish(round, rest, shown)

    async def _pass_on_failure(self, round: _Round) -> None:
        self._out.error = str(self._error(round))
        rest = self._rest(round)
        await asyncio.to_thread(self._run.close, "error", self._out.error)
        await self._finish(round, rest)

    def _error(self, round: _Round) -> ModelError:
        """In our words, since the provider's may quote a key."""
        said = round.body or b"".join(event.raw for event in round.ending)
        half_sent = round.body is None and self._out.status
        if not half_sent and OVERFLOW.search(said.decode(errors="replace")):
            return ContextOverflow(f"the provider found the request too long (HTTP {round.status})")
        return ModelError(f"the provider gave no usable reply (HTTP {round.status})")

    async def _ask(self, turn: Turn) -> _Round:
        payload = self._verbatim or serialise(self._dialect.outgoing(turn.allowed(self._body), turn.request()))
        self._out.tokens = turn.view.tokens
        self._out.rounds += 1
        async with self._send(payload) as response:
            round = _Round(response.status_code, passed_on(response.headers.raw, same_body=False))
            stream = protocol(self._dialect.format).stream()
            try:
                if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
                    await self._read_events(response, round, stream)
                else:
                    round.body = await response.aread()
                    if not response.is_success:
                        return round
                    stream.whole(json.loads(round.body))
                if reply := stream.reply():
                    round.answer = Answer.of(reply, self._dialect.format, "it")
            except ModelError:  # the client may make more of it than we can
                return round
            except MALFORMED as error:
                if round.body is not None and not self._out.status:
                    return round  # perhaps an error with a status of 200, which the client may know how to read
                raise ModelError(_GARBLED) from error
        if round.answer is None and round.body is None:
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
                    if is_ending:
                        round.ending.append(event)
                    elif self._holds and data:
                        round.held.append(event)
                    else:
                        ready.append(event)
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
        await asyncio.to_thread(self._run.close, "error", cause)
        await self._refuse(status, self._dialect.error(status, f"timeslip: {cause}"), retry=retry)

    async def _refuse(self, status: int, body: Json, *, retry: bool = True) -> None:
        if self._out.status:
            self._out.error = body["error"]["message"]
            await self._out.write(self._encoded([self._splice.failure(body["error"])]), last=True)
        else:
            await self._out.refuse(status, body, retry=retry)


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
