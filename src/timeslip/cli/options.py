"""Options that several commands share, and what they resolve to."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from typing import Final

import click

from timeslip import folders
from timeslip.api.store import open_forest, shown_location
from timeslip.api.timeline import KEEP, Keep
from timeslip.cli.terminal import notice
from timeslip.core.tokens import parse_budget
from timeslip.providers import Model, default_model, resolve
from timeslip.timeline.forest import Forest

RUN_CUT: Final = "cheap"
PATH = click.Path(readable=False)  # the shell completes it, and nothing checks it: a store may be a URL
_USUAL_STORE = "store.db"
_HOURS = {"h": 1, "d": 24, "w": 24 * 7, "y": 24 * 365}
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def seconds(_context: click.Context, _parameter: click.Parameter, age: str | None) -> float | None:
    if age is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([hdwy])", age.strip().lower())):
        raise click.BadParameter("give a number and h, d, w or y, such as 30d")
    number, unit = found.groups()
    return float(number) * _HOURS[unit] * 3_600


def budget_option(default: str = "32k, or less if an embedded model takes less") -> Decorator:
    return click.option(
        "--budget",
        metavar="N",
        callback=lambda _context, _parameter, text: KEEP if text is None else parse_budget(text),
        help=f"The most tokens in one request. Default: {default}.",
    )


def cut_option(default: str = "full") -> Decorator:
    return click.option(
        "--cut",
        type=click.Choice(["full", "cheap"]),
        default=default,
        help=f"Cut when the budget is full, or also whenever that lowers the bill. Default: {default}.",
    )


store_option = click.option(
    "--store",
    "location",
    metavar="S",
    type=PATH,
    envvar="TIMESLIP_STORE",
    help="A path or a postgresql:// URL. Default: TIMESLIP_STORE, or one in your data folder.",
)
model_option = click.option(
    "--model", metavar="M", help="Such as openai/gpt-4o-mini. Default: TIMESLIP_MODEL, or the embedded one."
)
workspace_option = click.option(
    "--workspace", type=PATH, metavar="DIR", help="Save these files at every step, to restore later."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only show what would change.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def address_options(*, port: int) -> Decorator:
    host = click.option("--host", default="127.0.0.1", metavar="H", help="Any but loopback needs TIMESLIP_TOKEN.")
    number = click.option(
        "--port", type=click.IntRange(0, 65535), default=port, metavar="P", help=f"Default: {port}. 0 finds a free one."
    )
    return lambda command: host(number(command))


def given(*names: str) -> list[str]:
    """Those of these options that the user gave to this command, as words for another."""
    context = click.get_current_context()
    words = []
    for name in names:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            words.append(f"--{name.replace('_', '-')}")
            if context.params[name] is not True:
                words.append(str(context.params[name]))
    return words


def again(*words: str) -> str:
    """A command on the same store, to copy."""
    if given("location"):
        words += ("--store", shown_location(click.get_current_context().params["location"]))
    return shlex.join(["timeslip", *words])


def opened_store(location: str | None, *, create: bool = True) -> AbstractContextManager[Forest]:
    return closing(open_forest(folders.data() / _USUAL_STORE if location is None else location, create=create))


def existing_store(location: str | None) -> AbstractContextManager[Forest]:
    """For commands that add no conversation: a mistyped path is an error, and not a new store."""
    if location is None and not os.path.exists(folders.data() / _USUAL_STORE):
        location = ":memory:"
    return opened_store(location, create=False)


def model_named(name: str | None) -> Model:
    return resolve(default_model() if name is None else name)


def make_ready(model: Model, budget: int | Keep | None) -> int | Keep | None:
    """Load an embedded model while Ctrl-C can still stop the download. Returns a budget that its window can hold."""
    from timeslip.providers.local import LocalModel

    if isinstance(model, LocalModel):
        model.load()
        most = model.window * 7 // 8
        if budget is not KEEP and (budget is None or budget > most):
            notice((f"The window of {model.name} allows a budget of {most:,} tokens, so that is the budget.", "dim"))
            return most
    return budget
