"""Which run comes before the next one, when a call does not say.

A server's requests share threads, tasks and context variables, while a notebook's cells may share none of them. What
tells both apart is where a local variable would live, so the last run is kept there: among the variables of the code
that called the agent. It is set at the call, not when the run ends, which may be inside `gather` or `asyncio.run`.
"""

import asyncio
import gc
import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR, CO_OPTIMIZED
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from timeslip.errors import InvalidInput, TimeslipWarning

__all__ = ["RunContext", "get_run_context", "set_run_context"]

_Worker = asyncio.Task[Any] | threading.Thread

_VARIABLE = "__timeslip__"
_OUR_MODULES = {__name__, "timeslip.agent.agent"}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_SYNC_METHODS = {"run_sync", "collect", "reflect", "rewind"}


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
    frame: FrameType
    thread: threading.Thread
    heirs: WeakSet[_Worker] | None = None  # once a run has ended: the tasks that were under way, and may still use it

    def spend(self, worker: _Worker) -> None:
        """A task of a `gather` that calls late is still a sibling of the rest. A task made later may be anyone's."""
        if self.heirs is None:
            self.heirs = WeakSet()
            if in_event_loop():
                self.heirs.update(asyncio.all_tasks())
        self.heirs.discard(worker)

    @property
    def lapsed(self) -> bool:
        """Whether the code that chose has returned or raised. Only then does CPython hand a frame to its collector."""
        if self.frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):  # while it is suspended, others are served
            return all(frame is not self.frame for frame, _ in traceback.walk_stack(sys._getframe()))
        return gc.is_tracked(self.frame)


@dataclass
class _Scope:
    """What is kept for one call of a function, or for the top level of a module or a notebook."""

    fresh_start: int = 0
    calls: WeakKeyDictionary[object, Link] = field(default_factory=WeakKeyDictionary)
    choice: _Choice | None = None  # only at a top level, where it must outlast the cell that made it


_choice: ContextVar[_Choice | None] = ContextVar("timeslip_choice", default=None)
_running: ContextVar[RunContext | None] = ContextVar("timeslip_running", default=None)
_fresh_start: ContextVar[int] = ContextVar("timeslip_fresh_start", default=0)
_fresh_starts = itertools.count(1)
_called: WeakSet[object] = WeakSet()
_warned: WeakSet[object] = WeakSet()


def set_run_context(context: RunContext) -> None:
    """Give every call, of any agent, this parent until one of them ends or the calling function does.

    An empty `RunContext()` starts afresh.
    """
    if not isinstance(context, RunContext):
        raise InvalidInput(f"set_run_context takes RunContext(parent_id=...), not {context!r:.40}")
    frame = _calling_frame()
    if context.parent_id is None:
        _fresh_start.set(next(_fresh_starts))
    for top_level in _top_levels():
        top_level.choice = None
    choice, scope = _Choice(context, frame, threading.current_thread()), _scope()
    _choice.set(choice)
    if _is_top_level(frame):
        scope.choice = choice


def get_run_context() -> RunContext | None:
    """In a tool, the current run and its parent. Elsewhere, what `set_run_context` chose, while that holds."""
    if choice := _pending():
        return choice.context
    return _running.get()


def is_in_a_tool_of(run_id: str | None) -> bool:
    return (running := _running.get()) is not None and running.run_id == run_id


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _worker() -> _Worker:
    if in_event_loop() and (task := asyncio.current_task()):
        return task
    return threading.current_thread()


def _calling_frame() -> FrameType:
    """The code that called us. A comprehension counts as part of the code that it is written in."""
    frame = sys._getframe()
    while frame.f_back:
        code = frame.f_code
        is_inline = code.co_name in _COMPREHENSIONS and code in frame.f_back.f_code.co_consts
        if not is_inline and frame.f_globals.get("__name__") not in _OUR_MODULES:
            break
        frame = frame.f_back
    return frame


def _is_top_level(frame: FrameType) -> bool:
    return not frame.f_code.co_flags & CO_OPTIMIZED


def _may_be_a_pool(frame: FrameType) -> bool:
    """A pool that is handed `agent.run_sync` calls it for everyone from one loop, whose code never names it."""
    if _is_top_level(frame):
        return False
    if frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:  # such as `sched`
        return True
    if threading.current_thread() is threading.main_thread():
        return False
    return not in_event_loop() and _SYNC_METHODS.isdisjoint(frame.f_code.co_names)


def _scope() -> _Scope:
    frame = _calling_frame()
    if _may_be_a_pool(frame):
        return _Scope()
    scope: _Scope = frame.f_locals.setdefault(_VARIABLE, _Scope())
    if scope.fresh_start < _fresh_start.get():  # even if a function that it called asked for it
        scope.fresh_start = _fresh_start.get()
        for agent in list(scope.calls):
            scope.calls[agent] = Link()
    return scope


def _top_levels() -> Iterator[_Scope]:
    """The top levels of the code now running, where this thread chose a parent. A tool sees none."""
    if _running.get():
        return
    for frame, _ in traceback.walk_stack(sys._getframe()):
        scope = frame.f_globals.get(_VARIABLE)
        if scope and scope.choice and scope.choice.thread is threading.current_thread():
            yield scope


def _pending() -> _Choice | None:
    choice = _choice.get()
    if choice is None or choice.lapsed:
        choice = next((scope.choice for scope in _top_levels()), None)
    if choice and (choice.heirs is None or _worker() in choice.heirs):
        return choice
    return None


def _unused_choice() -> _Choice | None:
    """A choice that lapsed before any run used it. Its function may have failed, or have chosen for its caller."""
    choice = _choice.get()
    if choice and choice.lapsed and choice.heirs is None and not _is_top_level(choice.frame):
        return choice
    return None


def _latest(agent: object) -> Link | None:
    if choice := _pending():
        return Link(end=choice.context.parent_id)
    if choice := _unused_choice():  # whoever it was meant for, the last run was not
        return None if choice.context.parent_id else Link()
    return _scope().calls.get(agent)


def implicit_parent(agent: object) -> str | None:
    if latest := _latest(agent):
        return next((link.end for link in latest.chain() if link.end is not None), None)
    if _unused_choice() or (agent in _called and not _running.get()):
        _warn_once(agent)
    return None


def _warn_once(agent: object) -> None:
    if agent in _warned:
        return
    _warned.add(agent)
    frame = _calling_frame()
    warnings.warn_explicit(
        "this call follows no earlier run: an agent's last run, or a parent from set_run_context, lasts only within "
        "one call of a function. Pass timeline= to keep a conversation, or parent_id=None to start a new one",
        TimeslipWarning,
        frame.f_code.co_filename,
        frame.f_lineno,
    )


def leave(agent: object) -> str | None:
    """Tell the agent's unfinished runs to start no more tools. Returns how far the latest has got."""
    reached = []
    for link in _scope().calls.get(agent, Link()).chain():
        if link.reached:
            link.rewound = True
            reached.append(link.reached())
    if reached:
        return reached[0]
    return implicit_parent(agent)


def link(agent: object) -> Link:
    """Note a call, which the agent's next may follow."""
    made = Link(_latest(agent))
    _scope().calls[agent] = made
    _called.add(agent)
    choice, worker = _pending(), _worker()
    if choice and choice.thread is threading.current_thread():
        made.on_end = lambda: choice.spend(worker)
    else:
        _choice.set(None)  # it is over, or this thread has only a copy, and must leave it to the chooser's other work
    return made


def enter_tool(context: RunContext) -> None:
    """In a tool's own task. An agent that the tool calls starts afresh, and is not drawn into the caller's branch."""
    _running.set(context)
    _choice.set(None)
