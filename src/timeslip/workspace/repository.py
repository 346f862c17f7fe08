"""Our own git repository for one workspace: where it lives, running git in it, and which stores claim its snapshots.

It is outside the workspace, and git is run with none of the user's configuration, so none of their hooks, filters or
conversions can touch a byte.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from timeslip import folders
from timeslip.errors import WorkspaceError

_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,  # we copy the user's into our own list
    "core.fileMode": "true",
    "core.symlinks": "true",
    "core.protectNTFS": "false",
    "core.protectHFS": "false",
    "core.logAllRefUpdates": "false",
    "core.fsync": "objects,reference",
    "core.fsyncMethod": "batch",
    "core.quotePath": "false",
    "gc.auto": "0",
}
# This file outranks any .gitattributes in the workspace.
_NO_CONVERSIONS = "* -text -eol -crlf -filter -ident -working-tree-encoding\n"
_NOBODY = {"NAME": "timeslip", "EMAIL": "timeslip", "DATE": "@0 +0000"}  # so that equal snapshots have equal ids
_TEMPORARY_PREFIX = "in-memory-"


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def without_git_variables() -> dict[str, str]:
    """We may be running inside one of the user's hooks, where these name their repository and index."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def lock_file(descriptor: int, *, wait: bool = True) -> None:
    """Until it is closed. Without `wait`, raises `OSError` if another has the lock."""
    try:
        import fcntl
    except ImportError:
        raise WorkspaceError("workspaces need Linux, macOS or WSL") from None
    fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


class Repository:
    """The one that every store on disk shares, or else one of its own `under` another folder."""

    def __init__(self, workspace: Path, under: Path | None = None) -> None:
        self.workspace = workspace
        self.path = (under or folders.snapshots()) / short_hash(str(workspace))
        self.warnings = b""  # from the last command
        self._held: list[int] = []

    @property
    def exists(self) -> bool:
        return (self.path / "info" / "attributes").exists()

    def create(self) -> None:
        if not self.exists:
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise WorkspaceError(f"cannot keep snapshots in {folders.snapshots()}: {error.strerror}") from error
            with self.locked():
                self.git("init", "--quiet", "--bare", "--template=", in_workspace=False)
                self.write("info/attributes", _NO_CONVERSIONS.encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other threads and processes. Git inherits the lock, so it is held until even an orphan has ended."""
        try:
            with (self.path / "timeslip.lock").open("w") as lock:
                lock_file(lock.fileno())
                self._held = [lock.fileno()]
                self._clear_up_after_a_kill()
                yield
        except OSError as error:
            raise WorkspaceError(f"cannot work on {self.workspace}: {error}") from error

    def _clear_up_after_a_kill(self) -> None:
        """Git then leaves its locks for HEAD, the index and the config, and half-made objects. Hold our own lock."""
        for stale in self.path.glob("[Hic]*.lock"):
            stale.unlink()
        for unfinished in self.path.glob("objects/tmp_objdir-*"):
            shutil.rmtree(unfinished)

    def start(
        self, *arguments: str, in_workspace: bool = True, scratch: Path | None = None
    ) -> "subprocess.Popen[bytes]":
        """`scratch` is a folder that stands in for the workspace, with an index of its own that starts empty."""
        environment = without_git_variables() | {
            "GIT_DIR": str(self.path),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "LC_ALL": "C",
            "GIT_LITERAL_PATHSPECS": "1",
            **{f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in _NOBODY.items()},
        }
        start_in = self.path
        if in_workspace:
            start_in = scratch or self.workspace
            environment["GIT_WORK_TREE"] = str(start_in)
        if scratch:
            environment["GIT_INDEX_FILE"] = str(scratch / ".git-index")
        if (git := shutil.which("git")) is None:
            raise WorkspaceError("a workspace needs git, which is not on the PATH")
        options = []
        for name, value in _CONFIG.items():
            options += ["-c", f"{name}={value}"]
        return subprocess.Popen(
            [git, *options, *arguments],
            cwd=start_in,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=self._held,
        )

    def git(self, *arguments: str, given: bytes = b"", **where: Any) -> bytes:
        with self.start(*arguments, **where) as process:
            output, self.warnings = process.communicate(given)
        if process.returncode:
            cause = " ".join(self.warnings.decode(errors="replace").split())[-300:]
            if process.returncode < 0:
                self._clear_up_after_a_kill()
                cause = f"signal {-process.returncode} ended it"
            raise WorkspaceError(f"git {arguments[0]} failed for {self.workspace}: {cause}")
        return output

    def read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return b""

    def write(self, name: str, data: bytes) -> None:
        target, draft = self.path / name, self.path / "draft"
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)

    def note(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.read(f"{name}.json") or b"{}"))

    def set_note(self, name: str, value: dict[str, Any]) -> None:
        self.write(f"{name}.json", json.dumps(value).encode())


def _missing_stores(stores: Collection[str]) -> list[str]:
    return [store for store in stores if os.path.isabs(store) and not os.path.exists(store)]


class Claims:
    """The snapshots that one store keeps, as refs. Use it only while the repository is locked.

    `store` is a file's real path, or else any name for the store.
    """

    def __init__(self, repository: Repository, store: str) -> None:
        self._repository = repository
        self._store = store

    def keep(self, conversation: str, id: str) -> None:
        """A store that was moved or copied by hand has no claim on the earlier snapshots, so it takes one now."""
        if not (folder := self._folder(conversation, self._store)).exists():
            self.join([conversation])
        if not (folder / id).exists():
            (folder / f"{id}.lock").unlink(missing_ok=True)
            self._repository.git("update-ref", str((folder / id).relative_to(self._repository.path)), id)

    def join(self, conversations: Collection[str]) -> None:
        """Keep whatever any store keeps of these."""
        if self._store not in (stores := self._repository.note("stores")):
            self._repository.set_note("stores", stores | {self._store: True})
        for conversation in conversations:
            ours = self._folder(conversation, self._store)
            for store in stores:
                for ref in self._folder(conversation, store).glob("?" * 40):
                    ours.mkdir(parents=True, exist_ok=True)
                    with suppress(FileExistsError):
                        os.link(ref, ours / ref.name)  # so that a daily backup costs no space

    def drop(self, conversation: str, ids: Collection[str]) -> None:
        """Give up some of a conversation's snapshots, for this store and for any whose file has gone."""
        if not self._folder(conversation, self._store).exists():
            self.join([conversation])
        for store in (self._store, *_missing_stores(self._repository.note("stores"))):
            for id in ids:
                (self._folder(conversation, store) / id).unlink(missing_ok=True)

    def settle(self, deleted: Collection[str], holds: Callable[[str], bool]) -> set[str]:
        """Give up what this store has just `deleted`. Returns the conversations for which a claim has gone.

        What another store still keeps is looked at again each time. That store's file may have gone since, or this one
        may be another file under the same name, so `holds` says which conversations it has now.
        """
        stores, waiting = self._repository.note("stores"), self._repository.note("waiting")
        gone = _missing_stores(stores)
        ours = set(deleted).union(*(waiting.pop(store, ()) for store in (self._store, *gone)))
        doubtful = ours.union(*waiting.values())
        self.join(held := set(filter(holds, doubtful)))
        released = set()
        for conversation in doubtful - held:
            claimants = [self._store]
            if conversation in ours:
                claimants += gone
            for store in claimants:
                if (folder := self._folder(conversation, store)).exists():
                    shutil.rmtree(folder)
                    released.add(conversation)
        kept = [one for one in ours - held if any(self._folder(one, store).exists() for store in stores)]
        self._repository.set_note("waiting", waiting | {self._store: sorted(kept)})
        return released

    def _folder(self, conversation: str, store: str) -> Path:
        return self._repository.path / "refs" / short_hash(store) / conversation


class TemporaryHome:
    """A folder for the snapshots of an in-memory store, which must not outlive it.

    Its process locks a file beside it. However that process ends, the lock does too, which marks the folder abandoned.
    """

    def __init__(self) -> None:
        self._process = os.getpid()
        home = folders.snapshots()
        try:
            home.mkdir(parents=True, exist_ok=True)
            while True:
                self._held, name = tempfile.mkstemp(".lock", _TEMPORARY_PREFIX, home)
                lock_file(self._held)
                if os.path.exists(name):
                    break
                os.close(self._held)  # it was taken for abandoned just before we locked it
        except OSError as error:
            raise WorkspaceError(f"cannot keep snapshots in {home}: {error.strerror}") from error
        self._lock = Path(name)

    @property
    def path(self) -> Path:
        if not self._lock.exists():
            raise WorkspaceError("the snapshots of this in-memory store have gone, as when it is closed")
        return self._lock.with_suffix("")

    def remove(self) -> None:
        if self._process == os.getpid():  # a forked child's end is not the store's
            _remove_home(self._lock)
        os.close(self._held)


def remove_abandoned_homes() -> None:
    for lock in folders.snapshots().glob(f"{_TEMPORARY_PREFIX}*.lock"):
        with suppress(OSError), lock.open("r+") as file:  # it is in use, another account's, or just removed
            lock_file(file.fileno(), wait=False)
            _remove_home(lock)


def _remove_home(lock: Path) -> None:
    """The lock's file goes last, so that whatever cannot be removed now is tried again."""
    folder = lock.with_suffix("")
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        lock.unlink(missing_ok=True)
