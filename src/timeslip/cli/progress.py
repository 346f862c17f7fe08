"""What an agent does and finds, as `ask` and `chat` print it."""

import asyncio
import sys
from collections import defaultdict

from timeslip.agent.events import Event, Evicted, Folded, ToolCalled, ToolReturned
from timeslip.cli import display
from timeslip.cli.terminal import confirm, console, notice, say, styled
from timeslip.core.entries import Stop
from timeslip.core.message import Call, Json
from timeslip.core.text import counted, first_ten, one_line
from timeslip.documents.ask import Findings, ask
from timeslip.documents.catalogue import Page
from timeslip.documents.library import Library, Reading
from timeslip.documents.quotes import Finding
from timeslip.documents.survey import Failure, Survey, Surveyor, SurveyPlan
from timeslip.documents.wording import NOTHING_RELEVANT
from timeslip.formats.wire import parse_arguments
from timeslip.providers import Model
from timeslip.reports.spend import dollars, no_prices

_GUARDS = {"max_iter": "its cap on steps", "max_tokens": "its cap on output"}
_VERBS = {"read_document": "read", "search_documents": "search", "update_table": "table"}


def describe(event: Event) -> list[str | tuple[str, str]]:
    """Nothing for an event that needs no line."""
    match event:
        case ToolCalled(Call(name="recall") as call):
            return line("recall", _arguments(call), "")
        case ToolReturned(call, text, True):
            return line(_VERBS.get(call.name, call.name), one_line(text, 100), "")
        case ToolReturned(call, _, _, tokens) if call.name not in ("fold", "recall"):
            return line(_VERBS.get(call.name, call.name), _arguments(call), f"{tokens:,} tokens in view")
        case Folded(note, _, _, saved, tokens):
            return line("fold", one_line(note, 60), f"{saved:,} won back, {tokens:,} in view")
        case Evicted(saved, tokens):
            return line("cut", "older messages move to the archive", f"{saved:,} won back, {tokens:,} in view")
    return []


def line(verb: str, what: str, figures: str) -> list[str | tuple[str, str]]:
    return [(f"{verb:>8}  ", "cyan"), what, (f"  {figures}", "dim")]


def _arguments(call: Call) -> str:
    words = []
    for name, value in (parse_arguments(call.arguments) or {}).items():
        words.append(value if isinstance(value, str) else f"{name} {value}")
    return one_line(", ".join(words), 80)


def guard(stop: Stop) -> None:
    if stop in _GUARDS:
        notice(f"warning: the run stopped at {_GUARDS[stop]}, so the answer may be unfinished")


def sources(findings: Findings) -> None:
    for source in findings.sources:
        quoted = "".join(f"  > {text}\n" for text in source.quote.splitlines())
        say("\n", quoted, (f"    {source.path}, {source.place}", "cyan"))
    unverified(findings.unverified)
    if not findings.sources and findings.answer != NOTHING_RELEVANT:
        say("\n", ("Nothing that was read bears this out.", "yellow"))


def unverified(quotes: list[str]) -> None:
    for quote in quotes:
        say("\n", ("Not found in the files: ", "yellow"), f'"{quote}"')


def answer(question: str, library: Library, model: Model, setup: Json, *, as_json: bool) -> str:
    """Carry out `ask`. Returns the id of its run."""

    def show(event: Event) -> None:
        if pieces := describe(event):
            notice(*pieces)

    documents = Reading(library).catalogue.documents
    characters = sum(len(document.text) for document in documents)
    subject = f"{counted(len(documents), 'file')}, {characters:,} characters"
    with console(errors=True).status(styled(f"Asking {model.name} about {subject}")):
        found = asyncio.run(ask(question, library, model, show, **setup))
    guard(found.stop)
    if as_json:
        display.print_json(found)
    else:
        notice("")
        say((found.answer or "The model gave no answer.", "bold"))
        sources(found)
        figures = f"{found.tokens_read:,} tokens read, {found.folds} folded, largest request {found.peak_tokens:,}"
        notice((f"\n{figures}; run {found.run_id}", "dim"))
    return found.run_id


def survey(surveyor: Surveyor, *, yes: bool, as_json: bool) -> tuple[str, str | None]:
    """Carry out `ask --all`. Returns the id of its run, and why it is unfinished, if it is."""
    plan = surveyor.plan()
    _announce(plan, surveyor.model.name)
    confirm("Go ahead?", yes or not sys.stdin.isatty())
    try:
        found = asyncio.run(surveyor.survey(_Counter(plan)))
    except KeyboardInterrupt:
        notice("With the same store, this command will go on from here.")
        raise
    if as_json:
        display.print_json(found, without=(".error", ".rejected.place"))
    else:
        _print(found)
    if found.error:
        return found.run_id, f"the findings were not merged, so run this again: {found.error}"
    if failed := found.coverage.failed:
        return found.run_id, f"{counted(len(failed), 'page')} could not be read: run this again to retry"
    return found.run_id, None


def _announce(plan: SurveyPlan, model: str) -> None:
    notice(f"{counted(plan.files, 'file')}, {counted(plan.pages, 'page')}.")
    if plan.read_earlier:
        notice(f"{counted(plan.read_earlier, 'page')} read earlier will not be read again.")
    tokens = f"about {plan.usage.input_tokens:,} tokens in and {plan.usage.output_tokens:,} out"
    reading = f"{model} will read {counted(plan.pages - plan.read_earlier, 'page')}: {tokens}"
    if plan.cost is not None:
        reading += f", about {dollars(plan.cost)}"
    notice(f"{reading}. Merging the findings is extra.")
    if plan.cost is None and not model.startswith("local/"):
        notice((no_prices([model]), "dim"))


class _Counter:
    """A line for each page, as it ends."""

    def __init__(self, plan: SurveyPlan) -> None:
        self._done = plan.read_earlier
        self._pages = plan.pages

    def page_read(self, page: Page, findings: list[Finding]) -> None:
        borne_out = [finding for finding in findings if finding.place is not None]
        self._count("read", f"{page.path}, page {page.number}: {counted(len(borne_out), 'finding')}")

    def page_failed(self, failure: Failure) -> None:
        self._count("fail", f"{failure.path}, page {failure.page}: {one_line(failure.reason, 100)}")

    def _count(self, verb: str, what: str) -> None:
        self._done += 1
        notice(*line(verb, what, f"{self._done:,} of {self._pages:,}"))

    def merging(self, requests: int) -> None:
        notice(*line("merge", f"the findings, in {requests:,} groups", ""))


def _print(found: Survey) -> None:
    notice("")
    say((found.answer, "bold"))
    unverified(found.unverified)
    path = None
    for finding in found.findings:
        if finding.path != path:
            path = finding.path
            say("\n", (path, "cyan"))
        quoted = "".join(f"\n  > {text}" for text in finding.quote.splitlines())
        say(f"  {' '.join(finding.finding.split())}", (f" ({finding.place})", "dim"), quoted)
    for finding in found.rejected:
        where = f"Not counted, since its quote is not on page {finding.page} of {finding.path}: "
        say("\n", (where, "yellow"), one_line(f'{finding.finding} "{finding.quote}"', 400))
    files = counted(found.coverage.files, "file")
    say("\n", (f"{counted(len(found.findings), 'finding')}, in {found.count:,} of {files}.", "bold"))
    say(f"Read {found.coverage.read:,} of {counted(found.coverage.pages, 'page')}.")
    by_reason = defaultdict(list)
    for failure in found.coverage.failed:
        by_reason[failure.reason].append(f"{failure.path} page {failure.page}")
    for reason, pages in by_reason.items():
        say(("Not read: ", "yellow"), f"{first_ten(pages)} ({one_line(reason, 200)})")
    if found.skipped:
        say(("Left out, wholly or in part: ", "yellow"), first_ten([file.path for file in found.skipped]))
    figures = f"{found.usage.input_tokens:,} tokens in and {found.usage.output_tokens:,} out"
    if found.cost is not None:
        figures += f", {dollars(found.cost)}"
    notice((f"\n{figures}, largest request {found.peak_tokens:,}; run {found.run_id}", "dim"))
