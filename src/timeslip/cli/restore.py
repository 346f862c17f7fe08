"""`timeslip restore`"""

import os
from dataclasses import asdict

import click

from timeslip.cli import display, options
from timeslip.cli.terminal import confirm, notice, print_json, say
from timeslip.timeline.files import Restore
from timeslip.timeline.going_back import save_present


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
        workspace = forest.point(to).view.setup.workspace or ""
        inside = f"{os.getcwd()}/".startswith(f"{workspace}/")
        plan = Restore(forest, to, [os.path.abspath(path) if inside else path for path in paths], keep=not dry_run)
        result = plan.preview
        if not as_json:
            display.restoration(workspace, result)
        if not dry_run:
            if result.changes and not yes:
                confirm("Restore these files?")
            result = plan.apply(save_present(forest, plan))
    if as_json:
        print_json(asdict(result))
    elif result.undo:
        say(f"Restored. To undo: {options.again(location, 'restore', display.short(result.undo))}")
    elif dry_run:
        notice(("Nothing was changed.", "dim"))
