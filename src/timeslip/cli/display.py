"""Results as the commands print them: trees, requests and search hits for people, and any of them as JSON."""

import inspect
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from timeslip.archive.search import Passage
from timeslip.cli.terminal import console, say, styled
from timeslip.core.entries import SHORT_ID
from timeslip.core.text import counted, minute, one_line
from timeslip.formats import protocol
from timeslip.formats.wire import readable
from timeslip.reports.outline import Conversation, Node, PastRequest, extras, tool_name
from timeslip.timeline.files import Restored
from timeslip.workspace.snapshots import FileChange

COLOURS = defaultdict(lambda: "magenta", user="green", assistant="blue", tool="yellow", run="cyan", setup="dim")
_CHANGES = {"added": "green", "modified": "yellow", "deleted": "red"}
_KIND_NAMES = {"eviction": "cut"}
_LISTED = 20
_DETAIL = ("tool", "aside", "reminder", "table")  # drawn only where a branch parts or ends


def short(id: str) -> str:
    return id[:SHORT_ID]


def conversations(found: list[Conversation]) -> None:
    for c in found:
        size = f"{counted(c.messages, 'message'):>14}, {counted(c.branches, 'branch', 'branches'):<11}"
        names = "".join(f"[{name}] " for name in c.names)
        title = one_line(c.title, max(20, console().width - 58 - len(names)))
        say((short(c.head), "cyan"), (f"  {minute(c.updated, local=True)} {size}  ", "dim"), (names, "bold"), title)


def file_changes(changes: list[FileChange]) -> None:
    for one in changes:
        say((f"  {one.change:<9}", _CHANGES[one.change]), _path(one.path))


def restoration(workspace: str, preview: Restored) -> None:
    say(f"In {workspace}, these files will be:" if preview.changes else f"No file in {workspace} has to change.")
    file_changes(preview.changes)
    left = sorted(preview.left_alone.items(), key=lambda item: item[1] == "ignored")
    for path, reason in left[:_LISTED]:
        say((f"  left alone: {_path(path)} ({reason})", "dim"))
    if left[_LISTED:]:
        say((f"  left alone: {len(left) - _LISTED:,} more, which --json lists", "dim"))


def _path(path: str) -> str:
    return path if path.isprintable() else ascii(path)


def tree(nodes: list[Node], here: str) -> None:
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in reversed(nodes):
        if node.kind != "aside" or children[node.id] or node.id == here:  # asking for a note opens no branch
            children[node.parent].insert(0, node)
    for rails, node in _drawn(children, here):
        if node.kind in _DETAIL and len(children[node.id]) == 1 and "├" not in rails[-2:] and node.id != here:
            continue
        marks = "".join(f"  [{name}]" for name in node.names)
        if node.id == here:
            marks += "  ◀ here"
        tokens = ""
        if node.kind in ("run", "fold", "eviction") or not children[node.id]:
            tokens = f"  {node.tokens:,} tokens"
        text = one_line(node.text, max(30, console().width - len(rails + marks + tokens) - 21))
        kind = f" {_KIND_NAMES.get(node.kind, node.kind):<9} ", COLOURS[node.kind]
        say((rails + short(node.id), "dim"), kind, text, (tokens, "dim"), (marks, "bold"))


def _drawn(children: dict[str | None, list[Node]], here: str) -> Iterator[tuple[str, Node]]:
    """The newest child stays on its parent's line, so that many rewinds do not march off to the right."""
    stack = [("", "", root) for root in children[None]]
    while stack:
        rails, below, node = stack.pop()
        yield rails, node
        older, newest = children[node.id][:-1], children[node.id][-1:]
        if node.id == here:  # what follows "here" is not on its timeline
            older, newest = children[node.id], []
        stack += [(below, below, child) for child in newest]
        stack += [(f"{below}├ ", f"{below}│ ", child) for child in reversed(older)]


def request(found: PastRequest) -> None:
    form, body = protocol(found.format).messages, found.request
    if system := body.get("system") or body.get("instructions"):
        _section("system", readable(system) if isinstance(system, list) else system)
    if tools := body.get("tools"):
        _section("tools", ", ".join(tool_name(tool, found.format) for tool in tools))
    for message in map(form.describe, body.get("messages") or body.get("input") or []):
        labels = "".join(f"[{label}] " for label in extras(message.parts))
        _section(message.role, labels + message.text)
    size = f"about {found.tokens:,} tokens"
    if found.budget:
        size += f" of {found.budget:,}"
    if (trace := found.trace) is None:
        say((f"This is what would be sent next: {size}.", "dim"))
        return
    if trace.usage:
        size += f", counted as {trace.usage.input_tokens:,}"
    outcome = f"failed: {trace.error}" if trace.error else "answered"
    say((f"Sent to {trace.model}: {size}. After {trace.seconds:.1f} s it {outcome}.", "dim"))
    if found.redacted:
        say(("Text has since been redacted, so this may differ from what was sent.", "yellow"))
    if found.exact is False:
        say(("This does not match the hash of the request that was sent.", "red"))


def _section(title: str, text: str) -> None:
    console().rule(styled((title, f"bold {COLOURS[title]}")), align="left", style="dim")
    say(text)


def hits(passages: list[Passage]) -> None:
    for passage in passages:
        place = f"{passage.speaker}, message {passage.message}"
        state = "in view" if passage.in_view else "archived"
        if passage.later:
            state += f"; a later match is in message {passage.later}"
        when = minute(passage.time, local=True)
        say((place, COLOURS[passage.speaker]), (f"  {when}  {short(passage.entry_id)}  {state}", "dim"))
        say(passage.text.strip(), "\n")
    if not passages:
        say("Nothing on this timeline matches.")


def print_json(result: object, *, without: tuple[str, ...] = ()) -> None:
    """Its fields and properties, less those whose path ends as one of `without` does, such as ".rejected.place".

    Users' programs rely on the keys: add to a result that is printed, and never rename or remove any of it.
    """
    print(json.dumps(_plain(result, without), indent=2))


def _plain(value: object, without: tuple[str, ...] = (), path: str = "") -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, without, path) for item in value]
    if isinstance(value, dict):
        return {key: _plain(inner, without, f"{path}.{key}") for key, inner in value.items()}
    if not is_dataclass(value):
        return value
    names = [field.name for field in fields(value)]
    names += [name for name, _ in inspect.getmembers(type(value), lambda member: isinstance(member, property))]
    shown = [name for name in names if not f"{path}.{name}".endswith(without)]
    return _plain({name: getattr(value, name) for name in shown}, without, path)
