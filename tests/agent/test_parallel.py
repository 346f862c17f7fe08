"""Asking for the notes of one round side by side."""

import asyncio
import re

import pytest
import standin
from samples import flat, prose
from speech import user_words
from standin import Fail, Say, StandIn

import timeslip
from timeslip import Agent
from timeslip.testing import ScriptedModel, call

PATHS = [f"doc{n}.txt" for n in range(8)]


def read(path: str):
    return f"{prose(700, path)} The serial is SN-{path}. {prose(700)}"


def asked_about(request):
    found = re.search(r"Write a short note of what matters for the task in the result for (\S+);", flat(request))
    return found and found[1]


def reader(store, note, **options):
    async def reply(request):
        if path := asked_about(request):
            return await note(path, request)
        if "doc0" in flat(request):
            return "Done."
        return [call("read", path=path) for path in PATHS]

    model = ScriptedModel(reply, format=options.pop("format", "chat"))
    return Agent(model=model, tools=[read], fold_over=100, budget="8k", store=store, **{"parallel": 8} | options)


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
async def test_notes_are_asked_for_together_within_the_budget_and_kept_in_order(store, format):
    met = asyncio.Barrier(8)

    async def note(path, request):
        await asyncio.wait_for(met.wait(), 10)
        await asyncio.sleep((8 - PATHS.index(path)) / 200)
        assert re.findall(r"SN-(\S+txt)", flat(request)) == [path]
        assert path not in user_words(request)
        return f"note on {path}"

    agent = reader(store, note, format=format)
    await agent("Go.")
    assert re.findall(r"note on (\S+txt)", flat(agent.model.requests[-1])) == PATHS
    for request in agent.model.requests:
        standin.check(format, request)
        assert standin.count(format, request) <= 8_000


async def test_no_more_are_under_way_than_was_asked(store):
    under_way, most = set(), []

    async def note(path, _):
        under_way.add(path)
        await asyncio.sleep(0.02)
        most.append(len(under_way))
        under_way.remove(path)
        return "Dull."

    await reader(store, note, parallel=3)("Go.")
    assert (len(most), max(most) <= 3) == (8, True)


async def test_the_first_goes_ahead_when_there_is_a_prefix_to_cache(store):
    order = []

    async def note(path, _):
        order.append("asked")
        await asyncio.sleep(0.05)
        order.append("answered")
        return "Dull."

    await reader(store, note, system_prompt=prose(1_200))("Go.")
    assert order[:3] == ["asked", "answered", "asked"]


async def test_one_failure_loses_no_other_note_and_no_page(store):
    asked = []

    async def note(path, _):
        asked.append(path)
        if path == "doc2.txt" and asked.count(path) == 1:
            return timeslip.ModelError("Down.")
        return f"note on {path}"

    agent = reader(store, note)
    with pytest.raises(timeslip.ModelError):
        await agent("Go.")
    result = await agent()
    assert sorted(asked) == sorted([*PATHS, "doc2.txt"])
    assert re.findall(r"note on (\S+txt)", flat(agent.model.requests[-1])) == PATHS
    assert all(store.at(result.run_id).recall(f'"SN-{path}"') for path in PATHS)


def test_a_rate_limit_slows_it_down_and_does_not_fail_it(store, monkeypatch):
    monkeypatch.setattr("timeslip.agent.asker._WAITS", [0] * 9)
    monkeypatch.setattr("openai._base_client.BaseClient._calculate_retry_timeout", lambda *_, **__: 0)
    refusals = [Fail(429)] * 30

    def reply(request):
        if path := asked_about(request.body):
            return refusals.pop() if refusals else f"note on {path}"
        if "doc0" in flat(request.body):
            return "Done."
        return Say(calls=[("read", {"path": path}) for path in PATHS])

    with StandIn(reply) as server:
        Agent(model="openai/m", base_url=server.url, tools=[read], fold_over=100, parallel=8, store=store).run_sync(
            "Go."
        )
    assert re.findall(r"note on (\S+txt)", flat(server.requests[-1].body)) == PATHS


def test_a_recall_hit_says_which_document_it_came_from(store):
    model = ScriptedModel([call("read", path="lease.txt"), "Dull.", call("recall", query="serial"), "Done."])
    Agent(model=model, tools=[read], fold_over=100, store=store).run_sync("Go.")
    assert "; from lease.txt]" in model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("seconds", [300, 86_400])
def test_a_note_waits_as_long_as_the_provider_asks_unless_that_is_too_long(store, monkeypatch, seconds):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda wait: waits.append(wait) or sleep(0.001))
    limited = Fail(429, headers={"retry-after": str(seconds), "x-should-retry": "false"})
    with StandIn([Say(calls=[("read", {"path": "a"})]), limited, "A note.", "Done."]) as server:
        agent = Agent(model="openai/m", base_url=server.url, tools=[read], fold_over=100, store=store)
        if seconds == 300:
            assert agent.run_sync("Go.").text == "Done."
            assert 200 < max(waits) <= 300
        else:
            with pytest.raises(timeslip.ModelError, match="no more requests for 86,"):
                agent.run_sync("Go.")
