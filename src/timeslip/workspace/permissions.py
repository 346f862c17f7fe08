"""Who may use each file and folder. Git keeps only the executable bit, so a snapshot records the rest itself."""

import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["file", "program", "folder"]

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


class Access(NamedTuple):
    mode: int
    group: int

    @classmethod
    def of(cls, mode: int, group: int) -> "Access":
        """From what `stat` gives."""
        if stat.S_ISDIR(mode):
            return cls(stat.S_IMODE(mode), group)
        return cls(mode & 0o777, group)  # a program never gets its set-user-id bit back

    def no_wider_than(self, other: "Access") -> "Access":
        """Without whatever `other` denies to anyone but the owner."""
        denied = _GROUP_AND_OTHERS & ~other.mode
        if other.group != self.group:
            denied |= stat.S_IRWXG & ~(other.mode << 3)  # to `other`, our group's members are just others
        return Access(self.mode & ~denied, self.group)

    def give_to(self, descriptor: int) -> None:
        mode = self.mode
        if os.fstat(descriptor).st_gid != self.group:
            try:
                os.fchown(descriptor, -1, self.group)
            except OSError:  # we are not in that group, and ours must not get its rights
                mode &= ~stat.S_IRWXG | (mode << 3)
        os.fchmod(descriptor, mode)


@dataclass
class Permissions:
    """Those of a snapshot's files and folders, as the commonest for each kind and the exceptions to it."""

    usual: dict[str, Access] = field(default_factory=dict)
    unusual: dict[str, Access] = field(default_factory=dict)  # a folder's path ends in a slash

    @property
    def line(self) -> str:
        return json.dumps(vars(self), sort_keys=True)

    def of(self, path: str, kind: Kind) -> Access | None:
        """None if the snapshot did not record it."""
        if kind == "folder":
            path += "/"
        if found := self.unusual.get(path) or self.usual.get(kind):
            return Access(*found)
        return None


def folders_of(paths: Iterable[str]) -> list[str]:
    """Every folder that holds one of these, outermost first. The workspace is the empty path."""
    folders = {""}
    for path in paths:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return sorted(folders)


def read(workspace: Path, files: list[str]) -> Permissions:
    """Each is looked at every time, since git does not report a `chmod`."""
    folders = [f"{folder}/" for folder in folders_of(files)]
    alike: dict[tuple[int, int], list[str]] = defaultdict(list)  # by mode and group
    permissions = Permissions()
    root = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for path in folders + files:
            try:
                status = os.lstat(path.lstrip("/") or ".", dir_fd=root)
                alike[status.st_mode, status.st_gid].append(path)
            except OSError:  # it has just gone, and may have been private
                permissions.unusual[path] = Access(0o600, os.getegid())
    finally:
        os.close(root)
    for (mode, group), paths in sorted(alike.items(), key=lambda item: len(item[1]), reverse=True):
        if stat.S_ISLNK(mode):
            continue
        kind: Kind = "file"
        if stat.S_ISDIR(mode):
            kind = "folder"
        elif mode & stat.S_IXUSR:
            kind = "program"
        if kind in permissions.usual:
            permissions.unusual.update(dict.fromkeys(paths, Access.of(mode, group)))
        else:
            permissions.usual[kind] = Access.of(mode, group)
    return permissions


def for_folder(saved: Permissions, path: str) -> Access:
    """For one that a restore has to make, and then to write in."""
    then = saved.of(path, "folder") or Access(0o700, os.getegid())
    return Access(then.mode | stat.S_IRWXU, then.group)


def for_file(saved: Permissions, workspace: Path, path: str, kind: Kind, present: os.stat_result | None) -> Access:
    """For one that a restore writes: open to nobody who was shut out then, or is shut out of the file there now."""
    access = saved.of(path, kind)
    if present is not None and stat.S_ISREG(present.st_mode):
        now = _as_kind(Access.of(present.st_mode, present.st_gid), kind)
        access = (access or now).no_wider_than(now)
    elif access is None:
        access = _as_kind(Access(0o600, os.getegid()), kind)
    for folder in folders_of([path]):
        then, status = saved.of(folder, "folder"), os.lstat(workspace / folder)
        if then and _lets_more_in(Access.of(status.st_mode, status.st_gid), then):
            return Access(access.mode & ~_GROUP_AND_OTHERS, access.group)  # it may have relied on that folder
    return access


def _lets_more_in(now: Access, then: Access) -> bool:
    return bool((now.mode ^ now.no_wider_than(then).mode) & (stat.S_IXGRP | stat.S_IXOTH))


def _as_kind(access: Access, kind: Kind) -> Access:
    """With the executable bit that a snapshot has: whoever may read a program may run it."""
    if kind == "file":
        return Access(access.mode & 0o666, access.group)
    if access.mode & stat.S_IXUSR:
        return access
    readers = access.mode & 0o444
    return Access(access.mode & 0o666 | readers >> 2 | stat.S_IXUSR, access.group)
