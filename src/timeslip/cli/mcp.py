"""`timeslip mcp`"""

import threading
from contextlib import closing
from pathlib import Path

import click

from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.timeline.store import open_forest


@click.command()
@click.option("--follow", "path", type=click.Path(path_type=Path), metavar="PATH", help="Keep importing these logs.")
@click.option("--tenants", is_flag=True, help="Serve the conversations of a proxy's clients too.")
@options.store_option
def mcp(path: Path | None, tenants: bool, location: str | None) -> None:
    """Let an MCP client list, search and read conversations, over standard input and output.

    Conversations that came through the proxy are left out, unless you give --tenants.

    With --follow and no --store, it serves the logs under PATH and nothing else, from memory.
    """
    from timeslip.integrations.mcp import server
    from timeslip.transcripts.following import Follower

    if path is None:
        with options.existing_store(location) as forest:
            return server(forest, lambda: None, tenants=tenants).run()
    forest, stop = open_forest(":memory:" if location is None else location), threading.Event()
    with closing(forest.database):
        follower = Follower(forest, path.expanduser(), lambda problem: notice(f"warning: {problem}"))
        threading.Thread(target=follower.run, args=[stop], daemon=True).start()
        try:
            return server(forest, follower.catch_up, tenants=tenants).run()
        finally:
            stop.set()
