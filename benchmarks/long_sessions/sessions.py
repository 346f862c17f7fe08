"""A log made ready to play: its overhead, its tokens to a character, and the strings that each step wants in view."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pydantic_core

from benchmarks.long_sessions.logs import Json, Log, Step

KINDS = ("prompts", "plan items", "changed files")

_MOST_TOKENS_A_CHARACTER = 0.45
_SHORTEST_LINE = 16
_WORD = re.compile(r"[\w./-]*\w", re.ASCII)
_NOT_PLAIN_ENGLISH = re.compile(r"[_/.]|[a-z][A-Z]")
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update) File: (.+)$", re.MULTILINE)
_NOT_TEXT = {"type", "role", "id", "call_id", "tool_use_id", "status", "phase", "signature", "encrypted_content"}
_EDITORS = ("Edit", "MultiEdit", "Write")


@dataclass
class Call:
    tool: str
    arguments: Json  # free text, as a patch is, stands under "input"

    @property
    def files_changed(self) -> list[str]:
        if self.tool in _EDITORS:
            return list(_strings(self.arguments.get("file_path")))
        return _PATCHED.findall(self._patch)

    @property
    def subject(self) -> str:
        """Its file or command."""
        for name in ("file_path", "command", "cmd", "pattern", "path"):
            if name in self.arguments:
                return str(self.arguments[name])[:300]
        return " ".join(self.files_changed)

    @property
    def lines_replaced(self) -> list[str]:
        lines = [line[1:] for line in self._patch.split("\n") if line.startswith((" ", "-"))]
        if self.tool in _EDITORS:
            for edit in self.arguments.get("edits", [self.arguments]):
                lines += edit.get("old_string", "").split("\n")
        return [line for line in map(str.strip, lines) if len(line) >= _SHORTEST_LINE]

    @property
    def names(self) -> list[str]:
        words = _WORD.findall("\n".join(_strings(self.arguments)))
        return [word for word in words if 8 <= len(word) <= 200 and _NOT_PLAIN_ENGLISH.search(word)]

    @property
    def _patch(self) -> str:
        if self.tool != "apply_patch":
            return ""
        return self.arguments.get("input", "")


@dataclass
class Need:
    text: str
    kind: str  # "line" or "name"
    call: Call
    position: int  # where it last stood in the session's text


@dataclass
class Passage:
    start: int  # in the session's text
    step: int
    kind: str  # "call", "result", or the role of whoever spoke
    call: Call | None


@dataclass
class Wanted:
    """What one step's request ought to hold."""

    needs: list[Need]
    edits: bool
    kept: dict[str, list[str]]  # for each of `KINDS`
    known: int  # how much of the session's text came before the reply


@dataclass
class Session:
    name: str
    log: Log
    rate: float = 0  # tokens to a character of text
    overhead: float = 0  # the tokens of the system text and the tools
    text: str = ""  # all that was said, called and returned, with no JSON around it
    passages: list[Passage] = field(default_factory=list)
    wanted: list[Wanted] = field(default_factory=list)  # for each step

    def passage_at(self, position: int) -> Passage:
        return self.passages[bisect_right(self.passages, position, key=lambda passage: passage.start) - 1]


def prepare(name: str, log: Log) -> Session:
    session = Session(name, log)
    _fit(session)
    calls: dict[str, Call] = {}
    thread = _Thread()
    summary, since = "", 0  # as it ran, the session had in view its last summary, and its text from there on
    for number, step in enumerate(log.steps):
        _write_down(session, number, step.given, calls)
        if step.restart:
            summary, since = "\n".join(_strings(step.restart)), len(session.text)
        thread.prompts += [prompt for prompt in step.prompts if 20 <= len(prompt) <= 2_000]
        made = [call for kind, call, _ in _passages(step.reply, calls) if kind == "call"]
        needs = [need for need in _needs(made, session.text) if need.position >= since or need.text in summary]
        edits = any(call.lines_replaced for call in made)
        session.wanted.append(Wanted(needs, edits, thread.strings(), len(session.text)))
        _write_down(session, number, step.reply, calls)
        for call in made:
            thread.add(call)
    return session


def to_json(value: object) -> str:
    """Several times quicker than the standard library, whose time would exceed the proxy's."""
    return pydantic_core.to_json(value).decode()


def characters(value: object) -> int:
    """Of the text in a message or a block, without its JSON."""
    return sum(map(len, _strings(value)))


def _fit(session: Session) -> None:
    """Make the first request and the largest as large as the log says that they were."""
    sizes = [(step.logged_tokens, size) for step, size in _request_sizes(session.log.steps) if step.logged_tokens]
    if not sizes:
        raise ValueError(f"{session.name} logs no usage, so the size of its requests is unknown")
    (first_tokens, first_size), (peak_tokens, peak_size) = sizes[0], max(sizes)
    if peak_size <= first_size:
        raise ValueError(f"{session.name} never grows, so its tokens cannot be fitted")
    session.rate = min((peak_tokens - first_tokens) / (peak_size - first_size), _MOST_TOKENS_A_CHARACTER)
    session.overhead = max(first_tokens - first_size * session.rate, 0)


def _request_sizes(steps: list[Step]) -> Iterator[tuple[Step, int]]:
    size = 0
    for step in steps:
        size += characters(step.given)
        if step.restart:
            size = characters(step.restart)
        yield step, size
        size += characters(step.reply)


def _needs(calls: list[Call], history: str) -> list[Need]:
    needs: dict[str, Need] = {}
    for call in calls:
        for kind, texts in (("line", call.lines_replaced), ("name", call.names)):
            for text in texts:
                if text not in needs:
                    needs[text] = Need(text, kind, call, history.rfind(text))
    return [need for need in needs.values() if need.position >= 0]


def _write_down(session: Session, step: int, items: list[Json], calls: dict[str, Call]) -> None:
    for kind, call, content in _passages(items, calls):
        session.passages.append(Passage(len(session.text), step, kind, call))
        session.text += "\n".join(_strings(content)) + "\n"


def _passages(items: list[Json], calls: dict[str, Call], role: str = "") -> Iterator[tuple[str, Call | None, object]]:
    """The kind, call and content of each, in either protocol. `calls` gains those that it meets, by id."""
    for item in items:
        match item:
            case {"role": speaker, "content": blocks}:
                yield from _passages(blocks, calls, speaker)
            case {"text": text}:
                yield role, None, text
            case {"tool_use_id": id, "content": content} | {"call_id": id, "output": content}:
                yield "result", calls.get(id), content
            case {"name": tool}:
                call = calls[item.get("call_id") or item["id"]] = Call(tool, _arguments(item))
                yield "call", call, call.arguments


def _arguments(call: Json) -> Json:
    if "arguments" in call:
        return json.loads(call["arguments"])
    if isinstance(call["input"], str):
        return {"input": call["input"]}
    return call["input"]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([one for name, one in value.items() if name not in _NOT_TEXT])
    elif isinstance(value, list):
        for one in value:
            yield from _strings(one)


class _Thread:
    """The prompts, the open plan items and the changed files so far."""

    def __init__(self) -> None:
        self.prompts: list[str] = []
        self._plan: list[str] = []
        self._files: set[str] = set()

    def add(self, call: Call) -> None:
        self._files.update(PurePosixPath(path).name for path in call.files_changed)
        match call.tool, call.arguments:
            case ("TodoWrite", {"todos": list(items)}) | ("update_plan", {"plan": list(items)}):
                self._plan = [item.get("content") or item["step"] for item in items if item["status"] != "completed"]

    def strings(self) -> dict[str, list[str]]:
        return dict(zip(KINDS, (list(self.prompts), self._plan, sorted(self._files)), strict=True))
