"""Claude Code's logs: one record to a line, each naming its parent.

Those links are not the conversation's shape. A reply takes a line for each block, and each result hangs from its own
call, so parallel calls look like branches. Records are therefore gathered into turns, and the turns make the tree.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from timeslip.core.entries import Setup
from timeslip.core.message import Json
from timeslip.formats.wire import anthropic_usage, as_blocks, parse_arguments, readable
from timeslip.policy.cost import HOUR
from timeslip.transcripts.records import Record, field, seconds
from timeslip.transcripts.transcript import Compaction, LoggedStep, Transcript, gap, parents_first, project_named

_AT_THE_END = ""
_NOTIFICATION = re.compile(r"\s*<[a-z]+-notification>")


@dataclass(eq=False)
class _Turn:
    """A prompt, a summary, or a reply with its results. A conversation's root is a turn with no steps."""

    transcript: Transcript
    parent: "_Turn | None"
    steps: list[LoggedStep]
    reply: "_Turn | None" = None  # the reply that more lines and results may still join
    reply_id: str = ""
    blocks: Sequence[Any] = ()  # of that reply, so far


def recognises(record: Json) -> bool:
    return "uuid" in record and "type" in record and ("parentUuid" in record or "sessionId" in record)


def read(records: list[Record], warnings: list[str]) -> list[Transcript]:
    linked: dict[str, Record] = {}
    for record in records:
        if uuid := field(record.data, str, "uuid"):
            linked.setdefault(uuid, record)  # a resumed session repeats records
        elif record.data.get("type") in ("user", "assistant"):
            warnings.append(f"{record.where}: skipped: a message with no uuid")
    parents = {
        uuid: field(record.data, str, "parentUuid") or field(record.data, str, "logicalParentUuid")
        for uuid, record in linked.items()
    }
    roots: dict[str, _Turn] = {}
    turns: dict[_Turn, None] = {}  # an ordered set
    places: dict[str, _Turn] = {}
    previous: dict[tuple[bool, str], _Turn] = {}
    live: dict[str, _Turn] = {}
    queued = _unlogged_prompts(records, linked)
    last_of_main: _Turn | None = None
    for uuid in parents_first(parents):
        record, data = linked[uuid], linked[uuid].data
        sidechain, agent = thread = bool(data.get("isSidechain")), field(data, str, "agentId")
        at = places.get(parents[uuid])
        if at is None and (parents[uuid] or data.get("subtype") == "compact_boundary"):
            at = previous.get(thread)
            if parents[uuid]:
                warnings.append(gap(record.where, parents[uuid], joined=at is not None))
        if at is None:
            key = f"claude-code {field(data, str, 'sessionId') or uuid} "
            if sidechain:  # it shares its session's id, though it is a conversation of its own
                key += agent or uuid
            setup = Setup("anthropic", None, scope=None if sidechain else project_named(field(data, str, "cwd")))
            at = roots.setdefault(key, _Turn(Transcript(key, setup), None, []))
        if uuid in queued:
            at = _Turn(at.transcript, at, queued[uuid])
            turns[at] = None
        turn = places[uuid] = previous[thread] = _place(record, at, warnings)
        turns[turn] = None
        if data.get("type") in ("user", "assistant"):
            live[turn.transcript.key] = turn
            if not sidechain:
                last_of_main = turn
    if last_of_main and queued[_AT_THE_END]:
        turn = live[last_of_main.transcript.key] = _Turn(last_of_main.transcript, last_of_main, queued[_AT_THE_END])
        turns[turn] = None
    ends: dict[_Turn | None, LoggedStep] = {}  # the last step of each turn
    for turn in turns:
        for step in turn.steps:
            step.parent = ends.get(turn, ends.get(turn.parent))
            ends[turn] = turn.transcript.add(step)
    for turn in live.values():
        turn.transcript.live = ends.get(turn)
    return [root.transcript for root in roots.values()]


def _place(record: Record, at: _Turn, warnings: list[str]) -> _Turn:
    """Take in one record whose parent is in the turn `at`. Returns the turn that its children follow."""
    data = record.data
    role, content = data.get("type"), field(data, dict, "message").get("content")
    if queued := _attached_prompt(data):
        role, content = "user", queued
    if role not in ("user", "assistant"):
        return at
    if not isinstance(content, str | list):
        warnings.append(f"{record.where}: skipped: a message with no content")
        return at
    message = {"role": role, "content": content}
    step = LoggedStep(None, message, record.where, seconds(data.get("timestamp")), data["uuid"])
    step.recovered = bool(queued) and "commandMode" not in data["attachment"]
    if role == "assistant":
        return _reply(step, as_blocks(content), data["message"], at)
    if data.get("isCompactSummary"):
        step.content = Compaction(readable(content))
    elif at.reply and _values(content, "tool_use_id") & _values(at.reply.blocks, "id"):
        at.reply.steps.append(step)
        return at
    if data.get("isMeta"):  # the client's own remarks, such as a skill's text, can come between one reply's results
        return _Turn(at.transcript, at, [step], at.reply)
    return _Turn(at.transcript, at, [step])


def _attached_prompt(data: Json) -> Any:
    """One that was typed while the model was working, or None."""
    attachment = field(data, dict, "attachment")
    is_a_prompt = attachment.get("type") == "queued_command" and attachment.get("commandMode", "prompt") == "prompt"
    if is_a_prompt and not _is_a_notice(_text(attachment.get("prompt"))):
        return attachment.get("prompt")
    return None


def _is_a_notice(text: str) -> bool:
    """The client queues its own news of a background task among the prompts, in tags or as JSON."""
    return bool(_NOTIFICATION.match(text)) or {"task_id", "task_type"}.issubset(parse_arguments(text) or {})


def _reply(step: LoggedStep, blocks: list[Any], message: Json, at: _Turn) -> _Turn:
    id = field(message, str, "id")
    if id and at.reply and at.reply.reply_id == id:
        reply = at.reply
        reply.blocks = [*reply.blocks, *blocks]
        reply.steps[0].content = {"role": "assistant", "content": reply.blocks}
    else:
        at = reply = _Turn(at.transcript, at, [step], None, id, blocks)
        reply.reply = reply
    whole = reply.steps[0]
    whole.time = step.time or whole.time
    if (model := field(message, str, "model")) != "<synthetic>":  # the client's own words, which cost nothing
        whole.model = model or whole.model
        if usage := field(message, dict, "usage"):  # every line repeats it, and only the last has the final count
            whole.usage = anthropic_usage(usage)
            if whole.usage.cache_write_1h_tokens:
                at.transcript.setup = replace(at.transcript.setup, cache_life=HOUR)
    return at


def _values(content: Any, key: str) -> set[str]:
    return {field(block, str, key) for block in field(content, list)} - {""}


@dataclass(eq=False)
class _Queued:
    record: Record
    text: str
    logged: bool = False  # as a record of the conversation too
    starts_turn: bool = False


def _unlogged_prompts(records: list[Record], linked: dict[str, Record]) -> dict[str, list[LoggedStep]]:
    """The prompts that were sent and have no record, by the uuid of the record that they precede, or `_AT_THE_END`."""
    queue = _Queue()
    found: dict[str, list[LoggedStep]] = {}
    for record in records:
        uuid = field(record.data, str, "uuid")
        if record.data.get("type") == "queue-operation":
            queue.operate(record)
        elif record.data.get("isSidechain"):
            continue
        elif not uuid and _attached_prompt(record.data):
            queue.attach(record)
        elif record is linked.get(uuid) and (prompts := queue.due_before(record.data)):
            found[uuid] = prompts
    queue.sent = [prompt for prompt in queue.sent if not prompt.starts_turn]  # its record is yet to be written
    found[_AT_THE_END] = queue.take_sent()
    return found


class _Queue:
    """Prompts that were typed while Claude Code was working. Only some versions also log them as records.

    `enqueue` has the text. `remove` hands the oldest prompt to the model in mid-turn, `dequeue` starts a new turn with
    it, and `popAll` takes them all back into the editor, unsent.
    """

    def __init__(self) -> None:
        self.waiting: list[_Queued] = []
        self.sent: list[_Queued] = []
        self._seen: set[tuple[str, str, str]] = set()
        self._reply_id = ""

    def operate(self, record: Record) -> None:
        operation, text = record.data.get("operation"), _text(record.data.get("content"))
        if operation == "enqueue" and self._is_new(record, text):
            self.waiting.append(_Queued(record, text))
        elif operation == "popAll":
            self.waiting.clear()
        elif operation in ("remove", "dequeue"):
            prompt = next((one for one in self.waiting if not text or one.text == text), None)
            if prompt:
                self.waiting.remove(prompt)
                prompt.starts_turn = operation == "dequeue"
                self.sent.append(prompt)

    def attach(self, record: Record) -> None:
        """An attachment with no uuid has no place among the records, so it takes a sent prompt's."""
        text = _text(_attached_prompt(record.data))
        if self._is_new(record, text) and all(prompt.text != text for prompt in self.sent):
            self._mark_logged(text)
            self.sent.append(_Queued(record, text))

    def _is_new(self, record: Record, text: str) -> bool:
        identity = (field(record.data, str, "type"), field(record.data, str, "timestamp"), text)
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new

    def due_before(self, data: Json) -> list[LoggedStep]:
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
            has_results = "tool_result" in _values(content, "type")
            if not (was_queued or data.get("isMeta") or data.get("isCompactSummary") or has_results):
                return self._due_before_prompt(text)
        return []

    def _due_before_prompt(self, text: str) -> list[LoggedStep]:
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

    def take_sent(self) -> list[LoggedStep]:
        sent, self.sent = self.sent, []
        return [_step(one.record) for one in sent if one.text and not one.logged and not _is_a_notice(one.text)]


def _step(record: Record) -> LoggedStep:
    stamp = field(record.data, str, "timestamp")
    message = {"role": "user", "content": _attached_prompt(record.data) or record.data["content"]}
    return LoggedStep(None, message, record.where, seconds(stamp), f"queued {stamp}", recovered=True)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content.strip()
    return "\n".join(field(block, str, "text") for block in field(content, list)).strip()
