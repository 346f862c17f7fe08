"""`timeslip check` and `copy`."""

import sys
from contextlib import closing
from dataclasses import asdict

import click

from timeslip.cli import options
from timeslip.cli.display import counted
from timeslip.cli.terminal import print_json, say
from timeslip.errors import InvalidInput
from timeslip.timeline import files
from timeslip.timeline.store import open_forest
from timeslip.upkeep import checking
from timeslip.upkeep import copying as upkeep


@click.command()
@click.option("--rebuild-index", is_flag=True, help="First build the search index afresh. Writers wait meanwhile.")
@options.store_option
@options.json_option
def check(rebuild_index: bool, location: str | None, as_json: bool) -> None:
    """Verify a store: its trees, views, request digests, index and snapshots. Exits with 1 if anything is wrong."""
    with options.existing_store(location) as forest:
        if rebuild_index:
            upkeep.rebuild_index(forest.database)
        found = checking.check(forest)
    if as_json:
        print_json(asdict(found))
    else:
        for problem in found.problems:
            say((problem, "red"))
        for workspace in found.elsewhere:
            say(f"Not checked: the snapshots of {workspace}, since neither they nor that folder are on this machine.")
        redacted = f" ({found.redacted:,} more redacted)" if found.redacted else ""
        size = f"{counted(found.conversations, 'conversation')}, {counted(found.entries, 'entry', 'entries')}"
        size += f" and {counted(found.requests, 'request')}"
        say(f"Checked {size}{redacted}: {'the store is damaged' if found.problems else 'all is well'}.")
    if found.problems:
        sys.exit(1)


@click.command()
@click.argument("source", shell_complete=options.files)
@click.argument("target", shell_complete=options.files)
def copy(source: str, target: str) -> None:
    """Copy a whole store, ids intact, into a new one. Either may be a path or a postgresql:// URL.

    SOURCE may be in use: the copy is of one moment, which makes it a safe backup.
    """
    old = open_forest(source, create=False)
    with closing(old.database), closing((new := open_forest(target)).database):
        if old.database.identity == new.database.identity:
            raise InvalidInput("the source and the target are the same store")
        entries = upkeep.copy(old.database, new.database, within=files.sharing(old, new))
        say(f"Copied {counted(entries, 'entry', 'entries')} to {new.database.location}.")
