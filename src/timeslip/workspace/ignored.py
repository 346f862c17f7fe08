"""The ignore rules that reach a workspace from outside its own `.gitignore` files, as one list."""

import functools
import os
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

from timeslip.workspace.repository import without_git_variables


def outer_rules(workspace: Path) -> bytes:
    """The user's global ones, their repository's, and those of its folders above the workspace. Later ones win."""
    rules = _lines(_global_file(os.path.expanduser("~"), os.environ.get("XDG_CONFIG_HOME")))
    top = next((folder for folder in (workspace, *workspace.parents) if os.path.lexists(folder / ".git")), None)
    if top is not None:
        files = [(top, top / ".git" / "info" / "exclude")]
        files += [(above, above / ".gitignore") for above in reversed(workspace.parents) if above.is_relative_to(top)]
        inherited = [
            _seen_from(workspace.relative_to(base).parts, rule) for base, file in files for rule in _lines(file)
        ]
        # A workspace that its repository ignores altogether is no part of that repository.
        rules += [] if "" in inherited else [rule for rule in inherited if rule and rule != "!"]
    return os.fsencode("\n".join(rules) + "\n")


def _seen_from(below: tuple[str, ...], rule: str) -> str | None:
    """A rule as it applies in a folder `below` its own. Empty if it names that folder, and None if nothing in it."""
    sign, pattern = ("!", rule[1:]) if rule.startswith("!") else ("", rule)
    if "/" not in pattern.rstrip("/"):
        return sign if any(fnmatchcase(name, pattern.rstrip("/")) for name in below) else rule
    steps = pattern.removeprefix("/").split("/")
    for name in below:
        if steps[0] == "**":
            break
        if not fnmatchcase(name, steps.pop(0)):
            return None
        if not any(steps):
            return sign
    return f"{sign}/{'/'.join(steps)}"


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
