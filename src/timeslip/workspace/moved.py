"""Finding files that a snapshot left alone, and that have been moved since.

At its new path such a file looks like any other that was made later. But the snapshot cannot put it back at its old
one, so a restore that deleted it would take the only copy out of the workspace.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from timeslip.workspace.snapshots import Difference, Snapshots

_CLOCK_TICK = 0.01  # seconds by which a file's date may be behind the time at which it was written


def suspects(snapshots: Snapshots, target: str, taken: float, steps: Collection[Difference]) -> dict[str, str]:
    """The paths among `steps` that may hold such a file, with the reason. `target` was `taken` at that time."""
    workspace, unsaved = snapshots.workspace, snapshots.left_alone(target)
    gone = {PurePosixPath(path).name: path for path in unsaved if not os.path.lexists(workspace / path)}
    deletions = [step for step in steps if not step.new]
    found = {}
    for step in deletions:
        for name in PurePosixPath(step.path).parts:
            if name in gone:
                found[step.path] = f"may have been moved from {gone[name]}, which was not saved"

    # Under another name, only its date gives it away: it is older than the snapshot, which lacks its content.
    # A backup that was copied over a saved file looks the same, so that file is spared only if something has gone.
    taken -= _CLOCK_TICK
    candidates = steps if gone else deletions
    older = {
        step.path: step.old.id for step in candidates if step.old and _written_before(workspace / step.path, taken)
    }
    if older and _any_disturbed(workspace, unsaved, taken):
        saved = {blob.id for blob in snapshots.listing(target).values()}
        for path, id in older.items():
            if id not in saved:
                found.setdefault(path, "may have been moved from a path that was not saved")
    return found


def _written_before(path: Path, time: float) -> bool:
    try:
        return os.lstat(path).st_mtime < time
    except OSError:
        return False


def _any_disturbed(workspace: Path, paths: Iterable[str], since: float) -> bool:
    """Whether one of these has gone or may have been replaced, or is a folder that may have lost a file."""
    for path in paths:
        try:
            if os.lstat(workspace / path).st_ctime >= since:
                return True
            if path.endswith("/"):
                for folder, _, _ in os.walk(workspace / path):
                    if os.lstat(folder).st_ctime >= since:
                        return True
        except OSError:
            return True
    return False
