"""What a request should hold, whether it does, and what it costs."""

import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from pathlib import PurePosixPath

import pydantic_core

from benchmarks.long_sessions.sessions import Json, Step

CHARACTERS_A_TOKEN = 3.3
KINDS = ("prompts", "open plan items", "changed files", "names")

# A log lacks the system text and the tools, so 15K tokens of prose stand in. No word is long enough to be a name.
_SENTENCE = "Read the code with care before you change it, and then run the tests to see that they still pass. "
SYSTEM = _SENTENCE * round(15_000 * CHARACTERS_A_TOKEN / len(_SENTENCE))

_CACHE_READ, _CACHE_WRITE, _CACHE_SECONDS = 0.1, 1.25, 300
_NAME = re.compile(r"[A-Za-z_][\w./-]{6,}\w", re.ASCII)
_EDITORS = ("Edit", "MultiEdit", "Write")


class Sent:
    """A request as JSON text, in the pieces by which it is cached: the tools and system text, then each message."""

    def __init__(self, body: Json) -> None:
        self.pieces = [_json([body.get("tools"), body["system"]]), *map(_json, body["messages"])]
        self.tokens = _tokens(self.pieces)

    def cost_after(self, cached: list[str]) -> float:
        shared = []
        for piece, earlier in zip(self.pieces, cached, strict=False):
            if piece != earlier:
                break
            shared.append(piece)
        return _CACHE_READ * _tokens(shared) + _CACHE_WRITE * (self.tokens - _tokens(shared))


async def score(steps: list[Step], requests: AsyncIterator[Sent], budget: int) -> Counter[str]:
    """One session's totals. Shares count only the requests whose whole history is above the budget."""
    totals: Counter[str] = Counter()
    history = History()
    cached: list[str] = []
    cached_at = -math.inf
    coming = iter(steps)
    async for sent in requests:
        step = next(coming)
        if step.time - cached_at > _CACHE_SECONDS:
            cached = []
        totals.update(requests=1, tokens=sent.tokens, cost=sent.cost_after(cached))
        totals["largest"] = max(totals["largest"], sent.tokens)
        cached, cached_at = sent.pieces, step.time
        history.add_request(step)
        if history.tokens > budget:
            totals["above the budget"] += 1
            text = "".join(sent.pieces)
            for kind, wanted in history.wanted(step).items():
                totals[f"{kind} wanted"] += len(wanted)
                totals[f"{kind} in view"] += len([one for one in wanted if _json(one)[1:-1] in text])
        history.add_reply(step)
    return totals


class History:
    """All of a session so far, and the strings from it that a request ought to hold."""

    def __init__(self) -> None:
        self._text = ""
        self._prompts: list[str] = []
        self._plan: list[str] = []
        self._files: set[str] = set()

    @property
    def tokens(self) -> float:
        return _tokens([SYSTEM, self._text])

    def add_request(self, step: Step) -> None:
        self._text += _json({"role": "user", "content": step.blocks})
        self._prompts += [prompt for prompt in step.prompts if 20 <= len(prompt) <= 2_000]

    def add_reply(self, step: Step) -> None:
        self._text += _json({"role": "assistant", "content": step.reply})
        for call in step.calls:
            arguments = call["input"]
            if call["name"] == "TodoWrite" and isinstance(arguments.get("todos"), list):
                self._plan = [item["content"] for item in arguments["todos"] if item["status"] != "completed"]
            elif call["name"] in _EDITORS and "file_path" in arguments:
                self._files.add(PurePosixPath(arguments["file_path"]).name)

    def wanted(self, step: Step) -> dict[str, list[str]]:
        names = set()
        for text in _strings([call["input"] for call in step.calls]):
            names.update(_NAME.findall(text))
        known = [name for name in names if name in self._text]
        return dict(zip(KINDS, (self._prompts, self._plan, list(self._files), known), strict=True))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, list):
        for one in value:
            yield from _strings(one)


def _json(value: object) -> str:
    """Several times quicker than the standard library, whose time would exceed the proxy's."""
    return pydantic_core.to_json(value).decode()


def _tokens(pieces: list[str]) -> float:
    return sum(map(len, pieces)) / CHARACTERS_A_TOKEN
