"""`timeslip ask` and `chat`: the commands that call a model."""

import os
import shlex
from typing import Any

import click

from timeslip.api.store import Store
from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import options, progress
from timeslip.cli.display import short
from timeslip.cli.terminal import console, notice, say
from timeslip.cli.upkeep import where_it_is_kept
from timeslip.documents import ask as asking
from timeslip.documents.library import Library
from timeslip.documents.survey import Surveyor
from timeslip.errors import InvalidInput
from timeslip.providers import Model
from timeslip.timeline.files import snapshots_of

_PARALLEL = 8


@click.command()
@click.argument("question")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@click.option("--all", "read_all", is_flag=True, help="Read every page, to learn which files or how many.")
@click.option(
    "--parallel", type=click.IntRange(min=1), metavar="N", help=f"With --all: pages at once. Default: {_PARALLEL}."
)
@options.yes_option
@options.model_option
@options.budget_option()
@options.cut_option()
@options.store_option
@options.json_option
def ask(
    question: str,
    paths: tuple[str, ...],
    read_all: bool,
    parallel: int | None,
    yes: bool,
    model: str | None,
    location: str | None,
    as_json: bool,
    **setup: Any,
) -> None:
    """Answer QUESTION from files and folders of any size, with quotes. A PATH of - is standard input.

    In a folder, credentials and hidden or ignored files are left out. A file that you name is always read.
    What the model reads is kept in the store until you delete it, unless you give `--store :memory:`.
    """
    if parallel is not None and not read_all:
        raise InvalidInput("--parallel goes with --all")
    chosen = options.model_named(model)
    asking.check_question(question, None if setup["budget"] is KEEP else setup["budget"])
    with console(errors=True).status("Ranking the files"):
        library = Library(paths)
    with options.opened_store(location) as forest:
        setup |= {"budget": _make_ready(chosen, setup["budget"], library), "store": Store(forest)}
        if read_all:
            surveyor = Surveyor(question, library, parallel or _PARALLEL, model=chosen, **setup)
            run_id, failure = progress.survey(surveyor, yes=yes, as_json=as_json)
        else:
            run_id, failure = progress.answer(question, library, chosen, setup, as_json=as_json), None
        notice((where_it_is_kept(forest, run_id), "dim"))
    if failure:
        raise click.ClickException(failure)


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.PATH)
@click.option("--resume", metavar="ID|NAME", help="Go on from a run, an entry or a named timeline.")
@click.option("--name", metavar="NAME", help="Keep the conversation under this name.")
@options.model_option
@options.budget_option()
@options.cut_option()
@options.workspace_option
@options.store_option
def chat(
    paths: tuple[str, ...], resume: str | None, name: str | None, model: str | None, location: str | None, **setup: Any
) -> None:
    """Talk to a model, about the files under PATH if you like. Escape twice goes back in time.

    In a folder, credentials and hidden or ignored files are left out. A file that you name is always read.
    What the model reads is kept in the store until you delete it, unless you give `--store :memory:`.
    """
    from timeslip.cli.session import Session

    if resume is not None and name is not None:
        raise InvalidInput("give --resume or --name, not both")
    if "-" in paths:
        raise InvalidInput("chat reads your prompts from standard input, so - cannot be a file: use timeslip ask")
    chosen = options.model_named(model)
    library = Library(paths) if paths else None
    with options.opened_store(location) as forest:
        if resume is not None and forest.tree.named(resume):
            name = resume
        entry = forest.tree.named(name or "") if resume is None else forest.find(resume)
        if entry:
            stored = forest.point(entry).view.setup
            if setup["budget"] is KEEP:
                setup["budget"] = stored.budget
            if setup["workspace"] is None and stored.workspace:
                if os.path.isdir(stored.workspace) and snapshots_of(forest, stored.workspace).repository.exists:
                    setup["workspace"] = stored.workspace
                else:
                    notice(f"warning: its workspace {stored.workspace} is not here, so no files will be saved")
        setup["budget"] = _make_ready(chosen, setup["budget"], library)
        if last := Session(forest, chosen, setup, library, entry.id if entry else None, name).run():
            again = [options.again("chat", "--resume", name or short(last))]
            again += map(shlex.quote, [*options.given("cut", "model"), *paths])
            say((f"To go on: {' '.join(again)}", "dim"))
            notice((where_it_is_kept(forest, last), "dim"))


def _make_ready(model: Model, budget: int | Keep | None, library: Library | None) -> int | Keep | None:
    """Also names the files that the library left out, and sizes its pages to the budget that is returned."""
    budget = options.make_ready(model, budget)
    if library:
        for file in library.skipped:
            notice((f"{'skip':>8}  ", "yellow"), f"{file.path}: {file.reason}")
        library.page_tokens = asking.page_tokens(model.window if budget is KEEP else budget)
    return budget
