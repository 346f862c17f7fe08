"""`timeslip import` and `export`: conversations in from other tools, and out again."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timeslip.cli import options
from timeslip.cli.display import print_json, short
from timeslip.cli.terminal import console, notice, safe, say
from timeslip.core.message import Format
from timeslip.core.text import counted, one_line
from timeslip.errors import InvalidInput
from timeslip.formats import PROTOCOLS
from timeslip.timeline.forest import Forest
from timeslip.transcripts import exporting, tree
from timeslip.transcripts.importing import Imported, files_under, import_found

if TYPE_CHECKING:
    from rich.progress import Progress

_NAME_WIDTH = 40


@click.command("import")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.store_option
@options.json_option
def import_(paths: tuple[Path, ...], location: str | None, as_json: bool) -> None:
    """Import transcripts, or all those under a folder. Importing again adds only what is new.

    Reads Claude Code and Codex logs, OpenAI and Anthropic message lists and request bodies, SWE-agent trajectories,
    ChatGPT's zip or its conversations.json, and what `timeslip export --format jsonl` writes.
    """
    results: list[Imported] = []
    errors: list[str] = []
    bar = _progress_bar()
    with options.opened_store(location) as forest, bar if bar.console.is_interactive else nullcontext():
        for path in paths:
            try:
                results += _import(forest, path, bar)
            except InvalidInput as error:
                errors.append(" ".join(str(error).split()))
    conversations = [conversation for result in results for conversation in result.conversations]
    warnings = [warning for result in results for warning in result.warnings]
    added = sum(result.added for result in results)
    if as_json:
        print_json({"conversations": conversations, "added": added, "warnings": warnings, "errors": errors})
    else:
        for c in conversations:
            say((short(c.head), "cyan"), (f"  {counted(c.messages, 'message'):>14}  {c.source:<17}  ", "dim"), c.file)
        for warning in warnings:
            notice(f"warning: {warning}")
        if conversations:
            say(f"{counted(added, 'new message')}.")
    for cause in errors:
        notice(f"timeslip: {cause}")
    if errors:
        sys.exit(1)


def _progress_bar() -> "Progress":
    """It is drawn on standard error, only if that is a terminal, and is wiped at the end."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console(errors=True), transient=True, redirect_stdout=False)
    bar.add_task("")
    return bar


def _import(forest: Forest, path: Path, bar: "Progress") -> list[Imported]:
    results: list[Imported] = []
    [task] = bar.task_ids
    files = files_under(path)
    for file in files:
        bar.update(task, description=safe(one_line(file.name, _NAME_WIDTH)), completed=len(results), total=len(files))
        results.append(import_found(forest, file, path, lambda done: bar.update(task, completed=len(results) + done)))
    if path.is_dir() and not any(result.conversations for result in results):
        raise InvalidInput(f"cannot import {path}: no .json, .jsonl or .traj file under it is a transcript")
    return results


@click.command()
@click.argument("reference", metavar="ID")
@click.option(
    "--format",
    "form",
    type=click.Choice(["messages", "markdown", "jsonl"]),
    default="messages",
    help="Default: messages. jsonl is the whole tree, which `timeslip import` reads back unchanged.",
)
@click.option("--html", is_flag=True, help="Write the viewer, with the whole tree inside, as one page.")
@click.option("--patch", is_flag=True, help="With --html, include the lines in which the branches' files differ.")
@click.option("--as", "target", type=click.Choice(list(PROTOCOLS)), help="Convert the messages for another provider.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Default: print it.")
@options.store_option
def export(
    reference: str, form: str, html: bool, patch: bool, target: Format | None, output: Path | None, location: str | None
) -> None:
    """Write out the whole history of the timeline that ends at ID, in view or archived."""
    if html and (target or form != "messages"):
        raise click.UsageError("--html is a format of its own, so it cannot go with --format or --as")
    if patch and not html:
        raise click.UsageError("--patch puts files' lines into a page, so it needs --html")
    if target and form != "messages":
        raise click.UsageError(f"--as converts messages, so it cannot go with --format {form}")
    with options.existing_store(location) as forest:
        head = forest.find(reference)
        if output and output.exists() and os.path.exists(store := forest.database.identity) and output.samefile(store):
            raise InvalidInput(f"{output} is the store itself: give --output another file")
        # JSON is written in ASCII, so that no stored text can act on a terminal.
        if html:
            from timeslip.viewer import page

            text = page.export(forest, head, with_patch=patch)
        elif form == "jsonl":
            text = "".join(tree.lines(forest, head))
        elif form == "messages":
            text = json.dumps(exporting.messages(forest, head, target), indent=2) + "\n"
        else:
            text = safe("\n\n".join(exporting.markdown(forest, head))) + "\n"
    if output:
        output.write_bytes(text.encode())
    else:
        click.echo(text.encode(), nl=False)
