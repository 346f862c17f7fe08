"""The agent: its options, where each run begins, and how it ends."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from timeslip import state
from timeslip.agent import options, spans
from timeslip.agent.asker import Asker
from timeslip.agent.beginning import Beginning, existing
from timeslip.agent.concurrency import off_loop
from timeslip.agent.events import Charge, Event, Evicted, Folded, Output, RunResult, ToolCalled, bill
from timeslip.agent.loop import Loop, Rules
from timeslip.agent.options import OutputType
from timeslip.agent.rerun.recording import Recording
from timeslip.agent.run import Run, close_failed
from timeslip.agent.sub_agents import SubAgent
from timeslip.agent.tools import Tool
from timeslip.api.store import Store, forest_of, given_or_default
from timeslip.api.timeline import KEEP, Keep, amended
from timeslip.archive.scopes import scope_of
from timeslip.core import wording
from timeslip.core.entries import Cut, CutMode, Fold, Rerun, Setup, checked_cut_mode
from timeslip.core.message import Call, Json, Message, Text, Usage
from timeslip.core.tokens import parse_budget
from timeslip.errors import HeadMoved, InvalidInput, ModelError, RunFailed, TimeslipError
from timeslip.formats import accept, protocol
from timeslip.policy.cost import asked_cache_life
from timeslip.policy.folding import check_note
from timeslip.providers import Model, default_model, resolve
from timeslip.timeline import files, rewinding, runs
from timeslip.timeline.forest import Point
from timeslip.timeline.head import Head
from timeslip.timeline.rewinding import Rewound
from timeslip.turn import notes, specs
from timeslip.turn.cycle import Answer, RunLog
from timeslip.turn.pauses import Decisions

_BUDGET = 32_000
_MAX_TOKENS = 8_192
# Everything between a run's prompt and its end, given what to ask through and whom to tell. Returns the last reply.
Steps = Callable[[Asker, Callable[[Event], None]], Awaitable[Answer]]


class Agent:
    """A model with tools, whose every run is recorded and can be branched from.

    `model` is a name such as "openai/gpt-4o-mini", else `TIMESLIP_MODEL`, else the embedded model. `store` is a
    `Store` or a path, else `TIMESLIP_STORE`, else one in-memory store for the process.

    `budget` caps each request's input, at 32,000 tokens or what the model's window allows. With `cut="cheap"`, old
    rounds also leave whenever that lowers the bill. `max_tokens` caps each reply, thinking included, `max_iter` the
    replies in a run, and `max_run_tokens` all that a run sends and is sent.

    A tool result above `fold_over` tokens is replaced by the model's note on it; a mapping sets that size for some
    tools only, and `parallel` is how many of a round's notes are asked for at once.
    `memory_tools=False` withholds fold, recall and update_table. A call to a tool that `approve` names, or
    for which it returns true, pauses the run. With `output_type`, the answer is checked by pydantic and given as the
    result's `value`. The files under `workspace` are saved at every step, and with `fold_restores_files` the model may
    put them back.
    """

    def __init__(
        self,
        *,
        name: str = "agent",
        model: str | Model | None = None,
        system_prompt: str | None = None,
        tools: Sequence[Callable[..., Any] | Tool] = (),
        budget: int | str | Keep | None = KEEP,
        cut: CutMode = "full",
        store: Store | str | os.PathLike[str] | None = None,
        fold_over: int | Mapping[str, int] | None = None,
        parallel: int = 1,
        approve: Iterable[str] | Callable[[Call], bool] = (),
        output_type: Any = None,
        memory_tools: bool = True,
        workspace: str | os.PathLike[str] | None = None,
        fold_restores_files: bool = False,
        max_iter: int = 50,
        tool_timeout: float | None = None,
        max_tokens: int | None = None,
        max_run_tokens: int | None = None,
        temperature: float | None = None,
        model_params: Json | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
    ) -> None:
        if model is None:
            model = default_model()
        if isinstance(model, str):
            model = resolve(model, base_url=base_url, api_key=api_key)
        elif base_url or api_key:
            raise InvalidInput("base_url and api_key go with a model's name, not with a model object")
        self.name = name
        self.model = model
        named = options.named_tools(tools, Agent)
        typed = None if output_type is None else OutputType(output_type)
        parallel = options.at_least(1, "parallel", parallel)
        max_iter = options.at_least(1, "max_iter", max_iter)
        if tool_timeout is not None and not (type(tool_timeout) in (int, float) and tool_timeout > 0):
            raise InvalidInput(f"tool_timeout is a number of seconds above 0, not {tool_timeout!r}")
        fold_sizes, needs_approval = options.fold_sizes(fold_over, named), options.approval(approve, named)
        self._rules = Rules(named, fold_sizes, parallel, max_iter, needs_approval, typed, tool_timeout)
        self._system = system_prompt
        self._budget = budget if budget is KEEP else parse_budget(budget)
        self._max_tokens = None if max_tokens is None else options.at_least(1, "max_tokens", max_tokens)
        self._run_cap = None if max_run_tokens is None else options.at_least(1, "max_run_tokens", max_run_tokens)
        self._memory_tools = memory_tools
        self._parameters = options.parameters_of(model_params, temperature)
        self._untyped: Json | None = None
        if typed:
            self._system = "\n\n".join(filter(None, [system_prompt, typed.instruction]))
            for field, value in typed.parameters(model, has_tools=bool(named) or memory_tools).items():
                self._untyped = options.parameters_of(model_params, temperature)
                self._parameters[field] = self._parameters.get(field, {}) | value
        self.store = given_or_default(store)
        self._forest = forest_of(self.store)
        policy = Setup(cut=checked_cut_mode(cut), cache_life=asked_cache_life(self._parameters), in_order_of_calls=True)
        self._policy = specs.with_files(policy, files.adopt(self._forest, workspace), fold_restores_files)

    def __call__(
        self,
        prompt: str | list[Json] | None = None,
        *,
        parent_id: str | Keep | None = KEEP,
        timeline: str | None = None,
        decisions: Decisions | None = None,
        scope: str | None = None,
    ) -> Run:
        """Prepare a run that follows `parent_id`, or the named `timeline`, or else the calling function's last run.

        `parent_id=None` starts afresh. With no prompt, it carries on from a run that was stopped, or from one that
        paused, given `decisions`: for each call's id, `True` or the reason for refusing it.
        Conversations that start with the same `scope`, such as a user's id, can recall from each other.
        Nothing happens until it is collected or iterated.
        """
        if scope is not None and not (isinstance(scope, str) and scope.strip()):
            raise InvalidInput(f"scope is a string that is not blank, such as a user's id, not {scope!r:.40}")
        if decisions is not None and (prompt is not None or not isinstance(decisions, Mapping)):
            raise InvalidInput("decisions is a mapping from the ids of the calls that wait, and goes with no prompt")
        start = Beginning(
            self._forest,
            self._rules.tools,
            parent_id=self._parent(parent_id, timeline),  # before this call is linked, and becomes the latest
            link=state.link(self) if timeline is None else state.Link(),  # no later call joins a named one by accident
            prompt=None if prompt is None else self._prompt(prompt),
            decisions=decisions,
            timeline=timeline,
            scope=scope and scope_of("user", scope),
            implicit=parent_id is KEEP,
        )
        return self._prepared(start)

    def run_sync(
        self,
        prompt: str | list[Json] | None = None,
        *,
        parent_id: str | Keep | None = KEEP,
        timeline: str | None = None,
        decisions: Decisions | None = None,
        scope: str | None = None,
    ) -> RunResult:
        """Call the agent and wait for the result, from code that is not async."""
        return self(prompt, parent_id=parent_id, timeline=timeline, decisions=decisions, scope=scope)._wait()

    def rerun(self, run_id: str, *, step: int = 1) -> Run:
        """Prepare a branch that takes a recorded run again from before `step`, with this agent's model and setup.

        A call that the old run made gets its recorded result, and the tool does not run. Any other call pauses the run.
        An agent with no tools offers the old run's. The result's `differs_at` is the first step that went another way.
        """
        rerun = Rerun(run_id, options.at_least(1, "step", step))
        return self._prepared(Beginning(self._forest, self._rules.tools, rerun=rerun))

    def as_tool(self, *, name: str | None = None, description: str = "", context: str = "fresh") -> Tool:
        """A tool that takes a `prompt`, and returns this agent's answer. A "fork" has seen what its caller has."""
        if context not in ("fresh", "fork"):
            raise InvalidInput(f'context is "fresh" or "fork", not {context!r:.40}')
        return SubAgent(self, name or self.name, description, forks=context == "fork")

    def _prepared(self, start: Beginning, steps: Steps | None = None) -> Run:
        return Run(start.run_id, partial(self._run, start, steps), partial(start.link.left, start.run_id))

    def rewind(
        self,
        to: str | None,
        *,
        note: str | None = None,
        restore_files: bool = False,
        parent_id: str | Keep | None = KEEP,
        timeline: str | None = None,
    ) -> Rewound:
        """Make the next run follow the run or entry `to`, remembering nothing since but `note`.

        `parent_id` and `timeline` say which branch is being left, as they do for a call. `restore_files` puts the
        workspace back too, as `Store.restore` does. `to=None` is its start, before the first run.
        """
        if to is None:
            to = files.root_id(self._forest, existing(self._forest, self._parent(parent_id, timeline), timeline).entry)
        target = self._forest.tree.get(to)
        restore = files.Restore(self._forest, target) if restore_files else None
        implicit = parent_id is KEEP and timeline is None
        current_id = state.leave(self) if implicit else self._parent(parent_id, timeline)
        head = existing(self._forest, current_id or to, timeline)
        if implicit and (head.entry.id == to or head.entry.conversation != target.conversation):
            tip = self._forest.tree.tip(target)  # since the last run was not in this conversation
            head = existing(self._forest, tip.id, None)
        left = head.entry
        try:
            return rewinding.rewind(head, target, note, restore)
        finally:
            if timeline is None and (head.entry is not left or head.entry.id == to):  # even if the files did not follow
                state.link(self).ended(head.entry.id)

    async def reflect(
        self, since: str | None, *, parent_id: str | Keep | None = KEEP, timeline: str | None = None
    ) -> str:
        """Have the model write, in its full context, what it learned after `since`: a note to rewind with."""
        head, prompts = await off_loop(self._to_reflect_on, since, self._parent(parent_id, timeline), timeline)
        instruction = wording.ask_for_reflection(prompts)
        note = await self._asker(RunLog(head, self.name)).note(notes.asking(head.view, instruction))
        try:
            check_note(note, head.view)
        except InvalidInput as error:
            raise ModelError(f"{self.model.name} wrote no usable note: {error}") from None
        return note

    def _to_reflect_on(self, since: str | None, parent_id: str | None, timeline: str | None) -> tuple[Head, int]:
        """The branch, and how many prompts it has had since."""
        head = existing(self._forest, parent_id, timeline)
        head.name = None  # writing a note is no step in the conversation
        since = since or files.root_id(self._forest, head.entry)
        later = list(head.since(head.locate(since), "message"))
        if not later:
            raise InvalidInput(f"nothing has happened since {since}")
        head.configure(self._setup)
        return head, sum(entry.speaker == "user" for entry in later)

    def _parent(self, parent_id: str | Keep | None, timeline: str | None) -> str | None:
        if parent_id is KEEP:
            return state.implicit_parent(self) if timeline is None else None
        if parent_id is not None and timeline is not None:
            raise InvalidInput("give parent_id or timeline, not both; to move a named timeline, rewind it")
        return parent_id

    def _prompt(self, prompt: str | list[Json]) -> Message:
        if not prompt or (isinstance(prompt, str) and not prompt.strip()):
            raise InvalidInput("the prompt is empty")
        return accept({"role": "user", "content": prompt}, self.model.format)

    @cached_property
    def _reply_cap(self) -> int:
        if self._max_tokens is None and (window := self.model.window):
            return min(_MAX_TOKENS, window // 8)
        return self._max_tokens or _MAX_TOKENS

    @cached_property
    def _setup(self) -> Setup:
        """Worked out at the first run, since asking the embedded model for its window may download it."""
        model, budget = self.model, self._budget
        room = (model.window or sys.maxsize) - self._reply_cap
        if budget is KEEP:
            budget = max(1, min(_BUDGET, room))
        if (budget or 1) > room:
            raise InvalidInput(
                f"a budget of {budget or 0:,} and a reply of {self._reply_cap:,} tokens do not fit the "
                f"{model.window:,}-token window of {model.name}: lower budget or max_tokens"
            )
        if self._rules.tools and not model.calls_tools:
            raise InvalidInput(f"{model.name} cannot call tools: choose another model, or give it none")
        tools = [protocol(model.format).messages.write_tool(tool.spec) for tool in self._rules.tools.values()]
        setup = amended(replace(self._policy, format=model.format, model=model.name), budget, self._system, tools)
        if self._memory_tools and model.calls_tools:
            return specs.offer(setup)
        return setup

    def _asker(self, run: RunLog) -> Asker:
        return Asker(run, self.model, self._reply_cap, self._parameters, self._run_cap, self._untyped)

    async def _run(self, start: Beginning, steps: Steps | None, call: Run) -> RunResult:
        t0, loop = time.time(), asyncio.get_running_loop()
        listeners: list[Callable[[Event], None]] = [call._emit]

        def emit(event: Event) -> None:
            if start.link.rewound and isinstance(event, ToolCalled):
                raise HeadMoved("the agent was rewound, so this run starts no more tools")
            for listener in listeners:
                listener(event)

        def observer(point: Point) -> None:
            if event := _event_of(point):
                loop.call_soon_threadsafe(emit, event)  # the store is written to in other threads

        run = await start.begin(self.name, self._setup, observer)
        call._stored, start.link.reached = True, lambda: run.head.entry.id
        asker, lease = self._asker(run), asyncio.create_task(start.renew_lease())
        if lead := start.lead:
            asker.leads = [lead, *lead.leads]
            lead.sub_agents.append(asker)
        try:
            async with spans.invoke_agent(self.model.name, run) as tell:
                for event in call._events:  # the prompt may have caused a cut
                    tell(event)
                listeners.append(tell)
                if steps:
                    answer = await steps(asker, emit)
                else:
                    answer = await Loop(asker, self._rules, emit).run(start.decisions, carrying_on=start.prompt is None)
        except BaseException as error:
            raise await off_loop(self._failed, asker, error)  # noqa: B904 - its cause is already set
        finally:
            lease.cancel()
            start.link.ended(run.id)
            if lead:
                lead.run.usage += run.usage
                lead.run.charges += run.charges
        return await off_loop(self._result, run, answer, t0, start.prompt is None)

    def _failed(self, asker: Asker, error: BaseException) -> BaseException:
        """Close the run, and return what its caller is to be told."""
        run, failure = asker.run, error
        # A cancellation stays itself, because asyncio's timeouts recognise it by its exact type.
        if isinstance(error, Exception) and not isinstance(error, TimeslipError):
            failure = RunFailed(f"the run failed: {type(error).__name__}: {error}")
            failure.__cause__ = error
        close_failed(asker, "error" if isinstance(error, Exception) else "cancelled", str(failure) or None)
        vars(failure).update(run_id=run.id, usage=run.usage, cost=bill(self._charges(run)))
        return failure

    def _result(self, run: RunLog, answer: Answer, t0: float, may_be_a_rerun: bool) -> RunResult:
        assert run.stop
        value, differs_at = None, None
        if may_be_a_rerun and (record := Recording.at(run.head)):
            differs_at = record.first_difference()
        if run.stop == "answer" and self._rules.output_type:
            value = self._rules.output_type.value(answer.text)
        return RunResult(
            run_id=run.id,
            parent_run_id=run.parent,
            output=Output([Text(answer.text), *answer.calls]),
            text=answer.text,
            usage=run.usage,
            stop=run.stop,
            tokens=run.head.view.tokens,
            peak_tokens=run.peak,
            t0=t0,
            t1=time.time(),
            pending=runs.pending(run.head),
            value=value,
            differs_at=differs_at,
            _charges=self._charges(run),
        )

    def _charges(self, run: RunLog) -> list[Charge]:
        return run.charges or [(self.model.name, Usage(), 0, None)]  # which is free, unless the prices are not known


def run_in_steps(
    agent: Agent, steps: Steps, prompt: str, *, parent_id: str | None = None, timeline: str | None = None
) -> Run:
    """Prepare a run in which `steps` take the place of the loop. It begins, fails and is recorded as any other."""
    parent_id = agent._parent(parent_id, timeline)
    start = Beginning(agent._forest, (), prompt=agent._prompt(prompt), parent_id=parent_id, timeline=timeline)
    return agent._prepared(start, steps)


def _event_of(point: Point) -> Event | None:
    match point.entry.body:
        case Fold(note, first, last, saved):
            return Folded(note, first, last, saved, point.view.tokens)
        case Cut(saved):
            return Evicted(saved, point.view.tokens)
    return None
