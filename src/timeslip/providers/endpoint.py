"""Where each provider is, and which key goes there."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from timeslip.errors import InvalidInput, ModelError


@dataclass(frozen=True)
class _Service:
    url: str
    url_variable: str
    key_variables: tuple[str, ...]


_TOKEN_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_OPENAI = _Service("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
SERVICES = {
    "openai": _OPENAI,
    "openai-responses": _OPENAI,
    "anthropic": _Service("https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", _TOKEN_VARIABLE)),
    "google": _Service(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "ollama": _Service("http://127.0.0.1:11434/v1", "OLLAMA_HOST", ("OLLAMA_API_KEY",)),
    "openrouter": _Service("https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",)),
}
_NO_KEY = "no-key"  # the SDKs insist on one, and local servers want none


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    key: str = field(repr=False)
    official: bool
    from_environment: bool  # whether what the environment holds for this provider is meant for this URL
    is_token: bool = False  # Anthropic's SDK takes a token apart from a key

    @classmethod
    def of(cls, provider: str, base_url: str | None, api_key: str | None) -> "Endpoint":
        """A `base_url` gets `api_key` or no key: those in the environment are meant for the provider's usual URL."""
        service = SERVICES[provider]
        base_url = (base_url or "").strip()
        try:
            url = _base(provider, base_url or _variable(service.url_variable) or service.url)
        except ValueError:  # not quoted, since it may hold a password
            source = "base_url" if base_url else service.url_variable
            raise InvalidInput(f"{source} must begin with http:// or https://, then a host and any port") from None
        variable = None
        if not api_key and not base_url:
            variable = next(filter(_variable, service.key_variables), None)
        key = _variable(variable) if variable else (api_key or "").strip()
        if not key and url == service.url and provider != "ollama":
            if base_url:
                raise ModelError(f"{provider} needs a key: with base_url, pass it as api_key")
            raise ModelError(f"{provider} needs a key: set {' or '.join(service.key_variables)}")
        if not (key.isascii() and key.isprintable()):  # the HTTP library's own complaint would quote it
            raise InvalidInput(f"{variable or 'api_key'} holds a character that no key has: copy the key again")
        return cls(url, key or _NO_KEY, url == service.url, not base_url, variable == _TOKEN_VARIABLE)

    @property
    def host(self) -> str:
        """Safe to show: a URL may hold a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _base(provider: str, written: str) -> str:
    """The URL as the provider's SDK wants it. Raises `ValueError` if it is not one."""
    if provider == "ollama":
        written = _ollama_url(written)
    url = urlsplit(written)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError
    given, usual = url.path.rstrip("/"), urlsplit(SERVICES[provider].url)
    if provider == "anthropic":
        path = re.sub("/v1(/messages)?$", "", given)  # its SDK adds these
    elif given.endswith(routes := ("/chat/completions", "/responses")):
        path = given.removesuffix(routes[0]).removesuffix(routes[1])  # a whole URL leaves nothing to guess
    elif provider == "ollama":
        path = re.sub("/(v1|api)$", "", given) + "/v1"
    elif url.netloc == usual.netloc and usual.path.startswith(f"{given}/"):
        path = usual.path
    else:
        path = given or "/v1"
    return url._replace(path=path).geturl()


def _ollama_url(written: str) -> str:
    """OLLAMA_HOST also tells the server where to listen, so it often lacks a scheme or a port, or names no host."""
    scheme, _, rest = written.strip("\"'").rpartition("://")
    address, slash, path = rest.partition("/")
    if address.count(":") > 1 and "[" not in address and "@" not in address:
        address = f"[{address}]"
    if not scheme and not re.search(r":\d+$", address):
        address += ":11434"
    address = re.sub(r"^(0\.0\.0\.0|)(?=:|$)", "127.0.0.1", address).replace("[::]", "[::1]")
    return f"{scheme or 'http'}://{address}{slash}{path}"
