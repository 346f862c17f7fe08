"""Who may talk to our servers.

On loopback, the danger is a web page in the user's own browser: `Origin` gives away one that calls us, and `Host` one
whose name was pointed at 127.0.0.1. Anywhere else, there must be an access token. The viewer always has one, since it
would give the store to any account on the machine.
"""

import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from timeslip.errors import InvalidInput

TOKEN_VARIABLE = "TIMESLIP_TOKEN"
TOKEN_HEADER = "x-timeslip-token"
_SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_exposure(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise InvalidInput(f"others could reach {host or 'every address'}, so set an access token in {TOKEN_VARIABLE}")
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise InvalidInput(f"{TOKEN_VARIABLE} must be at least {_SHORTEST_TOKEN} printable ASCII characters")


class Guard:
    """Only `public` paths, which must give nothing away, need no token."""

    def __init__(self, app: ASGIApp, token: str | None, public: tuple[str, ...]) -> None:
        self._app = app
        self._token = token
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        if refusal is None:
            return await self._app(scope, receive, send)
        status, cause = refusal
        error = {
            "type": "authentication_error" if status == 401 else "permission_error",
            "message": f"timeslip: {cause}",
        }
        return await JSONResponse({"type": "error", "error": error}, status)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            return 403, "pages from another origin may not call this server"
        if self._token is None:
            return None if is_loopback(_hostname(host)) else (403, "the Host header must name localhost or 127.0.0.1")
        if path in self._public or hmac.compare_digest(headers.get(TOKEN_HEADER, "").encode(), self._token.encode()):
            return None
        return 401, f"send the access token in the {TOKEN_HEADER} header"


def _hostname(host: str) -> str:
    with suppress(ValueError):
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    return ""
