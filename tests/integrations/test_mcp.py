"""The real command, with the official SDK's client."""

import json
import os
import re
import sys
from contextlib import asynccontextmanager

from samples import SHARED, assistant, cli, needs_data, prose, user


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


def test_a_wrong_path_is_an_error_and_not_an_empty_server(tmp_path):
    assert "no such file or folder" in cli("mcp", "--follow", tmp_path / "nowhere").stderr
    assert "there is no store" in cli("mcp", "--store", tmp_path / "nowhere.db").stderr
