"""One question, answered from more files than fit in the budget."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from timeslip.agent.agent import Agent
from timeslip.agent.events import Event, Folded, RunResult
from timeslip.core.entries import Stop
from timeslip.core.tokens import estimate
from timeslip.documents import wording
from timeslip.documents.driven import DrivenReader
from timeslip.documents.files import Skipped
from timeslip.documents.library import Library, Reading, tools_for_ask
from timeslip.documents.quotes import Source, evidence
from timeslip.errors import BudgetTooSmall, InvalidInput, ModelError, TimeslipWarning
from timeslip.providers.local import LocalModel
from timeslip.providers.model import Model

_SMALLEST_PAGE = 300
_NOTE_ROOM = 150
_NO_TOOLS = re.compile(
    r"not support tool|tools? .*not supported|tool choice requires|requires --jinja|support tool use"
)


@dataclass(frozen=True)
class Findings:
    answer: str
    run_id: str
    sources: list[Source]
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


def reader(library: Library, **options: Any) -> Agent:
    """An agent that searches and reads the library as it sees fit, and folds every page."""
    tools = tools_for_ask(library)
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

    async def run(agent: Agent, prompt: str) -> RunResult:
        nonlocal folds
        running = agent(prompt, parent_id=parent_id, timeline=timeline)
        async for event in running:
            if isinstance(event, Folded):
                folds += 1
            on_event(event)
        return await running

    result = None
    if chooses_its_pages(model):
        try:
            leads = reading.catalogue.listing(question, reading.page_tokens, previews=False)
            prompt = wording.question_with_leads(question, leads)
            result = await run(reader(reading, name="ask", model=model, **options), prompt)
        except ModelError as error:
            # Only a server knows whether its model has a template for tools.
            if reading.opened or not _NO_TOOLS.search(str(error)):
                raise
            warnings.warn(f"{model.name} cannot call tools, so its pages are chosen for it", TimeslipWarning, 1)
    if result is None:
        result = await run(DrivenReader(reading, question, name="ask", model=model, **options), question)

    answer = result.text.strip()
    if not answer and not reading.opened and result.stop == "answer":
        answer = wording.NOTHING_RELEVANT
    sources, unverified = evidence(reading, question, answer)
    read = sum(estimate(page.text) for page in reading.opened)
    return Findings(
        answer, result.run_id, sources, unverified, library.skipped, read, result.peak_tokens, folds, result.stop
    )
