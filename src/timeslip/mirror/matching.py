"""Keeping a tree in step with a client that has its own history, and sends all of it every time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from timeslip.core.entries import Cut, Entry, Rewind, Setup
from timeslip.core.message import Format, Json, Message, Text
from timeslip.errors import InvalidInput
from timeslip.formats import accept, compose
from timeslip.formats.fingerprint import History, Shortcuts, is_hosted_search, plain, roll
from timeslip.formats.responses.messages import needing_reasoning
from timeslip.mirror import commands, going_on
from timeslip.mirror.marks import ChatMarks, without_clock
from timeslip.mirror.run import Client, ClientRun, past_program_edits, repeat_program_edits
from timeslip.policy import clients, timing
from timeslip.timeline.forest import Forest, is_name
from timeslip.timeline.head import Head
from timeslip.timeline.marks import Marks
from timeslip.turn import tools
from timeslip.turn.cycle import prepare
from timeslip.turn.tools import Outcome
from timeslip.upkeep import fingerprints

_LONGEST_NAME = 180  # which leaves room for a tenant


@dataclass(frozen=True)
class _Hashed:
    """What a history can be known by. Hashes are by the number of messages that they cover."""

    seed: bytes
    hashes: dict[int, bytes]
    sought: dict[int, bytes]  # the same, unless an earlier release marked it
    as_a_fork: dict[int, bytes]  # whatever its session's name
    later: list[bytes]  # of all of it, as it may come next time
    least: int  # messages that must be known
    likely_known: int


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

    def storable(self, name: str) -> str:
        """A client's name for a conversation, or a hash of it if it cannot be a timeline's."""
        if is_name(name) and len(name) <= _LONGEST_NAME:
            return name
        return self.marks.keyed(name).hex()

    def follow(self, client: Client, setup: Setup, history: list[Json], *, asking: bool = True) -> ClientRun:
        """Record what is new in `history`, and return the run that answers it.

        Without `asking`, no request is to follow, so `setup` is only for a conversation that is new.
        Raises `InvalidInput` or `BudgetTooSmall`, storing nothing.
        """
        opening = opening_of(history, setup.format)
        setup, history = replace(setup, opening=plain(opening)), history[len(opening) :]
        marks = self.marks_of(client, setup)
        sent = History(history, setup.format)
        hashed = self._hashed(client, setup, sent, marks)
        # Only after hashing: marks are of what the client sends, so that a redaction leaves them matching.
        masked = fingerprints.load(self.forest).masked
        setup = replace(setup, system=masked(setup.system), opening=masked(setup.opening), tools=masked(setup.tools))
        unknown = history[hashed.likely_known :]
        if (safe := masked(unknown)) is unknown:  # so the messages that hashing has described will do
            expected = list(map(sent.message, range(hashed.likely_known, len(history))))
        else:
            expected = [accept(raw, setup.format) for raw in safe]
        lock = hashed.seed if client.name else self.marks.keyed([hashed.seed.hex(), history[:1]])
        self.forest.count_ahead(expected)
        with self.forest.transaction(lock.hex()):
            head, known = self._find(client, marks, hashed.sought, hashed.least)
            recognised = head is not None or bool(client.name)
            if head is None:
                head, known = self._begin(client, setup, marks, hashed)
            hash = hashed.hashes[known] if known else hashed.seed
            first = hashed.least > len(history)
            run = ClientRun(
                self.door, client, marks, head, hash, history, hashed.later, first_request=first, recognised=recognised
            )
            news = [accept(raw, setup.format) for raw in masked(history[known : hashed.likely_known])]
            news += expected[max(0, known - hashed.likely_known) :]
            _record(run, setup, news, hashed, asking=asking)
        return run

    def _hashed(self, client: Client, setup: Setup, sent: History, marks: ChatMarks) -> _Hashed:
        history, system = sent.raws, ""
        if not (client.name or client.any_system):
            system = without_clock(setup.system_text.strip())
            if not history:
                raise InvalidInput("it has no messages")
        seed = self.marks.keyed([self.door, client.owner, client.likeness, setup.format, client.name, system])
        chain = partial(self._shortcuts.chain, likeness=client.likeness)
        hashes = chain(seed, sent)  # first, since it checks each message
        least = _least_known(client, history)
        known = _likely_known(marks, hashes, least)
        if not known and 0 not in hashes:  # the shortcuts covered only its end
            hashes = chain(seed, sent, whole=True)
            known = _likely_known(marks, hashes, least)
        sought = hashes
        if any(map(is_hosted_search, history[known:])):
            earlier = {0: seed}  # as an earlier release made them
            for count in range(len(history)):
                earlier[count + 1] = roll(earlier[count], sent.message(count), client.likeness, searches=True)
            if _likely_known(marks, earlier, least) > known:
                sought, hashes = earlier, chain(seed, sent, whole=True)
        as_a_fork, later = {}, []
        if client.name and client.likeness == "usual" and (reworded := _without_reminder(history)):
            later.append(chain(seed, History(reworded, setup.format))[len(reworded)])
        if client.is_a_session:
            fork_seed = self.marks.keyed(["fork", self.door, client.owner, client.likeness, setup.format, setup.scope])
            as_a_fork = chain(fork_seed, sent, whole=not known)
            later.append(as_a_fork[len(history)])
        return _Hashed(seed, hashes, sought, as_a_fork, later, least, known)

    def _begin(self, client: Client, setup: Setup, marks: ChatMarks, hashed: _Hashed) -> tuple[Head, int]:
        """A new conversation, handed over, forked or empty, and how many of the client's messages it already has."""
        forest, known = self.forest, 0
        if client.hand_over and (source := self._to_take_over(client, setup)):
            head = going_on.take_over(forest, source, setup, client.hand_over.root)
        elif hashed.as_a_fork and (forked := marks.longest(hashed.as_a_fork, 1)):
            place, known = forked
            head = going_on.copy_of(forest, forest.tree.at_key(place), setup)
            marks.put(hashed.hashes[known], head.entry)
        else:
            head = Head.start(forest, setup)
        start = forest.tree.at(head.entry.conversation, 0) if known else head.entry
        # Marked at once, to be known for a client's. With a name, even an edit of its opening is a branch.
        marks.put(hashed.seed if client.name else self.marks.keyed(start.id), start)
        return head, known

    def for_a_summary(self, client: Client, asked: Message) -> Message:
        """OpenCode's request for its summary, less what was undone. The last prompt that it quotes is marked.

        Raises `InvalidInput` if it quotes an undo, which the store has not seen.
        """
        tree = self.forest.tree
        if not (client.name and (end := tree.named(client.name))):
            if client.commands:
                commands.require_no_quoted_undo([asked])
            return asked
        entries = list(tree.walk(end))
        prompts = commands.prompts_among(entries)
        masked = accept(fingerprints.load(self.forest).masked(asked.raw), asked.format)
        last = next((prompt for prompt in reversed(prompts) if commands.is_quoted(prompt, [masked])), None)
        with self.forest.transaction():
            self.marks.put(self.marks.keyed(["summarised", client.name]), last or end)
        undos = [entry for entry in entries if isinstance(entry.body, Rewind) and not entry.body.note]
        if not undos:
            if commands.UNMANAGED in asked.speech:
                commands.require_no_quoted_undo([asked])
            return asked
        # The client sends later prompts again, unless its own undo has taken them back.
        reached = (last or undos[-1]).depth
        if later := [prompt for prompt in prompts if prompt.depth > reached]:
            end = tree.get(str(later[0].parent))
        return compose(asked.format, "user", Text(clients.with_quotation(asked, self.forest.point(end).view)))

    def _to_take_over(self, client: Client, setup: Setup) -> Entry | None:
        """None once it has been taken, and for a session's side request, which has no tools."""
        has_tools = setup.own_tools or any("tools" in raw for raw in setup.opening)
        if not client.hand_over or (client.is_a_session and not has_tools):
            return None
        found = self.forest.tree.many(client.hand_over)
        return None if client.hand_over.root in found else found.get(client.hand_over.source)

    def marks_of(self, client: Client, setup: Setup) -> ChatMarks:
        system = setup.system_text if client.anonymous else None
        return ChatMarks(self.forest, self.marks, user=client.user, system=system)

    def _find(self, client: Client, marks: ChatMarks, hashes: dict[int, bytes], least: int) -> tuple[Head | None, int]:
        """The end of the longest known part of a history, and how many messages that is."""
        entry, known = None, max(hashes)
        if least > known:
            entry = marks.claim_failed(hashes[known])
        elif found := marks.longest(hashes, least):
            entry, known = self.forest.tree.at_key(found[0]), found[1]
        if entry is None:
            return None, 0
        if client.program_name:
            entry = past_program_edits(self.forest, entry, client.program_name)
        return Head(self.forest, self.forest.point(entry)), known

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


def _record(run: ClientRun, setup: Setup, news: list[Message], hashed: _Hashed, *, asking: bool) -> None:
    """Write the messages with which the run's history ends, and all else that is due before its request."""
    client, known = run.client, len(run.history) - len(news)
    may_compact = client.name and not client.any_system  # a framework's own summary is only a message
    if may_compact and (at := clients.summary_at(news, opening=not known)) is not None:
        run.after_compaction(setup, hashed.seed, news[:at], news[at:])
        news = news[at:]
    with run.head.writing():
        if not asking:
            setup = replace(run.head.view.setup, opening=setup.opening)
        run.head.configure(setup)
        if client.commands:
            run.command_filter.awaiting = latest_command(run.history[:known], setup.format)
        whole, far_back = needing_reasoning(news), timing.far_back(news, setup.budget)
        taken = len(run.history) - len(news)
        for at, message in enumerate(news):
            if at < far_back and timing.would_overflow(run.head.view, message):
                run.head.edit(Cut(), timing.cut_for_no_model)
            run.take(message, hashed.hashes.get(taken + at + 1), trusted=at in whole)
        if client.program_name:
            repeat_program_edits(run.head, client.program_name)
        if client.parent:
            run.inherit_pins(client.parent)
        if asking:
            prepare(run.head)
        run.ready()


def _likely_known(marks: ChatMarks, hashes: dict[int, bytes], least: int) -> int:
    """How many messages `_find` will know, unless another writer comes first. It takes no lock."""
    found = marks.longest(hashes, least)
    return found[1] if found else 0


def _least_known(client: Client, history: list[Json]) -> int:
    """The fewest messages by which a conversation is recognised: with no name, through a reply that may be to come."""
    if client.name:
        return 0
    prompted = False
    for count, raw in enumerate(history, 1):
        is_hashed = raw.get("type") != "reasoning" and not is_hosted_search(raw)
        if raw.get("role") == "user":
            prompted = True
        elif prompted and raw.get("role", "assistant") == "assistant" and is_hashed:
            return count
    return len(history) + 1


def _without_reminder(history: list[Json]) -> list[Json] | None:
    """The history as OpenCode will send it, once it has moved its mode's reminder to a newer prompt."""
    for at in reversed(range(len(history))):
        match history[at]:
            case {"role": "user", "content": [*rest, {"text": str(last)}]} if last.startswith("<system-reminder>"):
                return [*history[:at], history[at] | {"content": rest}, *history[at + 1 :]] if rest else None
    return None


def latest_command(history: Sequence[Json], format: Format) -> commands.Command | None:
    """If the user's newest message is one, and has had no answer. A client may add system messages after it."""
    for raw in reversed(history):
        if raw.get("role") not in ("system", "developer"):
            command_filter = commands.CommandFilter()
            command_filter.sift(accept(raw, format))
            return command_filter.awaiting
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
