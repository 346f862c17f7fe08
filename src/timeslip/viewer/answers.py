"""A conversation's shape, rows and texts, as JSON. Each answer is about a screenful, however long the conversation."""

import math
from collections import defaultdict
from dataclasses import asdict
from itertools import islice
from typing import NamedTuple

from timeslip.core.entries import Entry, Said
from timeslip.core.message import Json
from timeslip.reports import outline
from timeslip.timeline.forest import Branch, Forest

PAGE = 50
_PREVIEW = 3_000  # characters of a text


def pulse(forest: Forest, entry: Entry) -> str:
    """Changes whenever `shape` would."""
    size = sum(branch.size for branch in forest.tree.branches(entry.conversation))
    names = forest.tree.names(entry.conversation)
    return " ".join([forest.tree.revision().hex(), str(size), *names.values()])


def shape(forest: Forest, entry: Entry, trunk: int | None = None) -> Json:
    """The conversation that holds an entry: its branches, and how they lie in rows around the segment `trunk`."""
    # These two are read first, so that a change made meanwhile is noticed at the next pulse.
    before = pulse(forest, entry)
    revision = forest.tree.revision().hex()
    branches = forest.tree.branches(entry.conversation)
    about = outline.conversation(forest, entry.conversation)
    return asdict(about) | {
        "branches": [asdict(branch) for branch in branches],
        "runs": row_runs(branches, trunk),
        "pulse": before,
        "revision": revision,
        "named": forest.tree.names(entry.conversation),
    }


def openings(body: object) -> list[tuple[str, str]]:
    """How each call begins, by which the page tells it from words that look like one."""
    calls = body.message.calls if isinstance(body, Said) else ()
    return [(call.name, call.arguments[:40]) for call in calls]


def row(entry: Entry) -> Json:
    place = {name: getattr(entry, name) for name in ("id", "parent", "segment", "depth", "number", "time", "tokens")}
    place |= {"failed": bool(entry.trace and entry.trace.error), "calls": openings(entry.body)}
    return place | {"kind": outline.kind(entry), "summary": outline.headline(entry, 160)}


def rows(forest: Forest, segment: int, depth: int) -> list[Json]:
    """A page of one segment."""
    return [row(entry) for entry in forest.tree.page(segment, depth, PAGE)]


def preview(text: str, entry_id: str | None) -> Json:
    """`rest` is the entry to ask for the whole text, if this is not all of it. A text that is in none goes whole."""
    if entry_id and len(text) > _PREVIEW:
        return {"text": text[:_PREVIEW], "length": len(text), "rest": entry_id}
    return {"text": text, "length": len(text), "rest": None}


def message(entry: Entry) -> Json:
    marks = list(outline.extras(entry.body.message.parts)) if isinstance(entry.body, Said) else []
    about: Json = {"id": entry.id, "number": entry.number, "kind": entry.speaker, "marks": marks}
    return about | preview(entry.text, entry.id) | {"calls": openings(entry.body)}


def messages(forest: Forest, head: Entry, first: int, last: int) -> list[Json]:
    entries = forest.tree.walk(head, since=forest.tree.message(head, first).depth, kinds=["message"])
    return [message(entry) for entry in islice(entries, max(0, min(PAGE, last - first + 1)))]


class RowRun(NamedTuple):
    """Entries of one segment, in rows one after another. Worked out from the branches, with no entry read."""

    segment: int
    depth: int  # of the first
    size: int
    lane: int
    opens: bool  # it leaves the lane before
    closes: bool  # it ends at a leaf


def row_runs(branches: list[Branch], trunk: int | None = None) -> list[RowRun]:
    """At each fork the way to the newest entry keeps its lane, so that many rewinds do not march off to the right.

    The end of the segment `trunk` counts as the newest, so that an open page keeps its order whoever writes.
    """
    by_segment = {branch.segment: branch for branch in branches}
    forks: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for branch in branches:
        if branch.fork:
            segment, depth = branch.fork
            forks[segment][depth].append(branch.segment)

    # For each stretch between forks, by where it begins: where it ends, and the newest time in all that follows.
    stretches: dict[tuple[int, int], tuple[int, float]] = {}
    for branch in reversed(branches):  # a segment is younger than the one it forks from
        end, newest = branch.last, branch.time
        if branch.segment == trunk:
            newest = math.inf
        for depth in sorted(forks[branch.segment], reverse=True):
            stretches[branch.segment, depth + 1] = end, newest
            end = depth
            for child in forks[branch.segment][depth]:
                newest = max(newest, stretches[child, depth + 1][1])
        stretches[branch.segment, branch.last + 1 - branch.size] = end, newest

    found, stack = [], [(branches[0].segment, 0, 0, False)]
    while stack:
        segment, depth, lane, opens = stack.pop()
        end = stretches[segment, depth][0]
        ways = forks[segment][end]
        if end < by_segment[segment].last:  # or else the segment's own way on was deleted, if it ever had one
            ways = [segment, *ways]
        found.append(RowRun(segment, depth, end - depth + 1, lane, opens, not ways))
        if ways:
            *older, last = sorted(ways, key=lambda way: stretches[way, end + 1][1])
            stack += [(last, end + 1, lane, False), *((way, end + 1, lane + 1, True) for way in reversed(older))]
    return found
