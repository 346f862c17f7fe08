"""Our own git repository for one workspace.

It is outside the workspace, and git is run with none of the user's configuration, so none of their hooks, filters or
conversions can touch a byte.
"""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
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
    if wait:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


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
                self._remove_gits_locks()
                yield
        except OSError as error:
            raise WorkspaceError(f"cannot work on {self.workspace}: {error}") from error

    def _remove_gits_locks(self) -> None:
        """Those for HEAD, the index and the config, which stay if git is killed. Our own lock must be held."""
        for stale in self.path.glob("[Hic]*.lock"):
            stale.unlink()

    def _clear_up_after_a_kill(self) -> None:
        self._remove_gits_locks()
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
        options = [word for setting in _CONFIG.items() for word in ("-c", "=".join(setting))]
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
            output, complaint = process.communicate(given)
        self.warnings = complaint
        if process.returncode < 0:
            self._clear_up_after_a_kill()
            raise WorkspaceError(
                f"git {arguments[0]} failed for {self.workspace}: signal {-process.returncode} ended it"
            )
        if process.returncode:
            cause = " ".join(complaint.decode(errors="replace").split())[-300:]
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
