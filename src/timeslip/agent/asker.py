"""Sending a run's turns to a `Model`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from timeslip.agent import repeats, spans
from timeslip.agent.concurrency import off_loop, stop_if_cancelled
from timeslip.core.message import Json
from timeslip.errors import ModelError, RateLimited
from timeslip.providers import Model
from timeslip.turn.cycle import Answer, RunLog, Turn, prepare
from timeslip.turn.notes import NoteTurn, ViewWithin, for_a_note

_WAITS = (0, 1, 2, 4, 8, 15, 30, 60, 60)  # seconds after each rate limit, besides the SDK's own tries
_LONGEST_WAIT = 600  # seconds of Retry-After, past which the run fails and frees its timeline


class CapReached(Exception):
    """The next request would take the run past its cap on tokens."""


@dataclass
class Asker:
    run: RunLog
    model: Model
    max_tokens: int
    parameters: Json
    cap: int | None = None  # on the tokens of all the run's requests and replies
    untyped: Json | None = None  # the parameters without the schema of an `output_type`, if they have it
    leads: list["Asker"] = field(default_factory=list)  # all those above a sub-agent, whose caps hold too
    sub_agents: list["Asker"] = field(default_factory=list)
    streamed: list[str] = field(default_factory=list)  # of a reply that is not on disk yet
    unstored: list[Callable[[], None]] = field(default_factory=list)  # writes that the store refused, in order
    _under_way: int = 0  # the tokens of requests that have not been answered
    _not_before: float = 0  # when the provider will take requests again, by the monotonic clock
    _limited: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def ask(self, on_text: Callable[[str], None], fault: Callable[[Answer], object] = lambda _: None) -> Answer:
        """Have the head's view answered. An answer with no calls to run closes the run, unless it has a `fault`."""

        def begin() -> Turn:
            prepare(self.run.head)
            return Turn(self.run)

        def stream(text: str) -> None:
            self.streamed.append(text)
            on_text(text)

        def store() -> None:
            head, is_the_end = self.run.head, answer.stop != "calls" and fault(answer) is None
            with head.writing(answer.messages):
                turn.answered(answer, end=is_the_end)
                repeats.mark_first_tries(self.run)

        stop_if_cancelled()
        turn = await off_loop(begin)
        try:
            answer = await self._send(turn, self.parameters, stream)
        except ModelError as error:
            if self.untyped is None or type(error) is not ModelError or error.status not in (400, 422):
                raise
            # Providers refuse a schema in many words, and for many reasons. The system text has it too.
            self.parameters, self.untyped = self.untyped, None
            return await self.ask(on_text, fault)
        await off_loop(store)
        return answer

    async def note(self, view: ViewWithin, begun: Callable[[], None] = lambda: None, **own_parameters: Any) -> str:
        """Several may be asked for at once. Those that meet a rate limit wait, and go again one at a time."""
        parameters = for_a_note(self.parameters) | own_parameters
        turn = await off_loop(NoteTurn, self.run, view)

        async def send(pause: float = 0) -> str:
            if (wait := max(pause, self._not_before - time.monotonic())) > _LONGEST_WAIT:
                raise ModelError(f"{self.model.name} takes no more requests for {wait:,.0f} s: carry on after that")
            stop_if_cancelled()
            await asyncio.sleep(wait)
            return await off_loop(turn.noted, await self._send(turn, parameters, lambda _: begun()))

        with suppress(RateLimited):
            return await send()
        async with self._limited:
            for seconds in _WAITS[:-1]:
                with suppress(RateLimited):
                    return await send(seconds)
            return await send(_WAITS[-1])

    async def _send(self, turn: Turn, parameters: Json, on_text: Callable[[str], None]) -> Answer:
        while True:
            max_tokens = self._reply_cap(turn)
            request = turn.allowed(parameters) | turn.request()
            self.streamed.clear()
            self._under_way += (size := turn.view.tokens)
            try:
                async with spans.chat(self.model.name, self.run, parameters | {"max_tokens": max_tokens}) as span:
                    stop_if_cancelled()
                    reply = await self.model.complete(request, max_tokens=max_tokens, on_text=on_text)
                    spans.answered(span, answer := turn.read(reply, parameters))
            except BaseException as error:
                if isinstance(error, RateLimited):
                    self._not_before = max(self._not_before, time.monotonic() + error.retry_after)
                if not await off_loop(turn.refused, error):
                    raise
            else:
                self.streamed.clear()
                return answer
            finally:
                self._under_way -= size

    def _used(self) -> int:
        return self.run.spent + self._under_way + sum(asker._used() for asker in self.sub_agents)

    def _reply_cap(self, turn: Turn) -> int:
        rooms = [asker.cap - asker._used() - turn.view.tokens for asker in (self, *self.leads) if asker.cap]
        if (cap := min([self.max_tokens, *rooms])) < 1:
            self.run.waiting = None
            raise CapReached
        return cap
