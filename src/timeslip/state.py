"""Which run comes before the next one, when a call does not say.

A server's requests inherit one another's context variables, and take turns on its threads. So whatever is kept here
also names its owner, and the last run is never offered to anyone else. It is set at the call, not when the run ends:
by then the code may be inside `gather`, `wait_for` or `asyncio.run`, which are other tasks.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from timeslip.errors import InvalidInput

__all__ = ["RunContext", "get_run_context", "set_run_context"]

_Owner = asyncio.Task[Any] | threading.Thread


@dataclass(frozen=True, kw_only=True)
class RunContext:
    parent_id: str | None = None
    run_id: str | None = None  # these three are filled in for tools, and ignored by `set_run_context`
    call_id: str | None = field(default=None, compare=False)  # the provider's, which it may use again
    call_key: str | None = field(default=None, compare=False)  # an idempotency key


@dataclass
class Link:
    """A call to an agent. Until its run has ended, later calls look past it, which makes them its siblings."""

    previous: "Link | None" = None
    end: str | None = None
    reached: Callable[[], str] | None = None  # how far its run has got, while that is going
    rewound: bool = False
    on_end: Callable[[], None] | None = None

    def ended(self, id: str) -> None:
        self.previous, self.end, self.reached = None, id, None
        if self.on_end:
            self.on_end()

    def left(self, run_id: str) -> None:
        """Its caller stopped listening. The run ends later, and the next call follows it all the same."""
        if self.reached:
            self.ended(run_id)

    def chain(self) -> Iterator["Link"]:
        link: Link | None = self
        while link:
            yield link
            link = link.previous


@dataclass
class _Choice:
    """A parent chosen with `set_run_context`. Every task that inherits the variable shares this one object."""

    context: RunContext
    chooser: _Owner | None
    heirs: WeakSet[_Owner] | None = None  # once a run has ended: the tasks that were under way, and may still use it

    def spend(self, caller: _Owner | None) -> None:
        """A task of a `gather` that calls late is still a sibling of the rest. A task made later may be anyone's."""
        if self.heirs is None:
            self.heirs = WeakSet()
            if asyncio._get_running_loop() is not None:
                self.heirs.update(asyncio.all_tasks())
        if caller is not None:
            self.heirs.discard(caller)

    def holds_for(self, caller: _Owner | None) -> bool:
        if isinstance(self.chooser, asyncio.Task) and self.chooser.done():
            return False
        return self.heirs is None or caller in self.heirs


@dataclass(frozen=True)
class _LastCalls:
    owner: ref[_Owner]
    by_agent: WeakKeyDictionary[object, Link]


_choice: ContextVar[_Choice | None] = ContextVar("timeslip_choice", default=None)
_last_calls: ContextVar[_LastCalls | None] = ContextVar("timeslip_last_calls", default=None)
_running: ContextVar[RunContext | None] = ContextVar("timeslip_running", default=None)


def set_run_context(context: RunContext) -> None:
    """Give every call, of any agent, this parent until one of them ends. An empty `RunContext()` starts afresh."""
    if not isinstance(context, RunContext):
        raise InvalidInput(f"set_run_context takes RunContext(parent_id=...), not {context!r:.40}")
    _choice.set(_Choice(context, _caller()))
    if context.parent_id is None:
        _last_calls.set(None)


def get_run_context() -> RunContext | None:
    """In a tool, the current run and its parent. Elsewhere, what `set_run_context` chose, while that holds."""
    if choice := _pending():
        return choice.context
    return _running.get()


def _caller() -> _Owner | None:
    """The running task, or the main thread, or a tool's. None on any other thread, since it may be one of a pool."""
    if asyncio._get_running_loop() is not None:
        return asyncio.current_task()
    thread = threading.current_thread()
    if thread is threading.main_thread() or _running.get():
        return thread
    return None


def _pending() -> _Choice | None:
    choice = _choice.get()
    if choice and choice.holds_for(_caller()):
        return choice
    return None


def _own_calls() -> WeakKeyDictionary[object, Link]:
    calls, caller = _last_calls.get(), _caller()
    if calls and caller and calls.owner() is caller:
        return calls.by_agent
    return WeakKeyDictionary()


def _latest(agent: object) -> Link:
    if choice := _pending():
        return Link(end=choice.context.parent_id)
    return _own_calls().get(agent, Link())


def implicit_parent(agent: object) -> str | None:
    return next((link.end for link in _latest(agent).chain() if link.end is not None), None)


def leave(agent: object) -> str | None:
    """Tell the agent's unfinished runs to start no more tools. Returns how far the latest has got."""
    reached = []
    for link in _own_calls().get(agent, Link()).chain():
        if link.reached:
            link.rewound = True
            reached.append(link.reached())
    if reached:
        return reached[0]
    return implicit_parent(agent)


def link(agent: object, *, named: bool = False) -> Link:
    """Note a call. One on a `named` timeline is somebody's conversation, which no later call may join by accident."""
    made, caller = Link(_latest(agent)), _caller()
    if caller is None:
        _choice.set(None)  # now, since a call that is refused never ends, and the thread's next work is another's
    elif not named:
        if choice := _pending():
            made.on_end = lambda: choice.spend(caller)
        by_agent = _own_calls().copy()  # a copy, since a copy of this context holds the same mapping
        by_agent[agent] = made
        _last_calls.set(_LastCalls(ref(caller), by_agent))
    return made


def enter_tool(context: RunContext) -> None:
    """In a tool's own task. An agent that the tool calls starts afresh, and is not drawn into the caller's branch."""
    _running.set(context)
    _choice.set(None)
    _last_calls.set(None)
