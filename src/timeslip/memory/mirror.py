"""Keeping a tree in step with a client that has its own history, and sends all of it every time.

The longest part of that history which we have seen is the parent, so an edit is a branch and a retry adds nothing.
What the client never sees, such as evictions and rounds of our own tools, lies on the timeline between its messages.
Many chats open alike, so one that has no name is known only from its first reply on.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from typing import Any

from timeslip.core.entries import Entry, RunEnd, Said, Setup, Trace, new_id
from timeslip.core.message import Format, Json, Message, Text, Thinking
from timeslip.core.tokens import part_tokens
from timeslip.core.view import View
from timeslip.errors import InvalidInput, TimeslipWarning
from timeslip.formats import accept
from timeslip.formats.fingerprint import Likeness, Shortcuts, digest, plain, roll
from timeslip.memory import replies, tools
from timeslip.store import index, marks
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head

_TASK_MESSAGES = 3
_LONGEST_NAME = 180


class Mirror:
    """One store, as clients of this kind see it. `door` names them in the tree. Threads may share it."""

    def __init__(self, forest: Forest, door: str) -> None:
        self.forest = forest
        self.door = door
        self._secret = marks.secret(forest.database)
        self._shortcuts = Shortcuts()

    def keyed(self, value: Any) -> bytes:
        """A hash that only this store can make."""
        return digest(value, self._secret)

    def storable(self, name: str) -> str:
        """A client's name for a conversation, or a hash of it if it cannot be a timeline's."""
        return name if name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME else self.keyed(name).hex()

    def follow(
        self,
        setup: Setup,
        history: list[Json],
        *,
        owner: str = "",
        name: str | None = None,
        likeness: Likeness = "usual",
        any_system: bool = False,
        configure: bool = True,
        trusted: bool = False,
    ) -> "Turn":
        """Record what is new in `history`, and return the turn that answers it. No two owners share a conversation.

        A conversation is known by its system text too, unless it has a `name` or may have `any_system`. Without
        `configure`, `setup` is only for a new one. Signed thinking that we did not see written was signed for some
        other context than the one we send, so it is hidden unless `trusted`.
        Raises `InvalidInput` or `BudgetTooSmall`, storing nothing.
        """
        opening = list(takewhile(lambda raw: _is_system_text(raw, setup.format), history))
        setup, history = replace(setup, opening=plain(opening)), history[len(opening) :]
        if not (history or name or any_system):
            raise InvalidInput("it has no messages")
        system = "" if name or any_system else setup.system_text.strip()
        seed = self.keyed([self.door, owner, likeness, setup.format, name, system])
        chain = partial(self._shortcuts.chain, seed, history, setup.format, likeness)
        hashes = chain()
        with self.forest.database.transaction():
            self.forest.database.lock((seed if name or not history else self.keyed([seed.hex(), history[0]])).hex())
            least = 0 if name else _through_first_reply(history)
            if not (found := self._last(hashes, least)) and 0 not in hashes:
                found = self._last(hashes := chain(whole=True), least)
            recognised = bool(found or name)
            opening_turn = least > len(history)
            if opening_turn:
                found = self._failed_opening(hashes[len(history)], len(history))
            head, count = found or (Head.start(self.forest, setup), 0)
            if not found:  # so that it is known for a client's, and even an edit of a named one's opening is a branch
                marks.put(self.forest.database, seed if name else self.keyed(head.entry.id), head.entry)
            turn = Turn(self, head, hashes[count], name, likeness, opening_turn)
            with head.writing():
                head.configure(setup if configure else replace(head.view.setup, opening=setup.opening))
                for raw in history[count:]:
                    message = accept(raw, setup.format)
                    turn.take(message, thinking=trusted or not _signed(message), mark=recognised)
                turn.ready(remind=configure)
        return turn

    def _failed_opening(self, hash: bytes, count: int) -> tuple[Head, int] | None:
        """The conversation of a first request that had no answer. Only one retry can claim it."""
        retry = self.keyed(["retry", hash.hex()])
        found = self._last({count: retry}, 0)
        marks.drop(self.forest.database, retry)
        return found

    def _last(self, hashes: dict[int, bytes], least: int) -> tuple[Head, int] | None:
        hashes = {count: hash for count, hash in hashes.items() if count >= least}
        if not (found := marks.last(self.forest.database, list(hashes.values()))):
            return None
        count = min(count for count, hash in hashes.items() if hash == found[0])
        return Head(self.forest, self.forest.point(self.forest.tree.at_key(found[1]))), count


def _through_first_reply(history: list[Json]) -> int:
    """How many messages it takes to reach the first reply to a prompt: one more than there are, if there is none."""
    prompted = False
    for count, raw in enumerate(history, 1):
        if raw.get("role") == "user":
            prompted = True
        elif prompted and raw.get("role", "assistant") == "assistant" and raw.get("type") != "reasoning":
            return count
    return len(history) + 1


def _is_system_text(raw: Any, format: Format) -> bool:
    if format == "anthropic" or not isinstance(raw, dict) or raw.get("role") not in ("system", "developer"):
        return False
    if format == "responses" and raw.get("type") == "additional_tools":  # Codex opens its input with its tools
        return isinstance(raw.get("tools"), list) and "content" not in raw
    return "content" in raw and all(isinstance(part, Text) for part in accept(raw, format).parts)


def _signed(message: Message) -> bool:
    return any(isinstance(part, Thinking) and (part.bound or message.format == "responses") for part in message.parts)


def _sets_the_task(message: Message, view: View) -> bool:
    """An eviction keeps the first prompt. Coding agents spread theirs over a few messages, in either order."""
    if not 0 < view.number < _TASK_MESSAGES or any(item.message.role == "assistant" for item in view.shown):
        return False
    small = view.room is not None and sum(part_tokens(part, view.count) for part in message.parts) <= view.room // 3
    return small and message.role in ("user", "system")


class Turn:
    """One of the client's requests. `id` is known from the start, and names the entry that closes it."""

    def __init__(
        self, mirror: Mirror, head: Head, hash: bytes, name: str | None, likeness: Likeness, opening: bool
    ) -> None:
        self._opening = opening  # it is the first request of a chat with no name, and so may be anyone's
        self.id = new_id()
        self.head = head
        self._mirror = mirror
        self._hash = hash  # of the client's history so far
        self._name = name
        self._roll = partial(roll, likeness=likeness)
        self._asked = head.entry  # where that history ends

    def take(self, message: Message, *, thinking: bool, mark: bool) -> None:
        head, before = self.head, self._hash
        self._hash = self._roll(before, message)
        said = head.append(message, strays=True, thinking=thinking, pin=_sets_the_task(message, head.view)).body
        if isinstance(said, Said) and any(said.answers):
            try:
                tools.take_effect(head, said)
            except InvalidInput as error:  # the client has since changed its setup, and must not be left stuck
                warnings.warn(f"a fold or a table update was not applied: {error}", TimeslipWarning, stacklevel=1)
        if mark and self._hash != before:
            self._mark(self._hash)

    def ready(self, *, remind: bool) -> None:
        """A retry starts from here, past any new setup and reminder."""
        last = self.head.view.latest_round[-1:]
        if remind and not (last and last[0].message.role == "assistant"):  # a reply that the client wants carried on
            self.head.remind()
        if not self._opening:
            self._mark(self._hash)
        self._asked = self.head.entry

    def answer(self, reply: list[Message], trace: Trace) -> None:
        """Record a reply, and answer its calls to our tools."""
        head, setup = self.head, self.head.view.setup
        calls = [call for message in reply for call in message.calls]
        with head.writing():
            replies.record(head, reply, trace)
            for call in calls:
                if call.name in setup.memory_tools:
                    head.append(tools.answer(head, call).message(call, setup))
        if calls and not head.view.tail.open:  # a fold may touch files, and so only once all this is on disk
            tools.close_round(head)
            head.remind()

    def finish(
        self, reply: list[Message], trace: Trace, shown: Sequence[Message], *, answering: bool, truncated: bool = False
    ) -> None:
        """Record the last reply. `shown` is the whole turn as the client is given it, and will send it back.

        With `answering`, calls to our tools are answered here, since the client will not see them.
        """
        head, hash = self.head, reduce(self._roll, shown, self._hash)
        calls = any(message.calls for message in reply)
        end = RunEnd("max_tokens" if truncated else "calls" if calls else "answer", self._mirror.door)
        with head.writing():
            if repeated := self._repeats(reply, hash, trace):
                head.write(end, id=self.id, trace=repeated)
            else:
                self.answer(reply, trace) if answering else replies.record(head, reply, trace)
                head.write(end, id=self.id)
            if hash != self._hash:
                self._mark(hash)
            self._label()

    def _repeats(self, reply: list[Message], hash: bytes, trace: Trace) -> Trace | None:
        """If a retry has had the same reply as before, go to where that one ended, and return the trace for there."""
        forest = self._mirror.forest
        plain_retry = (
            self.head.entry.id == self._asked.id and reduce(self._roll, reply, self._hash) == hash != self._hash
        )
        if not plain_retry or not (found := marks.last(forest.database, [hash])):
            return None
        earlier = forest.tree.at_key(found[1])
        if earlier.number != self._asked.number + len(reply):
            return None
        if not forest.tree.holds(earlier, self._asked):
            first = forest.tree.message(earlier, self._asked.number + 1).trace
            if not (first and first.digest == trace.digest and self._can_merge_with(earlier)):
                return None
            index.remove(forest.database, self._asked.conversation, forest.tree.segments(self._asked.conversation))
            forest.tree.remove(self._asked.conversation)
            trace = replace(trace, at=first.at)
        self.head.point = forest.point(earlier)
        return trace

    def _can_merge_with(self, earlier: Entry) -> bool:
        """Whether that chat has got no further than this one, and this one has nothing of its own to lose."""
        tree = self._mirror.forest.tree
        if not self._opening or self.head.view.setup.workspace or tree.latest(self._asked, "run"):
            return False
        return tree.newest(earlier.conversation).id == earlier.id

    def fail(self, error: str | None, trace: Trace | None) -> None:
        """Close a turn that had no answer or, without an `error`, whose client left."""
        head = self.head
        with head.writing():
            if head.entry.id != self.id:
                end = RunEnd("error" if error else "cancelled", self._mirror.door, error=error)
                head.write(end, id=self.id, trace=trace)
                if head.entry.number == self._asked.number:  # a retry need not be a branch, and keeps any eviction
                    self._mark(self._mirror.keyed(["retry", self._hash.hex()]) if self._opening else self._hash)
                self._label()

    def _mark(self, hash: bytes) -> None:
        marks.put(self._mirror.forest.database, hash, self.head.entry)

    def _label(self) -> None:
        if self._name:
            self._mirror.forest.tree.put(self._name, self.head.entry)
