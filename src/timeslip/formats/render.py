"""A view as one provider's request."""

import copy
import hashlib
import json
import marshal
import warnings
from functools import cached_property

from timeslip.core.items import Item, rounds
from timeslip.core.message import Format, Json
from timeslip.core.view import View
from timeslip.errors import TimeslipWarning
from timeslip.formats import protocol
from timeslip.formats.anthropic import messages as anthropic
from timeslip.formats.wire import for_sending
from timeslip.formats.writer import Writer

_compact = json.JSONEncoder(separators=(",", ":")).encode


class Rendering:
    """One view, written out for one provider, with the digest by which a trace knows that request again.

    It is part of the stored format: a past request is rebuilt by rendering its view again, with the quirks of that
    view's voice. `messages` and `request()` are fresh copies, and `report` warns of what a conversion left out.
    """

    def __init__(self, view: View, format: Format | None = None) -> None:
        self._setup = view.setup
        self._format = format or view.setup.format
        self._voice = view.voice
        self._brief_cache = view.brief_cache and view.setup.sets_marks
        self.writer = Writer(self._format, view.setup, view.voice)
        self._out: list[Json] = []
        self._nested: dict[int, bytes] = {}  # by place: the messages that a shallow copy would not protect
        self._hash = hashlib.sha256()  # of the messages so far
        self._items: tuple[Item, ...] = ()  # what has been rendered

        # Most views extend the one before, so go on from there. The last round is left out, since it may yet grow.
        if (earlier := view.memo.get(self._format)) and earlier._leads_to(view):
            self._go_on_from(earlier)
        *settled, latest = rounds(view.items[len(self._items) :]) or [[]]
        if settled:
            for group in settled:
                self._add(group)
            self._items = view.items[: -len(latest)]
            view.memo[self._format] = kept = copy.copy(self)
            self._go_on_from(kept)
        if latest:
            self._add(latest)

    def _leads_to(self, view: View) -> bool:
        done = len(self._items)
        if self._setup is not view.setup or self._voice != view.voice:
            return False
        if len(view.items) <= done or view.items[:done] != self._items:
            return False
        return view.items[done].round is None or view.items[done].round != self._items[-1].round

    def _go_on_from(self, earlier: "Rendering") -> None:
        self._items = earlier._items
        self.writer = earlier.writer.copy()
        self._out = earlier._out.copy()
        self._nested = earlier._nested.copy()
        self._hash = earlier._hash.copy()

    def _add(self, group: list[Item]) -> None:
        start = len(self._out)
        added = self.writer.write(group, first=not start)
        self._out += added
        self._hash.update("".join(map(_compact, added)).encode())
        for at, message in enumerate(added, start):
            if any(isinstance(value, list | dict) for value in message.values()):
                self._nested[at] = marshal.dumps(message, 2)  # loading it is the quickest deep copy of plain data

    def _fresh(self) -> list[Json]:
        messages = list(map(dict.copy, self._out))
        for at, frozen in self._nested.items():
            messages[at] = marshal.loads(frozen)
        return messages

    @property
    def messages(self) -> list[Json]:
        if self.writer.opening:
            self.writer.dropped.add("opening system messages, which only request() can hold")
        return self._fresh()

    def request(self, *, only_to_read: bool = False) -> Json:
        messages = self._out if only_to_read else self._fresh()
        request = self.writer.request(*self._preamble, self._setup_messages + messages)
        if self._brief_cache and self._format == "anthropic":
            return anthropic.with_brief_marks(request)
        return request

    @property
    def _setup_messages(self) -> list[Json]:
        messages: list[Json] = for_sending(self._setup.opening) if self._format == self._setup.format else []
        return messages

    @property
    def digest(self) -> str:
        """Identifies the request. The messages come first, so that a longer request only adds to the hash."""
        whole = self._hash.copy()
        whole.update(_compact([*self._preamble, *self._setup_messages]).encode())
        return whole.hexdigest()[:16]

    @cached_property
    def _preamble(self) -> tuple[str | list[Json] | None, list[Json]]:
        setup = self._setup
        system, tools = setup.system, setup.tools
        if self._format != setup.format:
            system = setup.system_text
            specs = [protocol(setup.format).messages.read_tool(tool) for tool in tools]
            lost = [tool for tool, spec in zip(tools, specs, strict=True) if not spec]
            self.writer.dropped.update(f"tool {tool.get('type')}" for tool in lost)
            tools = [protocol(self._format).messages.write_tool(spec) for spec in specs if spec]
        if self.writer.opening:
            blocks = system if isinstance(system, list) else [{"type": "text", "text": system or ""}]
            system = blocks + [{"type": "text", "text": text} for text in self.writer.opening]
        return for_sending(system), for_sending(tools)

    def report(self) -> None:
        if dropped := ", ".join(sorted(self.writer.dropped)):
            warnings.warn(f"converting to {self._format} dropped: {dropped}", TimeslipWarning, stacklevel=3)
