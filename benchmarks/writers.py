"""Turns a second, with several processes each writing a conversation of its own, and the space that a turn takes."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from contextlib import closing

import timeslip
from benchmarks import harness
from timeslip.database import connect

PROMPT, REPLY = 200, 1_000  # characters


def write(location, writer, together, seconds, turns):
    from pydoc_data.topics import topics

    text = " ".join(topics.values())
    with timeslip.open(location) as store:
        t = store.start()
        together.wait()
        end = time.monotonic() + seconds
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            at = (writer * 7_919 + turn * (PROMPT + REPLY)) % (len(text) - PROMPT - REPLY)
            t.append({"role": "user", "content": text[at : at + PROMPT]})
            t.request()
            t.append({"role": "assistant", "content": text[at + PROMPT : at + PROMPT + REPLY]})
            turns[writer] += 1


def size(location):
    if "://" not in location:
        return os.path.getsize(location)
    with closing(connect(location, create=True)) as database:
        tables = "SELECT oid FROM pg_class WHERE relnamespace = 'timeslip'::regnamespace AND relkind = 'r'"
        return int(database.rows(f"SELECT sum(pg_total_relation_size(oid)) FROM ({tables}) AS tables")[0][0])


def measure(location, writers, seconds):
    timeslip.open(location).close()
    before, together, turns = size(location), multiprocessing.Barrier(writers), multiprocessing.Array("i", writers)
    processes = [
        multiprocessing.Process(target=write, args=(location, n, together, seconds, turns)) for n in range(writers)
    ]
    for process in processes:
        process.start()
    assert not any(process.join() or process.exitcode for process in processes)
    timeslip.open(location).close()
    return {"rate": sum(turns) / seconds, "bytes": (size(location) - before) / sum(turns)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a PostgreSQL database to write to")
    parser.add_argument("--seconds", type=float, default=8)
    harness.add_common(parser, "writers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        places = {"SQLite": f"{folder}/store.db", "PostgreSQL": options.url}
        cases = [{"store": name, "writers": writers} for name in places for writers in (1, 4, 16)]
        rows = harness.run_cases(
            "writers", cases, lambda c: measure(places[c["store"]], c["writers"], options.seconds), options.out
        )
    table = [[row["store"], row["writers"], f"{row['rate']:.0f}", f"{row['bytes']:,.0f}"] for row in rows]
    harness.write_table(options.out, ["store", "writers", "turns a second", "bytes a turn"], table)


if __name__ == "__main__":
    main()
