"""What a conversation would have sent under another budget, beside what it did send. No model is called.

Both sides are reckoned alike, so that they compare: at the recorded times, with the sizes and the cache that the logged
usage shows. That usage is given too, as a check on the reckoning. A reply that uses what a cut took pays for a round
that reads it again.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Literal

from timeslip.api.store import open_forest
from timeslip.core.entries import Aside, CallKey, Cut, CutMode, Entry, Fold, Pin, Rewind, Said, Setup, TableWrite
from timeslip.core.items import calls_in, insert, size
from timeslip.core.message import joined_text
from timeslip.core.view import View
from timeslip.errors import BudgetTooSmall, InvalidInput
from timeslip.policy import cost, timing
from timeslip.providers.prices import VARIABLE, prices_of, window_of
from timeslip.reports.requests import Request, Sizing, mended, sizing_of
from timeslip.reports.rereading import Lookups
from timeslip.timeline.forest import Forest, draft_of, indexing_later
from timeslip.timeline.head import Head
from timeslip.transcripts.bills import Bill, Sent, Tally, bill_for, sent_in, total_of
from timeslip.transcripts.importing import import_found
from timeslip.turn import calibration

Budget = int | Literal["run"] | None  # "run" is what `timeslip run` would choose for each conversation
_FILLER = " filler"
_LOOKUP = 50  # tokens of output, for a call that reads something again


@dataclass(frozen=True)
class BudgetTrial:
    budget: Budget
    bill: Bill


@dataclass(frozen=True)
class Replay:
    """Of one timeline, or the sum of several."""

    conversations: int
    cut: CutMode
    models: list[str]  # whose prices apply; "" for a request that names none
    unlogged_tokens: int  # of system text and tools, inferred; the most that any conversation lacks
    billed: Bill | None  # the logged usage, if every request has one
    original: Bill
    trials: list[BudgetTrial]
    warnings: list[str]
    estimated_outputs: int  # replies whose logged count of output was plainly too small

    @property
    def budget(self) -> Budget:
        return self.trials[0].budget

    @property
    def replayed(self) -> Bill:
        return self.trials[0].bill

    @property
    def unpriced(self) -> list[str]:
        return [model for model in self.models if not prices_of(model)]

    @property
    def priced_as(self) -> str | None:
        if self.unpriced:
            return None
        return ", ".join(self.models)


def replay(
    forest: Forest, end: Entry, budgets: Sequence[Budget], model: str | None = None, cut: CutMode = "full"
) -> Replay:
    """`model` is whose prices to use, in place of each request's own.

    Raises `BudgetTooSmall` if a budget cannot hold what must stay in view, and `InvalidInput` if it leaves no room
    beside the system text and tools that the log lacks.
    """
    replayer = _Replayer(budgets, model, cut)
    replayer.add(forest, end)
    return replayer.summed(if_empty="this timeline has no reply")


def replay_logs(files: Iterable[Path], path: Path, budgets: list[Budget], model: str | None, cut: CutMode) -> Replay:
    """The sum over the logs under `path`. Nothing is stored, and a file that is no transcript gets a warning."""
    replayer = _Replayer(budgets, model, cut)
    for file in files:
        with indexing_later(), closing((forest := open_forest(":memory:")).database):
            imported = import_found(forest, file, path)
            replayer.warnings += imported.warnings
            try:
                for conversation in imported.conversations:
                    replayer.add(forest, forest.find(conversation.head))
            except (BudgetTooSmall, InvalidInput) as error:
                if budgets != ["run"]:
                    raise InvalidInput(f"cannot replay {file}: {error}") from None
                replayer.warnings.append(f"cannot replay {file}: {error}")
    return replayer.summed(if_empty=f"{path} holds no transcript with a reply")


class _Replayer:
    """Replays timelines in turn, and keeps the bill of each: as it was sent, and under every budget."""

    def __init__(self, budgets: Sequence[Budget], model: str | None, cut: CutMode) -> None:
        if model is not None and not prices_of(model):
            raise InvalidInput(f"no prices are known for the model {model!r}; {VARIABLE} can give them")
        self._model, self._cut = model, cut
        self._originals: list[Bill] = []
        self._trials: list[tuple[Budget, list[Bill]]] = [(budget, []) for budget in budgets]
        self._requests: list[Request] = []
        self._unlogged = self._mended = 0
        self.warnings: list[str] = []

    def add(self, forest: Forest, end: Entry) -> None:
        """A timeline with no reply adds nothing."""
        estimated: set[str] = set()
        entries = list(mended(forest.tree.walk(end), estimated))
        views = list(accumulate(entries[1:], forest.advance, initial=forest.point(entries[0]).view))
        if not (sent := sent_in(forest, entries, views, self._model)):
            return
        sizing = sizing_of([(one.view.estimate, one.reported) for one in sent.values() if one.reported])
        for budget, bills in self._trials:
            with draft_of(forest) as draft:  # which is neither indexed nor kept
                scratch = Forest(draft, forest.count)
                rewrite = _Rewrite(scratch, entries[0], next(iter(sent.values())), sizing, budget, self._cut)
                bills.append(rewrite.through(entries, views, sent))
        tally = Tally(sizing)
        for one in sent.values():
            tally.send(one, one.view)
            self._requests.append(one.request)
        cuts = sum(isinstance(entry.body, Cut) for entry in entries)
        self._originals.append(replace(total_of(tally.bills), cuts=cuts))
        self._unlogged = max(self._unlogged, sizing.unlogged)
        self._mended += len(estimated)

    def summed(self, *, if_empty: str) -> Replay:
        if not self._originals:
            raise InvalidInput(f"there is nothing to replay: {if_empty}")
        logged = [bill_for(request.usage, request) for request in self._requests if request.usage]
        billed = total_of(logged) if len(logged) == len(self._requests) else None
        trials = [BudgetTrial(budget, total_of(bills)) for budget, bills in self._trials]
        models = sorted({request.model for request in self._requests})
        count, original = len(self._originals), total_of(self._originals)
        return Replay(count, self._cut, models, self._unlogged, billed, original, trials, self.warnings, self._mended)


class _Rewrite:
    """A timeline written again under one budget, in a store of its own.

    Everything that was chosen is done again. Cuts and a client's own summaries are not: the budget makes its own cuts.
    """

    def __init__(self, scratch: Forest, root: Entry, first: Sent, sizing: Sizing, budget: Budget, cut: CutMode) -> None:
        self._previous: Request | None = None
        self._lookups, self._rereads = Lookups(), 0
        filler = sizing.unlogged / max(1, sizing.ratio)  # the meter will scale it up, as it does the messages
        self._filler = _FILLER * round(filler * 1_000 / scratch.count(_FILLER * 1_000))
        self._tally = Tally(sizing, padding=scratch.count(self._filler))
        if budget == "run":
            logged, model = first.view.setup, first.request.model
            setup = Setup(system=joined_text(logged.system or "") + self._filler, tools=logged.tools, model=model)
            prices = prices_of(model) or cost.USUAL_RATIOS
            budget = timing.with_a_budget(setup, prices, window_of(model), scratch.count).budget
        if budget and budget <= sizing.unlogged:
            raise InvalidInput(
                f"a budget of {budget:,} tokens is too small: the logged usage shows about {sizing.unlogged:,} tokens "
                "of system text and tools in every request, which the log leaves out. Try a larger --budget"
            )
        self._budget, self._cut = budget, cut
        self._head = Head.start(scratch, self._budgeted(root.body_as(Setup)))

    def _budgeted(self, setup: Setup) -> Setup:
        if self._filler:
            setup = replace(setup, system=joined_text(setup.system or "") + self._filler)
        return replace(setup, budget=self._budget, cut=self._cut, workspace=None)

    def through(self, entries: list[Entry], views: list[View], requests: dict[str, Sent]) -> Bill:
        head = self._head
        before_results = views[0], head.view  # as recorded, and here
        from_a_log = False  # the latest request was not ours, so it has no digest
        for entry, (before, view) in zip(entries[1:], pairwise(views), strict=True):
            request = requests.get(entry.id)
            if entry.trace:
                from_a_log = not entry.trace.digest
            if isinstance(entry.body, Aside):
                if request:
                    self._ask_for_note(request, *before_results)
            elif isinstance(entry.body, Fold):
                is_compaction = from_a_log and (entry.body.first, entry.body.last) == (1, entry.number)
                if self._budget is None or not is_compaction:
                    _repeat_fold(head, entry.body, _asking_call(before, view, entry.body))
            elif request:
                self._answer(request, entry)
            else:
                self._repeat(entry)
            if isinstance(entry.body, Said | Fold | Setup) and entry.speaker != "tool":
                before_results = view, head.view
        cuts = list(head.forest.tree.walk(head.entry, kinds=["eviction"]))
        return replace(total_of(self._tally.bills), cuts=len(cuts), rereads=self._rereads)

    def _answer(self, sent: Sent, entry: Entry) -> None:
        head, request = self._head, sent.request
        # Of the edits that may be due, only the cut is made: the recorded replies cannot answer a reminder.
        if self._previous and self._cut == "cheap":
            prices = prices_of(request.model, request.time, head.view.tokens) or cost.USUAL_RATIOS
            facts = timing.Facts(request.time - self._previous.time, prices, self._previous.cache_life)
            for body, view in timing.before_request(head.view, facts):
                if isinstance(body, Cut):
                    head.edit(body, lambda _: view)  # noqa: B023 (it is called at once)
        self._previous = request
        self._tally.send(self._after_rereading(sent), head.view)
        meter = None
        if sent.reported:
            meter = calibration.meter_after(head.view, self._tally.tokens(head.view.estimate))
        head.append(entry.said.message, pin=entry.said.pinned, trace=entry.trace, meter=meter, id=entry.id)

    def _after_rereading(self, sent: Sent) -> Sent:
        """If its reply needs a round that reads something again, make that. Returns the request that is then due."""
        head = self._head
        if self._budget is None or not (text := self._lookups.needed(sent.calls, sent.view, head.view)):
            return sent
        self._tally.send(replace(sent, output=_LOOKUP), head.view)
        self._rereads += 1
        text = text[: head.view.room]  # as many characters as there are tokens of room, so about a quarter of that
        head.give_notice(text)  # a message would shift the later numbers
        return replace(sent, missed=0)

    def _ask_for_note(self, sent: Sent, recorded: View, here: View) -> None:
        """What that request added to its view is read again, in as many pages as this budget needs."""
        read = [item for item in sent.view.items if item not in recorded.items]
        pages = 1
        if self._budget:
            # As when a page is really read, old rounds give way if they leave it less than a third of the room.
            most = here.meter.allows(self._budget)
            page = max(most - here.estimate, (here.room or 0) // 3, 1)
            pages = max(1, math.ceil(size(read) / page))
            while here.items and here.estimate + size(read) / pages > most:
                here = replace(here, items=here.items[:-1])
        for number in range(pages):
            label = insert("notice", f"{sent.request.time} {number}", here.number, here.count)
            view = replace(here, items=(*here.items, replace(label, tokens=size(read) // pages)))
            self._tally.send(sent, view)
        self._previous = sent.request

    def _repeat(self, entry: Entry) -> None:
        head = self._head
        match entry.body:
            case Said(message, pinned=pinned):
                head.append(message, pin=pinned, strays=True, trace=entry.trace, id=entry.id)
            case Setup() as setup:
                head.configure(self._budgeted(setup))
            case Pin(number, removed=True):
                head.unpin(number)
            case Pin(number):
                head.pin(head.locate(number))
            case TableWrite(rows):
                head.update_table(rows, announce="table" in entry.inserted)
            case Rewind(note):
                with suppress(InvalidInput):  # as a fold's note, it may be too long for this budget
                    head.rewind(head.entry, note)


def _repeat_fold(head: Head, fold: Fold, by_call: CallKey | None) -> None:
    # Under this budget the note may be too long, or its stretch gone already: cut does the work instead.
    with suppress(InvalidInput):
        if fold.in_place:
            head.fold_in_place(fold.first, fold.last, fold.note, by_call)
            return
        after = next(head.forest.tree.walk(head.entry))  # the root
        if fold.first > 1:
            after = head.locate(fold.first - 1)
        head.fold(head.span(after, head.locate(fold.last)), fold.note, by_call=by_call)


def _asking_call(before: View, after: View, fold: Fold) -> CallKey | None:
    """The model's call for this fold, if it made one. It is known by having left the view with the fold."""
    remaining = calls_in(after.latest_round)
    for key, call in calls_in(before.latest_round).items():
        if before.setup.our_tool(call.name) == "fold" and key.message > fold.last and key not in remaining:
            return key
    return None
