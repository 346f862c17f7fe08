"""Each contender plays a session, and yields the request that reached the model at every step."""

import json
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from unittest import mock

import httpx2

from benchmarks.long_sessions.scoring import CHARACTERS_A_TOKEN, SYSTEM, Sent
from benchmarks.long_sessions.sessions import Json, Step
from timeslip.cli.options import opened_store
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream

_MODEL = "claude-opus-4-5"
_NOWHERE = "http://upstream.invalid"  # no socket is opened
_HEADERS = {"content-type": "application/json", "anthropic-version": "2023-06-01", "x-claude-code-session-id": "one"}
_CLIFF_CHARACTERS_A_TOKEN = 4


async def as_they_ran(steps: list[Step], budget: int) -> AsyncIterator[Sent]:
    """The client's history, which starts again at each of its own summaries. It knows nothing of our budget."""
    messages: list[Json] = []
    for step in steps:
        if step.restart:
            messages = [{"role": "user", "content": step.restart}]
        else:
            messages.append({"role": "user", "content": step.blocks})
        yield Sent({"system": SYSTEM, "messages": messages})
        messages.append({"role": "assistant", "content": step.reply})


async def through_timeslip(steps: list[Step], budget: int, cut: str = "full") -> AsyncIterator[Sent]:
    model = _Recording(steps[0])

    class Recorded(Upstream):
        @asynccontextmanager
        async def open(self, request, url, body, *, read, changed):
            assert read, "the proxy passed a request on without managing it"
            yield httpx2.Response(200, json=model.answer(body))

    with _clock_of(model), opened_store(":memory:") as forest:
        async for sent in _play(application(forest, Recorded(_NOWHERE), Policy(budget, cut=cut), None), model, steps):
            yield sent


async def through_cliff(steps: list[Step], budget: int) -> AsyncIterator[Sent]:
    import httpx
    from cliffcompaction.config import Config
    from cliffcompaction.proxy import create_app

    model = _Recording(steps[0])
    # It counts by its own rule and ignores reported usage, so this is what gives it the same ceiling.
    threshold = round(budget * CHARACTERS_A_TOKEN / _CLIFF_CHARACTERS_A_TOKEN)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=model.answer(request.content)))
    app = create_app(Config(threshold_tokens=threshold, anthropic_upstream=_NOWHERE), transport=transport)
    async for sent in _play(app, model, steps):
        yield sent


CONTENDERS = {
    "recorded": as_they_ran,
    "timeslip": through_timeslip,
    "cheap": partial(through_timeslip, cut="cheap"),
    "cliff": through_cliff,
}


class _Recording:
    """Stands in for the model: it gives the reply of the current `step`, and keeps what it was sent."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.received: list[Sent] = []

    def answer(self, body: bytes) -> Json:
        sent = Sent(json.loads(body))
        self.received.append(sent)
        written = len(json.dumps(self.step.reply, ensure_ascii=False)) / CHARACTERS_A_TOKEN
        stop_reason = "end_turn"
        if self.step.calls:
            stop_reason = "tool_use"
        return {
            "id": "msg_recorded",
            "type": "message",
            "role": "assistant",
            "model": _MODEL,
            "content": self.step.reply,
            "stop_reason": stop_reason,
            "usage": {"input_tokens": round(sent.tokens), "output_tokens": round(written)},
        }


@contextmanager
def _clock_of(model: _Recording) -> Iterator[None]:
    """Make `time.time` give the current step's recorded time, also where timeslip has imported it by name."""

    def recorded_time() -> float:
        return model.step.time

    places = [(time, "time")]
    for module in [module for name, module in sys.modules.items() if name.startswith("timeslip.")]:
        places += [(module, name) for name, value in vars(module).items() if value is time.time]
    with ExitStack() as stack:
        for module, name in places:
            stack.enter_context(mock.patch.object(module, name, recorded_time))
        yield


async def _play(app, model: _Recording, steps: list[Step]) -> AsyncIterator[Sent]:
    """Be a client that never compacts, and so sends its whole history every time."""
    opening = json.dumps({"model": _MODEL, "max_tokens": 8_000, "system": SYSTEM}).removesuffix("}")
    history: list[str] = []  # each message is serialised once
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client:
        for step in steps:
            model.step = step
            history.append(json.dumps({"role": "user", "content": step.blocks}))
            body = f'{opening}, "messages": [{", ".join(history)}]}}'
            response = await client.post("/v1/messages", content=body, headers=_HEADERS)
            assert response.status_code == 200, response.text
            assert len(model.received) == 1, "a step took more than one request"
            yield model.received.pop()
            history.append(json.dumps({"role": "assistant", "content": step.reply}))
