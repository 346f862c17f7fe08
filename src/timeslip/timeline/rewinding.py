"""Rewinding and restoring, in the order that cannot lose work: save, record, and only then touch the files."""

from dataclasses import dataclass

from timeslip.core.entries import Entry
from timeslip.core.message import Call
from timeslip.timeline import runs
from timeslip.timeline.files import Restore, Restored
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head


@dataclass(frozen=True)
class Rewound:
    head: str
    effects: list[Call]  # calls made on the abandoned branch: going back does not undo what they did
    files: Restored | None = None  # if they were restored


def rewind(head: Head, to: Entry, note: str | None, restore: Restore | None) -> Rewound:
    if paused := runs.pause_at(Head(head.forest, head.forest.point(to))):
        runs.require_undecided(head.forest, paused)  # or nothing could go on from there
    if restore is None:
        effects = head.rewind(to, note)
        return Rewound(head.entry.id, effects)
    with head.writing():
        undo = save_present(head.forest, restore, head.entry)
        effects = head.rewind(to, note)
    return Rewound(head.entry.id, effects, restore.apply(undo))


def save_present(forest: Forest, restore: Restore, after: Entry | None = None) -> str | None:
    """Record the files that `restore` will replace, in an entry that follows `after` or else the newest one."""
    if not restore.preview.changes:
        return None
    head = Head(forest, forest.point(after or forest.tree.newest(restore.to.conversation)))
    same_workspace = str(restore.snapshots.workspace) in (head.view.setup.workspace, restore.record.workspace)
    if not same_workspace or head.entry.conversation != restore.to.conversation:
        head = Head(forest, forest.point(restore.to))
    return head.write(restore.record, snapshot=restore.present).id
