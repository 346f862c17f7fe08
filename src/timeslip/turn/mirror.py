"""Keeping a tree in step with a client that has its own history, and sends all of it every time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from timeslip.core.entries import Entry, Eviction, RunEnd, Said, Setup, Stop, Trace
from timeslip.core.eviction import evict
from timeslip.core.message import Format, Json, Message, Text, Thinking, holds_thinking
from timeslip.core.spellings import asks_for_a_summary, summary_in
from timeslip.core.view import Tail
from timeslip.errors import BudgetTooSmall, InvalidInput, TimeslipWarning
from timeslip.formats import accept
from timeslip.formats.fingerprint import Likeness, Shortcuts, digest, plain, roll
from timeslip.formats.responses.messages import needing_reasoning
from timeslip.timeline.forest import Forest, is_name
from timeslip.timeline.head import Head
from timeslip.timeline.marks import Marks
from timeslip.turn import commands, outside_writes, tools
from timeslip.turn.chat_marks import ChatMarks
from timeslip.turn.clocks import without_clock
from timeslip.turn.cycle import Answer, RunLog, Turn, prepare
from timeslip.turn.tools import Outcome
from timeslip.upkeep import fingerprints

_ROOM_FOR_STAND_INS = 1_000
_LONGEST_NAME = 180  # which leaves room for a tenant


@dataclass(frozen=True)
class Client:
    """Whose history it is, and how to recognise it."""

    owner: str = ""  # no two owners share a conversation
    name: str | None = None  # of the conversation, if the client gives one
    likeness: Likeness = "usual"
    any_system: bool = False  # whether a conversation with no name stays the same one when its system text changes
    # Signed thinking that we did not see written was signed for some other context than ours, so it is hidden.
    trusted: bool = False
    commands: bool = False  # whether a person types its prompts, which may then be commands to us
    anonymous: bool = False  # whether another person's chat could have the same history, and be taken for it
    user: str = ""  # whom the request says that it is made for

    @property
    def program_name(self) -> str | None:
        """The name under which a program may write to the conversation. A person types commands instead."""
        return None if self.commands else self.name


class Mirror:
    """One store, as the clients of one door see it. The proxy and each adapter have one, which threads may share.

    A history is known by a rolling hash, under which a mark files the entry that it led to. The longest part that has
    a mark is the parent, so an edit is a branch and a retry adds nothing. What the client never sees, such as cuts and
    rounds of our own tools, lies on the timeline between its messages. A match is exact: a false one would leak.
    Many chats open alike, so one with no name is known only from its first reply on.
    """

    def __init__(self, forest: Forest, door: str) -> None:
        self.forest = forest
        self.door = door
        self.marks = Marks(forest)
        self._shortcuts = Shortcuts()

    def keyed(self, value: Any) -> bytes:
        """A hash that only this store can make."""
        return digest(value, self.marks.secret)

    def storable(self, name: str) -> str:
        """A client's name for a conversation, or a hash of it if it cannot be a timeline's."""
        if is_name(name) and len(name) <= _LONGEST_NAME:
            return name
        return self.keyed(name).hex()

    def follow(self, client: Client, setup: Setup, history: list[Json], *, asking: bool = True) -> "ClientRun":
        """Record what is new in `history`, and return the run that answers it.

        Without `asking`, no request is to follow, so `setup` is only for a conversation that is new.
        Raises `InvalidInput` or `BudgetTooSmall`, storing nothing.
        """
        opening = opening_of(history, setup.format)
        setup, history = replace(setup, opening=plain(opening)), history[len(opening) :]
        system = ""
        if not (client.name or client.any_system):
            system = without_clock(setup.system_text.strip())
            if not history:
                raise InvalidInput("it has no messages")
        seed = self.keyed([self.door, client.owner, client.likeness, setup.format, client.name, system])
        hashes = self._shortcuts.chain(seed, history, setup.format, client.likeness)
        lock = seed
        if not client.name:
            lock = self.keyed([seed.hex(), history[:1]])
        marks = self.marks_of(client, setup)
        guess = _likely_known(marks, client, history, hashes)
        if not guess and 0 not in hashes:  # the shortcuts covered only its end
            hashes = self._shortcuts.chain(seed, history, setup.format, client.likeness, whole=True)
            guess = _likely_known(marks, client, history, hashes)
        # Only after hashing: marks are of what the client sends, so that a redaction leaves them matching.
        masked = fingerprints.load(self.forest).masked
        setup = replace(setup, system=masked(setup.system), opening=masked(setup.opening), tools=masked(setup.tools))
        expected = [accept(raw, setup.format) for raw in masked(history[guess:])]
        with self.forest.ready_for(expected), self.forest.transaction(lock.hex()):
            run, known = self._find(client, marks, setup, history, seed, hashes)
            run.history = history
            news = [accept(raw, setup.format) for raw in masked(history[known:guess])]
            news += expected[max(0, known - guess) :]
            may_compact = client.name and not client.any_system  # a framework's own summary is only a message
            if may_compact and (summaries := [at for at, message in enumerate(news) if summary_in(message)]):
                run.carry_on(setup, seed, news[: summaries[-1]], summary_in(news[summaries[-1]]))
                news = news[summaries[-1] :]
            with run.head.writing():
                if not asking:
                    setup = replace(run.head.view.setup, opening=setup.opening)
                run.head.configure(setup)
                if client.commands:
                    run.sieve.awaiting = latest_command(history[:known], setup.format)
                whole = needing_reasoning(news)
                taken = len(history) - len(news)
                for at, message in enumerate(news):
                    run.take(message, hashes.get(taken + at + 1), trusted=at in whole)
                if client.program_name:
                    outside_writes.take_up(run.head, client.program_name)
                if asking:
                    prepare(run.head)
                run.ready()
        return run

    def marks_of(self, client: Client, setup: Setup) -> ChatMarks:
        system = setup.system_text if client.anonymous else None
        return ChatMarks(self.forest, self.marks, user=client.user, system=system)

    def _find(
        self, client: Client, marks: ChatMarks, setup: Setup, history: list[Json], seed: bytes, hashes: dict[int, bytes]
    ) -> tuple["ClientRun", int]:
        """A run at the end of the longest known part of `history`, and how many messages that is."""
        least = _least_known(client, history)
        first_request = least > len(history)
        if first_request:
            found = self._claim_failed(marks, hashes[len(history)], len(history))
        else:
            found = self._longest(marks, hashes, least)
            if not found and 0 not in hashes:  # the shortcuts covered only its end
                hashes = self._shortcuts.chain(seed, history, setup.format, client.likeness, whole=True)
                found = self._longest(marks, hashes, least)
        if found:
            entry, known = found
            if client.program_name:
                entry = outside_writes.past_them(self.forest, entry, client.program_name)
            head = Head(self.forest, self.forest.point(entry))
            return ClientRun(self, client, marks, head, hashes[known], first_request, recognised=True), known
        head = Head.start(self.forest, setup)
        # Marked at once, so that it is known for a client's. With a name, even an edit of its opening is a branch.
        marks.put(seed if client.name else self.keyed(head.entry.id), head.entry)
        return ClientRun(self, client, marks, head, seed, first_request, recognised=bool(client.name)), 0

    def _longest(self, marks: ChatMarks, hashes: dict[int, bytes], least: int) -> tuple[Entry, int] | None:
        if not (found := marks.longest({count: hash for count, hash in hashes.items() if count >= least})):
            return None
        place, known = found
        return self.forest.tree.at_key(place), known

    def _claim_failed(self, marks: ChatMarks, hash: bytes, count: int) -> tuple[Entry, int] | None:
        """The conversation of a first request that had no answer. Only one retry gets it."""
        if not (entry := marks.get(self.retry_of(hash))):
            return None
        marks.drop(self.retry_of(hash))
        return entry, count

    def answer(
        self, client: Client, setup: Setup, history: list[Json], call_id: str, arguments: Json | None
    ) -> Outcome:
        """Answer a call to one of our tools in the history's last reply, which a framework is running.

        It takes effect when its result is in the history. Until then, only the fact that it was accepted is stored.
        """
        with self.forest.transaction(keep=False):
            run = self.follow(client, setup, history, asking=False)
            root = self.forest.tree.at(run.head.entry.conversation, 0).id
            outcome, call = tools.rehearse(run.head, call_id, arguments)
        if call and outcome.accepted:
            with self.forest.transaction():
                for entry in self.forest.tree.many([root]).values():  # unless it was only made to rehearse in
                    self.marks.put(run.mark_of(call), entry)
        return outcome

    def retry_of(self, hash: bytes) -> bytes:
        return self.keyed(["retry", hash.hex()])


def _likely_known(marks: ChatMarks, client: Client, history: list[Json], hashes: dict[int, bytes]) -> int:
    """How many messages `_find` will know, unless another writer comes first. It takes no lock."""
    least = _least_known(client, history)
    found = marks.longest({count: hash for count, hash in hashes.items() if count >= least})
    return found[1] if found else 0


def _least_known(client: Client, history: list[Json]) -> int:
    """The fewest messages by which a conversation can be recognised."""
    if client.name:
        return 0
    return _through_first_reply(history)


def _through_first_reply(history: list[Json]) -> int:
    """How many messages it takes to reach the first reply to a prompt: one more than there are, if there is none."""
    prompted = False
    for count, raw in enumerate(history, 1):
        if raw.get("role") == "user":
            prompted = True
        elif prompted and raw.get("role", "assistant") == "assistant" and raw.get("type") != "reasoning":
            return count
    return len(history) + 1


def latest_command(history: list[Json], format: Format) -> commands.Command | None:
    """If the user's newest message is one, and has had no answer. A client may add system messages after it."""
    for raw in reversed(history):
        if raw.get("role") not in ("system", "developer"):
            sieve = commands.Sieve()
            sieve.sift(accept(raw, format))
            return sieve.awaiting
    return None


def opening_of(history: list[Json], format: Format) -> list[Json]:
    """The system text that a client sends as the first messages of its history."""
    return list(takewhile(lambda raw: _is_system_text(raw, format), history))


def _is_system_text(raw: Any, format: Format) -> bool:
    if format == "anthropic" or not isinstance(raw, dict) or raw.get("role") not in ("system", "developer"):
        return False
    if format == "responses" and raw.get("type") == "additional_tools":  # Codex opens its input with its tools
        return isinstance(raw.get("tools"), list) and "content" not in raw
    return "content" in raw and all(isinstance(part, Text) for part in accept(raw, format).parts)


def _thinking(messages: Sequence[Message]) -> list[Json | None]:
    """What the hash of a history leaves out of its replies, as the provider wrote it."""
    return [part.raw for message in messages for part in message.parts if holds_thinking(part)]


def _signed(message: Message) -> bool:
    return any(isinstance(part, Thinking) and (part.bound or message.format == "responses") for part in message.parts)


class ClientRun(RunLog):
    """One of a client's requests. As it closes, it leaves the mark by which the client's next one will be known."""

    def __init__(
        self,
        mirror: Mirror,
        client: Client,
        marks: ChatMarks,
        head: Head,
        hash: bytes,
        first_request: bool,
        *,
        recognised: bool,
    ) -> None:
        super().__init__(head, mirror.door)
        self._marks = marks
        self._mirror = mirror
        self.client = client
        self.hash = hash  # of the client's history so far
        self.first_request = first_request  # of a chat with no name, and so perhaps the same as another's
        self._recognised = recognised  # if not, its history may open with examples that other chats have too
        self._asked = head.entry  # where that history ends
        self.history: list[Json] = []  # as the client sent it, after its system text
        self.sieve = commands.Sieve()

    def take(self, message: Message, hash: bytes | None, *, trusted: bool = False) -> None:
        """Go past one of the client's messages. `hash` is that of the history through it, if that is at hand.

        With `trusted` its reasoning stays, whoever it was written for.
        """
        before, self.hash = self.hash, hash or self._after([message])
        rest: Message | None = message
        typed: list[commands.Command] = []
        if self.client.commands:
            rest, typed = self.sieve.sift(message)
        thinks = bool(rest and _thinking([rest]) and self._shows_thinking(rest, trusted))
        if rest:
            self._append(rest, thinking=thinks)
        if thinks:  # the hash leaves thinking out, so another chat may have this message with other thinking
            self._marks.note_private()
        for command in typed:
            with suppress(BudgetTooSmall):  # the command's answer says so
                commands.take_effect(self.head, command)
        if self._recognised and self.hash != before:
            put = self._marks.put_reply if thinks else self._marks.put
            put(self.hash, self.head.entry)

    def _shows_thinking(self, message: Message, trusted: bool) -> bool:
        if trusted or self.client.trusted:
            return True
        # Nothing private outlasts the tick of such a clock, so each request would store the whole history again.
        system = self.head.view.setup.system_text
        if self.client.anonymous and without_clock(system) != system:
            return False
        return not _signed(message)

    def _append(self, message: Message, *, thinking: bool) -> None:
        head = self.head
        accepted = tools.was_accepted(head, message, self._has_run)
        said = head.append(message, strays=True, thinking=thinking, accepted=accepted).body
        if isinstance(said, Said) and any(said.answers):
            try:
                tools.take_effect(head, said)
            except InvalidInput as error:  # the client has since changed its setup, and must not be left stuck
                warnings.warn(f"a fold or a table update was not applied: {error}", TimeslipWarning, stacklevel=1)

    def answered_by_us(self, answer: Sequence[Message]) -> None:
        """Close a request that was a command. Its answer is not stored, but the next history will have it."""
        with self.head.forest.transaction():
            self._marks.put(self._after(answer), self.head.entry)
            self.move_name()

    def move_name(self) -> None:
        """Point the conversation's name here, and keep what a program has written under it during the request."""
        if self.client.program_name:
            outside_writes.take_up(self.head, self.client.program_name)
        if self.client.name:
            self.head.forest.put_name(self.client.name, self.head.entry)

    def mark_of(self, call: tools.Ran) -> bytes:
        """Under this is filed that a call has run. Providers reuse ids, so the prompts before it tell chats apart."""
        number, _, _ = call
        prompts = [plain(raw) for raw in self.history[:number] if raw.get("role") == "user"]
        return self._mirror.keyed(["ran", self._mirror.door, self.client.owner, self.client.name, prompts, call])

    def _has_run(self, call: tools.Ran) -> bool:
        return self._mirror.marks.get(self.mark_of(call)) is not None

    def carry_on(self, setup: Setup, seed: bytes, kept: list[Message], summary: str) -> None:
        """The client has compacted its history to `kept` and a summary. Go on from where that history had got to."""
        forest, marks, key = self.head.forest, self._marks, self._mirror.keyed([seed.hex(), summary])
        end = marks.get(key) or self._just_summarised() or next(self.branches(setup), self.head.entry)
        self.head = head = Head(forest, forest.point(end))
        marks.put(key, head.entry)  # a later branch from before the summary must not hear of what followed it
        with head.writing():
            if (view := head.view).number:
                thread = evict(view, view.setup.budget or 2 * view.tokens + _ROOM_FOR_STAND_INS, recent=0)
                head.write(Eviction(max(0, view.tokens - thread.tokens)), replace(thread, tail=Tail()))
            # Prompts that it kept are in the thread already, where a redaction may have reached them.
            shown = {item.message.text for item in head.view.shown}
            said, _ = commands.without_commands(kept)
            for message in said:
                if not view.number or (message.role == "system" and message.text not in shown):
                    head.append(message, strays=True, thinking=False)
        self.hash = self._after(kept)

    def _just_summarised(self) -> Entry | None:
        """The newest entry, if the client's request for its summary led there."""
        forest = self.head.forest
        newest = self._ends()[0]
        prompts = [item.message for item in forest.point(newest).view.shown if item.message.from_user]
        return newest if prompts and asks_for_a_summary(prompts[-1]) else None

    def branches(self, setup: Setup) -> Iterator[Entry]:
        """Their ends, newest first. A session's side requests, such as for a title, have no tools and are left out."""
        forest = self.head.forest
        for end in self._ends():
            if forest.point(end).view.setup.own_tools or not setup.own_tools:
                yield end

    def _ends(self) -> list[Entry]:
        """Of the conversation's branches, newest first. The client never saw a re-run, so each stops short of any."""
        tree, ends = self.head.forest.tree, {}
        for branch in tree.leaves(self.head.entry.conversation):
            end = tree.get(branch.id)
            while (rerun := tree.latest(end, "rerun")) and rerun.parent:
                end = tree.get(rerun.parent)
            ends[end.id] = end
        return sorted(ends.values(), key=lambda end: (end.time, end.segment, end.depth), reverse=True)

    def ready(self) -> None:
        """A retry starts from here, past any new setup and reminder."""
        self._asked = self.head.entry
        if not self.first_request:
            self._marks.put(self.hash, self._asked)

    def answer(self, turn: Turn, answer: Answer) -> None:
        """Record a reply whose calls to our tools the client will not see, and answer those."""
        head = self.head
        self._marks.note_private()
        with head.forest.ready_for(answer.messages), head.writing():
            turn.answered(answer)
            for call in answer.calls:
                if head.view.setup.our_tool(call.name):
                    tools.add_result(head, call, tools.answer(head, call))
        if answer.calls and not head.view.tail.open:  # a fold may touch files, and so only once all this is on disk
            tools.close_round(head)
            prepare(head)

    def finish(self, turn: Turn, answer: Answer, shown: Sequence[Message] | None = None) -> None:
        """Record the last reply.

        A door that hides our tools gives `shown`: the whole run as its client is given it, and will send it back.
        """
        hash = self._after(answer.messages if shown is None else shown)
        if _thinking(answer.messages):
            self._marks.note_private()
        with self.head.forest.ready_for(answer.messages), self.head.writing():
            if trace := self._join_earlier(turn, answer, hash):
                turn.count(answer)
                self.head.write(RunEnd(answer.stop, self.door), id=self.id, trace=trace)
            elif shown is not None and answer.stop == "calls" and self._calls_ours(answer):
                self.answer(turn, answer)
            else:
                turn.answered(answer)
            self.close(answer.stop)
            if hash != self.hash:
                self._marks.put_reply(hash, self.head.entry, repeated=trace is not None)

    def _calls_ours(self, answer: Answer) -> bool:
        return any(self.head.view.setup.our_tool(call.name) for call in answer.calls)

    def close(self, stop: Stop, error: str | None = None) -> None:
        head = self.head
        with head.writing():
            super().close(stop, error)
            if head.entry.number == self._asked.number:  # a retry need not be a branch, and keeps any eviction
                hash = self._mirror.retry_of(self.hash) if self.first_request else self.hash
                self._marks.put(hash, head.entry)
            self.move_name()

    def _after(self, messages: Sequence[Message]) -> bytes:
        hash = self.hash
        for message in messages:
            hash = roll(hash, message, self.client.likeness)
        return hash

    def _join_earlier(self, turn: Turn, answer: Answer, hash: bytes) -> Trace | None:
        """If a retry has had the same reply as before, move to where that one ended, and return the trace for there."""
        forest, asked = self.head.forest, self._asked
        had_hidden_rounds = self.head.entry.id != asked.id
        if had_hidden_rounds or hash == self.hash or hash != self._after(answer.messages):
            return None
        earlier = self._marks.get(hash)
        if earlier is None or earlier.number != asked.number + len(answer.messages):
            return None
        if self.client.anonymous and _thinking(answer.messages) != _thinking(self._reply_at(earlier)):
            return None
        trace = turn.trace(usage=answer.usage)
        if not forest.tree.holds(earlier, asked):
            first = forest.tree.message(earlier, asked.number + 1).trace
            if not (first and first.digest == trace.digest and self._can_merge_with(earlier)):
                return None
            forest.remove(asked.conversation)
            trace = replace(trace, at=first.at)
        self.head.point = forest.point(earlier)
        return trace

    def _reply_at(self, end: Entry) -> list[Message]:
        tree = self.head.forest.tree
        bodies = [tree.message(end, number).body for number in range(self._asked.number + 1, end.number + 1)]
        return [said.message for said in bodies if isinstance(said, Said)]

    def _can_merge_with(self, earlier: Entry) -> bool:
        """Whether that chat has got no further than this one, and this one has nothing of its own to lose."""
        tree = self.head.forest.tree
        if not self.first_request or self.head.view.setup.workspace or tree.latest(self._asked, "run"):
            return False
        return tree.newest(earlier.conversation).id == earlier.id
