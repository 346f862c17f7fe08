"""`timeslip rerun`, against the stand-in."""

import json

import pytest
from frameworks import LangChain
from samples import cli, flat, prose
from standin import Fail, Say, StandIn

from timeslip import Agent
from timeslip.testing import ScriptedModel, call

LOOK, REFUND = Say(calls=[("look", {"order": 7})]), Say(calls=[("refund", {"order": 7})])
RECALL = Say(calls=[("timeslip_recall", {"query": "order"})])


def look(order: int) -> str:
    return prose(3_000)


def refund(order: int) -> str:
    return "Refunded once."


@pytest.fixture
def old(store):
    model = ScriptedModel([call("look", order=7), call("refund", order=7), "[red]Done.\x1b[2J"])
    agent = Agent(model=model, tools=[look, refund], system_prompt="Be brief.", memory_tools=False, store=store)
    return agent.run_sync("Refund order 7.").run_id


@pytest.fixture
def rerun(location):
    def run(id, script, *options, model="openai/m", **more):
        with StandIn(script) as server:
            urls = {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
            done = cli("rerun", id, "--model", model, "--store", location, *options, **urls, **more)
        assert server.violations == []
        return done, server.requests

    return run


def test_samples_are_compared_and_neither_a_failure_nor_a_new_call_loses_the_others(old, rerun):
    script = [REFUND, "Other words.", Fail(400), Say(calls=[("refund", {"order": 8})])]
    done, requests = rerun(old, script, "--step", 2, "--samples", 3, stdin="y\n")
    assert "6 requests to openai/m if it does as before, and at most 21" in done.stderr
    assert "No prices are known" in done.stderr
    assert done.returncode == 1
    assert "1 of 2 samples agreed (50%); 1 more failed." in done.stdout
    assert 'was not made: refund({"order":8})' in done.stdout.replace(": 8", ":8")
    assert any(r"[red]Done.\x1b[2J" in line and "Other words." in line for line in done.stdout.splitlines())
    assert [tool["function"]["name"] for tool in requests[0].body["tools"]] == ["look", "refund"]
    assert requests[0].body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert requests[1].body["messages"][-1]["content"] == "Refunded once."


def test_each_step_is_asked_with_the_budget_and_without_and_nothing_is_stored(old, rerun, store):
    before = store.conversations()
    script = [LOOK, RECALL, REFUND, *[RECALL] * 4, LOOK, REFUND, "Other words."]
    done, requests = rerun(old, script, "--each", "--budget", "2k", "--yes", "--json")
    report = json.loads(done.stdout)
    assert [sample["agreed"] for sample in report["result"]["samples"]] == [True, True, False]
    assert (report["result"]["used_our_tools"], report["without_budget"]["agreed"]) == (2, 3)
    assert (report["forecast"]["requests"], report["forecast"]["most_requests"]) == (6, 15)
    assert max(request.input_tokens for request in requests[:7]) <= 2_000 < requests[-1].input_tokens
    assert "timeslip_recall" not in flat(requests[-1].body)
    assert store.conversations() == before


def test_nothing_is_sent_or_stored_without_a_yes(old, rerun, store):
    before = store.conversations()
    done, requests = rerun(old, [], TIMESLIP_PRICES='{"m": {"input": 3, "output": 15}}')
    assert "out: $0.0" in done.stderr
    assert (done.returncode, requests, store.conversations()) == (1, [], before)


@pytest.mark.slow
def test_a_model_that_never_stops_is_stopped_at_the_stated_bound(old, rerun):
    done, requests = rerun(old, lambda _: RECALL, "--budget", "8k", "--yes")
    assert "at most 9," in done.stderr
    assert len(requests) == 9
    assert "stopped at the bound" in done.stdout


@pytest.mark.slow
def test_the_table_of_steps_has_both_figures_and_outlasts_a_failure(old, rerun):
    done, _ = rerun(old, [Fail(400), "No.", "Yes.", LOOK, REFUND, "Yes."], "--each", "--budget", "2k", "--yes")
    assert "With the budget: 1 of 2 samples agreed (50%); 1 more failed." in done.stdout
    assert "Without it: 3 of 3 samples agreed (100%)." in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--step", 4], "no step 4"), (["--budget", 100], "budget"), (["--system-prompt", "absent.txt"], "absent.txt")],
)
def test_bad_input_is_named_before_anything_is_sent(old, rerun, options, cause):
    done, requests = rerun(old, [], "--yes", *options)
    assert (done.returncode, requests) == (1, [])
    assert cause in done.stderr


@pytest.mark.slow
def test_all_the_recorded_instructions_stay_unless_replaced_and_no_remote_server_is_offered(store, rerun, tmp_path):
    remote = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.invalid"}
    t = store.start(system_prompt="Be brief.", format="responses", tools=[remote])
    for role, text in [("developer", "Never push."), ("user", "Hello."), ("assistant", "Hi.")]:
        t.append({"role": role, "content": text})
    _, [kept] = rerun(t.head, ["Hi."], "--yes", model="openai-responses/m")
    assert [words in flat(kept.body) for words in ("Be brief.", "Never push.", "shop")] == [True, True, False]
    (tmp_path / "new.txt").write_text("Be warm.")
    _, [changed] = rerun(t.head, ["Hi."], "--yes", "--system-prompt", tmp_path / "new.txt")
    assert [words in flat(changed.body) for words in ("Be brief.", "Never push.", "Be warm.")] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["openai/m", "anthropic/m", "openai-responses/m"])
async def test_a_frameworks_run_is_run_again(store, rerun, model):
    read = Say(calls=[("read", {"path": "a"})], thinking="Hm.")
    with StandIn([read, "Found."]) as server:
        await LangChain("anthropic", server.url, store, 8_000).say("Read a.")
    done, requests = rerun(store.conversations()[0].head, [read, "Got it."], "--yes", model=model)
    assert "1 of 1 sample agreed" in done.stdout
    assert "SN-a-4471" in flat(requests[-1].body)
    assert "update_table" in flat(requests[0].body["tools"])


def test_an_answer_that_was_sent_back_is_not_expected_again_and_silence_is_no_answer(rerun, store):
    old = Agent(model=ScriptedModel(["Three.", "3"]), output_type=int, store=store).run_sync("How many?").run_id
    done, _ = rerun(old, ["3", ""], "--samples", 2, "--yes", "--json")
    assert [sample["agreed"] for sample in json.loads(done.stdout)["result"]["samples"]] == [True, False]


def test_a_budget_that_would_change_no_request_is_not_compared_with_itself(old, rerun):
    done, requests = rerun(old, [], "--each", "--budget", "32k", "--yes")
    assert ("already held to 32,000" in done.stderr, requests) == (True, [])
