"""Sending a run's turns to a `Model`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from timeslip.agent import spans
from timeslip.agent.waiting import off_loop, stop_if_cancelled
from timeslip.core.message import Json
from timeslip.providers.model import Model
from timeslip.turn.cycle import Answer, RunLog, Turn, prepare
from timeslip.turn.notes import NoteTurn, ViewWithin


class CapReached(Exception):
    """The next request would take the run past its cap on tokens."""


@dataclass
class Asker:
    run: RunLog
    model: Model
    max_tokens: int
    parameters: Json
    note_parameters: Json
    cap: int | None = None  # on the tokens of all the run's requests and replies
    streamed: list[str] = field(default_factory=list)  # of a reply that is not on disk yet

    async def ask(self, on_text: Callable[[str], None], ends: Callable[[Answer], bool] = lambda _: True) -> Answer:
        """Have the head's view answered. An answer with no calls to run closes the run, if `ends` says so."""

        def begin() -> Turn:
            prepare(self.run.head)
            return Turn(self.run)

        def stream(text: str) -> None:
            self.streamed.append(text)
            on_text(text)

        stop_if_cancelled()
        turn = await off_loop(begin)
        answer = await self._send(turn, self.parameters, stream)
        await off_loop(lambda: turn.answered(answer, end=answer.stop != "calls" and ends(answer)))
        return answer

    async def note(self, view_within: ViewWithin) -> str:
        turn = await off_loop(NoteTurn, self.run, view_within)
        return await off_loop(turn.noted, await self._send(turn, self.note_parameters, lambda _: None))

    async def _send(self, turn: Turn, parameters: Json, on_text: Callable[[str], None]) -> Answer:
        while True:
            max_tokens = self._reply_cap(turn)
            request = turn.allowed(parameters) | turn.request()
            self.streamed.clear()
            try:
                with spans.chat(self.model.name, self.run) as done:
                    stop_if_cancelled()
                    reply = await self.model.complete(request, max_tokens=max_tokens, on_text=on_text)
                    done(answer := turn.read(reply, parameters))
            except BaseException as error:
                if not await off_loop(turn.refused, error):
                    raise
            else:
                self.streamed.clear()
                return answer

    def _reply_cap(self, turn: Turn) -> int:
        if self.cap is None:
            return self.max_tokens
        if (left := self.cap - self.run.spent - turn.view.tokens) < 1:
            self.run.waiting = None
            raise CapReached
        return min(self.max_tokens, left)
