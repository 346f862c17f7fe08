"""How long the viewer's answers take on a long conversation, beside a short one."""

import argparse
import statistics
import tempfile
import time

import timeslip
from benchmarks import harness
from benchmarks.proxy_cost import prose
from timeslip.api.store import forest_of
from timeslip.viewer import answers, chart, finding, step


def measure(case):
    with tempfile.TemporaryDirectory() as folder, timeslip.open(f"{folder}/store.db") as store:
        forest, t = forest_of(store), store.start()
        with forest.database.transaction():
            for turn in range(case["entries"] // 2):
                t.append({"role": "user", "content": prose(30, turn)})
                t.append({"role": "assistant", "content": prose(150, turn)})
        head = forest.tree.get(t.head)
        started = time.perf_counter()
        while not chart.chart(forest, head)["complete"]:
            pass
        first_bill = time.perf_counter() - started
        questions = {
            "the list": lambda: finding.conversations(forest, "", answers.PAGE),
            "the tree's shape": lambda: answers.shape(forest, head),
            "50 rows": lambda: answers.rows(forest, head.segment, head.depth // 2),
            "a step": lambda: step.step(forest, head),
            "the chart": lambda: chart.chart(forest, head),
        }

        def seconds(question):
            forest.forget()
            start = time.perf_counter()
            question()
            return time.perf_counter() - start

        times = {name: 1e3 * statistics.median(seconds(q) for _ in range(7)) for name, q in questions.items()}
        return {"ms": times | {"the chart's bill, once": 1e3 * first_bill}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000)
    harness.add_common(parser, "viewer_speed")
    options = parser.parse_args()
    cases = [{"entries": options.entries // 100}, {"entries": options.entries}]
    short, long = (row["ms"] for row in harness.run_cases("viewer", cases, measure, options.out))
    rows = [[name, f"{short[name]:.1f}", f"{long[name]:.1f}"] for name in short]
    harness.write_table(options.out, ["ms", *(f"{case['entries']:,} entries" for case in cases)], rows)


if __name__ == "__main__":
    main()
