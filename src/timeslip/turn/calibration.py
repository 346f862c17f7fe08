"""Learning from the size that a provider reports for a request."""

import re

from timeslip.core.items import Shown
from timeslip.core.message import Media, Message, Opaque, Thinking, Usage, flattened
from timeslip.core.tokens import Meter, part_tokens
from timeslip.core.view import View
from timeslip.errors import ContextOverflow

_TRUNCATED_BELOW = 0.4  # of our estimate, which runs high but not this high
_TRUNCATION_FROM = 1_000
_SMALLEST_WINDOW = 256  # a count below this is a server's placeholder, and not all that it could read
_NOTICEABLE_GROWTH = 200
_DISAGREEMENT = 0.1  # of a count: more than a gateway's hosts differ by
# Servers' default windows. They are few, so a true count is seldom one. Any other shows when its count stands still.
_USUAL_WINDOWS = (2_048, 4_096, 8_192, 16_384, 32_768)
_REPEATS = re.compile(r"(.)\1{7,}", re.DOTALL)
_RECENT = 8  # messages, which are about what a request adds to the one before


class PromptDropped(ContextOverflow):
    def __init__(self, message: str, read: int = 0) -> None:
        super().__init__(message)
        self.read = read


def prompt_size(messages: list[Message], usage: Usage | None) -> int:
    """0 if it is unknown. A server-side tool makes the provider read its prompt several times, and report the sum."""
    if usage is None or any(isinstance(part, Opaque) for message in messages for part in message.parts):
        return 0
    return usage.input_tokens


def meter_after(view: View, reported: int) -> Meter | None:
    """None if the report teaches nothing."""
    if not reported or _truncated(view, reported):
        return None
    meter, growth = view.meter, view.estimate - view.meter.estimated
    doubt = meter.reported * _DISAGREEMENT
    if _NOTICEABLE_GROWTH <= growth < doubt and reported <= meter.reported:
        return None  # another host or a full window: growth adds up from the same anchor until it shows which
    may_be_noise = growth < doubt and 0 < reported - view.tokens < doubt / 2
    return meter.observe(view.estimate, reported, learn=not (may_be_noise or _has_media(view.shown[-_RECENT:])))


def require_whole_prompt(view: View, reported: int, model: str) -> None:
    """Raises `PromptDropped` if the report shows that the server read only part of the view, as Ollama may."""
    # Claude refuses what is too long. And a server keeps the system text, so a count below that leaves out its cache.
    if "claude" in model or reported < max(_SMALLEST_WINDOW, view.overhead * _TRUNCATED_BELOW):
        return
    if _truncated(view, reported):
        raise PromptDropped(
            f"{model} read only {reported:,} tokens of a request of about {view.tokens:,}, so its server is dropping "
            "messages: raise the server's context length, or lower the budget",
            reported,
        )


def _truncated(view: View, reported: int) -> bool:
    # Many servers rightly skip earlier thinking.
    thinking = sum(part_tokens(p, view.count) for item in view.shown for p in item.parts if isinstance(p, Thinking))
    read, meter = view.estimate - thinking, view.meter
    if read < _TRUNCATION_FROM or _has_media(view.shown):
        return False
    # A count that stands still while the prompt grows gives it away long before the ratio does.
    grew = meter.estimated > 0 and not thinking and read - meter.estimated >= _NOTICEABLE_GROWTH
    beyond_doubt = read - meter.estimated >= meter.reported * _DISAGREEMENT
    if grew and (reported == meter.reported or (beyond_doubt and reported < meter.reported)):
        return True
    if reported in _USUAL_WINDOWS and reported < meter.tokens(read) * (1 - _DISAGREEMENT):
        return True
    return reported < read * _TRUNCATED_BELOW and reported < _ascii_tokens(view) * _TRUNCATED_BELOW


def _ascii_tokens(view: View) -> int:
    """Tokenizers differ severalfold on other scripts, and on long rules and padding, so those prove nothing."""
    texts = [view.setup.system_text, *(item.text for item in view.shown)]
    return sum(view.count(_REPEATS.sub("", text.encode("ascii", "ignore").decode())) for text in texts)


def _has_media(items: list[Shown]) -> bool:
    """Media cost a flat allowance, which says nothing about the provider's tokenizer."""
    return any(isinstance(part, Media) for item in items for part in flattened(item.parts))
