"""Replacing large results with the model's notes on them, as `fold_over` asks.

What is due is read from the view, so a fold that failed, or that a crash prevented, is tried again at the next step.
"""

import warnings
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import takewhile

from timeslip.agent.concurrency import in_parallel, off_loop
from timeslip.agent.options import ANY_TOOL
from timeslip.agent.repeats import is_an_error
from timeslip.core import wording
from timeslip.core.entries import Aside, Cut
from timeslip.core.items import Shown, size
from timeslip.core.message import text_of
from timeslip.errors import BudgetTooSmall, InvalidInput, TimeslipWarning
from timeslip.policy import ledger
from timeslip.policy.cost import SHORTEST_CACHED
from timeslip.policy.folding import check_note
from timeslip.policy.timing import cut_for_notes
from timeslip.timeline.head import Head
from timeslip.turn.notes import ResultPages, ViewWithin
from timeslip.upkeep import fingerprints

AskForNote = Callable[[ViewWithin, Callable[[], None]], Awaitable[str]]


class Folding:
    def __init__(self, head: Head, ask: AskForNote, fold_over: Mapping[str, int], parallel: int = 1) -> None:
        self._ask = ask
        self._head = head
        self._fold_over = fold_over  # by tool: the size above which its result is folded
        self._parallel = parallel
        self._considered: set[int] = set()  # the numbers of results

    async def fold_what_is_due(self, *, only_the_latest: bool = False) -> None:
        if not self._fold_over or not (due := await off_loop(self._due, only_the_latest)):
            return
        notes: list[tuple[Shown, str]] = []

        async def read(result: Shown, begun: Callable[[], None]) -> None:
            try:
                notes.append((result, await self._note(result, {other.id for other in due}, begun)))
            except (InvalidInput, BudgetTooSmall) as error:
                not_folded(result.number, error)

        shared = self._head.view.tokens - size(due)
        try:
            jobs = [partial(read, result) for result in due]
            await in_parallel(jobs, self._parallel, warm=shared >= SHORTEST_CACHED)
        finally:
            await off_loop(self._fold, notes)

    def _due(self, only_the_latest: bool) -> list[Shown]:
        view, after = self._head.view, 0
        if only_the_latest:
            after = max((item.number for item in view.shown if item.message.role == "assistant"), default=0)
        shown = {item.number: item for item in view.shown if item.number > after and item.id not in view.pins}
        new = {item.round for number, item in shown.items() if item.said.answers and number not in self._considered}
        due = []
        for _, call, result, number in ledger.exchanges(item for item in view.shown if item.round in new):
            limit = self._fold_over.get(call.name, self._fold_over.get(ANY_TOOL))
            if result is None or limit is None or number in self._considered or number not in shown:
                continue
            self._considered.add(number)
            _, text = wording.without_repeat(text_of(result.parts))
            if is_an_error(result) or view.setup.our_tool(call.name) or view.count(text) <= limit:
                continue
            if not shown[number].look.spared and not self._gave_up(shown[number]):  # the thread keeps a plan or a skill
                due.append(shown[number])
        return due

    def _gave_up(self, result: Shown) -> bool:
        """Whether the model has since gone on, though it had been asked for the round's notes and had answered."""
        head = self._head
        later = list(takewhile(lambda entry: entry.speaker != "assistant", head.since(head.locate(result.id))))
        if not later or later[-1].id == head.entry.id:
            return False
        asked = [entry.trace for entry in later if isinstance(entry.body, Aside) and entry.trace]
        return bool(asked) and not asked[-1].error

    async def _note(self, result: Shown, due: set[str], begun: Callable[[], None]) -> str:
        reading, note = await off_loop(ResultPages, self._head, result, due), ""
        while not reading.done:
            note = await self._ask(partial(reading.next, note), begun) or note  # a page may add nothing
        check_note(note, self._head.view)
        repeat, _ = wording.without_repeat(result.message.text)
        return repeat + note

    def _fold(self, notes: list[tuple[Shown, str]]) -> None:
        """Last first, so that the final fold starts from the view at the call, before any eviction."""
        head, before = self._head, self._head.view
        for result, note in sorted(notes, key=lambda noted: -noted[0].number):
            try:
                with head.writing():
                    masked = fingerprints.load(head.forest).masked(note)  # it may predate a redaction
                    head.fold(head.span(head.locate(result.number - 1), head.locate(result.id)), masked)
            except (InvalidInput, BudgetTooSmall) as error:
                not_folded(result.number, error)
        if head.view.estimate > before.estimate:  # a cut was undone
            with head.writing():
                if shorter := cut_for_notes(head.view):
                    head.edit(Cut(), lambda _: shorter)


def not_folded(number: int, cause: object) -> None:
    warnings.warn(f"message {number} was not folded: {cause}", TimeslipWarning, stacklevel=1)
