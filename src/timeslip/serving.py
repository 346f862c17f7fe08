"""What the proxy and the viewer share: who may talk to them, and running one until it is told to stop.

On loopback, the danger is a web page in the user's own browser: `Origin` gives away one that calls us, and `Host` one
whose name was pointed at 127.0.0.1. Anywhere else, there must be an access token. The viewer always has one, since it
would give the store to any account on the machine.
"""

import asyncio
import hmac
import ipaddress
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from timeslip.errors import InvalidInput

TOKEN_HEADER = "x-timeslip-token"
_TOKEN_VARIABLE = "TIMESLIP_TOKEN"
_SHORTEST_TOKEN = 16
_GRACE_SECONDS = 30
_MOST_THREADS = 1_000  # each is started only when all the others are busy
_IDLE_SECONDS = 75  # longer than clients keep a connection, so that we never close one as they reuse it


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def access_token(host: str) -> str | None:
    """The one that the user has set, if any. Raises `InvalidInput` if it is weak, or if `host` needs one."""
    token = os.environ.get(_TOKEN_VARIABLE) or None
    if token is None and not is_loopback(host):
        raise InvalidInput(f"others could reach {host or 'every address'}, so set an access token in {_TOKEN_VARIABLE}")
    if token is not None and not (len(token) >= _SHORTEST_TOKEN and token.isascii() and token.isprintable()):
        raise InvalidInput(f"{_TOKEN_VARIABLE} must be at least {_SHORTEST_TOKEN} printable ASCII characters")
    return token


class Guard:
    """An app that answers only those who may call it. Only `public` paths, which give nothing away, need no token."""

    def __init__(self, app: ASGIApp, token: str | None, public: tuple[str, ...]) -> None:
        self._app = app
        self._token = token
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            app = self._refusal(Headers(scope=scope), scope["path"]) or app
        await app(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> JSONResponse | None:
        host = headers.get("host", "").lower()
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            return _error(403, "permission_error", "pages from another origin may not call this server")
        if self._token is None:
            if is_loopback(_hostname(host)):
                return None
            return _error(403, "permission_error", "the Host header must name localhost or 127.0.0.1")
        if path in self._public or hmac.compare_digest(headers.get(TOKEN_HEADER, "").encode(), self._token.encode()):
            return None
        return _error(401, "authentication_error", f"send the access token in the {TOKEN_HEADER} header")


def _error(status: int, kind: str, cause: str) -> JSONResponse:
    return JSONResponse({"type": "error", "error": {"type": kind, "message": f"timeslip: {cause}"}}, status)


def _hostname(host: str) -> str:
    with suppress(ValueError):
        if "@" not in host:
            return urlsplit(f"//{host}").hostname or ""
    return ""


def run(app: ASGIApp, host: str, port: int, announce: Callable[[str], None]) -> None:
    """`announce` is given the URL once it can be connected to. On SIGINT or SIGTERM, requests under way may finish."""
    server = _server(app, timeout_graceful_shutdown=_GRACE_SECONDS)
    with listen(host, port) as listener:
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
            signal.signal(number, server.handle_exit)
        if ":" in host:
            host = f"[{host}]"
        announce(f"http://{host}:{listener.getsockname()[1]}")
        server.run(sockets=[listener])


@contextmanager
def in_background(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serve from a thread, for a caller that sees to signals and to logging itself."""
    server = _server(app, timeout_graceful_shutdown=2, lifespan="off")
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Accepted sockets inherit this. asyncio would not set it for a listener that it did not make.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    """Has a thread for each request that waits on the store.

    With asyncio's few, the others would queue, and begin their own wait only when an earlier one had run out.
    """

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MOST_THREADS))
        await super().startup(sockets)


def _server(app: ASGIApp, **settings: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,  # its warnings go wherever the program sends those of other libraries
        log_level="warning",
        access_log=False,  # it would show query strings, which may hold keys
        server_header=False,
        date_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        **settings,
    )
    return _Server(config)
