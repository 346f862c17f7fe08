"""Recording a model's reply, and learning from the size that its provider reported."""

import time
import warnings
from dataclasses import dataclass, field

from timeslip.core.entries import Trace
from timeslip.core.items import Shown
from timeslip.core.message import Format, Json, Media, Message, Opaque, Result, Thinking, Usage
from timeslip.core.tokens import part_tokens
from timeslip.core.view import View
from timeslip.errors import InvalidInput, ModelError, TimeslipWarning
from timeslip.formats import accept
from timeslip.timeline.head import Head

_TRUNCATED_BELOW = 0.4  # of our estimate, which runs high but not this high
_TRUNCATION_FROM = 1_000
_NOTICEABLE_GROWTH = 200


@dataclass(frozen=True)
class Pending:
    """A request for the view at the entry `at`, which is timed from now."""

    at: str
    digest: str
    model: str
    started: float = field(default_factory=time.monotonic)

    def trace(self, *, usage: Usage | None = None, error: str | None = None) -> Trace:
        return Trace(self.at, self.digest, self.model, round(time.monotonic() - self.started, 3), usage, error)


def checked(reply: list[Json], format: Format, model: str) -> list[Message]:
    try:
        messages = [accept(piece, format) for piece in reply]
    except InvalidInput as error:
        raise ModelError(f"{model} sent a {error}") from None
    if {message.role for message in messages} != {"assistant"}:
        raise ModelError(f"{model} did not answer as the assistant")
    return messages


def record(head: Head, messages: list[Message], trace: Trace) -> None:
    """Append the reply to a request for the head's view."""
    view, size, meter = head.view, prompt_size(messages, trace.usage), None
    if size and not warn_if_truncated(view, size, trace.model):
        meter = view.meter.observe(view.estimate, size, learn=not _guessed(view.shown[-8:]))
    with head.writing():
        head.append(messages[0], trace=trace, meter=meter)
        for message in messages[1:]:
            head.append(message)


def warn_if_truncated(view: View, reported: int, model: str) -> bool:
    if truncated := reported > 0 and _truncated(view, reported):
        warnings.warn(
            f"{model} reports far fewer prompt tokens than it was sent, so its server may be silently "
            "dropping messages: raise the server's context length, or lower the budget",
            TimeslipWarning,
            stacklevel=1,
        )
    return truncated


def prompt_size(messages: list[Message], usage: Usage | None) -> int:
    """0 if it is unknown. A server-side tool makes the provider read its prompt several times, and report the sum."""
    served = any(isinstance(part, Opaque) for message in messages for part in message.parts)
    return usage.input_tokens if usage and not served else 0


def _truncated(view: View, reported: int) -> bool:
    """Whether the server seems to have read only part of the view."""
    # Many servers rightly skip earlier thinking.
    thinking = sum(part_tokens(p, view.count) for item in view.shown for p in item.parts if isinstance(p, Thinking))
    read, meter = view.estimate - thinking, view.meter
    if read < _TRUNCATION_FROM or _guessed(view.shown):
        return False
    # A count that stands still while the prompt grows gives it away long before the ratio does.
    grew = meter.estimated > 0 and not thinking and read - meter.estimated >= _NOTICEABLE_GROWTH
    return reported < read * _TRUNCATED_BELOW or (grew and reported <= meter.reported)


def _guessed(items: list[Shown]) -> bool:
    """Whether any of the estimate is a flat allowance, which says nothing about the provider's tokenizer."""
    parts = (inner for item in items for p in item.parts for inner in (p.parts if isinstance(p, Result) else (p,)))
    return any(isinstance(part, Media) for part in parts)
