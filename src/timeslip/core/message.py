"""A provider's message, kept as it came, beside a description that is the same for every provider."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Format = Literal["chat", "anthropic", "responses"]
Role = Literal["system", "user", "assistant", "tool"]

MAX_NESTING = 100
_LARGEST_COUNT = 10**9  # of tokens
_SIGNATURE = "extra_content"  # the field of a call in which Gemini seals the thinking that led to it


@dataclass(frozen=True)
class Usage:
    """Tokens as the provider reported them. `input_tokens` is the whole prompt, cached or not."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_5m_tokens: int = 0  # of those, the ones whose lifetime was reported
    cache_write_1h_tokens: int = 0
    service_tier: str = ""  # empty for the standard one, and for a sum over several

    def __add__(self, other: "Usage") -> "Usage":
        tokens = {name: count + vars(other)[name] for name, count in vars(self).items() if name.endswith("_tokens")}
        tiers = {usage.service_tier for usage in (self, other) if usage.input_tokens}
        return Usage(**tokens, service_tier=tiers.pop() if len(tiers) == 1 else "")


@dataclass(frozen=True)
class Reply:
    """One answer, as the provider's own JSON. The Responses API answers with several items, the others with one."""

    messages: list[dict[str, Any]]
    usage: Usage | None = None
    truncated: bool = False  # it stopped at the cap on output


def counts(*reported: Any) -> list[int]:
    """Another program's token counts, with 0 for whatever cannot be one. A wrong count should not cost us a reply."""
    return [int(count) if _can_be_a_count(count) else 0 for count in reported]


def _can_be_a_count(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value <= _LARGEST_COUNT


@dataclass(frozen=True)
class Block:
    # The provider's JSON for this part, so that rewriting one part of a message leaves the others untouched.
    raw: Json | None = field(default=None, kw_only=True, compare=False, repr=False)
    edited: bool = field(default=False, kw_only=True, compare=False, repr=False)  # it no longer matches `raw`

    @property
    def stored(self) -> Json | None:
        return None if self.edited else self.raw


@dataclass(frozen=True)
class Text(Block):
    text: str


@dataclass(frozen=True)
class Media(Block):
    kind: Literal["image", "file", "audio"]
    url: str | None = None  # a web address or a data: URL; None when only its own provider can resolve it
    name: str | None = None


@dataclass(frozen=True)
class Opaque(Block):
    """A block that only its provider understands: a server-side tool, or a type we have never seen."""

    kind: str
    text: str = ""


@dataclass(frozen=True)
class Thinking(Block):
    text: str = ""
    sealed: int = 0  # characters of signature or encrypted content
    bound: bool = False  # valid only while everything before it is unchanged


@dataclass(frozen=True)
class Call(Block):
    """A tool call. `arguments` is the text that the model wrote, usually a JSON object."""

    id: str
    name: str
    arguments: str

    def unsigned(self) -> "Call":
        return replace(self, raw=self.raw and {key: value for key, value in self.raw.items() if key != _SIGNATURE})


def is_built_in(call: Call) -> bool:
    """Whether the provider defines the shape of its result, which then has no room for words."""
    return call.raw is not None and call.raw.get("type") == call.name


@dataclass(frozen=True)
class Result(Block):
    call_id: str
    parts: tuple[Text | Media | Opaque, ...]
    error: bool = False


Part = Text | Media | Opaque | Thinking | Call | Result


def flattened(parts: Iterable[Part]) -> Iterator[Part]:
    """Each part, and after a result those inside it."""
    for part in parts:
        yield part
        if isinstance(part, Result):
            yield from part.parts


def holds_thinking(part: Part) -> bool:
    return isinstance(part, Thinking) or (isinstance(part, Call) and _SIGNATURE in (part.raw or {}))


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


def joined_text(content: str | list[Json]) -> str:
    """System text, which is a string or a list of text blocks."""
    return content if isinstance(content, str) else "\n".join(block["text"] for block in content)


def text_of(parts: tuple[Part, ...]) -> str:
    """What recall searches and paging returns. Thinking is left out: providers do not want it quoted back."""
    pieces = []
    for part in parts:
        match part:
            case Text(text) | Opaque(_, text):
                pieces.append(text)
            case Call(_, name, arguments):
                pieces.append(f"{name}({arguments})")
            case Result(_, inner):
                pieces.append(text_of(inner))
    return "\n".join(filter(None, pieces))


class Tagged(NamedTuple):
    """Text between two tags whose name has several words, as in `<system-reminder>`."""

    place: int  # of the part that it is in
    tag: str
    text: str  # with its tags
    has_its_own_lines: bool
    start: int  # in the text that it is in


_OPENING_TAG = re.compile(r"<([a-z][a-z\d]*+(?:[-_][a-z\d]++)++)[ >]", re.IGNORECASE)


def tagged_spans(text: str) -> Iterator[tuple[str, int, int]]:
    """Each block's tag, start and end. Looks know blocks by their order, so this may not change."""
    position, never_closed = 0, set()
    while opening := _OPENING_TAG.search(text, position):
        tag, position = opening[1], opening.end()
        if tag in never_closed or (closing := text.find(f"</{tag}>", position)) < 0:
            never_closed.add(tag)
            continue
        # An earlier opening only mentions the tag.
        start = max(text.rfind(f"<{tag}{after}", opening.start(), closing) for after in "> ")
        position = closing + len(tag) + 3
        yield tag, start, position


@dataclass(frozen=True)
class Message:
    format: Format
    role: Role  # "tool" for any message that holds results, whatever its provider calls it
    parts: tuple[Part, ...]
    raw: Json

    @cached_property
    def text(self) -> str:
        return text_of(self.parts)

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        return tuple(part for part in self.parts if isinstance(part, Call))

    @cached_property
    def results(self) -> tuple[Result, ...]:
        return tuple(part for part in self.parts if isinstance(part, Result))

    @cached_property
    def tagged(self) -> tuple[Tagged, ...]:
        """In its texts and those of its results, in order."""
        found = []
        for place, part in enumerate(self.parts):
            for inner in part.parts if isinstance(part, Result) else [part]:
                text = inner.text if isinstance(inner, Text) else ""
                for tag, start, end in tagged_spans(text):
                    before, after = text[start - 1 : start], text[end : end + 1]
                    on_its_own = before in ("", "\n", ">") and after in ("", "\n", "\r", "<")
                    found.append(Tagged(place, tag, text[start:end], on_its_own, start))
        return tuple(found)

    def places(self, wanted: Callable[[Part], bool]) -> tuple[int, ...]:
        """Where the wanted parts are, among all of its parts."""
        return tuple(at for at, part in enumerate(self.parts) if wanted(part))

    @property
    def from_user(self) -> bool:
        """A prompt, or results with a user's words beside them."""
        return self.role == "user" or (self.role == "tool" and len(self.results) < len(self.parts))

    @property
    def is_hosted_output(self) -> bool:
        """Whether it is the result of a tool that the provider ran itself, in the middle of a reply."""
        return "id" in self.raw and self.raw.get("type") in ("shell_call_output", "clock_call_output")

    @property
    def speech(self) -> str:
        """The plain text alone, without calls or results."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))
