"""Learning from the size that a provider reports for a request."""

import warnings

from timeslip.core.items import Shown
from timeslip.core.message import Media, Message, Opaque, Thinking, Usage
from timeslip.core.tokens import Meter, part_tokens
from timeslip.core.view import View
from timeslip.errors import TimeslipWarning

_TRUNCATED_BELOW = 0.4  # of our estimate, which runs high but not this high
_TRUNCATION_FROM = 1_000
_NOTICEABLE_GROWTH = 200
_RECENT = 8  # messages, which are about what a request adds to the one before


def prompt_size(messages: list[Message], usage: Usage | None) -> int:
    """0 if it is unknown. A server-side tool makes the provider read its prompt several times, and report the sum."""
    if usage is None or any(isinstance(part, Opaque) for message in messages for part in message.parts):
        return 0
    return usage.input_tokens


def meter_after(view: View, reported: int, model: str) -> Meter | None:
    """None if the report teaches nothing. Warns if it shows that the server read only part of the view."""
    if not reported:
        return None
    if _truncated(view, reported):
        warnings.warn(
            f"{model} reports far fewer prompt tokens than it was sent, so its server may be silently "
            "dropping messages: raise the server's context length, or lower the budget",
            TimeslipWarning,
            stacklevel=1,
        )
        return None
    return view.meter.observe(view.estimate, reported, learn=not _has_media(view.shown[-_RECENT:]))


def _truncated(view: View, reported: int) -> bool:
    # Many servers rightly skip earlier thinking.
    thinking = sum(part_tokens(p, view.count) for item in view.shown for p in item.parts if isinstance(p, Thinking))
    read, meter = view.estimate - thinking, view.meter
    if read < _TRUNCATION_FROM or _has_media(view.shown):
        return False
    # A count that stands still while the prompt grows gives it away long before the ratio does.
    grew = meter.estimated > 0 and not thinking and read - meter.estimated >= _NOTICEABLE_GROWTH
    return reported < read * _TRUNCATED_BELOW or (grew and reported <= meter.reported)


def _has_media(items: list[Shown]) -> bool:
    """Media cost a flat allowance, which says nothing about the provider's tokenizer."""
    return any(isinstance(part, Media) for item in items for part in item.content)
