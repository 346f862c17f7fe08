"""`timeslip rerun`: a recorded run again, under another model, prompt or budget."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import click

from timeslip.agent.rerun.trial import Agreements, Changes, Forecast, Move, Sample, Trial, scratch_copy
from timeslip.api.store import Store
from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import display, options
from timeslip.cli.terminal import confirm, console, notice, say, styled
from timeslip.core.entries import USUAL_CACHE_LIFE
from timeslip.core.message import Usage
from timeslip.core.text import counted
from timeslip.errors import InvalidInput
from timeslip.providers.prices import cost_of
from timeslip.reports.spend import dollars, no_prices

_LONGEST = 600  # characters of one text or call; --json has them whole
_OF_A_CALL = (".id", ".raw", ".stored", ".edited")
_NOT_FORECAST = [f".{name}" for name in vars(Usage()) if name not in ("input_tokens", "output_tokens")]
_NOT_IN_JSON = (*_OF_A_CALL, ".action", *_NOT_FORECAST)


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--model", "model_name", metavar="M", required=True, help="Such as openai/gpt-4o-mini.")
@click.option("--step", type=click.IntRange(1), default=1, metavar="N", help="The step to begin at. Default: 1.")
@options.budget_option("the recorded one")
@click.option(
    "--system-prompt",
    "prompt_file",
    metavar="FILE",
    type=options.PATH,
    help="Its text takes the place of the recorded system prompt.",
)
@click.option("--samples", type=click.IntRange(1), default=1, metavar="K", help="How many tries. Default: 1.")
@click.option("--each", is_flag=True, help="Ask for every step alone, on the recorded history, and store nothing.")
@options.yes_option
@options.store_option
@options.json_option
def rerun(
    reference: str,
    model_name: str,
    step: int,
    budget: int | Keep | None,
    prompt_file: str | None,
    samples: int,
    each: bool,
    yes: bool,
    location: str | None,
    as_json: bool,
) -> None:
    """Run the run at ID again, and compare. Calls are answered from the record: none of your tools is run."""
    system_prompt = _read_prompt(prompt_file)
    model = options.model_named(model_name)
    with options.existing_store(location) as forest:
        store = Store(forest)
        run = store.run(reference)
        variants = [Changes(model, options.make_ready(model, budget), system_prompt)]
        if each and budget is not KEEP:
            recorded = forest.setup_at(forest.tree.get(run.run_id)).budget
            if recorded is not None and (budget is None or budget >= recorded):
                raise InvalidInput(
                    f"that run's requests were already held to {recorded:,} tokens: try a smaller budget"
                )
            variants.append(replace(variants[0], budget=KEEP))
        with scratch_copy(store, run.run_id) as scratch, asyncio.Runner() as runner:
            trials = [Trial(store, scratch, run, changes, first_step=step, each=each) for changes in variants]
            once = [runner.run(trial.forecast()) for trial in trials]
            forecast = sum(once * samples, Forecast())
            cost = cost_of(model.name, forecast.usage, USUAL_CACHE_LIFE)
            _announce(forecast, cost, model.name)
            confirm("Send them?", yes)
            with console(errors=True).status("Asking"):
                tallies = [runner.run(trial.tally(samples)) for trial in trials]
    result = tallies[0]
    without_budget = tallies[1] if len(tallies) > 1 else None
    if as_json:
        report = {"run_id": run.run_id, "model": model.name, "forecast": forecast, "forecast_cost": cost}
        display.print_json(report | {"result": result, "without_budget": without_budget}, without=_NOT_IN_JSON)
    elif each:
        _show_each_step(result, without_budget)
    else:
        _show_whole_runs(result)
    tried = chain.from_iterable(tally.samples for tally in tallies)
    if errors := [sample.error for sample in tried if sample.error is not None]:
        raise click.ClickException(f"{counted(len(errors), 'sample')} failed: {errors[0]}")


def _read_prompt(path: str | None) -> str | None:
    if path is None:
        return None
    try:
        text = Path(path).read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text, so it cannot be a system prompt") from None
    if not text:
        raise InvalidInput(f"{path} is empty: leave out --system-prompt to keep the recorded one")
    return text


def _announce(forecast: Forecast, cost: float | None, model: str) -> None:
    requests, usage = counted(forecast.requests, "request"), forecast.usage
    notice(f"{requests} to {model} if it does as before, and at most {forecast.most_requests:,}, retries aside.")
    price = f". {no_prices([model])}" if cost is None else f": {dollars(cost)}, before any caching."
    notice(f"That is about {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out{price}")


def _show_whole_runs(tally: Agreements) -> None:
    for number, sample in enumerate(tally.samples, 1):
        say((f"Sample {number}: {_verdict(sample)}", "bold"))
        rows = []
        for step, (old, new) in enumerate(zip_longest(sample.old, sample.new), sample.step):
            rows.append([str(step), _described([old]), _described([new])])
        _table(["step", "old", "new"], rows)
        for call in sample.pending:
            shown = _short(f"{call.name}({call.arguments})")
            say(f"It ended at a call that the record cannot answer, which was not made: {shown}")
        if sample.stop == "max_iter":
            say("It was stopped at the bound on requests.")
        if sample.run_id:
            say((f"run {sample.run_id}", "dim"))
        say("")
    say(f"{_share(tally)}.")


def _show_each_step(tally: Agreements, without_budget: Agreements | None) -> None:
    headings = ["step", "old", "new"]
    rows = [[str(sample.step), _described(sample.old), _judged(sample)] for sample in tally.samples]
    verdict = f"{_share(tally)}."
    if without_budget is not None:
        headings.append("without the budget")
        for row, sample in zip(rows, without_budget.samples, strict=True):
            row.append(_judged(sample))
        verdict = f"With the budget: {verdict}\nWithout it: {_share(without_budget)}."
    _table(headings, rows)
    say(verdict)
    say(("Any two answers count as the same action. Calls must have the same names and arguments.", "dim"))


def _share(tally: Agreements) -> str:
    words = f"{tally.agreed:,} of {counted(tally.compared, 'sample')} agreed"
    if tally.compared:
        words += f" ({tally.agreed / tally.compared:.0%})"
    if tally.used_our_tools:
        words += f"; {tally.used_our_tools:,} spent requests on timeslip's own tools"
    if tally.failed:
        words += f"; {tally.failed:,} more failed"
    return words


def _verdict(sample: Sample) -> str:
    if sample.error is not None:
        return f"failed: {sample.error}"
    if sample.agreed:
        return "agreed"
    if sample.stop == "max_tokens":
        return "cut off"
    if not sample.old:
        return "the old run had no reply to agree with"
    return "differed"


def _judged(sample: Sample) -> str:
    return f"({_verdict(sample)})\n{_described(sample.new)}".strip()


def _described(moves: Iterable[Move | None]) -> str:
    lines = []
    for move in filter(None, moves):
        lines += [move.text.strip(), *(f"{call.name}({call.arguments})" for call in move.calls)]
    return "\n".join(_short(line) for line in lines if line)


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"


def _table(headings: list[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=True)
    table.add_column(headings[0], justify="right")
    for heading in headings[1:]:
        table.add_column(heading, ratio=1, overflow="fold")
    for row in rows:
        table.add_row(*map(styled, row))
    console().print(table, soft_wrap=False)
