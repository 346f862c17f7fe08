"""From one word, as it stands between spaces, to the terms by which it can be found."""

import re
import threading
import unicodedata
from itertools import pairwise

import regex
import Stemmer

from timeslip.search import TermCache, Terms

_LONGEST_TERM = 64
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
# A stretch of a script without spaces, or letters and digits with the punctuation that joins them into one name.
_TOKEN = regex.compile(
    rf"(?V1)([[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+)|({_LETTER}+(?:(?:[_\-./\\:@]{{1,3}}|(?<=\d)[,'’](?=\d)){_LETTER}+)*)"
)
# What that comes to in ASCII, where `re` is several times quicker.
_ASCII_TOKEN = re.compile(r"()([a-zA-Z0-9]+(?:(?:[_\-./\\:@]{1,3}|(?<=\d)[,'](?=\d))[a-zA-Z0-9]+)*)")
# A name comes apart in stages, so that `src/parse_config.py` also yields `parse_config.py` and `parse_config`.
_SEAMS = [
    regex.compile(pattern)
    for pattern in (
        r"[/\\:@]+",
        r"[.,'’]+",
        r"[_\-]+",
        r"(?V1)(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})|(?<=\d)(?=\p{Lu}\p{Ll})",
        # `utf8` and `10ms`, but not every turn of a hash.
        r"(?<=\p{L})(?=\d{1,32}$)(?<=^\p{L}{1,32})|(?<=\d)(?=\p{L}{1,32}$)(?<=^\d{1,32})",
    )
]
_SEAMS_WITHOUT_PUNCTUATION = _SEAMS[3:]
_PUNCTUATION = re.compile(r"[_\-./\\:@,'’]")
_DECIMAL = regex.compile(r"(?|(\d{1,3}(?:([.,'’_])\d{3})+)(?!\2)[.,](\d+)|(\d+)()[.,](?!\d{3}$)(\d+))")
# People leave out accents and vowel points. In other scripts a mark is part of the spelling.
_OPTIONAL_MARKS = regex.compile(
    r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+|(?!\u200b)[\p{Cf}\p{Variation_Selector}\u0640]"
)
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ħ": "h", "ð": "d", "’": "'"}
)
_DIGIT = regex.compile(r"(?V1)[\d--[0-9]]")
_CHARACTER = regex.compile(r".\p{M}*")
_HAN_OR_HANGUL = regex.compile(r"[\p{Han}\p{Hangul}]")
# A script says which stemmer to use, where a language could only be guessed.
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi", "TAMIL": "tamil"}

# A stemmer only cuts endings. Questions about the past say "did she buy" where the answer says "bought".
_IRREGULAR = """
become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought catch:caught child:children
choose:chose,chosen come:came draw:drew,drawn drink:drank drive:drove,driven eat:ate,eaten fall:fell,fallen feel:felt
fight:fought find:found fly:flew,flown forget:forgot,forgotten get:got,gotten give:gave,given go:went,gone
grow:grew,grown hear:heard hide:hid,hidden hold:held keep:kept know:knew,known lead:led lend:lent lose:lost make:made
man:men mean:meant meet:met pay:paid ride:rode run:ran say:said see:saw,seen sell:sold send:sent sing:sang,sung sit:sat
sleep:slept speak:spoke,spoken spend:spent stand:stood steal:stole,stolen take:took,taken teach:taught tell:told
think:thought throw:threw,thrown understand:understood wear:wore,worn win:won woman:women write:wrote,written
"""
_REGULAR = {form: base for base, forms in re.findall(r"(\w+):(\S+)", _IRREGULAR) for form in forms.split(",")}

_local = threading.local()  # a stemmer holds state, so threads cannot share one


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text)))
    return _DIGIT.sub(lambda match: str(unicodedata.digit(match[0], 0)), text)


def folded(text: str) -> str:
    """Without case, accents or differences of spacing."""
    return " ".join(_unaccented(text).casefold().translate(_PLAIN_LETTERS).split())


def whole_words(phrase: str) -> "regex.Pattern[str]":
    """Finds the phrase in `folded` text, but not `80` inside `8080`."""
    wanted = folded(phrase)
    pattern = regex.escape(wanted)
    if regex.match(f"(?V1){_LETTER}", wanted[:1]):
        pattern = f"(?<!{_LETTER}){pattern}"
    if regex.match(f"(?V1){_LETTER}", wanted[-1:]):
        pattern += f"(?!{_LETTER})"
    return regex.compile(f"(?V1){pattern}")


def _stem(word: str) -> str:
    if word.isascii():
        word, language = word.lower()[:_LONGEST_TERM], "english"
    else:
        word = folded(word)[:_LONGEST_TERM]
        language = _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0], "english")
    word = _REGULAR.get(word, word)
    if not hasattr(_local, language):
        setattr(_local, language, Stemmer.Stemmer(language, 0))
    stem: str = getattr(_local, language).stemWord(word)
    return stem or word


def _take_apart(name: str) -> Terms:
    """At the first kind of seam that it has. No piece then has a seam of that kind, or of an earlier one."""
    if name.isalpha() and name.islower():
        return (_stem(name),), ()
    seams = _SEAMS
    if name.isalnum():
        seams = _SEAMS_WITHOUT_PUNCTUATION
    for seam in seams:
        if len(split := seam.split(name)) > 1:
            break
    else:
        return (_stem(name),), ()
    pieces = [piece for piece in split if piece]
    parts: list[str] = []
    forms: list[str] = []
    if len(pieces) > 1:
        forms.append(_stem(_PUNCTUATION.sub("", name)))  # so `parse_config` is `parseConfig`, and `1,234` is `1234`
    for piece in pieces:
        own, larger = _known_pieces[piece]
        parts += own
        forms += larger
    return tuple(parts), tuple(forms)


def _name_terms(name: str) -> Terms:
    number = _DECIMAL.fullmatch(name)
    if not number:
        return _known_pieces[name]
    # `1,234.50` is `1234,5`, and holds `1234`; but `1.5` is not `15`.
    whole = _PUNCTUATION.sub("", number[1])[:_LONGEST_TERM]
    parts = tuple(piece[:_LONGEST_TERM] for piece in _PUNCTUATION.split(name))
    exact = f"{whole}d{number[3].rstrip('0')[:_LONGEST_TERM]}"
    if number[2]:  # it has a thousands separator
        return parts, (exact, whole)
    return parts, (exact,)


# In code and paths, most words are new, but are made of names and pieces that are not.
_known_pieces = TermCache(_take_apart)
_known_names = TermCache(_name_terms)


def word_terms(word: str) -> Terms:
    """Its smallest parts, and the larger forms that they make."""
    parts: list[str] = []
    forms: list[str] = []
    if word.isascii():
        tokens = _ASCII_TOKEN.findall(word)
    else:
        tokens = _TOKEN.findall(_unaccented(word))
    for unspaced, name in tokens:
        if name:
            own, larger = _known_names[name]
            parts += own
            forms += larger
            continue
        # With no spaces to go by, each pair of characters is a term. In Chinese and Korean one may be a word too.
        characters = _CHARACTER.findall(unspaced)
        parts += ["".join(pair)[:_LONGEST_TERM] for pair in pairwise(characters)]
        if len(characters) == 1:
            parts.append(unspaced[:_LONGEST_TERM])
        else:
            forms += _HAN_OR_HANGUL.findall(unspaced)
    return tuple(parts), tuple(forms)
