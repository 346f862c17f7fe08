"""The JSON handling that the protocols share: checking, copying, moving cache marks, and reading usage."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from timeslip.core import wording
from timeslip.core.message import MAX_NESTING, Json, Media, Opaque, Text, Usage, counts
from timeslip.errors import InvalidInput, ModelError

Content = Text | Media | Opaque  # what a prompt or a result is made of

# What code raises when it is given another program's JSON, and that is not of the shape that it expects.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")

_LOOKED_AT = 4  # of a client's last messages, for its cache mark
_TIERS = ("batch", "flex", "priority", "fast", "ultrafast")  # that may have prices of their own
_TYPES: dict[type, str] = {str: "a string", list: "a list", dict: "an object", type(None): "null"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_WORDS = re.compile(r"type|status|data|signature|encrypted.*|cache_control|(.*_)?id")
_ENCODED = re.compile(r"data:|[A-Za-z0-9+/_-]{200}")


@contextmanager
def reading(complaint: str) -> Iterator[None]:
    """For code that looks into what a provider sent, and so can fail only by its fault. Raises `ModelError`."""
    try:
        yield
    except MALFORMED as error:
        raise ModelError(complaint) from error


def without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys}


def filled(**fields: Any) -> Json:
    """Those of `fields` that are not empty."""
    return {key: value for key, value in fields.items() if value}


def as_blocks(content: str | list[Json], text_type: str = "text") -> list[Json]:
    if isinstance(content, str):
        return [{"type": text_type, "text": content}]
    return content


def plain_json(value: Any, where: str, depth: int = 0) -> Any:
    """A deep copy made of JSON's types alone."""
    if value is None or type(value) in (str, bool, int):
        return value
    if isinstance(value, str):
        return "".join(value)  # an enum's member becomes its text
    if isinstance(value, int | float) and math.isfinite(value):
        return float(value) if isinstance(value, float) else int(value)
    if depth > MAX_NESTING:
        raise InvalidInput(f"{where[:60]} is nested more than {MAX_NESTING} deep")
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise InvalidInput(f"{where} has a key that is not a string")
        return {
            plain_json(key, where): plain_json(item, f"{where}.{key}" if depth else key, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain_json(item, f"{where}[{i}]", depth + 1) for i, item in enumerate(value)]
    if hasattr(value, "to_dict") and hasattr(value, "model_dump"):
        # An SDK object. `to_dict` gives what the provider sent; `model_dump` would add every default.
        return plain_json(value.to_dict(mode="json", warnings=False), where, depth)
    raise InvalidInput(f"{where} is not JSON: {type(value).__name__} {value!r:.40}")


def for_sending(value: Any) -> Any:
    """A deep copy without lone surrogates, which no SDK can encode."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {key if key.isascii() else for_sending(key): for_sending(item) for key, item in value.items()}
    if isinstance(value, list):
        return [for_sending(item) for item in value]
    return value


def need(raw: Json, key: str, *types: type, at: str = "") -> Any:
    value = raw.get(key)
    if not isinstance(value, types):
        found = f"{value!r:.40}" if key in raw else "missing"
        wanted = " or ".join(_TYPES[kind] for kind in types)
        raise InvalidInput(f"malformed message: {at}{key} must be {wanted}, but is {found}")
    return value


def need_role(raw: Json, *roles: str) -> str:
    role: str = need(raw, "role", str)
    if role not in roles:
        raise InvalidInput(f"malformed message: role must be one of {', '.join(roles)}, but is {role!r:.40}")
    return role


def content_parts(content: str | list[Any], at: str, read: Callable[..., Any], *context: str) -> tuple[Any, ...]:
    """The parts of a string, or of a list of blocks, each made by `read(block, its path, *context)`."""
    if isinstance(content, str):
        return (Text(content),)
    parts = []
    for i, block in enumerate(content):
        if not isinstance(block, dict):
            raise InvalidInput(f"malformed message: {at}[{i}] must be an object, but is {block!r:.40}")
        parts.append(read(block, f"{at}[{i}].", *context))
    return tuple(parts)


def parse_arguments(arguments: str) -> Json | None:
    """None unless the model wrote a JSON object, or nothing at all."""
    try:
        value = plain_json(json.loads(arguments or "{}"), "arguments")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def arguments_object(arguments: str) -> Json:
    value = parse_arguments(arguments)
    return {wording.RAW_ARGUMENTS: arguments} if value is None else value


dumps = json.JSONEncoder(ensure_ascii=False).encode


def readable(value: Any) -> str:
    """The words inside a block of unknown shape, without its ids and encrypted fields."""
    if isinstance(value, dict):
        is_text = value.get("type") == "text"  # then `data` is a document's own text
        value = [item for key, item in value.items() if (is_text and key == "data") or not _NOT_WORDS.fullmatch(key)]
    if isinstance(value, list):
        return "\n".join(filter(None, map(readable, value)))
    if isinstance(value, str) and not _ENCODED.match(value):
        return value
    return ""


def opaque(kind: str, block: Json) -> Opaque:
    return Opaque(kind, readable(block), raw=block)


def with_their_marks(theirs: list[Json], ours: list[Json], text_type: str) -> list[Json]:
    """Our messages, with a client's cache marks on its system text, and its latest mark at the end.

    For OpenAI's protocols. A client moves its mark along, so the stored ones would pile up past the limit.
    """
    if not ours:
        return ours
    kept = []
    for their, our in zip(theirs, ours[:-1], strict=False):
        if their.get("role") not in ("system", "developer") or _unmarked(their) != _unmarked(our):
            break
        kept.append(their)
    opening = len(kept)
    *earlier, last = map(_unmarked, ours[opening:])
    for message in reversed(theirs[opening:][-_LOOKED_AT:]):
        if mark := _marks(message):
            return [*kept, *earlier, last | mark]
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        if (mark := next(filter(None, map(_marks, blocks)), {})) and last.get("content"):
            *rest, end = as_blocks(last["content"], text_type)
            return [*kept, *earlier, last | {"content": [*rest, end | mark]}]
    return [*kept, *earlier, last]


def _marks(holder: Json) -> Json:
    return {key: holder[key] for key in CACHE_MARKS if holder.get(key)}


def _unmarked(holder: Json) -> Json:
    if len(holder) == 2 and isinstance(holder.get("content"), str):  # the usual case: a role, and its text
        return holder
    if any(key in holder for key in CACHE_MARKS):
        holder = without(holder, *CACHE_MARKS)
    for field in ("content", "output"):
        if isinstance(blocks := holder.get(field), list):
            holder = holder | {field: [_unmarked(block) if isinstance(block, dict) else block for block in blocks]}
    return holder


def anthropic_usage(usage: Json) -> Usage:
    kinds = ("input", "cache_read_input", "cache_creation_input", "output")
    fresh, read, written, output = counts(*(usage.get(f"{kind}_tokens") for kind in kinds))
    short, long = _details(usage, "cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    tier = _tier(usage.get("speed")) or _tier(usage.get("service_tier"))
    return Usage(fresh + read + written, output, read, written, short, long, tier)


def openai_usage(usage: Json, input_name: str, output_name: str, tier: Any) -> Usage:
    """Its two protocols differ only in these names."""
    prompt, output, total = counts(usage.get(input_name), usage.get(output_name), usage.get("total_tokens"))
    read, written = _details(usage, f"{input_name}_details", "cached_tokens", "cache_write_tokens")
    [reasoning] = _details(usage, f"{output_name}_details", "reasoning_tokens")
    # Gemini and xAI leave reasoning out of the output. Some gateways leave the cache out of the prompt instead.
    apart = total - prompt - output
    if apart > 0 and apart != read + written:
        output += apart
    elif reasoning > output:
        output += reasoning
    return Usage(prompt, output, read, written, service_tier=_tier(tier))


def _details(usage: Json, field: str, *names: str) -> list[int]:
    details = usage[field] if isinstance(usage.get(field), dict) else {}
    return counts(*map(details.get, names))


def _tier(reported: Any) -> str:
    return str(reported) if reported in _TIERS else ""
