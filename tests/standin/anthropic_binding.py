"""Ties each Anthropic thinking block to the conversation before it."""

import hashlib
import json
from typing import NamedTuple

from . import tokens
from .signatures import digest, is_ours, seal, unseal
from .violation import require

THINKING = ("thinking", "redacted_thinking")


class Binding(NamedTuple):
    block: str
    prefix: str
    """Everything before the block except thinking, which may be removed."""
    previous: str
    depth: int
    """How many thinking blocks came before. It can only fall: a rise means that a removed block was restored."""


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def sign(body, block, cost):
    """The signature for `block` as the start of the next assistant turn."""
    prefix = _Prefix(body)
    for _, _, earlier in prefix.walk():
        prefix.keep(earlier)
    return seal(cost, *prefix.binding(block))


def original_tokens(block):
    """What a thinking block costs. Only the visible text is known of a foreign one."""
    facts = unseal(_signature(block))
    return int(facts[0]) if facts else tokens.of_text(block.get("thinking", ""))


def verify(body, foreign, drop):
    """Raise `Violation` for a stale block or, with `drop`, return the `(message, block)` position of each."""
    if not any(block["type"] in THINKING for message in body["messages"] for block in blocks(message.get("content"))):
        return []
    prefix, learned, dropped = _Prefix(body), {}, []
    for at, index, block in prefix.walk():
        signature, now = _signature(block), prefix.binding(block)
        invalid = f"messages.{at}.content.{index}: Invalid `signature` in `{block['type']}` block"
        require(signature and isinstance(signature, str), invalid)
        if facts := unseal(signature):
            then = Binding(*facts[1:4], int(facts[4]))
        else:
            require(foreign is not None and not is_ours(signature), invalid)
            then = foreign.bindings.get(signature) or learned.setdefault(signature, now)
        require(now.block == then.block, f"{invalid}. Thinking blocks cannot be modified.")
        in_sequence = now.depth == 0 or (now.previous == then.previous and now.depth <= then.depth)
        if now.prefix == then.prefix and in_sequence:
            prefix.keep(block)
            continue
        changed = "the system prompt, tools or messages" if now.prefix != then.prefix else "the thinking blocks"
        require(drop, f"{invalid}. The block is bound to a different conversation: {changed} before it changed.")
        dropped.append((at, index))
    if learned:
        foreign.bindings.update(learned)
    return dropped


class _Prefix:
    def __init__(self, body):
        tools = sorted(digest(_normalised(tool)) for tool in body.get("tools") or [])
        system = [_normalised(block) for block in blocks(body.get("system") or [])]
        self._hash = hashlib.sha1(digest([tools, system]).encode())
        self._messages = body["messages"]
        self._previous = ""
        self._depth = 0

    def walk(self):
        """Absorb the conversation, pausing at each thinking block."""
        for at, message in enumerate(self._messages):
            for index, block in enumerate(blocks(message.get("content"))):
                if block["type"] in THINKING:
                    yield at, index, block
                else:
                    self._hash.update(json.dumps([message["role"], _normalised(block)], sort_keys=True).encode())

    def keep(self, block):
        self._previous = digest(_signature(block))
        self._depth += 1

    def binding(self, block):
        itself = digest([block["type"], block.get("thinking")])
        return Binding(itself, self._hash.hexdigest()[:16], self._previous, self._depth)


def _signature(block):
    return block.get("signature" if block["type"] == "thinking" else "data")


def _normalised(block):
    plain = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    if plain.get("type") == "text":
        plain["text"] = plain["text"].strip()
    elif plain.get("type") == "tool_result":
        plain["content"] = [_normalised(inner) for inner in blocks(plain.get("content") or [])]
    return plain
