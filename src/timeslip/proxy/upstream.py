"""The one server that requests go to, and the headers that travel each way."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import unquote

import httpx2
from starlette.requests import Request

from timeslip.errors import InvalidInput

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
_NEVER_PASSED = _HOP_BY_HOP | {b"host", b"proxy-authorization", b"proxy-connection"}
_OF_THE_BYTES = {b"content-length", b"content-encoding", b"accept-encoding", b"etag"}
_OWN_VERSION = re.compile(r"/v\d\w*(/openai)?$")  # such as Gemini's /v1beta/openai
_TIMEOUT = httpx2.Timeout(900, connect=15)


def passed_on(headers: Iterable[tuple[bytes, bytes]], *, same_body: bool) -> RawHeaders:
    dropped = _NEVER_PASSED if same_body else _NEVER_PASSED | _OF_THE_BYTES
    lowered = ((name.lower(), value) for name, value in headers)
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(b"x-timeslip-")]


def trouble(error: httpx2.HTTPError) -> tuple[int, str]:
    """A status and a cause. The library's own message may quote a header."""
    if isinstance(error, httpx2.TimeoutException):
        return 504, "the upstream timed out"
    if isinstance(error, httpx2.ConnectError):
        return 502, "cannot connect to the upstream"
    return 502, f"the connection to the upstream broke ({type(error).__name__})"


class Upstream:
    """The provider behind the proxy. Every client shares its connections, and none can make it reach another host."""

    def __init__(self, written: str) -> None:
        try:
            url = httpx2.URL(written.strip())
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:  # not quoted: a key?
            raise InvalidInput("the upstream is http:// or https://, a host and any path, with no password or query")
        self._url = url
        self._root = url.raw_path.decode().rstrip("/").removesuffix("/v1")
        self.host = url.netloc.decode()
        # A jar would keep one client's cookies for the next.
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        self._client = httpx2.AsyncClient(cookies=no_cookies, limits=httpx2.Limits(max_connections=None))

    def target(self, path: str, query: bytes) -> httpx2.URL:
        """Only the path and the query are the client's to choose, and the path stays under ours."""
        if not path.startswith("/") or ".." in re.split(r"[/\\]", unquote(path)):
            raise InvalidInput("that is not a path of the API")
        if _OWN_VERSION.search(self._root) and path.startswith("/v1/"):
            path = path.removeprefix("/v1")
        try:
            raw_path = (self._root + path).encode("ascii")
            if query:
                raw_path += b"?" + query
            return self._url.copy_with(raw_path=raw_path)
        except (httpx2.InvalidURL, ValueError):
            raise InvalidInput("that is not a path of the API") from None

    @asynccontextmanager
    async def open(
        self, request: Request, url: httpx2.URL, body: bytes, *, read: bool
    ) -> AsyncIterator[httpx2.Response]:
        """Send `body` in the client's name. Leaving closes the connection, unless the response was read to its end.

        With `read`, we mean to read the response ourselves.
        """
        headers = passed_on(request.headers.raw, same_body=not read)
        if read:
            headers.append((b"accept-encoding", b"gzip"))
        outgoing = httpx2.Request(
            request.method, url, headers=headers, content=body, extensions={"timeout": _TIMEOUT.as_dict()}
        )
        response = await self._client.send(outgoing, stream=True)
        try:
            yield response
        finally:
            await response.aclose()

    async def close(self) -> None:
        await self._client.aclose()
