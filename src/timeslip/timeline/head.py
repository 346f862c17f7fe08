"""A movable end of a timeline, and every write that can be made there."""

import threading
import time as clock
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from timeslip.core import saved, wording
from timeslip.core.entries import (
    REDACTED,
    WHOLE,
    Aside,
    Body,
    CallKey,
    Cut,
    Edit,
    Entry,
    Fold,
    Insertion,
    Look,
    Pin,
    Rewind,
    RunEnd,
    Said,
    Setup,
    Snapshot,
    Trace,
    new_id,
)
from timeslip.core.items import Shown, show
from timeslip.core.message import Call, Message, Thinking
from timeslip.core.tokens import Meter
from timeslip.core.view import Tail, View, empty_view, is_another_model
from timeslip.errors import BudgetTooSmall, HeadMoved, InvalidInput, NotFound, TimeslipWarning
from timeslip.policy import edits, ledger
from timeslip.policy.cutting import fit, require_working_room
from timeslip.policy.folding import Span, check_note, fold, fold_in_place, span_after
from timeslip.policy.timing import Facts, before_request
from timeslip.timeline import files
from timeslip.timeline.forest import Forest, Point, indexing_later


class Head:
    """The end of one timeline, and the only way to add to it. `Timeline` is its public face; doors use it directly.

    Each write makes room first, so the view at every entry fits its budget, and is on disk when it returns. Writes
    inside one `writing()` are one commit. A named head moves by compare-and-swap, and any other simply branches if
    someone else has written there. Threads may share one.
    """

    def __init__(self, forest: Forest, point: Point, name: str | None = None) -> None:
        self.forest = forest
        self.point = point
        self.name = name
        self.observer: Callable[[Point], None] | None = None  # told of each entry once it is on disk
        self.forks = False  # on losing its name to another writer, keep the write as a branch, then raise
        self._lock = threading.RLock()
        self._overtaken = False  # a redaction changed the view while the model was answering it
        self._files: tuple[str, str] | None = None  # a workspace and its snapshot, in the open transaction
        self._written: list[Point] | None = None  # by the open transaction

    @classmethod
    def start(cls, forest: Forest, setup: Setup, name: str | None = None, *, id: str = "", time: float = 0) -> "Head":
        """Here and below, `id` and `time` are for an entry that began its life elsewhere."""
        id, revision = id or new_id(), forest.revision
        view = empty_view(setup, id, forest.count)
        require_working_room(view)
        taken = files.take(forest, setup.workspace, id) if setup.workspace else None
        root = Entry(id, None, 0, 0, 0, time or clock.time(), setup, saved.save(view), files=taken, tokens=view.tokens)
        with forest.database.transaction():
            root = forest.tree.add(root, None)
            if name is not None:
                forest.tree.move(name, None, root)
        return cls(forest, Point(root, view, revision), name)

    @property
    def entry(self) -> Entry:
        return self.point.entry

    @property
    def view(self) -> View:
        return self.point.view

    def fresh(self) -> View:
        """The view, loaded again if anyone has redacted the store since. Raises `NotFound` if it was deleted."""
        with self._lock:
            if self.forest.refresh(self.entry.segment) != self.point.revision:
                self.point = self.forest.point(self.forest.tree.at(self.entry.segment, self.entry.depth))
            return self.view

    @contextmanager
    def writing(self, messages: Iterable[Message] = ()) -> Iterator[None]:
        """One transaction, perhaps to append these messages. If it fails, neither the store nor this head has moved."""
        self.forest.count_ahead(messages)
        with self._lock:
            if self._written is not None:
                yield
                return
            before = self.point
            written = self._written = []
            try:
                with indexing_later(), self.forest.database.transaction():
                    self.forest.database.lock(self.entry.conversation)
                    seen = self.view
                    self._overtaken = self.fresh() is not seen and _words(seen) != _words(self.view)
                    before = self.point
                    yield
                    lost = self._move_name(before.entry)
            except BaseException:
                self.point = before
                raise
            finally:
                self._written = self._files = None
            self.forest.remember(self.point, before)
            for point in written:
                if self.observer:
                    self.observer(point)
            if lost:
                raise lost
            self.forest.backlog.catch_up_if_due()

    def _move_name(self, old: Entry) -> HeadMoved | None:
        try:
            if self.name is not None:
                self.forest.tree.move(self.name, old, self.entry)
        except HeadMoved as error:
            if not self.forks:
                raise
            self.name = None
            return error
        return None

    def edit(
        self,
        body: Edit,
        change: Callable[[View], View],
        *,
        basis: View | None = None,
        id: str = "",
        time: float = 0,
        trace: Trace | None = None,
        snapshot: str | None = None,
    ) -> Entry:
        """How all but an append change the view: lock, `change` it, make it fit, and store it. Raises `BudgetTooSmall`.

        `basis` is the earlier view that the change goes back to, if it does. A cut or a fold learns here what it saved.
        """
        with self.writing():
            before = self.view
            after = fit(change(before), basis or before)
            if isinstance(body, Cut | Fold):
                body = replace(body, saved=max(0, before.tokens - after.tokens))
            return self._store(body, after, id=id, time=time, trace=trace, snapshot=snapshot)

    def write(
        self,
        body: Said | Aside | RunEnd | Snapshot,
        asked_in: View | None = None,
        *,
        id: str = "",
        trace: Trace | None = None,
        snapshot: str | None = None,
    ) -> Entry:
        """Store an entry that leaves the view as it is. A message goes straight to the archive."""
        assert isinstance(body, Aside) == bool(asked_in)
        assert not isinstance(body, Said) or body.look is None
        return self._store(body, asked_in, id=id, trace=trace, snapshot=snapshot)

    def _store(
        self,
        body: Body,
        view: View | None,
        *,
        id: str = "",
        time: float = 0,
        trace: Trace | None = None,
        snapshot: str | None = None,
    ) -> Entry:
        """It makes no room. `view` is what follows from the entry, or what an aside was asked in."""
        with self.writing():
            parent, id = self.entry, id or new_id()
            if trace and self._overtaken:
                trace = replace(trace, digest=REDACTED)
            place = id, parent.id, parent.depth + 1, parent.number, parent.base, time or clock.time()
            entry, following = Entry(*place, body, trace=trace, total=parent.total), self.view
            if isinstance(body, Said):
                following = view or following.push(id, body, trace)
                total = parent.total + _whole_tokens(entry, body, following)
                entry = replace(entry, number=following.number, total=total)
            elif view is not None:
                entry, view = _holding(entry, view)
                if not isinstance(body, Aside):
                    entry, following = replace(entry, base=entry.depth), view
            if not snapshot and (workspace := following.setup.workspace) and self._is_a_moment(body, following):
                snapshot = self._snapshot(workspace)
            # It goes on in its parent's segment, unless the tree finds that place taken.
            entry = replace(entry, segment=parent.segment, conversation=parent.conversation)
            entry = replace(entry, tokens=following.tokens, files=snapshot)
            self.point = Point(self.forest.add(entry, parent), following, self.point.revision)
            assert self._written is not None
            self._written.append(self.point)
            return self.entry

    def _is_a_moment(self, body: Body, following: View) -> bool:
        """Whether the files are saved: at a prompt, after a round of tools, at an answer or the end of a run."""
        match body:
            case Said(message):
                return message.from_user or (message.role != "system" and not following.tail.open)
            case Setup(workspace=workspace):
                return workspace != self.view.setup.workspace
        return isinstance(body, RunEnd)

    def _snapshot(self, workspace: str) -> str:
        if not self._files or self._files[0] != workspace:
            self._files = workspace, files.take(self.forest, workspace, files.root_id(self.forest, self.entry))
        return self._files[1]

    def locate(self, reference: str | int) -> Entry:
        """An entry of this timeline, by its id or by its message number."""
        if isinstance(reference, int):
            return self.forest.tree.message(self.entry, reference)
        entry = self.forest.tree.get(reference)
        if not self.forest.tree.holds(self.entry, entry):
            raise NotFound(f"entry {reference} is not on this timeline")
        return entry

    def call(self, key: CallKey) -> Call:
        """As it was stored, since the view may have clipped it."""
        return self.locate(key.message).said.message.calls[key.place]

    def since(self, entry: Entry, *kinds: str) -> Iterator[Entry]:
        return self.forest.tree.walk(self.entry, since=entry.depth + 1, kinds=kinds)

    def round(self, number: int) -> Iterator[Entry]:
        """The stored messages of the round that message `number` opened."""
        for entry in self.forest.tree.walk(self.entry, since=self.locate(number).depth, kinds=["message"]):
            if entry.said.round == number:
                yield entry
            elif not entry.said.answers:  # a stray result does not end a round
                return

    def append(
        self,
        message: Message,
        *,
        pin: bool = False,
        trace: Trace | None = None,
        meter: Meter | None = None,
        strays: bool = False,
        thinking: bool = True,
        accepted: bool = False,
        resent: bool = False,
        id: str = "",
        time: float = 0,
    ) -> Entry:
        """Add a message, after any cut that it needs.

        With `strays`, a result with no open call is archived. Without `thinking`, the message is shown without it.
        It is `resent` if the timeline has its words already.
        """
        with self.writing([message]):
            view = self.view
            # A trace marks the start of a reply, which never continues an earlier one.
            said = (Tail() if trace else view.tail).admit(message, view.number + 1)
            if not strays and None in said.answers:
                stray = message.results[said.answers.index(None)].call_id
                raise InvalidInput(f"the result for call {stray!r} answers no open call on this timeline")
            # System messages that open a conversation are its standing instructions.
            pin = pin or (message.role == "system" and len(view.pins) == view.number)
            recalled = resent or _only_recall(said, view)
            said = replace(said, pinned=pin, meter=meter, recalled=recalled, accepted=accepted)
            if (self._overtaken or not thinking) and any(isinstance(part, Thinking) for part in message.parts):
                said = replace(said, look=Look(thinking=False))
            try:
                return self._add(said, trace, id or new_id(), time)
            except BudgetTooSmall:
                if meter is None:
                    raise
                # Better an estimate that we know to be low than a reply that was paid for and lost.
                entry = self._add(replace(said, meter=None), trace, id or new_id(), time)
                warning = f"the provider counted {meter.reported:,} tokens, and no cut can fit that in the budget"
                warnings.warn(warning, TimeslipWarning, stacklevel=2)
                return entry

    def _add(self, said: Said, trace: Trace | None, id: str, time: float) -> Entry:
        view = self.view.push(id, said, trace)
        if said.pinned:
            require_working_room(view)
        if not view.fits:
            said = self._make_room(said, id, view)
            view = self.view.push(id, said, trace)
        entry = self._store(said, view, id=id, time=time, trace=trace)
        if notice := ledger.where_withheld_files_are(view, said, lambda: self.forest.look_back(entry)):
            self.give_notice(notice)
        if said.pinned and all(item.id != id for item in self.view.items):
            self.pin(entry)  # its round had already left the view
        return entry

    def _make_room(self, said: Said, id: str, overfull: View) -> Said:
        """Write the cut that goes before a message, and return the message as that leaves it."""
        before, view = self.view, fit(overfull, overfull)
        rest = tuple(item for item in view.items if item.id != id)
        if rest != before.items:
            shorter = replace(
                before, items=rest, ledger=view.ledger, voice=view.voice, reminded=False, meter=view.meter
            )
            self._store(Cut(max(0, before.tokens - shorter.tokens)), shorter)
        look = next((item.look for item in view.shown if item.id == id), None)
        return replace(said, look=look, meter=view.meter)

    def configure(self, setup: Setup) -> None:
        """The conversation keeps its scope, and a setup that was made for another reaches neither."""
        with self.writing():
            if setup.scope != self.view.setup.scope:
                setup = replace(setup, scope=self.view.setup.scope, remembers=False)
            if setup != self.view.setup:
                id = new_id()
                view = self.view.with_setup(setup, id)
                require_working_room(view)
                self.edit(setup, lambda _: view, id=id)

    def pin(self, entry: Entry) -> None:
        """Keep a message in view, whole. Its round stays with it, and comes back if it had left."""
        if not isinstance(entry.body, Said) or (entry.body.answers and not any(entry.body.answers)):
            raise InvalidInput(f"entry {entry.id} cannot be pinned: it is not a message that a request can hold")
        with self.writing():
            view = self.view
            looks = {item.id: item.look for item in view.shown}
            messages = []
            for other in self.round(entry.body.round):
                look = looks.get(other.id, WHOLE)
                whole = Look(thinking=look.thinking, signatures=look.signatures)
                item = show(other.id, other.number, other.said, other.trace, whole, view.count)
                if other.id not in looks and is_another_model(self.forest.seen(other).setup.model, view.setup.model):
                    item = item.without_thinking(view.count)
                messages.append(item)
            pinned = replace(view, pins=view.pins | {entry.id}).with_round(messages)
            require_working_room(pinned)
            self.edit(Pin(entry.number), lambda _: pinned)

    def unpin(self, number: int) -> None:
        id = self.locate(number).id
        self.edit(Pin(number, removed=True), lambda view: edits.without_pin(view, id))

    def give_notice(self, text: str) -> None:
        self.edit(Insertion("notice"), lambda view: view.saying("notice", text))

    def prepare(self, facts: Facts) -> None:
        """Make the edits that policy wants before a request. They are worked out before the lock is taken."""
        seen = self.fresh()
        if due := before_request(seen, facts):
            with self.writing():
                if self.view is not seen:  # a redaction came in between
                    due = before_request(self.view, facts)
                for body, view in due:
                    self.edit(body, lambda _: view)  # noqa: B023 (it is called at once)

    def update_table(self, rows: Mapping[str, Any], *, announce: bool) -> None:
        with self.writing():
            write, view = edits.with_rows(self.view, rows, announce=announce)
            if write.rows:
                self.edit(write, lambda _: view)

    def span(self, after: Entry, through: Entry | None = None) -> Span:
        """What a fold from `after` would replace. If it takes any of a reply, it takes the rest of that round.

        Take it in the `writing()` that folds it, or it may hold text that has been redacted in between.
        """
        if through and through.number <= after.number:
            raise InvalidInput("there is nothing to fold: through= must be a message that comes later than after=")
        last, later = (through or self.entry).number, list(self.since(after, "message", "fold", "eviction"))
        return span_after(after, last, later, self.view.tail, lambda entry: self.forest.point(entry).view)

    def fold(self, span: Span, note: str, *, by_call: CallKey | None = None, restored: bool = False) -> Entry:
        """`restored` says that the files have just been put back as they were before the span."""
        with self.writing():
            snapshot = None
            if restored and (workspace := self.view.setup.workspace):
                self._files = None
                snapshot = self._snapshot(workspace)
            body, folded = fold(self.view, span, note, by_call=by_call, restored=restored)
            return self.edit(body, lambda _: folded, basis=span.before, snapshot=snapshot)

    def fold_in_place(self, first: int, last: int, note: str, by_call: CallKey | None = None) -> Entry:
        with self.writing():
            body, folded = fold_in_place(self.view, first, last, note, by_call)
            return self.edit(body, lambda _: folded)

    def rewind(self, to: Entry, note: str | None) -> list[Call]:
        """Move to any entry of this conversation. Returns the calls that were left behind, whose effects remain."""
        with self.writing():
            source = self.entry
            fork = self.forest.tree.fork(source, to)
            if fork is None:
                raise NotFound(f"entry {to.id} belongs to another conversation")
            left = {entry.id: entry.body for entry in self.since(fork)}
            for start in self.forest.sub_agents(source.conversation, left):  # a lead comes before its sub-agents
                for entry in self.forest.tree.walk(self.forest.tree.tip(start), since=start.depth):
                    left[entry.id] = entry.body
            calls = [call for body in left.values() if isinstance(body, Said) for call in body.message.calls]
            ours = self.view.setup.memory_tools
            self.point = self.forest.point(to)
            if note is not None:
                check_note(note, self.view)
                self.edit(Rewind(note, source.id), lambda view: view.saying("note", wording.rewind_note(note)))
            elif self.name is None and (self.view.setup.scope or "").startswith("user ") and to.id != source.id:
                # Or its scope would take the branch left for the live one.
                self.edit(self.view.setup, lambda view: view)
            return [call for call in calls if call.name not in ours]


def _words(view: View) -> object:
    return view.setup, [item.parts if isinstance(item, Shown) else item.text for item in view.items]


def _whole_tokens(entry: Entry, said: Said, view: View) -> int:
    if said.look == WHOLE and view.items and view.items[-1].id == entry.id:
        return view.items[-1].tokens  # counted already
    return show(entry.id, 0, said, entry.trace, WHOLE, view.count).tokens


def _holding(entry: Entry, view: View) -> tuple[Entry, View]:
    """The entry with the view saved in it, and the view as it will be loaded again."""
    if not isinstance(entry.body, Cut):  # which alone may fall between the pieces of one reply
        view = replace(view, tail=replace(view.tail, last=""))
    view, texts = saved.adopt(view, entry.id)
    return replace(entry, view=saved.save(view), inserted=texts), view


def _only_recall(said: Said, view: View) -> bool:
    """Whether a message only asks for archived text, or repeats it."""
    if view.setup.memory is None:
        return False
    name, message = view.setup.memory + "recall", said.message
    if message.role == "tool":
        recalls = {key for item in view.latest_round for key, call in item.calls if call.name == name}
        return recalls.issuperset(said.answers)
    return bool(message.calls) and not message.speech.strip() and all(call.name == name for call in message.calls)
