"""`timeslip serve`"""

import logging
import os
from contextlib import closing

import click

from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.core.entries import Setup
from timeslip.errors import needs_extra
from timeslip.timeline import files
from timeslip.timeline.store import open_forest
from timeslip.timeline.timeline import KEEP, Keep
from timeslip.turn.specs import with_files


@click.command()
@click.option("--upstream", "url", required=True, metavar="URL", help="The provider, with or without its /v1.")
@options.budget_option("32k")
@click.option("--record-only", is_flag=True, help="Store every turn, and change no request.")
@click.option("--no-memory-tools", is_flag=True, help="Keep to the budget, but offer no tools: for models without any.")
@options.workspace_option
@click.option("--fold-restores-files", is_flag=True, help="Let the model's fold put the workspace's files back.")
@options.address_options(port=8787)
@options.store_option
def serve(
    url: str,
    budget: int | Keep | None,
    record_only: bool,
    no_memory_tools: bool,
    workspace: str | None,
    fold_restores_files: bool,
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
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    forest = open_forest(options.store_location(location))
    with closing(forest.database):
        folder = with_files(Setup(), files.adopt(forest, workspace), fold_restores_files).workspace
        policy = Policy(
            Policy.budget if budget is KEEP else budget, not no_memory_tools, record_only, folder, fold_restores_files
        )
        app = application(forest, upstream, policy, token)

        def announce(address: str) -> None:
            notice(f"Serving {upstream.host} at {address}. An OpenAI client's base URL is {address}/v1")

        run(app, host, port, announce)
