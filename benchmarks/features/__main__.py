"""The CPU time of each feature through each interface, on real logs, at one size and at ten times it."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.features.logs import read_steps
from benchmarks.features.worker import ROWS

_CHECKOUT = Path(__file__).parents[2]


def _start(checkout: Path, job: Path, folder: Path) -> subprocess.Popen:
    """A worker that imports that checkout's source, and keeps all its files in `folder`."""
    folder.mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TIMESLIP_")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    variables["PYTHONPATH"] = os.pathsep.join([str(checkout.resolve() / "src"), str(_CHECKOUT)])
    variables["TIMESLIP_CACHE"] = str(folder / "cache")
    variables["TIMESLIP_SNAPSHOTS"] = str(folder / "snapshots")
    command = [sys.executable, "-m", "benchmarks.features.worker", str(job), str(folder)]
    return subprocess.Popen(command, env=variables, cwd=folder)


def measure(checkouts: dict[str, Path], names: list[str], logs: list[Path], steps: int) -> list[dict]:
    """The checkouts are timed at once, so that a busy moment slows them all."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        job = folder / "job.pickle"
        job.write_bytes(pickle.dumps((names, read_steps(logs, 10 * steps, folder), logs)))
        workers = [_start(checkout, job, folder / label) for label, checkout in checkouts.items()]
        statuses = [worker.wait() for worker in workers]
        if any(statuses):
            raise SystemExit("a row failed: its error is above")
        return [json.loads((folder / label / "seconds.json").read_text()) for label in checkouts]


def _cells(seconds: list[float] | None) -> list[str]:
    if seconds is None:
        return ["absent", "", ""]
    small, large = seconds
    return [_milliseconds(small), _milliseconds(large), f"{large / small:.1f}"]


def _milliseconds(seconds: float) -> str:
    places = 1 if seconds < 0.01 else 0
    return f"{seconds * 1_000:,.{places}f}"


def _compared(ours: list[float] | None, theirs: list[float] | None) -> list[str]:
    if ours is None or theirs is None:
        return [*_cells(theirs), ""]
    return [*_cells(theirs), f"{theirs[1] / ours[1]:.1f}"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of .jsonl logs that `timeslip import` reads")
    parser.add_argument("--steps", type=int, default=50, help="tool calls in the small input")
    parser.add_argument("--only", action="append", metavar="ROW", help="a row's name, or its start; may be repeated")
    parser.add_argument("--against", type=Path, metavar="PATH", help="another checkout, to time in the same run")
    harness.add_common(parser, "features")
    options = parser.parse_args(arguments)
    logs = sorted(options.logs.resolve().rglob("*.jsonl"))
    if not logs:
        parser.error(f"{options.logs} has no .jsonl file")
    if options.steps < 1:
        parser.error("--steps must be 1 or more")
    for start in options.only or []:
        if not any(name.startswith(start) for name in ROWS):
            parser.error(f"no row starts with {start}; the rows are {', '.join(ROWS)}")
    names = [name for name in ROWS if name.startswith(tuple(options.only or [""]))]
    checkouts = {"this": _CHECKOUT}
    header = ["row", "what is timed", "small, ms", "large, ms", "growth"]
    if options.against:
        if not (options.against / "src" / "timeslip").is_dir():
            parser.error(f"{options.against} has no src/timeslip")
        checkouts["other"] = options.against
        header += ["other: small", "large", "growth", "times as fast, large"]
    ours, *others = measure(checkouts, names, logs, options.steps)
    rows = []
    for name in names:
        row = [f"`{name}`", ROWS[name].__doc__, *_cells(ours[name])]
        for theirs in others:
            row += _compared(ours[name], theirs[name])
        rows.append(row)
    harness.write_table(options.out, header, rows)


if __name__ == "__main__":
    main()
