"""`timeslip log`, `show`, `diff`, `recall`, `search` and `status`: looking into a store, with no model."""

import json
import os
import select
import sys
import time
from contextlib import suppress
from textwrap import indent
from typing import Any

import click

from timeslip.api.store import Store
from timeslip.archive import scopes, whole_store
from timeslip.cli import display, options
from timeslip.cli.display import COLOURS, short
from timeslip.cli.terminal import say
from timeslip.core.entries import Entry
from timeslip.core.text import counted, minute, one_line
from timeslip.errors import NotFound
from timeslip.formats.wire import dumps
from timeslip.reports import outline, spend
from timeslip.reports.status import Status, described, in_one_line, status_of
from timeslip.timeline import files
from timeslip.timeline.head import Head

_INPUT_WAIT = 0.05  # seconds
_NO_STATUS = "timeslip: no conversations yet"


@click.command()
@click.argument("reference", metavar="[ID]", required=False)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List only the N newest conversations.")
@options.store_option
@options.json_option
def log(reference: str | None, limit: int | None, location: str | None, as_json: bool) -> None:
    """List the conversations, or draw the one that holds ID as a tree.

    ID, here and in every command, is a name, or at least the first 8 characters of an id.
    """
    with options.existing_store(location) as forest:
        if reference is None:
            found = outline.conversations(forest, limit)
            if as_json:
                return display.print_json({"conversations": found})
            if not found:
                return say("No conversations yet. Try: timeslip chat")
            return display.conversations(found)
        entry = forest.find(reference)
        nodes = outline.outline(forest, entry.conversation)
    if as_json:
        return display.print_json({"entries": nodes})
    return display.tree(nodes, entry.id)


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--next", "upcoming", is_flag=True, help="Show what would be sent next from ID, even if it is a reply.")
@options.store_option
@options.json_option
def show(reference: str, upcoming: bool, location: str | None, as_json: bool) -> None:
    """Print the exact request at ID.

    For a reply or a run, that is what the model saw when it answered. For any other entry, what it would see next.
    """
    with options.existing_store(location) as forest:
        found = outline.request_at(forest, forest.find(reference), sent=not upcoming)
    if as_json:
        display.print_json(found)
    else:
        display.request(found)


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--patch", is_flag=True, help="Show the lines that differ in each file.")
@options.store_option
@options.json_option
def diff(a: str, b: str, patch: bool, location: str | None, as_json: bool) -> None:
    """Show where the branches that end at A and B part, and how they and their files differ, and what each spent."""
    with options.existing_store(location) as forest:
        first, second = forest.find(a), forest.find(b)
        difference = outline.compare(forest, first, second)
        lines = files.patch(forest, first, second) if patch else ""
    if as_json:
        display.print_json(vars(difference) | {"patch": lines} if patch else difference)
        return
    if difference.fork:
        shared = counted(difference.shared_messages, "message")
        say(f"They part at {short(difference.fork)}, with {shared} in common.")
    else:
        say("They are different conversations.")
    for sign, colour, side in (("-", "red", difference.a), ("+", "green", difference.b)):
        say((f"\n{sign * 3} {short(side.id)}", f"bold {colour}"), (f"  {side.tokens:,} tokens in view", "dim"))
        say((indent(spend.receipt(side.spend), f"{sign * 3} "), "dim"))
        for line in side.entries:
            say((f"{sign} ", colour), (f"{line.kind:<9} ", COLOURS[line.kind]), one_line(line.text, 400))
    for part, changes in (("setup", difference.setup), ("table", difference.table)):
        for key, (old, new) in changes.items():
            say((f"\n{part} {key}", "bold"))
            say((f"- {one_line(dumps(old), 400)}\n", "red"), (f"+ {one_line(dumps(new), 400)}", "green"))
    if difference.files:
        say(("\nfiles", "bold"))
        display.file_changes(difference.files)
    elif difference.files is not None:
        say(("\nfiles", "bold"), ": the same")
    for text in lines.split("\n")[:-1]:
        say((text, {"+": "green", "-": "red", "@": "cyan"}.get(text[:1], "none")))


@click.command()
@click.argument("reference", metavar="ID")
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1), default=10, metavar="N", help="The most passages. Default: 10.")
@click.option("--before", type=click.IntRange(0), metavar="N", help="Only before message N.")
@click.option("--after", type=click.IntRange(0), metavar="N", help="Only after message N.")
@options.store_option
@options.json_option
def recall(reference: str, query: tuple[str, ...], location: str | None, as_json: bool, **bounds: Any) -> None:
    """Search the timeline that ends at ID, in view or archived."""
    with options.existing_store(location) as forest:
        timeline = Store(forest).at(forest.find(reference).id)
        passages = timeline.recall(" ".join(query), **bounds)
    if as_json:
        display.print_json({"passages": passages})
    else:
        display.hits(passages)


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--all", "all_projects", is_flag=True, help="Search the whole store.")
@click.option("--since", "age", metavar="AGE", callback=options.seconds, help="Such as 12h, 7d, 8w or 1y.")
@click.option("--limit", type=click.IntRange(1), default=10, metavar="N", help="The most passages. Default: 10.")
@options.store_option
@options.json_option
def search(
    query: tuple[str, ...], all_projects: bool, age: float | None, limit: int, location: str | None, as_json: bool
) -> None:
    """Search this project's sessions, best first. A project is the git work tree, or else the folder."""
    since = 0 if age is None else time.time() - age
    with options.existing_store(location) as forest:
        among = None if all_projects else scopes.conversations_in(forest, scopes.project_of("."))
        hits = whole_store.search(forest, " ".join(query), min(limit, sys.maxsize), among, since)
    if as_json:
        display.print_json({"hits": hits}, without=(".in_view",))
        return
    for hit in hits:
        found = hit.passage
        place = f"  {minute(found.time, local=True)}  message {found.message}, "
        say((short(hit.head), "cyan"), (place, "dim"), (found.speaker, COLOURS[found.speaker]))
        say(found.text.strip(), "\n")
    if not hits:
        say("Nothing matches." if among is None else "Nothing in this project matches. --all searches the whole store.")


@click.command()
@click.argument("reference", metavar="[ID]", required=False)
@click.option("--line", is_flag=True, help="Print one line, for a status bar.")
@options.store_option
@options.json_option
def status(reference: str | None, line: bool, location: str | None, as_json: bool) -> None:
    """Show the budget, what fills it, the pins and the saving, for this project's latest session or at ID."""
    if line and as_json:
        raise click.UsageError("--line and --json are two forms of the answer: choose one")
    with options.existing_store(location) as forest:

        def at(entry: Entry) -> Status:
            return status_of(Head(forest, forest.point(entry if reference else forest.lead_of(entry))))

        found = None
        if reference is not None:
            found = at(forest.find(reference))
        elif line and (session := _session_of_a_status_bar()):
            with suppress(NotFound):  # it has sent no request yet
                found = at(forest.find(session))
        else:  # the latest conversation that is not deleted while it is read
            among = scopes.conversations_in(forest, scopes.project_of(".")) or None
            each = whole_store.each_conversation(forest, lambda number: at(forest.tree.newest(number)), among=among)
            found = next(each, None)
    if as_json:
        display.print_json(found)
    elif line:  # a status bar asks often, and rich is slow to import
        click.echo(in_one_line(found) if found else _NO_STATUS)
    else:
        say(described(found) if found else _NO_STATUS)


def _session_of_a_status_bar() -> str | None:
    """Claude Code tells its status line the session, in JSON on standard input. Any other input says nothing."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if not os.isatty(0) and select.select([0], [], [], _INPUT_WAIT)[0]:
            return str(json.loads(os.read(0, 2**16))["session_id"])
    return None
