"""Which of a timeline's messages the model sees, and how."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from timeslip.core import wording
from timeslip.core.entries import CallKey, Said, Setup, Trace
from timeslip.core.excerpts import Excerpt
from timeslip.core.items import QUOTING, Inserted, Item, Kind, Shown, calls_in, insert, priced, role, show, size
from timeslip.core.message import Message, Text, is_built_in
from timeslip.core.tokens import PER_MESSAGE, Counter, Meter
from timeslip.core.tool_costs import deferred_tokens, loaded_tokens, preamble_tokens

Verb = Literal["Changed", "Read", "Ran", "Called", "Failed", "Refused", "Running"]


class LedgerLine(NamedTuple):
    number: int  # the message that has the change, or the text that was read
    verb: Verb
    subject: str  # a path or, for a call that has none, the call


Ledger = tuple[LedgerLine, ...]  # oldest first


# The version of rendering. In 1, which past requests still need, a bare "Continue." follows all inserted text.
VOICE = 2
_RELEASE = re.compile(r"-(latest|20\d\d-?\d\d-?\d\d)$")


@dataclass(frozen=True)
class Tail:
    """The timeline's latest round, in view or not, as far as the next message needs to know it."""

    round: int = 0
    open: tuple[tuple[CallKey, str], ...] = ()  # calls that await a result, with their ids, in the order of their keys
    last: str = ""  # "text" or "other" after a piece of a reply that more pieces may follow

    def admit(self, message: Message, number: int) -> Said:
        """Find the message's round, and pair each of its results with the nearest open call."""
        if message.role == "tool":
            answers = self._pair(message)
            if any(answers):
                return Said(message, self.round, answers)
            return Said(message, number, answers, look=None)
        if self._goes_on_with(message):
            return Said(message, self.round)
        return Said(message, number)

    def _pair(self, message: Message) -> tuple[CallKey | None, ...]:
        waiting: dict[str, list[CallKey]] = {result.call_id: [] for result in message.results}
        for key, id in reversed(self.open):
            if id in waiting:
                waiting[id].append(key)
        answers: list[CallKey | None] = []
        for result in message.results:
            keys = waiting[result.call_id]
            answers.append(keys.pop() if keys else None)
        return tuple(answers)

    def _goes_on_with(self, message: Message) -> bool:
        """Whether it is one more piece of the latest reply. Two plain texts can each stand alone."""
        if not (piece := _piece(message)):
            return False
        if message.calls and self.open:
            return True
        return bool(self.last) and (self.last, piece) != ("text", "text")

    def after(self, said: Said, number: int) -> "Tail":
        if answered := set(said.answers):
            still_open = tuple(call for call in self.open if call[0] not in answered)
            reply_goes_on = said.message.is_hosted_output
            return Tail(self.round, still_open, "other" if reply_goes_on else "")
        calls = tuple((CallKey(number, i), call.id) for i, call in enumerate(said.message.calls))
        if said.round == self.round:
            calls = self.open + calls
        return Tail(said.round, calls, _piece(said.message))


def _piece(message: Message) -> str:
    """Responses spreads a reply over several items, and Anthropic merges neighbours."""
    if message.format == "chat" or message.role != "assistant":
        return ""
    if all(isinstance(part, Text) for part in message.parts) and "id" not in message.raw:
        return "text"
    return "other"


def setup_tokens(setup: Setup, count: Counter) -> dict[str, int]:
    system = 0
    if text := setup.system_text:
        system = count(text) + PER_MESSAGE * max(1, len(setup.opening))
    tools = loaded_tokens(setup, count)
    return {
        "system text": system,
        "tool definitions": tools + preamble_tokens(setup, system + tools),
        "timeslip's words": PER_MESSAGE + count(wording.NOTHING_NEW),  # the reply's header, or a user line to open with
    }


@dataclass(frozen=True)
class View:
    """Everything that the next request is made of: the setup, and the messages and inserted texts that are shown.

    A view is immutable and pure. A message gives the next one by `push`; an edit makes a new one, and stores it, so
    that a later change of policy cannot change the past. Sizes are our estimates, which `meter` turns into the
    provider's count.
    """

    count: Counter
    setup: Setup
    setup_id: str
    overhead: int  # the estimate for the setup
    items: tuple[Item, ...] = ()
    number: int = 0  # messages on the timeline
    tail: Tail = field(default_factory=Tail)
    pins: frozenset[str] = frozenset()
    table: dict[str, Any] = field(default_factory=dict)
    ledger: Ledger = ()
    voice: int = VOICE
    brief_cache: bool = False  # its messages are marked for five minutes, though its setup asks for longer
    reminded: bool = False  # that a cut is near
    meter: Meter = field(default_factory=Meter)
    # The renderer's, which views made from this one share. Without it, a turn at 32K takes three times as long.
    memo: dict[str, Any] = field(default_factory=dict, compare=False)
    deferred: dict[str, int] = field(default_factory=dict, compare=False)  # what each such tool costs, once found

    def __post_init__(self) -> None:
        """However a message came into the view, it pays for the deferred tools that it names."""
        if self.deferred:
            object.__setattr__(self, "items", tuple(priced(item, self.deferred) for item in self.items))

    @cached_property
    def estimate(self) -> int:
        return self.overhead + size(self.items)

    @property
    def tokens(self) -> int:
        return self.meter.tokens(self.estimate)

    @property
    def fits(self) -> bool:
        return self.setup.budget is None or self.tokens <= self.setup.budget

    @property
    def fullness(self) -> float:
        """The share that messages take of what the budget leaves beside the system text and tools."""
        if self.setup.budget is None:
            return 0
        fixed = self.meter.unanchored().tokens(self.overhead)
        return (self.tokens - fixed) / max(1, self.setup.budget - fixed)

    @property
    def shown(self) -> list[Shown]:
        return [item for item in self.items if isinstance(item, Shown)]

    def inserted(self, *kinds: Kind) -> list[Inserted]:
        return [item for item in self.items if isinstance(item, Inserted) and item.kind in kinds]

    @property
    def pinned(self) -> list[Item]:
        return [item for item in self.items if item.id in self.pins]

    @property
    def archived(self) -> int:
        """The last message that a cut has taken."""
        return max((item.number for item in self.inserted("pointer")), default=0)

    @property
    def excerpts(self) -> tuple[Excerpt, ...]:
        """Those of the working set, shown or only kept in mind."""
        return next((item.excerpts for item in self.inserted("excerpts") if item.excerpts), ())

    @property
    def quoted_files(self) -> list[str]:
        return list(dict.fromkeys(excerpt.label for excerpt in self.excerpts if excerpt.is_a_file and excerpt.runs))

    @property
    def latest_round(self) -> list[Shown]:
        """As much of it as is in view."""
        found: list[Shown] = []
        for item in reversed(self.items):
            if isinstance(item, Shown):
                if item.round != self.tail.round:
                    break
                found.append(item)
        return found[::-1]

    @property
    def ends_with_reply(self) -> bool:
        latest = self.latest_round
        return bool(latest) and latest[-1].message.role == "assistant"

    @property
    def room(self) -> int | None:
        """The estimate that the budget leaves for messages that are not pinned."""
        if self.setup.budget is None:
            return None
        return self.meter.unanchored().allows(self.setup.budget) - self.overhead - size(self.pinned)

    def push(self, id: str, said: Said, trace: Trace | None) -> "View":
        """The view after one more message, whether or not it fits."""
        number, items = self.number + 1, self.items
        if said.look is not None and (at := self.end_of(said.round)) is not None:
            items = (*items[:at], show(id, number, said, trace, said.look, self.count), *items[at:])
        pins = self.pins
        if said.pinned:
            pins |= {id}
        tail, meter = self.tail.after(said, number), said.meter or self.meter
        return replace(self, items=items, number=number, tail=tail, pins=pins, meter=meter)

    def end_of(self, round: int) -> int | None:
        """The place after a round, ahead of any text inserted while that was open. None if the round has left."""
        if round > self.number:
            return len(self.items)
        for at in range(len(self.items), 0, -1):
            if self.items[at - 1].round == round:
                return at
        return None

    def saying(self, kind: Kind, words: str) -> "View":
        """Put text at the end, but ahead of a prompt that awaits its answer: the model replies to what comes last.

        The table and our own words go at the end of a tool's result, if that is where the view ends.
        """
        text = insert(kind, words, self.number, self.count)
        if kind != "note" and self.items and (round := self.items[-1].round):
            calls = calls_in([item for item in self.shown if item.round == round]).values()
            if calls and not any(map(is_built_in, calls)):
                return replace(self, items=(*self.items, replace(text, round=round)))
        at = len(self.items)
        while at and role(self.items[at - 1]) == "user":
            at -= 1
        return replace(self, items=(*self.items[:at], text, *self.items[at:]))

    def without(self, *kinds: Kind) -> "View":
        return replace(self, items=tuple(item for item in self.items if role(item) not in kinds))

    def closed(self) -> "View":
        """With a line of ours at the end, if the model is to go on and the view would end in the assistant's voice.

        After an answer there is no line, since the next word is the user's.
        """
        if not self.items or role(self.items[-1]) not in QUOTING or self.items[-1].round:
            return self
        last = next((item for item in reversed(self.items) if item.round), None)
        if last is None or (role(last) == "assistant" and not self.tail.open):
            return self
        return replace(self, items=(*self.items, insert("line", wording.NOTHING_NEW, self.number, self.count)))

    def with_round(self, messages: list[Shown]) -> "View":
        """Show a round as `messages`, in its place among the others."""
        number = messages[0].round
        items = [item for item in self.items if not (isinstance(item, Shown) and item.round == number)]
        at = 0
        while at < len(items) and (role(items[at]) == "pointer" or (items[at].round or items[at].number) < number):
            at += 1
        return replace(self, items=(*items[:at], *messages, *items[at:]))

    def settled(self, before: "View") -> "View":
        """Drop the thinking that another model wrote, or that is bound to text which has changed since `before`."""
        items = list(self.items)
        if is_another_model(before.setup.model, self.setup.model):
            items = [item.without_thinking(self.count) if isinstance(item, Shown) else item for item in items]
        for at in range(self.shared_with(before), len(items)):
            item = items[at]
            if isinstance(item, Shown) and item.has_bound_thinking:
                items[at] = item.changed(self.count, thinking=False)
        return replace(self, items=tuple(items))

    def shared_with(self, other: "View") -> int:
        """How many items the two begin with in common, under the same system text and tools."""
        if self.setup is not other.setup and _prefix(self.setup) != _prefix(other.setup):
            return 0
        if self.voice != other.voice and not len(other.items) == len(other.shown) == other.number:
            return 0
        for at, (mine, theirs) in enumerate(zip(self.items, other.items, strict=False)):
            if mine is not theirs and mine != theirs:
                return at
        return min(len(self.items), len(other.items))

    def with_setup(self, setup: Setup, id: str) -> "View":
        meter = Meter()
        if (setup.format, setup.model) == (self.setup.format, self.setup.model):
            meter = self.meter.unanchored()
        overhead = sum(setup_tokens(setup, self.count).values())
        deferred = deferred_tokens(setup, self.count)
        items = tuple(priced(item, deferred) for item in self.items)
        return replace(self, setup=setup, setup_id=id, overhead=overhead, meter=meter, items=items, deferred=deferred)


def is_another_model(old: str | None, new: str | None) -> bool:
    """A model is the same one under its provider's prefix, or with the date of its release."""
    if not old or not new or old == new:
        return False
    old, new = _RELEASE.sub("", old), _RELEASE.sub("", new)
    return old not in (new, new.partition("/")[2]) and new != old.partition("/")[2]


def _prefix(setup: Setup) -> object:
    """What a signature covers of the setup. Cache marks, outer spaces and the order of tools are not part of it."""
    tools = (json.dumps({**tool, "cache_control": None}, sort_keys=True) for tool in setup.tools)
    return setup.format, setup.system_text.strip(), sorted(tools)


def empty_view(setup: Setup, id: str, count: Counter) -> View:
    return View(count, setup, id, 0).with_setup(setup, id)
