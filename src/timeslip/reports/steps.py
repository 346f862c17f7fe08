"""A recorded run, step by step: what was sent, what came back, and what its calls returned."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import zip_longest
from typing import Literal, NamedTuple

from timeslip.core.entries import Decision, Entry, RunEnd, Said, Setup, Stop
from timeslip.core.message import Call, Json, Reply, Result, Usage, text_of
from timeslip.formats.render import Rendering
from timeslip.formats.wire import arguments_object
from timeslip.formats.writer import sendable_name
from timeslip.policy import clients, ledger
from timeslip.timeline import runs
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head


@lru_cache(maxsize=2048)  # a new call is compared with every one in view
def signature(call: Call) -> str:
    """The same for two calls that differ only in their ids, or in how their arguments are laid out."""
    return f"{sendable_name(call.name)} {json.dumps(arguments_object(call.arguments), sort_keys=True)}"


@dataclass(frozen=True)
class Step:
    """One request to the model, its reply, and the results of that reply's calls."""

    number: int  # in its run, from 1
    entry_id: str  # of its last message, so that whatever follows it has the results
    reply: Reply
    text: str
    calls: list[Call]
    usage: Usage | None
    time: float  # of the reply, in seconds since the epoch
    seconds: float | None  # that the request took
    _reply: Entry = field(repr=False, compare=False)
    _results: list[Result | None] = field(repr=False, compare=False)
    _forest: Forest = field(repr=False, compare=False)

    @property
    def results(self) -> list[str | None]:
        """The text of each call's result, or None if it had none."""
        return [text_of(result.parts) if result else None for result in self._results]

    @property
    def request(self) -> Json:
        """As it was sent, in arguments for the provider's SDK. An import's has only what its log held."""
        reply = self._forest.tree.get(self._reply.id)
        if reply.trace:
            return Rendering(self._forest.seen(reply)).request()
        return Rendering(self._forest.point(before(self._forest, self)).view).request()


def before(forest: Forest, step: Step) -> Entry:
    """Where a branch that takes this step again begins."""
    return forest.tree.get(str(step._reply.parent))


def results_of(step: Step) -> list[tuple[Call, Result | None]]:
    return list(zip(step.calls, step._results, strict=True))


class Action(NamedTuple):
    """What a reply does that reaches the user's world. Every comparison of runs is a comparison of these."""

    calls: list[str]  # the signatures of its calls to the user's tools, sorted
    answer: str  # empty if it made calls, since the words beside a call make no difference


def action(calls: Sequence[Call], text: str, setup: Setup) -> Action | None:
    """None for a reply that only folds, recalls or writes the table, which are just ways to get to an action."""
    if not calls:
        return Action([], text.strip())
    if theirs := [signature(call) for call in calls if not setup.our_tool(call.name)]:
        return Action(sorted(theirs), "")
    return None


def action_of(step: Step) -> Action | None:
    return action(step.calls, step.text, step._forest.setup_at(step._reply))


def first_difference(
    old: Iterable[tuple[int, object]], new: Iterable[tuple[int, object]]
) -> tuple[int | None, int | None]:
    """Given each side's numbered actions, return the numbers at which they part. None for a side that has ended."""
    acting_old = (numbered for numbered in old if numbered[1] is not None)
    acting_new = (numbered for numbered in new if numbered[1] is not None)
    for (old_number, was), (new_number, now) in zip_longest(acting_old, acting_new, fillvalue=(None, None)):
        if was != now:
            return old_number, new_number
    return None, None


def is_a_prompt(entry: Entry) -> bool:
    return isinstance(entry.body, Said) and entry.speaker == "user" and clients.is_typed(entry.body.message)


def steps_to(forest: Forest, end: Entry) -> list[Step]:
    """Those since the prompt that `end` follows, through any pause or failure, and any requests of a client's.

    A log may end with a prompt that had no reply, which is passed over.
    """
    entries, entry = [], end
    may_begin = isinstance(end.body, RunEnd)
    while entry.parent and not (may_begin and is_a_prompt(entry)):
        entries.append(entry)
        may_begin = may_begin or entry.speaker == "assistant"
        entry = forest.tree.get(entry.parent)
    return steps_in(forest, reversed(entries))


def steps_in(forest: Forest, entries: Iterable[Entry]) -> list[Step]:
    rounds: dict[int, list[Entry]] = {}
    for entry in entries:
        if isinstance(said := entry.body, Said) and (said.round in rounds or entry.speaker == "assistant"):
            rounds.setdefault(said.round, []).append(entry)
    return [_step(forest, number, round) for number, round in enumerate(rounds.values(), 1)]


def _step(forest: Forest, number: int, round: list[Entry]) -> Step:
    first, last = round[0], round[-1]
    reply = [one.said.message for one in round if one.speaker == "assistant" or one.said.message.is_hosted_output]
    exchanges = ledger.exchanges(round)
    usage = seconds = None
    if first.trace:
        usage, seconds = first.trace.usage, first.trace.seconds
    return Step(
        number,
        last.id,
        Reply([message.raw for message in reply], usage),
        "".join(message.speech for message in reply),
        [one.call for one in exchanges],
        usage,
        first.time,
        seconds,
        first,
        [one.result for one in exchanges],
        forest,
    )


@dataclass(frozen=True)
class RecordedRun:
    """A run as the store has it. One that is "unfinished" is still going, or its process died."""

    run_id: str  # of an unfinished one, the id of its latest entry
    stop: Stop | Literal["unfinished"]
    error: str | None
    pending: list[Call]  # the calls that wait for a decision, even if it failed or died before it could pause
    _read_steps: Callable[[], list[Step]] = field(default=list, repr=False, compare=False)

    @cached_property
    def steps(self) -> list[Step]:
        """Those since its prompt, so with any that came before a pause or a failure."""
        return self._read_steps()


def last_run(head: Head) -> RecordedRun | None:
    """None if the timeline has no message."""
    if not head.entry.number:
        return None
    end, pending = head.forest.tree.latest(head.entry, "run"), runs.pending(head)
    if end is None or any(isinstance(entry.body, Said | Decision) for entry in head.since(end)):
        read = partial(steps_to, head.forest, head.entry)
        if head.view.ends_with_reply and not head.view.tail.open:  # as a log does, which has no entry for a run's end
            return RecordedRun(head.entry.id, "answer", None, [], read)
        return RecordedRun(head.entry.id, "unfinished", None, pending, read)
    ending = end.body_as(RunEnd)
    return RecordedRun(end.id, ending.stop, ending.error, pending, partial(steps_to, head.forest, end))
