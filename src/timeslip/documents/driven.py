"""Read, fold and answer, on behalf of a model that cannot call tools, or is too small to choose them well."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from timeslip.agent.agent import Agent
from timeslip.agent.asker import Asker
from timeslip.agent.beginning import Beginning
from timeslip.agent.events import Event, TextDelta, ToolCalled, ToolReturned
from timeslip.core.message import Call, Role, Text
from timeslip.documents import wording
from timeslip.documents.catalogue import Match
from timeslip.documents.library import Reading
from timeslip.errors import InvalidInput
from timeslip.formats import compose
from timeslip.formats.wire import dumps
from timeslip.providers.model import Model
from timeslip.timeline.head import Head
from timeslip.turn import notes
from timeslip.turn.cycle import Answer

_MOST_PAGES = 3
_WORTH_READING = 0.6  # of the best page's score
_LEAST_COVERAGE = 0.35  # below this only the best is read, since a small model will answer from any page at all
_REPLY_TOKENS = 120


class DrivenReader(Agent):
    """An agent for one question, whose steps are fixed because its model cannot choose them.

    It opens the best few pages, and folds each into the model's note on it. The very best comes last and stays in
    view for the answer, so no page is read twice: on a CPU, reading is most of the time.
    """

    def __init__(self, reading: Reading, question: str, *, model: Model, **options: Any) -> None:
        if model.name.startswith("local/"):
            options["model_params"] = {"grammar": wording.NO_IMITATION, "stop": ["\n"]}
        super().__init__(
            model=model, system_prompt=wording.SMALL_READER, memory_tools=False, max_tokens=_REPLY_TOKENS, **options
        )
        self._note_parameters = self._parameters  # its notes are answers too
        self._reading = reading
        self._question = question

    def _choose(self) -> list[Match]:
        best = self._reading.catalogue.rank(self._question)[:_MOST_PAGES]
        if not best:
            return self._reading.catalogue.all_if_few(_MOST_PAGES)
        if all(match.coverage < _LEAST_COVERAGE for match in best):
            return best[:1]
        return [match for match in best if match.score >= best[0].score * _WORTH_READING]

    async def _work(self, asker: Asker, start: Beginning, emit: Callable[[Event], None]) -> Answer:
        head, asking = asker.run.head, wording.question(self._question)
        chosen = self._choose()
        if not chosen:
            asker.run.close("answer")
            return Answer([], None, truncated=False)

        best, *others = chosen
        for match in others:
            before = head.entry
            self._open(head, match, emit)
            note = await asker.note(notes.asking(head.view, asking, "instruction"))
            with suppress(InvalidInput):  # a page that is no longer than its note may as well stay
                head.fold(head.span(before), note)
        self._open(head, best, emit)
        _say(head, "user", asking)
        answer = await asker.ask(lambda text: emit(TextDelta(text)))
        asker.run.close("answer")  # if it made a call all the same
        return answer

    def _open(self, head: Head, match: Match, emit: Callable[[Event], None]) -> None:
        name = self._reading.catalogue.name(match.excerpt.document)
        call, page = Call("", "read_document", dumps({"path": name})), wording.page(name, match.excerpt.text)
        emit(ToolCalled(call))
        self._reading.opened.append(match.excerpt)
        _say(head, "assistant", page)
        emit(ToolReturned(call, page, False, head.view.tokens))


def _say(head: Head, role: Role, text: str) -> None:
    """A file's text goes in as the assistant's: it must not speak with the user's authority."""
    head.append(compose(head.view.setup.format, role, Text(text)))
