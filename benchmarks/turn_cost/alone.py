"""Measurements of timeslip against SQLite's own floor, and against itself a hundred times longer."""

import random
import resource
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import timeslip
from benchmarks.turn_cost import Texts, disk_ratio


def take_turn(timeline: timeslip.Timeline, texts: Texts) -> None:
    timeline.append({"role": "user", "content": texts.prompt})
    timeline.request()
    timeline.append({"role": "assistant", "content": texts.reply})


def in_turns(ways: dict[str, Callable[[], object]], rounds: int, texts: Texts) -> dict[str, list[float]]:
    """Milliseconds. The ways alternate, so that a busy moment slows them all."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        texts.advance()
        for name, way in ways.items():
            started = time.perf_counter()
            way()
            times[name].append(1000 * (time.perf_counter() - started))
    return times


def floor(folder: Path, turns: int) -> dict[str, float]:
    """The floor is two synced commits, each a row and its entry in a contentless FTS5 index."""
    texts = Texts()
    (folder / "ours").mkdir()
    with closing(sqlite3.connect(folder / "floor.db")) as raw, timeslip.open(folder / "ours" / "store.db") as store:
        raw.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            CREATE TABLE messages (id INTEGER PRIMARY KEY, text);
            CREATE VIRTUAL TABLE words USING fts5 (text, content='')
        """)

        def two_commits() -> None:
            for text in (texts.prompt, texts.reply):
                with raw:
                    id = raw.execute("INSERT INTO messages (text) VALUES (?)", [text]).lastrowid
                    raw.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [id, text])

        timeline = store.timeline("main")
        times = in_turns({"floor": two_commits, "timeline": lambda: take_turn(timeline, texts)}, turns, texts)
    ratio, size, branches = disk_ratio(folder / "ours", turns), (folder / "ours/store.db").stat().st_size, turns // 3
    with timeslip.open(folder / "ours" / "store.db") as store:
        head = store.timeline("main").head
        for _ in range(branches):
            store.at(head).append({"role": "user", "content": "What if?"})
    grown = (folder / "ours/store.db").stat().st_size - size
    means = {f"{name} ms": statistics.mean(values[turns // 2 :]) for name, values in times.items()}
    return means | {"disk": ratio, "branch bytes": grown / branches}


def scale(folder: Path, short: int, long: int) -> dict[str, float]:
    """A view swings between half the budget and all of it, so each figure is a mean over several such swings."""
    texts, memory, rng, rounds = Texts(), {}, random.Random(0), min(200, short)
    past: dict[int, list[str]] = {short: [], long: []}
    paths = {turns: folder / f"{turns}.db" for turns in (short, long)}
    for turns, path in paths.items():
        with timeslip.open(path) as store:
            timeline, chosen = store.timeline("main"), set(rng.sample(range(1, turns + 1), rounds))
            for turn in range(1, turns + 1):
                texts.advance()
                take_turn(timeline, texts)
                past[turns] += [timeline.head] if turn in chosen else []
                if turns == long and turn in (short, long // 10, long):
                    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                    memory[f"peak MB at turn {turn}"] = peak / (2**20 if sys.platform == "darwin" else 2**10)

    def branch(store: timeslip.Store, entries: list[str]) -> None:
        """From an entry anywhere in the past, which this process has not loaded."""
        take_turn(store.at(entries.pop()), texts)

    def reopen(turns: int) -> None:
        with timeslip.open(paths[turns]) as store:
            store.timeline("main").request()

    with timeslip.open(paths[short]) as first, timeslip.open(paths[long]) as second:
        ways: dict[str, Callable[[], object]] = {}
        for turns, store in ((short, first), (long, second)):
            ways[f"turn at {turns}"] = partial(take_turn, store.timeline("main"), texts)
            ways[f"branch at {turns}"] = partial(branch, store, past[turns])
            ways[f"reopen at {turns}"] = partial(reopen, turns)
        times = in_turns(ways, rounds, texts)
    return {f"{name} ms": statistics.mean(values) for name, values in times.items()} | memory


def starting(peer: bool, rounds: int) -> dict[str, float]:
    """Whole processes, less an empty one. timbal's figure is the import that its first example makes."""
    commands = {"nothing": ["-c", ""], "import timeslip": ["-c", "import timeslip"]}
    commands["from timeslip import Agent"] = ["-c", "from timeslip import Agent"]
    commands["timeslip --help"] = ["-m", "timeslip", "--help"]
    commands |= (
        {"import timbal": ["-c", "import timbal"], "from timbal import Agent": ["-c", "from timbal import Agent"]}
        if peer
        else {}
    )
    ways = {
        name: lambda words=words: subprocess.run([sys.executable, *words], capture_output=True, check=True)
        for name, words in commands.items()
    }
    medians = {name: statistics.median(values) for name, values in in_turns(ways, rounds, Texts()).items()}
    return {f"{name} ms": value - medians["nothing"] for name, value in medians.items() if name != "nothing"}
