"""`timeslip serve`, `ui`, `mcp` and `run`: the commands that start a server."""

import io
import logging
import os
import secrets
import shlex
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import click

from timeslip.api.timeline import KEEP, Keep
from timeslip.archive.scopes import conversations_in, live_head, project_of
from timeslip.cli import options
from timeslip.cli.terminal import notice
from timeslip.cli.upkeep import where_it_is_kept
from timeslip.core.entries import CutMode, Entry, Setup, new_id
from timeslip.errors import NotFound, TimeslipError
from timeslip.reports.spend import receipt, spent
from timeslip.timeline import files
from timeslip.timeline.forest import Forest
from timeslip.turn.specs import with_files

if TYPE_CHECKING:
    from timeslip.proxy.app import Policy


@click.command()
@click.option("--upstream", "url", required=True, metavar="URL", help="The provider, with or without its /v1.")
@options.budget_option("32k")
@options.cut_option()
@click.option("--record-only", is_flag=True, help="Store every turn, and change no request.")
@click.option("--no-memory-tools", is_flag=True, help="Keep to the budget, but offer no tools: for models without any.")
@options.workspace_option
@click.option("--fold-restores-files", "fold_restores", is_flag=True, help="Let the model's fold put the files back.")
@click.option("--strict", is_flag=True, help="Never send a client's own request in place of ours.")
@click.option("--single-user", is_flag=True, help="Keep a conversation though its key changes. On loopback only.")
@options.address_options(port=8787)
@options.store_option
def serve(url: str, workspace: str | None, host: str, port: int, location: str | None, **chosen: Any) -> None:
    """Give any agent fold, recall and rewind: point its base URL here."""
    from timeslip import serving
    from timeslip.proxy.app import Policy, application
    from timeslip.proxy.report import log_as_json
    from timeslip.proxy.upstream import Upstream

    if chosen["budget"] is KEEP:
        del chosen["budget"]
    policy = Policy(memory_tools=not chosen.pop("no_memory_tools"), **chosen)
    if policy.record_only and "budget" in chosen:
        raise click.UsageError("--record-only changes no request, so it cannot keep to a --budget")
    if policy.record_only and policy.cut != "full":
        raise click.UsageError("--record-only changes no request, so it makes no --cut")
    if policy.single_user and not serving.is_loopback(host):
        raise click.UsageError("--single-user treats every key as one person's, so --host must be loopback")
    token = serving.access_token(host)
    upstream = Upstream(url)
    log_as_json()
    with options.opened_store(location) as forest:
        folder = with_files(Setup(), files.adopt(forest, workspace), policy.fold_restores).workspace
        app = application(forest, upstream, replace(policy, workspace=folder), token)
        greeting = "Serving {upstream} at {address}. An OpenAI client's base URL is {address}/v1"
        serving.run(app, host, port, lambda at: notice(greeting.format(upstream=upstream.host, address=at)))


@click.command()
@options.address_options(port=8788)
@options.store_option
def ui(host: str, port: int, location: str | None) -> None:
    """Look through a store in your browser: its trees, budgets and archives. It only reads.

    The address that it prints holds an access token: TIMESLIP_TOKEN, or else a new one at each start.
    """
    from timeslip import serving
    from timeslip.viewer.app import application

    token = serving.access_token(host) or secrets.token_hex(16)  # every account on the machine can reach loopback
    query = urlencode({"token": token})
    # The usual store is made if need be, so that the page can show its first conversation as it comes.
    with options.opened_store(location, create=location is None) as forest:
        serving.run(application(forest, token), host, port, lambda at: notice(f"Open {at}/?{query} - Ctrl-C stops it."))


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
    stop = threading.Event()
    with options.opened_store(location if options.given("location") else ":memory:") as forest:
        follower = Follower(forest, path.expanduser(), lambda problem: notice(f"warning: {problem}"))
        threading.Thread(target=follower.run, args=[stop], daemon=True).start()
        try:
            return server(forest, follower.catch_up, tenants=tenants).run()
        finally:
            stop.set()


@click.command(context_settings={"allow_interspersed_args": False})
@options.budget_option("what costs least for the client and its model, usually 100k to 140k")
@options.cut_option(options.RUN_CUT)
@click.option("--from", "source", metavar="ID", help="Take over from that session, or from this project's `last`.")
@click.option("--remember", is_flag=True, help="Let the model's recall reach this project's other sessions.")
@click.option("--no-workspace", is_flag=True, help="Do not save a git work tree's files at each prompt.")
@options.store_option
@click.argument("words", metavar="-- COMMAND ...", nargs=-1, required=True)
def run(
    budget: int | Keep | None,
    cut: CutMode,
    source: str | None,
    remember: bool,
    no_workspace: bool,
    location: str | None,
    words: tuple[str, ...],
) -> None:
    """Run Claude Code, Codex, OpenCode or any other client within a budget, and say what it cost.

    The session is kept in the store until you delete it; with `--store :memory:`, only until the client ends.
    Type `timeslip: help` as a prompt to see how to steer it.
    """
    if os.name != "posix":
        raise click.ClickException("timeslip run needs Linux, macOS or WSL: use timeslip serve")
    from timeslip import serving
    from timeslip.cli import launch
    from timeslip.cli.launch import claude_code, codex, opencode
    from timeslip.cli.launch.plan import Launch, arrange_any_command
    from timeslip.mirror.going_on import HandOver
    from timeslip.proxy.private import Private

    if not shutil.which(words[0]):
        notice(f"timeslip: {words[0]} is not a command that can be run")
        launch.exit_as(127)  # as a shell has it
    known = {"claude": claude_code.arrange, "codex": codex.arrange, "opencode": opencode.arrange}
    arrange = known.get(Path(words[0]).stem, arrange_any_command)

    started = time.time()
    with (
        options.opened_store(location) as forest,
        serving.listen("127.0.0.1", 0) as listener,
        tempfile.TemporaryDirectory(prefix="timeslip-") as folder,
    ):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        plan = Launch(list(words), dict(os.environ), address, secrets.token_hex(16), Path(folder))
        arrange(plan)
        policy = replace(run_policy(budget, cut), work_tree=None if no_workspace else files.work_tree())
        hand_over = None if source is None else HandOver(_left_off(forest, source).id, new_id())
        policy = replace(policy, project=project_of("."), remembers=remember, hand_over=hand_over)
        proxy = Private(forest, plan.destinations, policy, plan.secret)
        logs = io.StringIO()  # the screen is the client's until it ends
        logging.root.addHandler(logging.StreamHandler(logs))
        logging.captureWarnings(True)
        with serving.in_background(plan.adapted(proxy), listener):
            status = launch.run(plan.words, plan.environment())
        with suppress(OSError):  # the terminal may have gone, and the status must still be the client's
            try:
                summary = _receipt(forest, proxy.conversations, started)
                notice(logs.getvalue() + summary + proxy.report.lapses())
                if hand_over and not forest.tree.many([hand_over.root]):
                    notice("timeslip: nothing was handed over, since only a new session can take over.")
            except TimeslipError as error:
                notice(f"timeslip: there is no receipt: {error}{proxy.report.lapses()}")
            if plan.resume and proxy.conversations:  # the client's own hint leaves us out
                ours = options.again("run", *options.given("budget", "cut", "remember", "no_workspace"))
                notice(f"To go on within the budget: {ours} -- {shlex.join([words[0], *plan.resume])}")
    launch.exit_as(status)


def _left_off(forest: Forest, reference: str) -> Entry:
    if reference != "last":
        return live_head(forest, forest.find(reference).conversation)
    for conversation in conversations_in(forest, project_of(".")):
        if (end := live_head(forest, conversation)).number:
            return end
    raise NotFound(f"this project has no session in {forest.database.location}: give --from an id from `timeslip log`")


def run_policy(budget: int | Keep | None = KEEP, cut: CutMode = options.RUN_CUT) -> "Policy":
    """What `run` does with these options, and so what the benchmark of long sessions measures."""
    from timeslip.proxy.app import Policy

    if budget is KEEP:
        return Policy(single_user=True, cut=cut, chooses_budget=True)
    return Policy(budget, single_user=True, cut=cut)


def _receipt(forest: Forest, conversations: set[int], started: float) -> str:
    roots = [root for number in conversations for root in islice(forest.tree.everything(number), 1)]
    if not roots:
        return "timeslip: no request for a reply came through the proxy and was recorded."
    heading = "timeslip: this run"
    if any(root.time < started for root in roots):
        heading += ", together with the earlier runs of the conversation that it resumed"
    bill = receipt(spent(forest, [root.conversation for root in roots]))
    kept = where_it_is_kept(forest, *(root.id for root in roots))
    if forest.database.location != ":memory:":
        for folder in files.roots_by_workspace(forest, conversations):
            kept = f"Copies of {folder} are in {files.snapshots_of(forest, folder).repository.path}\n{kept}"
    return f"{heading}\n{bill}\n{kept}"
