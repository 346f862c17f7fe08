"""The implicit last run, where one program serves many people."""

import asyncio
import contextvars
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from servers import serving
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import timeslip
from timeslip import Agent
from timeslip.state import RunContext, set_run_context
from timeslip.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("ignore:this call follows no earlier run")


def echo(request):
    return "|".join(message["content"] for message in request["messages"] if message["role"] == "user")


@pytest.mark.parametrize("chooses", [False, True])
def test_callers_on_one_connection_hear_nothing_of_each_other(store, chooses):
    agent = Agent(model=ScriptedModel(echo), store=store)
    private = agent.run_sync("Private").run_id

    async def endpoint(request):
        if "parent" in request.query_params:
            set_run_context(RunContext(parent_id=request.query_params["parent"]))
        return PlainTextResponse((await agent(json.loads(await request.body())["prompt"])).text)

    with serving(Starlette(routes=[Route("/", endpoint, methods=["POST"])])) as url, httpx2.Client() as client:
        if chooses:
            body = {"prompt": "Mine", "padding": "x" * 2**20}
            assert client.post(url, json=body, params={"parent": private}).text == "Private|Mine"
        heard = [client.post(url, json={"prompt": name, "padding": "x" * 2**20}).text for name in "ABC"]
    assert heard == ["A", "B", "C"]


def test_a_pooled_thread_keeps_neither_a_last_run_nor_a_chosen_parent(store):
    agent = Agent(model=ScriptedModel(echo), store=store)

    def choosing(parent, prompt):
        set_run_context(RunContext(parent_id=parent))
        return agent.run_sync(prompt)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(agent.run_sync, "A").result()
        assert pool.submit(agent.run_sync, "B").result().text == "B"
        assert pool.submit(choosing, first.run_id, "More").result().text == "A|More"
        with pytest.raises(timeslip.InvalidInput, match="empty"):
            pool.submit(choosing, first.run_id, "").result()
        assert pool.submit(agent.run_sync, "C").result().text == "C"


def test_a_script_on_the_main_thread_remembers(store):
    agent = Agent(model=ScriptedModel(echo), store=store)
    agent.run_sync("One")
    asyncio.run(agent("Two").collect())
    assert agent.run_sync("Three").text == "One|Two|Three"


async def test_each_task_of_a_gather_goes_on_from_the_chosen_parent_by_itself(store):
    agent = Agent(model=ScriptedModel(echo), store=store)

    async def twice(name):
        await agent(f"{name}1")
        return (await agent(f"{name}2")).text

    set_run_context(RunContext(parent_id=(await agent("Root")).run_id))
    assert await asyncio.gather(twice("a"), twice("b")) == ["Root|a1|a2", "Root|b1|b2"]


@pytest.mark.parametrize("table", [{}, {"amount": 500}])
def test_nobody_says_yes_for_the_user(store, table):
    agent = Agent(model=ScriptedModel(["Refund $500. Do you confirm?", call("refund")]), store=store)
    agent.run_sync("I want my money back.", timeline="customer")
    store.timeline("customer").update_table(table)
    head = store.timeline("customer").head
    with pytest.raises(timeslip.InvalidInput, match="nothing to carry on"):
        agent.run_sync(timeline="customer")
    assert (len(agent.model.requests), store.timeline("customer").head) == (1, head)


async def test_a_chosen_parent_does_not_reach_a_task_made_after_its_runs_have_ended(store):
    agent = Agent(model=ScriptedModel(echo), store=store)

    async def say(prompt):
        return (await agent(prompt)).text

    set_run_context(RunContext(parent_id=(await agent("Private")).run_id))
    inherited = contextvars.copy_context()  # as a server's connection does
    assert await asyncio.gather(say("A"), say("B")) == ["Private|A", "Private|B"]
    assert await asyncio.create_task(say("Next caller"), context=inherited) == "Next caller"
