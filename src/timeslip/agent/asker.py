"""Sending a run's turns to a `Model`."""

from collections.abc import Callable
from dataclasses import dataclass

from timeslip.core.message import Json
from timeslip.providers.model import Model
from timeslip.turn.cycle import Answer, RunLog, Turn, prepare
from timeslip.turn.notes import NoteTurn, ViewWithin


@dataclass(frozen=True)
class Asker:
    run: RunLog
    model: Model
    max_tokens: int
    parameters: Json
    note_parameters: Json

    async def ask(self, on_text: Callable[[str], None]) -> Answer:
        """Have the head's view answered. Unless the answer has calls to run, that ends the run."""
        prepare(self.run.head)
        turn = Turn(self.run)
        answer = await self._send(turn, self.parameters, on_text)
        turn.answered(answer, end=answer.stop != "calls")
        return answer

    async def note(self, view_within: ViewWithin) -> str:
        turn = NoteTurn(self.run, view_within)
        return turn.noted(await self._send(turn, self.note_parameters, lambda _: None))

    async def _send(self, turn: Turn, parameters: Json, on_text: Callable[[str], None]) -> Answer:
        while True:
            request = turn.allowed(parameters) | turn.request()
            try:
                reply = await self.model.complete(request, max_tokens=self.max_tokens, on_text=on_text)
                return turn.read(reply, parameters)
            except BaseException as error:
                if not turn.refused(error):
                    raise
