"""The proxy's routes, and what becomes of each request."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
import pydantic_core
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from timeslip.core.entries import Setup
from timeslip.core.message import Json
from timeslip.errors import BudgetTooSmall, InvalidInput, StoreError
from timeslip.formats import PROTOCOLS
from timeslip.formats.contract import Dialect
from timeslip.proxy import clients
from timeslip.proxy.downstream import Downstream
from timeslip.proxy.relay import Relay, overflow
from timeslip.proxy.report import Report
from timeslip.proxy.upstream import Upstream, passed_on, trouble
from timeslip.serving import Guard
from timeslip.timeline.forest import Forest
from timeslip.timeline.timeline import amended
from timeslip.turn import specs
from timeslip.turn.mirror import Client, ClientRun, Mirror

LARGEST_BODY = 64 * 2**20
PREFIX = "timeslip_"
_DIALECTS = {("POST", one.dialect.ROUTE): one.dialect for one in PROTOCOLS.values()}
_USUAL = PROTOCOLS["chat"].dialect  # for errors on any other path


@dataclass(frozen=True)
class Policy:
    budget: int | None = 32_000
    memory_tools: bool = True
    record_only: bool = False
    workspace: str | None = None
    fold_restores: bool = False


def application(forest: Forest, upstream: Upstream, policy: Policy, token: str | None) -> ASGIApp:
    report = Report()

    def health(_: Request) -> Response:
        try:
            forest.refresh()
        except StoreError:
            return JSONResponse({"status": "the store is failing"}, 503)
        return JSONResponse({"status": "ok"})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await upstream.close()

    routes = [
        Route("/healthz", health),
        Route("/metrics", lambda _: Response(report.metrics(), media_type=CONTENT_TYPE_LATEST)),
        Route("/{path:path}", _Proxy(Mirror(forest, "proxy"), upstream, policy, report)),
    ]
    return Guard(Starlette(routes=routes, lifespan=lifespan), token, public=("/healthz",))


class _Proxy:
    """The ASGI application that decides what becomes of each request, and reports it once.

    A request for a reply is matched to its conversation and handed to a `Relay`. Any other request, and one that we
    cannot manage, goes upstream as it came.
    """

    def __init__(self, mirror: Mirror, upstream: Upstream, policy: Policy, report: Report) -> None:
        self._mirror = mirror
        self._upstream = upstream
        self._policy = policy
        self._report = report

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, out, started = Request(scope, receive), Downstream(send), time.monotonic()
        path = scope["raw_path"].decode("latin-1")
        route = re.sub("^(/+v1)*/+", "/", path).rstrip("/")  # base URLs are given with /v1 and without
        dialect = _DIALECTS.get((request.method, route))
        protocol, upstream_path = "other", path
        if dialect:
            protocol, upstream_path = dialect.FORMAT, f"/v1{route}"
        errors = (dialect or _USUAL).error_body
        try:
            with self._report.active.track_inprogress():
                url = self._upstream.target(upstream_path, scope["query_string"])
                if (body := await _read(request)) is None:
                    out.mode = "refused"
                    await out.refuse(413, errors(413, f"timeslip: a request may have {LARGEST_BODY >> 20} MB at most"))
                else:
                    await _while_connected(self._serve(request, dialect, url, body, out), receive)
        except InvalidInput as error:
            out.mode = "refused"
            await out.refuse(400, errors(400, f"timeslip: {error}"))
        except ClientDisconnect:
            pass
        finally:
            self._report.add(request.method, path, protocol, out, time.monotonic() - started)

    async def _serve(
        self, request: Request, dialect: Dialect | None, url: httpx2.URL, raw: bytes, out: Downstream
    ) -> None:
        if dialect is None:
            out.reason = "it is not a request for a reply"
            return await self._pass(request, url, raw, out)
        out.mode = "recorded" if self._policy.record_only else "managed"
        try:
            run, body = await asyncio.to_thread(self._follow, request, dialect, raw)
        except InvalidInput as error:  # the provider may understand what we do not
            out.mode, out.reason = "passed", _without_values(str(error))
            return await self._pass(request, url, raw, out, dialect)
        except BudgetTooSmall as error:
            return await out.refuse(400, overflow(dialect, error))
        except StoreError as error:
            return await out.refuse(500, dialect.error_body(500, f"timeslip: {error}"))
        out.entry = run.id
        send = partial(self._upstream.open, request, url, read=True)
        return await Relay(run, dialect, body, raw if self._policy.record_only else None, send, out).run()

    def _follow(self, request: Request, dialect: Dialect, raw: bytes) -> tuple[ClientRun, Json]:
        """Raises `InvalidInput` if the request cannot be managed."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise InvalidInput("its body is compressed")
        body = _parse(raw)
        if reason := dialect.unmanageable(body):
            raise InvalidInput(reason)
        history = body.get(dialect.HISTORY)
        if isinstance(history, str) and dialect.FORMAT == "responses":
            history = [{"role": "user", "content": history}]
        if not isinstance(history, list) or not isinstance(body.get("stream_options") or {}, dict):
            raise InvalidInput(f"its {dialect.HISTORY} or its stream_options are malformed")
        policy, model = self._policy, body.get("model")
        setup = Setup(
            dialect.FORMAT,
            model=model if isinstance(model, str) else None,
            workspace=policy.workspace,
            fold_restores=policy.fold_restores,
        )
        system, tools = dialect.system_and_tools(body)
        if policy.record_only:
            setup = amended(setup, None, system, tools)
        else:
            setup = amended(setup, policy.budget, system, tools)
            if policy.memory_tools:
                setup = specs.offer(setup, PREFIX)
        tenant, name = clients.identify(request, self._mirror)
        client = Client(tenant, name, clients.likeness(request), trusted=policy.record_only)
        return self._mirror.follow(client, setup, history), body

    async def _pass(
        self, request: Request, url: httpx2.URL, body: bytes, out: Downstream, dialect: Dialect = _USUAL
    ) -> None:
        try:
            async with self._upstream.open(request, url, body, read=False) as response:
                await out.begin(response.status_code, passed_on(response.headers.raw, same_body=True))
                async for chunk in response.aiter_raw():
                    await out.write(chunk)
            await out.write(b"", last=True)
        except httpx2.HTTPError as error:
            status, out.error = trouble(error)
            if not out.status:  # or else the response is left unfinished, and the client's connection breaks too
                await out.refuse(status, dialect.error_body(status, f"timeslip: {out.error}"))


def _parse(raw: bytes) -> Json:
    """Bodies are long, and pydantic's parser is several times quicker than the standard one."""
    try:
        body = pydantic_core.from_json(raw, cache_strings="keys")
    except ValueError:  # it refuses a lone surrogate, which a client makes by cutting text between UTF-16 units
        try:
            body = json.loads(raw)
        except (ValueError, RecursionError):
            raise InvalidInput("its body is not JSON") from None
    if not isinstance(body, dict):
        raise InvalidInput("its body is not a JSON object")
    return body


def _without_values(cause: str) -> str:
    """For a header and the log, which must not quote a message."""
    return re.split(", but is |, not ", cause)[0][:200]


async def _read(request: Request) -> bytes | None:
    """None if the body is too large."""
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        return None
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > LARGEST_BODY:
            return None
    return b"".join(chunks)


async def _while_connected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Once a request has been read, the only message left to receive says that its client has gone."""
    task, left = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([task, left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
