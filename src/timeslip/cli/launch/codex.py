"""Codex. It takes settings only as arguments, so those name a variable that holds the secret."""

import json
import tomllib
from pathlib import Path

from timeslip.cli.launch.plan import OPENAI, Launch, flags, last_value, merged, read_settings, section
from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.proxy.private import Destination
from timeslip.serving import TOKEN_HEADER

_SECRET_VARIABLE = "TIMESLIP_RUN_TOKEN"
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_NEVER = 100_000_000  # tokens


def arrange(plan: Launch) -> None:
    home = Path(plan.inherited.get("CODEX_HOME") or Path.home() / ".codex")
    settings = _settings(plan.words, home)
    name = settings.get("model_provider", "openai")
    if "--oss" in plan.words:
        name = "--oss"
    provider: Json = {}
    if name == "openai":  # which is built in, cannot be changed, and leaves the history with OpenAI
        name = "timeslip"
        destination, provider = _like_the_built_in(plan, settings, home)
    elif url := section(settings, "model_providers", name).get("base_url"):
        destination = Destination(str(url))
    else:
        raise InvalidInput(f"Codex's provider {name} has no base_url under model_providers, so it cannot be replaced")
    provider["base_url"] = plan.address + plan.path_to(destination)
    provider["supports_websockets"] = False
    provider[f"env_http_headers.{TOKEN_HEADER}"] = _SECRET_VARIABLE
    plan.variables[_SECRET_VARIABLE] = plan.secret

    ours = {"model_provider": name, "model_auto_compact_token_limit": _NEVER}
    for key, value in provider.items():
        ours[f"model_providers.{name}.{key}"] = value
    # Beside the user's last one: the later wins, and those after a subcommand may displace those before it.
    at = max((flag.end for flag in flags(plan.words, "-c", "--config")), default=1)
    plan.words[at:at] = [f"--config={key}={json.dumps(value)}" for key, value in ours.items()]


def _like_the_built_in(plan: Launch, settings: Json, home: Path) -> tuple[Destination, Json]:
    provider: Json = {
        "name": "timeslip",
        "wire_api": "responses",
        "env_http_headers.OpenAI-Organization": "OPENAI_ORGANIZATION",
        "env_http_headers.OpenAI-Project": "OPENAI_PROJECT",
    }
    with_its_login = provider | {"requires_openai_auth": True}
    if url := settings.get("openai_base_url"):
        return Destination(str(url)), with_its_login
    # A saved login is for OpenAI. The variable's host gets only a key from the same environment.
    if (url := plan.inherited.get("OPENAI_BASE_URL")) and not (home / "auth.json").exists():
        if plan.inherited.get("CODEX_API_KEY") and not plan.inherited.get("OPENAI_API_KEY"):
            return Destination(url), provider | {"env_key": "CODEX_API_KEY"}
        return Destination(url), provider | {"env_key": "OPENAI_API_KEY"}
    return Destination(OPENAI, with_chatgpt=_CHATGPT), with_its_login


def _settings(words: list[str], home: Path) -> Json:
    files = [Path("/etc/codex/config.toml")]
    if "--ignore-user-config" not in words:
        files.append(home / "config.toml")
    if profile := last_value(words, "-p", "--profile"):
        files.append(home / f"{profile}.config.toml")
    settings: Json = {}
    for path in files:
        settings = merged(settings, read_settings(path, tomllib.loads))
    for flag in flags(words, "-c", "--config"):
        settings = merged(settings, _override(flag.value))
    return settings


def _override(written: str) -> Json:
    """`a.b=VALUE` as a table. A value that is not TOML is text."""
    path, _, text = written.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    first, *inner = path.strip().split(".")
    for key in reversed(inner):
        value = {key: value}
    return {first: value}
