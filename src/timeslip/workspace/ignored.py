"""The ignore rules that reach a workspace from outside its own `.gitignore` files, as one list."""

import functools
import os
import re
import subprocess
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from timeslip.workspace.repository import without_git_variables

_SPECIAL, _ESCAPED = re.compile(r"[][*?\\]"), r"\\\g<0>"


def outer_rules(workspace: Path, nested: Iterable[str]) -> bytes:
    """The user's global ones, those of the repository around the workspace, and those of `nested` ones within it."""
    rules = _lines(_global_file(os.path.expanduser("~"), os.environ.get("XDG_CONFIG_HOME")))
    top = next((folder for folder in (workspace, *workspace.parents) if os.path.lexists(folder / ".git")), None)
    if top is not None:
        files = [(top, _exclude_file(top))]
        files += [(above, above / ".gitignore") for above in reversed(workspace.parents) if above.is_relative_to(top)]
        rules += _inherited(workspace, [(base, rule) for base, file in files for rule in _lines(file)])
    for folder in nested:
        for sign, steps, end in map(_parsed, _lines(_exclude_file(workspace / folder))):
            rules.append(f"{sign}/{_SPECIAL.sub(_ESCAPED, folder)}{'/'.join(steps)}{end}")
    return os.fsencode("\n".join(rules) + "\n")


def _exclude_file(top: Path) -> Path:
    """A submodule's `.git` is a file that names its directory, and a linked worktree's directory names a shared one."""
    directory = top / ".git"
    for line in _lines(directory)[:1]:
        directory = top / line.removeprefix("gitdir:").strip()
    for line in _lines(directory / "commondir")[:1]:
        directory /= line
    return directory / "info" / "exclude"


def _parsed(rule: str) -> tuple[str, tuple[str, ...], str]:
    """Its `!`, the steps from its own folder, and its last slash."""
    body = rule.removeprefix("!").removesuffix("/")
    steps = body.removeprefix("/").split("/") if "/" in body else ["**", body]
    return "!" * rule.startswith("!"), tuple(steps), "/" * rule.endswith("/")


def _inherited(workspace: Path, rules: list[tuple[Path, str]]) -> list[str]:
    """Rules from folders above, as they apply within. None, if they ignore the whole workspace."""
    ignored: dict[Path, bool] = {}
    seen: list[str] = []
    for folder, rule in rules:
        sign, steps, end = _parsed(rule)
        rests = {steps}
        for name in workspace.relative_to(folder).parts:
            folder /= name
            rests = {after for rest in rests for after in _past(rest, name)}
            if () in rests:
                ignored[folder] = not sign
        seen += [f"{sign}/{'/'.join(rest)}{end}" for rest in sorted(rests) if rest]
    return [] if any(ignored.values()) else seen


def _past(steps: tuple[str, ...], name: str) -> set[tuple[str, ...]]:
    """What may be left of a pattern inside the folder `name`."""
    if steps[:1] == ("**",):
        return {steps} | (_past(steps[1:], name) if steps[1:] else {()})
    return {steps[1:]} if steps and fnmatchcase(name, steps[0]) else set()


def _lines(file: Path) -> list[str]:
    try:
        text = os.fsdecode(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError:
        return []
    return [line for line in text.replace("\r\n", "\n").split("\n") if line.strip() and not line.startswith("#")]


@functools.cache
def _global_file(home: str, config_home: str | None) -> Path:
    command = ["git", "config", "--global", "--includes", "--type=path", "core.excludesFile"]
    named = subprocess.run(command, cwd="/", env=without_git_variables(), capture_output=True).stdout.strip()
    return Path(os.fsdecode(named)) if named else Path(config_home or Path(home, ".config"), "git", "ignore")
