"""How a client is to be started, and reading its arguments and settings to learn where its requests were going."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from starlette.types import ASGIApp

from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.proxy.private import Destination
from timeslip.transcripts import records

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
# The SDK's own variable, and then those that LiteLLM, LangChain and aider read.
_VARIABLES = {
    OPENAI: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    ANTHROPIC: ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
}


@dataclass
class Launch:
    """One start of one client. The module that knows the client fills it in, and the proxy serves its `destinations`.

    Each base URL that we replace gets a path of its own on the proxy, so a key goes only where it would have gone.
    Every account can read `words`, in `ps`, so the secret belongs in `variables` or in a file under `folder`.
    """

    words: list[str]
    inherited: Mapping[str, str]
    address: str  # of the proxy
    secret: str
    folder: Path  # private, and removed when the client ends
    variables: dict[str, str] = field(default_factory=dict)
    destinations: dict[str, Destination] = field(default_factory=dict)
    adapted: Callable[[ASGIApp], ASGIApp] = lambda proxy: proxy  # to the client's ways
    resume: list[str] = field(default_factory=list)  # the arguments with which it goes on from its latest session

    def flags(self, *names: str) -> list[tuple[str, slice]]:
        """The value and place of each use of an option, as `--name VALUE`, `--name=VALUE`, `-n VALUE` or `-nVALUE`."""
        found = []
        for at, word in enumerate(self.words):
            if word == "--":
                break
            for name in names:
                is_short = len(name) == 2
                if word == name and at + 1 < len(self.words):
                    found.append((self.words[at + 1], slice(at, at + 2)))
                elif word.startswith(f"{name}=") or (is_short and word.startswith(name)):
                    found.append((word.removeprefix(name).removeprefix("="), slice(at, at + 1)))
        return found

    def last_value(self, *names: str, default: str = "") -> str:
        values = [value for value, _ in self.flags(*names)]
        return values[-1] if values else default

    def path_to(self, destination: Destination) -> str:
        name = str(len(self.destinations))
        self.destinations[name] = destination
        if destination.url.rstrip("/").endswith("/v1"):
            return f"/{name}/v1"
        return f"/{name}"

    def in_place_of(self, url: str) -> str:
        """A base URL that leads to `url` through the proxy. It holds the secret."""
        return f"{self.address}/{self.secret}{self.path_to(Destination(url))}"

    def environment(self) -> dict[str, str]:
        """A web proxy could not reach ours, and must not be shown the secret."""
        environment = {**self.inherited, **self.variables}
        exempt = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
        has_web_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment)
        if has_web_proxy and exempt != "*":
            environment["no_proxy"] = environment["NO_PROXY"] = f"{exempt},127.0.0.1".lstrip(",")
        return environment


def parse_settings(text: str, parse: Callable[[str], object], source: str) -> Json:
    """Raises `InvalidInput`, since a guess could send a key to the wrong host. It never quotes the text."""
    try:
        settings = parse(text)
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InvalidInput(f"cannot tell where the client's requests go, since {source} is malformed")
    return settings


def read_settings(path: Path, parse: Callable[[str], object]) -> Json:
    """Return the settings in a file, or none if it is empty or missing."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    if not text.strip():
        return {}
    return parse_settings(text, parse, str(path))


def section(settings: Json, *keys: str) -> Json:
    return records.field(settings, dict, *keys)


def merged(lower: Json, upper: Json) -> Json:
    both = dict(lower)
    for key, value in upper.items():
        both[key] = merged(section(lower, key), value) if isinstance(value, dict) else value
    return both


def arrange_any_command(plan: Launch) -> None:
    """Redirect a command that we do not know, which may use either provider's SDK, or both."""
    for usual, names in _VARIABLES.items():
        # If one is set, no other is added: it might outrank that one, and take its key to the provider's own host.
        urls = {name: plan.inherited[name] for name in names if plan.inherited.get(name)}
        if not urls:
            _refuse_to_outrank_dotenv(names)
            urls = {names[0]: usual}
        for name, url in urls.items():
            plan.variables[name] = plan.in_place_of(url)


def _refuse_to_outrank_dotenv(names: tuple[str, ...]) -> None:
    """A program that loads `.env` would take its key from there, and its base URL from us."""
    assignment = re.compile(rf"^[ \t]*(?:export +)?({'|'.join(names)}) *= *['\"]?http", re.MULTILINE)
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / ".env"
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:  # the program cannot read it either
            continue
        if found := assignment.search(text):
            raise InvalidInput(f"{path} sets {found[1]}, which the command may or may not load: export the one to use")
