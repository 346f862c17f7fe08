"""What is in a store, for people: its conversations, one as a tree, a past request, and two branches compared."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from timeslip.archive import whole_store
from timeslip.core import entries, wording
from timeslip.core.entries import SHORT_ID, Entry, RunEnd, Said, Trace
from timeslip.core.message import Format, Json, Media, Opaque, Part, Thinking, flattened
from timeslip.core.text import one_line
from timeslip.core.view import View
from timeslip.database.codec import kind_of
from timeslip.formats import protocol
from timeslip.formats.render import Rendering
from timeslip.policy.clients import what_was_typed
from timeslip.reports.spend import Spend, spent_since
from timeslip.timeline import files
from timeslip.timeline.forest import Forest
from timeslip.workspace.snapshots import FileChange

_SUMMARY = 200
_OPENING = 8  # messages, among which a title is looked for
_BOILERPLATE = ("<", "Caveat: ", "# AGENTS.md")  # with which coding agents open, in the user's name


@dataclass(frozen=True)
class Conversation:
    id: str  # of its root
    head: str  # its newest entry that is no sub-agent's
    names: list[str]
    title: str
    messages: int
    branches: int
    updated: float


def conversations(
    forest: Forest, limit: int | None = None, offset: int = 0, *, among: list[int] | None = None
) -> list[Conversation]:
    """Newest first, or in the order of `among`, without any that is deleted while it is read."""
    found = whole_store.each_conversation(forest, partial(conversation, forest), skip=offset, among=among)
    return list(islice(found, limit and min(limit, sys.maxsize)))


def conversation(forest: Forest, number: int) -> Conversation:
    tree, newest = forest.tree, forest.lead_of(forest.tree.newest(number))
    opening = [tree.message(newest, n) for n in range(1, min(newest.number, _OPENING) + 1)]
    said = [entry.text for entry in opening if entry.speaker == "user"]
    prompts = [one_line(text, _SUMMARY) for text in [*filter(None, map(what_was_typed, said)), *said]]
    title = min(prompts, key=lambda text: text.startswith(_BOILERPLATE), default="")
    root, names, branches = tree.at(number, 0), list(tree.names(number)), len(tree.leaves(number))
    return Conversation(root.id, newest.id, names, title, newest.number, branches, newest.time)


@dataclass(frozen=True)
class Node:
    id: str
    parent: str | None
    kind: str  # a message's role, or the kind of any other entry
    number: int
    text: str
    tokens: int  # in view after it
    names: list[str]
    trace: Trace | None


def outline(forest: Forest, conversation: int) -> list[Node]:
    """Every entry, parents first."""
    names = defaultdict(list)
    for name, id in forest.tree.names(conversation).items():
        names[id].append(name)
    return [
        Node(e.id, e.parent, kind(e), e.number, headline(e), e.tokens, names[e.id], e.trace)
        for e in forest.tree.everything(conversation)
    ]


def kind(entry: Entry) -> str:
    if isinstance(entry.body, Said):
        return entry.speaker
    return kind_of(entry)


def headline(entry: Entry, length: int = _SUMMARY) -> str:
    """A prompt is known by what was typed, and not by what its client put before that."""
    typed = what_was_typed(entry.text) if entry.speaker == "user" else ""
    return one_line(typed or summary(entry), length)


def summary(entry: Entry) -> str:
    match entry.body:
        case entries.Setup(format, budget, model=model) if budget:
            return f"{model or format}, budget {budget:,}"
        case entries.Setup(format, model=model):
            return f"{model or format}, no budget"
        case entries.Fold(note, first, last, saved):
            return f"{wording.numbers(first, last)} ({saved:,} tokens won back): {note}"
        case entries.Cut(0):
            return "older messages moved to the archive"
        case entries.Cut(saved):
            return f"{saved:,} tokens won back"
        case entries.Pin(number):
            return f"message {number}"
        case entries.TableWrite(rows):
            return wording.rows(rows).replace("\n", ", ")
        case entries.Insertion():
            # It may have caused a cut, whose stand-ins it then holds as well.
            return " ".join(
                text for key, text in entry.inserted.items() if key.startswith(("warning", "notice", "waiting"))
            )
        case entries.Decision(allowed=allowed):
            return f"allowed: {', '.join(allowed) or 'no call'}"
        case entries.Rerun(source, step):
            return f"{source[:SHORT_ID]} again, from step {step}"
        case entries.Delegation(reply):
            return f"a sub-agent, called at {reply[:SHORT_ID]}"
        case entries.Aside(reply):
            return reply
        case entries.Snapshot(""):
            return "the files at this prompt"
        case entries.Snapshot(before):
            return f"the files before a restore to {before[:SHORT_ID]}"
        case RunEnd(stop, agent, _, error) if error:
            return f"{agent}: {stop}: {error}"
        case RunEnd(stop, agent):
            return f"{agent}: {stop}"
    return entry.text


def extras(parts: tuple[Part, ...]) -> Iterator[str]:
    """A label for each part that is not in the text."""
    for part in flattened(parts):
        match part:
            case Thinking():
                yield "thinking"
            case Media() | Opaque():
                yield part.kind


def tool_name(tool: Json, format: Format) -> str:
    if spec := protocol(format).messages.read_tool(tool):
        return spec.name
    return str(tool.get("type"))


@dataclass(frozen=True)
class PastRequest:
    id: str
    format: Format
    request: Json
    tokens: int
    budget: int | None
    trace: Trace | None  # None if this is what would be sent next, and not something that was
    exact: bool | None  # whether it matches the digest taken when it was sent
    redacted: bool  # whether text has since been taken out of its timeline, and that digest with it


def view_at(forest: Forest, entry: Entry, *, sent: bool = True) -> tuple[View, Trace | None]:
    """The request that a reply answered, or the last one of a run. Elsewhere, or without `sent`, the next one."""
    traced = entry
    while isinstance(entry.body, RunEnd) and not traced.trace and traced.parent:
        traced = forest.tree.get(traced.parent)
        if isinstance(traced.body, RunEnd):
            return forest.point(entry).view, None
    if sent and traced.trace:
        return forest.seen(traced), traced.trace
    return forest.point(entry).view, None


def request_at(forest: Forest, entry: Entry, *, sent: bool = True) -> PastRequest:
    view, trace = view_at(forest, entry, sent=sent)
    rendering = Rendering(view)
    redacted = trace is not None and trace.digest == entries.REDACTED
    exact = None
    if trace and trace.digest and not redacted:  # an import has no digest
        exact = rendering.digest == trace.digest
    request = rendering.request(only_to_read=True)
    return PastRequest(entry.id, view.setup.format, request, view.tokens, view.setup.budget, trace, exact, redacted)


@dataclass(frozen=True)
class Line:
    id: str
    kind: str
    number: int
    text: str


@dataclass(frozen=True)
class Side:
    id: str
    tokens: int
    entries: list[Line]  # since the fork, as is the next
    spend: Spend


@dataclass(frozen=True)
class Difference:
    fork: str | None  # the last entry in common; None for two conversations
    shared_messages: int
    a: Side
    b: Side
    setup: dict[str, tuple[Any, Any]]
    table: dict[str, tuple[Any, Any]]
    files: list[FileChange] | None  # None unless both have snapshots of one workspace


def compare(forest: Forest, a: Entry, b: Entry) -> Difference:
    fork = forest.tree.fork(a, b)
    first, second = forest.point(a).view, forest.point(b).view
    fork_id, shared_messages, since = None, 0, 0
    if fork:
        fork_id, shared_messages, since = fork.id, fork.number, fork.depth + 1

    def side(head: Entry, tokens: int) -> Side:
        later = forest.tree.walk(head, since=since, kinds=["message", "fold", "rewind", "pin"])
        lines = [Line(e.id, kind(e), e.number, summary(e)) for e in later]
        return Side(head.id, tokens, lines, spent_since(forest, head, since))

    return Difference(
        fork_id,
        shared_messages,
        side(a, first.tokens),
        side(b, second.tokens),
        differing(vars(first.setup), vars(second.setup)),
        differing(first.table, second.table),
        files.changes(forest, a, b),
    )


def differing(a: Json, b: Json) -> dict[str, tuple[Any, Any]]:
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}
