"""Which of a timeline's messages the model sees, and how."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from timeslip.core import wording
from timeslip.core.entries import CallKey, Said, Setup, Trace
from timeslip.core.items import Inserted, Item, Shown, role, show
from timeslip.core.message import Message, Text, Thinking
from timeslip.core.tokens import PER_MESSAGE, Counter, Meter, json_tokens

_PER_TOOL = 8


@dataclass(frozen=True)
class Tail:
    """The timeline's latest round, in view or not, as far as the next message needs to know it."""

    round: int = 0
    open: tuple[tuple[CallKey, str], ...] = ()  # calls that await a result, with their ids
    last: str = ""  # "text" or "other" after a piece of a reply that more pieces may follow

    def admit(self, message: Message, number: int) -> Said:
        """Find the message's round, and pair each of its results with the nearest open call."""
        if message.role == "tool":
            waiting: dict[str, list[CallKey]] = {result.call_id: [] for result in message.results}
            for key, id in reversed(self.open):
                if id in waiting:
                    waiting[id].append(key)
            answers = [keys.pop() if (keys := waiting[result.call_id]) else None for result in message.results]
            if any(answers):
                return Said(message, self.round, tuple(answers))
            return Said(message, number, tuple(answers), look=None)
        piece = _piece(message)
        joins = piece and ((self.last and not piece == self.last == "text") or (message.calls and self.open))
        return Said(message, self.round if joins else number)

    def after(self, said: Said, number: int) -> "Tail":
        if answered := set(said.answers):
            return Tail(self.round, tuple(call for call in self.open if call[0] not in answered))
        calls = tuple(((number, i), call.id) for i, call in enumerate(said.message.calls))
        return Tail(said.round, (self.open if said.round == self.round else ()) + calls, _piece(said.message))


def _piece(message: Message) -> str:
    """Responses spreads a reply over several items, and Anthropic merges neighbours. Plain texts can stand alone."""
    if message.format == "chat" or message.role != "assistant":
        return ""
    return "text" if all(isinstance(part, Text) for part in message.parts) and "id" not in message.raw else "other"


def setup_tokens(setup: Setup, count: Counter) -> dict[str, int]:
    text = setup.system_text
    tools = [*setup.tools, *(tool for item in setup.opening for tool in item.get("tools", ()))]
    return {
        "system text": count(text) + PER_MESSAGE * (len(setup.opening) or 1) if text else 0,
        "tool definitions": sum(json_tokens(tool, count) + _PER_TOOL for tool in tools),
        "framing": PER_MESSAGE + count(wording.GO_ON),  # the reply's header, or a user line to open with
    }


@dataclass(frozen=True)
class View:
    count: Counter
    setup: Setup
    setup_id: str
    overhead: int  # the estimate for the setup
    items: tuple[Item, ...] = ()
    number: int = 0  # messages on the timeline
    tail: Tail = field(default_factory=Tail)
    pins: frozenset[str] = frozenset()
    table: dict[str, Any] = field(default_factory=dict)
    archived_calls: tuple[str, ...] = ()  # as the pointer lists them
    meter: Meter = field(default_factory=Meter)
    memo: dict[str, Any] = field(default_factory=dict, compare=False)  # the renderer's; views made from this share it

    @cached_property
    def estimate(self) -> int:
        return self.overhead + sum([item.tokens for item in self.items])

    @property
    def tokens(self) -> int:
        return self.meter.tokens(self.estimate)

    @property
    def fits(self) -> bool:
        return self.setup.budget is None or self.tokens <= self.setup.budget

    @property
    def shown(self) -> list[Shown]:
        return [item for item in self.items if isinstance(item, Shown)]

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
    def hides_latest_thinking(self) -> bool:
        """Whether the model is to go on from calls whose thinking an edit has made invalid."""
        last = next((item for item in reversed(self.items) if role(item) in ("user", "assistant")), None)
        return isinstance(last, Shown) and bool(last.message.calls) and not last.look.thinking

    @property
    def room(self) -> int | None:
        """The estimate that the budget leaves for messages that are not pinned."""
        if self.setup.budget is None:
            return None
        pinned = sum(item.tokens for item in self.shown if item.id in self.pins)
        return self.meter.unanchored().allows(self.setup.budget) - self.overhead - pinned

    def push(self, id: str, said: Said, trace: Trace | None) -> "View":
        """The view after one more message, whether or not it fits."""
        number, items, added = self.number + 1, self.items, 0
        if said.look is not None:
            item = show(id, number, said, trace, said.look, self.count)
            if said.round == number:
                items, added = items + (item,), item.tokens  # noqa: RUF005  (unpacking would copy them twice)
            elif end := next((i for i in range(len(items), 0, -1) if items[i - 1].round == said.round), 0):
                # Ahead of any text inserted while the round was open.
                items, added = items[:end] + (item, *items[end:]), item.tokens  # noqa: RUF005
        pushed = replace(
            self,
            items=items,
            number=number,
            tail=self.tail.after(said, number),
            pins=self.pins | {id} if said.pinned else self.pins,
            meter=said.meter or self.meter,
        )
        vars(pushed)["estimate"] = self.estimate + added  # with no budget, a fresh sum would cover the whole past
        return pushed

    def inserting(self, text: Inserted) -> "View":
        """Put text at the end, but ahead of a prompt that awaits its answer: the model replies to what comes last."""
        at = len(self.items)
        while at and role(self.items[at - 1]) == "user":
            at -= 1
        return replace(self, items=(*self.items[:at], text, *self.items[at:]))

    def with_round(self, messages: list[Shown]) -> "View":
        """Show a round as `messages`, in its place among the others."""
        number = messages[0].round
        items = [item for item in self.items if not (isinstance(item, Shown) and item.round == number)]
        later = (i for i, item in enumerate(items) if role(item) != "pointer" and (item.round or item.number) >= number)
        at = next(later, len(items))
        return replace(self, items=(*items[:at], *messages, *items[at:]))

    def settled(self, before: "View") -> "View":
        """Drop the thinking that is bound to text which has changed since `before`."""
        same = 0
        if self.setup is before.setup or _prefix(self.setup) == _prefix(before.setup):
            pairs = zip(self.items, before.items, strict=False)
            same = next((i for i, (a, b) in enumerate(pairs) if a is not b and a != b), len(before.items))
        rest = [item.changed(self.count, thinking=False) if _bound(item) else item for item in self.items[same:]]  # type: ignore[union-attr]
        return replace(self, items=(*self.items[:same], *rest))

    def with_setup(self, setup: Setup, id: str) -> "View":
        same_model = (setup.format, setup.model) == (self.setup.format, self.setup.model)
        return replace(
            self,
            setup=setup,
            setup_id=id,
            overhead=sum(setup_tokens(setup, self.count).values()),
            meter=self.meter.unanchored() if same_model else Meter(),
        )


def _prefix(setup: Setup) -> object:
    """What a signature covers of the setup. Cache marks, outer spaces and the order of tools are not part of it."""
    tools = (json.dumps({**tool, "cache_control": None}, sort_keys=True) for tool in setup.tools)
    return setup.format, setup.system_text.strip(), sorted(tools)


def _bound(item: Item) -> bool:
    return isinstance(item, Shown) and any(isinstance(part, Thinking) and part.bound for part in item.parts)


def empty_view(setup: Setup, id: str, count: Counter) -> View:
    return View(count, setup, id, 0).with_setup(setup, id)
