"""The public face of one conversation."""

import copy
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from itertools import islice
from typing import Any

from timeslip.archive import search
from timeslip.archive.search import Page, Passage, RowValue, Search
from timeslip.core.entries import Entry, RunEnd, Setup
from timeslip.core.message import Format, Json
from timeslip.core.tokens import parse_budget
from timeslip.errors import InvalidInput
from timeslip.formats import accept, protocol
from timeslip.formats.render import Rendering
from timeslip.formats.wire import plain_json
from timeslip.reports import steps
from timeslip.reports.spend import Spend, spent
from timeslip.reports.steps import RecordedRun
from timeslip.timeline import rewinding, runs
from timeslip.timeline.files import Restore, root_id
from timeslip.timeline.head import Head
from timeslip.timeline.rewinding import Rewound


class Keep(Enum):
    """The default of an option for which `None` has a meaning of its own."""

    KEEP = "unchanged"


KEEP = Keep.KEEP


class Timeline:
    """The path from a conversation's root to one entry, its head. Get one from a `Store`; threads may share it.

    Wherever a method takes an entry's id, a run's id or a message's number will do. Every write is all or nothing,
    and on disk when it returns. A write may raise `BudgetTooSmall` if what must stay in view cannot fit, or
    `HeadMoved` if the timeline is named and another writer was quicker. Once the conversation is deleted, by anyone,
    every read and write raises `NotFound`.
    """

    def __init__(self, head: Head) -> None:
        self._head = head

    def __repr__(self) -> str:
        view = self._head.view
        return f"<Timeline {self._head.name or self.head}: {view.number} messages, {view.tokens} tokens>"

    @property
    def head(self) -> str:
        """The id of the last entry."""
        return self._head.entry.id

    @property
    def tokens(self) -> int:
        """The size of `request()`, estimated on the safe side."""
        return self._head.fresh().tokens

    @property
    def table(self) -> dict[str, Any]:
        """A copy of the table of current values."""
        return copy.deepcopy(self._head.fresh().table)

    @property
    def last_run(self) -> RecordedRun | None:
        """How its latest run ended, and any calls that wait. None if it has no message."""
        self._head.fresh()
        return steps.last_run(self._head)

    def spend(self) -> Spend:
        """What was billed for the whole conversation, over all of its branches."""
        self._head.fresh()
        return spent(self._head.forest, [self._head.entry.conversation])

    def append(self, message: Any, *, pin: bool = False) -> str:
        """Add a message in the timeline's format, as a dict or an SDK object, and return its id.

        Older rounds move to the archive if it needs the room. `pin` keeps it in view, whole, for good.
        Raises `InvalidInput` for a malformed message, or for a tool result that answers no open call.
        """
        head = self._idle_head
        if head.name and (paused := runs.pause_at(head)):
            raise InvalidInput(f"the run {paused.id} is paused on {head.name!r}: give its agent decisions, or a prompt")
        return head.append(accept(message, head.view.setup.format), pin=pin).id

    def context(self, *, format: Format | None = None) -> list[Json]:
        """The messages that the model should see now. A conversion warns of anything that it had to drop."""
        rendering = Rendering(self._head.fresh(), format)
        messages = rendering.messages
        rendering.report()
        return messages

    def request(self, *, format: Format | None = None) -> Json:
        """`context()` with the system text and tools, as arguments for the provider's SDK. Add the model's name."""
        rendering = Rendering(self._head.fresh(), format)
        request = rendering.request()
        rendering.report()
        return request

    def history(self) -> Iterator[Json]:
        """Every message on the timeline, in view or not, exactly as it went in."""
        tree, last = self._head.forest.tree, self._head.entry
        tree.revision(last.segment)  # raises `NotFound` now, if it has been deleted
        return (entry.said.message.raw for entry in tree.walk(last, kinds=["message"]))

    def fold(self, *, after: str | int, note: str, through: str | int | None = None) -> str:
        """Go back to the view at `after`, with `note` in place of what followed. That text stays recallable.

        With `through`, the span ends there, or with its round, and what follows stays in view. Returns the fold's id.
        Raises `InvalidInput` if the note is empty, or not clearly shorter than what it replaces.
        """
        head = self._idle_head
        with head.writing():
            start, end = head.locate(after), None
            if through is not None:
                end = head.locate(through)
            return head.fold(head.span(start, end), note).id

    def rewind(self, to: str | int | None, *, note: str | None = None, restore_files: bool = False) -> Rewound:
        """Move the head to another entry of this conversation, bringing nothing but `note`. The old branch stays.

        `restore_files` puts the workspace back too, as `Store.restore` does. `to=None` is the conversation's start.
        """
        head = self._head
        if to is None:
            to = root_id(head.forest, head.entry)
        target = head.locate(to) if isinstance(to, int) else head.forest.tree.get(to)
        restore = Restore(head.forest, target) if restore_files else None
        return rewinding.rewind(head, target, note, restore)

    def pin(self, id: str | int) -> None:
        """Keep a message in view, whole, from now on. If it has left, it comes back."""
        with self._idle_head.writing():
            self._head.pin(self._message(id))

    def update_table(self, rows: Mapping[str, Any]) -> None:
        """Set rows to JSON values; `None` deletes a row. Raises `InvalidInput` past the table's cap."""
        self._idle_head.update_table(rows, announce=True)

    def configure(
        self,
        *,
        budget: int | str | Keep | None = KEEP,
        system_prompt: str | list[Json] | Keep | None = KEEP,
        tools: Sequence[Json] | Keep | None = KEEP,
        format: Format | Keep = KEEP,
    ) -> None:
        """Change the setup from here on. Earlier requests stay as they were."""
        with self._idle_head.writing():
            self._head.configure(amended(self._head.view.setup, budget, system_prompt, tools, format))

    def recall(
        self, query: str, *, limit: int = 10, before: int | None = None, after: int | None = None
    ) -> list[Passage]:
        """The passages of this timeline that best match `query`, whether in view or archived.

        Double quotes ask for an exact phrase. `before` and `after` are message numbers, and leave those messages out.
        """
        if not isinstance(limit, int) or limit < 0:
            raise InvalidInput(f"limit is a number of passages, not {limit!r}")
        tree, entry = self._head.forest.tree, self._head.entry
        try:
            found = Search(self._head.forest, entry, query, before=before, after=after)
            return list(islice(found, min(limit, sys.maxsize)))
        finally:
            tree.revision(entry.segment)  # raises after a deletion in mid-search, which empties the index under it

    def table_history(self, row: str) -> list[RowValue]:
        """Every value that a row has had on this timeline, oldest first."""
        return search.row_history(self._head.forest, self._head.entry, row)

    def read(self, id: str | int, *, page: int = 1) -> Page:
        """One page of a message's text, of at most a quarter of the budget. The pages join to the original."""
        view = self._head.fresh()
        return search.read(self._message(id), page, view)

    @property
    def _idle_head(self) -> Head:
        runs.require_idle(self._head)
        return self._head

    def _message(self, id: str | int) -> Entry:
        """A run stands for its last message."""
        entry = self._head.locate(id)
        if isinstance(entry.body, RunEnd) and entry.number:
            return self._head.locate(entry.number)
        return entry


def amended(
    setup: Setup,
    budget: int | str | Keep | None = KEEP,
    system: str | list[Json] | Keep | None = KEEP,
    tools: Sequence[Json] | Keep | None = KEEP,
    format: Format | Keep = KEEP,
) -> Setup:
    """`setup` with a caller's options, checked."""
    if format is not KEEP and format != setup.format:
        old, new = protocol(setup.format).messages, protocol(format).messages
        specs = []
        if tools is KEEP:
            specs = [old.read_tool(tool) for tool in setup.tools]
        if None in specs:
            raise InvalidInput(f"a tool in the setup has no form in the {format} format: give tools= as well")
        tool_list = [new.write_tool(spec) for spec in specs if spec]
        setup = replace(setup, format=format, system=setup.system_text or None, opening=[], tools=tool_list)
    if budget is not KEEP:
        setup = replace(setup, budget=parse_budget(budget))
    if system is not KEEP:
        blocks = isinstance(system, list) and all(
            isinstance(b, dict) and isinstance(b.get("text"), str) for b in system
        )
        if not (system is None or isinstance(system, str) or blocks):
            raise InvalidInput(f"system_prompt is a string or a list of text blocks, not {system!r:.40}")
        setup = replace(setup, system=plain_json(system, "system_prompt"), opening=[])
    if tools is not KEEP:
        definitions = plain_json(tools or [], "tools")
        if not isinstance(definitions, list) or not all(isinstance(tool, dict) for tool in definitions):
            raise InvalidInput("tools is a list of the provider's tool definitions")
        for tool in definitions:
            protocol(setup.format).messages.read_tool(tool)
        if definitions not in (setup.tools, setup.own_tools):
            setup = replace(setup, tools=definitions, memory=None)
    return setup
