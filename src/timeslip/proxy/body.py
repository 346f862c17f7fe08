"""A client's request: reading its body within the limit, unpacking it, and the JSON and messages in it."""

import gzip
import io
import json
import zlib
from dataclasses import dataclass
from typing import Literal

import httpx2
import pydantic_core
import zstandard
from starlette.requests import Request

from timeslip.core.message import Json, Message
from timeslip.errors import InvalidInput
from timeslip.formats import accept
from timeslip.formats.contract import Dialect

LARGEST_BODY = 256 * 2**20  # a client that never compacts sends every screenshot that it has taken
Wanted = Literal["reply", "count", "other"]  # a model's reply, the size of a request for one, or anything else


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"a request may have {LARGEST_BODY >> 20} MB at most"


@dataclass
class Asked:
    """A client's request. Reading its body raises `InvalidInput` if it is not one that we understand."""

    request: Request
    dialect: Dialect
    wants: Wanted
    urls: list[httpx2.URL]
    raw: bytes

    # Not `cached_property`: before Python 3.12 it has one lock for all instances, so a large body would hold up others.
    _body: Json | None = None

    @property
    def unpacked(self) -> bytes:
        return _unpacked(self.raw, self.request.headers.get("content-encoding", "identity"))

    @property
    def body(self) -> Json:
        if self._body is None:
            self._body = parse(self.unpacked)
        return self._body

    @property
    def history(self) -> list[Json]:
        history = self.body.get(self.dialect.HISTORY)
        if isinstance(history, str) and self.dialect.FORMAT == "responses":
            return [{"role": "user", "content": history}]
        if not isinstance(history, list):
            raise InvalidInput(f"its {self.dialect.HISTORY} field is malformed")
        return history

    def messages(self) -> list[Message]:
        return [accept(raw, self.dialect.FORMAT) for raw in self.history]


async def read(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise TooLarge
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > LARGEST_BODY:
            raise TooLarge
    return b"".join(chunks)


def _unpacked(raw: bytes, encoding: str) -> bytes:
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
