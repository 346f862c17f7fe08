"""Where a run begins, and what it stores first: its prompt, or the decisions on a pause."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile

from timeslip.agent.asker import Asker
from timeslip.agent.concurrency import off_loop, stop_if_cancelled
from timeslip.agent.rerun.recording import Recording, starting_point, with_recorded_tools
from timeslip.agent.run import LONGEST_WAIT, POLL, ended, settle
from timeslip.api.store import check_name, open_named
from timeslip.core import wording
from timeslip.core.entries import Entry, Rerun, RunEnd, Setup, new_id
from timeslip.core.items import QUOTING, Shown, role
from timeslip.core.message import Message
from timeslip.core.view import View
from timeslip.errors import HeadMoved, InvalidInput, NotFound, StoreError
from timeslip.state import Link
from timeslip.timeline import names, runs
from timeslip.timeline.forest import Forest, Point
from timeslip.timeline.head import Head
from timeslip.turn import pauses, specs
from timeslip.turn.cycle import RunLog
from timeslip.turn.pauses import Decisions


def existing(forest: Forest, parent_id: str | None, timeline: str | None) -> Head:
    entry = None
    try:
        if timeline is not None:
            entry = forest.tree.named(timeline)
        elif parent_id is not None:
            entry = forest.tree.get(parent_id)
    except NotFound as error:
        raise NotFound(f"{error} (if the run to follow has been deleted, parent_id=None starts afresh)") from None
    if entry is None:
        raise InvalidInput("there is no earlier run here to go on from")
    return Head(forest, forest.point(entry), timeline)


@dataclass
class Beginning:
    """One call to an agent. If it cannot begin, nothing is stored and there is no run."""

    forest: Forest
    tools: Collection[str]  # the names of the agent's
    run_id: str = field(default_factory=new_id)
    link: Link = field(default_factory=Link)  # if it is to be the agent's last run, the one that later calls find
    prompt: Message | None = None
    decisions: Decisions | None = None
    parent_id: str | None = None
    timeline: str | None = None
    rerun: Rerun | None = None  # with the id of its source as the caller gave it
    pause: Entry | None = None  # the one that this call means, whatever the timeline reaches while it waits its turn
    scope: str | None = None
    implicit: bool = False  # the caller did not name the parent
    lead: Asker | None = None  # of a sub-agent
    is_a_fork: bool = False

    async def begin(self, agent: str, setup: Setup, observer: Callable[[Point], None]) -> RunLog:
        """Waits while another run has its timeline, or while its parent is still finishing a tool."""
        await ended(self.parent_id)
        if self.lead and self.is_a_fork and _includes(theirs := self.lead.run.head.view.setup, setup):
            setup = replace(theirs, budget=setup.budget)  # so as to read the lead's cache
        if self.scope:
            setup = specs.remembering(setup, self.scope)
        if self.parent_id is not None or self.decisions is not None:
            await off_loop(self._look_back)
        deadline = time.monotonic() + LONGEST_WAIT
        while not (run := await off_loop(self._try, agent, setup, observer)):
            stop_if_cancelled()
            if time.monotonic() > deadline:
                raise HeadMoved(f"another run has had {self.timeline!r} for {LONGEST_WAIT} s, so nothing was stored")
            await asyncio.sleep(POLL * 5)
        return run

    async def renew_lease(self) -> None:
        """Keep other runs off the timeline, until this is cancelled."""
        while self.timeline is not None:
            await asyncio.sleep(names.LEASE_SECONDS / 3)
            with suppress(StoreError):  # the next renewal may be in time, and the run reports a store that stays down
                await asyncio.to_thread(names.take_lease, self.forest, self.timeline, self.run_id)

    def _is_anothers(self, theirs: str) -> bool:
        """A call with no scope may go on in a project's conversation, but never joins a user's by accident."""
        return theirs != self.scope if self.scope else theirs.startswith("user ")

    def _look_back(self) -> None:
        """Whether the earlier run is to be followed, and which pause is meant, if it has one."""
        settle(self.forest, self.parent_id, self.timeline)
        head = existing(self.forest, self.parent_id, self.timeline)
        if self.implicit and self.prompt and self._is_anothers(head.view.setup.scope or ""):
            self.parent_id = None
            return
        self.pause = runs.pause_at(head)
        if self.pause is None and self.decisions is not None:
            raise InvalidInput("no call waits for a decision here: that run did not pause, or was already decided")
        if self.parent_id is None and pauses.may_be_sent_again(head, self.decisions or {}):
            raise InvalidInput("an earlier pause here had a call with that id: give parent_id, to say which is meant")
        if self.pause and self.timeline is None:
            self.timeline = _name_waiting_at(self.forest, self.pause)

    def _try(self, agent: str, setup: Setup, observer: Callable[[Point], None]) -> RunLog | None:
        """None if another run has the timeline."""
        if self.rerun:
            return self._store_rerun(self.rerun, agent, setup, observer)
        settle(self.forest, self.parent_id, self.timeline)  # also of a run that failed while this one waited
        self.forest.count_ahead([self.prompt] if self.prompt else [])
        if self.timeline is None:
            return self._store(self._head(setup), agent, setup, observer)
        check_name(self.timeline)
        with self.forest.transaction():
            is_our_turn = names.take_lease(self.forest, self.timeline, self.run_id)
            if self.pause:
                runs.require_undecided(self.forest, self.pause)
            if not is_our_turn:
                return None
            return self._store(self._head(setup), agent, setup, observer)

    def _head(self, setup: Setup) -> Head:
        if self.prompt is None or self.parent_id is not None:
            return existing(self.forest, self.parent_id, self.timeline)
        if self.timeline is None:
            return Head.start(self.forest, setup)
        if self.forest.tree.named(self.timeline):
            return existing(self.forest, None, self.timeline)
        return open_named(self.forest, self.timeline, lambda _: setup)

    def _run_at(self, head: Head, agent: str, observer: Callable[[Point], None]) -> RunLog:
        head.observer = observer
        run = RunLog(head, agent, id=self.run_id)
        if previous := self.forest.tree.latest(head.entry, "run"):
            run.parent = previous.id
        return run

    def _store(self, head: Head, agent: str, setup: Setup, observer: Callable[[Point], None]) -> RunLog:
        if self.scope and self.scope != head.view.setup.scope:
            raise InvalidInput("that conversation did not start with this scope: parent_id=None starts a new one")
        run = self._run_at(head, agent, observer)
        paused = runs.pause_at(head)
        if self.pause and (paused is None or not runs.same_round(self.forest, paused, self.pause)):
            raise HeadMoved(f"{self.timeline!r} has moved on from the pause {self.pause.id}, so nothing was stored")
        if self.prompt is None and (record := Recording.at(head)):
            setup = self._for_a_rerun(setup, record.source)
        with head.writing():
            _configure(head, setup)
            if paused:
                self._decide(run, paused)
            if self.prompt is not None:
                head.append(self.prompt)
            elif not paused:
                _carry_on(head)
        head.forks = True  # from here on there is work to lose
        return run

    def _store_rerun(self, rerun: Rerun, agent: str, setup: Setup, observer: Callable[[Point], None]) -> RunLog:
        source = self.forest.find(rerun.source)
        head = Head(self.forest, self.forest.point(starting_point(self.forest, source, rerun.step)))
        run = self._run_at(head, agent, observer)
        setup = self._for_a_rerun(setup, source)
        with head.writing():
            head.edit(Rerun(source.id, rerun.step), lambda view: view)
            _configure(head, setup)
            if _ends_in_the_assistants_voice(head.view):
                head.give_notice(wording.NOTHING_NEW)
        return run

    def _for_a_rerun(self, setup: Setup, source: Entry) -> Setup:
        return setup if self.tools else with_recorded_tools(setup, self.forest, source)

    def _decide(self, run: RunLog, paused: Entry) -> None:
        if self.prompt is None and self.decisions is None:
            runs.require_undecided(self.forest, paused)
            raise InvalidInput(f"the run {paused.id} is paused: give decisions, or a prompt to refuse what waits")
        for call in pauses.decide(run, paused, self.decisions):
            if call.name not in self.tools and not run.head.view.setup.our_tool(call.name):
                raise InvalidInput(f"this agent has no tool named {call.name!r}, so the call still waits")


def _includes(lead: Setup, own: Setup) -> bool:
    has_its_tools = all(tool in lead.tools for tool in own.own_tools)
    return has_its_tools and own.model == lead.model and own.system in (None, lead.system)


def _configure(head: Head, setup: Setup) -> None:
    """Opening system messages, as in an imported log, are a system prompt. The agent's own takes their place."""
    is_a_new_prompt = bool(setup.system) and setup.system_text != head.view.setup.system_text
    for number, item in enumerate(head.view.shown, 1):
        if not is_a_new_prompt or item.number != number or item.message.role != "system":
            break
        head.unpin(number)
    head.configure(setup)


def _name_waiting_at(forest: Forest, paused: Entry) -> str | None:
    """A run that paused on a named timeline goes on there, though it is given by its id."""
    for name in forest.tree.names(paused.conversation):
        waiting = runs.pause_at(existing(forest, None, name))
        if waiting and runs.same_round(forest, waiting, paused):
            return name
    return None


def _carry_on(head: Head) -> None:
    """Providers do not answer a request that ends with the assistant, so a reply that was cut off gets a line of ours.

    After a whole answer the next word is the user's. Any of ours could be taken for a yes.
    """
    view, tree = head.view, head.forest.tree
    if not view.items:
        raise InvalidInput("there is nothing to carry on from: give a prompt")
    if view.tail.open or not view.number or (last := head.locate(view.number)).speaker != "assistant":
        return
    since = takewhile(lambda entry: entry.number == last.number, tree.walk(tree.tip(head.entry), since=last.depth))
    stop = next((entry.body.stop for entry in since if isinstance(entry.body, RunEnd)), "answer")
    if last.text.strip() and stop == "answer":
        raise InvalidInput("that run ended with its answer, so there is nothing to carry on: give a prompt")
    if role(view.items[-1]) not in ("user", "notice", "line"):
        notice = wording.REPLY_CUT_OFF if stop == "max_tokens" else wording.NOTHING_NEW
        head.give_notice(notice)


def _ends_in_the_assistants_voice(view: View) -> bool:
    """As a log's may: after a client's compaction, a provider's own tool, or a reply that another followed."""
    said = [item for item in view.items if role(item) != "system"]
    if not said:
        return False
    last = said[-1]
    if not isinstance(last, Shown):
        return last.kind in QUOTING and not last.round
    if view.tail.open and last.round == view.tail.round:  # the missing results are filled in
        return False
    return last.message.role == "assistant" or last.message.is_hosted_output
