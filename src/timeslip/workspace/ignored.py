"""What git would ignore. Snapshots and the reading of documents both take their rules from here.

A snapshot hands them to git, as `outer_rules`. Documents are read on machines without git too, so `IgnoreRules`
matches them.
"""

import functools
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from wcmatch import fnmatch

from timeslip.errors import InvalidInput
from timeslip.workspace.repository import without_git_variables

_SPECIAL, _ESCAPED = re.compile(r"[][*?\\]"), r"\\\g<0>"
_NAMES_A_LIST = re.compile(r"\s*(\[core\]\s*)?excludesfile|\s*\[include", re.IGNORECASE)
_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


@dataclass(frozen=True)
class _Rule:
    steps: tuple[str, ...]  # a pattern for each name on the way down from the folder in which the rule applies
    negated: bool
    folders_only: bool

    def __str__(self) -> str:
        line = "/" + "/".join(self.steps)
        if self.negated:
            line = "!" + line
        if self.folders_only:
            line += "/"
        return line


class IgnoreRules:
    """The rules for the entries of one folder. Begin with `at`, and go down with `inside`."""

    def __init__(self, rules: list[_Rule]) -> None:
        self._rules = rules
        # Those that can end at an entry of this folder, strongest first, with the pattern for its name.
        self._deciding = [(_pattern(one.steps[-1]), one) for one in reversed(rules) if set(one.steps[:-1]) <= {"**"}]

    @classmethod
    def at(cls, folder: Path) -> "IgnoreRules":
        """For a real path. Raises `InvalidInput` if only git could find the user's own list, and git cannot be run."""
        above, _ = _from_above(folder, _users_list(top_of(folder)))
        return cls(above + _read(folder / ".gitignore"))

    def inside(self, folder: Path) -> "IgnoreRules":
        """For a folder among these entries. One that is a repository adds its own lists."""
        rules = _moved_into(self._rules, folder.name)
        if os.path.lexists(folder / ".git"):
            return IgnoreRules(rules + IgnoreRules.at(folder)._rules)
        return IgnoreRules(rules + _read(folder / ".gitignore"))

    def ignores(self, name: str, is_folder: bool) -> bool:
        for pattern, rule in self._deciding:
            if pattern.match(name) and (is_folder or not rule.folders_only):
                return not rule.negated
        return False


def outer_rules(workspace: Path, nested: Iterable[str]) -> bytes:
    """The user's global ones, those of the repository around the workspace, and those of `nested` ones within it."""
    users_list = _remembered_users_list(top_of(workspace), *map(os.environ.get, ("HOME", "XDG_CONFIG_HOME")))
    rules, wholly_ignored = _from_above(workspace, users_list)
    if wholly_ignored:  # then it is no part of that repository
        rules = _read(users_list)
    for folder in nested:
        steps = _SPECIAL.sub(_ESCAPED, folder).strip("/").split("/")
        rules += [replace(rule, steps=(*steps, *rule.steps)) for rule in _read(_exclude_file(workspace / folder))]
    return os.fsencode("\n".join(map(str, rules)) + "\n")


def top_of(folder: Path) -> Path:
    """The top of the repository that the folder is in, or else the folder itself."""
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), folder)


def _from_above(folder: Path, users_list: Path) -> tuple[list[_Rule], bool]:
    """All rules but the folder's own `.gitignore`, as they apply there, and whether they ignore the folder."""
    here = top_of(folder)
    rules = _read(users_list) + _read(_exclude_file(here))
    ignored = False
    for name in folder.relative_to(here).parts:
        rules += _read(here / ".gitignore")
        ignored = ignored or IgnoreRules(rules).ignores(name, is_folder=True)
        rules = _moved_into(rules, name)
        here /= name
    return rules, ignored


def _moved_into(rules: list[_Rule], name: str) -> list[_Rule]:
    moved = []
    for rule in rules:
        moved += [_Rule(rest, rule.negated, rule.folders_only) for rest in _past(rule.steps, name) if rest]
    return list(dict.fromkeys(reversed(moved)))[::-1]  # of equal rules, only the last counts


def _past(steps: tuple[str, ...], name: str) -> list[tuple[str, ...]]:
    """What may be left of a pattern inside the folder `name`."""
    if not steps:
        return []
    if steps[0] == "**":
        return [steps, *_past(steps[1:], name)]
    if _pattern(steps[0]).match(name):
        return [steps[1:]]
    return []


@functools.lru_cache(4096)
def _pattern(step: str) -> fnmatch.WcMatcher[str]:
    return fnmatch.compile(step, flags=fnmatch.DOTMATCH | fnmatch.FORCEUNIX)


def _read(file: Path) -> list[_Rule]:
    rules = []
    for written in _lines(file):
        line = re.sub(r"(?<!\\) +$", "", written)
        body = line.removeprefix("!").removesuffix("/")
        if not body or line.replace("\\\\", "").endswith("\\"):  # to git, an unfinished escape matches nothing
            continue
        steps = body.removeprefix("/").split("/")
        if "/" not in body:
            steps.insert(0, "**")
        rules.append(_Rule(tuple(steps), negated=line.startswith("!"), folders_only=line.endswith("/")))
    return rules


def _lines(file: Path) -> list[str]:
    if not os.path.isfile(file):
        return []
    try:
        text = os.fsdecode(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError:
        return []  # as git does
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip() and not line.startswith("#")]


def _exclude_file(top: Path) -> Path:
    return _git_directory(top) / "info" / "exclude"


def _git_directory(top: Path) -> Path:
    """A submodule's `.git` is a file that names its directory, and a linked worktree's directory names a shared one."""
    directory = top / ".git"
    for line in _lines(directory)[:1]:
        directory = top / line.removeprefix("gitdir:").strip()
    for line in _lines(directory / "commondir")[:1]:
        directory /= line
    return directory


@functools.lru_cache(256)
def _remembered_users_list(top: Path, *_homes: str | None) -> Path:
    """A snapshot is taken at every step, too often to ask git each time."""
    return _users_list(top)


def _users_list(top: Path) -> Path:
    """The file that `core.excludesFile` names for a repository, or else git's default for it."""
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    named = _ask_git(top)
    if named is None:
        named = _ask_git(Path(top.anchor))  # a broken repository stops git, even from reading the user's settings
    if named:
        return top / named
    if named is None:
        users = Path(os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"))
        system = Path(os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig")
        for file in (_git_directory(top) / "config", users, settings / "config", system):
            if any(map(_NAMES_A_LIST.match, _lines(file))):
                raise InvalidInput(
                    f"cannot tell what is ignored in {top}: {file} may name a list of files to ignore, and git is "
                    "missing or cannot read it. Get `git config --list` to work, or name files in place of the folder"
                )
    return settings / "ignore"


def _ask_git(folder: Path) -> str | None:
    """The value of `core.excludesFile`: empty if it is not set, and None if git cannot say."""
    environment = without_git_variables() | {name: os.environ[name] for name in _CONFIG_VARIABLES if name in os.environ}
    command = ["git", "-C", str(folder), "config", "--type=path", "--default=", "core.excludesFile"]
    try:
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(done.stdout.rstrip(b"\r\n"))
