"""A database of conversations, seen as entries and the view at each."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

from cachetools import FIFOCache, LRUCache, cached

from timeslip.core import saved
from timeslip.core.entries import SHORT_ID, Aside, Delegation, Entry, Said, Setup
from timeslip.core.items import Item
from timeslip.core.message import Message
from timeslip.core.tokens import Counter, part_tokens
from timeslip.core.view import View
from timeslip.database import index
from timeslip.database.codec import content_of, entry_from, kind_of
from timeslip.database.database import PATIENCE, SEVERAL, Database
from timeslip.database.draft import Draft, Overtaken
from timeslip.database.index import indexing_later
from timeslip.database.tree import Branch, Tree
from timeslip.errors import NotFound, StoreError
from timeslip.policy import clients

# What the layers above need from `database/`, which they may not import.
__all__ = ["PATIENCE", "SEVERAL", "Branch", "Draft", "Overtaken", "content_of", "entry_from", "kind_of"]
__all__ += ["indexing_later"]

LONGEST_NAME = 200
_REMEMBERED_HEADS = 64
_REMEMBERED_CALLS = 16
_REMEMBERED_COUNTS = 20_000
_LONGEST_COPY = 256  # items
_FIRST_REACH = 200  # entries
T = TypeVar("T")


@dataclass(frozen=True)
class Point:
    entry: Entry
    view: View
    revision: bytes  # the store's, before the view was read


def _opens_a_round(entry: Entry) -> bool:
    """A stray result has a round of its own, but does not end the one before."""
    return isinstance(entry.body, Said) and entry.body.round == entry.number and not entry.body.answers


def is_name(name: object) -> bool:
    """Whether it can be a timeline's name."""
    return isinstance(name, str) and bool(name.strip()) and len(name) <= LONGEST_NAME and name.isprintable()


class Forest:
    """One database of conversations: any entry, and the view at it.

    A `Store` is its public face, and a `Head` writes to it. It rebuilds a view from the latest edit and the messages
    since, so the cost follows the budget and not the past, and it remembers the views at recent heads. Code above this
    layer may read `tree`, but writes entries only through a head or the methods here. Threads may share it.
    """

    def __init__(self, database: Database, count: Counter) -> None:
        self.database = database
        self.tree = Tree(database)
        self.backlog = index.Backlog(database)
        self.count = cached(LRUCache(_REMEMBERED_COUNTS), key=hash, lock=threading.Lock())(count)  # it keeps no text
        self._heads: FIFOCache[str, Point] = FIFOCache(_REMEMBERED_HEADS)
        self._calls: FIFOCache[str, Point] = FIFOCache(_REMEMBERED_CALLS)  # the views that a fold goes back to
        self._lock = threading.RLock()
        self.revision = b""  # changes when entries do, which only redacting or deleting a branch makes them
        self.refresh()

    @contextmanager
    def transaction(self, lock: str | None = None, *, keep: bool = True) -> Iterator[None]:
        """All or nothing, and one at a time for each `lock`. Without `keep`, it is undone."""
        with indexing_later(), self.database.transaction(keep=keep):
            if lock is not None:
                self.database.lock(lock)
            yield
        self.backlog.catch_up_if_due()

    def count_ahead(self, messages: Iterable[Message]) -> None:
        """Before the transaction that writes them, which then finds their counts remembered."""
        for message in messages:
            for part in message.parts:
                part_tokens(part, self.count)
            if message.role != "assistant":
                clients.is_typed(message)  # a cut asks this, and the answer is remembered

    def close(self) -> None:
        self.backlog.catch_up()
        self.database.close()

    def add(self, entry: Entry, parent: Entry | None) -> Entry:
        """Write an entry. This and the next three go inside a transaction."""
        entry = self.tree.add(entry, parent)
        # By the timeline's own total, since each of many short-lived processes may add only a little.
        fills_a_batch = entry.total // index.MOST_TOKENS != (parent or entry).total // index.MOST_TOKENS
        self.backlog.add([entry.segment], due=fills_a_batch)
        return entry

    def note_import(self, entries: Iterable[Entry]) -> None:
        for conversation in {entry.conversation for entry in entries}:
            self.tree.note_import(conversation)
            self.backlog.add(self.tree.segments(conversation), due=True)

    def remove(self, conversation: int) -> None:
        index.remove(self.database, conversation, self.tree.segments(conversation))
        self.tree.remove(conversation)

    def remove_entries(self, entries: Iterable[Entry]) -> None:
        """Some of a conversation's, in the order of `everything`, among which must be all that follow any of them."""
        for segment, (first, *_) in groupby(entries, key=lambda entry: entry.segment):
            index.cut(self.database, first)
            self.tree.cut(segment, first.depth)
        self.tree.revise()

    def point(self, entry: Entry) -> Point:
        """The latest edit's stored view, and the messages since: rows in proportion to the budget, not the past."""
        # An entry that was deleted and then imported has its old id, and a new place.
        with self._lock:
            known, revision = self._heads.get(entry.id) or self._calls.get(entry.id), self.revision
        if known and known.entry.segment == entry.segment:
            return known
        entries = self.tree.walk(entry, since=entry.base)
        edit = next(entries)
        view = self._stored_view(edit) if edit.id == entry.id else self.point(edit).view
        # Each push copies the view's items, so those of finished rounds are set aside until the end.
        finished: list[Item] = []
        for later in entries:
            if len(view.items) > _LONGEST_COPY and _opens_a_round(later):
                finished += view.items
                view = replace(view, items=())
            view = self.advance(view, later)
        if finished:
            view = replace(view, items=(*finished, *view.items))
        if view.number != entry.number:
            raise StoreError(f"{self.database.location} is damaged: messages before entry {entry.id} are missing")
        return Point(entry, view, revision)

    def advance(self, view: View, entry: Entry) -> View:
        """The view at `entry`, given the view at its parent."""
        if isinstance(entry.body, Said):
            return view.push(entry.id, entry.body, entry.trace)
        if entry.base == entry.depth:  # an edit
            return self._stored_view(entry, view)
        return view

    def step(self, parent: Entry, entry: Entry) -> None:
        """For a walk through many entries in order: remember this one's view, made from its parent's."""
        before = self.point(parent)
        self.remember(Point(entry, self.advance(before.view, entry), before.revision))

    def _stored_view(self, entry: Entry, before: View | None = None) -> View:
        if entry.view is None:
            raise StoreError(f"{self.database.location} is damaged: the edit before entry {entry.id} is missing")

        def read(ids: set[str]) -> dict[str, Entry]:
            found = self.tree.many(ids)
            if missing := ids - found.keys():
                self.tree.at(entry.segment, entry.depth)  # raises `NotFound` if the cause is a deletion, and not damage
                raise StoreError(f"the store is damaged: a view needs entry {min(missing)}, which is missing")
            return found

        return saved.load(entry.view, entry.number, read, self.count, before)

    def seen(self, entry: Entry) -> View:
        """What the model saw when it wrote this entry; for any other entry, what it would see next."""
        if isinstance(entry.body, Aside):
            return self._stored_view(entry)
        if entry.trace:
            entry = self.tree.get(entry.trace.at)
        return self.point(entry).view

    def setup_at(self, entry: Entry) -> Setup:
        """That of its view, which is not rebuilt for this."""
        edit = self.tree.at_key(self.tree.lineage(entry, since=entry.base)[0][0])
        assert edit.view
        return self.tree.get(edit.view["setup"]).body_as(Setup)

    def look_back(self, head: Entry) -> Iterator[list[Entry]]:
        """Ever more of a timeline's latest messages, up to all of them: for finding one that is usually recent."""
        reach = _FIRST_REACH
        while reach < head.depth:
            yield list(self.tree.walk(head, since=head.depth - reach, kinds=["message"]))
            reach *= 4
        yield list(self.tree.walk(head, kinds=["message"]))

    def sub_agents(self, conversation: int, replies: Collection[str]) -> Iterator[Entry]:
        """Where each sub-agent that these replies called began, or was taken up again."""
        for entry in self.tree.everything(conversation, kinds=["delegation"]):
            if isinstance(entry.body, Delegation) and entry.body.reply in replies:
                yield entry

    def lead_of(self, end: Entry) -> Entry:
        """`end`, or if it is a sub-agent's, the end of the branch that called it."""
        while (start := self.tree.latest(end, "delegation")) and isinstance(start.body, Delegation):
            reply = self.tree.many([start.body.reply]).get(start.body.reply)  # a retry's may have been deleted
            end = self.tree.tip(reply) if reply else self.tree.get(str(start.parent))
        return end

    def remember(self, point: Point, instead_of: Point | None = None) -> None:
        with self._lock:
            if point.revision != self.revision:  # it may hold text that has been redacted since
                return
            if instead_of and instead_of.entry.base != instead_of.entry.depth:  # later views are built on an edit's
                self._heads.pop(instead_of.entry.id, None)
            self._heads[point.entry.id] = point
            if point.view.tail.open and point.entry.speaker == "assistant":
                self._calls[point.entry.id] = point

    def refresh(self, segment: int | None = None) -> bytes:
        """Forget every view if the store's revision has changed, and return it.

        Raises `NotFound` if `segment` has been deleted.
        """
        if (revision := self.tree.revision(segment)) != self.revision:
            with self._lock:
                self.forget()
                self.revision = revision
        return revision

    def forget(self) -> None:
        with self._lock:
            self._heads.clear()
            self._calls.clear()

    def find(self, reference: str) -> Entry:
        """By a name, or by a unique prefix of an id that is at least as long as those we print."""
        if entry := self.tree.named(reference):
            return entry
        match self.tree.names_like(f"{reference}@", 2):  # a client's own id, to which the proxy added its tenant
            case [name] if name.startswith(f"{reference}@") and (entry := self.tree.named(name)):
                return entry
        match self.tree.starting_with(reference.lower()):
            case [id]:
                return self.tree.get(id)
            case []:
                hint = "".join(f"; did you mean {name!r}?" for name in self.tree.names_like(reference, 1))
                if not hint and len(reference) < SHORT_ID:
                    hint = f"; an id needs at least its first {SHORT_ID} characters"
                raise NotFound(f"no entry, run or name matches {reference!r} in {self.database.location}{hint}")
        raise NotFound(f"several ids begin with {reference!r}: give more of it")


def unless_deleted(tree: Tree, conversation: int, read: Callable[[int], T]) -> T | None:
    """What `read` makes of a conversation, or None if it was deleted before that had ended."""
    try:
        found = read(conversation)
    except (NotFound, StoreError, ValueError):  # a view whose entries have gone, or a passage, looks like damage
        if not tree.segments(conversation):
            return None
        found = read(conversation)  # one of its branches may have gone; any other fault comes again
    if not tree.segments(conversation):
        return None
    return found


@contextmanager
def draft_of(forest: Forest) -> Iterator[Draft]:
    """For a long write, such as an import: made while others go on writing, then stored all at once."""
    with indexing_later(), closing(Draft(forest.database)) as draft, draft.transaction(keep=False):
        yield draft
