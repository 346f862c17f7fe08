"""What tools cost a request. One with `defer_loading` is sent, but the model reads it only once a search finds it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from timeslip.core.entries import Setup
from timeslip.core.message import Opaque, Part, flattened
from timeslip.core.tokens import Counter, json_tokens

_PER_TOOL = 8
_CLAUDE_PREAMBLE = 550  # the instructions that Anthropic adds to any request with tools
_AMPLE_ROOM = 8 * _CLAUDE_PREAMBLE


def loaded_tokens(setup: Setup, count: Counter) -> int:
    """The definitions that the model reads from the start."""
    tools = list(setup.tools)
    for item in setup.opening:
        tools += item.get("tools", ())
    if setup.format != "chat":  # which has no tool search
        tools = [tool for tool in tools if not _defers(tool)]
    return sum(json_tokens(_without_deferred_members(tool), count) + _PER_TOOL for tool in tools)


def preamble_tokens(setup: Setup, fixed: int) -> int:
    """What the provider adds to explain the tools. `fixed` is the estimate for the rest of the setup.

    Many servers speak Anthropic's format. So when no model is named, the preamble is allowed for only where the budget
    can spare it. The first size that the provider reports settles the matter either way.
    """
    if not setup.tools:
        return 0
    if setup.model:
        expected = "claude" in setup.model.lower()
    else:
        expected = setup.format == "anthropic" and (setup.budget is None or setup.budget - fixed >= _AMPLE_ROOM)
    return _CLAUDE_PREAMBLE if expected else 0


def deferred_tokens(setup: Setup, count: Counter) -> dict[str, int]:
    """What each deferred tool will cost when a `tool_reference` block names it.

    Responses needs no such table: the output of its tool search holds the definitions, and is priced as it stands.
    """
    if setup.format != "anthropic":
        return {}
    return {str(tool.get("name")): json_tokens(tool, count) + _PER_TOOL for tool in filter(_defers, setup.tools)}


def found_tokens(parts: Sequence[Part], deferred: Mapping[str, int]) -> int:
    """The definitions that the provider puts in place of the references among `parts`."""
    if not deferred:
        return 0
    total = 0
    for part in flattened(parts):
        if isinstance(part, Opaque):
            total += sum(deferred.get(name, 0) for name in _references(part.raw))
    return total


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for inner in value:
            yield from _references(inner)
    elif isinstance(value, dict):
        if value.get("type") == "tool_reference":
            yield str(value.get("tool_name") or value.get("name"))
        elif value.get("type") != "tool_removal":
            yield from _references(list(value.values()))


def _defers(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("defer_loading") is True


def _without_deferred_members(tool: Any) -> Any:
    """A namespace of Responses defers its tools one by one."""
    if isinstance(tool, dict) and tool.get("type") == "namespace" and isinstance(tool.get("tools"), list):
        return tool | {"tools": [member for member in tool["tools"] if not _defers(member)]}
    return tool
