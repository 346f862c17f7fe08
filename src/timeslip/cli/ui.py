"""`timeslip ui`"""

import os
import secrets
from contextlib import closing
from urllib.parse import urlencode

import click

from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.errors import needs_extra
from timeslip.timeline.store import open_forest


@click.command()
@options.address_options(port=8788)
@options.store_option
def ui(host: str, port: int, location: str | None) -> None:
    """Look through a store in your browser: its trees, budgets and archives. It only reads.

    The address that it prints holds an access token: TIMESLIP_TOKEN, or else a new one at each start.
    """
    with needs_extra("timeslip ui", "server"):
        from timeslip.serving.guard import TOKEN_VARIABLE, check_exposure
        from timeslip.serving.run import run
        from timeslip.viewer.app import application

    chosen = os.environ.get(TOKEN_VARIABLE) or None
    check_exposure(host, chosen)
    token = chosen or secrets.token_hex(16)  # every account on the machine can reach loopback

    def announce(address: str) -> None:
        notice(f"Open {address}/?{urlencode({'token': token})} - Ctrl-C stops it.")

    # The usual store is made if need be, so that the page can show its first conversation as it comes.
    usual = location is None and not os.environ.get("TIMESLIP_STORE")
    forest = open_forest(options.store_location(location), create=usual)
    with closing(forest.database):
        run(application(forest, token), host, port, announce)
