"""One question, answered from more files than fit in the budget."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from timeslip.agent.agent import Agent, run_in_steps
from timeslip.agent.asker import Asker
from timeslip.agent.events import Event, Folded, RunResult, TextDelta, ToolCalled, ToolReturned
from timeslip.agent.run import Run
from timeslip.core.entries import Stop
from timeslip.core.message import Call, Role, Text
from timeslip.core.tokens import estimate
from timeslip.documents import wording
from timeslip.documents.catalogue import Catalogue, Slice
from timeslip.documents.files import Skipped
from timeslip.documents.library import Library, Reading
from timeslip.documents.quotes import Citation, evidence
from timeslip.errors import BudgetTooSmall, InvalidInput, ModelError, TimeslipWarning
from timeslip.formats import compose
from timeslip.formats.wire import dumps
from timeslip.providers import Model
from timeslip.providers.local import LocalModel
from timeslip.timeline.head import Head
from timeslip.turn import notes
from timeslip.turn.cycle import Answer

_SMALLEST_PAGE = 300
_NOTE_ROOM = 150
_MOST_PAGES = 3
_WORTH_READING = 0.6  # of the best page's score
_LEAST_COVERAGE = 0.35  # below this only the best is read, since a small model will answer from any page at all
_REPLY_TOKENS = 120
_NO_TOOLS = re.compile(
    r"not support tool|tools? .*not supported|tool choice requires|requires --jinja|support tool use"
)


@dataclass(frozen=True)
class Findings:
    answer: str
    run_id: str
    sources: list[Citation]
    unverified: list[str]  # what the answer quotes and the files do not say
    skipped: list[Skipped]
    tokens_read: int
    peak_tokens: int
    folds: int
    stop: Stop


def check_question(question: str, budget: int | None) -> None:
    """What can be refused before a model is downloaded or called."""
    if not question.strip():
        raise InvalidInput("the question is empty")
    needed = {
        "instructions": estimate(wording.SMALL_READER),
        "the question": 2 * estimate(wording.question(question)),
        "a page": _SMALLEST_PAGE,
        "notes": _NOTE_ROOM,
    }
    if budget is not None and sum(needed.values()) > budget:
        raise BudgetTooSmall(budget, needed)


def page_tokens(budget: int | None) -> int:
    return min(4_000, max(_SMALLEST_PAGE, (budget or 32_000) // 5))


def chooses_its_pages(model: Model) -> bool:
    """A small model does not, even if it calls tools: it answers from the list of pages, and opens none."""
    if isinstance(model, LocalModel) and model.is_small:
        return False
    return model.calls_tools


def reader(reading: Reading, **options: Any) -> Agent:
    """An agent that searches and reads the library as it sees fit, and folds every page."""
    tools = reading.tools
    return Agent(system_prompt=wording.READER, tools=tools, fold_over={"read_document": 0}, parallel=8, **options)


async def ask(
    question: str,
    library: Library,
    model: Model,
    on_event: Callable[[Event], None],
    *,
    parent_id: str | None = None,
    timeline: str | None = None,
    **options: Any,
) -> Findings:
    """Have the model read what it needs, and check its answer against the files. `options` are the agent's."""
    folds = 0
    reading = Reading(library)

    async def watch(run: Run) -> RunResult:
        nonlocal folds
        async for event in run:
            if isinstance(event, Folded):
                folds += 1
            on_event(event)
        return await run

    result = None
    if chooses_its_pages(model):
        try:
            leads = reading.catalogue.listing(question, reading.page_tokens, previews=False)
            agent = reader(reading, name="ask", model=model, **options)
            prompt = wording.question_with_leads(question, leads)
            result = await watch(agent(prompt, parent_id=parent_id, timeline=timeline))
        except ModelError as error:
            # Only a server knows whether its model has a template for tools.
            if reading.opened or not _NO_TOOLS.search(str(error)):
                raise
            warnings.warn(f"{model.name} cannot call tools, so its pages are chosen for it", TimeslipWarning, 1)
    if result is None:
        agent = _small_reader(model, name="ask", **options)
        steps = partial(_read_the_best, reading, question)
        result = await watch(run_in_steps(agent, steps, question, parent_id=parent_id, timeline=timeline))

    answer = result.text.strip()
    if not answer and not reading.opened and result.stop == "answer":
        answer = wording.NOTHING_RELEVANT
    sources, unverified = evidence(reading, question, answer)
    read = sum(estimate(page.text) for page in reading.opened)
    return Findings(
        answer, result.run_id, sources, unverified, library.skipped, read, result.peak_tokens, folds, result.stop
    )


def _small_reader(model: Model, **options: Any) -> Agent:
    if model.name.startswith("local/"):
        options["model_params"] = {"grammar": wording.NO_IMITATION, "stop": ["\n"]}
    return Agent(
        model=model, system_prompt=wording.SMALL_READER, memory_tools=False, max_tokens=_REPLY_TOKENS, **options
    )


async def _read_the_best(reading: Reading, question: str, asker: Asker, emit: Callable[[Event], None]) -> Answer:
    """The steps of a model that cannot choose its own: open a few pages, and fold each into its note on it.

    The very best comes last and stays in view for the answer, so no page is read twice: on a CPU, reading is most of
    the time.
    """
    head, prompt = asker.run.head, asker.run.head.view.number  # read again at each use, as any redaction has left it
    if not (chosen := _best_pages(reading.catalogue, question)):
        asker.run.close("answer")
        return Answer([], None, truncated=False)

    def show(passage: Slice) -> None:
        name = reading.catalogue.names[passage.document]
        call, page = Call("", "read_document", dumps({"path": name})), wording.page(name, passage.text)
        emit(ToolCalled(call))
        reading.opened.append(passage)
        _say(head, "assistant", page)
        emit(ToolReturned(call, page, False, head.view.tokens))

    best, *others = chosen
    for passage in others:
        before = head.entry
        show(passage)
        asking = notes.asking(head.view, wording.question(head.locate(prompt).text), "instruction")
        note = await asker.note(asking, **asker.parameters)  # it is an answer
        with suppress(InvalidInput), head.writing():  # a page that is no longer than its note may as well stay
            head.fold(head.span(before), note)
    show(best)
    _say(head, "user", wording.question(head.locate(prompt).text))
    answer = await asker.ask(lambda text: emit(TextDelta(text)))
    asker.run.close("answer")  # if it made a call all the same
    return answer


def _best_pages(catalogue: Catalogue, question: str) -> list[Slice]:
    best = catalogue.rank(question)[:_MOST_PAGES]
    if not best:
        return catalogue.all_if_few(_MOST_PAGES)
    if all(match.coverage < _LEAST_COVERAGE for match in best):
        return [best[0].slice]
    return [match.slice for match in best if match.score >= best[0].score * _WORTH_READING]


def _say(head: Head, role: Role, text: str) -> None:
    """A file's text goes in as the assistant's: it must not speak with the user's authority."""
    head.append(compose(head.view.setup.format, role, Text(text)))
