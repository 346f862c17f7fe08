"""A request's JSON. Bodies are long, and pydantic's parser is several times quicker than the standard one."""

import json
from typing import Any

import pydantic_core

from timeslip.core.message import Json
from timeslip.errors import InvalidInput


def parse(raw: bytes) -> Any:
    try:
        return pydantic_core.from_json(raw, cache_strings="keys")
    except ValueError:  # it refuses a lone surrogate, which a client makes by cutting text between UTF-16 units
        try:
            return json.loads(raw)
        except (ValueError, RecursionError):
            raise InvalidInput("its body is not JSON") from None


def serialise(body: Json) -> bytes:
    try:
        return pydantic_core.to_json(body)
    except ValueError:
        return json.dumps(body).encode()
