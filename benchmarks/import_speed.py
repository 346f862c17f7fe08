"""The CPU time of importing a folder of logs, against `json.loads` of the same lines, and how long the lock is held.

The store is a new file, and the process has seen no word before.
"""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import timeslip
from benchmarks import harness
from timeslip.api.store import forest_of
from timeslip.transcripts.importing import import_file


def parsing_seconds(files):
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    start = time.process_time()
    for line in lines:
        with suppress(ValueError):
            json.loads(line)
    return time.process_time() - start


def time_transactions(forest):
    """Returns a list, to which each transaction adds the seconds that it took."""
    transaction, seconds = forest.transaction, []

    @contextmanager
    def timed(lock):
        start = time.perf_counter()
        with transaction(lock):
            yield
        seconds.append(time.perf_counter() - start)

    forest.transaction = timed
    return seconds


def measure(files):
    with tempfile.TemporaryDirectory() as folder, timeslip.open(Path(folder, "store.db")) as store:
        forest = forest_of(store)
        locked = time_transactions(forest)
        start = time.process_time()
        for file in files:
            import_file(forest, file)
        return time.process_time() - start, sum(locked)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of .jsonl logs")
    harness.add_common(parser, "import_speed")
    arguments = parser.parse_args()
    files = sorted(arguments.logs.glob("*.jsonl"))
    if not files:
        parser.error(f"{arguments.logs} has no .jsonl file")
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    parsing = min(parsing_seconds(files) for _ in range(3))
    importing, locked = measure(files)
    each = [f"{seconds / megabytes:.4f}" for seconds in (parsing, importing, locked)]
    harness.write_table(
        arguments.out,
        ["MB", "json.loads, CPU s/MB", "import, CPU s/MB", "lock held, s/MB", "import / json.loads"],
        [(f"{megabytes:.1f}", *each, f"{importing / parsing:.1f}")],
    )


if __name__ == "__main__":
    main()
