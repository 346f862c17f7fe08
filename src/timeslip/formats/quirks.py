"""What only some voices, protocols and models need of a request, and where that puts our own words."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Literal

from timeslip.core import wording
from timeslip.core.items import QUOTING, Inserted
from timeslip.core.message import Format

_OPENAI = r"(.*/)?(gpt-\d|o\d)"
_GOOGLE = r"(models/)?gemini|google(/|\Z)"  # a proxy's client names the model alone


@dataclass(frozen=True, eq=False)  # or an enum would take two rows that are alike for one
class When:
    since: int  # the first voice that has the quirk
    formats: tuple[Format, ...] = ("chat", "anthropic", "responses")
    model: str = ""  # a pattern for the start of its name


class Quirk(Enum):
    """What the writer does only for some. A new row starts at a new `VOICE`, and so leaves the past as it was."""

    IDS_MAY_REPEAT = When(1, ("chat",))  # from one round to another
    SHORT_IDS = When(1, ("chat",), rf"openai(/|\Z)|{_GOOGLE}")
    GEMINI = When(1, ("chat",), _GOOGLE)  # signed calls, each after a user or a result, and results in their order
    FEW_LINES = When(2)  # without it, a bare "Continue." follows all that we quote
    PROGRAMS_ARE_HOSTED = When(2)  # without it, a program is a call for the client  # noqa: PIE796
    PLAIN_REASONING_STAYS = When(2, model=f"(?!{_OPENAI})")
    SYSTEM_ANYWHERE = When(2, ("chat", "responses"), _OPENAI)
    REPLIES_IN_A_ROW = When(2, ("anthropic", "responses"))
    SYSTEM_HAS_ITS_PLACE = When(2, ("anthropic",))  # after a user and before a reply, unless it is a directive
    MARKS_MOVE_BACK = When(2, ("anthropic",))  # past what cannot take one  # noqa: PIE796
    HOSTED_ITEMS_STAY = When(2, ("responses",))
    REPLY_AS_TAKEN_BACK = When(2, ("chat",))
    NO_USER_AFTER_RESULT = When(2, model=r"(?is).*(mi[sx]|minis|magis|devs|codes|pix|vox)tral")
    EVERY_REPLY_REASONS = When(2, ("chat",), r"(openai/)?deepseek-(v\d|chat|reasoner)")


@lru_cache
def quirks_of(voice: int, format: Format, model: str | None) -> frozenset[Quirk]:
    found = set()
    for quirk in Quirk:
        when = quirk.value
        if voice >= when.since and format in when.formats and re.match(when.model, model or ""):
            found.add(quirk)
    return frozenset(found)


Line = tuple[Literal["assistant", "user", "system"], str]


def our_line(quirks: frozenset[Quirk]) -> Line:
    """What we say where a user must seem to have spoken. The user's own role is the last resort."""
    text = wording.NOTHING_NEW if Quirk.FEW_LINES in quirks else wording.GO_ON
    return "system" if Quirk.SYSTEM_ANYWHERE in quirks else "user", text


def placed(text: Inserted, quirks: frozenset[Quirk], *, opens: bool) -> list[Line]:
    """Where inserted text goes, at every door. A quotation is the assistant's, who may not open a conversation."""
    role, _ = line = our_line(quirks)
    if text.kind not in QUOTING:
        return [(role, text.text)]
    lines: list[Line] = [line] if opens else []
    lines.append(("assistant", text.text))
    if Quirk.FEW_LINES not in quirks:
        lines.append(line)
    return lines
