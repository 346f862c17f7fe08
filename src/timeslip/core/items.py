"""What a view is made of: stored messages, each shown in some way, and text that we inserted."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from timeslip.core import wording
from timeslip.core.entries import WHOLE, CallKey, Look, Said, Trace
from timeslip.core.excerpts import Excerpt, written_out
from timeslip.core.message import Call, Media, Message, Opaque, Part, Result, Text, Thinking, holds_thinking, text_of
from timeslip.core.tokens import PER_MESSAGE, Counter, part_tokens
from timeslip.core.tool_costs import found_tokens


@dataclass(frozen=True)
class Shown:
    """A stored message in a view. `parts` and `tokens` are those of what its `look` leaves of it."""

    id: str
    number: int
    look: Look
    said: Said = field(compare=False)
    written: int = field(compare=False)  # what the provider said it cost to write, hidden thinking included
    parts: tuple[Part, ...] = field(compare=False, default=())
    tokens: int = field(compare=False, default=0)
    deferred: Mapping[str, int] = field(compare=False, repr=False, default_factory=dict)  # its view's

    @property
    def message(self) -> Message:
        return self.said.message

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def round(self) -> int:
        return self.said.round

    @property
    def calls(self) -> list[tuple[CallKey, Call]]:
        keys = [CallKey(self.number, at) for at in range(len(self.message.calls)) if at not in self.look.hidden_calls]
        shown = [part for part in self.parts if isinstance(part, Call)]
        return list(zip(keys, shown, strict=True))

    @property
    def has_bound_thinking(self) -> bool:
        return any(isinstance(part, Thinking) and part.bound for part in self.parts)

    def looking(self, look: Look, count: Counter) -> "Shown":
        parts = _parts(self.message, self.number, look)
        tokens = PER_MESSAGE + sum(part_tokens(part, count) for part in parts)
        if self.message.role == "system" and self.message.format == "anthropic":  # it may need a user line before it
            tokens += PER_MESSAGE + count(wording.NOTHING_NEW)
        if any(isinstance(part, Thinking) and part.sealed for part in parts):
            tokens = max(tokens, self.written)
        tokens += found_tokens(parts, self.deferred)
        return Shown(self.id, self.number, look, self.said, self.written, parts, tokens, self.deferred)

    def changed(self, count: Counter, **changes: Any) -> "Shown":
        look = self.look._replace(**changes)
        return self if look == self.look else self.looking(look, count)

    def without_thinking(self, count: Counter) -> "Shown":
        """As it is shown to a model that did not write it."""
        if any(map(holds_thinking, self.message.parts)):
            return self.changed(count, thinking=False, signatures=False)
        return self


def show(id: str, number: int, said: Said, trace: Trace | None, look: Look, count: Counter) -> Shown:
    written = trace.usage.output_tokens if trace and trace.usage else 0
    return Shown(id, number, look, said, written).looking(look, count)


Kind = Literal["pointer", "note", "table", "warning", "notice", "line", "instruction", "waiting", "excerpts"]


class Traits(NamedTuple):
    """What one kind of inserted text may do."""

    label: str  # among the parts of a view, for a person
    quotes: bool = False  # a model or a tool, and so never takes the user's or the system's role
    redrawn: bool = False  # a cut drops it, and writes it afresh if it is still due
    carried: bool = False  # through a fold, as messages are


KINDS: dict[Kind, Traits] = {
    "pointer": Traits("thread", quotes=True, redrawn=True),  # a stand-in for archived messages
    "excerpts": Traits("working set", quotes=True, redrawn=True),
    "note": Traits("notes", quotes=True, carried=True),
    "table": Traits("table", quotes=True, redrawn=True),
    "warning": Traits("timeslip's words", redrawn=True),  # the reminder that a cut is near
    "notice": Traits("timeslip's words"),  # any other words of ours
    "line": Traits("timeslip's words", redrawn=True),  # that the user has said nothing new
    "instruction": Traits("your words"),  # sent as the user's
    "waiting": Traits("timeslip's words"),  # in place of the result of a call that has yet to be decided
}
QUOTING = tuple(kind for kind in KINDS if KINDS[kind].quotes)
_MESSAGE = Traits("messages", carried=True)


@dataclass(frozen=True)
class Inserted:
    """Text that is no message of the conversation: a note, the table, or words of ours."""

    kind: Kind
    text: str
    number: int  # the last message that it speaks of
    tokens: int = field(compare=False)
    id: str | None = field(default=None, compare=False)  # the edit that holds the text; None until that is written
    key: str = field(default="", compare=False)  # of the text, in that edit
    round: int | None = None  # in a round, it stands in for the results of `calls`, or else ends the last result
    calls: tuple[CallKey, ...] = ()
    excerpts: tuple[Excerpt, ...] = field(default=(), compare=False, repr=False)  # of which its text is made


def insert(kind: Kind, text: str, number: int, count: Counter) -> Inserted:
    return Inserted(kind, text, number, PER_MESSAGE + count(text))


def quoting(excerpts: Sequence[Excerpt], count: Counter) -> Inserted:
    last = max((excerpt.number for excerpt in excerpts), default=0)
    return replace(insert("excerpts", written_out(excerpts), last, count), excerpts=tuple(excerpts))


Item = Shown | Inserted
Round = list[Item]


def role(item: Item) -> str:
    return item.message.role if isinstance(item, Shown) else item.kind


def traits(item: Item) -> Traits:
    return _MESSAGE if isinstance(item, Shown) else KINDS[item.kind]


def priced(item: Item, deferred: Mapping[str, int]) -> Item:
    """The item, paying for each of these deferred tools that it brings into view."""
    if not isinstance(item, Shown) or item.deferred is deferred or not (item.deferred or deferred):
        return item
    change = found_tokens(item.parts, deferred) - found_tokens(item.parts, item.deferred)
    return replace(item, deferred=deferred, tokens=item.tokens + change)


def shown_in(items: Iterable[Item]) -> list[Shown]:
    return [item for item in items if isinstance(item, Shown)]


def message_at(items: Iterable[Item], number: int) -> Shown:
    return next(item for item in shown_in(items) if item.number == number)


def calls_in(items: Sequence[Item]) -> dict[CallKey, Call]:
    """Those that are shown."""
    calls: dict[CallKey, Call] = {}
    for item in shown_in(items):
        calls.update(item.calls)
    return calls


def size(items: Sequence[Item]) -> int:
    return sum([item.tokens for item in items])


def rounds(items: Sequence[Item]) -> list[Round]:
    """The smallest groups that may not be split. A prompt or a piece of inserted text is a group by itself."""
    groups: list[Round] = []
    last = None
    for item in items:
        if (number := item.round) is not None and number == last:
            groups[-1].append(item)
        else:
            groups.append([item])
        last = number
    return groups


def _clip(text: str, number: int, clip: int) -> str:
    marker = wording.clipped(number, len(text) - clip)
    if len(text) <= clip + len(marker):
        return text
    head = clip * 2 // 3
    return text[:head] + marker + text[len(text) - (clip - head) :]


def _flatten(parts: tuple[Part, ...], number: int, clip: int) -> Text:
    kinds = dict.fromkeys(part.kind for part in parts if isinstance(part, Media))
    return Text(_clip(text_of(parts), number, clip) + "".join(map(wording.left_out, kinds)))


def _with_its_blocks(message: Message, number: int, look: Look) -> Iterator[tuple[int, Part]]:
    """Each part with its place, as the look leaves its tagged blocks and its output."""
    blocks: dict[int, dict[int, str]] = {}  # by part, and then by their order in the message
    if (omitted := set(look.omitted)) or look.rescued or look.block_clip:
        for order, block in enumerate(message.tagged):
            blocks.setdefault(block.place, {})[order] = block.text

    def shown(text: str) -> str:
        return _clip(text, number, look.block_clip or len(text))

    for place, part in enumerate(message.parts):
        if isinstance(part, Result) and place in look.emptied:
            rescued = [shown(text) for order, text in blocks.get(place, {}).items() if order in look.rescued]
            part = replace(part, parts=(Text("\n\n".join([wording.emptied(number), *rescued])),), edited=True)
        elif isinstance(part, Text) and place in blocks:
            pieces: list[str] = []
            done = 0
            for order, whole in blocks[place].items():
                start = message.tagged[order].start
                pieces += part.text[done:start], "" if order in omitted else shown(whole)
                done = start + len(whole)
            if not (text := "".join([*pieces, part.text[done:]])).strip():
                continue
            if text != part.text:
                part = Text(text.strip())
        yield place, part


def _parts(message: Message, number: int, look: Look) -> tuple[Part, ...]:
    if look == WHOLE:
        return message.parts
    hidden = [message.calls[i] for i in look.hidden_calls]
    parts: list[Part] = []
    content: list[Part] = []
    for place, part in _with_its_blocks(message, number, look):
        if isinstance(part, Text) and (typed := without_tags(part.text, look.untagged)) != part.text:
            if not typed.strip():
                continue
            part = Text(typed.strip())
        if isinstance(part, Call) and any(part is call for call in hidden):
            continue
        if isinstance(part, Call) and not look.signatures:
            part = part.unsigned()
        match part:
            case Thinking() if not look.thinking:
                continue
            case Result() if look.page:
                text, (start, end) = text_of(part.parts), look.page
                page = wording.page_of(number, start, end, len(text)) + text[start:end]
                media = [inner for inner in part.parts if isinstance(inner, Media) and start == 0]
                part = replace(part, parts=(Text(page), *media), edited=True)
            case _ if look.clip is None or place in look.spared:
                pass
            case Result():
                part = replace(part, parts=(_flatten(part.parts, number, look.clip),), edited=True)
            case Call() if (short := _clip(part.arguments, number, look.clip)) != part.arguments:
                arguments = json.dumps({wording.CLIPPED_ARGUMENTS: short}, ensure_ascii=False)
                part = replace(part, arguments=arguments, edited=True)
            case Text() | Media() | Opaque():
                content.append(part)
                continue
        parts.append(part)
    if content and look.clip is not None:
        # One clip for all the blocks, so that no number of them can be too many. Providers want it before calls.
        at = next((i for i, part in enumerate(parts) if isinstance(part, Call)), len(parts))
        parts.insert(at, _flatten(tuple(content), number, look.clip))
    return tuple(parts)


def without_tags(text: str, tags: tuple[str, ...]) -> str:
    """Past requests are rendered with this, so unlike the rest it may not change."""
    for tag in tags:
        *closed, rest = text.split(f"</{tag}>")
        kept = []
        for piece in closed:
            opening = max(piece.rfind(f"<{tag}>"), piece.rfind(f"<{tag} "))  # an earlier one only mentions it
            kept.append(piece[:opening] if opening >= 0 else f"{piece}</{tag}>")
        text = "".join([*kept, rest])
    return text
