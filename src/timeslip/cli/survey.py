"""`timeslip ask --all`: what it says before, during and after the reading."""

import asyncio
import sys
from collections import defaultdict

from timeslip.cli import json_output, progress
from timeslip.cli.terminal import confirm, notice, say
from timeslip.core.text import counted, first_ten, one_line
from timeslip.documents.findings import Finding, SurveyPage
from timeslip.documents.survey import Coverage, Failure, Survey, Surveyor, SurveyPlan
from timeslip.reports.spend import dollars, no_prices


def carry_out(surveyor: Surveyor, *, yes: bool, as_json: bool) -> Survey:
    plan = surveyor.plan()
    _announce(plan, surveyor.model.name)
    confirm("Go ahead?", yes or not sys.stdin.isatty())
    try:
        found = asyncio.run(surveyor.survey(_Counter(plan)))
    except KeyboardInterrupt:
        notice("With the same store, this command will go on from here.")
        raise
    if as_json:
        json_output.write(found, without=(".error", ".rejected.place"))
    else:
        _print(found)
    return found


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

    def page_read(self, page: SurveyPage, findings: list[Finding]) -> None:
        borne_out = [finding for finding in findings if finding.place is not None]
        self._count("read", f"{page.path}, page {page.number}: {counted(len(borne_out), 'finding')}")

    def page_failed(self, failure: Failure) -> None:
        self._count("fail", f"{failure.path}, page {failure.page}: {one_line(failure.reason, 100)}")

    def _count(self, verb: str, what: str) -> None:
        self._done += 1
        notice(*progress.line(verb, what, f"{self._done:,} of {self._pages:,}"))

    def merging(self, requests: int) -> None:
        notice(*progress.line("merge", f"the findings, in {requests:,} groups", ""))


def _print(found: Survey) -> None:
    notice("")
    say((found.answer, "bold"))
    progress.unverified(found.unverified)
    path = None
    for finding in found.findings:
        if finding.path != path:
            path = finding.path
            say("\n", (path, "cyan"))
        quoted = "".join(f"\n  > {line}" for line in finding.quote.splitlines())
        say(f"  {' '.join(finding.finding.split())}", (f" ({finding.place})", "dim"), quoted)
    for finding in found.rejected:
        where = f"Not counted, since its quote is not on page {finding.page} of {finding.path}: "
        say("\n", (where, "yellow"), one_line(f'{finding.finding} "{finding.quote}"', 400))
    files = counted(found.coverage.files, "file")
    say("\n", (f"{counted(len(found.findings), 'finding')}, in {found.count:,} of {files}.", "bold"))
    _print_coverage(found.coverage)
    if found.skipped:
        say(("Left out, wholly or in part: ", "yellow"), first_ten([file.path for file in found.skipped]))
    figures = f"{found.usage.input_tokens:,} tokens in and {found.usage.output_tokens:,} out"
    if found.cost is not None:
        figures += f", {dollars(found.cost)}"
    notice((f"\n{figures}, largest request {found.peak_tokens:,}; run {found.run_id}", "dim"))


def _print_coverage(coverage: Coverage) -> None:
    say(f"Read {coverage.read:,} of {counted(coverage.pages, 'page')}.")
    by_reason = defaultdict(list)
    for failure in coverage.failed:
        by_reason[failure.reason].append(f"{failure.path} page {failure.page}")
    for reason, pages in by_reason.items():
        say(("Not read: ", "yellow"), f"{first_ten(pages)} ({one_line(reason, 200)})")
