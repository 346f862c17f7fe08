"""The proxy for one command: several upstreams on one port, for whoever knows a secret."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from timeslip.proxy.app import Policy, Proxy
from timeslip.proxy.report import Report
from timeslip.proxy.upstream import Upstream
from timeslip.serving import TOKEN_HEADER, Guard
from timeslip.timeline.forest import Forest


@dataclass(frozen=True)
class Destination:
    url: str
    with_chatgpt: str | None = None  # for a request that carries a ChatGPT login, if that goes elsewhere


class Private:
    """Hands `/SECRET/NAME/PATH` to a proxy for the destination of that name, as `/PATH`.

    Most clients can be given nothing but a base URL, so the secret is part of it. One that can send the token's header
    may leave it out of the path.
    """

    def __init__(self, forest: Forest, destinations: Mapping[str, Destination], policy: Policy, secret: str) -> None:
        self.conversations: set[int] = set()  # that requests have been part of
        self.report = Report()

        def proxy_to(url: str) -> ASGIApp:
            return Proxy(forest, Upstream(url), policy, self.report, self.conversations)

        self._with_a_key: dict[str, ASGIApp] = {}
        self._with_chatgpt: dict[str, ASGIApp] = {}
        for name, destination in destinations.items():
            self._with_a_key[name] = self._with_chatgpt[name] = proxy_to(destination.url)
            if destination.with_chatgpt:
                self._with_chatgpt[name] = proxy_to(destination.with_chatgpt)
        self._secret = secret.encode()
        self._guarded = Guard(self._dispatch, secret, public=())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        first, rest = _without_first_segment(scope)
        if hmac.compare_digest(first, self._secret):
            scope = {**rest, "headers": [(TOKEN_HEADER.encode(), self._secret), *scope["headers"]]}
        await self._guarded(scope, receive, send)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        name, rest = _without_first_segment(scope)
        unknown = JSONResponse({"error": {"message": "timeslip: no upstream has that path"}}, 404)
        # Codex's host depends on how its user has signed in, which may change while it runs.
        apps = self._with_chatgpt if "chatgpt-account-id" in Headers(scope=scope) else self._with_a_key
        await apps.get(name.decode("latin-1"), unknown)(rest, receive, send)


def _without_first_segment(scope: Scope) -> tuple[bytes, Scope]:
    first, _, rest = scope["raw_path"].removeprefix(b"/").partition(b"/")
    return first, {**scope, "raw_path": b"/" + rest, "path": "/" + rest.decode("latin-1")}
