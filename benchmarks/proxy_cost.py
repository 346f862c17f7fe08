"""The proxy beside a bare pass-through on the same stack: latency, concurrent streams, and memory.

The upstream is a mock that parses each request and answers at once, so nothing hides the proxy's own time.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from benchmarks import harness
from timeslip.serving import run

PATH = "/v1/chat/completions"
WORDS = "river stone morning paper window garden engine market silver letter bridge cloud harbour lantern".split()  # noqa: SIM905
CHUNKS = 20


def prose(words, seed):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def reply_to(prompt):
    return f"{prompt.split()[0]} {prose(100, prompt)}"


async def upstream(request):
    body = json.loads(await request.body())
    text = reply_to(body["messages"][-1]["content"])
    if not body.get("stream"):
        return JSONResponse({"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]})

    async def events():
        size = len(text) // CHUNKS + 1
        for start in range(0, len(text), size):
            yield f"data: {json.dumps({'choices': [{'delta': {'content': text[start : start + size]}}]})}\n\n"
            await asyncio.sleep(body["pause"])  # so that all the streams are open together
        yield 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'

    return StreamingResponse(events(), media_type="text/event-stream")


def bare(url):
    """It does not even parse the body."""
    client = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=60)

    async def forward(request):
        response = await client.send(
            client.build_request("POST", url + PATH, content=await request.body()), stream=True
        )
        return StreamingResponse(response.aiter_raw(), response.status_code, response.headers)

    return forward


@contextmanager
def started(folder, name, *arguments):
    log = Path(folder, f"{name}.log")
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=output, stderr=output)
    try:
        while not (found := re.search(r"http://[\d.]+:\d+", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield found[0]
    finally:
        process.terminate()
        process.wait()


@contextmanager
def proxies():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        mock = stack.enter_context(started(folder, "mock", "benchmarks.proxy_cost", "--be", "mock"))
        ours = "timeslip", "serve", "--upstream", mock, "--port", "0", "--store", f"{folder}/store.db"
        yield {
            "bare": stack.enter_context(started(folder, "bare", "benchmarks.proxy_cost", "--be", mock)),
            "timeslip": stack.enter_context(started(folder, "ours", *ours)),
        }


def asking(history, tag):
    history.append({"role": "user", "content": f"{tag} {prose(30, tag)}"})
    return history


def turn(client, url, history):
    """The seconds from sending the request to having its answer, which joins the history."""
    body = json.dumps({"model": "m", "messages": history}).encode()
    start = time.perf_counter()
    response = client.post(url + PATH, content=body).raise_for_status()
    seconds = time.perf_counter() - start
    assert response.headers.get("x-timeslip-mode", "managed") == "managed"
    history.append(response.json()["choices"][0]["message"])
    return seconds


def latency(urls, turns, samples):
    """Each proxy gets the same growing conversation, in alternation."""
    histories, seconds = {name: [] for name in urls}, {name: [] for name in urls}
    with httpx2.Client(timeout=60) as client:
        for number in range(turns + samples):
            for name, url in urls.items():
                seconds[name].append(turn(client, url, asking(histories[name], f"turn-{number}")))
    result = {"bytes": len(json.dumps(histories["bare"][: 2 * turns]))}
    for name, values in seconds.items():
        ordered = sorted(values[turns:])
        result[name] = [statistics.median(ordered) * 1e3, ordered[len(ordered) * 95 // 100] * 1e3]
    return result


async def streams(url, count, pause=0.1):
    """Each of `count` clients streams three turns. Returns how many answers were right, and the most open at once."""
    right = open_now = most = 0

    async def talk(client, number):
        nonlocal right, open_now, most
        history = []
        for step in range(3):
            body = {
                "model": "m",
                "stream": True,
                "pause": pause,
                "messages": asking(history, f"client-{number}-{step}"),
            }
            async with client.stream("POST", url + PATH, json=body) as response:
                open_now += 1
                most = max(most, open_now)
                lines = [line[6:] async for line in response.aiter_lines() if line]
                open_now -= 1
            text = "".join(json.loads(line)["choices"][0]["delta"].get("content", "") for line in lines[:-1])
            right += text == reply_to(history[-1]["content"]) and lines[-1] == "[DONE]"
            history.append({"role": "assistant", "content": text})

    start = time.perf_counter()
    async with httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=120) as client:
        await asyncio.gather(*(talk(client, number) for number in range(count)))
    return {"right": right, "of": 3 * count, "open": most, "seconds": time.perf_counter() - start}


def memory(url, requests):
    """Resident megabytes after each tenth of the requests, made as conversations of 25 turns."""
    megabytes, history = [], []
    with httpx2.Client(timeout=60) as client:
        for number in range(1, requests + 1):
            turn(client, url, asking(history, f"request-{number}"))
            history = history if number % 25 else []
            if number % (requests // 10) == 0:
                resident = re.search(r"(?m)^process_resident_memory_bytes (\S+)", client.get(f"{url}/metrics").text)
                megabytes.append(float(resident[1]) / 2**20)
    return {"megabytes": megabytes}


def measure(case):
    with proxies() as urls:
        if case["figure"] == "latency":
            return latency(urls, case["size"], case["size"] // 5)
        if case["figure"] == "streams":
            return {name: asyncio.run(streams(url, case["size"])) for name, url in urls.items()}
        return memory(urls["timeslip"], case["size"])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--be", help=argparse.SUPPRESS)
    harness.add_common(parser, "proxy_cost")
    options = parser.parse_args(arguments)
    if options.be:
        app = Starlette(routes=[Route(PATH, upstream if options.be == "mock" else bare(options.be), methods=["POST"])])
        return run(app, "127.0.0.1", 0, lambda url: print(url, flush=True))
    sizes = {"latency": options.turns, "streams": options.streams, "memory": options.requests}
    cases = [{"figure": figure, "size": size} for figure, size in sizes.items()]
    timed, streamed, weighed = harness.run_cases("proxy", cases, measure, options.out)
    names = ("bare", "timeslip")
    rows = [
        [f"{label} ms at turn {options.turns}, {timed['bytes'] // 1000} KB", *(f"{timed[n][i]:.1f}" for n in names)]
        for i, label in enumerate(("median", "95th percentile"))
    ]
    rows.append(["ratio of the medians", "1", f"{timed['timeslip'][0] / timed['bare'][0]:.2f}"])
    streaming = "{right} of {of} right, {open} open at once, {seconds:.1f} s"
    rows.append([f"{options.streams} concurrent streams", *(streaming.format(**streamed[name]) for name in names)])
    rows.append(
        [f"MB after each {options.requests // 10:,} requests", "", ", ".join(f"{m:.0f}" for m in weighed["megabytes"])]
    )
    return harness.write_table(options.out, ["", *names], rows)


if __name__ == "__main__":
    main()
