"""Counting tokens without a tokenizer, and correcting the count from what providers report."""

import base64
import json
import math
import operator
import re
import string
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from timeslip.core.message import Call, Media, Opaque, Part, Result, Text, Thinking
from timeslip.errors import InvalidInput

Counter = Callable[[str], int]

PER_MESSAGE = 4
# A call pays in advance for what a valid request may need around it: a stand-in result, and a user line before it.
PER_CALL = 28
MEDIA = {"image": 1_600, "audio": 2_000, "file": 4_000}
PER_PAGE = 2_300  # of a PDF: its text, and a picture of it

# Each UTF-8 byte becomes a letter for its class, so that counting patterns runs at the speed of `bytes.count`.
_CLASSES = {
    "a": string.ascii_lowercase.encode(),
    "A": string.ascii_uppercase.encode(),
    "d": string.digits.encode(),
    "p": string.punctuation.encode(),
    "s": b" ",
    "n": b"\n\r\t",
    "c": range(0x80, 0xC0),
    "u": range(0xC0, 0xE0),
    "v": range(0xE0, 0xF0),
    "w": range(0xF0, 0x100),
}
_CLASS_OF = {byte: letter for letter, members in _CLASSES.items() for byte in members}
_KINDS = "".join(_CLASS_OF.get(byte, "x") for byte in range(256)).encode()
# Tokens for each character of a class, and for each place where one class follows another. They are the smallest
# weights, found by linear programming, that stay above o200k's count on prose, code, JSON, numbers and a dozen
# languages. `benchmarks/token_estimates.py` checks them.
_WEIGHTS = {
    b"a": 0.146, b"A": 0.489, b"d": 0.354, b"p": 0.36, b"s": 0.031, b"n": 1.186, b"x": 1.04,
    b"u": 0.478, b"v": 1.03, b"w": 3.12,
    b"sa": 0.458, b"sA": 0.593, b"pa": 1.2, b"pA": 0.104, b"aA": 0.645,
    b"sd": 1.758, b"pd": 1.186, b"nd": 0.135, b"ad": 0.946, b"da": 0.936, b"Ad": 1.466, b"dA": 0.905,
    b"sp": 0.447, b"dp": 0.333, b"ss": 0.26, b"au": 1.914, b"aaaaaaaaa": 0.728,
    # These occur in no prose: a sequence in capitals, and the frames of a spinner drawn with | / - and a backslash.
    b"A" * 20: 2.4, b"pxpx": 1.3, b"pnpnpnpn": 1.9,
}  # fmt: skip

# Small letters that spell no word, such as DNA. The search is slow, so it waits for a sign of them among the classes:
# a very long run, or GenBank's groups of ten.
_SEQUENCE = re.compile(r"[a-z]{24,}|[acgtun]{10,}")
_SEQUENCE_SIGNS = (b"a" * 24, b"saaaaaaaaaa" * 4)
_PER_SEQUENCE_LETTER = 0.36

# The characters that o200k has whole tokens for, which the weights above cover.
_COMMON = (
    r"\x00-\u017f\u01a0-\u01b0\u0218-\u021b\u0259\u1ea0-\u1ef9"  # Latin
    r"\u0370-\u058f\u05d0-\u05f4\u0600-\u064a\u0660-\u06d5\u06f0-\u06f9"  # Greek to Armenian, Hebrew, Arabic
    r"\u0900-\u0aff\u0b80-\u0e7f\u1000-\u104f\u10d0-\u10ff\u1780-\u17ff"  # India to Thai, Burmese, Georgian, Khmer
    r"\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff01-\uff1f"  # Chinese, Japanese, Korean
    r"\u200b-\u2026\u20ac\u2122\u2190-\u2193\u2212\u2500-\u2503\u251c\u2550\u2588"  # punctuation, arrows, rules
    r"\ufe0f\ufffd\U0001f300-\U0001faff"  # emoji
)
# Any other costs a token more, and so does a space beside it. These cost no more than that.
_IN_TWO_PIECES = (
    r"\u0300-\u036f\u0590-\u06ff\u0b00-\u0b7f\u0e80-\u0fbf\u1200-\u137f"  # accents, Odia, Lao, Tibetan, Ethiopic
    r"\u1e00-\u22ff\u2500-\u27bf\ufe00-\uffff"  # more Latin and Greek, maths, shapes, presentation forms
    r"\U00010000-\U0010ffff"  # the weight of these is already three
)
_UNCOMMON = re.compile(f"[^{_COMMON}][^{_COMMON}]* ?")  # `re` finds this more quickly than the form with a plus
_BYTE_BY_BYTE = re.compile(f"[^ {_IN_TWO_PIECES}]")


def estimate(text: str) -> int:
    """Tokens in `text`, on the safe side."""
    if not text:
        return 0
    kinds = (b" " + text.encode("utf-8", "replace")).translate(_KINDS)
    tokens: float = sum(map(operator.mul, _WEIGHTS.values(), map(kinds.count, _WEIGHTS)))
    if any(sign in kinds for sign in _SEQUENCE_SIGNS):
        runs = [run for run in _SEQUENCE.findall(text) if len(set(run)) > 1]  # one letter said over and over is cheap
        tokens += _PER_SEQUENCE_LETTER * sum(map(len, runs))
    if not text.isascii():
        uncommon = "".join(_UNCOMMON.findall(text))
        tokens += len(uncommon) + len(_BYTE_BY_BYTE.findall(uncommon))
    return math.ceil(tokens)


_SEALED = re.compile(r"[\w+/=-]{200,}", re.ASCII)
_SEALED_CHARACTERS_PER_TOKEN = 4


def json_tokens(value: Any, count: Counter) -> int:
    """A sealed string is priced as the text that it may hide, and never above a file: it may well be one."""
    text = json.dumps(value, ensure_ascii=False)
    sealed = (min(len(run) // _SEALED_CHARACTERS_PER_TOKEN, MEDIA["file"]) for run in _SEALED.findall(text))
    return count(_SEALED.sub("", text)) + sum(sealed)


def part_tokens(part: Part, count: Counter) -> int:
    match part:
        case Text(text):
            return count(text)
        case Media("file", str(url)):
            return max(MEDIA["file"], PER_PAGE * pdf_pages(url))
        case Media(kind):
            return MEDIA[kind]
        case Opaque():
            return json_tokens(part.raw, count)
        case Thinking(text, sealed):
            return max(count(text), sealed // _SEALED_CHARACTERS_PER_TOKEN)
        case Call(_, name, arguments):
            return PER_CALL + count(name) + count(arguments)
        case Result(_, parts):
            return sum(part_tokens(inner, count) for inner in parts)


_HEADROOM = 1.15
_SMALLEST_SAMPLE = 200
_STEEPEST = 2.5


@dataclass(frozen=True)
class Meter:
    """Turns our estimate of a request into the provider's count.

    It is anchored on the last request whose size the provider reported, so only the growth since then is a guess.
    That growth is never priced below the estimate: a ratio learnt on prose says little about the JSON that follows.
    """

    ratio: float = 0.0  # reported growth over estimated growth; 0 before the first sample
    estimated: int = 0
    reported: int = 0

    @property
    def scale(self) -> float:
        return max(1.0, self.ratio * _HEADROOM)

    def tokens(self, estimated: int) -> int:
        if estimated < self.estimated:
            return self.unanchored().tokens(estimated)
        return self.reported + math.ceil(self.scale * (estimated - self.estimated))

    def allows(self, tokens: int) -> int:
        """The largest estimate that stays within `tokens`."""
        return self.estimated + math.floor((tokens - self.reported) / self.scale)

    def unanchored(self) -> "Meter":
        """For a view that lost text: keep any overhead that the provider showed, and forget any discount."""
        return Meter(self.ratio, 0, max(0, self.reported - math.floor(self.scale * self.estimated)))

    def observe(self, estimated: int, reported: int, *, learn: bool) -> "Meter":
        ratio, growth = self.ratio, estimated - self.estimated
        if learn and growth >= _SMALLEST_SAMPLE:
            sample = min(_STEEPEST, (reported - self.reported) / growth)
            ratio = round(max(sample, 0.8 * ratio + 0.2 * sample), 3)  # quick to rise, slow to fall
        return Meter(ratio, estimated, reported)


def parse_budget(budget: int | str | None) -> int | None:
    """`8000`, `"8,000"`, `"8k"` and `"1.5m"` are numbers of tokens; `None` and `"none"` mean no limit."""
    spelt = re.sub("[,_ ]", "", str(budget).lower())
    if spelt == "none":
        return None
    if match := re.fullmatch(r"(\d{1,12})|(\d{1,6}(?:\.\d+)?)([km])", spelt):
        tokens = round(float(match[1] or match[2]) * {None: 1, "k": 1e3, "m": 1e6}[match[3]])
        if tokens > 0:
            return tokens
    raise InvalidInput(f"a budget is a positive number of tokens, such as 8000 or 32k, or none; got {budget!r}")


# The base install has no PDF library, and a price needs only the number of pages.
_PAGE = re.compile(rb"/Type\s*/Page(?![A-Za-z0-9])")
# Since PDF 1.5, the objects that describe pages may be packed into compressed streams.
_OBJECT_STREAM = re.compile(rb"/Type\s*/ObjStm\b.{0,500}?stream\r?\n", re.DOTALL)
_MOST_UNPACKED = 2**25  # bytes, for the whole file


def pdf_pages(url: str) -> int:
    """The pages of a PDF given as a data: URL or as bare base64. 0 for a link, another file, or pages under a lock."""
    try:
        data = base64.b64decode(url.rpartition(",")[2])
    except ValueError:
        return 0
    if b"%PDF-" not in data[:1024]:
        return 0
    pages, room = len(_PAGE.findall(data)), _MOST_UNPACKED
    for piece in data.split(b"endstream"):
        if room > 0 and (header := _OBJECT_STREAM.search(piece)):
            with suppress(zlib.error):  # encrypted, or not compressed and so counted already
                objects = zlib.decompressobj().decompress(piece[header.end() :], room)
                pages += len(_PAGE.findall(objects))
                room -= len(objects)
    return pages
