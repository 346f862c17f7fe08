"""Symbol fonts in a PDF, which may give a character's true meaning, a Latin letter or a private code."""

import re

from timeslip.documents.readers import symbols
from timeslip.documents.readers.omissions import Omissions

_FAMILY = re.compile(r"(Symbol|Webdings|Wingdings)(?:MT|[ -]?([23]))?(?:[,-]|$)")
_NOT_YET_SYMBOLS = re.compile("[A-Za-z\uf020-\uf0ff]+")  # Symbol has no Latin letters, but it has ° and ×


def spell(text: str, font: str) -> str:
    """The text as its font shows it, with U+FFFD for a symbol that is not known."""
    named = _FAMILY.match(font)
    if not named:
        return text
    family = " ".join(filter(None, named.groups()))
    unknown = Omissions()  # the PDF reader reports them itself, by page
    if family == "Symbol":
        return _NOT_YET_SYMBOLS.sub(lambda found: symbols.drawn(found[0], family, unknown), text)
    return symbols.drawn(text, family, unknown)
