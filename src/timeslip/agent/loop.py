"""One run: ask the model, answer its calls, fold, and go round again."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from timeslip import state
from timeslip.agent import spans
from timeslip.agent.asker import Asker, CapReached
from timeslip.agent.concurrency import in_parallel, off_loop, to_its_end
from timeslip.agent.events import Event, TextDelta, ToolCalled, ToolReturned
from timeslip.agent.folding import Folding, not_folded
from timeslip.agent.options import OutputType
from timeslip.agent.repeats import idempotency_keys, mark_if_it_worked
from timeslip.agent.rerun.recording import Recording
from timeslip.agent.sub_agents import SubAgent
from timeslip.agent.tools import Tool
from timeslip.core import wording
from timeslip.core.credentials import masked
from timeslip.core.entries import CallKey, Insertion
from timeslip.core.message import Call, text_of
from timeslip.errors import InvalidInput, ModelError, StoreError
from timeslip.policy import ledger
from timeslip.reports.steps import signature
from timeslip.timeline import runs
from timeslip.turn import pauses, tools
from timeslip.turn.cycle import Answer
from timeslip.turn.tools import Outcome

_RETRIES = 2  # of an answer that is not of its type
_LOOKS_BACK = 500  # messages, for the calls that a run which carries on might repeat
_PATIENCE = 600  # seconds after a cancellation, when an async tool that hangs is cancelled too


@dataclass(frozen=True)
class Rules:
    tools: Mapping[str, Tool]
    fold_over: Mapping[str, int]  # by tool: the size above which its result is folded
    parallel: int  # requests for notes that may be under way at once
    max_iter: int
    needs_approval: Callable[[Call], bool]
    output_type: OutputType | None
    tool_timeout: float | None  # in seconds


class Loop:
    """The steps of one run, from its stored prompt or decisions to its last entry.

    A tool runs at most once, and its result is stored as it arrives. A cancellation starts no more tools, and waits for
    those that have started. Everything that a later run needs is read from the timeline, so any process can go on.
    """

    def __init__(self, asker: Asker, rules: Rules, emit: Callable[[Event], None]):
        self._asker = asker
        self._head = asker.run.head
        self._rules = rules
        self._emit = emit
        self._folding = Folding(asker.run.head, asker.note, rules.fold_over, rules.parallel)
        self._made: dict[str, tuple[int, int]] = {}  # each call so far: its message's number, and its result's hash
        self._wrong_answers = 0
        self._record: Recording | None = None  # of the run that this one takes again
        self._paused: dict[str, str] = {}  # by the id of a call: its sub-agent's pause

    async def run(self, decisions: pauses.Decisions | None, *, carrying_on: bool) -> Answer:
        """Returns the last reply. With `decisions`, the open calls are those that a person has just allowed."""
        run, answer = self._asker.run, Answer([], None, truncated=False)
        if carrying_on and self._head.view.number:
            await off_loop(self._recall_earlier_calls)
            self._record = await off_loop(Recording.at, self._head)
        if decisions and (allowed := await off_loop(runs.open_calls, self._head)):
            await self._round(allowed, await off_loop(self._recorded), decisions)
            if await self._pause(set()):
                return answer
        try:
            for _ in range(self._rules.max_iter):
                await self._folding.fold_what_is_due()
                answer = await self._asker.ask(lambda text: self._emit(TextDelta(text)), self._fault_in)
                if run.stop:
                    return answer
                if answer.stop != "calls":
                    await off_loop(self._send_back, answer)
                elif await self._calls(answer):
                    return answer
            await self._folding.fold_what_is_due()
            await off_loop(run.close, "max_iter")
        except CapReached:
            await off_loop(run.close, "max_run_tokens")
        return answer

    async def _calls(self, answer: Answer) -> bool:
        """Run those that need no approval. True if others do, and the run has paused."""
        calls = dict(zip((key for key, _ in self._head.view.tail.open), answer.calls, strict=True))
        recorded = await off_loop(self._recorded)
        try:
            # A decision names its calls by id.
            waiting = {call.id for key, call in calls.items() if key not in recorded and self._waits(call)}
        except Exception:
            for call in answer.calls:
                await off_loop(tools.add_result, self._head, call, tools.failure(wording.NOT_STARTED))
            raise
        if waiting:
            await off_loop(pauses.hold, self._head, waiting, {})
        await self._round({key: call for key, call in calls.items() if call.id not in waiting}, recorded, {})
        return await self._pause(waiting)

    async def _pause(self, waiting: set[str]) -> bool:
        if waiting or self._paused:
            await off_loop(pauses.pause, self._asker.run, waiting, self._paused)
        return bool(waiting or self._paused)

    def _waits(self, call: Call) -> bool:
        if self._head.view.setup.our_tool(call.name):
            return False
        if self._record:
            return True
        return call.name in self._rules.tools and self._rules.needs_approval(call)

    def _recorded(self) -> dict[CallKey, Outcome]:
        return self._record.answers() if self._record else {}

    async def _round(
        self, calls: dict[CallKey, Call], recorded: dict[CallKey, Outcome], decisions: pauses.Decisions
    ) -> None:
        """Calls that `decisions` allowed start even after a cancellation, since their pause cannot be decided again."""
        call_keys = await off_loop(idempotency_keys, self._asker.run, calls)
        for call in calls.values():
            self._emit(ToolCalled(call))
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)  # whoever is told of a call may yet leave before it starts
        owner = asyncio.current_task()

        def is_stopping() -> bool:
            return (owner is not None and owner.cancelling() > 0) or bool(self._asker.unstored)

        # A result finds its call by id, so if ids repeat the results must be stored in order.
        # Two retries of one call share its key, and so a sub-agent's branch.
        in_order = min(len({call.id for call in calls.values()}), len(set(call_keys.values()))) < len(calls)
        one_at_a_time = asyncio.Lock()

        async def answer(key: CallKey, call: Call, _begun: object) -> None:
            tool = self._rules.tools.get(call.name)
            may_overlap = tool and tool.is_async and not in_order  # plain functions were not written for that
            async with nullcontext() if may_overlap else one_at_a_time:
                outcome: Outcome | str
                if call.id in self._paused:  # its result would be taken for the earlier call's
                    return
                if key in recorded:
                    outcome = recorded[key]
                elif is_stopping() and not decisions:
                    outcome = tools.failure(wording.NOT_STARTED)
                else:
                    outcome = await self._run_tool(call, call_keys[key], decisions, is_stopping)
                if isinstance(outcome, str):
                    self._paused[call.id] = outcome
                else:
                    await self._record_result(call, outcome)

        jobs = [partial(answer, key, call) for key, call in calls.items()]
        await to_its_end(asyncio.create_task(in_parallel(jobs, len(jobs), warm=False)), patience=_PATIENCE)
        await off_loop(partial(tools.close_round, self._head, touch_files=self._record is None))
        if not self._head.view.latest_round and any(call.name in self._rules.fold_over for call in calls.values()):
            not_folded(self._head.view.number, "its round was too large for the budget, and went to the archive")

    async def _run_tool(
        self, call: Call, key: str, decisions: pauses.Decisions, is_stopping: Callable[[], bool]
    ) -> Outcome | str:
        """Its outcome, or else the id of a sub-agent's pause."""
        run, tool = self._asker.run, self._rules.tools.get(call.name)
        with spans.execute_tool(call) as span:
            if self._head.view.setup.our_tool(call.name):
                return await off_loop(tools.answer, self._head, call)
            if tool is None:
                outcome: Outcome | str = tools.failure(f"there is no tool named {call.name!r}")
            elif isinstance(tool, SubAgent):
                outcome = await tool.delegate(call, key, self._asker, decisions, is_stopping)
            else:
                state.enter_tool(state.RunContext(run_id=run.id, parent_id=run.parent, call_id=call.id, call_key=key))
                outcome = await tool.run_within(call, self._rules.tool_timeout)
            if isinstance(outcome, Outcome) and outcome.error:
                spans.failed(span, "tool_error")
                return replace(outcome, text=masked(outcome.text))
        return outcome

    async def _record_result(self, call: Call, outcome: Outcome) -> None:
        outcome = replace(outcome, text=self._repeat_notice(call, outcome) + outcome.text)
        store = partial(self._store_result, call, outcome)
        try:
            await off_loop(store)
        except StoreError:
            self._asker.unstored.append(store)
            raise
        self._emit(ToolReturned(call, outcome.text, outcome.error, self._head.view.tokens))

    def _store_result(self, call: Call, outcome: Outcome) -> None:
        message = outcome.as_result(call, self._head.view.setup.format)
        with self._head.writing([message]):
            mark_if_it_worked(self._head, call, self._head.append(message, accepted=outcome.accepted))

    def _repeat_notice(self, call: Call, outcome: Outcome) -> str:
        """A repeated call still runs, since the world may have changed, but the model is told."""
        if self._head.view.setup.our_tool(call.name) == "fold" and not outcome.error:
            return ""
        earlier = self._made.get(signature(call))
        self._made[signature(call)] = self._head.view.tail.round, hash(outcome.text)
        if earlier is None:
            return ""
        number, result = earlier
        return wording.repeated(number, same=result == hash(outcome.text))

    def _recall_earlier_calls(self) -> None:
        """Those since the latest prompt, which an earlier run made."""
        head = self._head
        prompts = [item.number for item in head.view.shown if item.message.role == "user"]
        since = head.since(head.locate(max(1, head.view.number - _LOOKS_BACK, *prompts)), "message")
        for key, call, result, _ in ledger.exchanges(since):
            if result:
                _, text = wording.without_repeat(text_of(result.parts))
                self._made[signature(call)] = key.message, hash(text)

    def _fault_in(self, answer: Answer) -> str | None:
        try:
            if self._rules.output_type and answer.stop == "answer":
                self._rules.output_type.value(answer.text)
        except InvalidInput as error:
            return str(error)
        return None

    def _send_back(self, answer: Answer) -> None:
        """The fault may quote the answer, so it is said in the assistant's voice, and our own words follow it."""
        fault = self._fault_in(answer)
        self._wrong_answers += 1
        if self._wrong_answers > _RETRIES:
            raise ModelError(
                f"{self._asker.model.name} gave no answer of the output_type in {_RETRIES + 1} tries: {fault}"
            )
        told = wording.wrong_answer(fault)
        self._head.edit(Insertion(), lambda view: view.saying("note", told).saying("notice", wording.ANSWER_AGAIN))
