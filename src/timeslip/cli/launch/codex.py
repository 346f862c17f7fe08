"""Codex. It takes settings only as arguments, so the secret goes in a header that it fills from a variable.

It files a session under its provider's name, and resumes it only with that provider, so the name is kept.
"""

import json
import logging
import tomllib
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from timeslip.cli.launch.plan import OPENAI, Launch, merged, read_settings, section
from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.proxy.private import Destination
from timeslip.serving import TOKEN_HEADER

_SECRET_VARIABLE = "TIMESLIP_RUN_TOKEN"
_PROJECT = "OPENAI_PROJECT"
_CHATGPT = "https://chatgpt.com/backend-api/codex"
_NEVER = 100_000_000  # tokens


def arrange(plan: Launch) -> None:
    home = Path(plan.inherited.get("CODEX_HOME") or Path.home() / ".codex")
    given: Json = {}
    at = 1  # ours go after the user's last: the later wins, and those after a subcommand may displace those before it
    for written, place in plan.flags("-c", "--config"):
        given, at = merged(given, _override(written)), place.stop
    settings = merged(_set_in_files(plan, home), given)
    name = "--oss" if "--oss" in plan.words else settings.get("model_provider", "openai")
    if name != "openai":
        ours = _redirected(plan, name, section(settings, "model_providers", name).get("base_url"), {})
    elif url := settings.get("openai_base_url"):
        ours = _built_in(plan, Destination(str(url)))
    elif (url := plan.inherited.get("OPENAI_BASE_URL")) and not (home / "auth.json").exists():
        ours = _redirected(plan, "timeslip", url, _with_no_login(plan))
    else:
        ours = _built_in(plan, Destination(OPENAI, with_chatgpt=_CHATGPT))
    ours["model_auto_compact_token_limit"] = _NEVER
    plan.adapted = _adapted
    plan.resume = ["resume", "--last"]
    both = merged(given, ours)
    plan.words[at:at] = [f"--config={key}={_toml(both[key])}" for key in ours]


def _redirected(plan: Launch, name: str, url: object, provider: Json) -> Json:
    if not url:
        raise InvalidInput(f"Codex's provider {name} has no base_url under model_providers, so it cannot be replaced")
    plan.variables[_SECRET_VARIABLE] = plan.secret
    ours = {
        "base_url": plan.address + plan.path_to(Destination(str(url))),
        "supports_websockets": False,
        "env_http_headers": {TOKEN_HEADER: _SECRET_VARIABLE},
    }
    return {"model_provider": name, "model_providers": {name: merged(provider, ours)}}


def _with_no_login(plan: Launch) -> Json:
    """A saved login is for OpenAI. The host in a variable gets only a key from the same environment."""
    key = "OPENAI_API_KEY"
    if plan.inherited.get("CODEX_API_KEY") and not plan.inherited.get(key):
        key = "CODEX_API_KEY"
    headers = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": _PROJECT}
    return {"name": "timeslip", "wire_api": "responses", "env_key": key, "env_http_headers": headers}


def _built_in(plan: Launch, destination: Destination) -> Json:
    """It can be given no header, so the secret rides in the project's. The commands that it runs get the real one."""
    project = plan.inherited.get(_PROJECT, "")
    plan.variables[_PROJECT] = f"{plan.secret}:{project}"
    # The server warns of each try at a WebSocket, which is expected here.
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.levelno > logging.WARNING)
    url = plan.address + plan.path_to(destination)
    return {"openai_base_url": url, "shell_environment_policy": {"set": {_PROJECT: project}}}


def _adapted(proxy: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_on(message: Message) -> None:
            # Or else it adds all the reasoning in its own history to the usage, and compacts when that is too much.
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["x-reasoning-included"] = "true"
            await send(message)

        headers = MutableHeaders(scope=scope)
        if "upgrade" in headers:  # a WebSocket leaves the history with OpenAI; this status makes it use HTTP at once
            return await Response(status_code=426)(scope, receive, send)
        if TOKEN_HEADER not in headers:
            headers[TOKEN_HEADER], _, project = headers.get("openai-project", "").partition(":")
            del headers["openai-project"]
            if project:
                headers["openai-project"] = project
        return await proxy(scope, receive, send_on)

    return app


def _set_in_files(plan: Launch, home: Path) -> Json:
    settings = read_settings(Path("/etc/codex/config.toml"), tomllib.loads)
    if "--ignore-user-config" not in plan.words:
        settings = merged(settings, read_settings(home / "config.toml", tomllib.loads))
    if profile := plan.last_value("-p", "--profile"):
        settings = merged(settings, read_settings(home / f"{profile}.config.toml", tomllib.loads))
    return settings


def _toml(value: object) -> str:
    """Tables are written whole, since Codex splits the key of an argument at every dot, even in quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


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
