"""How the first release wrote a view. Its past requests are rebuilt with this, so its output may never change."""

from dataclasses import replace

from timeslip.core import wording
from timeslip.core.entries import CallKey
from timeslip.core.items import QUOTING, Inserted, Item, Shown
from timeslip.core.message import Json, Message, Part, Result, Role, Text
from timeslip.formats.anthropic import messages as anthropic
from timeslip.formats.responses import messages as responses
from timeslip.formats.wire import as_blocks, without
from timeslip.formats.writer import Writer


class FirstVoice(Writer):
    """Each method takes back one later change. No new request is written with it."""

    def request(self, system: str | list[Json] | None, tools: list[Json], messages: list[Json]) -> Json:
        if self._format == "anthropic":
            return anthropic.request(system, tools, messages, _mark_places)
        return super().request(system, tools, messages)

    def _as_read(self, group: list[Item]) -> list[Item]:
        return list(map(_program_as_a_call, group))

    def _joins_system_text(self, message: Message) -> bool:
        return self._format == "anthropic" and message.role == "system"

    def _finished(self, messages: list[Json]) -> list[Json]:
        if self._format == "responses":
            return responses.finish(messages, _without_reasoning)
        return messages

    def _make_way_for(self, role: str | None) -> None:
        pass

    def _line(self, role: Role, text: str) -> list[Json]:
        return self._wire.write(role, [Text(text)], None)

    def _user_line(self) -> None:
        self._say("user", wording.GO_ON)

    def _inserted(self, text: Inserted) -> None:
        if text.kind in QUOTING:
            super()._inserted(text)
            self._user_line()
        else:
            self._say("user", text.text)

    def _passes_by(self, message: Message) -> bool:
        return False

    def _written(self, items: list[Shown], ids: dict[CallKey, str], original: Json | None) -> list[Json]:
        return self._rebuilt(items, ids, original)

    def _write_parts(self, role: Role, parts: list[Part], original: Json | None) -> list[Json]:
        if self._format == "responses" and role == "assistant" and not responses.is_intact(parts, original):
            return _without_reasoning(responses.reply_items(parts))
        return super()._write_parts(role, parts, original)

    @property
    def _takes_replies_in_a_row(self) -> bool:
        return False


def _mark_places(messages: list[Json]) -> set[int]:
    targets = anthropic.mark_targets(messages)
    return {at for at in targets if as_blocks(messages[at]["content"])[-1]["type"] in anthropic.MARKABLE}


def _without_reasoning(items: list[Json]) -> list[Json]:
    kept = []
    for item in items:
        if item.get("type", "message") != "message" and responses.pairing_id(item) is None:
            continue
        if item.get("type") == "mcp_approval_request":
            kept.append(item)
        else:
            kept.append(without(item, "id"))
    return kept


def _program_as_a_call(item: Item) -> Item:
    """A program and its output were read as a call for the client, and its result."""
    if not isinstance(item, Shown) or item.message.format != "responses":
        return item
    raw = item.message.raw
    if raw.get("type") not in ("program", "program_output"):
        return item
    part = responses.other_item(raw["type"], raw)
    message = Message("responses", "tool" if isinstance(part, Result) else "assistant", (part,), raw)
    return replace(item, said=replace(item.said, message=message)).looking(item.look, len)
