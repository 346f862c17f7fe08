"""`timeslip search`: finding what was said in any session, of any client."""

import time

import click

from timeslip.archive import scopes, whole_store
from timeslip.cli import json_output, options
from timeslip.cli.display import COLOURS, short
from timeslip.cli.terminal import say
from timeslip.core.text import minute


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--all", "everywhere", is_flag=True, help="Search the whole store.")
@click.option("--since", "age", metavar="AGE", callback=options.seconds, help="Such as 12h, 7d, 8w or 1y.")
@click.option("--limit", type=click.IntRange(1), default=10, metavar="N", help="The most passages. Default: 10.")
@options.store_option
@options.json_option
def search(
    query: tuple[str, ...], everywhere: bool, age: float | None, limit: int, location: str | None, as_json: bool
) -> None:
    """Search this project's sessions, best first. A project is the git work tree, or else the folder."""
    since = 0 if age is None else time.time() - age
    with options.existing_store(location) as forest:
        among = None if everywhere else scopes.conversations_in(forest, scopes.project_of("."))
        hits = whole_store.search(forest, " ".join(query), limit, among, since)
    if as_json:
        json_output.write({"hits": hits}, without=(".in_view",))
        return
    for hit in hits:
        found = hit.passage
        place = f"  {minute(found.time, local=True)}  message {found.message}, "
        say((short(hit.head), "cyan"), (place, "dim"), (found.speaker, COLOURS[found.speaker]))
        say(found.text.strip(), "\n")
    if not hits:
        say("Nothing matches." if everywhere else "Nothing in this project matches. --all searches the whole store.")
