"""A proxied run can be run again, and its client never hears of that."""

import asyncio

import pytest
from samples import cli, flat, user
from sdk_clients import PROTOCOLS, Client
from standin import Say, StandIn

from timeslip import Agent
from timeslip.testing import ScriptedModel


def run_again(store, id):
    agent = Agent(model=ScriptedModel(["Words of the re-run."]), store=store)
    asyncio.run(agent.rerun(id).collect())


def test_a_bottle_is_from_the_branch_that_the_client_left(proxy, store):
    p = proxy(policy={"single_user": True})
    client = Client("chat", p.url)
    client.say("Hello.")
    p.steps += ["It crashed."]
    client.say("Force it.")
    run_again(store, client.headers["x-timeslip-entry"])
    del client.history[2:]
    client.say("timeslip: bottle")
    sent = flat(p.requests[-1].body)
    assert ("It crashed." in sent, "re-run" in sent) == (True, False)


def test_a_rerun_is_no_abandoned_branch(proxy, store):
    client = Client("chat", proxy(policy={"single_user": True}).url)
    client.say("Hello.")
    run_again(store, client.headers["x-timeslip-entry"])
    assert "no abandoned branch" in client.say("timeslip: bottle A note.")


@pytest.mark.parametrize("asks_for_its_summary", [False, True])
def test_a_client_that_compacts_goes_on_from_its_own_branch(proxy, store, asks_for_its_summary):
    p = proxy()
    client = Client("chat", p.url, headers={"session-id": "s"}, read=lambda path: "text")
    p.steps += ["The code is Q7391."]
    client.say("Find the code.")
    first_run = client.headers["x-timeslip-entry"]
    if asks_for_its_summary:
        p.steps += ["The summary is S5512."]
        tools = client.options.pop("tools")
        client.say("You are performing a CONTEXT CHECKPOINT COMPACTION.")
        client.options["tools"] = tools
    run_again(store, first_run)
    client.history = [user("This session is being continued from a previous conversation. We found it.")]
    client.say("Go on.")
    history = flat(list(store.at(client.headers["x-timeslip-entry"]).history()))
    assert ("Q7391" in history, "S5512" in history, "re-run" in history) == (True, asks_for_its_summary, False)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("model", ["openai/m", "anthropic/m", "openai-responses/m"])
def test_a_proxied_run_is_run_again_and_its_client_goes_on_as_before(proxy, location, protocol, model):
    p, read = proxy(), Say("", [("read", {"path": "a"})], thinking="Hm.")
    client = Client(protocol, p.url, read=lambda path: "segfault in libfoo")
    p.steps += [read, "It crashed."]
    client.say("Force it.")
    with StandIn([read, "Words of the re-run."]) as server:
        urls = {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
        done = cli("rerun", client.headers["x-timeslip-entry"], "--model", model, "--store", location, "-y", **urls)
    assert server.violations == []
    assert "1 of 1 sample agreed" in done.stdout
    assert "segfault" in flat(server.requests[-1].body)
    client.say("Well?")
    sent = flat(p.requests[-1].body)
    assert ("It crashed." in sent, "re-run" in sent) == (True, False)
