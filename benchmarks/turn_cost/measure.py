"""One case of the benchmark, in a process of its own."""

import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.turn_cost import Texts, disk_ratio
from benchmarks.turn_cost.contenders import CONTENDERS, WINDOW

LAST = 100  # turns, enough to include two evictions


async def converse(name: str, limited: bool, turns: int, folder: Path) -> dict[str, float]:
    texts, times, sent = Texts(), [], []
    async with CONTENDERS[name](folder, texts, limited) as turn:
        for _ in range(turns):
            texts.advance()
            started = time.perf_counter()
            sent.append(await turn())
            times.append(1000 * (time.perf_counter() - started))
    whole, seen = 2 * turns - 1, sent[-1]
    least = most = whole
    if limited:
        least, most = min(whole, WINDOW), 3 * WINDOW
        if name == "timeslip":  # its thread holds old prompts and their stand-ins, which are short, in the same 32K
            most = 7 * WINDOW
    if not least <= seen <= most:
        raise SystemExit(f"{name} sent {seen} of {whole} messages, which is not what this pairing asks for")
    return {
        "ms": statistics.mean(times[-LAST:]),
        "messages sent": statistics.mean(sent[-LAST:]),
        "disk": disk_ratio(folder, turns),
    }


def measure(case: dict[str, Any]) -> dict[str, float]:
    from benchmarks.turn_cost import alone

    os.environ["TIMBAL_LOG_LEVEL"] = "ERROR"
    with tempfile.TemporaryDirectory() as folder:
        match case["case"]:
            case "floor":
                return alone.floor(Path(folder), case["turns"])
            case "scale":
                return alone.scale(Path(folder), case["turns"], case["long"])
            case "starting":
                return alone.starting(case["peers"], min(11, case["turns"] // 10))
        return asyncio.run(converse(case["case"], case["limited"], case["turns"], Path(folder)))


def in_a_process(case: dict[str, Any]) -> dict[str, float]:
    """So that no contender inherits another's imports or garbage."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, case).result()
