"""`timeslip ask`"""

import asyncio
from dataclasses import asdict

import click

from timeslip.agent.events import Event
from timeslip.cli import options, progress
from timeslip.cli.terminal import console, notice, print_json, say, styled
from timeslip.documents import ask as asking
from timeslip.documents.library import Library, documents_of
from timeslip.timeline.store import open
from timeslip.timeline.timeline import KEEP, Keep


@click.command()
@click.argument("question")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@options.model_option
@options.budget_option()
@options.store_option
@options.json_option
def ask(
    question: str,
    paths: tuple[str, ...],
    model_name: str | None,
    budget: int | Keep | None,
    location: str | None,
    as_json: bool,
) -> None:
    """Answer QUESTION from files and folders of any size, with quotes. A PATH of - is standard input.

    In a folder, credentials and hidden or ignored files are left out. A file that you name is always read.
    """
    model = options.model_named(model_name)
    asking.check_question(question, None if budget is KEEP else budget)
    with console(errors=True).status("Ranking the files"):
        library = Library(paths)
    progress.skipped(library.skipped)

    def show(event: Event) -> None:
        if line := progress.describe(event):
            notice(*line)

    with open(options.store_location(location)) as store:
        budget = options.make_ready(model, budget)
        library.page_tokens = asking.page_tokens(model.window if budget is KEEP else budget)
        documents = documents_of(library)
        files, characters = len(documents), sum(len(document.text) for document in documents)
        subject = f"{files:,} file{'s' * (files != 1)}, {characters:,} characters"
        with console(errors=True).status(styled(f"Asking {model.name} about {subject}")):
            findings = asyncio.run(asking.ask(question, library, model, show, budget=budget, store=store))
    progress.guard(findings.stop)
    if as_json:
        print_json(asdict(findings))
    else:
        _print(findings)


def _print(findings: asking.Findings) -> None:
    notice("")
    say((findings.answer or "The model gave no answer.", "bold"))
    progress.sources(findings)
    figures = f"{findings.tokens_read:,} tokens read, {findings.folds} folded, largest request {findings.peak_tokens:,}"
    notice((f"\n{figures}; run {findings.run_id}", "dim"))
