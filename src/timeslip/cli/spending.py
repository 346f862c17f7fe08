"""`timeslip status` and `replay`: what a conversation has cost, and what a budget would have cost."""

import json
import os
import select
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeslip.archive.scopes import conversations_in, project_of
from timeslip.archive.whole_store import each_conversation
from timeslip.cli import json_output, options
from timeslip.cli.terminal import notice, say
from timeslip.core.entries import CutMode, Entry
from timeslip.core.text import counted
from timeslip.core.tokens import parse_budget
from timeslip.errors import NotFound
from timeslip.reports.spend import confession, dollars, no_prices, verdict
from timeslip.reports.status import described, in_one_line, status_of
from timeslip.timeline.head import Head

if TYPE_CHECKING:
    from timeslip.transcripts.replay import Bill, Replay

_INPUT_WAIT = 0.05  # seconds
_NOT_IN_JSON = (".models", ".prompts", ".prompts_in_view", ".billed.cuts", ".billed.rereads", ".billed.prompts_kept")


@click.command()
@click.argument("reference", metavar="[ID]", required=False)
@click.option("--line", is_flag=True, help="Print one line, for a status bar.")
@options.store_option
@options.json_option
def status(reference: str | None, line: bool, location: str | None, as_json: bool) -> None:
    """Show the budget, what fills it, the pins and the saving, for this project's latest session or at ID."""
    if line and as_json:
        raise click.UsageError("--line and --json are two forms of the answer: choose one")
    with options.existing_store(location) as forest:

        def at(entry: Entry) -> object:
            head = Head(forest, forest.point(entry if reference else forest.lead_of(entry)))
            if line:
                return in_one_line(status_of(head))
            return status_of(head) if as_json else described(head)

        if reference is None and line and (session := _session_of_a_status_bar()):
            found = None
            with suppress(NotFound):  # it has sent no request yet
                found = at(forest.find(session))
        elif reference is None:  # the latest conversation that is not deleted while it is read
            among = conversations_in(forest, project_of(".")) or None
            found = next(each_conversation(forest, lambda number: at(forest.tree.newest(number)), among=among), None)
        else:
            found = at(forest.find(reference))
    if as_json:
        json_output.write(found)
    else:
        write = click.echo if line else say  # a status bar asks often, and rich is slow to import
        write(str(found or "timeslip: no conversations yet"))


def _session_of_a_status_bar() -> str | None:
    """Claude Code tells its status line the session, in JSON on standard input. Any other input says nothing."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if not os.isatty(0) and select.select([0], [], [], _INPUT_WAIT)[0]:
            return str(json.loads(os.read(0, 2**16))["session_id"])
    return None


@click.command()
@click.argument("reference", metavar="ID", shell_complete=options.files)
@click.option(
    "--budget",
    "budgets",
    default=["32k"],
    multiple=True,
    metavar="N",
    help="The budget to try. Repeat it to compare several. Default: 32k.",
)
@options.cut_option()
@click.option("--model", metavar="M", help="Whose prices to use. Default: each request's own model.")
@options.store_option
@options.json_option
def replay(
    reference: str, budgets: tuple[str, ...], cut: CutMode, model: str | None, location: str | None, as_json: bool
) -> None:
    """Compare what the timeline at ID sent with what it would have sent under a budget. No model is called.

    ID may also be a log, or a folder of logs, which is read and not stored.
    """
    from timeslip.transcripts import replay as replaying

    sizes = [parse_budget(budget) for budget in budgets]
    with options.existing_store(location) as forest:
        try:
            end = forest.find(reference)
        except NotFound:
            if not (reference and Path(reference).exists()):
                raise
            found = replaying.replay_logs(Path(reference), sizes, model, cut)
        else:
            found = replaying.replay(forest, end, sizes, model, cut)
    if as_json:
        json_output.write(found, without=_NOT_IN_JSON)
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


def _cells(bill: "Bill") -> dict[str, str]:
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


def _print_verdict(found: "Replay", budgets: tuple[str, ...]) -> None:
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
        say(confession(found.estimated_outputs))
    say(("These are estimates. A reply that uses a line or a name that a cut took pays to read it again.", "dim"))
