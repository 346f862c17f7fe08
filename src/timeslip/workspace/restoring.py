"""Putting files back, without ever losing one.

A path is changed only if what is there now is, byte for byte, what a snapshot has just saved. Folders are entered one
at a time and never through a link, so nothing outside the workspace can be reached.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from timeslip.errors import InvalidInput, WorkspaceError
from timeslip.workspace import permissions
from timeslip.workspace.permissions import Permissions
from timeslip.workspace.scan import LARGEST_FILE
from timeslip.workspace.snapshots import DRAFT, Blob, FileDifference, Snapshots

_LINK = "120000"
_CLOCK_TICK = 0.01  # seconds by which a file's date may be behind the time at which it was written


@dataclass(frozen=True)
class RestorePlan:
    target: str
    paths: list[str]  # that it is limited to, within the workspace
    steps: list[FileDifference]  # deletions first, since a file may be in a folder's way
    left_alone: dict[str, str]
    present: str  # the snapshot that undoes it
    touched: list[str]  # the paths of its steps, and of any interrupted restore that it finishes
    finishes: bool


def plan(
    snapshots: Snapshots,
    target: str,
    taken: float,
    paths: Sequence[str],
    touched: Sequence[str],
    conversation: str | None,
) -> RestorePlan:
    """Save the present, and work out the way to `target`, which was `taken` at that time, within any `paths`.

    To undo a restore, give the paths that it `touched`: they go back even if they are ignored by now. If the same
    restore was interrupted, this one finishes it: it spares the same files, and its undoing takes back both.
    """
    workspace, left_then = snapshots.workspace, snapshots.left_alone(target)
    wanted = [_within(workspace, path) for path in paths]
    limits = sorted(map(str, wanted))
    interrupted = snapshots.repository.note("restoring")
    finishes = (interrupted.get("target"), interrupted.get("paths")) == (target, limits)
    begun: set[str] = set()
    if finishes:
        begun = set(interrupted["touched"])
        left_then |= snapshots.left_alone(interrupted["present"])
    ours = begun.union(touched)
    differing = snapshots.differences(snapshots.take(None), target)
    present = snapshots.take(conversation, reread=[step.path for step in differing if step.old], forced=sorted(ours))
    left = {path: why for path, why in (left_then | snapshots.left_alone(present)).items() if DRAFT not in path}

    def chosen(path: str) -> bool:
        return not wanted or any(PurePosixPath(path).is_relative_to(folder) for folder in wanted)

    steps = [step for step in snapshots.differences(present, target) if chosen(step.path)]
    for path, folder in zip(paths, wanted, strict=True):
        known = any(PurePosixPath(step.path).is_relative_to(folder) for step in steps)
        if not known and not finishes and not os.path.lexists(workspace / folder):
            raise InvalidInput(f"there is no {path} in the workspace, now or at that point")
    done = begun.difference(step.path for step in steps)
    if any(path.endswith(".gitignore") for path in (*begun, *(step.path for step in differing))):
        newer = [step.path for step in steps if not step.new and step.path not in ours]
        left |= dict.fromkeys(snapshots.ignored_at(target, newer), "ignored")
    steps = [step for step in steps if not _is_left_alone(step.path, left, ours=step.path in ours)]
    left |= _possibly_moved(snapshots, target, taken, [step for step in steps if step.path not in ours])
    left |= _blocked(workspace, steps, left)
    steps = sorted((step for step in steps if step.path not in left), key=lambda step: bool(step.new))
    for path in left_then.keys() & left.keys():
        if not os.path.lexists(workspace / path):
            left[path] = f"{left[path]} then, and has since gone"
    listed = {path: why for path, why in sorted(left.items()) if chosen(path)}
    if done and conversation:
        present = snapshots.combine(present, interrupted["present"], done, conversation)
    return RestorePlan(
        target, limits, steps, listed, present, [*sorted(done), *(step.path for step in steps)], finishes
    )


def _within(workspace: Path, path: str) -> PurePosixPath:
    """A path that is relative to the workspace, or absolute. Its last part may be a link, and is not followed."""
    whole = Path(os.path.normpath(workspace / path))
    for candidate in (whole, whole.parent.resolve() / whole.name, whole.resolve()):
        if candidate.is_relative_to(workspace):
            return PurePosixPath(candidate.relative_to(workspace))
    raise InvalidInput(f"{path} is outside the workspace {workspace}")


def _is_left_alone(path: str, left: dict[str, str], *, ours: bool) -> bool:
    """Itself, or with a folder that holds it. One of `ours`, which a restore wrote, goes back in an ignored folder."""
    reasons = {left[f"{folder}/"] for folder in PurePosixPath(path).parents if f"{folder}/" in left}
    if ours:
        reasons.discard("ignored")
    return path in left or bool(reasons)


def _blocked(workspace: Path, steps: list[FileDifference], left: dict[str, str]) -> dict[str, str]:
    """The paths whose steps cannot be taken, with the reason."""
    blocked = {}
    for step in steps:
        holder = next(f for f in (workspace / step.path).parents if os.path.isdir(f) and not f.is_symlink())
        if not os.access(holder, os.W_OK | os.X_OK):
            blocked[step.path] = "its folder is read-only"
    deleted = {step.path for step in steps if not step.new}.difference(left, blocked)
    for step in steps:
        if not step.old and (obstacle := _obstacle(workspace, step.path, deleted)):
            blocked[step.path] = f"{obstacle} is in its way"
    return blocked


def _obstacle(workspace: Path, path: str, deleted: set[str]) -> str | None:
    """Whatever will still be where a new file, or one of its folders, has to go."""
    for folder in reversed(PurePosixPath(path).parents[:-1]):
        if str(folder) in deleted or not os.path.lexists(workspace / folder):
            return None
        if not stat.S_ISDIR(os.lstat(workspace / folder).st_mode):
            return str(folder)
    return next((inner for inner in _files_at(workspace, path) if inner not in deleted and DRAFT not in inner), None)


def _files_at(workspace: Path, path: str) -> Iterator[str]:
    try:
        if not stat.S_ISDIR(os.lstat(workspace / path).st_mode):
            # Where names ignore case, this may be a file that is about to be deleted under another spelling.
            if PurePosixPath(path).name in os.listdir((workspace / path).parent):
                yield path
            return
        for name in os.listdir(workspace / path):
            yield from _files_at(workspace, f"{path}/{name}")
    except FileNotFoundError:
        return
    except OSError:
        yield path


def apply(snapshots: Snapshots, plan: RestorePlan) -> None:
    """Raises `WorkspaceError` at the first path that has changed since the plan, or that cannot be written."""
    repository, workspace = snapshots.repository, snapshots.workspace
    drafts = [path for path in snapshots.left_alone(plan.present) if PurePosixPath(path).name.startswith(DRAFT)]
    saved = snapshots.permissions(plan.target)
    with repository.locked(), repository.start("cat-file", "--batch", in_workspace=False) as git:
        for path in drafts:  # of a restore that was killed
            with suppress(OSError), _folder(workspace, path) as (folder, name):
                os.unlink(name, dir_fd=folder)
        for step in plan.steps:
            try:
                if step.new:
                    _write(workspace, step, _content(git, step.new), saved)
                else:
                    _delete(workspace, step)
            except OSError as error:
                raise WorkspaceError(f"cannot restore {step.path}: {error.strerror}") from error
        for path in plan.touched:
            if not os.path.lexists(workspace / path):
                _remove_emptied(workspace, PurePosixPath(path).parent)


def _content(git: Any, blob: Blob) -> bytes:
    requests, answers = git.stdin, git.stdout
    requests.write(f"{blob.id}\n".encode())
    requests.flush()
    header = answers.readline().split()
    if len(header) == 3:  # the id, the type and the size
        data: bytes = answers.read(int(header[2]) + 1)[:-1]
        if _id(data) == blob.id:
            return data
    raise WorkspaceError(f"the snapshot is damaged: its object {blob.id} cannot be read")


def _id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


@contextmanager
def _folder(workspace: Path, path: str, *, create: Permissions | None = None) -> Iterator[tuple[int, str]]:
    """The open folder that holds `path`, and its name there. Missing ones are made if `create` says how."""
    *folders, name = parts = path.split("/")
    if any(part.lower() in ("", ".", "..", ".git") for part in parts):
        raise WorkspaceError(f"the snapshot is damaged: it has the path {path}")
    current = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for depth, part in enumerate(folders, 1):
            access = None
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, 0o700, dir_fd=current)
                    access = permissions.for_folder(create, "/".join(folders[:depth]))
            current, outer = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current), current
            os.close(outer)
            if access:
                access.give_to(current)
        yield current, name
    finally:
        os.close(current)


def _opener(folder: int, mode: int = 0) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder)


def _require_saved(folder: int, name: str, step: FileDifference) -> None:
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return
    data = None
    if stat.S_ISLNK(status.st_mode):
        data = os.fsencode(os.readlink(name, dir_fd=folder))
    elif stat.S_ISREG(status.st_mode):
        with open(name, "rb", opener=_opener(folder)) as file:
            data = file.read(LARGEST_FILE + 1)
    if data is None or step.old is None or _id(data) != step.old.id:
        raise WorkspaceError(f"{step.path} has changed since it was saved a moment ago, so it was not touched")


def _delete(workspace: Path, step: FileDifference) -> None:
    with suppress(FileNotFoundError), _folder(workspace, step.path) as (folder, name):
        _require_saved(folder, name, step)
        os.unlink(name, dir_fd=folder)


def _write(workspace: Path, step: FileDifference, data: bytes, saved: Permissions) -> None:
    """The file is written under another name and then renamed, so that it is never seen in part."""
    assert step.new
    with _folder(workspace, step.path, create=saved) as (folder, name):
        draft, old = DRAFT + os.urandom(4).hex(), None
        with suppress(FileNotFoundError):
            old = os.lstat(name, dir_fd=folder)
        try:
            if step.new.mode == _LINK:
                os.symlink(data, draft, dir_fd=folder)
            else:
                with open(draft, "xb", opener=_opener(folder, 0o600)) as file:
                    permissions.for_file(saved, workspace, step.path, step.new.kind, old).give_to(file.fileno())
                    file.write(data)
            if old is not None and stat.S_ISDIR(old.st_mode):
                _remove_empty_tree(folder, name)
            _require_saved(folder, name, step)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def _remove_empty_tree(parent: int, name: str) -> None:
    for _, folders, _, folder in os.fwalk(name, topdown=False, dir_fd=parent):
        for inner in folders:
            os.rmdir(inner, dir_fd=folder)
    os.rmdir(name, dir_fd=parent)


def _remove_emptied(workspace: Path, folder: PurePosixPath) -> None:
    """A folder goes with its last file, unless we are standing in it."""
    for path in (folder, *folder.parents)[:-1]:
        try:
            with _folder(workspace, str(path)) as (parent, name):
                if os.path.samestat(os.lstat(name, dir_fd=parent), os.stat(".")):
                    return
                os.rmdir(name, dir_fd=parent)
        except FileNotFoundError:
            continue
        except OSError:
            return


def _possibly_moved(
    snapshots: Snapshots, target: str, taken: float, steps: Collection[FileDifference]
) -> dict[str, str]:
    """Return the paths among `steps` that may hold a file which `target` left alone at another path, with the reason.

    The snapshot, `taken` at that time, cannot put such a file back, so deleting it would lose the only copy.
    """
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
