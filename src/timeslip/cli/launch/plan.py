"""How a client is to be started, and where its requests were going."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from timeslip.proxy.private import Destination

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"


@dataclass
class Plan:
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
