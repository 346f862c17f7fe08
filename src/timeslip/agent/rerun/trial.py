"""Trying a recorded run again with none of its owner's code, with a forecast of the cost and a count of what agreed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from timeslip.agent.agent import Agent
from timeslip.agent.beginning import Beginning
from timeslip.agent.rerun.recording import starting_point
from timeslip.api.store import Store, forest_of, open
from timeslip.api.timeline import KEEP, Keep
from timeslip.core.entries import Rerun, Stop
from timeslip.core.message import Call, Usage
from timeslip.errors import InvalidInput, TimeslipError
from timeslip.providers import Model
from timeslip.reports.steps import Action, RecordedRun, Step, action_of, before, steps_in

DETOURS = 3  # requests that a model may spend on our own tools, before its action at one step
_MEASURED = 6  # requests of a forecast. In a longer run, each stands for its neighbours.
_ANY_ANSWER = Action([], "an answer")  # a sample is not expected to repeat the old words


@dataclass(frozen=True)
class Changes:
    """What is to differ from the recorded run."""

    model: Model
    budget: int | Keep | None = KEEP
    system_prompt: str | None = None


@dataclass(frozen=True)
class Forecast:
    requests: int = 0  # if the model does as it did before
    most_requests: int = 0  # whatever it does, not counting one that is sent again after a failure
    usage: Usage = Usage()  # noqa: RUF009 - it is frozen

    def __add__(self, other: "Forecast") -> "Forecast":
        most = self.most_requests + other.most_requests
        return Forecast(self.requests + other.requests, most, self.usage + other.usage)


@dataclass(frozen=True)
class Move:
    """A step, as it is compared and shown."""

    text: str
    calls: list[Call]
    action: Action | None  # None if it called only our own tools

    @classmethod
    def of(cls, step: Step) -> "Move":
        action = action_of(step)
        if action and action.answer:
            action = _ANY_ANSWER
        return cls(step.text, step.calls, action)


def _actions(moves: list[Move]) -> list[Action]:
    return [move.action for move in moves if move.action]


@dataclass(frozen=True)
class Sample:
    """One try from the recorded step `step`: at the rest of the run, or at that step alone."""

    step: int
    old: list[Move]
    new: list[Move]
    stop: Stop
    pending: list[Call]  # which the record could not answer
    run_id: str | None  # None if it is not in the store
    error: str | None

    @property
    def agreed(self) -> bool | None:
        """None if a request failed, which says nothing about the model. A reply that was cut off is no action."""
        if self.error is not None:
            return None
        whole = self.new
        if self.stop == "max_tokens":
            whole = self.new[:-1]
        expected = _actions(self.old)
        # An answer that the old run went on from was sent back or cut off, and a sample ends at its first.
        expected[:-1] = [action for action in expected[:-1] if action.calls]
        return bool(expected) and _actions(whole)[: len(expected)] == expected


@dataclass(frozen=True)
class Agreements:
    samples: list[Sample]

    @property
    def agreed(self) -> int:
        return len([sample for sample in self.samples if sample.agreed])

    @property
    def failed(self) -> int:
        return len([sample for sample in self.samples if sample.agreed is None])

    @property
    def compared(self) -> int:
        return len(self.samples) - self.failed

    @property
    def used_our_tools(self) -> int:
        return len([sample for sample in self.samples if not all(move.action for move in sample.new)])


class Trial:
    """Samples of one recorded run, from `first_step` on, under one set of changes.

    Its agent has no tools, so none can run. A sample is the rest of the run, and is a branch in `store`. With `each` it
    is one step, and is a branch in `scratch`: a store to throw away, with a copy of the run's timeline.
    """

    def __init__(
        self, store: Store, scratch: Store, run: RecordedRun, changes: Changes, *, first_step: int, each: bool
    ) -> None:
        self._store = store
        self._scratch = scratch
        self._changes = changes
        self._each = each
        self._forest = forest = forest_of(store)
        self._source = forest.tree.get(run.run_id)
        starting_point(forest, self._source, first_step)  # which says so if there is no such step
        self._steps = {step.number: step for step in run.steps[first_step - 1 :]}
        self._old = {number: Move.of(step) for number, step in self._steps.items()}
        self._to_ask = list(self._old) or [first_step]  # a run that failed at once has no step
        if each:
            self._to_ask = [number for number, move in self._old.items() if move.action]
        if not self._to_ask:
            raise InvalidInput(f"from step {first_step} on, that run has no answer or call of its own to compare with")
        self._most_for_the_rest = 2 * len(self._to_ask) + DETOURS

    async def forecast(self) -> Forecast:
        """For one sample. It sends nothing. Raises `BudgetTooSmall`, or `InvalidInput` if the model will not do."""
        sent, stride = 0, math.ceil(len(self._to_ask) / _MEASURED)
        for start in range(0, len(self._to_ask), stride):
            near = self._to_ask[start : start + stride]
            sent += len(near) * await self._request_tokens(near[len(near) // 2])
        most = sum(map(self._most_for_one, self._to_ask)) if self._each else self._most_for_the_rest
        return Forecast(len(self._to_ask), most, Usage(sent, sum(map(self._reply_tokens, self._to_ask))))

    async def tally(self, samples: int) -> Agreements:
        """A request that fails ends its own sample, and no other."""
        if self._each:
            return Agreements([await self._one_step(number) for number in self._to_ask for _ in range(samples)])
        step, old = self._to_ask[0], list(self._old.values())
        agent = self._agent(self._store, step, self._most_for_the_rest)
        return Agreements([await _sample(agent, self._source.id, step, old, tries=1) for _ in range(samples)])

    def _most_for_one(self, number: int) -> int:
        if self._agent(self._scratch, number)._setup.memory is None:
            return 1
        return 1 + DETOURS

    def _agent(self, store: Store, number: int, max_iter: int = 1) -> Agent:
        """With the setup that this step had, but for the changes."""
        changes, step = self._changes, self._steps.get(number)
        recorded = self._forest.setup_at(before(self._forest, step) if step else self._source)
        return Agent(
            name="rerun",
            model=changes.model,
            system_prompt=changes.system_prompt or recorded.system_text or None,
            budget=recorded.budget if changes.budget is KEEP else changes.budget,
            cut=recorded.cut,
            memory_tools=recorded.offered_prefix is not None or isinstance(changes.budget, int),
            max_iter=max_iter,
            store=store,
        )

    async def _request_tokens(self, number: int) -> int:
        agent, model = self._agent(self._scratch, number), self._changes.model
        start = Beginning(forest_of(self._scratch), tools=(), rerun=Rerun(self._source.id, number))
        view = (await start.begin(agent.name, agent._setup, lambda _: None)).head.view
        if view.setup.own_tools and not model.calls_tools:
            raise InvalidInput(f"{model.name} cannot call tools, and that run had some: choose another model")
        return view.tokens

    def _reply_tokens(self, number: int) -> int:
        if (step := self._steps.get(number)) is None:
            return 0
        if step.usage:
            return step.usage.output_tokens
        return self._forest.count(step.text + "".join(call.name + call.arguments for call in step.calls))

    async def _one_step(self, number: int) -> Sample:
        agent = self._agent(self._scratch, number)
        sample = await _sample(agent, self._source.id, number, [self._old[number]], tries=self._most_for_one(number))
        return replace(sample, run_id=None)


async def _sample(agent: Agent, source: str, step: int, old: list[Move], *, tries: int) -> Sample:
    """The agent is told to carry on, for up to `tries` runs in all, while it has only used our own tools."""
    sample, run = Sample(step, old, [], "error", [], None, None), agent.rerun(source, step=step)
    for _ in range(tries):
        try:
            result = await run
        except TimeslipError as error:
            if error.run_id:
                sample = replace(sample, new=_moves(agent.store, error.run_id), run_id=error.run_id)
            return replace(sample, stop="error", error=str(error))
        new = _moves(agent.store, result.run_id)
        sample = replace(sample, new=new, stop=result.stop, pending=result.pending, run_id=result.run_id)
        if _actions(new) or result.stop != "max_iter":
            break
        run = agent(parent_id=result.run_id)
    return sample


def _moves(store: Store, run_id: str) -> list[Move]:
    """Those since the re-run began."""
    forest = forest_of(store)
    end = forest.tree.get(run_id)
    start = forest.tree.latest(end, "rerun")
    assert start
    return [Move.of(step) for step in steps_in(forest, forest.tree.walk(end, since=start.depth))]


@contextmanager
def scratch_copy(store: Store, id: str) -> Iterator[Store]:
    """A store in memory with the timeline that ends at `id`, under the same ids."""
    tree = forest_of(store).tree
    with open(":memory:") as scratch:
        copy, parent = forest_of(scratch), None
        with copy.transaction():
            for entry in tree.walk(tree.get(id)):
                parent = copy.add(entry, parent)
        yield scratch
