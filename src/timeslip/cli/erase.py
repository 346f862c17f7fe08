"""`timeslip delete`: it shows what will go, and asks."""

import click

from timeslip.cli import display, options
from timeslip.cli.terminal import confirm, say
from timeslip.timeline import erasure, outline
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


def _delete(forest: Forest, numbers: list[int], dry_run: bool, yes: bool) -> None:
    display.conversations([outline.conversation(forest, forest.tree.newest(number)) for number in numbers])
    counted = "1 conversation" if len(numbers) == 1 else f"{len(numbers):,} conversations"
    if dry_run or not numbers:
        return say(f"That is {counted}. Nothing was deleted.")
    if not yes:
        confirm(f"Delete {counted}, with every branch and snapshot? This cannot be undone.")
    erasure.delete(forest, numbers)
    return say(f"Deleted {counted}.")
