"""CPU time and peak memory at a usual size and at ten times it, for each thing that has a limit.

Linear growth gives a ratio of 10, or less where a fixed cost counts. Time is the best of two runs; memory is Python's
own allocations in a third, so it leaves out SQLite's. Each run has a new store, in memory.
"""

import argparse
import asyncio
import json
import os
import random
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import httpx2

import timeslip
from benchmarks import harness
from timeslip.api.store import forest_of
from timeslip.documents import Library
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.transcripts.importing import import_file

_letters = random.Random(0)
WORDS = ["".join(_letters.choices("abcdefghilmnoprstu", k=7)) for _ in range(2_000)]


def prose(characters, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=characters // 8))


def turns(count, characters):
    return [{"role": ("user", "assistant")[i % 2], "content": prose(characters, i)} for i in range(count)]


def appending(store, messages, **options):
    timeline = store.start(**options)
    return lambda: ([timeline.append(one) for one in messages], timeline.request())


def message(size, store, folder):
    return appending(store, turns(1, size), budget=32_000)


def parts(size, store, folder):
    content = [{"type": "text", "text": prose(40, i)} for i in range(size)]
    return appending(store, [{"role": "user", "content": content}], budget=None)


def calls_answered_together(size, store, folder):
    calls = [{"type": "tool_use", "id": f"c{i}", "name": "f", "input": {}} for i in range(size)]
    results = [{"type": "tool_result", "tool_use_id": f"c{i}", "content": "ok"} for i in range(size)]
    messages = [*turns(1, 40), {"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    return appending(store, messages, budget=None, format="anthropic")


def calls_answered_singly(size, store, folder):
    calls = [{"id": f"c{i}", "type": "function", "function": {"name": "f", "arguments": "{}"}} for i in range(size)]
    results = [{"role": "tool", "tool_call_id": f"c{i}", "content": "ok"} for i in range(size)]
    return appending(store, [*turns(1, 40), {"role": "assistant", "tool_calls": calls}, *results], budget=None)


def nesting(size, store, folder):
    value = "x"
    for _ in range(size):
        value = {"inner": value}
    return appending(store, [{"role": "user", "content": "Hi", "extra": value}] * 20)


def table(size, store, folder):
    return partial(store.start(budget=100_000).update_table, {f"row {i}": prose(16, i) for i in range(size)})


def query(size, store, folder):
    timeline = store.start(budget=4_000)
    for one in turns(200, 400):
        timeline.append(one)
    return partial(timeline.recall, prose(size))


def proxy_body(size, store, folder):
    """A history that the proxy has never seen, so all of it is stored. The upstream answers at once, in process."""
    reply = {"choices": [{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]}
    upstream = Upstream("http://upstream.test")
    upstream._client = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(application(forest_of(store), upstream, Policy(), None)))
    body = json.dumps({"model": "m", "messages": turns(size // 2_000 + 1, 2_000)})

    def post():
        response = asyncio.run(client.post("http://localhost/v1/chat/completions", content=body))
        assert response.raise_for_status().headers["x-timeslip-mode"] == "managed"

    return post


def importing(store, folder, lines):
    """Opening the result counts too: with no budget, that loads every message."""
    path = folder / "log.jsonl"
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return lambda: store.at(import_file(forest_of(store), path).conversations[0].head)


def import_bytes(size, store, folder):
    return importing(store, folder, turns(20, size // 20))


def import_messages(size, store, folder):
    return importing(store, folder, turns(size, 40))


def import_branches(size, store, folder):
    """Every tenth message also has a sibling that was abandoned."""
    lines = []
    for i, one in enumerate(turns(size, 40)):
        record = {"type": one["role"], "parentUuid": str(i - 1) if i else None, "sessionId": "s", "message": one}
        lines += [record | {"uuid": id} for id in ([f"{i}b", str(i)] if i % 10 == 9 else [str(i)])]
    return importing(store, folder, lines)


def import_damage(size, store, folder):
    return importing(store, folder, turns(1, 40) + ['{"role": "user", "content": cut off'] * size)


def document(size, store, folder):
    os.environ["TIMESLIP_CACHE"] = str(folder / "cache")
    (folder / "notes.txt").write_text("\n".join(prose(1_000, i) for i in range(size // 1_000)))
    return lambda: Library(folder / "notes.txt").search_documents(prose(40))


CASES = {
    "message, bytes": (message, 100_000),
    "parts in a message": (parts, 100),
    "parallel calls, answered in one message": (calls_answered_together, 50),
    "parallel calls, answered one by one": (calls_answered_singly, 50),
    "nesting, levels": (nesting, 10),
    "table, rows": (table, 50),
    "query, characters": (query, 200),
    "proxy request, bytes": (proxy_body, 100_000),
    "imported file, bytes": (import_bytes, 100_000),
    "imported file, messages": (import_messages, 500),
    "imported file with branches, messages": (import_branches, 200),
    "imported file, damaged lines": (import_damage, 2_000),
    "text document, bytes": (document, 100_000),
}


def once(prepare, size, *, weigh=False):
    with tempfile.TemporaryDirectory() as folder, timeslip.open(":memory:") as store:
        work = prepare(size, store, Path(folder))
        if weigh:
            tracemalloc.start()
        start = time.process_time()
        work()
        result = tracemalloc.get_traced_memory()[1] if weigh else time.process_time() - start
        tracemalloc.stop()
        return result


def measure(case):
    prepare, sizes = CASES[case["name"]][0], (case["size"], 10 * case["size"])
    return {
        "seconds": [min(once(prepare, size) for _ in range(2)) for size in sizes],
        "bytes": [once(prepare, size, weigh=True) for size in sizes],
    }


def cells(pair, scale):
    return f"{pair[0] * scale:,.2f} → {pair[1] * scale:,.2f}", f"{pair[1] / pair[0]:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    harness.add_common(parser, "limits")
    out = parser.parse_args().out
    rows = harness.run_cases(
        "limits", [{"name": name, "size": size} for name, (_, size) in CASES.items()], measure, out
    )
    harness.write_table(
        out,
        ["what grows", "usual size", "CPU, ms", "ratio", "peak memory, MB", "ratio"],
        [(row["name"], f"{row['size']:,}", *cells(row["seconds"], 1e3), *cells(row["bytes"], 1e-6)) for row in rows],
    )


if __name__ == "__main__":
    main()
