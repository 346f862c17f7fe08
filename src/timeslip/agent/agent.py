"""The agent: its options, where each run begins, and how it ends."""

import functools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from timeslip import state
from timeslip.agent.asker import Asker
from timeslip.agent.events import Event, Evicted, Folded, Output, RunResult, ToolCalled
from timeslip.agent.loop import Loop, Rules
from timeslip.agent.run import Run
from timeslip.agent.tools import Tool
from timeslip.core import wording
from timeslip.core.cost import asked_cache_life
from timeslip.core.entries import Cut, Eviction, Fold, Reminder, RunEnd, Said, Setup, Stop, checked_cut, new_id
from timeslip.core.eviction import fit
from timeslip.core.fold import check_note
from timeslip.core.items import insert, role
from timeslip.core.message import Json, Message, Text
from timeslip.core.tokens import parse_budget
from timeslip.errors import HeadMoved, InvalidInput, ModelError, NotFound, RunFailed, TimeslipError
from timeslip.formats import accept, protocol
from timeslip.providers import default_model, resolve
from timeslip.providers.model import Model
from timeslip.timeline import files, going_back
from timeslip.timeline.forest import Point
from timeslip.timeline.going_back import Rewound
from timeslip.timeline.head import Head
from timeslip.timeline.store import Store, forest_of, given_or_default, open_named
from timeslip.timeline.timeline import KEEP, Keep, amended
from timeslip.turn import notes, specs
from timeslip.turn.cycle import Answer, RunLog

_BUDGET = 32_000
_MAX_TOKENS = 8_192


class Agent:
    """A model with tools, whose every run is recorded and can be branched from.

    `model` is a name such as "openai/gpt-4o-mini", else `TIMESLIP_MODEL`, else the embedded model. `store` is a
    `Store` or a path, else `TIMESLIP_STORE`, else one in-memory store for the process. `budget` caps each request's
    input, at 32,000 tokens or what the model's window allows. With `cut="cheap"`, old rounds also leave
    whenever that lowers the bill. `max_tokens` caps each reply, thinking included, and
    `max_iter` the replies in a run. A tool result above `fold_over` tokens is replaced by the model's note on it;
    a mapping sets that size for some tools only. `memory_tools=False` withholds fold, recall and update_table.
    The files under `workspace` are saved at every step, and with `fold_restores_files` the model may put them back.
    """

    def __init__(
        self,
        *,
        name: str = "agent",
        model: str | Model | None = None,
        system_prompt: str | None = None,
        tools: Sequence[Callable[..., Any]] = (),
        budget: int | str | Keep | None = KEEP,
        cut: Cut = "full",
        store: Store | str | os.PathLike[str] | None = None,
        fold_over: int | Mapping[str, int] | None = None,
        memory_tools: bool = True,
        workspace: str | os.PathLike[str] | None = None,
        fold_restores_files: bool = False,
        max_iter: int = 50,
        max_tokens: int | None = None,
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
        self._rules = _rules(tools, fold_over, max_iter)
        self._system = system_prompt
        self._budget = budget if budget is KEEP else parse_budget(budget)
        if max_tokens is not None:
            _at_least(1, "max_tokens", max_tokens)
        self._max_tokens = max_tokens
        self._memory_tools = memory_tools
        self._parameters = _parameters(model_params, temperature)
        self._note_parameters = notes.for_a_note(self._parameters)
        self.store = given_or_default(store)
        self._forest = forest_of(self.store)
        policy = Setup(cut=checked_cut(cut), cache_life=asked_cache_life(self._parameters))
        self._files = specs.with_files(policy, files.adopt(self._forest, workspace), fold_restores_files)

    def __call__(
        self,
        prompt: str | list[Json] | None = None,
        *,
        parent_id: str | Keep | None = KEEP,
        timeline: str | None = None,
    ) -> Run:
        """Prepare a run that follows `parent_id`, or the named `timeline`, or else this agent's last run.

        `parent_id=None` starts afresh. With no prompt, it carries on from a run that was stopped.
        Nothing happens until it is collected or iterated.
        """
        parent_id = self._parent(parent_id, timeline)
        link = state.link(self, named=timeline is not None)
        message = None if prompt is None else self._prompt(prompt)
        run_id = new_id()
        return Run(run_id, functools.partial(self._run, run_id, message, parent_id, timeline, link), link.left)

    def run_sync(
        self,
        prompt: str | list[Json] | None = None,
        *,
        parent_id: str | Keep | None = KEEP,
        timeline: str | None = None,
    ) -> RunResult:
        """Call the agent and wait for the result, from code that is not async."""
        run = self(prompt, parent_id=parent_id, timeline=timeline)
        return run._wait()

    def rewind(
        self,
        to: str,
        *,
        note: str | None = None,
        restore_files: bool = False,
        parent_id: str | Keep | None = KEEP,
        timeline: str | None = None,
    ) -> Rewound:
        """Make the next run follow the run or entry `to`, remembering nothing since but `note`.

        `parent_id` and `timeline` say which branch is being left, as they do for a call. `restore_files` puts the
        workspace back too, as `Store.restore` does.
        """
        target = self._forest.tree.get(to)
        restore = files.Restore(self._forest, target) if restore_files else None
        implicit = parent_id is KEEP and timeline is None
        if implicit:
            leaving = state.leave(self)
        else:
            leaving = self._parent(parent_id, timeline)
        head = self._existing(leaving or to, timeline)
        if implicit and (head.entry.id == to or head.entry.conversation != target.conversation):
            head = self._existing(self._forest.tree.tip(target).id, None)  # the last run was not in this conversation
        left = head.entry
        try:
            return going_back.rewind(head, target, note, restore)
        finally:
            if timeline is None and (head.entry is not left or head.entry.id == to):  # even if the files did not follow
                state.link(self).ended(head.entry.id)

    async def reflect(self, since: str, *, parent_id: str | Keep | None = KEEP, timeline: str | None = None) -> str:
        """Have the model write, in its full context, what it learned after `since`: a note to rewind with."""
        head = self._existing(self._parent(parent_id, timeline), timeline)
        head.name = None  # writing a note is no step in the conversation
        later = [entry.body for entry in head.since(head.locate(since)) if isinstance(entry.body, Said)]
        if not later:
            raise InvalidInput(f"nothing has happened since {since}")
        head.configure(self._setup)
        instruction = wording.ask_for_reflection(sum(said.message.role == "user" for said in later))
        note = await self._asker(RunLog(head, self.name)).note(notes.asking(head.view, instruction))
        try:
            check_note(note, head.view)
        except InvalidInput as error:
            raise ModelError(f"{self.model.name} wrote no usable note: {error}") from None
        return note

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

    def _existing(self, parent_id: str | None, timeline: str | None) -> Head:
        tree, entry = self._forest.tree, None
        try:
            if timeline is not None:
                entry = tree.named(timeline)
            elif parent_id is not None:
                entry = tree.get(parent_id)
        except NotFound as error:
            raise NotFound(f"{error} (if the run to follow has been deleted, parent_id=None starts afresh)") from None
        if entry is None:
            raise InvalidInput("there is no earlier run here to go on from")
        return Head(self._forest, self._forest.point(entry), timeline)

    @functools.cached_property
    def _reply_cap(self) -> int:
        if self._max_tokens is None and (window := self.model.window):
            return min(_MAX_TOKENS, window // 8)
        return self._max_tokens or _MAX_TOKENS

    @functools.cached_property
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
        setup = amended(replace(self._files, format=model.format, model=model.name), budget, self._system, tools)
        if self._memory_tools and model.calls_tools:
            return specs.offer(setup)
        return setup

    def _asker(self, run: RunLog) -> Asker:
        return Asker(run, self.model, self._reply_cap, self._parameters, self._note_parameters)

    async def _run(
        self,
        run_id: str,
        prompt: Message | None,
        parent_id: str | None,
        timeline: str | None,
        link: state.Link,
        emit: Callable[[Event], None],
    ) -> RunResult:
        t0 = time.time()
        run = self._begin(run_id, prompt, parent_id, timeline, emit)
        link.reached = lambda: run.head.entry.id

        def emit_unless_rewound(event: Event) -> None:
            if link.rewound and isinstance(event, ToolCalled):
                raise HeadMoved("the agent was rewound, so this run starts no more tools")
            emit(event)

        try:
            answer = await self._work(self._asker(run), emit_unless_rewound)
        except BaseException as error:
            failure = _as_ours(error)
            with suppress(HeadMoved):  # the entry is written all the same, and the first error says more
                run.close("error" if isinstance(error, Exception) else "cancelled", str(failure) or None)
            failure.run_id = run_id  # type: ignore[attr-defined]
            raise failure  # noqa: B904 - its cause is already set
        finally:
            link.ended(run_id)
        output = Output([Text(answer.text), *answer.calls])
        stop: Stop = "max_iter" if answer.stop == "calls" else answer.stop
        tokens = run.head.view.tokens
        return RunResult(run_id, run.parent, output, answer.text, run.usage, stop, tokens, run.peak, t0, time.time())

    def _begin(
        self,
        run_id: str,
        prompt: Message | None,
        parent_id: str | None,
        timeline: str | None,
        emit: Callable[[Event], None],
    ) -> RunLog:
        """Store the prompt. If this fails, there is no run to record."""
        if prompt is None or parent_id is not None:
            head = self._existing(parent_id, timeline)
        elif timeline is None:
            head = Head.start(self._forest, self._setup)
        else:
            head = open_named(self._forest, timeline, lambda _: self._setup)
        head.observer = functools.partial(announce, emit)
        run = RunLog(head, self.name, id=run_id)
        if previous := self._forest.tree.latest(head.entry, "run"):
            run.parent = previous.id
        with head.writing():
            head.configure(self._setup)
            if prompt is None:
                _carry_on(head)
            else:
                head.append(prompt)
        head.forks = True  # from here on there is work to lose
        return run

    async def _work(self, asker: Asker, emit: Callable[[Event], None]) -> Answer:
        """Everything between the prompt and the end of the run. Returns the last reply."""
        return await Loop(asker, self._rules, emit).run()


def _carry_on(head: Head) -> None:
    """Providers do not answer a request that ends with the assistant, so a reply that was cut off gets a user line.

    After a whole answer the next word is the user's. Any of ours could be taken for a yes.
    """
    view = head.view
    if not view.items:
        raise InvalidInput("there is nothing to carry on from: give a prompt")
    if view.tail.open or not view.number or (last := head.locate(view.number)).speaker != "assistant":
        return
    tree = head.forest.tree
    since = takewhile(lambda entry: entry.number == last.number, tree.walk(tree.tip(head.entry), since=last.depth))
    cut_off = any(isinstance(entry.body, RunEnd) and entry.body.stop == "max_tokens" for entry in since)
    if last.text.strip() and not cut_off:
        raise InvalidInput("that run ended with its answer, so there is nothing to carry on: give a prompt")
    if role(view.items[-1]) not in ("user", "notice", "line"):
        notice = wording.REPLY_CUT_OFF if cut_off else wording.NOTHING_NEW
        head.write(Reminder(), fit(view.inserting(insert("notice", notice, view.number, view.count)), view))


def announce(emit: Callable[[Event], None], point: Point) -> None:
    match point.entry.body:
        case Fold(note, first, last, saved):
            emit(Folded(note, first, last, saved, point.view.tokens))
        case Eviction(saved):
            emit(Evicted(saved, point.view.tokens))


def _as_ours(error: BaseException) -> BaseException:
    """A cancellation stays itself, because asyncio's timeouts recognise it by its exact type."""
    if isinstance(error, TimeslipError) or not isinstance(error, Exception):
        return error
    failure = RunFailed(f"the run failed: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


def _at_least(least: int, name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InvalidInput(f"{name} is a whole number of at least {least}, not {value!r}")
    return value


def _rules(functions: Sequence[Callable[..., Any]], fold_over: int | Mapping[str, int] | None, max_iter: int) -> Rules:
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.spec.name, tool) is not tool:
            raise InvalidInput(f"two tools are named {tool.spec.name!r}")
    if fold_over is None:
        fold_over = {}
    elif not isinstance(fold_over, Mapping):
        fold_over = dict.fromkeys(tools, _at_least(0, "fold_over", fold_over))
    for name, size in fold_over.items():
        if name not in tools:
            raise InvalidInput(f"fold_over names {name!r}, which is not one of the tools")
        _at_least(0, "fold_over", size)
    return Rules(tools, dict(fold_over), _at_least(1, "max_iter", max_iter))


_OURS_TO_SET = {"model", "messages", "input", "system", "instructions", "tools", "stream", "n"}
_OURS_TO_SET |= {"max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "conversation"}


def _parameters(model_params: Json | None, temperature: float | None) -> Json:
    parameters = dict(model_params or {})
    if temperature is not None:
        parameters["temperature"] = temperature
    if taken := _OURS_TO_SET & parameters.keys():
        raise InvalidInput(f"model_params cannot set {min(taken)!r}: the agent does, from its own options")
    return parameters
