"""A request's body: reading it within the limit, unpacking it, its JSON, and masking redacted text in it."""

import gzip
import io
import json
import zlib
from contextlib import suppress

import pydantic_core
import zstandard
from starlette.requests import Request

from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.formats import accept
from timeslip.formats.contract import Dialect
from timeslip.proxy.fallback import bound_seals, without_thinking
from timeslip.upkeep.fingerprints import Fingerprints

LARGEST_BODY = 256 * 2**20  # a client that never compacts sends every screenshot that it has taken


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"a request may have {LARGEST_BODY >> 20} MB at most"


async def read(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise TooLarge
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > LARGEST_BODY:
            raise TooLarge
    return b"".join(chunks)


def unpacked(raw: bytes, encoding: str) -> bytes:
    """Raises `InvalidInput` if we cannot unpack it, and `TooLarge`."""
    try:
        match encoding.strip().lower():
            case "identity":
                return raw
            case "gzip":
                raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(LARGEST_BODY + 1)
            case "zstd":
                raw = zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True).read(LARGEST_BODY + 1)
            case _:
                raise InvalidInput("its body is compressed, and with neither gzip nor zstd")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise InvalidInput("its compressed body is damaged") from None
    if len(raw) > LARGEST_BODY:
        raise TooLarge
    return raw


def parse(raw: bytes) -> Json:
    """Bodies are long, and pydantic's parser is several times quicker than the standard one."""
    try:
        body = pydantic_core.from_json(raw, cache_strings="keys")
    except ValueError:  # it refuses a lone surrogate, which a client makes by cutting text between UTF-16 units
        try:
            body = json.loads(raw)
        except (ValueError, RecursionError):
            raise InvalidInput("its body is not JSON") from None
    if not isinstance(body, dict):
        raise InvalidInput("its body is not a JSON object")
    return body


def serialise(body: Json) -> bytes:
    try:
        return pydantic_core.to_json(body)
    except ValueError:
        return json.dumps(body).encode()


def masked(payload: bytes, dialect: Dialect | None, redacted: Fingerprints) -> bytes:
    """There is no `dialect` if it is not a request for a reply."""
    try:
        body = parse(payload)
    except InvalidInput:  # such as an upload
        for text, mask in redacted.found_in(payload).items():
            payload = payload.replace(text, mask.encode())
        return payload
    new = redacted.masked(body)
    if new is body:
        return payload
    if dialect and isinstance(new.get(dialect.HISTORY), list):
        with suppress(InvalidInput):  # the provider may understand what we do not
            new = _without_broken_seals(dialect, body, new)
    return serialise(new)


def _without_broken_seals(dialect: Dialect, old: Json, new: Json) -> Json:
    """The provider would refuse thinking that was signed over text which has now changed."""
    messages = [accept(raw, dialect.FORMAT) for raw in new[dialect.HISTORY]]
    changed = dialect.system_and_tools(old) != dialect.system_and_tools(new)
    broken: set[str] = set()
    for raw, message in zip(old[dialect.HISTORY], messages, strict=True):
        changed = changed or raw != message.raw
        if changed:
            broken |= bound_seals([message])
    if not broken:
        return new
    return without_thinking(dialect, new, messages, broken)
