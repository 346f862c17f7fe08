"""One managed request: ask the model until it says something that is the client's to act on."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import httpx2

from timeslip.core.message import Json
from timeslip.errors import BudgetTooSmall, ContextOverflow, ModelError
from timeslip.formats import accept, protocol
from timeslip.formats.contract import END, OVERFLOW, Dialect, Failed, Stream
from timeslip.formats.wire import MALFORMED, reading
from timeslip.mirror.run import ClientRun
from timeslip.mirror.undoing import Saving
from timeslip.proxy import downstream, mending
from timeslip.proxy.body import serialise
from timeslip.proxy.downstream import Downstream
from timeslip.proxy.upstream import RawHeaders, passed_on, status_and_cause
from timeslip.timeline.head import Head
from timeslip.turn.cycle import Answer, RunLog, Turn
from timeslip.turn.notes import NoteTurn, ViewWithin

Send = Callable[[bytes], AbstractAsyncContextManager[httpx2.Response]]
HIDDEN_ROUNDS = 8  # then the model is asked once more, without our tools
_A_CALL = re.compile(rb'_call"|"tool_use"|"tool_calls"')  # a client may run one before the reply has ended
_GARBLED = "the provider sent something that is not its API's JSON"


@dataclass
class _Round:
    """One response from upstream, less whatever of it the client has been sent."""

    turn: Turn
    status: int
    headers: RawHeaders
    body: bytes | None = None  # None if it was a stream
    held: list[downstream.Event] = field(default_factory=list)  # events that are sent only if this round is the last
    ending: list[downstream.Event] = field(default_factory=list)  # those that wait until the round is on disk
    dropped: ContextOverflow | None = None  # if it answered, but only part of the request
    answer: Answer | None = None  # None if it failed, or is not one that we can record

    def error(self) -> ModelError:
        """In our words, since the provider's may quote a key."""
        if self.dropped:
            return self.dropped
        said = self.body or b"".join(event.raw for event in self.ending)
        if OVERFLOW.search(said.decode(errors="replace")):
            return ContextOverflow(f"the provider found the request too long (HTTP {self.status})")
        return ModelError(f"the provider gave no usable reply (HTTP {self.status})")

    def providers_error(self) -> Json:
        """For a response that came too late to be sent as one."""
        text = (self.body or b"").decode(errors="replace")
        with suppress(*MALFORMED):
            match json.loads(text):
                case {"error": dict(error)} | [{"error": dict(error)}]:
                    return error
        return {"type": "api_error", "message": f"HTTP {self.status}: {text[:2_000]}"}

    def response_id(self) -> str:
        response = json.loads(self.body) if self.body else self.ending[0].json()["response"]
        return str(response.get("id"))


@dataclass
class Relay:
    """Drives the turns of one client request against the upstream, and gives the client one response for them all.

    Rounds that call only our tools are answered here and hidden. A stream is passed on as it arrives, but its ending
    waits until the round is on disk. With `_verbatim`, those bytes go upstream and the response comes back as it is.
    """

    _run: ClientRun
    _dialect: Dialect
    _body: Json
    _send: Send
    _out: Downstream
    _verbatim: bytes | None = None
    _own_request: Callable[[], Json | None] | None = None  # gives what to send if ours is refused as invalid
    _saving: Saving | None = None

    def __post_init__(self) -> None:
        self._ours = self._run.head.view.setup.memory_tools
        self._splice = protocol(self._dialect.FORMAT).splice(self._body, self._ours)
        # JSON cannot follow other text, so the client gets nothing of a round until it is known to be the last.
        self._holds = bool(self._ours) and self._dialect.structured(self._body)
        self._said: list[list[Json]] = []  # the replies that the client gets
        self._half_sent = False  # whether the client has part of a round, which no other round can then replace

    async def run(self, in_a_lapse: Callable[[Exception], bytes]) -> None:
        """If the store or our code fails after a stream has begun, `in_a_lapse` gives the request that ends it."""
        try:
            await self._reporting_failures(self._rounds())
        except Exception as error:
            if not self._out.status:
                raise
            await self._reporting_failures(self._go_on_unrecorded(error, in_a_lapse))

    async def _go_on_unrecorded(self, error: Exception, in_a_lapse: Callable[[Exception], bytes]) -> None:
        try:
            if self._half_sent:
                raise error
            payload = await asyncio.to_thread(in_a_lapse, error)
        except Exception:
            self._out.lapse(error)
            return await self._refuse(500, self._dialect.error_body(500, f"timeslip: {self._out.reason}"))
        round = await self._ask(Turn(self._run, verbatim=True), payload)
        return await self._finish(round, self._rest(round))

    async def _reporting_failures(self, work: Awaitable[None]) -> None:
        try:
            await work
        except asyncio.CancelledError:
            await self._store(self._run.close, "cancelled")
            raise
        except httpx2.HTTPError as error:
            await self._fail(*status_and_cause(error))
        except ContextOverflow as error:
            await self._fail(400, str(error))
        except ModelError as error:
            await self._fail(502, str(error))
        except BudgetTooSmall as error:
            await self._store(self._run.close, "error", str(error))
            await self._refuse(400, overflow(self._dialect, error))

    async def _store(self, write: Callable[..., object], *arguments: Any) -> None:
        """If it fails, the client still gets the reply that it has paid for, or is told of the first failure."""
        try:
            await asyncio.to_thread(write, *arguments)
        except Exception as error:
            self._out.lapse(error)

    async def note(self, head: Head, view_within: ViewWithin) -> str:
        """Ask the model for a note, in place of an answer. Raises `ModelError`."""
        turn = NoteTurn(RunLog(head, self._run.door), view_within)
        try:
            round = await self._ask_until_it_fits(turn)
        except httpx2.HTTPError as error:
            raise ModelError(status_and_cause(error)[1]) from None
        if not round.answer:
            raise round.error()
        return await asyncio.to_thread(turn.noted, round.answer)

    async def _ask_until_it_fits(self, turn: Turn) -> _Round:
        round = await self._ask(turn)
        while not round.answer and await asyncio.to_thread(turn.refused, round.error()):
            if self._half_sent:  # too late to ask again, but the client's next try will be shorter
                break
            round = await self._ask(turn)
        return round

    async def _rounds(self) -> None:
        head = self._run.head
        for number in range(HIDDEN_ROUNDS + 1):
            if number == HIDDEN_ROUNDS:
                await asyncio.to_thread(head.configure, replace(head.view.setup, tools=head.view.setup.own_tools))
            round = await self._ask_until_it_fits(Turn(self._run, verbatim=self._verbatim is not None))
            if round.status in (400, 422) and await asyncio.to_thread(self._fall_back, round):
                round = await self._ask(Turn(self._run, verbatim=True, departs=True))
            if round.dropped:
                raise round.dropped
            if not (answer := round.answer):
                return await self._pass_on_failure(round)
            if answer.stop != "calls" or any(call.name not in self._ours for call in answer.calls):
                return await self._last_round(round, answer)
            await self._hidden_round(round, answer)
        cause = f"the model made {HIDDEN_ROUNDS + 1} rounds of calls to timeslip's tools, and gave no answer"
        return await self._fail(502, cause, retry=False)  # which would only pay for the same rounds again

    def _fall_back(self, round: _Round) -> bool:
        """Get ready to send the client's own request, and pass its response on as it is. False if we may not."""
        if self._out.status or isinstance(round.error(), ContextOverflow):
            return False
        if self._own_request is None or (request := self._own_request()) is None:
            return False
        self._verbatim, self._ours, self._holds, self._said = serialise(request), (), False, []
        self._out.mode, self._out.reason = "fallback", f"the provider refused our request with HTTP {round.status}"
        return True

    async def _hidden_round(self, round: _Round, answer: Answer) -> None:
        if not self._holds:
            self._said.append([message.raw for message in answer.messages])
            if round.body is None:
                with reading(_GARBLED):
                    ending = self._ending(round, last=False)
                await self._out.write(ending)
        self._half_sent = False
        await asyncio.to_thread(self._run.answer, round.turn, answer)

    async def _last_round(self, round: _Round, answer: Answer) -> None:
        self._said.append([message.raw for message in answer.messages])
        with reading(_GARBLED):
            shown = self._dialect.as_one_reply(self._said, self._ours)
        rest = self._rest(round)  # first, so that a run which cannot be sent is not recorded as answered
        await self._store(self._record, round, answer, shown)
        await self._finish(round, rest, shown)

    def _record(self, round: _Round, answer: Answer, shown: list[Json]) -> None:
        seen = [accept(message, self._dialect.FORMAT) for message in shown]
        self._run.finish(round.turn, answer, None if self._verbatim else seen)
        provider_stores_it = self._dialect.FORMAT == "responses" and self._body.get("store") is not False
        if provider_stores_it and any(call.name in self._ours for call in answer.calls):
            mending.mark_mixed_response(self._run, round.response_id())

    async def _pass_on_failure(self, round: _Round) -> None:
        self._out.error = str(round.error())
        rest = self._rest(round)
        await self._store(self._run.close, "error", self._out.error)
        await self._finish(round, rest)

    async def _ask(self, turn: Turn, payload: bytes | None = None) -> _Round:
        payload = payload or self._verbatim
        payload = payload or serialise(self._dialect.outgoing(turn.allowed(self._body), turn.request()))
        self._out.tokens = turn.view.tokens
        self._out.rounds += 1
        async with self._send(payload) as response:
            round = _Round(turn, response.status_code, passed_on(response.headers.raw, same_body=False))
            stream = protocol(self._dialect.FORMAT).stream()
            if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
                self._out.stream = round.headers
                await self._read_stream(response, round, stream)
            else:
                round.body = await response.aread()
                if response.is_success:
                    self._read_whole(round.body, round, stream)
        await self._finish_saving()
        if round.answer and round.answer.usage:
            self._out.billed += round.answer.usage
        return round

    async def _finish_saving(self) -> None:
        if self._saving and self._saving.pending:
            await self._store(self._saving.finish)

    def _read_whole(self, body: bytes, round: _Round, stream: Stream) -> None:
        try:
            stream.whole(json.loads(body))
            self._take_answer(round, stream)
        except ModelError:  # the client may make more of it than we can
            pass
        except MALFORMED as error:  # perhaps an error with a status of 200, which the client may know how to read
            if self._out.status:  # too late to pass it on
                raise ModelError(_GARBLED) from error

    async def _read_stream(self, response: httpx2.Response, round: _Round, stream: Stream) -> None:
        with reading(_GARBLED):
            try:
                async for events in downstream.read_events(response.aiter_bytes()):
                    if any(_A_CALL.search(event.raw) for event in events):
                        await self._finish_saving()
                    await self._take_events(events, round, stream)
                if self._take_answer(round, stream):
                    return
            except ModelError:  # the client may make more of it than we can
                return
        raise ModelError("the provider closed the stream before its answer was complete")

    def _take_answer(self, round: _Round, stream: Stream) -> bool:
        """Whether the reply is whole. One that we fail to read is still the client's. Raises `ModelError`."""
        if not (reply := stream.reply()):
            return False
        try:
            round.answer = round.turn.read(reply, self._body)
        except ContextOverflow as error:
            round.dropped = error
        except Exception as error:
            if not isinstance(error, ModelError):
                self._out.lapse(error)
        return True

    async def _take_events(self, events: list[downstream.Event], round: _Round, stream: Stream) -> None:
        """Add each event to the reply, and send the client those that need not wait."""
        ready = []
        try:
            for event in events:
                data = event.json()
                is_ending = round.ending or (isinstance(data, dict) and self._dialect.begins_ending(data))
                if isinstance(data, list):  # Gemini wraps its errors so
                    raise Failed(data)
                if event.data == downstream.DONE:  # some servers send nothing else to say that the reply is whole
                    data, is_ending = END, True
                stream.add(data or {})
                if is_ending:
                    round.ending.append(event)
                elif self._holds and data:
                    round.held.append(event)
                else:
                    ready.append(event)
        except Failed:
            round.ending = [event]  # the provider's error is all the ending that there is
            raise
        finally:
            self._half_sent |= any(event.data for event in ready) and not self._holds
            await self._out.write(b"".join(map(self._spliced, ready)))

    def _spliced(self, event: downstream.Event) -> bytes:
        if self._verbatim or (data := event.json()) is None:
            return event.raw
        return self._encoded(self._splice.take(data))

    def _ending(self, round: _Round, *, last: bool) -> bytes:
        data = [event.json() for event in round.ending]
        if self._verbatim or any(isinstance(one, list) for one in data):
            return b"".join(event.raw for event in round.ending)
        if not last:
            return self._encoded(self._splice.next_round(list(filter(None, data))))
        done = b"".join(event.raw for event in round.ending if event.data == downstream.DONE)
        return self._encoded([sent for event in filter(None, data) for sent in self._splice.take(event)]) + done

    def _encoded(self, events: list[Json]) -> bytes:
        return b"".join(downstream.encode_event(event, named=self._dialect.NAMED_EVENTS) for event in events)

    def _rest(self, round: _Round) -> bytes:
        """What the client has not been sent of the last round's stream."""
        if round.body is not None:
            return b""
        with reading(_GARBLED):
            return b"".join(map(self._spliced, round.held)) + self._ending(round, last=True)

    async def _finish(self, round: _Round, rest: bytes, shown: list[Json] | None = None) -> None:
        """Send the client the rest of the last round."""
        if round.body is None:
            await self._out.write(rest, last=True)
        elif self._out.status:
            await self._out.write(self._encoded([self._splice.failure(round.providers_error())]), last=True)
        else:
            await self._out.whole(round.status, round.headers, self._without_ours(round.body, shown))

    def _without_ours(self, body: bytes, shown: list[Json] | None) -> bytes:
        if self._verbatim or (shown is None and not any(name.encode() in body for name in self._ours)):
            return body
        try:
            response, dialect = json.loads(body), self._dialect
            if shown is None:
                shown = dialect.as_one_reply([dialect.replies(response)], self._ours)
            return json.dumps(dialect.with_reply(response, shown, self._ours)).encode()
        except MALFORMED:  # an error, which has no reply in it
            return body

    async def _fail(self, status: int, cause: str, *, retry: bool = True) -> None:
        await self._store(self._run.close, "error", cause)
        await self._refuse(status, self._dialect.error_body(status, f"timeslip: {cause}"), retry=retry)

    async def _refuse(self, status: int, body: Json, *, retry: bool = True) -> None:
        if self._out.status:
            self._out.error = body["error"]["message"]
            await self._out.write(self._encoded([self._splice.failure(body["error"])]), last=True)
        else:
            await self._out.refuse(status, body, retry=retry)


def overflow(dialect: Dialect, error: BudgetTooSmall) -> Json:
    return dialect.overflow_body(sum(error.items.values()), error.budget, f"timeslip: {error}")
