"""A simulated provider for scripted replies: it makes the caller wait, and keeps a prompt cache. It is not a model."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.boundary import count
from timeslip import Reply, Usage
from timeslip.core.entries import USUAL_CACHE_LIFE
from timeslip.policy.cost import USUAL_RATIOS, Cache
from timeslip.testing import ScriptedModel

# The simulated latency, in seconds. These are assumptions, and were measured on no provider.
_FOR_A_REQUEST = 0.4
_FOR_AN_UNCACHED_TOKEN = 1 / 20_000
_FOR_A_WRITTEN_TOKEN = 1 / 100
_FRAME = 3  # tokens around each message
_CACHE = Cache(USUAL_CACHE_LIFE)


@dataclass(frozen=True)
class Served:
    request: dict[str, Any]
    usage: Usage
    start: float
    end: float


class Provider(ScriptedModel):
    """A request's whole messages are cached once its reply begins, so requests sent together cannot help each other.

    Every wait is multiplied by `latency`. Any number of requests can be served at once.
    """

    def __init__(self, script: Callable[[dict[str, Any]], Any], latency: float) -> None:
        super().__init__(script)
        self.served: list[Served] = []
        self._latency = latency
        self._written: dict[tuple[str, ...], float] = {}  # when each prefix was last written

    @property
    def cost(self) -> float:
        """In the price of one plain input token."""
        return 1e6 * sum(USUAL_RATIOS.of(served.usage, _CACHE.life) for served in self.served)

    async def complete(self, request: dict[str, Any], *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        start, prefixes = time.monotonic(), _prefixes(request)
        found = 0
        for prefix, tokens in prefixes.items():
            if prefix in self._written and _CACHE.outlasts(start - self._written[prefix]):
                found = tokens
        usage = _CACHE.usage(max(prefixes.values()), 0, found=found)
        uncached = usage.input_tokens - usage.cached_tokens
        await asyncio.sleep(self._latency * (_FOR_A_REQUEST + uncached * _FOR_AN_UNCACHED_TOKEN))
        self._written.update(dict.fromkeys(prefixes, time.monotonic()))
        reply = await super().complete(request, max_tokens=max_tokens, on_text=on_text)
        usage = replace(usage, output_tokens=sum(map(_size, reply.messages)))
        await asyncio.sleep(self._latency * usage.output_tokens * _FOR_A_WRITTEN_TOKEN)
        self.served.append(Served(request, usage, start, time.monotonic()))
        return replace(reply, usage=usage)


def _prefixes(request: dict[str, Any]) -> dict[tuple[str, ...], int]:
    """The request up to the end of each message, with its tokens."""
    tools = json.dumps(request.get("tools", []))
    pieces, tokens, prefixes = [tools], count(tools), {}
    for message in request["messages"]:
        pieces.append(json.dumps(message))
        tokens += _size(message)
        prefixes[tuple(pieces)] = tokens
    return prefixes


def _size(message: dict[str, Any]) -> int:
    tokens = _FRAME + count(message.get("content") or "")
    for call in message.get("tool_calls", []):
        tokens += _FRAME + count(call["function"]["name"]) + count(call["function"]["arguments"])
    return tokens
