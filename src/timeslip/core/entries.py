"""The nodes of a conversation's tree."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from timeslip.core import wording
from timeslip.core.message import Format, Json, Message, Usage, joined_text
from timeslip.core.tokens import Meter
from timeslip.errors import InvalidInput


class CallKey(NamedTuple):
    """Call ids repeat in real transcripts, so a call is known by its message's number and its place in that message."""

    message: int
    place: int


SHORT_ID = 8  # characters: as much of an id as we print, and the least that stands for one
REDACTED = "redacted"  # in place of the digest of a request that can no longer be rebuilt as it was


def new_id() -> str:
    return os.urandom(8).hex()


def derived_id(*content: Any) -> str:
    """An id that the same content always gets, as an import needs. Stores hold these, so the hash cannot change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


class Look(NamedTuple):
    """How a message is shown. The default is exactly as stored."""

    clip: int | None = None  # characters kept of each piece of text
    page: tuple[int, int] | None = None  # only these characters of a result
    thinking: bool = True
    signatures: bool = True  # of the thinking, on calls: only another model is not sent them
    hidden_calls: tuple[int, ...] = ()
    spared: tuple[int, ...] = ()  # the places of the parts that `clip` leaves whole
    untagged: tuple[str, ...] = ()  # in past views: tags that are left out, with what a client put in them
    omitted: tuple[int, ...] = ()  # which of its tagged blocks are left out
    block_clip: int | None = None  # characters kept of each of the others
    emptied: tuple[int, ...] = ()  # the places of results whose output has left
    rescued: tuple[int, ...] = ()  # the tagged blocks that those still show


WHOLE = Look()


@dataclass(frozen=True)
class Trace:
    """One request to a model. The request itself is rebuilt from the entry `at`, and checked against `digest`."""

    at: str
    digest: str
    model: str
    seconds: float
    usage: Usage | None = None
    error: str | None = None


@dataclass(frozen=True)
class Said:
    message: Message
    round: int  # the number of the message that opened its round
    answers: tuple[CallKey | None, ...] = ()  # for each result, the call that it answers
    look: Look | None = WHOLE  # None if it went straight to the archive
    pinned: bool = False
    meter: Meter | None = None  # set when the provider reported the size of the request that this answers
    recalled: bool = False  # it adds no text, but asks for or repeats the timeline's own, so it is not indexed
    accepted: bool = False  # it is the result of a fold or a table write that was found in order


# When to cut: once the budget is reached, or also whenever that lowers the bill.
CutMode = Literal["full", "cheap"]
USUAL_CACHE_LIFE = 300


def checked_cut_mode(cut: CutMode) -> CutMode:
    if cut not in ("full", "cheap"):
        raise InvalidInput(f'cut is "full" or "cheap", not {cut!r:.40}')
    return cut


@dataclass(frozen=True)
class Setup:
    format: Format = "chat"
    budget: int | None = 32_000
    system: str | list[Json] | None = None
    tools: list[Json] = field(default_factory=list)
    model: str | None = None
    memory: str | None = None  # the prefix of the model's three tools, or None if it does not have them
    opening: list[Json] = field(default_factory=list)  # system text that a client sends as messages, as it sent them
    workspace: str | None = None  # the real path of a folder to take snapshots of
    fold_restores: bool = False  # whether the model's fold may put its files back
    cut: CutMode = "full"
    cache_life: int = USUAL_CACHE_LIFE  # in seconds, as the requests' other parameters ask
    sets_marks: bool = False  # whether we place the cache marks, and so may choose a shorter life for the messages'
    in_order_of_calls: bool = False  # whether results are sent so, and not in the order in which they were stored
    compacts_at: int | None = None  # the tokens at which its client would, where its requests show that
    scope: str | None = None  # the project or user that the conversation belongs to, from its start and for good
    remembers: bool = False  # whether the model's recall reaches the scope's other conversations
    origin: str | None = None  # on a root: the entry of another conversation that this one began as a copy of

    @property
    def system_text(self) -> str:
        texts = [self.system or "", *(message["content"] for message in self.opening if "content" in message)]
        return "\n".join(filter(None, map(joined_text, texts)))

    @property
    def own_tools(self) -> list[Json]:
        """Without ours."""
        return [tool for tool in self.tools if (tool.get("function") or tool).get("name") not in self.memory_tools]

    @property
    def memory_tools(self) -> tuple[str, ...]:
        if self.memory is None:
            return ()
        return tuple(self.memory + name for name in ("fold", "recall", "update_table"))

    @property
    def offered_prefix(self) -> str | None:
        """None unless the model has our tools now. Calls that it made while it had them stay ours."""
        return self.memory if len(self.own_tools) < len(self.tools) else None

    def our_tool(self, name: str) -> str | None:
        """The name without its prefix, if it is that of one of our three tools."""
        return name.removeprefix(self.memory or "") if name in self.memory_tools else None


@dataclass(frozen=True)
class Fold:
    note: str
    first: int
    last: int
    saved: int = 0  # tokens won back
    in_place: bool = False  # it left the user's words, and did not go back to an earlier view


@dataclass(frozen=True)
class Cut:
    saved: int = 0
    # The cache had expired, carrying had cost more than a cut, or another client took over.
    why: Literal["full", "cold", "carried", "handed"] = "full"


@dataclass(frozen=True)
class Pin:
    number: int
    removed: bool = False  # the pin was taken off, and its message left the view


@dataclass(frozen=True)
class TableWrite:
    rows: dict[str, Any]
    old: dict[str, Any]


@dataclass(frozen=True)
class Rewind:
    """The note that a rewind brought along. A rewind without one only moves a head."""

    note: str
    source: str


@dataclass(frozen=True)
class Insertion:
    """An edit that puts text in view, or that only moves the view to today's rendering."""

    why: Literal["reminder", "notice", "waiting", "pin", "voice", "cache"] = "notice"
    waiting: list[str] = field(default_factory=list)  # the ids of the open round's calls that await a decision
    sub_agents: dict[str, str] = field(default_factory=dict)  # by the id of such a call: its sub-agent's pause


@dataclass(frozen=True)
class Decision:
    """Claims the paused run `pause` for the run that goes on from it, before any of the `allowed` calls is made."""

    pause: str
    run: str
    allowed: list[str]


@dataclass(frozen=True)
class Rerun:
    """Begins a branch that takes the run `source` again from `step`. Until the next prompt, its calls are not made."""

    source: str
    step: int


@dataclass(frozen=True)
class Delegation:
    """Begins a sub-agent's branch, or takes it up again, for a call in its lead's `reply`."""

    reply: str


@dataclass(frozen=True)
class Aside:
    """A request for a note. Its view is the one that was sent, and the timeline goes on from the view before it."""

    reply: str


@dataclass(frozen=True)
class Snapshot:
    """Holds the files as they were just before a restore to the entry `before`, so that it can be undone.

    With no `before`, it holds them as they were at the prompt that it follows.
    """

    before: str
    paths: list[str] = field(default_factory=list)  # that the restore was limited to, as its undoing is
    touched: list[str] = field(default_factory=list)  # the files that it was about to change
    workspace: str | None = None  # under `run`, whose setups name none. Credentials are then left out.


# "calls" closes a run only where a client runs the tools, and each request is a run.
Stop = Literal["answer", "calls", "max_iter", "max_tokens", "max_run_tokens", "paused", "error", "cancelled"]


@dataclass(frozen=True)
class RunEnd:
    """Closes a run, and carries the run's id."""

    stop: Stop
    agent: str
    parent_run: str | None = None
    error: str | None = None


Edit = Setup | Fold | Cut | Pin | TableWrite | Rewind | Insertion | Decision | Rerun | Delegation
Body = Said | Edit | Aside | RunEnd | Snapshot
_Known = TypeVar("_Known", bound=Body)


@dataclass(frozen=True)
class Entry:
    id: str
    parent: str | None
    depth: int
    number: int  # messages on the timeline up to and including this entry
    base: int  # the depth of the latest edit, from whose view this entry's follows
    time: float
    body: Body
    view: Json | None = None  # an edit's resulting view
    inserted: dict[str, str] = field(default_factory=dict)  # text that this edit put in view, by kind
    trace: Trace | None = None
    files: str | None = None  # the id of a snapshot of the workspace, taken as this was written
    tokens: int = 0  # in view after it
    total: int = 0  # the estimate for all the timeline's messages so far, each of them whole
    segment: int = 0  # these two are the store's own numbers, set when it writes the entry
    conversation: int = 0

    def follows(self, parent: "Entry | None") -> bool:
        """Whether its place is that of a child of `parent` or, with none, of a root."""
        id, depth, number, base = None, 0, 0, 0
        if parent:
            id, depth, number, base = parent.id, parent.depth + 1, parent.number, parent.base
        if isinstance(self.body, Said):
            number += 1
        in_place = (self.parent, self.depth, self.number) == (id, depth, number)
        return in_place and self.base in (base, depth) and (self.base != depth or bool(self.view))

    def body_as(self, kind: type[_Known]) -> _Known:
        """The body of an entry whose kind is known."""
        assert isinstance(self.body, kind)
        return self.body

    @property
    def said(self) -> Said:
        return self.body_as(Said)

    @property
    def text(self) -> str:
        """What recall can find here."""
        match self.body:
            case Said(message):
                return message.text
            case Fold(note) | Rewind(note):
                return note
            case TableWrite(_, old):
                return wording.overwritten(old)
        return ""

    @property
    def speaker(self) -> str:
        match self.body:
            case Said(message):
                return message.role
            case TableWrite():
                return "table"
        return "note"
