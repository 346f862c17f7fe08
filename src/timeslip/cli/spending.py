"""`timeslip replay`: what a budget would have cost."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from timeslip.cli import display, options
from timeslip.cli.terminal import console, notice, say
from timeslip.core.entries import CutMode
from timeslip.core.text import counted
from timeslip.core.tokens import parse_budget
from timeslip.errors import NotFound
from timeslip.reports.spend import dollars, no_prices, outputs_estimated, verdict
from timeslip.transcripts import replay as replaying
from timeslip.transcripts.bills import Bill
from timeslip.transcripts.importing import files_under

_SECONDS, _BYTES_A_SECOND = 10, 1_000_000  # for a replay of the newest logs
_NOT_IN_JSON = (".models", ".prompts", ".prompts_in_view", ".billed.cuts", ".billed.rereads", ".billed.prompts_kept")


@click.command()
@click.argument("source", metavar="[ID]", required=False, type=options.PATH)
@click.option("--budget", "budgets", multiple=True, metavar="N", help="Repeat it to compare several. Default: 32k.")
@options.cut_option()
@click.option("--model", metavar="M", help="Whose prices to use. Default: each request's own model.")
@options.store_option
@options.json_option
def replay(
    source: str | None, budgets: tuple[str, ...], cut: CutMode, model: str | None, location: str | None, as_json: bool
) -> None:
    """Say what a budget would have cost on conversations that you have had. Nothing is stored or sent.

    ID is a timeline, a log or a folder of logs. With none, it reads your newest Claude Code and Codex logs, under
    `--budget run`: the budget and the cut that `timeslip run` would choose.
    """
    budgets = budgets or ("run" if source is None else "32k",)
    sizes: list[replaying.Budget] = ["run" if budget == "run" else parse_budget(budget) for budget in budgets]
    if "run" in sizes and not options.given("cut"):
        cut = options.RUN_CUT
    with options.existing_store(location) as forest, console(errors=True).status("Replaying") as spinner:
        if source is None:
            found = replaying.replay_logs(_newest_logs(spinner.update), Path.home(), sizes, model, cut)
        else:
            try:
                found = replaying.replay(forest, forest.find(source), sizes, model, cut)
            except NotFound:
                if not (source and (path := Path(source)).exists()):
                    raise
                found = replaying.replay_logs(files_under(path), path, sizes, model, cut)
    if as_json:
        display.print_json(found, without=_NOT_IN_JSON)
        return
    for warning in found.warnings:
        notice(f"warning: {warning}")
    headings = ["as sent", *(f"under {budget}" for budget in budgets)]
    columns = [_cells(found.original), *(_cells(trial.bill) for trial in found.trials)]
    say((" " * 14 + "".join(f"{heading:>14}" for heading in headings), "bold"))
    for label in columns[0]:
        say(f"{label:<14}", *(f"{column[label]:>14}" for column in columns))
    say("")
    _print_verdict(found, budgets)


def _newest_logs(show: Callable[[str], None]) -> Iterator[Path]:
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects")
    codex = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "sessions")
    logs = [log for log in (*claude.rglob("*.jsonl"), *codex.rglob("*.jsonl")) if log.is_file()]
    ends, read = time.monotonic() + _SECONDS, 0
    for log in sorted(logs, key=os.path.getmtime, reverse=True):
        if time.monotonic() + log.stat().st_size / _BYTES_A_SECOND < ends:  # an older one may still fit
            read += 1
            show(f"Replaying your newest logs: {read:,} of {len(logs):,}")
            yield log
    if not read:
        raise NotFound(f"found no log of under 10 MB in {claude} or {codex}: name a log, a folder or an id")
    notice(f"Read {read:,} of {counted(len(logs), 'log')}: the newest that fit in about {_SECONDS} seconds.")


def _cells(bill: Bill) -> dict[str, str]:
    return {
        "requests": f"{bill.requests:,}",
        "cuts": f"{bill.cuts:,}",
        "read again": f"{bill.rereads:,}",
        "peak context": f"{bill.peak_tokens:,}",
        "mean context": f"{bill.input_tokens // bill.requests:,}",
        "prompts kept": f"{bill.prompts_kept:.0%}",
        "total input": f"{bill.input_tokens:,}",
        "cache hits": f"{bill.cached_tokens / max(1, bill.input_tokens):.0%}",
        "cost": "unknown" if bill.cost is None else dollars(bill.cost),
    }


def _print_verdict(found: replaying.Replay, budgets: tuple[str, ...]) -> None:
    if found.conversations > 1:
        say(f"These are the sums over {counted(found.conversations, 'conversation')}.")
    for budget, trial in zip(budgets, found.trials, strict=True):
        if trial.bill.cost is not None and found.original.cost is not None:
            say(f"Under {budget}: {verdict(trial.bill.cost, found.original.cost)}, at the prices of {found.priced_as}.")
    if found.unpriced:
        say(f"{no_prices(found.unpriced)} Or name a model with --model.")
    if found.billed and found.billed.cost is not None:
        say(f"The logged usage comes to {dollars(found.billed.cost)}.")
    if found.unlogged_tokens:
        say(f"The usage shows up to {found.unlogged_tokens:,} tokens a request that are not logged; they are counted.")
    if found.estimated_outputs:
        say(outputs_estimated(found.estimated_outputs))
    say(("These are estimates. A reply that uses a line or a name that a cut took pays to read it again.", "dim"))
