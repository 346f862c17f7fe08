"""What every reader makes of its source: a tree of steps that no store has seen yet."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from timeslip.archive.scopes import project_of
from timeslip.core.entries import Setup
from timeslip.core.message import Json, Usage


@dataclass(frozen=True)
class Compaction:
    """The client sent `summary` in place of everything so far, except the prompts whose text is in `kept`."""

    summary: str
    kept: frozenset[str] = frozenset()


@dataclass(eq=False)
class LoggedStep:
    parent: "LoggedStep | None" = field(repr=False)
    content: Json | Compaction
    where: str
    time: float = 0
    key: str = ""  # the source's own id, which keeps apart two branches that say the same
    model: str = ""
    usage: Usage | None = None
    recovered: bool = False  # it is no link in the source's own chain, so an earlier import may have gone past it


@dataclass
class Transcript:
    key: str  # what tells this conversation from any other, and stays the same as its file grows
    setup: Setup
    steps: list[LoggedStep] = field(default_factory=list)  # parents first
    live: LoggedStep | None = None

    def add(self, step: LoggedStep) -> LoggedStep:
        self.steps.append(step)
        self.live = step
        return step


def project_named(folder: str) -> str | None:
    """None unless it is a whole path: any other would be taken from wherever the import is run."""
    return project_of(folder) if os.path.isabs(folder) and folder.isprintable() else None


def is_reply(message: Json) -> bool:
    """Responses gives no role to reasoning, calls or their outputs."""
    return message.get("role", "assistant") == "assistant" and not str(message.get("type")).endswith("_output")


def parents_first(parents: Mapping[str, str]) -> Iterator[str]:
    """Each id once, in the given order, but after its parent. A loop is cut where it closes."""
    seen: set[str] = set()
    for id in parents:
        chain = []
        while id in parents and id not in seen:
            seen.add(id)
            chain.append(id)
            id = parents[id]
        yield from reversed(chain)


def gap(where: str, parent: str, *, joined: bool) -> str:
    missing = f"{where}: a gap: its parent {parent:.60} is missing"
    if joined:
        return f"{missing}, so it now follows the record before it"
    return f"{missing}, so the conversation starts here"
