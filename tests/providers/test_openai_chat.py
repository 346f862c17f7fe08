import socket

import pytest
from samples import flat, prose
from standin import Fail, Hangup, Say, StandIn

import timeslip
from timeslip import Agent


def read(name: str):
    return prose(300)


def agent(server, store, **options):
    return Agent(model="openai/stand-in", base_url=f"{server.url}/v1", store=store, tools=[read], **options)


@pytest.mark.parametrize("gemini", [False, True])
def test_a_run_with_parallel_calls_goes_through_the_real_sdk(store, gemini):
    calls = [("read", {"name": "a"}), ("read", {"name": "b"})]
    with StandIn([Say(calls=calls), Say(calls=[("fold", {"note": "Dull"})]), "Done"], gemini=gemini) as server:
        outcome = agent(server, store).run_sync("Go")
    assert outcome.text == "Done"
    assert "Dull" in flat(server.requests[-1].body)
    assert outcome.usage.input_tokens == sum(request.input_tokens for request in server.requests)


def test_a_reply_that_hits_the_output_cap_says_so_and_can_be_continued(store):
    with StandIn([prose(500), "Done"]) as server:
        capped = agent(server, store, max_tokens=20)
        assert capped.run_sync("Go").stop == "max_tokens"
        assert capped.run_sync().text == "Done"
    line = "[timeslip: that reply reached the limit on output, so its end is missing. Nothing new from the user.]"
    assert server.requests[-1].body["messages"][-1] == {"role": "user", "content": line}


@pytest.mark.parametrize("step", [Fail(400, "no such model"), Fail(500, "no such model", mid_stream=True), Hangup()])
def test_a_failure_is_a_model_error_and_no_reply_is_recorded(store, step):
    with StandIn([step]) as server, pytest.raises(timeslip.ModelError) as caught:
        agent(server, store).run_sync("Go")
    assert len(list(store.at(caught.value.run_id).history())) == 1


def test_a_key_that_the_server_quotes_back_is_neither_shown_nor_stored(store):
    with StandIn(key="right") as server, pytest.raises(timeslip.ModelError, match="401") as caught:
        agent(server, store, api_key="sk-wrong-secret").run_sync("Go")
    assert "sk-wrong-secret" not in str(caught.value) + repr(store._forest.tree.get(caught.value.run_id))


def test_a_missing_key_is_named():
    with pytest.raises(timeslip.ModelError, match="OPENAI_API_KEY"):
        Agent(model="openai/gpt-4o-mini")


def test_a_server_that_is_down_is_named(store):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        with pytest.raises(timeslip.ModelError, match=r"cannot reach openai/x at 127\.0\.0\.1"):
            Agent(model="openai/x", base_url=url, store=store).run_sync("Go")
