"""`timeslip rerun`: a recorded run again, under another model, prompt or budget."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

import click

from timeslip.agent.rerun.agreement import Agreements
from timeslip.agent.rerun.trial import Changes, Forecast, Trial, scratch_copy
from timeslip.api.store import Store
from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import json_output, options, rerun_display
from timeslip.cli.terminal import confirm, console, notice
from timeslip.core.entries import USUAL_CACHE_LIFE
from timeslip.errors import InvalidInput
from timeslip.providers.prices import cost_of
from timeslip.reports.spend import dollars, no_prices
from timeslip_readers.content import counted

_CALL: json_output.Shape = ["name", "arguments"]
_MOVE: json_output.Shape = ["text", ("calls", _CALL)]
_SAMPLE: json_output.Shape = [
    "step",
    "agreed",
    "stop",
    "error",
    "run_id",
    ("old", _MOVE),
    ("new", _MOVE),
    ("pending", _CALL),
]
_TALLY: json_output.Shape = ["agreed", "compared", "failed", "used_our_tools", ("samples", _SAMPLE)]
RERUN: json_output.Shape = [
    "run_id",
    "model",
    ("forecast", ["requests", "most_requests", ("usage", ["input_tokens", "output_tokens"])]),
    "forecast_cost",
    ("result", _TALLY),
    ("without_budget", _TALLY),
]


@dataclass(frozen=True)
class _Report:
    run_id: str
    model: str
    forecast: Forecast
    forecast_cost: float | None
    result: Agreements
    without_budget: Agreements | None = None


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--model", "model_name", metavar="M", required=True, help="Such as openai/gpt-4o-mini.")
@click.option("--step", type=click.IntRange(1), default=1, metavar="N", help="The step to begin at. Default: 1.")
@options.budget_option("the recorded one")
@click.option(
    "--system-prompt",
    "prompt_file",
    metavar="FILE",
    shell_complete=options.files,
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
            recorded = forest.point(forest.tree.get(run.run_id)).view.setup.budget
            if recorded is not None and (budget is None or budget >= recorded):
                raise InvalidInput(
                    f"that run's requests were already held to {recorded:,} tokens: try a smaller budget"
                )
            variants.append(replace(variants[0], budget=KEEP))
        with scratch_copy(store, run.run_id) as scratch:
            trials = [Trial(store, scratch, run, changes, first_step=step, each=each) for changes in variants]
            forecast = asyncio.run(_forecast(trials, samples))
            cost = cost_of(model.name, forecast.usage, USUAL_CACHE_LIFE)
            _announce(forecast, cost, model.name)
            if not yes:
                confirm("Send them?")
            with console(errors=True).status("Asking"):
                tallies = asyncio.run(_tallies(trials, samples))
    report = _Report(run.run_id, model.name, forecast, cost, *tallies)
    if as_json:
        json_output.write(RERUN, report)
    elif each:
        rerun_display.each_step(report.result, report.without_budget)
    else:
        rerun_display.whole_runs(report.result)
    if errors := [sample.error for tally in tallies for sample in tally.samples if sample.error is not None]:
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


async def _forecast(trials: list[Trial], samples: int) -> Forecast:
    once = [await trial.forecast() for trial in trials]
    return sum(once * samples, Forecast())


async def _tallies(trials: list[Trial], samples: int) -> list[Agreements]:
    return [await trial.tally(samples) for trial in trials]


def _announce(forecast: Forecast, cost: float | None, model: str) -> None:
    requests, usage = counted(forecast.requests, "request"), forecast.usage
    notice(f"{requests} to {model} if it does as before, and at most {forecast.most_requests:,}, retries aside.")
    tokens = f"That is about {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    if cost is None:
        notice(f"{tokens}. {no_prices([model])}")
    else:
        notice(f"{tokens}: {dollars(cost)}, before any caching.")
