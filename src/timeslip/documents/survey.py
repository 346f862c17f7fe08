"""One question, put to every page of a library: `timeslip ask --all`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from timeslip.agent.agent import Agent, run_in_steps
from timeslip.agent.asker import Asker
from timeslip.agent.concurrency import in_parallel, off_loop
from timeslip.agent.events import Event, bill
from timeslip.api.store import forest_of
from timeslip.core import saved
from timeslip.core.entries import USUAL_CACHE_LIFE, WHOLE, Aside, Entry, Said, derived_id
from timeslip.core.items import Shown, insert, show
from timeslip.core.message import Text, Usage
from timeslip.core.text import page_end
from timeslip.core.tokens import PER_MESSAGE, Counter, estimate
from timeslip.core.view import View
from timeslip.documents import wording
from timeslip.documents.catalogue import Page, packed
from timeslip.documents.files import Skipped
from timeslip.documents.library import Library, Reading
from timeslip.documents.quotes import Finding, evidence, findings_in
from timeslip.errors import BudgetTooSmall, ModelError, TimeslipWarning
from timeslip.formats import compose
from timeslip.policy.cost import SHORTEST_CACHED
from timeslip.policy.cutting import fit
from timeslip.timeline.forest import Forest
from timeslip.turn.cycle import Answer
from timeslip.upkeep import fingerprints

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

    def page_read(self, page: Page, findings: list[Finding]) -> None: ...
    def page_failed(self, failure: Failure) -> None: ...
    def merging(self, requests: int) -> None: ...


class Earlier:
    """What the runs up to `end` stored: each text, and the latest reply to each instruction about it."""

    def __init__(self, forest: Forest, end: Entry | None) -> None:
        self.texts: dict[str, Entry] = {}
        self.replies: dict[tuple[str, str], str] = {}
        if end is None:
            return
        text_by_id = {}
        for entry in forest.tree.walk(end):
            match entry.body:
                case Said(message, look=None):
                    self.texts[message.text] = entry
                    text_by_id[entry.id] = message.text
                case Aside(reply) if reply.strip() and entry.view:
                    for id in saved.ids_in(entry.view) & text_by_id.keys():
                        self.replies[text_by_id[id], entry.inserted.get("instruction", "")] = reply.strip()

    def findings(self, page: Page) -> list[Finding] | None:
        """What was found on exactly this page. None if it has yet to be read."""
        return findings_in(self.replies.get((_message(page), wording.ASK_FOR_FINDINGS), ""), page)


class Questioner:
    """Where one run lays a text before the model. It is made just after the run's prompt was stored.

    Every request is one frozen view, of the system text and that prompt, and then a text and an instruction. The texts
    go straight to the archive, where recall finds them, so they never push out the beginning that all requests share.
    """

    def __init__(self, asker: Asker) -> None:
        self._asker = asker
        self._head = head = asker.run.head
        self.earlier = Earlier(head.forest, head.entry)
        self._revision = head.point.revision
        self._question = head.locate(head.view.number)
        self._base = replace(head.view, items=(self._whole(self._question),))
        self.is_worth_warming = self._base.tokens >= SHORTEST_CACHED  # long enough for a provider to cache

    def room(self, instruction: str) -> int | None:
        """The tokens that the budget leaves for a text. None if there is no budget."""
        base = self._base
        if base.setup.budget is None:
            return None
        framing = insert("instruction", instruction, 0, base.count).tokens + insert("note", "", 0, base.count).tokens
        return base.meter.allows(base.setup.budget) - base.estimate - framing

    async def ask(self, text: str, instruction: str, begun: Callable[[], None] = lambda: None, **form: str) -> str:
        entry = await off_loop(self._keep, text)

        def within(lower_budget: int | None) -> View:
            if lower_budget is not None:  # a text that was clipped to fit would pass for read
                raise ModelError(f"the request is too long for {self._asker.model.name}: lower the budget")
            return self._view(entry, instruction)

        return await self._asker.note(within, begun, **form)

    def _keep(self, text: str) -> Entry:
        """A file's text goes in as the assistant's: it must not speak with the user's authority."""
        head = self._head
        with head.writing():
            text = fingerprints.load(head.forest, since=self._revision).masked(text)  # it may predate a redaction
            if text not in self.earlier.texts:
                message = compose(head.view.setup.format, "assistant", Text(text))
                self.earlier.texts[text] = head.write(Said(message, head.view.number + 1, look=None))
            return self.earlier.texts[text]

    def _view(self, entry: Entry, instruction: str) -> View:
        base, text = self._base, self._whole(entry)
        asking = insert("instruction", instruction, entry.number, base.count)
        view = replace(base, items=(self._whole(self._question), text, asking), memo={})
        if view.setup.budget is not None and not view.fits:
            needed = {"instructions and the question": base.estimate + asking.tokens, "a page": text.tokens}
            raise BudgetTooSmall(view.setup.budget, needed)
        return fit(view, base)

    def _whole(self, entry: Entry) -> Shown:
        entry = self._head.forest.tree.get(entry.id)  # as any redaction has left it
        return show(entry.id, entry.number, entry.said, None, WHOLE, self._head.view.count)


class Surveyor:
    """Asks one question of every page, checks each finding's quote, and merges the findings.

    Its timeline is named after the question, the model and the budget. So a later surveyor finds there the pages that
    were read, and asks only about those that are new, have changed or failed. The model needs no tools.
    """

    def __init__(self, question: str, library: Library, parallel: int, **options: Any) -> None:
        self._agent = agent = Agent(name="ask", system_prompt=wording.SURVEYOR, memory_tools=False, **options)
        self.model = agent.model
        self._forest = forest_of(agent.store)
        self._budget = agent._setup.budget
        self._question = question
        self._reading = Reading(library)
        self._at_once = parallel
        self._file_count = len(self._reading.catalogue.documents)
        self._pages: list[Page] = []
        for document in self._reading.catalogue.documents:
            self._pages += self._reading.catalogue.pages(document, library.page_tokens)
        self._timeline = f"ask-all-{derived_id(question, self.model.name, self._budget)}"
        self._findings: dict[Page, list[Finding]] = {}  # for each page that has been read
        self._failures: dict[Page, Failure] = {}
        self._read_earlier = 0
        self._failures_in_a_row = 0
        self._error: str | None = None

    def plan(self) -> SurveyPlan:
        """What is left to read. It stores and sends nothing. Raises `BudgetTooSmall` if some page would not fit."""
        shared = (wording.SURVEYOR, self._question, wording.ASK_FOR_FINDINGS)
        overhead = sum(estimate(text) + PER_MESSAGE for text in shared)
        earlier = Earlier(self._forest, self._forest.tree.named(self._timeline))
        sizes = [estimate(_message(page)) + PER_MESSAGE for page in self._pages if earlier.findings(page) is None]
        budget, largest = self._budget, max(sizes, default=0)
        if budget is not None and overhead + largest > budget:
            raise BudgetTooSmall(budget, {"instructions and the question": overhead, "a page": largest})
        usage = Usage(sum(sizes) + overhead * len(sizes), _USUAL_REPLY * len(sizes))
        cost = bill([(self.model.name, usage, USUAL_CACHE_LIFE, None)])
        return SurveyPlan(self._file_count, len(self._pages), len(self._pages) - len(sizes), usage, cost)

    async def survey(self, watcher: Watcher) -> Survey:
        """Raises `ModelError` if no page could be read. No reply is lost."""
        self._watcher = watcher
        result = await run_in_steps(self._agent, self._steps, self._question, timeline=self._timeline)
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

    async def _steps(self, asker: Asker, emit: Callable[[Event], None]) -> Answer:
        questioner = await off_loop(Questioner, asker)
        await self._read_all(questioner)
        if not self._findings:
            raise ModelError(f"no page could be read: {self._failures[self._pages[0]].reason}")
        try:
            answer = await self._conclude(questioner)
        except ModelError as error:  # the findings are checked and paid for, and are shown all the same
            answer, self._error = wording.NOT_MERGED, str(error)
        message = compose(self.model.format, "assistant", Text(answer))

        def close() -> None:
            with asker.run.head.writing():
                asker.run.head.append(message)
                asker.run.close("answer")

        await off_loop(close)
        return Answer([message], None, truncated=False)

    async def _read_all(self, questioner: Questioner) -> None:
        jobs = []
        # New pages go first, or else some that always fail could keep every run from reaching them.
        for page in sorted(self._pages, key=lambda page: _message(page) in questioner.earlier.texts):
            if (findings := questioner.earlier.findings(page)) is None:
                jobs.append(partial(self._read, questioner, page))
            else:
                self._findings[page] = findings
                self._read_earlier += 1
        await in_parallel(jobs, self._at_once, warm=questioner.is_worth_warming)

    async def _read(self, questioner: Questioner, page: Page, begun: Callable[[], None]) -> None:
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            self._failures[page] = Failure(page.path, page.number, "not tried, after so many failures in a row")
            return
        form = {"grammar": wording.FINDINGS_GRAMMAR} if self.model.name.startswith("local/") else {}
        try:
            reply = await questioner.ask(_message(page), wording.ASK_FOR_FINDINGS, begun, **form)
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

    def _fail(self, page: Page, reason: str) -> None:
        self._failures[page] = Failure(page.path, page.number, reason)
        self._watcher.page_failed(self._failures[page])

    async def _conclude(self, questioner: Questioner) -> str:
        """The model's answer, from the findings that were borne out."""
        notes, matching = [], set()
        for page in self._pages:
            for finding in self._findings.get(page, []):
                if finding.place is not None:
                    name = self._reading.catalogue.names[page.document]
                    notes.append(wording.finding(name, finding.finding, finding.quote))
                    matching.add(page.path)
        if not notes:
            return wording.NO_FINDINGS
        instruction = wording.ask_for_answer(len(notes), len(matching), self._file_count, len(self._failures))
        if (room := questioner.room(instruction)) is not None:  # the instruction to merge is the shorter of the two
            room -= self._forest.count(wording.gathered([""]))
            words = min(_LONGEST_MERGED, _longest_note(room) // _TOKENS_TO_A_WORD)
            while len(groups := _grouped(notes, room, self._forest.count)) > 1:
                notes = await self._merge(questioner, wording.ask_to_merge(words), groups)
            notes = groups[0]
        return self._written(await questioner.ask(wording.gathered(notes), instruction))

    async def _merge(self, questioner: Questioner, instruction: str, groups: list[list[str]]) -> list[str]:
        async def merge(text: str, begun: Callable[[], None]) -> str:
            if earlier := questioner.earlier.replies.get((text, instruction)):
                return earlier
            return self._written(await questioner.ask(text, instruction, begun))

        self._watcher.merging(len(groups))
        jobs = [partial(merge, wording.gathered(group)) for group in groups]
        return await in_parallel(jobs, self._at_once, warm=questioner.is_worth_warming)

    def _written(self, reply: str) -> str:
        if not reply:
            raise ModelError(f"{self.model.name} wrote nothing from the findings: ask again to go on from here")
        return reply


def _message(page: Page) -> str:
    """The page under its heading, as it is stored and shown to the model."""
    return wording.page(page.heading, page.text)


def _longest_note(room: int) -> int:
    """In tokens, less one for the end of its line."""
    return room // _NOTES_TO_A_REQUEST - 1


def _grouped(notes: list[str], room: int, count: Counter) -> list[list[str]]:
    short = (_shortened(note, _longest_note(room), count) for note in notes)
    return list(packed(short, lambda note: count(note) + 1, room))


def _shortened(note: str, tokens: int, count: Counter) -> str:
    if count(note) <= tokens:
        return note
    warning = "a note was shortened to fit the budget, so the summary may leave something out; the findings are whole"
    warnings.warn(warning, TimeslipWarning, stacklevel=1)
    return note[: page_end(note, 0, tokens, count)]
