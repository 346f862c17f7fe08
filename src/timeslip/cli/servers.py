"""`timeslip serve`, `ui` and `mcp`: the commands that run until they are stopped."""

import os
import secrets
import threading
from pathlib import Path
from urllib.parse import urlencode

import click

from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.core.entries import CutMode, Setup
from timeslip.errors import needs_extra
from timeslip.timeline import files
from timeslip.turn.specs import with_files


@click.command()
@click.option("--upstream", "url", required=True, metavar="URL", help="The provider, with or without its /v1.")
@options.budget_option("32k")
@options.cut_option()
@click.option("--record-only", is_flag=True, help="Store every turn, and change no request.")
@click.option("--no-memory-tools", is_flag=True, help="Keep to the budget, but offer no tools: for models without any.")
@options.workspace_option
@click.option("--fold-restores-files", is_flag=True, help="Let the model's fold put the workspace's files back.")
@click.option("--strict", is_flag=True, help="Never send a client's own request when the provider refuses ours.")
@click.option("--single-user", is_flag=True, help="Keep a conversation though its key changes. On loopback only.")
@options.address_options(port=8787)
@options.store_option
def serve(
    url: str,
    budget: int | Keep | None,
    cut: CutMode,
    record_only: bool,
    no_memory_tools: bool,
    workspace: str | None,
    fold_restores_files: bool,
    strict: bool,
    single_user: bool,
    host: str,
    port: int,
    location: str | None,
) -> None:
    """Give any agent fold, recall and rewind: point its base URL here."""
    with needs_extra("timeslip serve", "server"):
        from timeslip.proxy.app import Policy, application
        from timeslip.proxy.report import log_as_json
        from timeslip.proxy.upstream import Upstream
        from timeslip.serving import TOKEN_VARIABLE, check_exposure, is_loopback, run

    if record_only and budget is not KEEP:
        raise click.UsageError("--record-only changes no request, so it cannot keep to a --budget")
    if record_only and cut != "full":
        raise click.UsageError("--record-only changes no request, so it makes no --cut")
    if single_user and not is_loopback(host):
        raise click.UsageError("--single-user treats every key as one person's, so --host must be loopback")
    if budget is KEEP:
        budget = Policy.budget
    check_exposure(host, token := os.environ.get(TOKEN_VARIABLE) or None)
    upstream = Upstream(url)
    log_as_json()
    with options.opened_store(location) as forest:
        folder = with_files(Setup(), files.adopt(forest, workspace), fold_restores_files).workspace
        policy = Policy(budget, not no_memory_tools, record_only, folder, fold_restores_files, strict, single_user, cut)
        app = application(forest, upstream, policy, token)

        def announce(address: str) -> None:
            notice(f"Serving {upstream.host} at {address}. An OpenAI client's base URL is {address}/v1")

        run(app, host, port, announce)


@click.command()
@options.address_options(port=8788)
@options.store_option
def ui(host: str, port: int, location: str | None) -> None:
    """Look through a store in your browser: its trees, budgets and archives. It only reads.

    The address that it prints holds an access token: TIMESLIP_TOKEN, or else a new one at each start.
    """
    with needs_extra("timeslip ui", "server"):
        from timeslip.serving import TOKEN_VARIABLE, check_exposure, run
        from timeslip.viewer.app import application

    chosen = os.environ.get(TOKEN_VARIABLE) or None
    check_exposure(host, chosen)
    token = chosen or secrets.token_hex(16)  # every account on the machine can reach loopback

    def announce(address: str) -> None:
        notice(f"Open {address}/?{urlencode({'token': token})} - Ctrl-C stops it.")

    # The usual store is made if need be, so that the page can show its first conversation as it comes.
    with options.opened_store(location, create=options.is_default(location)) as forest:
        run(application(forest, token), host, port, announce)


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
    from timeslip.transcripts.importing import Follower

    if path is None:
        with options.existing_store(location) as forest:
            return server(forest, lambda: None, tenants=tenants).run()
    if location is None:
        location = ":memory:"
    stop = threading.Event()
    with options.opened_store(location) as forest:
        follower = Follower(forest, path.expanduser(), lambda problem: notice(f"warning: {problem}"))
        threading.Thread(target=follower.run, args=[stop], daemon=True).start()
        try:
            return server(forest, follower.catch_up, tenants=tenants).run()
        finally:
            stop.set()
