"""Prompts that were typed while Claude Code was working, and that its log holds only as operations on a queue.

`enqueue` has the text. `remove` hands the oldest prompt to the model in mid-turn, `dequeue` starts a new turn with it,
and `popAll` takes them all back into the editor, unsent. Only some versions also log what was sent as a record.
"""

import re
from dataclasses import dataclass
from typing import Any

from timeslip.core.message import Json
from timeslip.transcripts.records import Record, field
from timeslip.transcripts.transcript import Step, seconds

AT_THE_END = ""
_NOTIFICATION = re.compile(r"\s*<[a-z]+-notification>")  # the client queues these itself


@dataclass(eq=False)
class _Queued:
    record: Record
    text: str
    logged: bool = False  # as a record of the conversation too
    starts_turn: bool = False


def unlogged_prompts(records: list[Record]) -> dict[str, list[Step]]:
    """The prompts that were sent and have no record, by the uuid of the record that they precede, or `AT_THE_END`."""
    queue = _Queue()
    found: dict[str, list[Step]] = {}
    seen: set[str] = set()  # a resumed session repeats records
    for record in records:
        uuid = field(record.data, str, "uuid")
        if record.data.get("type") == "queue-operation":
            queue.operate(record)
        elif uuid and uuid not in seen and not record.data.get("isSidechain"):
            seen.add(uuid)
            if prompts := queue.due_before(record.data):
                found[uuid] = prompts
    queue.sent = [prompt for prompt in queue.sent if not prompt.starts_turn]  # its record is yet to be written
    found[AT_THE_END] = queue.take_sent()
    return found


class _Queue:
    def __init__(self) -> None:
        self.waiting: list[_Queued] = []
        self.sent: list[_Queued] = []
        self._enqueued: set[tuple[str, str]] = set()
        self._reply_id = ""

    def operate(self, record: Record) -> None:
        operation, text = record.data.get("operation"), _text(record.data.get("content"))
        if operation == "enqueue":
            identity = (field(record.data, str, "timestamp"), text)
            if identity not in self._enqueued:
                self._enqueued.add(identity)
                self.waiting.append(_Queued(record, text))
        elif operation == "popAll":
            self.waiting.clear()
        elif operation in ("remove", "dequeue"):
            prompt = next((one for one in self.waiting if not text or one.text == text), None)
            if prompt:
                self.waiting.remove(prompt)
                prompt.starts_turn = operation == "dequeue"
                self.sent.append(prompt)

    def due_before(self, data: Json) -> list[Step]:
        """Take in a record of the conversation. What was sent goes after a reply's results, and before all else."""
        content = field(data, dict, "message").get("content")
        if field(data, str, "attachment", "type") == "queued_command":
            self._mark_logged(_text(data["attachment"].get("prompt")))
        elif data.get("type") == "assistant":
            earlier, self._reply_id = self._reply_id, field(data, str, "message", "id")
            if not earlier or earlier != self._reply_id:
                return self.take_sent()
        elif data.get("subtype") == "compact_boundary":
            self.sent = [prompt for prompt in self.sent if not prompt.starts_turn]
            return self.take_sent()
        elif data.get("type") == "user" and (text := _text(content)):
            was_queued = self._mark_logged(text)
            if not (was_queued or data.get("isMeta") or data.get("isCompactSummary") or _has_results(content)):
                return self._due_before_prompt(text)
        return []

    def _due_before_prompt(self, text: str) -> list[Step]:
        dequeued = [prompt for prompt in self.sent if prompt.starts_turn]
        for prompt in dequeued:  # this is its record, reworded: a command is expanded, and several prompts are joined
            prompt.logged = True
        if not dequeued and not text.startswith("[Request interrupted"):
            self.waiting.clear()  # typed at an idle client, so whatever still waited was lost when it last quit
        return self.take_sent()

    def _mark_logged(self, text: str) -> bool:
        for prompt in (*self.sent, *self.waiting):
            if prompt.text == text and not prompt.logged:
                prompt.logged = True
                return True
        return False

    def take_sent(self) -> list[Step]:
        sent, self.sent = self.sent, []
        return [_step(one.record) for one in sent if one.text and not one.logged and not _NOTIFICATION.match(one.text)]


def _step(record: Record) -> Step:
    stamp = field(record.data, str, "timestamp")
    message = {"role": "user", "content": record.data["content"]}
    return Step(None, message, record.where, seconds(stamp), f"queued {stamp}", recovered=True)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content.strip()
    return "\n".join(field(block, str, "text") for block in field(content, list)).strip()


def _has_results(content: Any) -> bool:
    return any(field(block, str, "type") == "tool_result" for block in field(content, list))
