"""A view as one provider's messages. Whatever was folded, evicted or interrupted, the result is valid."""

import copy
import hashlib
import json
import marshal
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from timeslip.core import wording
from timeslip.core.entries import WHOLE, CallKey, Said
from timeslip.core.items import QUOTING, Inserted, Item, Shown, rounds
from timeslip.core.message import Call, Format, Json, Media, Message, Opaque, Part, Result, Role, Text, Thinking
from timeslip.core.view import View
from timeslip.errors import TimeslipWarning
from timeslip.formats import protocol
from timeslip.formats.chat.messages import for_gemini
from timeslip.formats.wire import for_sending

_compact = json.JSONEncoder(separators=(",", ":")).encode
_SHORT_IDS = ("openai", "google")
_OPENAI_MODEL = re.compile(r"(.*/)?(gpt-\d|o\d)")
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Rendering:
    """One view, written out for one provider, with the digest by which a trace knows that request again.

    It fills in missing results, renames what the provider would refuse, and converts between protocols. It is part of
    the stored format: a past request is rebuilt by rendering its view again. `messages` and `request()` are fresh
    copies, and `dropped` names what a conversion had to leave out.
    """

    def __init__(self, view: View, format: Format | None = None) -> None:
        self.dropped: set[str] = set()
        self._setup = view.setup
        self._format = format or view.setup.format
        self._voice = view.voice
        self._takes_system_anywhere = self._format != "anthropic" and bool(_OPENAI_MODEL.match(view.setup.model or ""))
        self._wire = protocol(self._format).messages
        self._service = _service(view.setup.model or "") if self._format == "chat" else ""
        self._out: list[Json] = []
        self._nested: list[int] = []  # the messages that a shallow copy would not protect
        self._hash = hashlib.sha256()  # of the messages so far
        self._ids: set[str] = set()
        self._last: Role | None = None  # who spoke last
        self._turn_thinks: bool | None = None  # whether the turn under way opened with thinking; None if there is none
        self._calls_think = True  # False if the latest reply has calls, and its thinking is hidden
        self._number = 0  # of the last stored message
        self._opening: list[str] = []  # system messages, where they cannot open the list
        self._items: tuple[Item, ...] = ()  # what has been rendered

        # Most views extend the one before, so go on from there. The last round is left out, since it may yet grow.
        if (earlier := view.memo.get(self._format)) and earlier._leads_to(view):
            vars(self).update(vars(earlier._copy()))
        *settled, latest = rounds(view.items[len(self._items) :]) or [[]]
        if settled:
            for group in settled:
                self._add(group)
            self._items = view.items[: -len(latest)]
            view.memo[self._format] = self._copy()
        if latest:
            self._add(latest)

    def _leads_to(self, view: View) -> bool:
        done = len(self._items)
        if self._setup is not view.setup or self._voice != view.voice:
            return False
        if len(view.items) <= done or view.items[:done] != self._items:
            return False
        return view.items[done].round is None or view.items[done].round != self._items[-1].round

    def _copy(self) -> "Rendering":
        twin = copy.copy(self)
        vars(twin).update({name: value.copy() for name, value in vars(self).items() if isinstance(value, list | set)})
        twin._hash = self._hash.copy()
        return twin

    def _add(self, group: list[Item]) -> None:
        start = len(self._out)
        match group[0]:
            case Shown(said=Said(Message(role="system") as message)) if self._format == "anthropic" and not start:
                self._opening.append(message.text)
            case Inserted() as text if len(group) == 1:
                self._inserted(text)
            case Shown() as item if len(group) == 1 and not item.message.calls and item.message.role != "tool":
                self._turn([item], {})
            case _:
                self._round(group)
        added = self._wire.finish(self._out[start:])
        self._out[start:] = added = for_sending(for_gemini(added) if self._service == "google" else added)
        self._hash.update("".join(map(_compact, added)).encode())
        self._nested += (i for i, m in enumerate(added, start) if any(isinstance(v, list | dict) for v in m.values()))

    def _fresh(self) -> list[Json]:
        messages = list(map(dict.copy, self._out))
        for i in self._nested:
            messages[i] = marshal.loads(marshal.dumps(messages[i], 2))  # the quickest deep copy of plain data
        return messages

    @property
    def messages(self) -> list[Json]:
        if self._opening:
            self.dropped.add("opening system messages, which only request() can hold")
        return self._fresh()

    def request(self) -> Json:
        return self._wire.request(*self._preamble, self._setup_messages + self._fresh())

    @property
    def _setup_messages(self) -> list[Json]:
        messages: list[Json] = for_sending(self._setup.opening) if self._format == self._setup.format else []
        return messages

    @property
    def digest(self) -> str:
        """Identifies the request. The messages come first, so that a longer request only adds to the hash."""
        whole = self._hash.copy()
        whole.update(_compact([*self._preamble, *self._setup_messages]).encode())
        return whole.hexdigest()[:16]

    @cached_property
    def _preamble(self) -> tuple[str | list[Json] | None, list[Json]]:
        setup = self._setup
        system, tools = setup.system, setup.tools
        if self._format != setup.format:
            system = setup.system_text
            specs = [protocol(setup.format).messages.read_tool(tool) for tool in tools]
            self.dropped |= {f"tool {t.get('type')}" for t, spec in zip(tools, specs, strict=True) if not spec}
            tools = [self._wire.write_tool(spec) for spec in specs if spec]
        if self._opening:
            blocks = system if isinstance(system, list) else [{"type": "text", "text": system or ""}]
            system = blocks + [{"type": "text", "text": text} for text in self._opening]
        return for_sending(system), for_sending(tools)

    def report(self) -> None:
        if self.dropped:
            dropped = ", ".join(sorted(self.dropped))
            warnings.warn(f"converting to {self._format} dropped: {dropped}", TimeslipWarning, stacklevel=3)

    @property
    def lost_thinking(self) -> bool:
        return self._turn_thinks is False or not self._calls_think

    def _emit(self, role: Role, messages: list[Json], *, thinks: bool = False) -> None:
        if not messages:
            return
        self._out += messages
        if role == "user" and self._last == "assistant":  # one straight after results is merged with them
            self._turn_thinks = None
        elif role == "assistant" and self._turn_thinks is None:
            self._turn_thinks = thinks
        # A reply may follow a system message that itself follows a prompt: that is how it was asked for.
        if role != "system" or self._last not in ("user", "tool") or self._service == "google":
            self._last = role

    def _say(self, role: Role, text: str) -> None:
        self._emit(role, self._wire.write(role, [Text(text)], None))

    def _say_ourselves(self, text: str) -> None:
        """The user's role is the last resort: only OpenAI's models are known to take a system message anywhere."""
        if not self._takes_system_anywhere:
            self._say("user", text)
        else:
            self._out.append({"role": "system" if self._format == "chat" else "developer", "content": text})
            self._last = "user"

    def _user_line(self) -> None:
        if self._voice == 1:
            self._say("user", wording.GO_ON)
        else:
            self._say_ourselves(wording.NOTHING_NEW)

    def _inserted(self, text: Inserted) -> None:
        if text.kind in QUOTING:
            if self._last in (None, "system"):
                self._user_line()
            self._say("assistant", text.text)
            if self._voice == 1:
                self._user_line()
        elif text.kind == "instruction" or self._voice == 1:
            self._say("user", text.text)
        else:
            self._say_ourselves(text.text)

    def _turn(self, items: list[Shown], ids: dict[CallKey, str]) -> None:
        """A prompt, or the assistant's side of a round."""
        first, last = items[0], items[-1]
        role = first.message.role
        if role == "assistant" and self._needs_user_line(first, calls=bool(ids)):
            self._user_line()
        self._number = last.number
        if role != "system":
            self._calls_think = last.look.thinking or not last.message.calls
        original = None
        if first.message.format == self._format:
            original = first.message.raw
        thinks = bool(original) and any(isinstance(part, Thinking) for item in items for part in item.parts)
        if original and len(items) == 1 and self._goes_as_stored(first, ids):
            self._emit(role, [original], thinks=thinks)
            return
        if self._format == "responses" and role == "assistant" and any(item.look != WHOLE for item in items):
            original = None  # its reasoning is valid only with the very items that followed it
        parts = [part for item in items for part in self._converted(_renamed(item, ids), item)]
        self._emit(role, self._wire.write(role, parts, original), thinks=thinks)

    def _needs_user_line(self, reply: Shown, *, calls: bool) -> bool:
        """Some providers want a user to open, and a call to follow a user or a result."""
        if self._last in (None, "system"):
            return calls or self._format == "anthropic"
        if self._voice > 1 and (self._format != "chat" or self._takes_system_anywhere):
            return False  # these take one assistant message after another
        adjacent = reply.number == self._number + 1 and self._service != "google"
        return calls and self._last == "assistant" and not adjacent

    def _goes_as_stored(self, item: Shown, ids: dict[CallKey, str]) -> bool:
        if item.look != WHOLE or not self._wire.sendable(item.message):
            return False
        return not ids or _renamed(item, ids) == list(item.parts)

    def _round(self, group: list[Item]) -> None:
        shown = [item for item in group if isinstance(item, Shown)]
        turn = [item for item in shown if item.message.role != "tool"]
        replies = [item for item in shown if item.message.role == "tool"]
        if self._wire.IDS_MAY_REPEAT:
            self._ids.clear()
        ids = {key: self._call_id(key, call, item) for item in turn for key, call in item.calls}
        if turn:
            self._turn(turn, ids)

        results, beside = self._results(replies, ids)
        in_order_of_calls = len(results) < len(ids) or self._service == "google"
        inserted = [item for item in group if isinstance(item, Inserted)]
        loose = []
        for note in (item for item in inserted if item.kind == "note"):
            waiting = [key for key in note.calls if key in ids and key not in results]
            for key in waiting:
                results[key] = Result(ids[key], (Text(note.text if key == waiting[0] else wording.SEE_NOTE),))
            if not waiting:
                loose.append(note)
        if in_order_of_calls:
            results = {key: results.get(key) or Result(id, (Text(wording.INTERRUPTED),)) for key, id in ids.items()}
        if results and (ending := tuple(Text(item.text) for item in inserted if item.kind != "note")):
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
        trusted = item.message.format == self._format == "chat" and not (self._service in _SHORT_IDS and len(id) > 40)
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


def _service(model: str) -> str:
    """A proxy's client names the model alone."""
    return "google" if model.removeprefix("models/").startswith("gemini") else model.partition("/")[0]


def _renamed(item: Shown, ids: dict[CallKey, str]) -> list[Part]:
    """Its parts, with the ids that its calls are sent under."""
    keys, parts = iter(item.calls), []
    for part in item.parts:
        if isinstance(part, Call):
            key, _ = next(keys)
            # Models make up names, such as `multi_tool_use.parallel`, that their own provider then refuses.
            name = _NOT_IN_A_NAME.sub("_", part.name)[:64] or "tool"
            if (ids[key], name) != (part.id, part.name):
                part = replace(part, id=ids[key], name=name, edited=True)
        parts.append(part)
    return parts
