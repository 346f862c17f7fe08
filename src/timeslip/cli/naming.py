"""`timeslip name`."""

import click

from timeslip.cli import options
from timeslip.cli.display import short
from timeslip.cli.terminal import say
from timeslip.timeline.store import Store


@click.command("name")
@click.argument("reference", metavar="ID")
@click.argument("name")
@click.option("--move", is_flag=True, help="Take the name from another head that has it. That branch stays.")
@options.store_option
def name_(reference: str, name: str, move: bool, location: str | None) -> None:
    """Give NAME to the branch that ends at ID."""
    with options.existing_store(location) as forest:
        entry = forest.find(reference)
        Store(forest).name(entry.id, name, move=move)
    say(f"{short(entry.id)} is now named {name}.")
