"""`timeslip delete`, `prune` and `redact`. Each shows what will go, and asks."""

import math
import re
import sys
import time
from dataclasses import replace

import click

from timeslip.cli import display, options
from timeslip.cli.terminal import confirm, say
from timeslip.timeline import erasure, outline, redaction
from timeslip.timeline.forest import Forest


@click.command()
@click.argument("references", metavar="ID...", nargs=-1, required=True)
@options.dry_run_option
@options.yes_option
@options.store_option
def delete(references: tuple[str, ...], dry_run: bool, yes: bool, location: str | None) -> None:
    """Delete the conversation that holds ID for good, with every branch and snapshot. The workspace is not touched."""
    with options.existing_store(location) as forest:
        _delete(forest, list(dict.fromkeys(forest.find(one).conversation for one in references)), dry_run, yes)


def _seconds(_context: click.Context, _parameter: click.Parameter, age: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([hdwy])", age.strip().lower())):
        raise click.BadParameter("give a number and h, d, w or y, such as 30d")
    return float(found[1]) * 3_600 * {"h": 1, "d": 24, "w": 24 * 7, "y": 24 * 365}[found[2]]


@click.command()
@click.option(
    "--older-than", "age", required=True, metavar="AGE", callback=_seconds, help="Such as 12h, 30d, 8w or 1y."
)
@options.dry_run_option
@options.yes_option
@options.store_option
def prune(age: float, dry_run: bool, yes: bool, location: str | None) -> None:
    """Delete for good every conversation in which nothing has been written for AGE."""
    with options.existing_store(location) as forest:
        before = time.time() - age
        _delete(forest, [number for number, _ in forest.tree.conversations(before=before)], dry_run, yes, before)


@click.command()
@click.argument("text", required=False)
@options.dry_run_option
@options.yes_option
@options.store_option
def redact(text: str | None, dry_run: bool, yes: bool, location: str | None) -> None:
    """Take a leaked secret out of every conversation, for good.

    Leave TEXT off to keep it out of your shell's history: it is then asked for, or read from standard input.
    """
    if text is None:
        text = (
            click.prompt("The secret", hide_input=True, err=True)
            if sys.stdin.isatty()
            else sys.stdin.read().rstrip("\r\n")
        )
    with options.existing_store(location) as forest:
        found = redaction.redact(forest, text, dry_run=True)
        display.conversations(
            [
                replace(outline.conversation(forest, forest.tree.get(id)), title="", names=[])
                for id in found.conversations
            ]
        )
        say(f"Entries that hold it: {found.entries:,}, in {len(found.conversations):,} conversations.")
        if not dry_run:
            if found.conversations and not yes:
                confirm(f"Replace it with {redaction.MASK}? This cannot be undone.")
            found = redaction.redact(forest, text)
            say("Redacted." if found.conversations else "There was nothing to redact.")
    say(("Out of reach:", "bold"), *(f"\n- {place}" for place in found.out_of_reach))


def _delete(forest: Forest, numbers: list[int], dry_run: bool, yes: bool, before: float = math.inf) -> None:
    display.conversations([outline.conversation(forest, forest.tree.newest(number)) for number in numbers])
    counted = "1 conversation" if len(numbers) == 1 else f"{len(numbers):,} conversations"
    if dry_run or not numbers:
        return say(f"That is {counted}. Nothing was deleted.")
    if not yes:
        confirm(f"Delete {counted}, with every branch and snapshot? This cannot be undone.")
    spared = len(numbers) - erasure.delete(forest, numbers, before=before)
    return say(f"Deleted {counted}", f", less {spared:,} written to meanwhile." if spared else ".")
