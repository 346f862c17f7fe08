"""From the bytes of a text file to its characters."""

import re

from timeslip_readers.content import Unreadable

# A log's terminal codes and its padding would pass for binary. NULs go in fours, which keeps UTF-16 and -32 in step.
_LOG_NOISE = re.compile(rb"(?:\x1b\(B)?\x1b\[|\0{8}(?:\0{4})*+")
# Beside the web's encodings and ISO's. With the Mac's or the rest of DOS's, a Windows € is taken for a letter.
_DOS = ["cp437", "cp850", "cp852", "cp866"]
# chardet rules out UTF-8 at any stray byte that it sees, so it reads only the first 1,000 that are not ASCII.
_EVIDENCE = re.compile(rb"(?:[\0-\x7f]*+[\x80-\xff]?){1000}")
_NULS = re.compile(r"\0+")


def decode(data: bytes) -> tuple[str, str]:
    """The text, and a notice if its encoding is a guess or some bytes are lost. Raises `Unreadable` if binary."""
    import chardet
    from chardet.registry import REGISTRY

    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    candidates: list[str] = [known.name for known in REGISTRY.values() if known.era & eras]
    sample = _LOG_NOISE.sub(b"", data)
    candidates += _DOS
    enough = next(_EVIDENCE.finditer(sample)).end() + 1
    guess = chardet.detect(sample, include_encodings=candidates, prefer_superset=True, max_bytes=enough)
    encoding = guess["encoding"]
    if encoding is None:
        raise Unreadable("a binary file")
    text, notices = data.decode(encoding, "replace"), []
    if not encoding.lower().startswith("utf") and text.encode() != data:
        notices.append(f"not Unicode, so it was read as {encoding}: if letters look wrong, save it as UTF-8")
    if lost := len(text) - len(data.decode(encoding, "ignore")):
        noun = "place" if lost == 1 else "places"
        notices.append(f"not valid {encoding} in {lost:,} {noun}; the rest was read")
    return _NULS.sub(" ", text).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), "; ".join(notices)


def as_utf8(data: bytes, charset: str) -> bytes:
    """Text in the charset that a message declares for it. Bytes that belie it are left for `decode` to judge."""
    import webencodings

    declared = webencodings.lookup(charset)
    if declared is None or charset == "us-ascii":  # which is written by default, whatever the bytes
        return data
    try:
        return data.decode(declared.codec_info.name).encode()
    except (UnicodeError, LookupError):
        return data
