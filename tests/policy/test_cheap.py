"""Cutting when that lowers the bill, though the budget has not been reached."""

import time

import pytest
from samples import flat, prose
from standin import Say, StandIn

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.entries import Cut
from timeslip.providers.prices import prices_of
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep.checking import check


@pytest.fixture
def wait(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def read(n: int):
    return f"doc{n}q {prose(800, n)}"


def cuts(store, run):
    tree = forest_of(store).tree
    return [entry.body.why for entry in tree.walk(tree.get(run.run_id)) if isinstance(entry.body, Cut)]


def reads(count):
    return [call("read", n=n) for n in range(count)]


@pytest.mark.parametrize(
    ("options", "idle", "expected"),
    [
        ({"cut": "cheap"}, 301, ["cold"]),
        ({"cut": "cheap"}, 299, []),
        ({"cut": "cheap", "model_params": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}, 3_000, []),
        ({}, 9_999, []),
    ],
)
def test_a_cut_is_made_once_the_cache_has_gone_cold(store, wait, options, idle, expected):
    agent = timeslip.Agent(
        model=ScriptedModel([*reads(8), "Read.", "Yes."]), tools=[read], budget="20k", store=store, **options
    )
    agent.run_sync("Never push.")
    wait(idle)
    assert cuts(store, agent.run_sync("Still there?")) == expected
    sent = flat(agent.model.requests[-1])
    assert ("Never push." in sent, "doc7q" in sent, "doc0q" in sent) == (True, True, not expected)
    assert check(forest_of(store)).problems == []


@pytest.mark.parametrize(("cache_read", "expected"), [(0.5, ["carried"]), (0.01, [])])
def test_carrying_is_weighed_against_a_cut_at_the_models_prices(store, monkeypatch, cache_read, expected):
    monkeypatch.setenv("TIMESLIP_PRICES", flat({"scripted": {"input": 1, "output": 5, "cache_read": cache_read}}))
    model = ScriptedModel([*reads(11), *["Yes."] * 80])
    agent = timeslip.Agent(model=model, tools=[read], budget="20k", cut="cheap", store=store)
    for _ in range(80):
        run = agent.run_sync("Go on.")
    assert cuts(store, run)[:1] == expected


def test_a_turn_with_signed_thinking_is_cut_only_at_the_next_prompt(store, wait):
    def slow():
        wait(400)
        server.cache.forget()

    steps = [
        *(Say("", [("read", {"n": n})], thinking="Hm.") for n in range(8)),
        Say("", [("slow", {})], "Hm."),
        "A",
        "B",
    ]
    with StandIn(steps) as server:
        agent = timeslip.Agent(
            model="anthropic/x", base_url=server.url, tools=[read, slow], budget="20k", cut="cheap", store=store
        )
        assert cuts(store, agent.run_sync("Go.")) == []
        wait(400)
        assert cuts(store, agent.run_sync("And?")) == ["cold"]


def test_a_fold_carries_a_timed_cut_along(store, wait):
    def slow():
        wait(400)
        return prose(300)

    script = [*reads(8), call("slow"), call("fold", note="Dull."), "Done."]
    agent = timeslip.Agent(model=ScriptedModel(script), tools=[read, slow], budget="20k", cut="cheap", store=store)
    assert cuts(store, agent.run_sync("Go.")) == ["cold"]
    assert ("Dull." in flat(agent.model.requests[-1]), "doc0q" in flat(agent.model.requests[-1])) == (True, False)


def test_prices_are_the_listed_ones_or_the_users_and_never_borrowed(monkeypatch):
    listed = prices_of("anthropic/claude-sonnet-4-5")
    assert list(vars(listed).values()) == pytest.approx([3, 15, 0.3, 3.75, 6])
    assert prices_of("nobody/nothing") is None
    monkeypatch.setenv("TIMESLIP_PRICES", '{"nothing": {"input": 2}}')
    with pytest.raises(timeslip.InvalidInput, match="TIMESLIP_PRICES"):
        prices_of("nobody/nothing")
