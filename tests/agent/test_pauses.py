"""A call that needs approval waits in the store, and is decided once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from samples import cli, flat, prose
from servers import serving
from standin import Say, StandIn

import timeslip
from timeslip import Agent, HeadMoved, InvalidInput, ToolCalled
from timeslip.api.store import forest_of
from timeslip.core import wording
from timeslip.core.items import role
from timeslip.core.message import Call
from timeslip.state import get_run_context
from timeslip.testing import ScriptedModel, call
from timeslip.viewer.app import application

ROUND = [call("send", to="a"), call("look")]


class Desk:
    """Makes agents that share nothing but a record of what their tools did."""

    def __init__(self):
        self.done = []

    def send(self, to: str):
        self.done.append(f"sent {to}")
        return f"sent {to}"

    def look(self, words: int = 0):
        self.done.append("looked")
        return "looked" + prose(words)

    def agent(self, store, *replies, **options):
        defaults = {"model": ScriptedModel(replies), "approve": ["send"], "tools": [self.send, self.look]}
        return Agent(store=store, **defaults | options)

    def paused(self, store, **where):
        return self.agent(store, ROUND).run_sync("Send it", **where)


@pytest.fixture
def desk():
    return Desk()


def allow(paused, decision=True):
    return {"parent_id": paused.run_id, "decisions": {waiting.id: decision for waiting in paused.pending}}


def results(timeline):
    return [message["content"] for message in timeline.context() if message["role"] == "tool"]


@pytest.mark.contract
def test_the_rounds_other_calls_run_and_the_one_that_waits_runs_when_it_is_allowed(desk, store, location):
    paused = desk.paused(store, timeline="c")
    assert (paused.stop, [waiting.name for waiting in paused.pending], desk.done) == ("paused", ["send"], ["looked"])
    assert results(store.find("c")) == [wording.WAITING, "looked"]
    assert store.find("c").last_run.pending == paused.pending

    with timeslip.open(location) as elsewhere:
        done = desk.agent(elsewhere, "Sent").run_sync(**allow(paused))
    assert (done.text, done.pending, done.parent_run_id) == ("Sent", [], paused.run_id)
    assert results(store.find("c")) == ["sent a", "looked"]
    with pytest.raises(HeadMoved, match=f"already decided, by the run {done.run_id}"):
        desk.agent(store).run_sync(**allow(paused))
    assert desk.done == ["looked", "sent a"]


def test_a_function_chooses_the_calls_that_wait_and_a_refusals_text_reaches_the_model(desk, store):
    calls = [call("send", to=to) for to in ("us", "b", "c", "d")]
    agent = desk.agent(store, calls, "Done", approve=lambda made: "us" not in made.arguments)
    paused = agent.run_sync("Send them")
    decisions = dict(zip([waiting.id for waiting in paused.pending], ["Not to b.", True, False], strict=True))
    done = agent.run_sync(decisions=decisions)
    assert results(store.at(done.run_id)) == ["sent us", wording.refused("Not to b."), "sent c", wording.refused("")]
    assert "Not to b." in flat(agent.model.requests[-1])
    assert desk.done == ["sent us", "sent c"]


@pytest.mark.contract
@pytest.mark.parametrize("name", [None, "c"])
def test_of_workers_that_decide_at_once_one_runs_the_call_and_the_rest_are_told(name, desk, store, location):
    paused, together = desk.paused(store, timeline=name), threading.Barrier(4)

    def worker(_):
        with timeslip.open(location) as own:
            agent = desk.agent(own, "Sent")
            together.wait(30)
            try:
                return agent.run_sync(**allow(paused)).text
            except HeadMoved as error:
                return str(error)

    with ThreadPoolExecutor(4) as workers:
        first, *rest = sorted(workers.map(worker, range(4)))
    assert (first, ["already decided" in told for told in rest]) == ("Sent", [True] * 3)
    assert desk.done == ["looked", "sent a"]


async def test_a_second_approval_never_reaches_a_later_pause_whose_call_has_the_same_id(desk, store):
    paused = await desk.agent(store, call("send", to="a"))("Go", timeline="c")
    workers = [desk.agent(store, call("send", to="b"))(**allow(paused)).collect() for _ in range(4)]
    [again] = [end for end in await asyncio.gather(*workers, return_exceptions=True) if not isinstance(end, HeadMoved)]
    assert (again.pending[0].id, desk.done) == (paused.pending[0].id, ["sent a"])


async def test_a_call_whose_approval_is_stored_runs_though_the_caller_leaves_before_it_starts(desk, store):
    paused = await desk.agent(store, ROUND)("Go", timeline="c")
    async for event in desk.agent(store)(**allow(paused)):
        if isinstance(event, ToolCalled):
            break
    await desk.agent(store, "Yes")("Is it sent?", timeline="c")
    assert results(store.find("c")) == ["sent a", "looked"]


@pytest.mark.parametrize("by", ["timeline", "parent_id"])
def test_a_new_prompt_refuses_what_waits_for_good(by, desk, store):
    paused = desk.paused(store, timeline="c")
    where = {"timeline": "c", "parent_id": paused.run_id}
    desk.agent(store, "Very well").run_sync("Never mind", **{by: where[by]})
    assert results(store.find("c")) == [wording.refused(wording.MOVED_ON), "looked"]
    with pytest.raises(HeadMoved, match="already decided"):
        desk.agent(store).run_sync(**allow(paused))
    assert desk.done == ["looked"]


def test_only_a_branch_from_before_the_call_asks_again(desk, store):
    before = desk.agent(store, "Hello").run_sync("Hi")
    paused = desk.paused(store, parent_id=before.run_id)
    desk.agent(store, "Sent").run_sync(**allow(paused))
    for again in ({}, {"prompt": "Once more"}):
        with pytest.raises(HeadMoved, match="already decided"):
            desk.agent(store).run_sync(parent_id=paused.run_id, **again)

    anew = desk.paused(store, parent_id=before.run_id)
    assert (anew.stop, desk.done.count("sent a")) == ("paused", 1)
    desk.agent(store, "Sent").run_sync(**allow(anew))
    assert desk.done.count("sent a") == 2


def test_decisions_that_cannot_be_carried_out_store_nothing_and_leave_the_pause_open(desk, store):
    paused = desk.paused(store, timeline="c")
    id = paused.pending[0].id
    for wrong in (None, {}, {"other": True}, {id: True, "other": True}, {id: 1}, {id: None}, [id], {1: True}):
        with pytest.raises(InvalidInput, match="decision"):
            desk.agent(store).run_sync(parent_id=paused.run_id, decisions=wrong)
    with pytest.raises(InvalidInput, match="no tool named 'send'"):
        desk.agent(store, tools=[], approve=()).run_sync(**allow(paused))
    assert store.find("c").head == paused.run_id
    assert desk.agent(store, "Sent").run_sync(**allow(paused)).text == "Sent"


def test_calls_that_share_an_id_wait_together(desk, store):
    calls = [Call("same", "send", '{"to": "a"}'), Call("same", "look", "{}")]
    paused = desk.agent(store, calls).run_sync("Go", timeline="c")
    assert (paused.pending, desk.done) == (calls, [])
    desk.agent(store, "Sent").run_sync(**allow(paused))
    assert results(store.find("c")) == ["sent a", "looked"]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openai-responses"])
def test_every_protocol_accepts_what_follows_a_pause_with_its_signed_thinking(provider, desk, store):
    asking = Say(calls=[("send", {"to": "a"}), ("look", {})], thinking="Hm")
    with StandIn([asking, "Sent", asking, "Not sent", asking, "Very well"]) as server:
        options = {"model": f"{provider}/stand-in", "base_url": f"{server.url}/v1", "api_key": "stand-in"}
        if provider == "anthropic":
            thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
            options |= {"base_url": server.url, "model_params": thinking}
        agent = desk.agent(store, **options)
        assert agent.run_sync(**allow(agent.run_sync("Send it"))).text == "Sent"
        assert agent.run_sync(**allow(agent.run_sync("Again"), "No.")).text == "Not sent"
        agent.run_sync("And again")
        assert agent.run_sync("Never mind").text == "Very well"
    assert (server.violations, desk.done.count("sent a")) == ([], 1)
    signed = {"anthropic": '"signature"', "openai-responses": '"encrypted_content"'}
    if provider in signed:
        assert signed[provider] in flat(server.requests[1].body)
    assert wording.WAITING not in flat([request.body for request in server.requests])


@pytest.mark.filterwarnings("ignore::timeslip.TimeslipWarning")
@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
@pytest.mark.parametrize(("at_the_pause", "afterwards"), [(340, 340), (700, 700), (8_000, 340), (340, 8_000)])
def test_a_cut_while_paused_changes_neither_the_call_nor_its_outcome(format, at_the_pause, afterwards, desk, store):
    to = prose(500, 1)
    calls = [call("send", to=to), *(call("look", words=300 + i) for i in range(3))]
    model = ScriptedModel([prose(200), calls, "Sent"], format=format)
    agent = desk.agent(store, model=model, budget=at_the_pause, memory_tools=False)
    agent.run_sync("Hi", timeline="c")
    paused = agent.run_sync("Send it", timeline="c")
    store.timeline("c").configure(budget=afterwards)
    assert store.find("c").last_run.pending == paused.pending
    assert wording.INTERRUPTED not in flat(store.find("c").context())

    done = desk.agent(store, model=model, budget=afterwards, memory_tools=False).run_sync(**allow(paused))
    assert (done.text, desk.done[3:]) == ("Sent", [f"sent {to}"])
    assert f"sent {to}" in flat(list(store.find("c").history()))
    assert wording.INTERRUPTED not in flat(model.requests[-1])
    assert wording.WAITING not in flat(model.requests[-1])


def test_large_results_on_both_sides_of_a_pause_are_folded(desk, store):
    calls = [call("send", to=prose(200)), call("look", words=300)]
    paused = desk.agent(store, calls, fold_over=100).run_sync("Go", timeline="c")
    desk.agent(store, "A note.", "A note.", "Done", fold_over=100).run_sync(**allow(paused))
    assert ["A note." in result for result in results(store.find("c"))] == [True, True]


@pytest.mark.slow
def test_an_export_keeps_a_pause_open_or_decided_as_it_was(desk, store, location, tmp_path):
    decided = desk.paused(store, timeline="c")
    paused = desk.agent(store, ROUND).run_sync(**allow(decided))
    file, copy = tmp_path / "c.jsonl", tmp_path / "copy.db"
    assert cli("export", "c", "--format", "jsonl", "--output", file, "--store", location).returncode == 0
    assert cli("import", file, "--store", copy).returncode == 0
    with timeslip.open(copy) as imported:
        assert imported.at(paused.run_id).context() == store.find("c").context()
        with pytest.raises(HeadMoved, match="already decided"):
            desk.agent(imported).run_sync(**allow(decided))
        assert desk.agent(imported, "Sent").run_sync(**allow(paused)).text == "Sent"
    assert cli("check", "--store", copy).returncode == 0


@pytest.mark.slow
@pytest.mark.contract
def test_the_commands_and_the_viewer_show_a_pause_and_its_decision(desk, store, location):
    paused = desk.agent(store, ROUND).run_sync(**allow(desk.paused(store, timeline="c")))
    assert cli("check", "--store", location).returncode == 0
    log = cli("log", "c", "--store", location).stdout
    assert "paused" in log
    assert "allowed" in log
    assert wording.WAITING in cli("show", "c", "--next", "--store", location).stdout

    forest = forest_of(store)
    with serving(application(forest, None)) as url, httpx2.Client(base_url=url, trust_env=False) as http:
        for entry in forest.tree.everything(forest.find("c").conversation):
            for question in ("shape", "chart", "step", "request"):
                answer = http.get(f"/api/{question}", params={"id": entry.id})
                assert answer.status_code == 200
                if entry.id == paused.run_id:
                    assert wording.INTERRUPTED not in answer.text
        assert wording.WAITING in http.get("/api/step", params={"id": forest.find("c").parent}).text


def test_calls_read_as_not_run_if_the_approval_function_fails(store):
    def look():
        raise AssertionError

    agent = Agent(model=ScriptedModel([call("look"), "Sorry."]), tools=[look], approve=lambda _: 1 / 0, store=store)
    with pytest.raises(timeslip.RunFailed, match="ZeroDivisionError"):
        agent.run_sync("Go.")
    agent.run_sync()
    assert agent.model.requests[-1]["messages"][-1]["content"].endswith("so it was not run")


def test_a_late_copy_of_an_approval_does_not_pass_for_the_next(store, desk):
    agent = desk.agent(store, *(Call("call_0", "send", f'{{"to": "{to}"}}') for to in "ab"), "Done")
    agent.run_sync("Send it", timeline="t")
    second = agent.run_sync(timeline="t", decisions={"call_0": True})
    with pytest.raises(InvalidInput, match="give parent_id"):
        agent.run_sync(timeline="t", decisions={"call_0": True})
    assert desk.done == ["sent a"]
    agent.run_sync(parent_id=second.run_id, decisions={"call_0": True})
    assert desk.done == ["sent a", "sent b"]


def test_a_paused_timeline_takes_no_message_but_through_its_agent(store, desk):
    paused = desk.paused(store, timeline="t")
    with pytest.raises(InvalidInput, match="is paused"):
        store.timeline("t").append({"role": "user", "content": "Hello?"})
    assert store.find("t").head == paused.run_id


def test_a_rewind_to_a_pause_that_was_decided_is_refused(store, desk):
    paused, agent = desk.paused(store, timeline="t"), desk.agent(store, "Done", "Hello")
    agent.run_sync(parent_id=paused.run_id, decisions={paused.pending[0].id: True})
    with pytest.raises(HeadMoved, match="already decided"):
        agent.rewind(paused.run_id, timeline="t")
    assert agent.run_sync("Still there?", timeline="t").text == "Hello"


def test_a_fold_beside_a_refused_call_is_made_once(store, desk):
    agent = desk.agent(store, call("look", words=300), [call("fold", note="Dull."), call("send", to="a")], "Done")
    paused = agent.run_sync("Go")
    done = agent.run_sync(parent_id=paused.run_id, decisions={paused.pending[0].id: "No."})
    tree = forest_of(store).tree
    assert len(list(tree.walk(tree.get(done.run_id), kinds=["fold"]))) == 1


def test_a_retry_keeps_its_key_though_the_failure_was_folded(store):
    keys = []

    def pay():
        keys.append(get_run_context().call_key)
        raise TimeoutError(prose(100))

    script = [call("pay"), call("fold", note="It timed out."), call("pay"), "Sorry."]
    Agent(model=ScriptedModel(script), tools=[pay], store=store).run_sync("Go")
    assert keys == [keys[0]] * 2


@pytest.mark.contract
def test_a_write_to_a_timeline_during_its_run_is_refused(store):
    def pay():
        with pytest.raises(HeadMoved, match="under way"):
            store.timeline("t").append({"role": "user", "content": "Hello?"})
        return "Paid."

    Agent(model=ScriptedModel([call("pay"), "Done"]), tools=[pay], store=store).run_sync("Go", timeline="t")
    assert [message["content"] for message in store.find("t").history()][2:] == ["Paid.", "Done"]


def test_a_fold_after_a_decision_does_not_bring_back_that_a_call_waits(desk, store):
    def send(to: str):
        return prose(400)

    paused = desk.paused(store, timeline="c")
    agent = desk.agent(store, "It went.", "Sent", tools=[send, desk.look], fold_over=100)
    agent.run_sync(**allow(paused))
    assert "It went." in flat(agent.model.requests[-1])
    assert not any(wording.WAITING in flat(request) for request in agent.model.requests)
    assert "waiting" not in map(role, store.find("c")._head.view.items)
