"""The one server that requests go to, and the headers that travel each way."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.parse import unquote

import httpx2

from timeslip.errors import InvalidInput
from timeslip.proxy.body import Asked

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
_NEVER_PASSED = _HOP_BY_HOP | {b"host", b"proxy-authorization", b"proxy-connection"}
_OF_THE_BYTES = {b"content-length", b"content-encoding", b"accept-encoding", b"etag"}
_OWN_VERSION = re.compile(r"/v\d\w*(/openai)?$")  # such as Gemini's /v1beta/openai
_PLAIN_ROUTE = re.compile(r"/(chat/completions|messages|responses)(/\w+)?")
_TIMEOUT = httpx2.Timeout(900, connect=15)


def passed_on(headers: Iterable[tuple[bytes, bytes]], *, same_body: bool) -> RawHeaders:
    dropped = _NEVER_PASSED if same_body else _NEVER_PASSED | _OF_THE_BYTES
    lowered = ((name.lower(), value) for name, value in headers)
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(b"x-timeslip-")]


def status_and_cause(error: httpx2.HTTPError) -> tuple[int, str]:
    """The library's own message may quote a header."""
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
        self._says_v1 = url.path.rstrip("/").endswith("/v1")
        self.host = url.netloc.decode()
        # A jar would keep one client's cookies for the next.
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        self._client = httpx2.AsyncClient(cookies=no_cookies, limits=httpx2.Limits(max_connections=None))

    def targets(self, path: str, query: bytes, *, for_a_reply: bool) -> list[httpx2.URL]:
        """Where a request may be meant for, likeliest first. Only the path and the query are the client's to choose.

        If neither the client nor the upstream's URL has a version, the route may be under /v1, as OpenAI's is, or not,
        as Copilot's is not.
        """
        if not path.startswith("/") or ".." in re.split(r"[/\\]", unquote(path)):
            raise InvalidInput("that is not a path of the API")
        route = re.sub("^(/+v1)*/+", "/", path).rstrip("/")
        if not (for_a_reply and _PLAIN_ROUTE.fullmatch(route)):  # Azure's, under /openai/deployments, is not plain
            return [self._target(path, query)]
        versioned, bare = self._target(f"/v1{route}", query), self._target(route, query)
        if versioned == bare or self._says_v1 or re.match("/+v1/", path):
            return [versioned]
        if self._root:
            return [bare, versioned]
        return [versioned, bare]

    def _target(self, path: str, query: bytes) -> httpx2.URL:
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
    async def open(self, asked: Asked, payload: bytes | None, *, read: bool) -> AsyncIterator[httpx2.Response]:
        """Send `payload`, or else the client's own bytes, in its name, to the first of its URLs that is there.

        With `read`, we mean to read the response ourselves. Leaving early closes the connection.
        """
        request, body = asked.request, payload or asked.raw
        headers = passed_on(request.headers.raw, same_body=payload is None and not read)
        if read:
            headers.append((b"accept-encoding", b"gzip"))
        async with AsyncExitStack() as opened:
            responses = []
            for url in asked.urls:
                timeout = {"timeout": _TIMEOUT.as_dict()}
                outgoing = httpx2.Request(request.method, url, headers=headers, content=body, extensions=timeout)
                responses.append(await self._client.send(outgoing, stream=True))
                opened.push_async_callback(responses[-1].aclose)
                if responses[-1].status_code != 404:
                    break
            yield responses[0] if responses[-1].status_code == 404 else responses[-1]

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        """For the application that it serves: the connections are closed as that stops."""
        yield
        await self._client.aclose()
