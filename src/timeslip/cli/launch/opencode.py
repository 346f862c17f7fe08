"""OpenCode. Its settings come from many places, so it is asked for them. Ours go in a variable that outranks them."""

import json
import os
import subprocess
from pathlib import Path

from timeslip.cli.launch.plan import ANTHROPIC, OPENAI, Launch, merged, parse_settings, read_settings, section
from timeslip.core.message import Json
from timeslip.errors import InvalidInput

_INLINE = "OPENCODE_CONFIG_CONTENT"
_BUILT_IN = {"anthropic": ("ANTHROPIC_BASE_URL", f"{ANTHROPIC}/v1"), "openai": ("OPENAI_BASE_URL", OPENAI)}
_OUR_PROTOCOLS = ("@ai-sdk/anthropic", "@ai-sdk/openai", "@ai-sdk/openai-compatible")


def arrange(plan: Launch) -> None:
    settings = _settings(plan)
    data = Path(plan.inherited.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    logins = read_settings(data / "opencode/auth.json", json.loads)
    providers: Json = {}
    budgeted = set()
    for name in sorted({*_BUILT_IN, *section(settings, "provider")}):
        if section(logins, name).get("type") == "oauth":  # a plugin then chooses the host, whatever the base URL
            continue
        if url := _base_url(plan, name, section(settings, "provider", name)):
            providers[name] = {"options": {"baseURL": plan.in_place_of(url)}}
            if name in _BUILT_IN or "npm" in section(settings, "provider", name):  # or its catalogue picks a protocol
                budgeted.add(name)

    ours: Json = {"provider": providers, "compaction": {"prune": False}}
    # The model can change at any prompt, and one that gets no budget still needs the client's own compaction.
    enabled = settings.get("enabled_providers")
    if enabled and budgeted.issuperset(enabled):
        ours["compaction"]["auto"] = False
    plan.resume = ["--continue"]
    theirs = parse_settings(plan.inherited.get(_INLINE) or "{}", json.loads, _INLINE)
    plan.variables[_INLINE] = json.dumps(merged(theirs, ours))


def _base_url(plan: Launch, name: str, provider: Json) -> str | None:
    """None unless we are sure of it, and speak the provider's protocol."""
    if provider.get("npm", "@ai-sdk/openai-compatible") not in _OUR_PROTOCOLS:
        return None
    url = section(provider, "options").get("baseURL")
    if not url:
        models = section(provider, "models")
        if any(section(models, model, "provider") for model in models):  # each may have a host of its own
            return None
        url = provider.get("api")
    if not url and name in _BUILT_IN:
        variable, usual = _BUILT_IN[name]
        url = plan.inherited.get(variable) or usual
    if not url or "${" in url:
        return None
    return str(url)


def _settings(plan: Launch) -> Json:
    # A file, since it may exit before a pipe has taken all of a long answer.
    answer = plan.folder / "opencode.json"
    with answer.open("wb") as output:
        asked = subprocess.run(
            [plan.words[0], "debug", "config"],
            cwd=_project(plan),
            env=plan.inherited,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
    text = answer.read_text(encoding="utf-8", errors="replace")
    answer.unlink()  # it may hold keys
    if asked.returncode:
        raise InvalidInput("cannot tell where OpenCode's requests go, since `opencode debug config` fails")
    return parse_settings(text, json.loads, "what `opencode debug config` prints")


def _project(plan: Launch) -> str | None:
    """The folder whose settings it will read, if that is not the current one."""
    if "run" in plan.words:
        return plan.last_value("--dir") or None
    return next((word for word in plan.words[1:] if os.path.isdir(word)), None)
