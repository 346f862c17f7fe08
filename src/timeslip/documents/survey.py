"""One question, put to every page of a library: `timeslip ask --all`."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from timeslip.agent.agent import Agent
from timeslip.agent.asker import Asker
from timeslip.agent.beginning import Beginning
from timeslip.agent.concurrency import in_parallel, off_loop
from timeslip.agent.events import Event, bill
from timeslip.core.entries import USUAL_CACHE_LIFE, derived_id
from timeslip.core.message import Text, Usage
from timeslip.core.text import page_end
from timeslip.core.tokens import PER_MESSAGE, Counter, estimate
from timeslip.documents import wording
from timeslip.documents.files import Skipped
from timeslip.documents.library import Library, Reading
from timeslip.documents.questioner import Earlier, Questioner
from timeslip.documents.quotes import Finding, SurveyPage, evidence, findings_in
from timeslip.errors import BudgetTooSmall, ModelError, TimeslipWarning
from timeslip.formats import compose
from timeslip.turn.cycle import Answer

_USUAL_REPLY = 100  # tokens, for the estimate of the cost
_MOST_FAILURES_IN_A_ROW = 16  # by then the fault is the key's or the server's, and not a page's
_TOKENS_TO_A_WORD = 2  # generous, since notes are full of names
_LONGEST_MERGED = 500  # words
_NOTES_TO_A_REQUEST = 3  # at the least, so that every round of merging leaves fewer notes than it found


@dataclass(frozen=True)
class SurveyPlan:
    files: int
    pages: int
    read_earlier: int
    usage: Usage  # an estimate for the other pages, without the merging
    cost: float | None


@dataclass(frozen=True)
class Failure:
    path: str
    page: int
    reason: str


@dataclass(frozen=True)
class Coverage:
    files: int
    pages: int
    read: int  # with those read earlier
    read_earlier: int
    failed: list[Failure]


@dataclass(frozen=True)
class Survey:
    """What was found. Only `answer` and each finding's sentence are the model's: code makes the lists and counts."""

    answer: str
    run_id: str
    files: list[str]  # that have a finding
    findings: list[Finding]
    rejected: list[Finding]  # whose quotes are not on their pages
    unverified: list[str]  # what the answer quotes and the files do not say
    coverage: Coverage
    skipped: list[Skipped]
    usage: Usage
    cost: float | None
    peak_tokens: int
    error: str | None  # why there is no answer, if the findings could not be merged

    @property
    def count(self) -> int:
        return len(self.files)


class Watcher(Protocol):
    """Who is told of progress."""

    def page_read(self, page: SurveyPage, findings: list[Finding]) -> None: ...
    def page_failed(self, failure: Failure) -> None: ...
    def merging(self, requests: int) -> None: ...


class Surveyor(Agent):
    """An agent for one question, which asks it of every page, checks each finding's quote, and merges the findings.

    Its timeline is named after the question, the model and the budget. So a later surveyor finds there the pages that
    were read, and asks only about those that are new, have changed or failed. The model needs no tools.
    """

    def __init__(self, question: str, library: Library, parallel: int, **options: Any) -> None:
        super().__init__(name="ask", system_prompt=wording.SURVEYOR, memory_tools=False, **options)
        self._question = question
        self._reading = Reading(library)
        self._at_once = parallel
        self._file_count = len(self._reading.catalogue.documents)
        self._pages = _pages_of(self._reading)
        self._timeline = f"ask-all-{derived_id(question, self.model.name, self._setup.budget)}"
        self._findings: dict[SurveyPage, list[Finding]] = {}  # for each page that has been read
        self._failures: dict[SurveyPage, Failure] = {}
        self._read_earlier = 0
        self._failures_in_a_row = 0
        self._error: str | None = None

    def plan(self) -> SurveyPlan:
        """What is left to read. It stores and sends nothing. Raises `BudgetTooSmall` if some page would not fit."""
        shared = (wording.SURVEYOR, self._question, wording.ASK_FOR_FINDINGS)
        overhead = sum(estimate(text) + PER_MESSAGE for text in shared)
        earlier = Earlier(self._forest, self._forest.tree.named(self._timeline))
        sizes = [estimate(page.message) + PER_MESSAGE for page in self._pages if _found(earlier, page) is None]
        budget, largest = self._setup.budget, max(sizes, default=0)
        if budget is not None and overhead + largest > budget:
            raise BudgetTooSmall(budget, {"instructions and the question": overhead, "a page": largest})
        usage = Usage(sum(sizes) + overhead * len(sizes), _USUAL_REPLY * len(sizes))
        cost = bill([(self.model.name, usage, USUAL_CACHE_LIFE, None)])
        return SurveyPlan(self._file_count, len(self._pages), len(self._pages) - len(sizes), usage, cost)

    async def survey(self, watcher: Watcher) -> Survey:
        """Raises `ModelError` if no page could be read. No reply is lost."""
        self._watcher = watcher
        result = await self(self._question, timeline=self._timeline)
        reported = [finding for page in self._pages for finding in self._findings.get(page, [])]
        findings = [finding for finding in reported if finding.place is not None]
        rejected = [finding for finding in reported if finding.place is None]
        failed = [self._failures[page] for page in self._pages if page in self._failures]
        _, unverified = evidence(self._reading, self._question, result.text)
        return Survey(
            answer=result.text,
            run_id=result.run_id,
            files=list(dict.fromkeys(finding.path for finding in findings)),
            findings=findings,
            rejected=rejected,
            unverified=unverified,
            coverage=Coverage(self._file_count, len(self._pages), len(self._findings), self._read_earlier, failed),
            skipped=self._reading.skipped,
            usage=result.usage,
            cost=result.cost,
            peak_tokens=result.peak_tokens,
            error=self._error,
        )

    async def _work(self, asker: Asker, start: Beginning, emit: Callable[[Event], None]) -> Answer:
        questioner = await off_loop(Questioner, asker.run.head)
        await self._read_all(questioner, asker)
        if not self._findings:
            raise ModelError(f"no page could be read: {self._failures[self._pages[0]].reason}")
        try:
            answer = await self._conclude(questioner, asker)
        except ModelError as error:  # the findings are checked and paid for, and are shown all the same
            answer, self._error = wording.NOT_MERGED, str(error)
        message = compose(self.model.format, "assistant", Text(answer))

        def close() -> None:
            with asker.run.head.writing():
                asker.run.head.append(message)
                asker.run.close("answer")

        await off_loop(close)
        return Answer([message], None, truncated=False)

    async def _read_all(self, questioner: Questioner, asker: Asker) -> None:
        if self.model.name.startswith("local/"):
            asker = replace(asker, note_parameters={"grammar": wording.FINDINGS_GRAMMAR})
        jobs = []
        # New pages go first, or else some that always fail could keep every run from reaching them.
        for page in sorted(self._pages, key=lambda page: page.message in questioner.earlier.texts):
            if (findings := _found(questioner.earlier, page)) is None:
                jobs.append(functools.partial(self._read, questioner, asker, page))
            else:
                self._findings[page] = findings
                self._read_earlier += 1
        await in_parallel(jobs, self._at_once, warm=questioner.is_worth_warming)

    async def _read(self, questioner: Questioner, asker: Asker, page: SurveyPage, begun: Callable[[], None]) -> None:
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            self._failures[page] = Failure(page.path, page.number, "not tried, after so many failures in a row")
            return
        try:
            reply = await questioner.ask(asker, page.message, wording.ASK_FOR_FINDINGS, begun)
        except (ModelError, BudgetTooSmall) as error:
            self._failures_in_a_row += 1
            self._fail(page, str(error))
            return
        self._failures_in_a_row = 0
        if (findings := findings_in(reply, page)) is None:
            self._fail(page, "the model's reply was not a whole list of findings")
            return
        self._findings[page] = findings
        self._watcher.page_read(page, findings)

    def _fail(self, page: SurveyPage, reason: str) -> None:
        self._failures[page] = Failure(page.path, page.number, reason)
        self._watcher.page_failed(self._failures[page])

    async def _conclude(self, questioner: Questioner, asker: Asker) -> str:
        """The model's answer, from the findings that were borne out."""
        notes, matching = [], set()
        for page in self._pages:
            for finding in self._findings.get(page, []):
                if finding.place is not None:
                    notes.append(wording.finding(page.name, finding.finding, finding.quote))
                    matching.add(page.path)
        if not notes:
            return wording.NO_FINDINGS
        instruction = wording.ask_for_answer(len(notes), len(matching), self._file_count, len(self._failures))
        if (room := questioner.room(instruction)) is not None:  # the instruction to merge is the shorter of the two
            room -= self._forest.count(wording.gathered([""]))
            words = min(_LONGEST_MERGED, _longest_note(room) // _TOKENS_TO_A_WORD)
            while len(groups := _grouped(notes, room, self._forest.count)) > 1:
                notes = await self._merge(questioner, asker, wording.ask_to_merge(words), groups)
            notes = groups[0]
        return self._written(await questioner.ask(asker, wording.gathered(notes), instruction))

    async def _merge(
        self, questioner: Questioner, asker: Asker, instruction: str, groups: list[list[str]]
    ) -> list[str]:
        async def merge(text: str, begun: Callable[[], None]) -> str:
            if earlier := questioner.earlier.replies.get((text, instruction)):
                return earlier
            return self._written(await questioner.ask(asker, text, instruction, begun))

        self._watcher.merging(len(groups))
        jobs = [functools.partial(merge, wording.gathered(group)) for group in groups]
        return await in_parallel(jobs, self._at_once, warm=questioner.is_worth_warming)

    def _written(self, reply: str) -> str:
        if not reply:
            raise ModelError(f"{self.model.name} wrote nothing from the findings: ask again to go on from here")
        return reply


def _pages_of(reading: Reading) -> list[SurveyPage]:
    pages = []
    for document in reading.catalogue.documents:
        name = reading.catalogue.name(document)
        excerpts = reading.catalogue.pages(name, reading.page_tokens)
        for number, excerpt in enumerate(excerpts, 1):
            message = wording.page(wording.listed(name, number, len(excerpts)), excerpt.text)
            pages.append(SurveyPage(excerpt, name, number, message))
    return pages


def _found(earlier: Earlier, page: SurveyPage) -> list[Finding] | None:
    """What an earlier run found on exactly this page. None if it has yet to be read."""
    return findings_in(earlier.replies.get((page.message, wording.ASK_FOR_FINDINGS), ""), page)


def _longest_note(room: int) -> int:
    """In tokens, less one for the end of its line."""
    return room // _NOTES_TO_A_REQUEST - 1


def _grouped(notes: list[str], room: int, count: Counter) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    used = 0
    for whole in notes:
        note = _shortened(whole, _longest_note(room), count)
        tokens = count(note) + 1
        if groups[-1] and used + tokens > room:
            groups.append([])
            used = 0
        groups[-1].append(note)
        used += tokens
    return groups


def _shortened(note: str, tokens: int, count: Counter) -> str:
    if count(note) <= tokens:
        return note
    warning = "a note was shortened to fit the budget, so the summary may leave something out; the findings are whole"
    warnings.warn(warning, TimeslipWarning, stacklevel=1)
    return note[: page_end(note, 0, tokens, count)]
