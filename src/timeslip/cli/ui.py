"""`timeslip ui`"""

import os
from contextlib import closing

import click

from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.errors import needs_extra
from timeslip.timeline.store import open_forest


@click.command()
@options.address_options(port=8788)
@options.store_option
def ui(host: str, port: int, location: str | None) -> None:
    """Look through a store in your browser: its trees, budgets and archives. It only reads."""
    with needs_extra("timeslip ui", "server"):
        from timeslip.serving.guard import TOKEN_VARIABLE, check_exposure
        from timeslip.serving.run import run
        from timeslip.web.app import application

    check_exposure(host, token := os.environ.get(TOKEN_VARIABLE) or None)
    # The usual store is made if need be, so that the page can show its first conversation as it comes.
    usual = location is None and not os.environ.get("TIMESLIP_STORE")
    forest = open_forest(options.store_location(location), create=usual)
    with closing(forest.database):
        run(application(forest, token), host, port, lambda address: notice(f"Open {address} - Ctrl-C stops it."))
