"""From the bytes of a text file to its characters."""

import codecs
import re

from timeslip.documents.content import Unreadable
from timeslip.documents.wording import counted

# A log's terminal codes and its padding would pass for binary. NULs go in fours, which keeps UTF-16 and -32 in step.
_LOG_NOISE = re.compile(rb"(?:\x1b\(B)?\x1b\[|\0{8}(?:\0{4})*+")
_NULS = re.compile(r"\0+")


def decode(data: bytes) -> tuple[str, str]:
    """The text, and a notice if some bytes could not be read. Raises `Unreadable` for a binary file."""
    import chardet

    sample = _LOG_NOISE.sub(b"", data)
    encoding = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise Unreadable("a binary file")
    text, notice = data.decode(encoding, "replace"), ""
    if lost := len(text) - len(data.decode(encoding, "ignore")):
        notice = f"not valid {codecs.lookup(encoding).name} in {counted(lost, 'place')}; the rest was read"
    return _NULS.sub(" ", text).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), notice
