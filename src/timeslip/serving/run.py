"""Running an app on uvicorn until it is told to stop."""

import signal
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from timeslip.errors import InvalidInput

_GRACE_SECONDS = 30
_IDLE_SECONDS = 75  # longer than clients keep a connection, so that we never close one as they reuse it


def run(app: ASGIApp, host: str, port: int, announce: Callable[[str], None]) -> None:
    """`announce` is given the URL once it can be connected to. On SIGINT or SIGTERM, requests under way may finish."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Accepted sockets inherit this. asyncio would not set it for a listener that it did not make.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # it would show query strings, which may hold keys
        server_header=False,
        date_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
        signal.signal(number, server.handle_exit)
    with listener:
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        server.run(sockets=[listener])
