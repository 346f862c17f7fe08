"""A view's rounds as one provider's messages. Whatever was folded, cut or interrupted, the result is valid."""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import WHOLE, CallKey, Setup
from timeslip.core.items import Inserted, Item, Shown, shown_in
from timeslip.core.message import Call, Format, Json, Media, Message, Opaque, Part, Result, Role, Text, Thinking
from timeslip.formats import protocol
from timeslip.formats.anthropic import messages as anthropic
from timeslip.formats.chat.messages import NO_REASONING, as_taken_back, for_gemini
from timeslip.formats.quirks import Quirk, our_line, placed, quirks_of
from timeslip.formats.responses import messages as responses
from timeslip.formats.wire import for_sending

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Writer:
    """Writes one round after another, and remembers of those before what decides the form of the next.

    It fills in missing results, renames what the provider would refuse, and converts between protocols. `dropped`
    names what a conversion had to leave out.
    """

    def __init__(self, format: Format, setup: Setup, voice: int) -> None:
        self.dropped: set[str] = set()
        self.opening: list[str] = []  # system messages, where they cannot open the list
        self._format = format
        self._quirks = quirks_of(voice, format, setup.model)
        self._wire = protocol(format).messages
        keeps_hosted = Quirk.HOSTED_ITEMS_STAY in self._quirks
        self._without_reasoning = responses.drop_reasoning if keeps_hosted else responses.drop_reasoning_and_hosted
        self._in_order_of_calls = setup.in_order_of_calls or Quirk.GEMINI in self._quirks
        self._out: list[Json] = []  # of the round under way
        self._ids: set[str] = set()
        self._item_ids: set[str] = set()
        self._programs: set[str] = set()
        self._last: Role | None = None  # who spoke last
        self._last_sent: str | None = None  # the role that the provider sees on the latest message
        self._turn_thinks: bool | None = None  # whether the turn under way opened with thinking; None if there is none
        self._calls_think = True  # False if the latest reply has calls, and its thinking is hidden
        self._number = 0  # of the last stored message

    def copy(self) -> "Writer":
        twin = copy.copy(self)
        vars(twin).update({name: value.copy() for name, value in vars(self).items() if isinstance(value, list | set)})
        return twin

    def write(self, group: list[Item], *, first: bool) -> list[Json]:
        """The messages for one round. `first` says that there are none before them."""
        self._out = []
        match self._as_read(group):
            case [Shown() as item, *_] if first and self._joins_system_text(item.message):
                self.opening.append(item.message.text)
            case [Inserted() as text]:
                self._inserted(text)
            case [Shown() as item] if not item.message.calls and item.message.role != "tool":
                self._turn([item], {})
            case items:
                self._round(items)
        messages: list[Json] = for_sending(self._finished(self._out))
        return messages

    def request(self, system: str | list[Json] | None, tools: list[Json], messages: list[Json]) -> Json:
        if self._format == "anthropic" and Quirk.MARKS_MOVE_BACK not in self._quirks:
            return anthropic.request(system, tools, messages, move_back=False)
        return self._wire.request(system, tools, messages)

    @property
    def lost_thinking(self) -> bool:
        return self._turn_thinks is False or not self._calls_think

    def _as_read(self, group: list[Item]) -> list[Item]:
        """A call that the server answered in the middle of its reply stays there with its output, as the reply's."""
        if Quirk.PROGRAMS_ARE_HOSTED not in self._quirks:
            return list(map(_program_as_a_call, group))
        if Quirk.HOSTED_ITEMS_STAY not in self._quirks:
            return group
        shown = shown_in(group)
        calls = {key: item for item in shown for key, _ in item.calls}
        hosted = set()
        for output in shown[:-1]:
            for key in output.said.answers:
                if output.message.is_hosted_output and key in calls and calls[key].look == output.look == WHOLE:
                    hosted |= {calls[key].number, output.number}
        return [_as_opaque(item) if isinstance(item, Shown) and item.number in hosted else item for item in group]

    def _joins_system_text(self, message: Message) -> bool:
        if self._format != "anthropic" or message.role != "system":
            return False
        is_text = all(isinstance(part, Text) for part in message.parts) and "output_config" not in message.raw
        return is_text or message.format != "anthropic" or Quirk.SYSTEM_HAS_ITS_PLACE not in self._quirks

    def _finished(self, messages: list[Json]) -> list[Json]:
        if Quirk.GEMINI in self._quirks:
            return for_gemini(messages)
        if self._format == "responses":
            messages = responses.finish(messages, self._without_reasoning)
        if Quirk.HOSTED_ITEMS_STAY in self._quirks:
            messages = responses.without_repeated_ids(messages, self._item_ids)
            return responses.without_lost_programs(messages, self._programs)
        return messages

    def _make_way_for(self, role: str | None) -> None:
        """Put a line between two messages that this provider refuses side by side."""
        match self._last_sent, role:
            case None | "assistant", "system" if Quirk.SYSTEM_HAS_ITS_PLACE in self._quirks:
                self._say_ourselves(*our_line(self._quirks))
            case "system", "user" if Quirk.SYSTEM_HAS_ITS_PLACE in self._quirks:
                self._say("assistant", wording.EMPTY)
            case "tool", "user" if Quirk.NO_USER_AFTER_RESULT in self._quirks:
                self._say("assistant", wording.EMPTY)

    def _emit(self, role: Role, messages: list[Json], *, thinks: bool = False) -> None:
        if not messages:
            return
        for message in messages:
            self._make_way_for(message.get("role"))
            self._out.append(message)
            self._last_sent = message.get("role")
        if role == "user" and self._last == "assistant":  # one straight after results is merged with them
            self._turn_thinks = None
        elif role == "assistant" and self._turn_thinks is None:
            self._turn_thinks = thinks
        # A reply may follow a system message that itself follows a prompt: that is how it was asked for.
        if role != "system" or self._last not in ("user", "tool") or Quirk.GEMINI in self._quirks:
            self._last = role

    def _say(self, role: Role, text: str) -> None:
        messages = self._wire.write(role, [Text(text)], None)
        if role == "assistant" and Quirk.EVERY_REPLY_REASONS in self._quirks:
            messages = [message | {"reasoning_content": NO_REASONING} for message in messages]
        self._emit(role, messages)

    def _say_ourselves(self, role: Role, text: str) -> None:
        if role == "system":
            self._last_sent = "system" if self._format == "chat" else "developer"
            self._out.append({"role": self._last_sent, "content": text})
            self._last = "user"
        elif role == "user" and self._last_sent == "system" and Quirk.SYSTEM_HAS_ITS_PLACE in self._quirks:
            self._emit("system", [{"role": "system", "content": text}])
        else:
            self._say(role, text)

    def _inserted(self, text: Inserted) -> None:
        if text.kind == "instruction":
            self._say("user", text.text)
            return
        for role, words in placed(text, self._quirks, opens=self._last in (None, "system")):
            self._say_ourselves(role, words)

    def _turn(self, items: list[Shown], ids: dict[CallKey, str]) -> None:
        """A prompt, or the assistant's side of a round."""
        first, last = items[0], items[-1]
        role = first.message.role
        has_directives = Quirk.SYSTEM_HAS_ITS_PLACE in self._quirks and first.message.format == "anthropic"
        if has_directives and anthropic.is_directive(first.message.raw):
            self._out.append(first.message.raw)  # it counts as nobody's turn
            return
        if role == "assistant" and self._needs_user_line(first, calls=bool(ids)):
            self._say_ourselves(*our_line(self._quirks))
        self._number = last.number
        if role != "system":
            self._calls_think = last.look.thinking or not last.message.calls
        original = None
        if first.message.format == self._format:
            original = first.message.raw
        thinks = bool(original) and any(isinstance(part, Thinking) for item in items for part in item.parts)
        self._emit(role, self._written(items, ids, original), thinks=thinks)

    def _written(self, items: list[Shown], ids: dict[CallKey, str], original: Json | None) -> list[Json]:
        role = items[0].message.role
        if original and len(items) == 1 and self._goes_as_stored(items[0], ids):
            messages = [original]
        elif self._format == "responses" and role == "assistant":
            messages = self._reply_items(items, ids, is_native=bool(original))
        else:
            messages = self._wire.write(role, self._parts(items, ids), original)
        if original and role == "assistant" and Quirk.REPLY_AS_TAKEN_BACK in self._quirks:
            renamed = {call.id: ids[key] for item in items for key, call in item.calls}
            return [as_taken_back(reply, original, renamed) for reply in messages]
        return messages

    def _reply_items(self, items: list[Shown], ids: dict[CallKey, str], *, is_native: bool) -> list[Json]:
        """OpenAI takes reasoning back only with all that followed it, unchanged. Plain reasoning is tied to nothing."""
        has_plain_reasoning = any(responses.is_plain_reasoning(item.message.raw) for item in items)
        if is_native and has_plain_reasoning and Quirk.PLAIN_REASONING_STAYS in self._quirks:
            return responses.reply_items(self._parts(list(map(_with_blank_reasoning, items)), ids))
        parts = self._parts(items, ids)
        reply = responses.reply_items(parts)
        is_unchanged = all(item.look == WHOLE for item in items) and not any(part.edited for part in parts)
        if is_native and is_unchanged and not any(map(responses.has_foreign_id, reply)):
            return reply
        return self._without_reasoning(reply)

    def _parts(self, items: list[Shown], ids: dict[CallKey, str]) -> list[Part]:
        return [part for item in items for part in self._converted(_renamed(item, ids), item)]

    def _needs_user_line(self, reply: Shown, *, calls: bool) -> bool:
        """Some providers want a user to open, and a call to follow a user or a result."""
        if self._last in (None, "system"):
            return calls or self._format == "anthropic"
        if Quirk.REPLIES_IN_A_ROW in self._quirks or Quirk.SYSTEM_ANYWHERE in self._quirks:
            return False
        adjacent = reply.number == self._number + 1 and Quirk.GEMINI not in self._quirks
        return calls and self._last == "assistant" and not adjacent

    def _goes_as_stored(self, item: Shown, ids: dict[CallKey, str]) -> bool:
        if item.look != WHOLE or not self._wire.sendable(item.message):
            return False
        return not ids or _renamed(item, ids) == list(item.parts)

    def _round(self, group: list[Item]) -> None:
        shown = shown_in(group)
        turn = [item for item in shown if item.message.role != "tool"]
        replies = [item for item in shown if item.message.role == "tool"]
        if Quirk.IDS_MAY_REPEAT in self._quirks:
            self._ids.clear()
        ids = {key: self._call_id(key, call, item) for item in turn for key, call in item.calls}
        if turn:
            self._turn(turn, ids)

        results, beside = self._results(replies, ids)
        in_order_of_calls = self._in_order_of_calls or len(results) < len(ids)
        inserted = [item for item in group if isinstance(item, Inserted)]
        loose = []
        for note in (item for item in inserted if item.calls or item.kind == "note"):
            waiting = [key for key in note.calls if key in ids and key not in results]
            for key in waiting:
                results[key] = Result(ids[key], (Text(note.text if key == waiting[0] else wording.SEE_NOTE),))
            if not waiting and note.kind == "note":
                loose.append(note)
        if in_order_of_calls:
            results = {key: results.get(key) or Result(id, (Text(wording.INTERRUPTED),)) for key, id in ids.items()}
        if results and (ending := tuple(Text(item.text) for item in inserted if item.kind not in ("note", "waiting"))):
            key, last = results.popitem()
            results[key] = replace(last, parts=last.parts + ending, edited=True)
        original = None
        if len(replies) == 1 and replies[0].message.format == self._format:
            original = replies[0].message.raw
        if results or beside:
            self._emit("tool", self._wire.write("tool", [*results.values(), *beside], original))
        for note in loose:
            self._inserted(note)

    def _results(self, replies: list[Shown], ids: dict[CallKey, str]) -> tuple[dict[CallKey, Result], list[Part]]:
        """Each result by its call, and whatever a user said in the same messages."""
        results: dict[CallKey, Result] = {}
        beside: list[Part] = []
        for item in replies:
            answers = iter(item.said.answers)
            for part in self._converted(item.parts, item):
                if not isinstance(part, Result):
                    beside.append(part)
                elif (key := next(answers)) in ids:
                    results[key] = part if part.call_id == ids[key] else replace(part, call_id=ids[key], edited=True)
        return results, beside

    def _call_id(self, key: CallKey, call: Call, item: Shown) -> str:
        """The call's own id, unless this provider would refuse it."""
        id = call.id
        # Compatible servers have ids of their own, some with a signature inside, and want them back as they were.
        too_long = Quirk.SHORT_IDS in self._quirks and len(id) > 40
        trusted = item.message.format == self._format == "chat" and not too_long
        if not id or not (trusted or self._wire.CALL_ID.fullmatch(id)) or id in self._ids:
            id = f"call_{key.message}_{key.place}"
        while id in self._ids:
            id += "_"
        self._ids.add(id)
        return id

    def _converted(self, parts: Sequence[Part], item: Shown) -> list[Part]:
        if item.message.format == self._format:
            return list(parts)
        kept: list[Part] = []
        for part in parts:
            match part:
                case Thinking():
                    self.dropped.add("thinking")
                case Opaque(kind, ""):
                    self.dropped.add(f"{kind} block")
                case Opaque(kind, text):
                    self.dropped.add(f"{kind} block (its text is kept)")
                    kept.append(Text(text))
                case Media(kind) if not self._wire.can_show(part, item.message.role):
                    self.dropped.add(kind)
                    kept.append(Text(wording.left_out(kind)))
                case Result(_, inner):
                    content = (p for p in self._converted(inner, item) if isinstance(p, Text | Media))
                    kept.append(replace(part, parts=tuple(content), raw=None))
                case _:
                    kept.append(replace(part, raw=None))
        return kept


def sendable_name(name: str) -> str:
    """Models make up names, such as `multi_tool_use.parallel`, that their own provider then refuses."""
    return _NOT_IN_A_NAME.sub("_", name)[:64] or "tool"


def _renamed(item: Shown, ids: dict[CallKey, str]) -> list[Part]:
    """Its parts, with the ids that its calls are sent under."""
    keys, parts = iter(item.calls), []
    for part in item.parts:
        if isinstance(part, Call):
            key, _ = next(keys)
            name = sendable_name(part.name)
            if (ids[key], name) != (part.id, part.name):
                part = replace(part, id=ids[key], name=name, edited=True)
        parts.append(part)
    return parts


def _as_opaque(item: Shown) -> Shown:
    raw = item.message.raw
    message = Message("responses", "assistant", (Opaque(raw["type"], item.message.text, raw=raw),), raw)
    return replace(item, said=replace(item.said, message=message), parts=message.parts)


def _program_as_a_call(item: Item) -> Item:
    if not isinstance(item, Shown) or item.message.format != "responses":
        return item
    raw = item.message.raw
    if raw.get("type") not in ("program", "program_output"):
        return item
    part = responses.other_item(raw["type"], raw)
    message = Message("responses", "tool" if isinstance(part, Result) else "assistant", (part,), raw)
    return replace(item, said=replace(item.said, message=message)).looking(item.look, len)


def _with_blank_reasoning(item: Shown) -> Shown:
    """Plain reasoning that has left the view keeps its place."""
    if item.parts or not responses.is_plain_reasoning(item.message.raw):
        return item
    blank = {"summary": [], "content": [{"type": "reasoning_text", "text": NO_REASONING}]}
    return replace(item, parts=(Thinking(raw=item.message.raw | blank),))
