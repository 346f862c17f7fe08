"""A transcript's steps as entries.

Each id is a hash of the parent's id and the content. So whatever was imported before is found again, wherever its
file has been since, and whatever differs becomes a branch. Changing the hash would make old imports look new.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import Entry, Fold, Setup, Trace, derived_id
from timeslip.core.items import insert
from timeslip.core.message import Format, Message, Role
from timeslip.core.view import Tail
from timeslip.errors import InvalidInput
from timeslip.formats import accept
from timeslip.timeline.forest import Draft, Forest, Point
from timeslip.timeline.head import Head
from timeslip.transcripts.transcript import Compaction, LoggedStep, Transcript

MOST_MESSAGES = 100_000  # in one conversation: an import has no budget, so all of them are in view

Progress = Callable[[float], None]  # told the share of some work that is done, from 0 to 1


class TranscriptWriter:
    """Puts one file's transcripts into the importer's draft of a store.

    It adds only the entries that the store does not have yet, and counts the messages among them in `added`. A message
    that cannot be stored is left out with a line in `warnings`, and what follows it is kept.
    """

    def __init__(self, draft: Draft, count: Callable[[str], int], warnings: list[str], progress: Progress) -> None:
        self.draft = draft
        self.forest = Forest(draft, count)
        self._progress = progress
        self.expected_steps = self._done = 0
        self.names: list[tuple[str, str, bool]] = []  # each with its head's id, and whether it is a bookmark
        self.roots: set[str] = set()  # of the conversations that the file has a part in
        self.warnings = warnings
        self.added = 0
        self._forks: dict[str, Point] = {}  # entries with children yet to come, whose views would be slow to load again

    def write_all(self, transcripts: list[Transcript]) -> list[Entry]:
        """Returns the live leaf of each one that could be read."""
        self.expected_steps = sum(len(transcript.steps) for transcript in transcripts)
        return [head for transcript in transcripts if (head := self._write(transcript))]

    def step_done(self) -> None:
        self._done += 1
        self._progress(self._done / self.expected_steps)

    def _write(self, transcript: Transcript) -> Entry | None:
        setup = transcript.setup
        if (size := len(transcript.steps)) > MOST_MESSAGES:
            raise InvalidInput(f"a conversation has {size:,} messages, over the limit of {MOST_MESSAGES:,}: split it")
        contents = {step: self.checked(step, setup.format) for step in transcript.steps}
        if not any(contents.values()):
            return None
        time = next((step.time for step in transcript.steps if step.time), 0)
        root = self.root(transcript.key or self._key(contents, setup), setup, time)
        entries: dict[LoggedStep | None, Entry] = {None: root}
        children = Counter(step.parent for step in contents)
        for step, content in contents.items():
            parent = self._parent(step, content, entries)
            if time and not step.time:
                step.time = parent.time
            children[step.parent] -= 1
            entries[step] = parent
            if content:
                entries[step] = self.add(parent, step, content, setup.format, forks=children[step.parent] > 0)
            self.step_done()
        self._forks.clear()
        return entries[transcript.live]

    def _parent(
        self, step: LoggedStep, content: Message | Compaction | None, entries: dict[LoggedStep | None, Entry]
    ) -> Entry:
        """Where the step goes. If it was imported without the recovered prompts before it, it stays where it is.

        Those prompts are then a short branch. To put them in line would store all the rest of the conversation twice.
        """
        before = step.parent
        while before and before.recovered:
            before = before.parent
        if content and before is not step.parent and self.draft.find(_entry_id(entries[before], step, content)):
            return entries[before]
        return entries[step.parent]

    def _key(self, contents: dict[LoggedStep, Message | Compaction | None], setup: Setup) -> str:
        """With no id, a chat is known by its first prompt or, if another has opened so, by its first reply too."""
        opening = _through_first("user", contents)
        exchange = _through_first("assistant", contents, after=len(opening))
        by_prompt = derived_id(*(message.raw for _, message in opening))
        by_reply = derived_id("replied", *(message.raw for _, message in exchange))
        if self.draft.find(_root_id(by_reply, setup)):
            return by_reply
        reached = self.draft.find(_root_id(by_prompt, setup))
        if reached is None:
            return by_prompt
        for step, message in exchange:
            following = self.draft.find(_entry_id(reached, step, message))
            if following is None:
                break
            reached = following
        else:
            if len(exchange) > len(opening):
                return by_prompt
        if self.forest.tree.tip(reached).id == reached.id:  # the same chat, which has grown since
            return by_prompt
        return by_reply

    def checked(self, step: LoggedStep, format: Format) -> Message | Compaction | None:
        if isinstance(step.content, Compaction):
            return step.content
        try:
            return accept(step.content, format)
        except InvalidInput as error:
            self.warnings.append(f"{step.where}: skipped: {error}")
            return None

    def root(self, key: str, setup: Setup, time: float) -> Entry:
        id = _root_id(key, setup)
        self.roots.add(id)
        return self.draft.find(id) or Head.start(self.forest, setup, id=id, time=time).entry

    def add(
        self, parent: Entry, step: LoggedStep, content: Message | Compaction, format: Format, *, forks: bool = False
    ) -> Entry:
        if isinstance(content, Compaction) and not parent.number:
            # What it sums up is in another file, so there is nothing to fold.
            content = accept({"role": "assistant", "content": content.summary}, format)
        id = _entry_id(parent, step, content)
        if entry := self.draft.find(id):
            return entry
        held = self._forks.pop(parent.id, None)
        head = Head(self.forest, held or self.forest.point(parent))
        if forks:
            self._forks[parent.id] = head.point
        if isinstance(content, Compaction):
            return _compact(head, content, id, step.time)
        self.added += 1
        trace = None
        if step.model or step.usage:
            trace = Trace(parent.id, "", step.model, 0, step.usage)
        return head.append(content, trace=trace, strays=True, id=id, time=step.time)


def _entry_id(parent: Entry, step: LoggedStep, content: Message | Compaction) -> str:
    if isinstance(content, Compaction):
        return derived_id(parent.id, step.key, content.summary)
    return derived_id(parent.id, step.key, content.raw)


def _root_id(key: str, setup: Setup) -> str:
    return derived_id(key, setup.format, setup.system, setup.tools)


def _through_first(
    role: Role, contents: dict[LoggedStep, Message | Compaction | None], *, after: int = 0
) -> list[tuple[LoggedStep, Message]]:
    """The messages up to the first in this role, not counting the first `after` of them, or thinking alone."""
    messages = []
    for step, content in contents.items():
        if isinstance(content, Message):
            messages.append((step, content))
            if content.role == role and len(messages) > after and (content.text or role == "user"):
                break
    return messages


def _compact(head: Head, compaction: Compaction, id: str, time: float) -> Entry:
    """A fold, made by hand because this one has already happened: it may be no shorter, and may keep old prompts."""
    view = head.view
    kept = [
        item
        for item in view.shown
        if item.id in view.pins or (item.message.role in ("user", "system") and item.message.text in compaction.kept)
    ]
    note = insert("note", wording.fold_note(compaction.summary, 1, view.number), view.number, view.count)
    # With a new tail, the next reply cannot be taken for a piece of one that has left the view.
    folded = replace(view, items=(*kept, note), tail=Tail())
    return head.edit(Fold(compaction.summary, 1, view.number), lambda _: folded, id=id, time=time)
