"""Rows for the command line. Each includes the start of Python."""

import asyncio
import json
import os
import sys
from functools import partial
from itertools import cycle

from benchmarks.features.bench import NAME, QUERY, require, timed
from benchmarks.features.library import documents
from benchmarks.features.logs import as_messages
from benchmarks.features.processes import timeslip_command
from benchmarks.features.upstream import FINDS_NOTHING

_CLIENT = """
import json, os, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Go on."}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"})).read()
"""


def status_line(bench):
    """`status --line`"""
    return timed(_on(bench.recorded(), "status", "--line"), 3)


def show(bench):
    """`show`"""
    return timed(_on(bench.recorded(), "show", NAME, "--next"))


def log(bench):
    """`log` of one conversation"""
    return timed(_on(bench.recorded(), "log", NAME))


def search(bench):
    """`search`"""
    require("\n  search " in timeslip_command("--help"))
    return timed(_on(bench.recorded(), "search", "--all", QUERY))


def import_logs(bench):
    """`import` of four lines of the logs a step, and the first `recall`"""
    folder, store, left = bench.path("logs"), str(bench.path("store.db")), 4 * bench.size
    folder.mkdir()
    for number, path in enumerate(cycle(bench.logs)):
        lines = path.read_bytes().splitlines(keepends=True)[:left]
        (folder / f"{number}.jsonl").write_bytes(b"".join(lines))
        left -= len(lines)
        if not left:
            break
    return timed(lambda: timeslip_command("recall", _imported(folder, store), QUERY, "--store", store))


def export(bench):
    """`export`"""
    return timed(_on(bench.recorded(), "export", NAME))


def export_html(bench):
    """`export --html`, of a session with no budget"""
    store = str(bench.path("store.db"))
    return timed(_on(store, "export", _imported(bench.log_of(bench.messages), store), "--html"))


def rerun(bench):
    """`rerun` of a run of two fifths of the steps, until it asks"""
    store = str(bench.path("store.db"))
    messages = as_messages(bench.steps[: bench.size * 2 // 5 + 1], one_run=True)
    head = _imported(bench.log_of(messages), store)
    return timed(_on(store, "rerun", head, "--model", "openai/gpt-4o", refused=True, **_mocked(bench)))


def replay(bench):
    """`replay` under another budget"""
    return timed(_on(bench.recorded(), "replay", NAME, "--budget", "48k"))


def check(bench):
    """`check`"""
    return timed(_on(bench.recorded(), "check"))


def copy(bench):
    """`copy`"""
    return timed(partial(timeslip_command, "copy", bench.recorded(), str(bench.path("copy.db"))))


def redact(bench):
    """`redact` of the first result's opening"""
    return timed(_on(bench.recorded(), "redact", bench.steps[0].result[:40], "--yes"))


def delete(bench):
    """`delete`"""
    return timed(_on(bench.recorded(), "delete", NAME, "--yes"))


def ask(bench):
    """`ask --all`, on a text file for five steps"""
    words = "ask", QUERY, str(documents(bench, ".txt", str)), "--all", "--yes", "--model", f"openai/{FINDS_NOTHING}"
    return timed(_on(str(bench.path("store.db")), *words, **_mocked(bench)))


def mcp(bench):
    """`mcp`, with a client that searches once"""
    from mcp import Client, StdioServerParameters

    words = ["-m", "timeslip", "mcp", "--store", bench.recorded()]

    async def search_once():
        async with Client(StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))) as client:
            assert not (await client.call_tool("search", {"query": QUERY})).is_error

    return timed(lambda: asyncio.run(search_once()))


def hand_over(bench):
    """`run --from`, with a client that sends one request"""
    require("--from" in timeslip_command("run", "--help"))
    words = "run", "--from", NAME, "--no-workspace", "--store", bench.recorded(), "--", sys.executable, "-c", _CLIENT
    return timed(lambda: timeslip_command(*words, **_mocked(bench)))


def _on(store, *words, **options):
    return partial(timeslip_command, *words, "--store", store, **options)


def _imported(path, store):
    return json.loads(timeslip_command("import", str(path), "--json", "--store", store))["conversations"][0]["head"]


def _mocked(bench):
    return {"OPENAI_BASE_URL": f"{bench.upstream}/v1", "OPENAI_API_KEY": "none", "ANTHROPIC_BASE_URL": bench.upstream}


ROWS = [status_line, show, log, search, import_logs, export, export_html, rerun, replay]
ROWS += [check, copy, redact, delete, ask, mcp, hand_over]
