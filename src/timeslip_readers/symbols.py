"""Symbol fonts, which draw other characters than the ones stored: in Symbol, 50 mg shows as 50 μg."""

import json
import re
from pathlib import Path

from timeslip_readers.content import Miss

# What each font draws at its places from 0x20 on, or U+FFFD. The code points are as `dingbat-to-unicode` lists them.
_KNOWN: dict[str, str] = json.loads(Path(__file__).with_name("symbols.json").read_bytes())
_KNOWN["symbolmt"] = _KNOWN["symbol mt"] = _KNOWN["symbol"]
_UNKNOWN = ("bookshelf symbol 7", "marlett", "monotype sorts", "mt extra", "zapf dingbats", "zapfdingbats")
# A symbol is stored as its place in the font, either as it is or moved up into Unicode's private range.
PRIVATE = re.compile("[\uf020-\uf0ff]")
_ANY_PLACE = re.compile("[\x21-\x9f\xa1-\xff\uf020-\uf0ff]")  # but the two spaces
_FAMILY = re.compile(r"(Symbol|Webdings|Wingdings)(?:MT|[ -]?([23]))?(?:[,-]|$)")
_NOT_YET_SYMBOLS = re.compile("[A-Za-z\uf020-\uf0ff]+")  # Symbol has no Latin letters, but it has ° and ×


def is_a_symbol_font(font: str) -> bool:
    return font.lower() in (*_KNOWN, *_UNKNOWN)


def drawn(text: str, font: str, miss: Miss = lambda notice: None) -> str:
    """The characters that a font shows for some text."""
    symbols = _ANY_PLACE if is_a_symbol_font(font) else PRIVATE
    return symbols.sub(lambda found: _character(found[0], font, miss), text)


def _character(stored: str, font: str, miss: Miss) -> str:
    character = "\ufffd"
    if characters := _KNOWN.get(font.lower()):
        character = characters[(ord(stored) & 0xFF) - 0x20]
    if character == "\ufffd":
        miss(f"symbols in the font {font or 'of the text'} were read as \ufffd")
    return character


def drawn_in_pdf(text: str, font: str) -> str:
    """As `drawn`, though a PDF may give a symbol's true meaning, a Latin letter or a private code."""
    named = _FAMILY.match(font)
    if not named:
        return text
    family = " ".join(filter(None, named.groups()))
    if family == "Symbol":
        return _NOT_YET_SYMBOLS.sub(lambda found: drawn(found[0], family), text)
    return drawn(text, family)  # the PDF reader itself reports unknown ones, by page
