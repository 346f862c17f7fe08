"""Running a recorded run again. Its calls are answered from the record, so that no tool runs twice."""

from collections import Counter, defaultdict
from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import CallKey, Entry, Rerun, Setup
from timeslip.core.message import Media, Result, ToolSpec, text_of
from timeslip.errors import InvalidInput, NotFound
from timeslip.formats import protocol
from timeslip.formats.writer import sendable_name
from timeslip.policy import ledger
from timeslip.reports import steps
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.turn import specs
from timeslip.turn.tools import Outcome

# The user's own MCP servers. The provider would call them itself, where no record can answer in their place.
_CALLED_BY_THE_PROVIDER = ("mcp", "mcp_toolset")


class Recording:
    """What the calls of an earlier run returned, from the step at which it is run again.

    It is read from the timeline, so it still holds when another process goes on after a pause. It ends at a new prompt.
    """

    def __init__(self, head: Head, start: Entry, rerun: Rerun) -> None:
        self._head = head
        self._start = start
        if not (found := head.forest.tree.many([rerun.source])):
            raise NotFound(f"this is a re-run of {rerun.source}, which has been deleted: give a prompt to go on here")
        self.source = found[rerun.source]
        self._old = steps.steps_to(head.forest, self.source)[rerun.step - 1 :]
        self._results: dict[str, list[Result | None]] = defaultdict(list)
        for step in self._old:
            for call, result in steps.results_of(step):
                self._results[steps.signature(call)].append(result)
        self._first_step = rerun.step

    @classmethod
    def at(cls, head: Head) -> "Recording | None":
        users = (head.locate(item.id) for item in reversed(head.view.shown) if item.message.role == "user")
        since = next((entry.depth for entry in users if steps.is_a_prompt(entry)), 0)
        start = head.forest.tree.latest(head.entry, "rerun", since=since)
        if start is None or any(map(steps.is_a_prompt, head.since(start, "message"))):
            return None
        return cls(head, start, start.body_as(Rerun))

    def answers(self) -> dict[CallKey, Outcome]:
        """For each open call that has a recorded result. The second of two alike gets the second result."""
        head, made, found = self._head, Counter[str](), {}
        for key, call, answered, _ in ledger.exchanges(head.since(self._start, "message")):
            signature = steps.signature(call)
            later = self._results[signature][made[signature] :]
            made[signature] += 1
            if not answered and later and later[0] and not head.view.setup.our_tool(call.name):
                found[key] = _outcome(later[0])
        return found

    def first_difference(self) -> int | None:
        """Return the number of the first new step that is not what the old run did there."""
        old = map(steps.action_of, self._old)
        new = map(steps.action_of, steps.steps_in(self._head.forest, self._head.since(self._start)))
        _, number = steps.first_difference(enumerate(old), enumerate(new, self._first_step))
        return number


def _outcome(result: Result) -> Outcome:
    _, text = wording.without_repeat(text_of(result.parts))  # the loop says so again, with this branch's numbers
    media = tuple(replace(part, raw=None) for part in result.parts if isinstance(part, Media) and part.url)
    return Outcome(text, result.error, media=media)


def starting_point(forest: Forest, source: Entry, step: int) -> Entry:
    """Raises `InvalidInput` if the run has no such step. One that failed before any reply still has its first."""
    recorded = steps.steps_to(forest, source)
    if step <= len(recorded):
        return steps.before(forest, recorded[step - 1])
    if step == 1 and source.number:
        return source
    raise InvalidInput(f"there is no step {step} to run again: that run has {len(recorded)}")


def with_recorded_tools(setup: Setup, forest: Forest, source: Entry) -> Setup:
    """For an agent with no tools of its own. A log may not define its tools, so their calls stand for them."""
    old = forest.setup_at(source)
    read, write = protocol(old.format).messages.read_tool, protocol(setup.format).messages.write_tool
    known = {spec.name: spec for spec in map(read, old.own_tools) if spec}
    tools = [tool for tool in old.own_tools if tool.get("type") not in _CALLED_BY_THE_PROVIDER]
    if old.format != setup.format:
        tools = list(map(write, known.values()))
    if not tools:
        made = ledger.exchanges(forest.tree.walk(source, kinds=["message"]))
        names = dict.fromkeys(sendable_name(one.call.name) for one in made)
        unknown = {"type": "object", "properties": {}, "additionalProperties": True}
        tools = [write(ToolSpec(name, "", unknown)) for name in names if not old.our_tool(name)]
    borrowed = replace(setup, tools=tools, memory=None)
    if setup.memory is None:
        return borrowed
    if old.memory is None:  # its own tools may have our names
        return specs.offer(borrowed, "timeslip_")
    return specs.offer(borrowed, old.memory)
