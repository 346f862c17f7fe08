"""One run: ask the model, answer its calls, fold, and go round again."""

import asyncio
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from timeslip import state
from timeslip.agent.asker import Asker
from timeslip.agent.events import Event, TextDelta, ToolCalled, ToolReturned
from timeslip.agent.tools import Tool
from timeslip.core import wording
from timeslip.core.fold import check_note
from timeslip.core.items import Shown
from timeslip.core.message import Call
from timeslip.errors import BudgetTooSmall, InvalidInput, TimeslipWarning
from timeslip.formats.wire import arguments_object
from timeslip.turn import tools
from timeslip.turn.cycle import Answer
from timeslip.turn.notes import Reading
from timeslip.turn.tools import Outcome


@dataclass(frozen=True)
class Rules:
    tools: Mapping[str, Tool]
    fold_over: Mapping[str, int]  # by tool: the size above which its result is folded
    max_iter: int


class Loop:
    def __init__(self, asker: Asker, rules: Rules, emit: Callable[[Event], None]):
        self._asker = asker
        self._head = asker.run.head
        self._rules = rules
        self._emit = emit
        self._made: dict[str, tuple[int, int]] = {}  # each call so far: its message's number, and its result's hash
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> Answer:
        for _ in range(self._rules.max_iter):
            answer = await self._asker.ask(lambda text: self._emit(TextDelta(text)))
            if answer.stop != "calls":
                return answer
            await self._round(answer.calls)
        self._asker.run.close("max_iter")
        return answer

    async def _round(self, calls: list[Call]) -> None:
        head, setup = self._head, self._head.view.setup
        for call in calls:
            self._emit(ToolCalled(call))
        tasks = [None if setup.our_tool(call.name) else asyncio.create_task(self._call(call)) for call in calls]
        waiting = list(zip(calls, tasks, strict=True))
        large: dict[str, str] = {}
        try:
            while waiting:
                call, task = waiting[0]
                outcome = await task if task else tools.answer(head, call)
                waiting.pop(0)
                notice = self._notice(call, outcome)
                id = self._record(call, replace(outcome, text=notice + outcome.text))
                limit = self._rules.fold_over.get(call.name)
                if limit is not None and not outcome.error and head.view.count(outcome.text) > limit:
                    large[id] = notice
        except asyncio.CancelledError:
            for call, task in waiting:  # keep what is known to have happened
                if task and task.done() and not task.cancelled():
                    self._record(call, task.result())
            raise
        finally:
            for task in filter(None, tasks):
                task.cancel()
        tools.close_round(head)
        await self._fold(large)

    async def _call(self, call: Call) -> Outcome:
        if (tool := self._rules.tools.get(call.name)) is None:
            return tools.failure(f"there is no tool named {call.name!r}")
        state.enter_tool(state.RunContext(run_id=self._asker.run.id, parent_id=self._asker.run.parent))
        if tool.is_async:
            return await tool.run(call)
        async with self._one_at_a_time:  # plain functions were not written to run beside each other
            return await tool.run(call)

    def _record(self, call: Call, outcome: Outcome) -> str:
        entry = tools.add_result(self._head, call, outcome)
        self._emit(ToolReturned(call, outcome.text, outcome.error, self._head.view.tokens))
        return entry.id

    def _notice(self, call: Call, outcome: Outcome) -> str:
        """A repeated call still runs, since the world may have changed, but the model is told."""
        if self._head.view.setup.our_tool(call.name) == "fold" and not outcome.error:
            return ""
        key = f"{call.name} {sorted(arguments_object(call.arguments).items())}"
        earlier = self._made.get(key)
        self._made[key] = self._head.view.tail.round, hash(outcome.text)
        if earlier is None:
            return ""
        number, result = earlier
        return wording.repeated(number, same=result == hash(outcome.text)) + "\n"

    async def _fold(self, large: dict[str, str]) -> None:
        """Replace each of these results, by id, with the model's note on it and any notice that it opened with."""
        head = self._head
        notes: list[tuple[Shown, str]] = []
        try:
            results = [item for item in head.view.latest_round if item.id in large]
            if large and not results:
                _not_folded(head.view.number, "its round was too large for the budget, and went to the archive")
            for result in results:
                reading, note = Reading(head, result, set(large)), ""
                try:
                    while not reading.done:
                        note = await self._asker.note(partial(reading.next, note)) or note  # a page may add nothing
                    check_note(note, head.view)
                    notes.append((result, large[result.id] + note))
                except (InvalidInput, BudgetTooSmall) as error:
                    _not_folded(result.number, error)
        finally:
            # Last first, so that the final fold starts from the view at the call, before any eviction.
            for result, note in reversed(notes):
                try:
                    head.fold(head.span(head.locate(result.number - 1), head.locate(result.id)), note)
                except (InvalidInput, BudgetTooSmall) as error:
                    _not_folded(result.number, error)


def _not_folded(number: int, cause: object) -> None:
    warnings.warn(f"message {number} was not folded: {cause}", TimeslipWarning, stacklevel=1)
