"""One request of a client that has its own history."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

from timeslip.archive.scopes import before_reruns
from timeslip.core.entries import Entry, Insertion, Pin, Rewind, RunEnd, Said, Setup, Stop, TableWrite, Trace, new_id
from timeslip.core.message import Json, Message, Text, Thinking, holds_thinking
from timeslip.errors import BudgetTooSmall, InvalidInput, TimeslipWarning
from timeslip.formats import compose
from timeslip.formats.fingerprint import Likeness, is_hosted_search, plain, roll
from timeslip.mirror import commands, going_on
from timeslip.mirror.marks import ChatMarks, without_clock
from timeslip.policy import edits
from timeslip.policy.clients import OPENCODE_ASKS, asks_for_a_summary, summary_in, what_was_typed
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head
from timeslip.turn import tools
from timeslip.turn.cycle import Answer, RunLog, Turn, prepare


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
    parent: str | None = None  # the name of the conversation that a sub-agent works for
    is_a_session: bool = False  # whether its name is a coding client's own id, which changes when the user forks it
    hand_over: going_on.HandOver | None = None

    @property
    def program_name(self) -> str | None:
        """The name under which a program may write to the conversation. A person types commands instead."""
        return None if self.commands else self.name


def _unhashed_parts(messages: Sequence[Message]) -> list[Json | None]:
    """What the hash of a history leaves out of its replies, as the provider wrote it."""
    parts = [part for message in messages for part in message.parts]
    return [part.raw for part in parts if holds_thinking(part) or is_hosted_search(part.raw or {})]


def _has_signed_thinking(message: Message) -> bool:
    return any(isinstance(part, Thinking) and (part.bound or message.format == "responses") for part in message.parts)


@dataclass(eq=False, repr=False)
class ClientRun(RunLog):
    """One of a client's requests. As it closes, it leaves the mark by which the client's next one will be known."""

    door: str
    client: Client
    _marks: ChatMarks
    head: Head
    hash: bytes  # of the client's history so far
    history: Sequence[Json] = ()  # as the client sent it, after its system text
    _later_hashes: Sequence[bytes] = ()  # of the same history as it may come next time: reworded, or in a fork
    _: KW_ONLY
    first_request: bool  # of a chat with no name, and so perhaps the same as another's
    recognised: bool  # if not, its history may open with examples that other chats have too

    def __post_init__(self) -> None:
        super().__init__(self.head, self.door)
        self.marks = self._marks.store
        self._asked = self.head.entry  # where the client's history ends
        self.command_filter = commands.CommandFilter()
        # By `id`, among the turns that a client sends again after its summary:
        self._spent: set[int] = set()  # commands that have had their effect, and what those took back
        self._resent: set[int] = set()  # prompts that the thread has, which an undo must not count twice

    def take(self, message: Message, hash: bytes | None, *, trusted: bool = False) -> None:
        """Go past one of the client's messages. `hash` is that of the history through it, if that is at hand.

        With `trusted` its reasoning stays, whoever it was written for.
        """
        before, self.hash = self.hash, hash or self._hash_after([message])
        rest: Message | None = message
        typed: list[commands.Command] = []
        if id(message) in self._spent:
            rest = None
            if message.results and self.head.view.tail.open:  # their calls were made before what was undone
                rest = compose(message.format, message.role, *message.results)
        elif self.client.commands:
            rest, typed = self.command_filter.sift(message)
        thinks = bool(rest and _unhashed_parts([rest]) and self._shows_thinking(rest, trusted))
        if rest:
            self._append(rest, thinking=thinks)
        if thinks or is_hosted_search(message.raw):  # the hash leaves these out, so another chat's may differ
            self._marks.note_private()
        for command in typed:
            with suppress(BudgetTooSmall):  # the command's answer says so
                commands.take_effect(self.head, command)
        if self.recognised and self.hash != before:
            put = self._marks.put_reply if thinks else self._marks.put
            put(self.hash, self.head.entry)

    def _shows_thinking(self, message: Message, trusted: bool) -> bool:
        if trusted or self.client.trusted:
            return True
        # Nothing private outlasts the tick of such a clock, so each request would store the whole history again.
        system = self.head.view.setup.system_text
        if self.client.anonymous and without_clock(system) != system:
            return False
        return not _has_signed_thinking(message)

    def _append(self, message: Message, *, thinking: bool) -> None:
        head = self.head
        accepted = tools.was_accepted(head, message, self._has_run)
        resent = id(message) in self._resent
        said = head.append(message, strays=True, thinking=thinking, accepted=accepted, resent=resent).said
        if any(said.answers):
            try:
                tools.take_effect(head, said)
            except InvalidInput as error:  # the client has since changed its setup, and must not be left stuck
                warnings.warn(f"a fold or a table update was not applied: {error}", TimeslipWarning, stacklevel=1)

    def answered_by_us(self, answer: Sequence[Message]) -> None:
        """Close a request that was a command. Its answer is not stored, but the next history will have it."""
        with self.head.writing():  # which finds out if it has been deleted, so that no mark is left to lead there
            self._marks.put(self._hash_after(answer), self.head.entry)
            self._mark_for_later(answer)
            self.move_name()

    def _mark_for_later(self, reply: Sequence[Message]) -> None:
        for hash in self._later_hashes:
            self._marks.put(self._hash_after(reply, hash), self.head.entry)

    def move_name(self) -> None:
        """Point the conversation's name here, and keep what a program has written under it during the request."""
        if self.client.program_name:
            repeat_program_edits(self.head, self.client.program_name)
        if self.client.name:
            self.head.forest.tree.put(self.client.name, self.head.entry)

    def mark_of(self, call: tools.Ran) -> bytes:
        """Return the key that records that this call ran. Providers reuse ids, so it covers the prompts before it."""
        number, _, _ = call
        prompts = [plain(raw) for raw in self.history[:number] if raw.get("role") == "user"]
        return self.marks.keyed(["ran", self.door, self.client.owner, self.client.name, prompts, call])

    def _has_run(self, call: tools.Ran) -> bool:
        return self.marks.get(self.mark_of(call)) is not None

    def after_compaction(self, setup: Setup, seed: bytes, kept: list[Message], following: list[Message]) -> None:
        """The client has only `kept` before the summary that opens `following`. Go on from where it had got to."""
        forest, marks = self.head.forest, self._marks
        summary = summary_in(following[0]) or next((message.speech for message in following if message.speech), "")
        key = marks.store.keyed([seed.hex(), summary])
        end = marks.get(key) or self._just_summarised() or next(self._branches(setup), self.head.entry)
        if quoted := marks.store.get(summarised := marks.store.keyed(["summarised", self.client.name])):
            marks.store.drop(summarised)
            # Later prompts that OpenCode does not send again were taken back by its own undo.
            later = commands.prompts_among(forest.tree.walk(end, since=quoted.depth + 1))
            if gone := next((one for one in later if not commands.is_quoted(one, following)), None):
                end = forest.tree.get(str(gone.parent))
        self.head = head = Head(forest, forest.point(end))
        marks.put(key, head.entry)  # a later branch from before the summary must not hear of what followed it
        if self.client.commands and end.number:
            self._note_old_turns(following[1:])
        with head.writing():
            going_on.carry_on(head, following)
            # Prompts that it kept are in the thread already, where a redaction may have reached them.
            shown = {item.message.text for item in head.view.shown}
            said, _ = commands.without_commands(kept)
            for message in said:
                is_new = message.role == "system" and message.text not in shown
                if is_new or not end.number or message.text == OPENCODE_ASKS:
                    head.append(message, strays=True, thinking=False)
        self.hash = self._hash_after(kept)

    def _note_old_turns(self, messages: list[Message]) -> None:
        """Those of the messages after a summary that have had their replies, and any prompt that still awaits one."""
        view, old = self.head.view, 0
        for count, message in enumerate(messages, 1):
            if message.role == "assistant":
                if message.speech.startswith(commands.UNMANAGED):
                    break
                old = count
        self._spent = set(map(id, commands.spent_among(messages[:old])))
        if view.tail.open or not view.ends_with_reply:
            old += 1
        typed = {what_was_typed(item.message.speech) for item in view.shown if item.message.from_user} - {""}
        self._resent = {id(one) for one in messages[:old] if one.role == "user" and what_was_typed(one.speech) in typed}

    def _just_summarised(self) -> Entry | None:
        """The newest entry, if the client's request for its summary led there."""
        forest = self.head.forest
        newest = self._ends(self.head.entry)[0]
        prompts = [item.message for item in forest.point(newest).view.shown if item.message.from_user]
        return newest if prompts and asks_for_a_summary(prompts[-1]) else None

    def _branches(self, setup: Setup, of: Entry | None = None) -> Iterator[Entry]:
        """Their ends, newest first. A session's side requests, such as for a title, have no tools and are left out."""
        forest = self.head.forest
        for end in self._ends(of or self.head.entry):
            if forest.point(end).view.setup.own_tools or not setup.own_tools:
                yield end

    def inherit_pins(self, parent: str) -> None:
        """Show what is pinned in that conversation now, and no more. It goes in as text, which takes no number."""
        head, forest = self.head, self.head.forest
        if (end := forest.tree.named(parent)) is None:
            return
        if not forest.point(end).view.setup.own_tools:  # a side request may have moved the name
            end = next(self._branches(head.view.setup, end), end)
        theirs = forest.point(end).view
        wanted = [*edits.pinned_texts(theirs), *(item.message.text for item in edits.pins(theirs))]
        held = edits.pinned_texts(head.view)
        for text, id in held.items():
            if text not in wanted:
                head.edit(Insertion("pin"), partial(edits.without_pin, id=id))
        for text in reversed(wanted):
            if text not in held:
                _pin_text(head, compose(head.view.setup.format, "user", Text(text)))

    def abandoned(self) -> tuple[Head, int]:
        """The branch that had the conversation's latest reply, and how many prompts it has of its own."""
        forest, here = self.head.forest, self.head
        if self.client.anonymous:
            raise InvalidInput(
                "a branch of a chat with no name could be another person's: send x-timeslip-conversation, "
                "or use `timeslip run` or `--single-user`"
            )
        for end in self._branches(here.view.setup):
            fork = forest.tree.fork(end, here.entry)
            assert fork
            head = Head(forest, forest.point(end))
            theirs, ours = list(head.since(fork)), list(here.since(fork))
            replies = [entry.time for entry in theirs if entry.speaker == "assistant"]
            # A reply or a bottle here since then shows that the user has gone on from that rewind.
            gone_on = [entry.time for entry in ours if entry.speaker == "assistant"]
            gone_on += [entry.time for entry in ours if isinstance(entry.body, Rewind) and entry.body.note]
            if replies and max(replies) > max(gone_on, default=0):
                return head, sum(entry.speaker == "user" for entry in theirs)
        raise InvalidInput("there is no abandoned branch: type this straight after an undo or your client's own rewind")

    def bring_back(self, abandoned: Head, note: str) -> None:
        """Go on from here, with a note from the branch that `abandoned` gave."""
        abandoned.rewind(self.head.entry, note)
        self.head = abandoned

    def _ends(self, of: Entry) -> list[Entry]:
        """Of the conversation's branches, newest first. The client never saw a re-run, so each stops short of any."""
        forest = self.head.forest
        ends = [before_reruns(forest, forest.tree.get(leaf.id)) for leaf in forest.tree.leaves(of.conversation)]
        return sorted(ends, key=lambda end: (end.time, end.segment, end.depth), reverse=True)

    def ready(self) -> None:
        """A retry starts from here, past any new setup and reminder."""
        self._asked = self.head.entry
        if not self.first_request:
            self._marks.put(self.hash, self._asked)

    def answer(self, turn: Turn, answer: Answer) -> None:
        """Record a reply whose calls to our tools the client will not see, and answer those."""
        head = self.head
        self._marks.note_private()
        with head.writing(answer.messages):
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
        reply = answer.messages if shown is None else shown
        hash = self._hash_after(reply)
        calls_ours = any(self.head.view.setup.our_tool(call.name) for call in answer.calls)
        if _unhashed_parts(answer.messages):
            self._marks.note_private()
        with self.head.writing(answer.messages):
            if trace := self._join_earlier(turn, answer, hash):
                turn.count(answer)
                self.head.write(RunEnd(answer.stop, self.door), id=self.id, trace=trace)
            elif shown is not None and answer.stop == "calls" and calls_ours:
                self.answer(turn, answer)
            else:
                turn.answered(answer)
            self.close(answer.stop)
            if hash != self.hash:
                self._marks.put_reply(hash, self.head.entry, repeated=trace is not None)
                self._mark_for_later(reply)

    def close(self, stop: Stop, error: str | None = None) -> None:
        head = self.head
        with head.writing():
            super().close(stop, error)
            if head.entry.number == self._asked.number:  # a retry need not be a branch, and keeps any eviction
                hash = self._marks.retry_of(self.hash) if self.first_request else self.hash
                self._marks.put(hash, head.entry)
            self.move_name()

    def _hash_after(self, messages: Sequence[Message], start: bytes | None = None) -> bytes:
        hash = start or self.hash
        for message in messages:
            hash = roll(hash, message, self.client.likeness)
        return hash

    def _join_earlier(self, turn: Turn, answer: Answer, hash: bytes) -> Trace | None:
        """If a retry has had the same reply as before, move to where that one ended, and return the trace for there."""
        forest, asked = self.head.forest, self._asked
        had_hidden_rounds = self.head.entry.id != asked.id
        if had_hidden_rounds or hash == self.hash or hash != self._hash_after(answer.messages):
            return None
        earlier = self._marks.get(hash)
        if earlier is None or earlier.number != asked.number + len(answer.messages):
            return None
        if self.client.anonymous and _unhashed_parts(answer.messages) != _unhashed_parts(self._reply_at(earlier)):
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
        numbers = range(self._asked.number + 1, end.number + 1)
        return [self.head.forest.tree.message(end, number).said.message for number in numbers]

    def _can_merge_with(self, earlier: Entry) -> bool:
        """Whether that chat has got no further than this one, and this one has nothing of its own to lose."""
        tree = self.head.forest.tree
        if not self.first_request or self.head.view.setup.workspace or tree.latest(self._asked, "run"):
            return False
        return tree.newest(earlier.conversation).id == earlier.id


# Pins and table rows that a program writes to the timeline that bears the name of a framework's conversation.


def past_program_edits(forest: Forest, entry: Entry, name: str) -> Entry:
    """Where the name is, if only edits lie between `entry` and there."""
    named = forest.tree.named(name)
    if named and named.number == entry.number and forest.tree.holds(named, entry):
        return named
    return entry


def repeat_program_edits(head: Head, name: str) -> None:
    """Write again at `head` what was written at `name` since they parted, unless that is a branch of the history."""
    tree = head.forest.tree
    named = tree.named(name)
    if named is None or tree.holds(head.entry, named):
        return
    fork = tree.fork(named, head.entry)
    written: list[Entry] = []
    for entry in tree.walk(named, since=fork.depth + 1 if fork else 0):
        if isinstance(entry.body, Said) and not entry.body.pinned:
            return
        written.append(entry)
    for entry in written:
        match entry.body:
            case TableWrite(rows):
                head.update_table(rows, announce=True)
            case Pin(number, removed=False):
                _pin(head, tree.message(named, number))
            case Said():
                _pin(head, entry)
    tree.put(name, head.entry)


def _pin(head: Head, entry: Entry) -> None:
    """A framework's messages are known by their numbers, so one that it lacks goes in as text, before them all."""
    message, view = entry.said.message, head.view
    if entry.number <= view.number and (own := head.locate(entry.number)).text == message.text:
        head.pin(own)
    else:
        _pin_text(head, message)


def _pin_text(head: Head, message: Message) -> None:
    id = new_id()
    head.edit(Insertion("pin"), lambda view: edits.with_pinned_text(view, message, id), id=id)
