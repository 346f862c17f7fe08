"""Play logs of Claude Code or Codex through timeslip and CliffCompaction, beside the sessions as they ran."""

import argparse
import hashlib
import json
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.long_sessions import logs, sessions
from benchmarks.long_sessions.contenders import PROXIES, as_it_ran
from benchmarks.long_sessions.scoring import Score

Entrant = tuple[str, int | None]  # a proxy, and its budget unless that is the default

_RECORDED: Entrant = ("recorded", None)
_LABELS = {"recorded": "as they ran", "timeslip": "timeslip", "cliff": "CliffCompaction"}
_SESSIONS = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
_HEADER = ["", "cost", "by our receipt", "misses", "blind edits", *sessions.KINDS, "mean request"]


def _prepared(path: Path, injected: bool, kept: Path) -> tuple[sessions.Session, Score] | None:
    """A session and its score as it ran, which are kept until the log or this benchmark changes."""
    digest = hashlib.sha256(f"{path.name} {injected}".encode())
    for source in (path, *sorted(Path(__file__).parent.glob("*.py"))):
        digest.update(source.read_bytes())
    saved = kept / f"{digest.hexdigest()}.pickle"
    if saved.exists():
        return pickle.loads(saved.read_bytes())
    log = logs.read(path, injected=injected)
    if not log.steps:
        return None
    session = sessions.prepare(path.stem, log)
    prepared = session, as_it_ran(session)
    kept.mkdir(parents=True, exist_ok=True)
    draft = saved.with_suffix(".tmp")
    draft.write_bytes(pickle.dumps(prepared))
    draft.replace(saved)
    return prepared


def _measure(path: Path, entrants: list[Entrant], injected: bool, kept: Path) -> dict[Entrant, Score]:
    prepared = _prepared(path, injected, kept)
    if prepared is None:
        return {}
    session, recorded = prepared
    recorded.totals["sessions"] = 1
    scores = {_RECORDED: recorded}
    for proxy, budget in entrants:
        scores[proxy, budget] = PROXIES[proxy](session, budget)
    return scores


def _pooled(measure: Callable[[Path], dict[Entrant, Score]], paths: list[Path], jobs: int) -> dict[Entrant, Score]:
    largest_first = sorted(paths, key=lambda path: path.stat().st_size, reverse=True)
    pooled: dict[Entrant, Score] = {}
    with ExitStack() as stack:
        each = map
        if jobs > 1:
            each = stack.enter_context(ProcessPoolExecutor(jobs)).map
        for scores in each(measure, largest_first):
            for entrant, score in scores.items():
                pooled.setdefault(entrant, Score()).add(score)
    return pooled


def _label(entrant: Entrant) -> str:
    proxy, budget = entrant
    if budget is None:
        return _LABELS[proxy]
    return f"{_LABELS[proxy]}, {budget / 1_000:g}K"


def _cell(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def _row(entrant: Entrant, score: Score, recorded: Score) -> list[str]:
    receipt = None
    if not score.totals["unpriced"]:
        receipt = score.share("receipt", "receipt_without")
    cells = [_label(entrant), f"{score.totals['cost'] / recorded.totals['cost']:.3f}", _cell(receipt, ".3f")]
    shares = [("misses", "steps"), ("blind edits", "edits")]
    shares += [(f"{kind} in view", f"{kind} wanted") for kind in sessions.KINDS]
    cells += [_cell(score.share(part, whole), ".1%") for part, whole in shares]
    return [*cells, f"{score.share('tokens', 'requests') / 1_000:.0f}K"]


def _draw(path: Path, scores: dict[Entrant, Score]) -> None:
    series: dict[str, tuple[list[float], list[float]]] = {}
    for (proxy, budget), score in scores.items():
        if budget is not None:
            costs, misses = series.setdefault(_LABELS[proxy], ([], []))
            costs.append(score.totals["cost"] / scores[_RECORDED].totals["cost"])
            misses.append(100 * score.share("misses", "steps"))
    harness.line_chart(path, series, "cost, as a share of the sessions as they ran", "steps with a miss, %")


def _write_misses(path: Path, scores: dict[Entrant, Score]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for entrant, score in scores.items():
            for miss in score.misses:
                print(json.dumps({"contender": _label(entrant)} | miss), file=file)


def tokens(written: str) -> int:
    return int(written.lower().replace("k", "000"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="a folder of .jsonl logs")
    add("--budget", type=tokens, nargs="+", action="extend", help="in place of run's default; several draw a chart")
    add("--only", choices=PROXIES, help="play one proxy; both by default")
    add("--sessions", choices=_SESSIONS, default="all", help="by their place in sorted order, counting from 0")
    add("--no-injected", dest="injected", action="store_false", help="leave out Claude Code's attachments")
    add("--misses", type=Path, metavar="FILE", help="write a line of JSON for each missing string; it quotes the logs")
    add("--jobs", type=int, default=2, help="how many processes play sessions")
    add("--out", type=Path, default=Path("results", "long_sessions"), help="for the table, chart and parsed logs")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    paths = sorted(options.folder.glob("*.jsonl"))[_SESSIONS[options.sessions]]
    proxies = [options.only] if options.only else list(PROXIES)
    budgets = sorted(options.budget or [None])
    entrants = [(proxy, budget) for proxy in proxies for budget in budgets]
    measure = partial(_measure, entrants=entrants, injected=options.injected, kept=options.out / "parsed")
    scores = _pooled(measure, paths, options.jobs)
    if not scores:
        parser.error(f"{options.folder} holds no .jsonl log with a reply in it")
    recorded = scores[_RECORDED]
    print("{sessions} sessions, {steps:,} steps, of which {edits:,} edit\n".format_map(recorded.totals))
    harness.write_table(options.out, _HEADER, [_row(entrant, score, recorded) for entrant, score in scores.items()])
    if len(budgets) > 1:
        _draw(options.out / "cost_against_misses.svg", scores)
    if options.misses:
        _write_misses(options.misses, scores)


if __name__ == "__main__":
    main()
