"""An agent as a tool: a branch of its lead's conversation, whose pause and spend are the lead's."""

import asyncio
import json
import subprocess
import sys

import pytest

import timeslip
from timeslip import Agent, HeadMoved, InvalidInput, ModelError, Reply, Usage
from timeslip.api.store import forest_of
from timeslip.archive.scopes import live_head
from timeslip.core import wording
from timeslip.state import get_run_context
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep import erasure
from timeslip.viewer.step import step

ASK = call("clerk", prompt="Settle it")
ELSEWHERE = """
import sys
from timeslip import Agent
from timeslip.testing import ScriptedModel

location, ledger, run_id, call_id = sys.argv[1:]

def refund(order: int):
    with open(ledger, "a") as file:
        print(order, file=file)

clerk = Agent(name="clerk", model=ScriptedModel(["Paid"]), tools=[refund], approve=["refund"])
model = ScriptedModel(lambda request: "The clerk says: " + request["messages"][-1]["content"])
lead = Agent(model=model, tools=[clerk.as_tool(context="fork")], store=location)
print(lead.run_sync(parent_id=run_id, decisions={call_id: True}).text)
"""


class Shop:
    def __init__(self):
        self.paid, self.keys = [], []

    def refund(self, order: int):
        self.keys.append(get_run_context().call_key)
        if order < 0:
            raise TimeoutError("the bank did not answer")
        self.paid.append(order)
        return f"paid {order}"

    def lead(self, store, replies, clerks, *, approve=(), context="fork", format="chat", **options):
        self.clerk = Agent(
            name="clerk", model=ScriptedModel(clerks, format=format), tools=[self.refund], approve=approve
        )
        model = ScriptedModel(replies, format=format)
        return Agent(model=model, tools=[self.clerk.as_tool(context=context)], store=store, **options)


@pytest.fixture
def shop():
    return Shop()


def allow(paused):
    return {"parent_id": paused.run_id, "decisions": {waiting.id: True for waiting in paused.pending}}


def said(request):
    return [message["content"] for message in request["messages"] if message["role"] in ("user", "tool")]


def with_id(id, name, **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_a_forks_refund_is_approved_from_another_process_and_paid_once(shop, tmp_path):
    location, ledger = tmp_path / "shop.db", tmp_path / "paid"
    with timeslip.open(location) as store:
        lead = shop.lead(store, [ASK], [call("refund", order=7)], approve=["refund"])
        paused = lead.run_sync("Order 7 came broken", timeline="c")
        [waiting] = store.find("c").last_run.pending
        assert (paused.stop, paused.pending, waiting.name) == ("paused", [waiting], "refund")

        command = [sys.executable, "-c", ELSEWHERE, location, ledger, paused.run_id, waiting.id]
        assert subprocess.run(command, capture_output=True, text=True).stdout == "The clerk says: Paid\n"
        with pytest.raises(HeadMoved, match="already decided"):
            lead.run_sync(**allow(paused))
        assert (ledger.read_text(), shop.paid, store.find("c").last_run.stop) == ("7\n", [], "answer")


@pytest.mark.parametrize(
    ("context", "seen"), [("fork", ["Hi", wording.FORKED + "Settle it"]), ("fresh", ["Settle it"])]
)
def test_only_a_fork_sees_its_caller_and_only_the_answer_comes_back(shop, store, context, seen):
    lead = shop.lead(store, [ASK, "Done"], [call("refund", order=7), "Paid"], context=context)
    lead.run_sync("Hi")
    assert said(shop.clerk.model.requests[0]) == seen
    assert said(lead.model.requests[-1]) == ["Hi", "Paid"]


def test_a_fork_with_nothing_of_its_own_extends_its_callers_request(store):
    model = ScriptedModel([ASK, "Settled", "Done"])
    clerk = Agent(name="clerk", model=model).as_tool(context="fork")
    Agent(model=model, system_prompt="Be brief", tools=[clerk], store=store).run_sync("Hi")
    leads, forks, _ = model.requests
    assert forks | {"messages": forks["messages"][:-1]} == leads


@pytest.mark.parametrize("lead_ids", ["ab", "aa"])
def test_sub_agents_whose_ids_repeat_are_decided_apart(shop, store, lead_ids):
    def clerk(request):
        if request["messages"][-1]["role"] == "tool":
            return said(request)[-1]
        return {"role": "assistant", "tool_calls": [with_id("same", "refund", order=int(said(request)[-1][-1]))]}

    calls = [with_id(id, "clerk", prompt=f"Order {order}") for order, id in enumerate(lead_ids)]
    lead = shop.lead(store, [{"role": "assistant", "tool_calls": calls}, "Done"], clerk, approve=["refund"])
    result = lead.run_sync("Hi", timeline="c")
    while result.pending:
        decisions = {waiting.id: "1" in waiting.arguments or "No" for waiting in result.pending}
        result = lead.run_sync(parent_id=result.run_id, decisions=decisions)
    assert (shop.paid, said(lead.model.requests[-1])[1:]) == ([1], [wording.refused("No"), "paid 1"])


def test_sub_agents_of_a_round_run_side_by_side(shop, store):
    both = asyncio.Barrier(2)

    async def clerk(_):
        await asyncio.wait_for(both.wait(), 20)
        return "Met"

    lead = shop.lead(store, [[ASK, call("clerk", prompt="And this")], "Done"], clerk)
    lead.run_sync("Hi")
    assert said(lead.model.requests[-1]) == ["Hi", "Met", "Met"]


@pytest.mark.contract
@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_a_round_can_pause_twice_and_each_pause_is_decided_once(shop, store, format):
    clerks = [call("refund", order=1), call("refund", order=2), "Paid"]
    lead = shop.lead(store, [ASK, "Done"], clerks, approve=["refund"], format=format)
    first = lead.run_sync("Hi", timeline="c")
    second = lead.run_sync(**allow(first))
    with pytest.raises(InvalidInput, match="one for each call"):
        lead.run_sync(**allow(first) | {"parent_id": second.run_id})
    assert lead.run_sync(**allow(second)).text == "Done"
    for paused in (first, second):
        with pytest.raises(HeadMoved):
            lead.run_sync(**allow(paused))
    assert shop.paid == [1, 2]


def test_a_model_that_asks_again_only_brings_the_pause_back(shop, store):
    lead = shop.lead(store, [ASK, ASK, "Done"], [call("refund", order=7), "Paid"], approve=["refund"])
    first = lead.run_sync("Hi", timeline="c")
    again = lead.run_sync("Is it done?", timeline="c")
    assert (again.pending, shop.paid) == (first.pending, [])
    assert (lead.run_sync(**allow(again)).text, shop.paid) == ("Done", [7])


def test_a_retry_by_the_lead_carries_on_with_the_same_keys(shop, store):
    fails = call("refund", order=-1)
    lead = shop.lead(store, [ASK, ASK, "Done"], [call("refund", order=7), fails, ModelError("down"), fails, "Paid"])
    assert lead.run_sync("Hi").text == "Done"
    assert (shop.paid, shop.keys[1]) == ([7], shop.keys[2])
    assert "down" in said(lead.model.requests[-1])[1]


def test_its_calls_are_effects_and_a_rerun_does_not_make_them(shop, store):
    lead = shop.lead(store, ["Hello", ASK, "Done", ASK, "Done"], [call("refund", order=7), "Paid"])
    hello, done = lead.run_sync("Hi"), lead.run_sync("Refund it")
    assert [made.name for made in lead.rewind(hello.run_id).effects] == ["clerk", "refund"]
    assert (asyncio.run(lead.rerun(done.run_id).collect()).differs_at, shop.paid) == (None, [7])


def test_a_fork_is_never_the_live_branch(shop, store):
    def clerk(_):
        [conversation] = forest_of(store).tree.conversations()
        return live_head(forest_of(store), conversation).body.message.calls[0].name

    lead = shop.lead(store, [ASK, "Done"], clerk)
    lead.run_sync("Hi")
    assert said(lead.model.requests[-1]) == ["Hi", "clerk"]


def test_a_pause_comes_up_through_three_levels_and_a_fourth_is_refused(shop, store):
    def relay(request):
        return said(request)[-1] if request["messages"][-1]["role"] == "tool" else ASK

    def chain(depth):
        model = ScriptedModel([call("refund", order=7), "Paid"])
        agent = Agent(name="clerk", model=model, tools=[shop.refund], approve=["refund"])
        for _ in range(depth):
            agent = Agent(name="clerk", model=ScriptedModel(relay), tools=[agent.as_tool()], store=store)
        return agent

    lead = chain(3)
    assert lead.run_sync(**allow(lead.run_sync("Hi"))).text == "Paid"
    assert "at most 3 deep" in chain(4).run_sync("Hi").text


def test_its_spend_is_the_leads_at_its_own_prices_and_under_the_leads_cap(store):
    def costly(**message):
        return Reply([{"role": "assistant", **message}], Usage(5_000, 10))

    def run(**options):
        clerk = Agent(name="clerk", model=ScriptedModel([costly(content="Paid")], name="openai/gpt-4o"))
        replies = [costly(tool_calls=[with_id("a", "clerk", prompt="Go")]), costly(content="Done")]
        model = ScriptedModel(replies, name="openai/gpt-4o-mini")
        return Agent(model=model, tools=[clerk.as_tool()], store=store, **options).run_sync("Hi"), clerk.model.requests

    result, _ = run()
    assert result.usage == Usage(15_000, 30)
    assert result.cost == pytest.approx((5_000 * 2.5 + 10 * 10 + 10_000 * 0.15 + 20 * 0.6) / 1e6)
    assert run(max_run_tokens=12_000)[0].stop == "max_run_tokens"
    assert run(max_run_tokens=5_020)[1] == []


def test_cancelling_the_lead_stops_its_sub_agent(shop, store):
    async def main():
        async def clerk(_):
            task.cancel()
            await asyncio.sleep(0.01)
            return call("refund", order=7)

        task = asyncio.create_task(shop.lead(store, [ASK], clerk)("Hi", timeline="c").collect())
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert shop.paid == []


@pytest.mark.parametrize("context", ["fork", "fresh"])
def test_it_is_shown_under_its_call_and_deleted_with_its_branch(shop, store, context):
    lead = shop.lead(store, ["Hello", ASK, "Done", "Bye"], ["Paid"], context=context)
    hello, done, forest = lead.run_sync("Hi"), lead.run_sync("Refund it"), forest_of(store)
    lead.run_sync("Never mind", parent_id=hello.run_id)
    [end] = step(forest, forest.tree.message(forest.tree.get(done.run_id), 4))["sub_agents"]
    assert store.at(end).last_run.steps[-1].text == "Paid"
    assert len(forest.tree.conversations()) == 1
    gone = erasure.plan_branch(forest, forest.tree.get(done.run_id)).entries
    assert end in [entry.id for entry in gone]


def test_a_tool_that_follows_its_own_run_fails_at_once(store):
    async def branch():
        return await Agent(model=ScriptedModel(["Hi"]), store=store)("Hi", parent_id=get_run_context().run_id)

    lead = Agent(model=ScriptedModel([call("branch"), "Done"]), tools=[branch], store=store)
    lead.run_sync("Go")
    assert "cannot follow its own run" in said(lead.model.requests[-1])[-1]


@pytest.mark.parametrize("options", [{"context": "shared"}, {"name": "two words"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(InvalidInput):
        Agent(model=ScriptedModel([])).as_tool(**options)


def test_a_pause_whose_process_died_can_still_be_decided(shop, store, monkeypatch):
    def die(*_):
        raise SystemError("killed")

    lead = shop.lead(store, [ASK, ASK, "Done"], [call("refund", order=7), "Paid"], approve=["refund"])
    with monkeypatch.context() as dying:  # the call is held, and its run never gets an end
        dying.setattr("timeslip.agent.loop.Loop._pause", die)
        dying.setattr("timeslip.agent.agent.close_failed", lambda *_: None)
        with pytest.raises(timeslip.RunFailed):
            lead.run_sync("Hi", parent_id=None)
    paused = lead.run_sync(parent_id=store.conversations()[0].head)
    assert (lead.run_sync(**allow(paused)).text, shop.paid) == ("Done", [7])


def test_two_retries_in_one_round_pay_once(shop, store):
    def clerk(request):
        return "Paid" if request["messages"][-1]["role"] == "tool" else call("refund", order=7)

    replies = [ASK, [ASK, ASK], "Done"]
    lead = shop.lead(store, replies, lambda request: clerk(request) if lead.model.requests[1:] else ModelError("down"))
    assert (lead.run_sync("Hi").text, shop.paid) == ("Done", [7])


def test_two_retries_of_a_paused_call_wait_for_one_decision(shop, store):
    lead = shop.lead(store, [ASK, [ASK, ASK], "Done"], [call("refund", order=7), "Paid"], approve=["refund"])
    first, again = lead.run_sync("Hi"), lead.run_sync("Well?")
    assert again.pending == first.pending
    assert (lead.run_sync(**allow(again)).text, shop.paid) == ("Done", [7])


def test_cancelling_the_lead_after_a_decision_makes_only_the_allowed_call(shop, store):
    async def main():
        async def clerk(_):
            if shop.paid:
                task.cancel()
                await asyncio.sleep(0.01)
            return call("refund", order=len(shop.paid)) if len(shop.paid) < 3 else "Paid"

        lead = shop.lead(store, [ASK], clerk, approve=lambda made: "0" in made.arguments)
        task = asyncio.create_task(lead(**allow(await lead("Hi"))).collect())
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert shop.paid == [0]


def test_a_listing_shows_the_lead_while_its_sub_agent_works(shop, store):
    def clerk(_):
        return store.at(store.conversations()[0].head).last_run.steps[-1].calls[0].name

    lead = shop.lead(store, [ASK, "Done"], clerk)
    lead.run_sync("Hi")
    assert said(lead.model.requests[-1]) == ["Hi", "clerk"]


def test_its_branch_cannot_be_deleted_without_its_call(shop, store):
    lead = shop.lead(store, [ASK, "Done"], [call("refund", order=7), "Paid"], approve=["refund"])
    paused = lead.run_sync("Hi")
    with pytest.raises(InvalidInput, match="sub-agent"):
        store.delete_branch(store.branches(paused.run_id)[-1].head)
    assert (lead.run_sync(**allow(paused)).text, shop.paid) == ("Done", [7])


def test_a_conversation_is_listed_after_the_branch_that_retried_is_deleted(shop, store):
    lead = shop.lead(store, [ASK, "Sorry", "Bye", ASK, "Done"], [ModelError("down"), "Paid"])
    sorry, bye = lead.run_sync("Hi"), lead.run_sync("Leave it")
    store.delete_branch(lead.run_sync("Try again", parent_id=sorry.run_id).run_id)
    assert [found.head for found in store.conversations()] == [bye.run_id]


def test_credentials_in_its_error_are_masked(shop, store):
    lead = shop.lead(store, [ASK, "Done"], [OSError("no route to postgresql://shop:hunter2hunter2@db/shop")])
    lead.run_sync("Hi")
    error = said(lead.model.requests[-1])[-1]
    assert "no route" in error
    assert "hunter2" not in error


def test_status_shows_the_lead_while_its_sub_agent_works(shop, tmp_path):
    def clerk(_):
        command = [sys.executable, "-m", "timeslip", "status", "--json", "--store", tmp_path / "shop.db"]
        return str(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["budget"])

    with timeslip.open(tmp_path / "shop.db") as store:
        lead = shop.lead(store, [ASK, "Done"], clerk, budget=9_000)
        lead.run_sync("Hi")
    assert said(lead.model.requests[-1]) == ["Hi", "9000"]
