"""`timeslip chat`"""

import os

import click

from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.documents import ask as asking
from timeslip.documents.library import Library
from timeslip.errors import InvalidInput
from timeslip.timeline.files import snapshots_of
from timeslip.timeline.store import forest_of, open, shown_location
from timeslip.timeline.timeline import KEEP, Keep


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False))
@click.option("--resume", metavar="ID|NAME", help="Go on from a run, an entry or a named timeline.")
@click.option("--name", metavar="NAME", help="Keep the conversation under this name.")
@options.model_option
@options.budget_option()
@options.workspace_option
@options.store_option
def chat(
    paths: tuple[str, ...],
    resume: str | None,
    name: str | None,
    model_name: str | None,
    budget: int | Keep | None,
    workspace: str | None,
    location: str | None,
) -> None:
    """Talk to a model, about the files under PATH if you like. Escape twice goes back in time.

    In a folder, credentials and hidden or ignored files are left out. A file that you name is always read.
    """
    from timeslip.cli import progress
    from timeslip.cli.session import Session

    if resume is not None and name is not None:
        raise InvalidInput("give --resume or --name, not both")
    if "-" in paths:
        raise InvalidInput("chat reads your prompts from standard input, so - cannot be a file: use timeslip ask")
    model = options.model_named(model_name)
    library = Library(paths) if paths else None
    with open(options.store_location(location)) as store:
        forest, head, system = forest_of(store), None, None
        if entry := forest.find(resume) if resume is not None else forest.tree.named(name or ""):
            setup = forest.point(entry).view.setup
            head, system = entry.id, setup.system_text or None
            budget = setup.budget if budget is KEEP else budget
            if workspace is None and setup.workspace:
                if os.path.isdir(setup.workspace) and snapshots_of(forest, setup.workspace).repository.exists:
                    workspace = setup.workspace
                else:
                    notice(f"warning: its workspace {setup.workspace} is not here, so no files will be saved")
            name = resume if resume is not None and forest.tree.named(resume) else name
        budget = options.make_ready(model, budget)
        if library:
            progress.skipped(library.skipped)
            library.page_tokens = asking.page_tokens(model.window if budget is KEEP else budget)
        flags = {"--store": location and shown_location(location), "--model": model_name}
        again = [*(word for flag, value in flags.items() if value for word in (flag, value)), *paths]
        Session(store, model, budget, workspace, system, library, head, name).run(again)
