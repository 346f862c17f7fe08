"""Looking after a store and its workspace. A command that erases or restores shows what will change, and asks."""

import json
import math
import os
import sys
import time
from dataclasses import replace

import click

from timeslip.api.store import Store
from timeslip.archive import scopes
from timeslip.cli import display, options
from timeslip.cli.display import short
from timeslip.cli.terminal import confirm, notice, say
from timeslip.core.entries import Entry
from timeslip.core.text import counted, one_line
from timeslip.errors import InvalidInput
from timeslip.reports import outline
from timeslip.timeline import files
from timeslip.timeline.forest import Forest
from timeslip.timeline.rewinding import save_present
from timeslip.upkeep import checking, copying, erasure, redaction
from timeslip.upkeep.secret import MASK, Secret

_LISTED = 20  # messages


@click.command()
@click.option("--rebuild-index", is_flag=True, help="First build the search index afresh. Writers wait meanwhile.")
@options.store_option
@options.json_option
def check(rebuild_index: bool, location: str | None, as_json: bool) -> None:
    """Verify a store: its trees, views, past requests, index and snapshots. Exits with 1 if anything is wrong."""
    with options.existing_store(location) as forest:
        if rebuild_index:
            copying.rebuild_index(forest.database)
        found = checking.check(forest)
    if as_json:
        display.print_json(found)
    else:
        for problem in found.problems:
            say((problem, "red"))
        for workspace in found.elsewhere:
            say(f"Not checked: the snapshots of {workspace}, since neither they nor that folder are on this machine.")
        size = f"{counted(found.conversations, 'conversation')}, {counted(found.entries, 'entry', 'entries')}"
        size += f" and {counted(found.requests, 'request')}"
        if found.redacted:
            size += f" ({found.redacted:,} more redacted)"
        say(f"Checked {size}: {_verdict(found.problems)}.")
    if found.problems:
        sys.exit(1)


def _verdict(problems: list[str]) -> str:
    if not problems:
        return "all is well"
    if problems == [checking.WIPE_OWED]:
        return "the store is sound, but a wipe is owed"
    return "the store is damaged"


@click.command()
@click.argument("source", type=options.PATH)
@click.argument("target", type=options.PATH)
def copy(source: str, target: str) -> None:
    """Copy a whole store, ids intact, into a new one. Either may be a path or a postgresql:// URL.

    SOURCE may be in use: the copy is of one moment, which makes it a safe backup.
    """
    with options.opened_store(source, create=False) as old, options.opened_store(target) as new:
        entries = copying.copy(old, new)
        say(f"Copied {counted(entries, 'entry', 'entries')} to {new.database.location}.")


@click.command()
@click.argument("reference", metavar="ID")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.PATH)
@options.dry_run_option
@options.yes_option
@options.store_option
@options.json_option
def restore(
    reference: str, paths: tuple[str, ...], dry_run: bool, yes: bool, location: str | None, as_json: bool
) -> None:
    """Put the workspace's files back as they were at ID, or only those under PATH. The present is saved first.

    PATH is relative to the current folder if that is in the workspace, and otherwise to the workspace.
    """
    if as_json and not (yes or dry_run):
        raise click.UsageError("--json cannot ask, so it needs --yes or --dry-run")
    with options.existing_store(location) as forest:
        to = forest.find(reference)
        workspace = files.workspace_in(to) or forest.point(to).view.setup.workspace or ""
        if f"{os.getcwd()}/".startswith(f"{workspace}/"):
            paths = tuple(map(os.path.abspath, paths))
        plan = files.Restore(forest, to, list(paths), keep=not dry_run)
        result = plan.preview
        if not as_json:
            display.restoration(workspace, result)
        if not dry_run:
            confirm("Restore these files?", yes or not result.changes)
            result = plan.apply(save_present(forest, plan))
    if as_json:
        display.print_json(result)
    elif result.undo:
        say(f"Restored. To undo: {options.again('restore', short(result.undo))}")
    elif dry_run:
        notice(("Nothing was changed.", "dim"))


@click.command("name")
@click.argument("reference", metavar="ID")
@click.argument("name")
@click.option("--move", is_flag=True, help="Take the name from another head that has it. That branch stays.")
@options.store_option
def name_(reference: str, name: str, move: bool, location: str | None) -> None:
    """Give NAME to the branch that ends at ID."""
    with options.existing_store(location) as forest:
        entry = forest.find(reference)
        Store(forest).name(entry.id, name, move=move)
    say(f"{short(entry.id)} is now named {name}.")


@click.command()
@click.argument("references", metavar="ID...", nargs=-1, required=True)
@click.option("--branch", is_flag=True, help="Delete only the branch that ends at ID, and keep what others share.")
@options.dry_run_option
@options.yes_option
@options.store_option
def delete(references: tuple[str, ...], branch: bool, dry_run: bool, yes: bool, location: str | None) -> None:
    """Delete the conversation that holds ID for good, with every branch and snapshot. The workspace is not touched."""
    if branch and len(references) > 1:
        raise click.UsageError("--branch takes one ID, since what a branch shares depends on which others are left")
    with options.existing_store(location) as forest:
        if branch:
            _delete_branch(forest, forest.find(references[0]), dry_run, yes)
        else:
            numbers = [erasure.conversation_to_delete(forest, forest.find(one)) for one in references]
            _delete(forest, list(dict.fromkeys(numbers)), dry_run, yes)


@click.command()
@click.option(
    "--older-than", "age", required=True, metavar="AGE", callback=options.seconds, help="Such as 12h, 30d, 8w or 1y."
)
@options.dry_run_option
@options.yes_option
@options.store_option
def prune(age: float, dry_run: bool, yes: bool, location: str | None) -> None:
    """Delete for good every conversation that has been neither written to nor imported for AGE."""
    with options.existing_store(location) as forest:
        before = time.time() - age
        _delete(forest, erasure.idle(forest, before), dry_run, yes, before)


@click.command()
@click.argument("text", required=False)
@options.dry_run_option
@options.yes_option
@options.store_option
def redact(text: str | None, dry_run: bool, yes: bool, location: str | None) -> None:
    """Take a leaked secret out of every conversation, for good.

    Leave TEXT off to keep it out of your shell's history: it is then asked for, or read from standard input.
    """
    secret = Secret(_read_secret() if text is None else text)
    with options.existing_store(location) as forest:
        found = redaction.redact(forest, secret, dry_run=True)
        newest = forest.tree.many(found.conversations).values()
        holders = outline.conversations(forest, among=sorted(entry.conversation for entry in newest))
        # A title may hold a piece of the secret.
        display.conversations([replace(one, title="", names=secret.masked(one.names)) for one in holders])
        say(f"Entries that hold it: {found.entries:,}, in {counted(len(found.conversations), 'conversation')}.")
        if not dry_run:
            confirm(f"Replace it with {MASK}? This cannot be undone.", yes or not found.conversations)
            found = redaction.redact(forest, secret)
            say("Redacted." if found.conversations else "There was nothing to redact.")
    say(("Out of reach:", "bold"), *(f"\n- {place}" for place in found.out_of_reach))


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("The secret", hide_input=True, err=True))
    data = sys.stdin.buffer.read()
    try:
        # The function suits any text: it tells UTF-8, -16 and -32 apart, with or without a byte order mark.
        return data.decode(json.detect_encoding(data)).rstrip("\r\n")
    except UnicodeDecodeError:
        raise InvalidInput("standard input is not text in UTF-8 or UTF-16, so nothing was redacted") from None


def _delete(forest: Forest, numbers: list[int], dry_run: bool, yes: bool, before: float = math.inf) -> None:
    display.conversations(outline.conversations(forest, among=numbers))
    if not numbers:
        return say("No conversation is that old.")
    _name_those_that_recalled(forest, numbers)
    many = counted(len(numbers), "conversation")
    if dry_run:
        return say(f"That is {many}. Nothing was deleted.")
    confirm(f"Delete {many}, with every branch and snapshot? This cannot be undone.", yes)
    if spared := len(numbers) - erasure.delete(forest, numbers, before=before):
        return say(f"Deleted {many}, less {spared:,} written to or deleted meanwhile.")
    return say(f"Deleted {many}.")


def _name_those_that_recalled(forest: Forest, numbers: list[int]) -> None:
    if others := scopes.recalled_from(forest, numbers):
        say("These recalled or went on from there, and keep what they took until they are deleted too:")
        display.conversations(outline.conversations(forest, among=others))


def _delete_branch(forest: Forest, end: Entry, dry_run: bool, yes: bool) -> None:
    loss = erasure.plan_branch(forest, end)
    messages = loss.messages
    for entry in messages[:_LISTED]:
        speaker = f" {entry.speaker:<9} ", display.COLOURS[entry.speaker]
        say((short(entry.id), "dim"), speaker, one_line(entry.text, 60))
    if len(messages) > _LISTED:
        say((f"and {len(messages) - _LISTED:,} more", "dim"))
    entries, snapshots = counted(len(loss.entries), "entry", "entries"), counted(len(loss.snapshots), "snapshot")
    say(f"This branch alone has {entries}, with {counted(len(messages), 'message')} and {snapshots}.")
    _name_those_that_recalled(forest, [end.conversation])
    if loss.names:
        say(f"These names go with it: {', '.join(loss.names)}.")
    if loss.decisions:
        say("It decided a pause that another branch shares, which stays decided.")
    if dry_run:
        return say("Nothing was deleted.")
    confirm("Delete this branch? This cannot be undone.", yes)
    erasure.delete_branch(forest, end, agreed=loss)
    return say("Deleted the branch.")


def where_it_is_kept(forest: Forest, *ids: str) -> str:
    """The last words of a command that has stored these conversations."""
    if forest.database.location == ":memory:":
        return "timeslip kept nothing of this session."
    erase = options.again("delete", *map(short, ids))
    return (
        f"The whole session, with any files and secrets that it read, is kept in {forest.database.location}\n"
        f"To erase it: {erase}"
    )
