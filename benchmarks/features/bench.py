"""What a row is given: an input of one size, stores that hold it, and a clock."""

import gc
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import timeslip
from benchmarks.features.logs import Step, as_messages, completion
from benchmarks.features.processes import cpu_seconds

BUDGET = 32_000
NAME = "session"
QUERY = "why did the test fail with an error"


class Absent(Exception):
    """The source that is being timed lacks this feature."""


def require(present: object) -> None:
    if not present:
        raise Absent


def timed(work: Callable[[], object], times: int = 1, clock: Callable[[], float] = cpu_seconds) -> float:
    """The median, in seconds of CPU."""
    gc.collect()  # or one row would pay for the garbage of those before it
    seconds = []
    for _ in range(times):
        start = clock()
        work()
        seconds.append(clock() - start)
    return statistics.median(seconds)


class Bench:
    def __init__(self, steps: list[Step], logs: list[Path], folder: Path, upstream: str) -> None:
        self.steps, self.logs, self.upstream = steps, logs, upstream
        self.size = len(steps)
        self.messages = as_messages(steps)
        self._folder = folder

    def path(self, name: str) -> Path:
        """In a new folder."""
        return Path(tempfile.mkdtemp(dir=self._folder), name)

    def new_store(self) -> timeslip.Store:
        return timeslip.open(self.path("store.db"))

    def results(self, count: int) -> list[str]:
        """The real results, joined into documents that are all large enough to fold."""
        text = "\n".join(step.result for step in self.steps)
        characters = cycle(text)
        return [f"Document {number}.\n" + "".join(islice(characters, 6_000)) for number in range(count)]

    def log_of(self, messages: list[dict]) -> Path:
        path = self.path("log.jsonl")
        path.write_text("\n".join(map(json.dumps, messages)))
        return path

    def play(self, store: timeslip.Store) -> None:
        """Record the session in a loop of one's own, under the budget."""
        timeline = store.timeline(NAME, budget=BUDGET)
        memory = timeslip.Memory(timeline)
        for message in self.messages:
            if message["role"] == "assistant":
                memory.request(model="gpt-4o")
                memory.record(completion(message, timeline.tokens))
            else:
                timeline.append(message)

    @cached_property
    def played(self) -> tuple[Path, float]:
        """A store with the session, and the seconds that it took to record."""
        path = self.path("store.db")
        with timeslip.open(path) as store:
            return path, timed(lambda: self.play(store))

    def recorded(self) -> str:
        """The path of a copy of that store, for a row to change as it likes."""
        return str(shutil.copy(self.played[0], self.path("store.db")))
