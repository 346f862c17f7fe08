"""An agent with the tools of a real MCP server, in another process."""

import re
import sys
from pathlib import Path

import pytest
import standin
from mcp import Client, ClientSession, StdioServerParameters, stdio_client, types
from mcp.server import Server

from timeslip import Agent, InvalidInput, TimeslipWarning
from timeslip.integrations.mcp_tools import mcp_tools
from timeslip.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

SHOP = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("mcp_shop.py"))])


def results(model):
    for request in model.requests:
        standin.check("chat", request)
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


async def answers(store, tools, *calls):
    model = ScriptedModel([*calls, "Done"])
    assert (await Agent(model=model, store=store, tools=tools)("Go")).text == "Done"
    return results(model)


async def test_a_session_gives_every_page_of_tools_under_names_that_providers_take(store):
    async with stdio_client(SHOP) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = await mcp_tools(session)
        names = [tool.spec.name for tool in tools]
        assert len(set(names)) == 10
        assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in names)
        assert names[2] == "orders_find"
        assert await answers(store, tools, *map(call, names[1:4])) == ["orders.find", "orders_find", "3d/" + "x" * 70]
        assert (await mcp_tools(session, prefix="shop_"))[0].spec.name == "shop_refund"


async def test_errors_structure_pictures_and_resources_reach_the_model(store):
    def greet():
        return "Hej"

    calls = [call("broken"), call("refuse"), call("stock", text='{"left":3}'), call("stock", text="Few"), call("greet")]
    model = ScriptedModel([*calls, call("mixed"), "Done"])
    async with Client(SHOP) as client:
        await Agent(model=model, store=store, tools=[*await mcp_tools(client), greet])("Go")
    *plain, mixed = results(model)
    assert plain == ["Error: No such order", "Error: amount is missing", '{"left":3}', 'Few\n{"left": 3}', "Hej"]
    assert "shop://terms:\nNo returns\nshop://logo:\n[picture 2" in mixed
    assert "shop://prices" in mixed
    assert [part["type"] for part in model.requests[-1]["messages"][-1]["content"]] == ["image_url", "image_url"]


async def test_approval_and_folding_go_by_name_and_each_call_has_a_key(store):
    refunds = [call("refund", amount=5), call("refund", amount=6)]
    model = ScriptedModel([call("manual"), "It has a handle.", refunds, "Done"])
    async with Client(SHOP) as client:
        tools = await mcp_tools(client)
        agent = Agent(model=model, store=store, tools=tools, approve=["refund"], fold_over={"manual": 100})
        paused = await agent("Go")
        assert [waiting.name for waiting in paused.pending] == ["refund", "refund"]
        await agent(parent_id=paused.run_id, decisions={waiting.id: True for waiting in paused.pending})
    note, *paid = results(model)
    assert "It has a handle." in note
    assert "Turn the handle" not in note
    assert len({re.fullmatch(r"Paid \d under (\w{16}-\d+)", text)[1] for text in paid}) == 2


async def test_a_server_that_dies_in_a_call_leaves_its_outcome_unknown(store):
    async with Client(SHOP) as client:
        [result] = await answers(store, await mcp_tools(client), call("die"))
    assert "outcome unknown" in result


async def test_run_sync_does_not_wait_for_ever_on_the_loop_that_it_blocks(store):
    model = ScriptedModel([call("manual"), "Done"])
    async with Client(SHOP) as client:
        agent = Agent(model=model, store=store, tools=await mcp_tools(client))
        with pytest.warns(TimeslipWarning, match="not with run_sync"):
            agent.run_sync("Go")
    assert "was not run" in results(model)[0]


async def test_only_a_client_or_a_session_is_taken():
    with pytest.raises(InvalidInput, match="not StdioServerParameters"):
        await mcp_tools(SHOP)


async def test_a_call_that_repeats_one_of_unknown_outcome_has_its_key(store):
    async with Client(SHOP) as client:
        told = await answers(store, await mcp_tools(client), call("die", softly=True), call("die", softly=True))
    first, second = (text.split()[-1] for text in told)
    assert first == second


async def specs_of(*tools):
    async def listing(*_):
        return types.ListToolsResult(tools=list(tools))

    async with Client(Server("shop", on_list_tools=listing)) as client:
        return [tool.spec for tool in await mcp_tools(client)]


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf", "allOf"])
async def test_a_rule_that_providers_refuse_at_the_top_of_a_schema_is_in_the_description(keyword):
    plain = {"type": "object", "properties": {"id": {"type": "string"}}}
    [spec] = await specs_of(types.Tool(name="find", input_schema=plain | {keyword: [{"required": ["id"]}]}))
    assert spec.parameters == plain
    assert f'{{"{keyword}": [{{"required": ["id"]}}]}}' in spec.description


async def test_a_tool_that_is_only_for_an_apps_interface_is_left_out():
    shown = {"button": {"visibility": ["app"]}, "both": {"visibility": ["app", "model"]}, "unsaid": {}}
    tools = [types.Tool(name=name, input_schema={"type": "object"}, meta={"ui": ui}) for name, ui in shown.items()]
    assert [spec.name for spec in await specs_of(*tools)] == ["both", "unsaid"]
