"""Statements: text that a client injects, such as a mode, a folder's rules or a sub-agent's report.

A client says each once, and no call can fetch it again. So they are found by their shape, and not from a list: of those
of one kind, the latest stands.
"""

import json
import re
from typing import NamedTuple

from timeslip.core.message import Message, Opaque, Result, Tagged, Text
from timeslip.policy import clients

_OPENING_WORDS = 8
_AT_EACH_END = 50  # tagged blocks of a message, between which there is only markup that was pasted or read
_LOOKED_AT = 2_000  # characters, for the files and ids that a statement names
_WORD = re.compile(r"[^\W\d_]+")
_NAME = re.compile(
    r"[\w.~-]*+(?:/[\w.-]++)++"  # a path
    r"|\b[\w-]++\.[a-z]{1,5}\b"  # a file
    r"|\b(?=[a-z]*+\d)(?=\d*+[a-z])[a-z\d]{6,}\b"  # letters mixed with digits
    r"|(?:(?<![a-z])id\W{1,4}|#)[\w-]++",
    re.IGNORECASE,
)
_NEWS = re.compile(
    r"\A\s*<[\w-]*(notification|report|diagnostics)|<[\w-]+-(notification|diagnostics)>|(\n *\d+\t.*){10}"
)
_WRAPS_A_PROMPT = re.compile(r"(user|human)[-_](query|prompt|request|input|message)")
_OF_A_HOSTED_TOOL = re.compile(r"_call$|_output$|^program$")


class Statement(NamedTuple):
    kind: object
    block: int | None = None  # which of its message's tagged blocks it is; None if it is the whole message
    result: int | None = None  # the place of the result that it is inside, where a page could have forged it


def statements_in(message: Message, *, opens_a_turn: bool) -> list[Statement]:
    """`opens_a_turn` says that the model had finished, so a user's message here must be a prompt if any is."""
    if message.role == "assistant":
        return _unknown_item(message)
    if message.role == "system" or message.raw.get(clients.PURPOSE) == "injected":
        return [Statement(_kind(message.text))]
    if clients.is_a_result(message) or clients.asks_for_a_summary(message):
        return []
    found = []
    for number, block in enumerate(message.tagged):
        is_data = _AT_EACH_END <= number < len(message.tagged) - _AT_EACH_END
        if is_data or clients.relayed(block.text):  # those are the user's words
            continue
        if isinstance(result := message.parts[block.place], Result):
            if _is_at_an_end(block, result, message):
                found.append(Statement(_kind(block.text), number, block.place))
        elif clients.is_injected(block.tag):
            found.append(Statement(_kind(block.text), number))
        elif block.has_its_own_lines and not _WRAPS_A_PROMPT.fullmatch(block.tag):
            may_be_typed = not message.results and block.text != message.speech.strip()
            found.append(Statement(_whole_kind(block.text) if may_be_typed else _kind(block.text), number))
    if opens_a_turn and message.role == "user" and not has_words(message, found):
        # Some clients wrap the prompt itself in a tag.
        found = [one for one in found if one.block is not None and clients.is_injected(message.tagged[one.block].tag)]
    if message.role == "user" and not found and not clients.is_typed(message):
        return [Statement(_kind(message.text))]
    return found


def is_news(text: str) -> bool:
    """Whether a statement tells of something that happened, such as a report or a changed file, and orders nothing."""
    return bool(_NEWS.search(text[:_LOOKED_AT]))


def has_words(message: Message, statements: list[Statement]) -> bool:
    """Whether a user's message holds anything besides its results and these statements."""
    if not clients.is_typed(message) or any(one.block is None for one in statements):
        return False
    if any(not isinstance(part, Text | Result) for part in message.parts):
        return True
    rest = message.speech
    for one in statements:
        if one.block is not None and one.result is None:
            rest = rest.replace(message.tagged[one.block].text, "", 1)
    return bool(rest.strip())


def _unknown_item(message: Message) -> list[Statement]:
    match message.format, message.parts:
        case "responses", [Opaque(kind) as part] if not (_OF_A_HOSTED_TOOL.search(kind) or clients.changes_tools(part)):
            return [Statement(_whole_kind(json.dumps({**message.raw, "id": None})))]
    return []


def _is_at_an_end(block: Tagged, result: Result, message: Message) -> bool:
    """A client adds its words before or after a tool's. A tag in the middle, or around it all, is the output's own."""
    whole = "\n".join(part.text for part in result.parts if isinstance(part, Text))
    before, _, after = whole.rpartition(block.text)
    for other in message.tagged[-_OPENING_WORDS:]:
        after = after.replace(other.text, "", 1)
    if clients.is_injected(block.tag):
        return not (before.strip() and after.strip())
    return block.has_its_own_lines and bool(before.strip()) and not after.strip()


def _whole_kind(text: str) -> object:
    """For what only the same words may replace: a user may have typed it, or nothing shows what it is about."""
    return *_WORD.findall(text), *_NAME.findall(text)


def _kind(text: str) -> object:
    """Its tag and its opening words, less numbers; and the files and ids that it names."""
    opening = text[:_LOOKED_AT]
    tag, closed, rest = opening.partition(">")
    if not (closed and tag.lstrip().startswith("<")):
        tag, rest = "", opening
    return *_WORD.findall(tag), *_WORD.findall(rest)[:_OPENING_WORDS], frozenset(_NAME.findall(opening))
