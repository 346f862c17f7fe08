"""A snapshot of a large tree, beside `git status` on the same tree."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import timeslip
from benchmarks import harness


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(case):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TIMESLIP_SNAPSHOTS"] = f"{folder}/snapshots"
        tree = Path(folder, "tree")
        for n in range(case["files"]):
            path = tree / f"package{n // 1_000}" / f"module{n // 20}" / f"file{n}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {n}\n" * 100)

        def git(*words):
            who = "-c", "user.name=benchmark", "-c", "user.email=benchmark", "-c", "gc.auto=0"
            subprocess.run(["git", *who, *words], cwd=tree, check=True, capture_output=True)

        time.sleep(1.1)  # git reads again any file that is as new as its index
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            git(*words)
        with timeslip.open(f"{folder}/store.db") as store:
            first = seconds(lambda: store.timeline("t", workspace=tree))
            t = store.timeline("t")

            def prompt():
                t.append({"role": "user", "content": "Go on."})

            pairs = [(seconds(lambda: git("status", "--porcelain")), seconds(prompt)) for _ in range(case["samples"])]
            changed = []
            for n in range(case["samples"]):
                path.write_text(f"changed = {n}\n")
                changed.append(seconds(prompt))
    status, unchanged = map(statistics.median, zip(*pairs, strict=True))
    return {"status": status, "unchanged": unchanged, "changed": statistics.median(changed), "first": first}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    harness.add_common(parser, "snapshot_cost")
    options = parser.parse_args(arguments)
    [row] = harness.run_cases("snapshots", [{"files": options.files, "samples": 21}], measure, options.out)
    labels = {
        "status": "git status",
        "unchanged": "nothing changed",
        "changed": "one file changed",
        "first": "the first",
    }
    rows = [[label, f"{row[key] * 1e3:,.0f}", f"{row[key] / row['status']:.2f}"] for key, label in labels.items()]
    harness.write_table(options.out, [f"{options.files:,} files", "ms", "times git status"], rows)


if __name__ == "__main__":
    main()
