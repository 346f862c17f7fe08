"""The characters of the Symbol and Wingdings fonts, for which a PDF may give a Latin letter or a private code."""

import re

_PRIVATE = 0xF000  # Windows adds this to the code of each character in a symbol font
_SYMBOL = dict(
    enumerate(" !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼", 0x20)
) | dict(
    enumerate("€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪�〉∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭", 0xA0)
)
_WINGDINGS = dict(zip(b"lnoquv\x9f\xa7\xa8\xd8\xe0\xfb\xfc\xfd\xfe", "●■□❑◆❖•▪☐➢→✗✓☒☑", strict=True))
_SYMBOL_NAME = re.compile(r"Symbol(?:MT)?(?:[,-]|$)")
_WINGDINGS_NAME = re.compile(r"Wingdings(?:[,-]\D|$)")


def spell(text: str, font: str) -> str:
    """The text as its font shows it. A code with no known meaning is left as a private one."""
    if _SYMBOL_NAME.match(font):
        return "".join(map(_symbol, text))
    if _WINGDINGS_NAME.match(font):
        return "".join(map(_wingding, text))
    return text


def _symbol(character: str) -> str:
    if character.isascii() and character.isalpha():  # the font has no Latin letters
        return _SYMBOL[ord(character)]
    return _SYMBOL.get(ord(character) - _PRIVATE, character)


def _wingding(character: str) -> str:
    code = ord(character)
    if 0x20 < code <= 0xFF:
        code += _PRIVATE
    return _WINGDINGS.get(code - _PRIVATE, chr(code))
