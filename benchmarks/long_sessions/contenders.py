"""Each contender plays a session, and returns its score."""

import asyncio
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from unittest import mock

import httpx2

from benchmarks.long_sessions.clients import CLIENTS
from benchmarks.long_sessions.scoring import Model, Score
from benchmarks.long_sessions.sessions import Session, characters, to_json
from timeslip import Store
from timeslip.cli.options import opened_store
from timeslip.cli.servers import run_policy
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream

_NOWHERE = "http://upstream.invalid"  # no socket is opened
_CLIFF_ROOM = 100_000  # about what `run` leaves
_CLIFF_CHARACTERS_A_TOKEN = 4


def as_it_ran(session: Session) -> Score:
    """The client's history, which starts again at each of its own summaries."""
    model, client = Model(session), CLIENTS[session.log.protocol](session)
    for number, step in enumerate(session.log.steps):
        model.begin(number)
        client.add(step.given)
        if step.restart:
            client.add([client.said("user", "Summarise the conversation.")])
            model.charge(client.request(), [client.said("assistant", step.summary)])
            client.restart(step.restart)
        model.answer(client.request())
        assert not model.searched, f"{session.name} needs what it never had: {model.score.misses}"
        client.add(step.reply)
    return model.score


def through_timeslip(session: Session, budget: int | None) -> Score:
    model = Model(session)

    class Recorded(Upstream):
        @asynccontextmanager
        async def open(self, asked, payload, *, read):
            assert read, "the proxy passed a request on without managing it"
            yield httpx2.Response(200, json=model.answer(payload))

    with _clock_of(model), opened_store(":memory:") as forest:
        asyncio.run(_play(application(forest, Recorded(_NOWHERE), _policy(budget), None), model, session))
        store = Store(forest)
        (conversation,) = store.conversations()
        spend = store.at(conversation.id).spend()
    if spend.cost is None or spend.cost_without is None:
        model.score.totals["unpriced"] += 1
    else:
        model.score.totals.update(receipt=spend.cost, receipt_without=spend.cost_without)
    return model.score


def through_cliff(session: Session, budget: int | None) -> Score:
    import httpx
    from cliffcompaction.config import Config
    from cliffcompaction.proxy import create_app

    model = Model(session)

    def answer(request: httpx.Request) -> httpx.Response:
        spelt_as_ours = to_json(json.loads(request.content))
        return httpx.Response(200, json=model.answer(spelt_as_ours.encode()))

    threshold = _cliff_threshold(session, _policy(budget))
    config = Config(threshold_tokens=threshold, anthropic_upstream=_NOWHERE, openai_upstream=_NOWHERE)
    asyncio.run(_play(create_app(config, transport=httpx.MockTransport(answer)), model, session))
    return model.score


PROXIES = {"timeslip": through_timeslip, "cliff": through_cliff}


def _cliff_threshold(session: Session, policy: Policy) -> int:
    """What gives it our ceiling, since it counts the characters of JSON and ignores reported usage."""
    history = [step.given + step.reply for step in session.log.steps]
    json_to_text = len(to_json(history)) / characters(history)
    room = _CLIFF_ROOM if policy.chooses_budget else policy.budget - session.overhead
    return round((session.overhead + room * json_to_text) / session.rate / _CLIFF_CHARACTERS_A_TOKEN)


def _policy(budget: int | None) -> Policy:
    """That of `timeslip run`, with this `--budget` or with none."""
    if budget is None:
        return run_policy()
    return run_policy(budget)


@contextmanager
def _clock_of(model: Model) -> Iterator[None]:
    """Make `time.time` give the current step's recorded time, also where timeslip has imported it by name."""

    def recorded_time() -> float:
        return model.now

    places = [(time, "time")]
    for module in [module for name, module in sys.modules.items() if name.startswith("timeslip.")]:
        places += [(module, name) for name, value in vars(module).items() if value is time.time]
    with ExitStack() as stack:
        for module, name in places:
            stack.enter_context(mock.patch.object(module, name, recorded_time))
        yield


async def _play(app, model: Model, session: Session) -> None:
    """A client behind a proxy is told of small requests. So it never compacts, and sends its whole history."""
    client = CLIENTS[session.log.protocol](session)
    headers = [("content-type", "application/json"), *client.headers]
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:

        async def ask() -> None:
            before = model.score.totals["requests"]
            response = await http.post(client.PATH, content=client.request(), headers=headers)
            assert response.status_code == 200, f"{session.name}: {response.text}"
            assert model.score.totals["requests"] == before + 1, "the proxy made a request of its own"
            client.add(model.added)

        for number, step in enumerate(session.log.steps):
            model.begin(number)
            client.add(step.given)
            await ask()
            if model.searched:
                await ask()
