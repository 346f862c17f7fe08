"""Claude Code. The `env` of its settings outranks the environment, so ours may have to go in with `--settings`."""

import json
from pathlib import Path

from timeslip.cli.launch.plan import ANTHROPIC, Launch, merged, parse_settings, read_settings, section
from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.workspace.ignored import top_of

_BASE_URL = "ANTHROPIC_BASE_URL"
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")


def arrange(plan: Launch) -> None:
    written = plan.last_value("--settings", default="{}")
    if not written.lstrip().startswith("{"):
        written = Path(written).read_text(encoding="utf-8-sig", errors="replace")
    given = parse_settings(written, json.loads, "--settings")
    in_settings = _set_in_files(plan) | section(given, "env")
    theirs = dict(plan.inherited) | in_settings
    for cloud in _CLOUDS:
        name = f"CLAUDE_CODE_USE_{cloud}"
        if str(theirs.get(name, "")).lower() in ("1", "true", "yes", "on"):
            raise InvalidInput(f"with {name} set, Claude Code does not use {_BASE_URL}, so it cannot be run this way")
    plan.variables = {
        _BASE_URL: plan.in_place_of(str(theirs.get(_BASE_URL) or ANTHROPIC)),
        "ENABLE_TOOL_SEARCH": str(theirs.get("ENABLE_TOOL_SEARCH", "true")),
        "DISABLE_AUTO_COMPACT": "1",
    }
    plan.resume = ["--continue"]
    # Only if need be, since it repeats that option in its hint on how to resume, when our file will have gone.
    if any(str(in_settings.get(name, value)) != value for name, value in plan.variables.items()):
        # It heeds only one `--settings`, so the user's are merged with ours.
        for _, place in reversed(plan.flags("--settings")):
            del plan.words[place]
        ours = plan.folder / "settings.json"
        ours.write_text(json.dumps(merged(given, {"env": plan.variables})))
        plan.words[1:1] = ["--settings", str(ours)]


def _set_in_files(plan: Launch) -> Json:
    """The variables that Claude Code will take from its settings files."""
    sources = plan.last_value("--setting-sources", default="user,project,local")
    own_folder, state = Path.home() / ".claude", Path.home() / ".claude.json"
    if moved := plan.inherited.get("CLAUDE_CONFIG_DIR"):
        own_folder, state = Path(moved), Path(moved, ".claude.json")

    variables = _set_in(state)
    if "user" in sources:
        variables |= _set_in(own_folder / "settings.json")

    of_the_project: Json = {}
    if "project" in sources and Path.cwd() != Path.home():
        of_the_project |= _set_in(Path(".claude/settings.json"))
    if "local" in sources:
        of_the_project |= _set_in(top_of(Path.cwd()) / ".claude/settings.local.json")
        of_the_project |= _set_in(Path(".claude/settings.local.json"))
    # Anyone may have written those files, and we cannot know whether the user has told Claude Code to trust them.
    if _BASE_URL in of_the_project and of_the_project[_BASE_URL] != plan.inherited.get(_BASE_URL):
        raise InvalidInput(
            f"this project's .claude settings name an {_BASE_URL}: if your key may go there, export the same value"
        )
    variables |= of_the_project

    for folder in _MANAGED:
        for path in [folder / "managed-settings.json", *folder.glob("managed-settings.d/*.json")]:
            if _BASE_URL in _set_in(path):
                raise InvalidInput(f"{path} sets {_BASE_URL}, and nothing can override it")
            variables |= _set_in(path)
    return variables


def _set_in(path: Path) -> Json:
    return section(read_settings(path, json.loads), "env")
