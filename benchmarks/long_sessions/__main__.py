"""Play Claude Code logs through timeslip and CliffCompaction, beside the sessions as they ran. Prints totals only."""

import argparse
import asyncio
from collections import Counter
from pathlib import Path

from benchmarks import harness
from benchmarks.long_sessions import scoring, sessions
from benchmarks.long_sessions.contenders import CONTENDERS

_LABELS = {
    "recorded": "as they ran, with the client's own summaries",
    "timeslip": "timeslip, `--cut full`",
    "cheap": "timeslip, `--cut cheap`",
    "cliff": "CliffCompaction",
}


def measure(logs: list[list[sessions.Step]], contender: str, budget: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for steps in logs:
        one = asyncio.run(scoring.score(steps, CONTENDERS[contender](steps, budget), budget))
        largest = max(totals["largest"], one["largest"])
        totals.update(one)
        totals["largest"] = largest
    return totals


def _row(label: str, totals: Counter[str], recorded: Counter[str]) -> list[str]:
    cells = [label]
    for kind in scoring.KINDS:
        if wanted := totals[f"{kind} wanted"]:
            cells.append(f"{totals[f'{kind} in view'] / wanted:.1%}")
        else:
            cells.append("–")
    cells.append(f"{totals['cost'] / recorded['cost']:.3f}")
    cells.append(f"{totals['tokens'] / totals['requests'] / 1_000:.0f}K")
    cells.append(f"{totals['largest'] / 1_000:.0f}K")
    return cells


def tokens(written: str) -> int:
    return int(written.lower().replace("k", "000"))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of Claude Code's .jsonl logs")
    parser.add_argument("--budget", type=tokens, default="80k")
    parser.add_argument("--only", choices=["timeslip", "cheap", "cliff"], help="play one proxy; all by default")
    parser.add_argument("--out", type=Path, default=Path("results", "long_sessions"), help="where the table is saved")
    options = parser.parse_args(arguments)
    logs = [steps for steps in map(sessions.read, sorted(options.folder.glob("*.jsonl"))) if steps]
    if not logs:
        parser.error(f"{options.folder} holds no .jsonl log with a reply in it")
    names = list(CONTENDERS)
    if options.only:
        names = ["recorded", options.only]  # cost is relative to the first
    results = {name: measure(logs, name, options.budget) for name in names}
    recorded = results["recorded"]
    print(f"{len(logs)} sessions, {recorded['requests']:,} requests, {recorded['above the budget']:,} above the budget")
    print(", ".join(f"{recorded[f'{kind} wanted']:,} {kind}" for kind in scoring.KINDS), "looked for\n")
    header = [f"budget {options.budget / 1_000:g}K", *scoring.KINDS, "cost", "mean request", "largest"]
    harness.write_table(options.out, header, [_row(_LABELS[name], results[name], recorded) for name in names])


if __name__ == "__main__":
    main()
