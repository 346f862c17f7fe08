"""`timeslip ask` and `chat`: the commands that call a model."""

import asyncio
import os
import shlex
from typing import Any

import click

from timeslip.agent.events import Event
from timeslip.api.store import forest_of, open
from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import json_output, options, progress, survey
from timeslip.cli.display import short
from timeslip.cli.erase import where_it_is_kept
from timeslip.cli.terminal import console, notice, say, styled
from timeslip.core.entries import CutMode
from timeslip.core.text import counted
from timeslip.documents import ask as asking
from timeslip.documents.library import Library, documents_of
from timeslip.documents.survey import Surveyor
from timeslip.errors import InvalidInput
from timeslip.providers import Model
from timeslip.timeline.files import snapshots_of
from timeslip.timeline.forest import Forest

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
    budget: int | Keep | None,
    cut: CutMode,
    location: str | None,
    as_json: bool,
) -> None:
    """Answer QUESTION from files and folders of any size, with quotes. A PATH of - is standard input.

    In a folder, credentials and hidden or ignored files are left out. A file that you name is always read.
    What the model reads is kept in the store until you delete it, unless you give `--store :memory:`.
    """
    if parallel is not None and not read_all:
        raise InvalidInput("--parallel goes with --all")
    chosen = options.model_named(model)
    asking.check_question(question, None if budget is KEEP else budget)
    with console(errors=True).status("Ranking the files"):
        library = Library(paths)
    progress.skipped(library.skipped)

    def show(event: Event) -> None:
        if line := progress.describe(event):
            notice(*line)

    with open(options.store_location(location)) as store:
        budget = _make_ready(chosen, budget, library)
        if read_all:
            surveyor = Surveyor(
                question, library, parallel or _PARALLEL, model=chosen, budget=budget, cut=cut, store=store
            )
            found = survey.carry_out(surveyor, yes=yes, as_json=as_json)
            notice((where_it_is_kept(forest_of(store), location, found.run_id), "dim"))
            if found.error:
                raise click.ClickException(f"the findings were not merged, so run this again: {found.error}")
            if failed := found.coverage.failed:
                raise click.ClickException(f"{counted(len(failed), 'page')} could not be read: run this again to retry")
            return
        documents = documents_of(library)
        characters = sum(len(document.text) for document in documents)
        subject = f"{counted(len(documents), 'file')}, {characters:,} characters"
        with console(errors=True).status(styled(f"Asking {chosen.name} about {subject}")):
            findings = asyncio.run(asking.ask(question, library, chosen, show, budget=budget, cut=cut, store=store))
        progress.guard(findings.stop)
        if as_json:
            json_output.write(findings)
        else:
            _print(findings)
        notice((where_it_is_kept(forest_of(store), location, findings.run_id), "dim"))


def _print(findings: asking.Findings) -> None:
    notice("")
    say((findings.answer or "The model gave no answer.", "bold"))
    progress.sources(findings)
    figures = f"{findings.tokens_read:,} tokens read, {findings.folds} folded, largest request {findings.peak_tokens:,}"
    notice((f"\n{figures}; run {findings.run_id}", "dim"))


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False))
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
    with open(options.store_location(location)) as store:
        forest, head, system = forest_of(store), None, None
        if resume is not None and forest.tree.named(resume):
            name = resume
        entry = forest.tree.named(name or "") if resume is None else forest.find(resume)
        if entry:
            stored = forest.point(entry).view.setup
            head, system = entry.id, stored.system_text or None
            if setup["budget"] is KEEP:
                setup["budget"] = stored.budget
            if setup["workspace"] is None and stored.workspace:
                setup["workspace"] = _if_still_here(forest, stored.workspace)
        if library:
            progress.skipped(library.skipped)
        setup["budget"] = _make_ready(chosen, setup["budget"], library)
        if last := Session(store, chosen, setup, system, library, head, name).run():
            again = [options.again(location, "chat", "--resume", name or short(last))]
            again += map(shlex.quote, [*options.given("cut", "model"), *paths])
            say((f"To go on: {' '.join(again)}", "dim"))
            notice((where_it_is_kept(forest, location, last), "dim"))


def _if_still_here(forest: Forest, workspace: str) -> str | None:
    if os.path.isdir(workspace) and snapshots_of(forest, workspace).repository.exists:
        return workspace
    notice(f"warning: its workspace {workspace} is not here, so no files will be saved")
    return None


def _make_ready(model: Model, budget: int | Keep | None, library: Library | None) -> int | Keep | None:
    """Also sizes the library's pages to the budget that it returns."""
    budget = options.make_ready(model, budget)
    if library:
        library.page_tokens = asking.page_tokens(model.window if budget is KEEP else budget)
    return budget
