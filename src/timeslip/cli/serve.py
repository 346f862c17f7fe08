"""`timeslip serve`"""

import logging
import os
from contextlib import closing

import click

from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.errors import needs_extra
from timeslip.timeline.store import open_forest
from timeslip.timeline.timeline import KEEP, Keep


@click.command()
@click.option("--upstream", "url", required=True, metavar="URL", help="The provider, with or without its /v1.")
@options.budget_option
@click.option("--record-only", is_flag=True, help="Store every turn, and change no request.")
@click.option("--no-memory-tools", is_flag=True, help="Keep to the budget, but offer no tools: for models without any.")
@options.address_options(port=8787)
@options.store_option
def serve(
    url: str,
    budget: int | Keep | None,
    record_only: bool,
    no_memory_tools: bool,
    host: str,
    port: int,
    location: str | None,
) -> None:
    """Give any agent fold, recall and rewind: point its base URL here."""
    with needs_extra("timeslip serve", "server"):
        from timeslip.proxy.app import Policy, application
        from timeslip.proxy.report import log
        from timeslip.proxy.upstream import Upstream
        from timeslip.serving.guard import TOKEN_VARIABLE, check_exposure
        from timeslip.serving.run import run

    if record_only and budget is not KEEP:
        raise click.UsageError("--record-only changes no request, so it cannot keep to a --budget")
    check_exposure(host, token := os.environ.get(TOKEN_VARIABLE) or None)
    upstream = Upstream(url)
    policy = Policy(Policy.budget if budget is KEEP else budget, not no_memory_tools, record_only)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    forest = open_forest(options.store_location(location))
    with closing(forest.database):
        app = application(forest, upstream, policy, token)
        run(app, host, port, lambda address: notice(f"Serving {upstream.host} at {address}. Ctrl-C stops it."))
