"""The proxy's routes, and what becomes of each request."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import httpx2
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from timeslip.api.timeline import amended
from timeslip.core.entries import CutMode, Setup
from timeslip.core.message import Json
from timeslip.errors import BudgetTooSmall, InvalidInput, NotFound, StoreError
from timeslip.formats import PROTOCOLS
from timeslip.formats.contract import Dialect
from timeslip.mirror import commands
from timeslip.mirror.going_on import HandOver
from timeslip.mirror.matching import Mirror, latest_command, opening_of
from timeslip.mirror.run import Client, ClientRun
from timeslip.mirror.undoing import Saving
from timeslip.policy.clients import quotation_in, to_be_titled
from timeslip.policy.cost import USUAL_RATIOS, asked_cache_life
from timeslip.policy.timing import with_a_budget
from timeslip.providers.prices import prices_of, window_of
from timeslip.proxy import body as bodies
from timeslip.proxy import identity, mending, steering
from timeslip.proxy.body import Asked, Wanted
from timeslip.proxy.downstream import Downstream
from timeslip.proxy.relay import Relay, overflow
from timeslip.proxy.report import Health, Report
from timeslip.proxy.upstream import Upstream, passed_on, status_and_cause
from timeslip.serving import Guard
from timeslip.timeline.forest import PATIENCE, Forest, indexing_later
from timeslip.turn import specs
from timeslip.turn.cycle import Turn
from timeslip.upkeep import fingerprints

PREFIX = "timeslip_"
_STORE_SECONDS = 3  # that a request waits for the store, before it goes on without
PING_SECONDS = 5.0


@dataclass(frozen=True)
class Policy:
    budget: int | None = 32_000
    memory_tools: bool = True
    record_only: bool = False
    workspace: str | None = None
    fold_restores: bool = False
    strict: bool = False  # never send the client's own request in place of ours
    single_user: bool = False  # every key is the same person's
    cut: CutMode = "full"
    chooses_budget: bool = False  # for each client and model, in place of `budget`
    project: str | None = None  # the scope of new conversations
    remembers: bool = False
    work_tree: str | None = None  # whose files are saved at each prompt that a person types, for `timeslip: undo`
    hand_over: HandOver | None = None  # for the first new conversation that a person has


def application(forest: Forest, upstream: Upstream, policy: Policy, token: str | None) -> ASGIApp:
    report = Report()
    routes = [
        Route("/healthz", Health(forest).respond),
        Route("/metrics", report.metrics),
        Route("/{path:path}", Proxy(forest, upstream, policy, report)),
    ]
    return Guard(Starlette(routes=routes, lifespan=upstream.lifespan), token, public=("/healthz",))


class Proxy:
    """The ASGI application that decides what becomes of each request, and reports it once.

    A request for a reply is matched to its conversation and handed to a `Relay`. Any other request, and one that we
    cannot manage, goes upstream as it came, but for redacted text.
    """

    def __init__(
        self, forest: Forest, upstream: Upstream, policy: Policy, report: Report, served: set[int] | None = None
    ) -> None:
        self._forest = forest
        self._upstream = upstream
        self._policy = policy
        self._report = report
        self._served = served  # gains the number of each request's conversation
        self._redacted = fingerprints.load(forest)  # held for when the store cannot be read
        self._may_step_aside = not (policy.strict or forest.tree.revised_without_fingerprints())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, out, started = Request(scope, receive), Downstream(send), time.monotonic()
        path = scope["raw_path"].decode("latin-1")
        dialect, wants = _route(request.method, path)
        if self._may_step_aside:
            PATIENCE.set(_STORE_SECONDS)
        try:
            with self._report.active.track_inprogress(), indexing_later():
                urls = self._upstream.targets(path, scope["query_string"], for_a_reply=wants != "other")
                asked = Asked(request, dialect, wants, urls, await bodies.read(request))
                await _while_connected(self._serve(asked, out), receive, out)
        except InvalidInput as error:
            out.mode = "refused"
            await out.refuse(400, dialect.error_body(400, f"timeslip: {error}"))
        except bodies.TooLarge as error:
            out.mode, cause = "refused", f"timeslip: {error}"
            if wants == "other":
                await out.refuse(413, dialect.error_body(413, cause))
            else:  # in the words that make a client compact
                await out.refuse(400, dialect.overflow_body(bodies.LARGEST_BODY + 1, bodies.LARGEST_BODY, cause))
        except ClientDisconnect:
            pass
        except Exception as error:
            out.lapse(error)
            out.mode, status = "refused", 500 if out.lapsed else 409  # on which the SDKs send it again
            if not out.status:
                await out.refuse(status, dialect.error_body(status, f"timeslip: {out.reason}"))
        finally:
            protocol = dialect.FORMAT if wants == "reply" else "other"
            self._report.add(request.method, path, protocol, out, time.monotonic() - started)
        await asyncio.to_thread(self._forest.backlog.catch_up_if_due)

    @cached_property
    def _mirror(self) -> Mirror:
        """Making the first one writes to the store, which must not keep the proxy from starting."""
        return Mirror(self._forest, "proxy")

    async def _serve(self, asked: Asked, out: Downstream) -> None:
        if asked.wants == "other" or (asked.wants == "count" and self._policy.record_only):
            out.reason = "it is not a request for a reply"
            return await self._pass(asked, out)
        try:
            return await self._manage(asked, out)
        except Exception as error:
            body = await asyncio.to_thread(self._in_a_lapse, asked, out, error)
        if body and self._steers(asked) and asked.wants == "reply":  # with no body, we may have failed on its messages
            commands.require_no_quoted_undo(steering.opening_prompts(asked))
            if latest_command(asked.history, asked.dialect.FORMAT):
                tokens = sum(self._forest.count(message.text) for message in asked.messages())
                return await steering.say(steering.UNMANAGED.format(out.reason), asked, out, tokens)
        return await self._pass(asked, out, body)

    def _in_a_lapse(self, asked: Asked, out: Downstream, error: Exception) -> Json | None:
        """The client's request, mended without the store, or None for as it came. Raises `error` if it may not go."""
        if isinstance(error, NotFound | InvalidInput | bodies.TooLarge) or not self._may_step_aside:
            raise error
        out.lapse(error)
        out.mode = "fallback"
        if self._policy.record_only:
            return None
        with suppress(Exception):  # the fault may lie in reading messages
            messages = asked.messages()
            if self._steers(asked):
                messages, _ = commands.without_commands(messages)
            return mending.without_thinking(asked.dialect, asked.body, messages, mending.bound_seals(messages))
        return None

    async def _manage(self, asked: Asked, out: Downstream) -> None:
        out.mode = "recorded" if self._policy.record_only else "managed"
        try:
            if asked.wants == "count":
                return await self._pass(asked, out, await asyncio.to_thread(self._to_count, asked))
            run = await asyncio.to_thread(self._as_a_turn, asked)
        except InvalidInput as error:  # the provider may understand what we do not
            out.mode, out.reason = "passed", _without_values(str(error))
            return await self._pass(asked, out, await asyncio.to_thread(self._to_pass, asked))
        except BudgetTooSmall as error:
            if asked.wants == "count":  # as when a client sizes up all its tools, which it will never send together
                out.mode, out.reason = "passed", "it is too large for the budget"
                return await self._pass(asked, out)
            return await out.refuse(400, overflow(asked.dialect, error))
        if run is None:
            return await self._on_the_side(asked, out)
        out.entry = run.id
        if self._served is not None:
            self._served.add(run.head.entry.conversation)
        send = partial(self._send, asked, read=True)
        if run.client.commands and (command := run.command_filter.awaiting):
            return await steering.Steering(run, asked, send, out).respond(command, self._report.lapses())
        verbatim = own_request = None
        if self._policy.record_only:
            verbatim = asked.unpacked
        elif not self._policy.strict:
            own_request = partial(mending.own_request, run, asked)
        saving = Saving(run.head, self._policy.work_tree) if self._policy.work_tree and run.client.commands else None
        relay = Relay(run, asked.dialect, asked.body, send, out, verbatim, own_request, saving)
        return await relay.run(lambda error: bodies.serialise(self._in_a_lapse(asked, out, error) or asked.body))

    def _client(self, asked: Asked) -> Client:
        client = identity.identify(asked.request, asked.body, self._mirror, single_user=self._policy.single_user)
        if self._steers(asked):
            return replace(client, commands=True, hand_over=self._policy.hand_over)
        return replace(client, trusted=self._policy.record_only)

    def _steers(self, asked: Asked) -> bool:
        return not self._policy.record_only and identity.is_a_person(asked.request)

    def _as_a_turn(self, asked: Asked) -> ClientRun | None:
        """None for a request that asks for a title or a summary, or has none of the tools of its client's session."""
        if prompts := steering.opening_prompts(asked):
            tools = amended(Setup(asked.dialect.FORMAT), None, *asked.dialect.system_and_tools(asked.body)).tools
            if not tools and (to_be_titled(prompts) is not None or quotation_in(prompts)):
                return None
            name, forest = self._client(asked).name, self._forest
            if name and "x-timeslip-conversation" not in asked.request.headers and (end := forest.tree.named(name)):
                usual = forest.point(end).view.setup.own_tools
                if usual and not any(tool in usual for tool in tools):
                    return None
        return self._follow(asked, self._policy)

    async def _on_the_side(self, asked: Asked, out: Downstream) -> None:
        prompts, body = steering.opening_prompts(asked), None
        if self._steers(asked) and commands.is_a_command(to_be_titled(prompts) or ""):
            no_title = '{"title": ""}' if asked.dialect.structured(asked.body) else "Untitled"
            return await steering.say(no_title, asked, out)
        if theirs := quotation_in(prompts):
            ours = await asyncio.to_thread(lambda: self._mirror.for_a_summary(self._client(asked), theirs))
            if ours is not theirs:
                history = [ours.raw if raw == theirs.raw else raw for raw in asked.history]
                body = asked.body | {asked.dialect.HISTORY: history}
        out.mode, out.reason = "passed", "it is not a turn of the conversation"
        return await self._pass(asked, out, body)

    def _follow(self, asked: Asked, policy: Policy) -> ClientRun:
        """Raises `InvalidInput` if the request cannot be managed."""
        body, dialect = asked.body, asked.dialect
        if reason := dialect.unmanageable(body):
            raise InvalidInput(reason)
        if not isinstance(body.get("stream_options") or {}, dict):
            raise InvalidInput("its stream_options are malformed")
        model = body.get("model")
        setup = Setup(
            dialect.FORMAT,
            model=model if isinstance(model, str) else None,
            workspace=policy.workspace,
            fold_restores=policy.fold_restores,
            cut=policy.cut,
            sets_marks=dialect.FORMAT == "anthropic" and not body.get("cache_control"),
            cache_life=asked_cache_life(body),
            compacts_at=identity.compacts_at(asked.request, str(model)),
        )
        client = self._client(asked)
        if policy.project and identity.is_a_person(asked.request):  # a sub-agent may work for a prompt that is undone
            scope = identity.scope_for(client, policy.project, self._mirror)
            setup = replace(setup, scope=scope, remembers=policy.remembers)
        system, tools = dialect.system_and_tools(body)
        setup = amended(setup, None if policy.record_only else policy.budget, system, tools)
        if policy.memory_tools and not policy.record_only:
            setup = specs.offer(setup, PREFIX)
        if policy.chooses_budget:
            setup = replace(setup, opening=opening_of(asked.history, dialect.FORMAT))
            prices, window = prices_of(setup.model) or USUAL_RATIOS, window_of(setup.model or "")
            setup = with_a_budget(setup, prices, window, self._forest.count)
        return self._mirror.follow(client, setup, asked.history)

    def _to_count(self, asked: Asked) -> Json:
        """The request that we would send, or else the client would compact a history that is no longer sent whole."""
        with self._mirror.forest.transaction(keep=False):  # the mirror first, since what it writes must be kept
            turn = Turn(self._follow(asked, replace(self._policy, workspace=None)))
            return asked.dialect.outgoing(turn.allowed(asked.body), turn.request())

    def _to_pass(self, asked: Asked) -> Json | None:
        """A request that passes through, less our commands and with our results. None if it needs no change."""
        changed = steering.for_passing(asked) if self._steers(asked) else None
        with suppress(InvalidInput, NotFound, StoreError):
            body = changed or asked.body
            return mending.with_our_results(self._mirror, self._client(asked).owner, body) or changed
        return changed

    @asynccontextmanager
    async def _send(self, asked: Asked, payload: bytes | None, *, read: bool) -> AsyncIterator[httpx2.Response]:
        """The only way upstream. With no `payload`, the client's own bytes go, unless they hold redacted text."""
        if payload or asked.raw:
            payload = await asyncio.to_thread(self._masked, asked, payload) or payload
        async with self._upstream.open(asked, payload, read=read) as response:
            yield response

    def _masked(self, asked: Asked, payload: bytes | None) -> bytes | None:
        """None if it needs no change. Raises `InvalidInput` if that cannot be told."""
        with nullcontext() if self._policy.strict else suppress(StoreError):
            self._redacted = fingerprints.load(self._forest)
        if not self._redacted:
            return None
        try:
            payload = payload or asked.unpacked
        except InvalidInput as error:
            raise InvalidInput(f"the request cannot be searched for redacted text: {error}") from None
        masked = mending.masked(payload, asked, self._redacted)
        return None if masked is payload else masked

    async def _pass(self, asked: Asked, out: Downstream, body: Json | None = None) -> None:
        """Send the request as it came, or with `body` in it, and the response back as it is."""
        out.stream = None  # no ping may go into another's bytes
        payload = None if body is None else bodies.serialise(body)
        try:
            async with self._send(asked, payload, read=False) as response:
                await out.begin(response.status_code, passed_on(response.headers.raw, same_body=True))
                async for chunk in response.aiter_raw():
                    await out.write(chunk)
            await out.write(b"", last=True)
        except httpx2.HTTPError as error:
            status, out.error = status_and_cause(error)
            if not out.status:  # or else the response is left unfinished, and the client's connection breaks too
                await out.refuse(status, asked.dialect.error_body(status, f"timeslip: {out.error}"))


def _route(method: str, path: str) -> tuple[Dialect, Wanted]:
    """The protocol of a request, under any base path, and what it asks for."""
    path, counting = re.subn("/(count_tokens|input_tokens)$", "", path.rstrip("/"))
    for one in PROTOCOLS.values():
        if method == "POST" and path.endswith(one.dialect.ROUTE):
            return one.dialect, "count" if counting else "reply"
    return PROTOCOLS["chat"].dialect, "other"  # in whose form its errors will be


def _without_values(cause: str) -> str:
    """For a header and the log, which must not quote a message."""
    return re.split(", but is |, not ", cause)[0][:200]


async def _while_connected(work: Coroutine[Any, Any, None], receive: Receive, out: Downstream) -> None:
    """Once a request has been read, the only message left to receive says that its client has gone."""
    task, left = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        while not (task.done() or left.done()):
            await out.keep_alive()
            await asyncio.wait([task, left], timeout=PING_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        left.cancel()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
