"""Cache marks in OpenAI's protocols. A client moves its mark along, so the stored ones would pile up past the limit."""

from itertools import takewhile

from timeslip.core.message import Json
from timeslip.formats.wire import as_blocks, without

CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_LOOKED_AT = 4  # of the client's last messages


def moved(theirs: list[Json], ours: list[Json], text_type: str) -> list[Json]:
    """Our messages, with the client's marks on its system text, and its latest mark at the end."""
    if not ours:
        return ours
    kept = [a for a, _ in takewhile(_same_system_text, zip(theirs, ours[:-1], strict=False))]
    opening = len(kept)
    *earlier, last = map(_unmarked, ours[opening:])
    for message in reversed(theirs[opening:][-_LOOKED_AT:]):
        if mark := _marks(message):
            return [*kept, *earlier, last | mark]
        if (mark := _block_marks(message)) and last.get("content"):
            *rest, end = as_blocks(last["content"], text_type)
            return [*kept, *earlier, last | {"content": [*rest, end | mark]}]
    return [*kept, *earlier, last]


def _same_system_text(pair: tuple[Json, Json]) -> bool:
    return pair[0].get("role") in ("system", "developer") and _unmarked(pair[0]) == _unmarked(pair[1])


def _block_marks(message: Json) -> Json:
    """The marks of the first block that has any."""
    if not isinstance(message.get("content"), list):
        return {}
    return next(filter(None, map(_marks, message["content"])), {})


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
