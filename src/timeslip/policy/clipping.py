"""Shortening messages to their start and end, until they fit."""

from collections.abc import Collection

from timeslip.core.items import Item, Round, Shown, size
from timeslip.core.message import Call, Opaque, Part, Thinking
from timeslip.core.tokens import Counter, part_tokens
from timeslip.policy import clients


def squeeze(items: Round, allowance: int, count: Counter, *, spared: Collection[str] = ()) -> Round:
    """Clip the largest messages to one common cap, the highest at which all of `items` fit, or else the lowest."""

    def capped(cap: int) -> Round:
        return [item if item.id in spared else _capped(item, cap, count) for item in items]

    if size(items) <= allowance:
        return items
    low, high = 0, 2 * max(allowance, 0)
    while high - low > max(1, low // 50):
        middle = (low + high) // 2
        if size(capped(middle)) <= allowance:
            low = middle
        else:
            high = middle
    return capped(low)


def _capped(item: Item, cap: int, count: Counter) -> Item:
    if not isinstance(item, Shown) or item.tokens <= cap:
        return item
    thinking = sum(part_tokens(part, count) for part in item.parts if isinstance(part, Thinking))
    costly = thinking and max(thinking, item.written) > cap // 2
    clip = 3 * cap
    if item.look.clip is not None:
        clip = min(clip, item.look.clip)
    spared = tuple(at for at, part in enumerate(item.message.parts) if _cannot_be_clipped(part))
    clipped = item.changed(count, clip=clip, spared=spared, thinking=item.look.thinking and not costly)
    return min(item, clipped, key=lambda one: one.tokens)


def _cannot_be_clipped(part: Part) -> bool:
    """Models copy a call that was cut short. The words of a change to the tools would mean nothing to the provider."""
    return isinstance(part, Call) or (isinstance(part, Opaque) and clients.changes_tools(part))
