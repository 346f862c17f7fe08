"""What a tool returned, as text and pictures for the model.

Each picture is taken out, wherever in the value it is, and a label stays in its place.
"""

import base64
import dataclasses
import hashlib
import io
import re
import sys
import warnings
from contextlib import suppress
from typing import Any

from timeslip.core import wording
from timeslip.core.message import Media
from timeslip.errors import TimeslipWarning
from timeslip.formats import check_size
from timeslip.formats.wire import dumps
from timeslip.turn.tools import Outcome

# How each kind of picture that all providers take begins. They refuse one whose declared type is not its real one.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
_DATA_URL = re.compile(r"data:[\w.+/-]+;base64,([A-Za-z0-9+/=\s]+)")


def outcome_of(value: Any, *, as_lines: bool = False) -> Outcome:
    """Text as it is, and anything else as JSON. A list is set out in lines if it has pictures, or with `as_lines`.

    Raises `InvalidInput` if it is too large for a message.
    """
    pictures: list[Media] = []
    plain = _plain(value, pictures)
    if isinstance(plain, list) and (pictures or as_lines):
        text = "\n".join(map(_text, plain))
    elif isinstance(plain, str):
        text = plain
    else:
        text = dumps(plain)
    check_size([text, *(picture.url for picture in pictures)])
    return Outcome(text, media=tuple(pictures))


def _text(item: Any) -> str:
    match item:
        case str(text) | {"type": "text" | "input_text", "text": str(text)}:
            return text
    return dumps(item)


def _plain(value: Any, pictures: list[Media]) -> Any:
    """`value` as plain JSON. Its pictures are added to `pictures`."""
    import pydantic_core

    url = _address_in_block(value)
    if url and url.startswith(("http://", "https://")):
        return _label(url, pictures)
    if (data := _data_of(url or value)) is not None:
        return _bytes(data, pictures)
    match value:
        case _ if value is None or type(value) in (str, int, float, bool):
            return value
        case dict():
            return pydantic_core.to_jsonable_python(
                {key: _plain(inner, pictures) for key, inner in value.items()}, fallback=str
            )
        case list() | tuple():
            return [_plain(inner, pictures) for inner in value]
    return _object(value, pictures)


def _object(value: Any, pictures: list[Media]) -> Any:
    import pydantic
    import pydantic_core

    has_its_own_serializer = hasattr(value, "__pydantic_serializer__")  # which may mask a field
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not has_its_own_serializer:
        return _plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, pictures)
    try:
        plain = pydantic_core.to_jsonable_python(value, fallback=lambda unknown: _unknown(unknown, pictures))
    except (UnicodeDecodeError, pydantic_core.PydanticSerializationError):
        if not isinstance(value, pydantic.BaseModel):
            raise
        plain = value.model_dump(by_alias=True)  # it holds bytes that are not text
    return _plain(plain, pictures)


def _unknown(value: Any, pictures: list[Media]) -> str:
    if (data := _data_of(value)) is not None:
        return _bytes(data, pictures)
    return str(value)


def _address_in_block(value: Any) -> str | None:
    """The URL of an image block, as Chat Completions, Responses, Anthropic or MCP spells it."""
    match value:
        case {"type": "image_url" | "input_image", "image_url": str(url) | {"url": str(url)}}:
            return url
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return url
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return f"data:image/unknown;base64,{data}"
        case {"type": "image", "data": str(data)} if "mimeType" in value or "mime_type" in value:
            return f"data:image/unknown;base64,{data}"
    return None


def _data_of(value: Any) -> bytes | None:
    """The bytes that it stands for, if any. Text does only if all of it is one data: URL."""
    pillow = sys.modules.get("PIL.Image")  # whoever made one has imported it
    match value:
        case str() if url := _DATA_URL.fullmatch(value):
            with suppress(ValueError):
                return base64.b64decode(url[1])
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case io.BytesIO():
            return value.getvalue()
        case _ if pillow and isinstance(value, pillow.Image):
            return _as_png(value)
    return None


def _bytes(data: bytes, pictures: list[Media]) -> str:
    for media_type, signature in _SIGNATURES.items():
        if signature.match(data):
            return _label(f"data:{media_type};base64,{base64.b64encode(data).decode()}", pictures)
    try:
        return data.decode()
    except UnicodeDecodeError:
        what = f"{len(data):,} bytes of binary data"
    warnings.warn(
        f"a tool returned {what}, which the model is not shown: return UTF-8 text, or a PNG, JPEG, GIF or WebP picture",
        TimeslipWarning,
        stacklevel=1,
    )
    return wording.left_out(what)  # not an error, which would invite the model to run the tool again


def _label(url: str, pictures: list[Media]) -> str:
    """With a digest, so that two results have the same text only if they have the same pictures."""
    pictures.append(Media("image", url))
    digest = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:8]
    return f"[picture {len(pictures)}, id {digest}]"


def _as_png(image: Any) -> bytes:
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):  # those that PNG can hold
        image = image.convert("RGBA")
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
