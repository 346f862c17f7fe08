"""The real command, with the official SDK's client."""

import asyncio
import json
import os
import re
import shutil
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx2
import pytest
from samples import SHARED, assistant, cli, needs_data, prose, user
from servers import serving
from standin import StandIn

import timeslip
from timeslip.api.store import forest_of, open_forest
from timeslip.integrations.mcp import server
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


@asynccontextmanager
async def connected(*arguments):
    from mcp import Client, StdioServerParameters

    words = ["-m", "timeslip", "mcp", *map(str, arguments)]
    async with Client(StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))) as client:

        async def call(tool, **given):
            result = await client.call_tool(tool, given)
            return "error: " * result.is_error + result.content[0].text

        call.client = client
        yield call


@needs_data
async def test_text_from_before_a_compaction_is_found_word_for_word():
    folder = SHARED / "transcripts" / "claude-code" / "compacted"
    records = [json.loads(line) for line in next(folder.glob("*.jsonl")).read_text().splitlines()]
    boundary = next(i for i, record in enumerate(records) if record.get("subtype") == "compact_boundary")
    later = json.dumps(records[boundary:])
    blocks = (b for r in records[:boundary] if r.get("type") == "assistant" for b in r["message"]["content"])
    phrases = (found for block in blocks for found in re.findall(r"(?<= )(?:[a-z]+ ){6}", block.get("text", "")))
    phrase = next(phrase.strip() for phrase in phrases if phrase not in later)
    async with connected("--follow", folder) as call:
        hit = await call("search", query=f'"{phrase}"')
        id, number = re.match(r"\[conversation (\w+)\] \[message (\d+)", hit).groups()
        assert phrase in hit
        assert phrase in await call("read_message", conversation=id, message=int(number))


async def test_it_follows_a_growing_folder_and_serves_nothing_else(tmp_path, store, monkeypatch):
    store.start().append(user("The okapi is in my own store."))
    monkeypatch.setenv("TIMESLIP_STORE", str(tmp_path / "store.db"))
    logs = tmp_path / "logs"
    logs.mkdir()
    (tmp_path / "outside.jsonl").write_text(json.dumps(user("The okapi is outside.")))
    (logs / "link.jsonl").symlink_to(tmp_path / "outside.jsonl")
    (logs / "junk.json").write_text("{}")
    async with connected("--follow", logs) as call:
        assert all(tool.annotations.read_only_hint for tool in (await call.client.list_tools()).tools)
        assert "no more conversations" in await call("list_conversations")
        with (logs / "a.jsonl").open("w") as log:
            line = json.dumps(assistant(f"The zebra sleeps \ud83d. {prose(3_000)} The end."))
            print(json.dumps(user("Where is the zebra?")), line[:40], sep="\n", end="", file=log, flush=True)
            assert "1 messages" in await call("list_conversations")
            print(line[40:], file=log, flush=True)
        [listed] = (await call("list_conversations")).splitlines()
        id = listed.split()[0]
        assert "zebra sleeps" in await call("search", query="sleeping zebra", conversation=id[:8], limit=1)
        assert "0 passages" in await call("search", query="okapi")
        pages = int(re.search(r"of (\d+)", await call("read_message", conversation=id, message=2))[1])
        assert pages > 1
        assert (await call("read_message", conversation=id, message=2, page=pages)).endswith("The end.")
        assert re.match("error: .*there is no message 9", await call("read_message", conversation=id, message=9))


async def test_a_proxys_tenants_are_served_only_on_request(store, tmp_path):
    store.timeline("notes").append(user("My own okapi."))
    with StandIn() as provider, serving(application(forest_of(store), Upstream(provider.url), Policy(), None)) as url:
        body = {"model": "m", "messages": [user("A tenant's okapi.")]}
        reply = httpx2.post(f"{url}/v1/chat/completions", json=body, headers={"x-timeslip-conversation": "acme"})
        assert reply.status_code == 200
    [name] = forest_of(store).tree.names_like("acme", 2)
    id = store.timeline(name).head
    async with connected("--store", tmp_path / "store.db") as call:
        for found in (await call("list_conversations", limit=1), await call("search", query="okapi")):
            assert "My own okapi" in found
            assert "tenant" not in found
        for reference in (name, id, id[:8], "acme"):
            for refusal in (
                await call("read_message", conversation=reference, message=1),
                await call("search", query="okapi", conversation=reference),
            ):
                assert "no entry, run or name matches" in refusal
                assert "did you mean" not in refusal
        assert "did you mean 'notes'" in await call("read_message", conversation="e", message=1)
    async with connected("--store", tmp_path / "store.db", "--tenants") as call:
        assert "A tenant's okapi" in await call("read_message", conversation=name, message=1)


async def listed(forest, **options):
    return (await server(forest, lambda: None, **options).call_tool("list_conversations", {})).content[0].text


@pytest.mark.parametrize("policy", [Policy(), Policy(memory_tools=False), Policy(record_only=True)])
@pytest.mark.parametrize("headers", [{}, {"x-timeslip-conversation": "acme"}])
def test_a_tenant_is_left_out_while_its_first_request_is_under_way(store, policy, headers):
    forest = forest_of(store)

    def reply(_):
        return f"Plain: {asyncio.run(listed(forest))} Asked: {asyncio.run(listed(forest, tenants=True))}"

    with StandIn(reply) as provider, serving(application(forest, Upstream(provider.url), policy, None)) as url:
        body = {"model": "m", "messages": [user("Private.")]}
        seen = httpx2.post(f"{url}/v1/chat/completions", json=body, headers=headers).text
    assert re.search("Plain: There are no more conversations. Asked: .*Private", seen)


async def test_a_tenant_in_a_released_store_is_left_out(tmp_path):
    forest = open_forest(shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-2.db", tmp_path))
    with closing(forest.database):
        own, everyone = await listed(forest), await listed(forest, tenants=True)
    [tenant] = set(everyone.splitlines()) - set(own.splitlines())
    assert "Hello." in tenant


async def test_agents_and_adapters_are_not_taken_for_tenants(store):
    from timeslip.integrations.openai_agents import TimeslipSession

    await timeslip.Agent(name="proxy", model=ScriptedModel(["Hi."]), store=store)("From an agent.")
    await timeslip.Agent(model=ScriptedModel(["Hi."]), store=store, memory_tools=False)("From a plain agent.")

    def look() -> str:
        return "Nothing."

    model = ScriptedModel([call("look"), "Hi."])
    await timeslip.Agent(model=model, tools=[look], store=store, memory_tools=False)("From an agent with a tool.")
    await TimeslipSession("mine", store=store, prefix="timeslip_").add_items([user("From a session.")])
    assert (await listed(forest_of(store))).count("From a") == 4


def test_a_wrong_path_is_an_error_and_not_an_empty_server(tmp_path):
    assert "no such file or folder" in cli("mcp", "--follow", tmp_path / "nowhere").stderr
    assert "there is no store" in cli("mcp", "--store", tmp_path / "nowhere.db").stderr
