"""`timeslip check`, `copy`, `restore` and `name`: looking after a store and its workspace."""

import os
import sys

import click

from timeslip.api.store import Store
from timeslip.cli import display, json_output, options
from timeslip.cli.display import short
from timeslip.cli.terminal import confirm, notice, say
from timeslip.core.text import counted
from timeslip.errors import InvalidInput
from timeslip.timeline import files
from timeslip.timeline.files import Restore, workspace_in
from timeslip.timeline.rewinding import save_present
from timeslip.upkeep import checking, copying


@click.command()
@click.option("--rebuild-index", is_flag=True, help="First build the search index afresh. Writers wait meanwhile.")
@options.store_option
@options.json_option
def check(rebuild_index: bool, location: str | None, as_json: bool) -> None:
    """Verify a store: its trees, views, request digests, index and snapshots. Exits with 1 if anything is wrong."""
    with options.existing_store(location) as forest:
        if rebuild_index:
            copying.rebuild_index(forest.database)
        found = checking.check(forest)
    if as_json:
        json_output.write(found)
    else:
        for problem in found.problems:
            say((problem, "red"))
        for workspace in found.elsewhere:
            say(f"Not checked: the snapshots of {workspace}, since neither they nor that folder are on this machine.")
        size = f"{counted(found.conversations, 'conversation')}, {counted(found.entries, 'entry', 'entries')}"
        size += f" and {counted(found.requests, 'request')}"
        if found.redacted:
            size += f" ({found.redacted:,} more redacted)"
        say(f"Checked {size}: {_verdict(found.problems)}.")
    if found.problems:
        sys.exit(1)


def _verdict(problems: list[str]) -> str:
    if not problems:
        return "all is well"
    if problems == [checking.WIPE_OWED]:
        return "the store is sound, but a wipe is owed"
    return "the store is damaged"


@click.command()
@click.argument("source", shell_complete=options.files)
@click.argument("target", shell_complete=options.files)
def copy(source: str, target: str) -> None:
    """Copy a whole store, ids intact, into a new one. Either may be a path or a postgresql:// URL.

    SOURCE may be in use: the copy is of one moment, which makes it a safe backup.
    """
    with options.opened_store(source, create=False) as old, options.opened_store(target) as new:
        if old.database.identity == new.database.identity:
            raise InvalidInput("the source and the target are the same store")
        entries = copying.copy(old.database, new.database, within=files.sharing(old, new))
        say(f"Copied {counted(entries, 'entry', 'entries')} to {new.database.location}.")


@click.command()
@click.argument("reference", metavar="ID")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False))
@options.dry_run_option
@options.yes_option
@options.store_option
@options.json_option
def restore(
    reference: str, paths: tuple[str, ...], dry_run: bool, yes: bool, location: str | None, as_json: bool
) -> None:
    """Put the workspace's files back as they were at ID, or only those under PATH. The present is saved first.

    PATH is relative to the current folder if that is in the workspace, and otherwise to the workspace.
    """
    if as_json and not (yes or dry_run):
        raise click.UsageError("--json cannot ask, so it needs --yes or --dry-run")
    with options.existing_store(location) as forest:
        to = forest.find(reference)
        workspace = workspace_in(to) or forest.point(to).view.setup.workspace or ""
        if f"{os.getcwd()}/".startswith(f"{workspace}/"):
            paths = tuple(map(os.path.abspath, paths))
        plan = Restore(forest, to, list(paths), keep=not dry_run)
        result = plan.preview
        if not as_json:
            display.restoration(workspace, result)
        if not dry_run:
            confirm("Restore these files?", yes or not result.changes)
            result = plan.apply(save_present(forest, plan))
    if as_json:
        json_output.write(result)
    elif result.undo:
        say(f"Restored. To undo: {options.again(location, 'restore', short(result.undo))}")
    elif dry_run:
        notice(("Nothing was changed.", "dim"))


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
