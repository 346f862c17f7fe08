"""The files that undone prompts left changed: saving them at each prompt, offering them, and putting them back once."""

import threading
import warnings
from concurrent.futures import Future
from itertools import takewhile

from timeslip.core.entries import Entry, Rewind, Snapshot
from timeslip.errors import InvalidInput, TimeslipWarning
from timeslip.formats import accept
from timeslip.mirror import commands
from timeslip.mirror.run import ClientRun
from timeslip.policy.clients import is_from_a_person
from timeslip.timeline import files
from timeslip.timeline.head import Head

KEPT = 20  # of a conversation's prompts have their files
LONGEST_WAIT = 2.0  # seconds


class Saving:
    """Saves the files while the model answers, if the request is for a new prompt."""

    def __init__(self, head: Head, workspace: str) -> None:
        self._head, self._workspace = head, workspace
        self._taken: Future[str] = Future()
        unanswered = takewhile(lambda item: item.message.role != "assistant", reversed(list(head.view.shown)))
        self.pending = any(is_from_a_person(item.message) for item in unanswered)
        if self.pending:
            threading.Thread(target=self._take, daemon=True).start()

    def _take(self) -> None:
        forest, entry = self._head.forest, self._head.entry
        try:
            snapshots = files.snapshots_of(forest, self._workspace, credentials=False)
            root, stale = files.root_id(forest, entry), files.at_older_prompts(forest, entry.conversation, KEPT - 1)
            snapshots.repository.create()
            self._taken.set_result(taken := snapshots.take(root))
            if expired := stale - {taken}:
                snapshots.free_some(root, expired, keep_index=True)
        except Exception as error:  # the session goes on without its files
            warnings.warn(f"saving the files at a prompt failed: {error}", TimeslipWarning, stacklevel=1)
            if not self._taken.done():
                self._taken.set_result(files.FAILED)

    def finish(self) -> None:
        """Call it before the client can act on the reply. A save that is late goes on, to make the next one quick."""
        self.pending = False
        try:
            taken = self._taken.result(LONGEST_WAIT)
        except TimeoutError:
            taken = files.FAILED
        self._head.write(Snapshot("", workspace=self._workspace), snapshot=taken)


def undone(head: Head) -> tuple[int, Entry | None]:
    """How many prompts the latest undo took back, and the entry that has the files from before them."""
    tree, undo = head.forest.tree, head.forest.tree.latest(head.entry, "rewind")
    assert undo
    entries = list(tree.walk(tree.get(undo.body_as(Rewind).source), since=undo.depth))
    saved = None
    for entry in takewhile(lambda entry: entry.speaker != "assistant", entries):
        if files.is_at_a_prompt(entry) and files.is_snapshot(entry.files):
            saved = entry
    return len(commands.prompts_among(entries)), saved


def offer(run: ClientRun, saved: Entry) -> files.Restored:
    """Say what a restore would change, and note that it may. Raises `WorkspaceError`."""
    restore = files.Restore(run.head.forest, saved)
    if restore.preview.changes:
        with run.head.writing():
            run.marks.put(_key(run, "offered"), run.head.write(restore.record, snapshot=restore.present))
    return restore.preview


def restore(run: ClientRun) -> files.Restored:
    """Put back the files that were offered. Raises `InvalidInput` or `WorkspaceError`."""
    head, format = run.head, run.head.view.setup.format
    with head.writing():
        offered = run.marks.get(_key(run, "offered"))
        if not offered or not commands.follows_an_undo([accept(raw, format) for raw in run.history]):
            raise InvalidInput("`timeslip: restore` works only straight after a `timeslip: undo` that listed files")
        if run.marks.get(_key(run, "restored")):
            raise InvalidInput("a restore acts only once, and this one has been asked for before")
        said = head.forest.tree.everything(offered.conversation, kinds=["message"])
        if any(entry.speaker == "assistant" and entry.time > offered.time for entry in said):
            raise InvalidInput("`timeslip: restore` works only straight after its undo, and the model has worked since")
        run.marks.put(_key(run, "restored"), offered)
    record = offered.body_as(Snapshot)
    plan = files.Restore(head.forest, head.forest.tree.get(record.before), record.touched)
    if not plan.preview.changes:
        return plan.preview
    return plan.apply(head.write(plan.record, snapshot=plan.present).id)


def _key(run: ClientRun, stage: str) -> bytes:
    """Of the latest undo. A fork has another name, and so none of its marks."""
    undo = run.head.forest.tree.latest(run.head.entry, "rewind")
    return run.marks.keyed([stage, run.client.name, undo and undo.id])
