"""`timeslip run`: one command, behind a proxy that lasts as long as it does."""

import io
import logging
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import click

from timeslip.api.timeline import KEEP, Keep
from timeslip.cli import options
from timeslip.cli.erase import where_it_is_kept
from timeslip.cli.terminal import notice
from timeslip.core.entries import CutMode
from timeslip.errors import TimeslipError, needs_extra
from timeslip.timeline.forest import Forest

_USUAL_BUDGET = 80_000
_LEAST_ROOM = 50_000


class _NotFound(click.ClickException):
    exit_code = 127  # as a shell has it


@click.command(context_settings={"allow_interspersed_args": False})
@options.budget_option("80k, or what leaves 50k beside the client's system text and tools")
@options.cut_option("cheap")
@options.store_option
@click.argument("words", metavar="-- COMMAND ...", nargs=-1, required=True)
def run(budget: int | Keep | None, cut: CutMode, location: str | None, words: tuple[str, ...]) -> None:
    """Run Claude Code, Codex, OpenCode or any other client within a budget, and say what it cost.

    The session is kept in the store until you delete it; with `--store :memory:`, only until the client ends.
    Type `timeslip: help` as a prompt to see how to steer it.
    """
    if os.name != "posix":
        raise click.ClickException("timeslip run needs Linux, macOS or WSL: use timeslip serve")
    with needs_extra("timeslip run", "server"):
        from timeslip import serving
        from timeslip.cli import launch
        from timeslip.cli.launch import claude_code, codex, opencode
        from timeslip.cli.launch.plan import Launch, arrange
        from timeslip.proxy.app import Policy
        from timeslip.proxy.private import Private

    if not shutil.which(words[0]):
        raise _NotFound(f"{words[0]} is not a command that can be run")
    if budget is KEEP:
        policy = Policy(_USUAL_BUDGET, single_user=True, cut=cut, least_room=_LEAST_ROOM)
    else:
        policy = Policy(budget, single_user=True, cut=cut)
    known = {"claude": claude_code.arrange, "codex": codex.arrange, "opencode": opencode.arrange}
    arrange = known.get(Path(words[0]).stem, arrange)

    started = time.time()
    with (
        options.opened_store(location) as forest,
        serving.listen("127.0.0.1", 0) as listener,
        tempfile.TemporaryDirectory(prefix="timeslip-") as folder,
    ):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        plan = Launch(list(words), dict(os.environ), address, secrets.token_hex(16), Path(folder))
        arrange(plan)
        proxy = Private(forest, plan.destinations, policy, plan.secret)
        with _logs_held_back() as logs, serving.in_background(proxy, listener):
            status = launch.run(plan.words, plan.environment())
        with suppress(OSError):  # the terminal may have gone, and the status must still be the client's
            try:
                notice(logs.getvalue() + _receipt(forest, proxy.conversations, started, location))
            except TimeslipError as error:
                notice(f"timeslip: there is no receipt: {error}")
    launch.exit_as(status)


@contextmanager
def _logs_held_back() -> Iterator[io.StringIO]:
    """The screen is the client's until it ends."""
    held = io.StringIO()
    handler = logging.StreamHandler(held)
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    try:
        yield held
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)


def _receipt(forest: Forest, conversations: set[int], started: float, location: str | None) -> str:
    from timeslip.reports.spend import receipt, spent

    roots = [root for number in conversations for root in islice(forest.tree.everything(number), 1)]
    if not roots:
        return "timeslip: no request for a reply came through the proxy."
    heading = "timeslip: this run"
    if any(root.time < started for root in roots):
        heading += ", together with the earlier runs of the conversation that it resumed"
    bill = receipt(spent(forest, [root.conversation for root in roots]))
    kept = where_it_is_kept(forest, location, *(root.id for root in roots))
    return f"{heading}\n{bill}\n{kept}"
