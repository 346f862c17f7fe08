"""Symbol fonts, which draw other characters than the ones stored: in Symbol, 50 mg shows as 50 μg."""

import re

from timeslip_readers.content import Omissions

_KNOWN = {
    "symbol": "Symbol",
    "symbolmt": "Symbol",
    "symbol mt": "Symbol",
    "webdings": "Webdings",
    "wingdings": "Wingdings",
    "wingdings 2": "Wingdings 2",
    "wingdings 3": "Wingdings 3",
}
_UNKNOWN = ("bookshelf symbol 7", "marlett", "monotype sorts", "mt extra", "zapf dingbats", "zapfdingbats")
# A symbol is stored as its place in the font, either as it is or moved up into Unicode's private range.
PRIVATE = re.compile("[\uf020-\uf0ff]")
_ANY_PLACE = re.compile("[\x21-\xff\uf020-\uf0ff]")


def is_a_symbol_font(font: str) -> bool:
    return font.lower() in (*_KNOWN, *_UNKNOWN)


def drawn(text: str, font: str, omissions: Omissions) -> str:
    """The characters that a font shows for some text."""
    if is_a_symbol_font(font):
        symbols = _ANY_PLACE
    else:
        symbols = PRIVATE
    return symbols.sub(lambda found: _character(found[0], font, omissions), text)


def _character(stored: str, font: str, omissions: Omissions) -> str:
    from mammoth.docx.dingbats import dingbats

    if stored == "\xa0":
        return stored
    code = dingbats.get((_KNOWN.get(font.lower()), ord(stored) & 0xFF))
    if code is None:
        omissions.add(f"symbols in the font {font or 'of the text'} were read as \ufffd")
        return "\ufffd"
    return chr(code)


# Symbol fonts in a PDF, which may give a character's true meaning, a Latin letter or a private code.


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
        return _NOT_YET_SYMBOLS.sub(lambda found: drawn(found[0], family, unknown), text)
    return drawn(text, family, unknown)
