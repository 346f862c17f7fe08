"""An agent as a tool. Its branch begins at an entry whose id follows from the call's key, so the same call finds it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from timeslip.agent.asker import Asker
from timeslip.agent.beginning import Beginning, existing
from timeslip.agent.concurrency import off_loop
from timeslip.agent.run import ended
from timeslip.agent.tools import Tool
from timeslip.core import wording
from timeslip.core.entries import Delegation, derived_id
from timeslip.core.message import Call
from timeslip.errors import TimeslipError
from timeslip.reports.steps import last_run
from timeslip.timeline.head import Head
from timeslip.timeline.runs import pause_at
from timeslip.turn.pauses import Decisions
from timeslip.turn.specs import checked_arguments
from timeslip.turn.tools import Outcome, failure

if TYPE_CHECKING:
    from timeslip.agent.agent import Agent

_DEEPEST = 3


class SubAgent(Tool):
    def __init__(self, agent: "Agent", name: str, description: str, *, forks: bool) -> None:
        async def signature(prompt: str) -> None: ...

        signature.__name__, signature.__doc__ = name, description or (wording.A_FORK if forks else wording.A_SUB_AGENT)
        super().__init__(signature)
        self._agent, self._forks = agent, forks

    async def delegate(
        self, call: Call, key: str, lead: Asker, decisions: Decisions, is_stopping: Callable[[], bool]
    ) -> Outcome | str:
        """Take it as far as it goes. Returns its outcome, or else the id of its pause."""
        if len(lead.leads) == _DEEPEST:
            return failure(f"sub-agents go at most {_DEEPEST} deep: do this yourself")
        try:
            task = checked_arguments(call, self._arguments)["field_prompt"]
            prompt = self._agent._prompt(wording.FORKED + task if self._forks else task)
            head, is_new = await off_loop(self._branch, lead.run.head, derived_id("sub-agent", key))
            tools = self._agent._rules.tools
            start = Beginning(head.forest, tools, parent_id=head.entry.id, lead=lead, is_a_fork=self._forks)
            if is_new:
                start.prompt = prompt
            elif isinstance(so_far := await off_loop(_outcome, head), str):
                start.decisions = {id.removeprefix(so_far): it for id, it in decisions.items() if id.startswith(so_far)}
                if not start.decisions:  # the model has asked again, which decides nothing
                    return so_far
            elif not so_far.error:
                return so_far
            async for _ in self._agent._prepared(start):
                if is_stopping():  # it has begun, so it still makes any call that was allowed
                    break
            await ended(start.run_id)
            return await off_loop(lambda: _outcome(existing(head.forest, start.run_id, None)))
        except TimeslipError as error:
            return failure(error)

    def _branch(self, lead: Head, id: str) -> tuple[Head, bool]:
        """Its end, and whether it has yet to have its prompt. A fork follows what its lead saw, and others the root."""
        tree, reply = lead.forest.tree, lead.locate(lead.view.tail.round)
        if (first := tree.many([id]).get(id)) is None:
            head = existing(lead.forest, reply.parent if self._forks else tree.at(reply.conversation, 0).id, None)
            head.edit(Delegation(reply.id), lambda view: view, id=id)
            return head, True
        head = existing(lead.forest, tree.tip(first).id, None)
        latest = tree.latest(head.entry, "delegation")
        if not latest or latest.body != Delegation(reply.id):  # once: a pause whose process died is known by its end
            head.edit(Delegation(reply.id), lambda view: view)
        return head, first.number == head.entry.number


def _outcome(head: Head) -> Outcome | str:
    if paused := pause_at(head):
        return paused.id
    if (last := last_run(head)) and last.stop == "answer":
        return Outcome(last.steps[-1].text)
    return failure("the sub-agent was stopped short of its answer, and the same call would carry on")
