"""`timeslip ask` and `chat`: the commands that call a model."""

import asyncio
import os

import click

from timeslip.agent.events import Event
from timeslip.api.store import forest_of, open, shown_location
from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import json_output, options, progress, survey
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
    model_name: str | None,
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
    model = options.model_named(model_name)
    asking.check_question(question, None if budget is KEEP else budget)
    with console(errors=True).status("Ranking the files"):
        library = Library(paths)
    progress.skipped(library.skipped)

    def show(event: Event) -> None:
        if line := progress.describe(event):
            notice(*line)

    with open(options.store_location(location)) as store:

        def say_where(run_id: str) -> None:
            notice((where_it_is_kept(forest_of(store), location, run_id), "dim"))

        budget = options.make_ready(model, budget)
        _size_pages(library, model, budget)
        if read_all:
            surveyor = Surveyor(
                question, library, parallel or _PARALLEL, model=model, budget=budget, cut=cut, store=store
            )
            survey.carry_out(surveyor, say_where, yes=yes, as_json=as_json)
            return
        documents = documents_of(library)
        characters = sum(len(document.text) for document in documents)
        subject = f"{counted(len(documents), 'file')}, {characters:,} characters"
        with console(errors=True).status(styled(f"Asking {model.name} about {subject}")):
            findings = asyncio.run(asking.ask(question, library, model, show, budget=budget, cut=cut, store=store))
        progress.guard(findings.stop)
        if as_json:
            json_output.write(findings)
        else:
            _print(findings)
        say_where(findings.run_id)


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
    paths: tuple[str, ...],
    resume: str | None,
    name: str | None,
    model_name: str | None,
    budget: int | Keep | None,
    cut: CutMode,
    workspace: str | None,
    location: str | None,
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
    model = options.model_named(model_name)
    library = Library(paths) if paths else None
    with open(options.store_location(location)) as store:
        forest, head, system = forest_of(store), None, None
        if resume is None:
            entry = forest.tree.named(name or "")
        else:
            entry = forest.find(resume)
            if forest.tree.named(resume):
                name = resume
        if entry:
            setup = forest.point(entry).view.setup
            head, system = entry.id, setup.system_text or None
            if budget is KEEP:
                budget = setup.budget
            if workspace is None and setup.workspace:
                workspace = _if_still_here(forest, setup.workspace)
        budget = options.make_ready(model, budget)
        if library:
            progress.skipped(library.skipped)
            _size_pages(library, model, budget)
        again = []
        if location:
            again += ["--store", shown_location(location)]
        if cut != "full":
            again += ["--cut", cut]
        if model_name:
            again += ["--model", model_name]
        options_for_agent = {"budget": budget, "cut": cut, "workspace": workspace}
        session = Session(store, model, options_for_agent, system, library, head, name)
        if last := session.run([*again, *paths]):
            notice((where_it_is_kept(forest, location, last), "dim"))


def _if_still_here(forest: Forest, workspace: str) -> str | None:
    if os.path.isdir(workspace) and snapshots_of(forest, workspace).repository.exists:
        return workspace
    notice(f"warning: its workspace {workspace} is not here, so no files will be saved")
    return None


def _size_pages(library: Library, model: Model, budget: int | Keep | None) -> None:
    if budget is KEEP:
        budget = model.window
    library.page_tokens = asking.page_tokens(budget)
