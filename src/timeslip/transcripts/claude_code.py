"""Claude Code's logs: one record to a line, each naming its parent.

Those links are not the conversation's shape. A reply takes a line for each block, and each result hangs from its own
call, so parallel calls look like branches. Records are therefore gathered into turns, and the turns make the tree.
"""

from dataclasses import dataclass, replace
from typing import Any

from timeslip.core.cost import HOUR
from timeslip.core.entries import Setup
from timeslip.core.message import Json, Usage, counts
from timeslip.formats.wire import readable
from timeslip.transcripts.claude_queue import AT_THE_END, unlogged_prompts
from timeslip.transcripts.records import Record, field
from timeslip.transcripts.transcript import Compaction, Step, Transcript, gap, parents_first, seconds


@dataclass(eq=False)
class _Turn:
    """A prompt, a summary, or a reply with its results. A conversation's root is a turn with no steps."""

    transcript: Transcript
    parent: "_Turn | None"
    steps: list[Step]
    reply: "_Turn | None" = None  # the reply that more lines and results may still join
    reply_id: str = ""
    blocks: list[Any] | None = None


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
    queued = unlogged_prompts(records)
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
            at = roots.setdefault(key, _Turn(Transcript(key, Setup("anthropic", None)), None, []))
        if uuid in queued:
            at = _Turn(at.transcript, at, queued[uuid])
            turns[at] = None
        turn = places[uuid] = previous[thread] = _place(record, at, warnings)
        turns[turn] = None
        if data.get("type") in ("user", "assistant"):
            live[turn.transcript.key] = turn
            if not sidechain:
                last_of_main = turn
    if last_of_main and queued[AT_THE_END]:
        turn = live[last_of_main.transcript.key] = _Turn(last_of_main.transcript, last_of_main, queued[AT_THE_END])
        turns[turn] = None
    ends: dict[_Turn | None, Step] = {}  # the last step of each turn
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
    queued = field(data, dict, "attachment")
    if queued.get("type") == "queued_command" and queued.get("commandMode", "prompt") == "prompt":
        role, content = "user", queued.get("prompt")  # typed while the model was working, and logged only here
    if role not in ("user", "assistant"):
        return at
    if not isinstance(content, str | list):
        warnings.append(f"{record.where}: skipped: a message with no content")
        return at
    step = Step(None, {"role": role, "content": content}, record.where, seconds(data.get("timestamp")), data["uuid"])
    step.recovered = bool(queued) and "commandMode" not in queued
    if role == "assistant":
        return _reply(step, content, data["message"], at)
    if data.get("isCompactSummary"):
        step.content = Compaction(readable(content))
    elif at.reply and _ids(content, "tool_use_id") & _ids(at.reply.blocks, "id"):
        at.reply.steps.append(step)
        return at
    if data.get("isMeta"):  # the client's own remarks, such as a skill's text, can come between one reply's results
        return _Turn(at.transcript, at, [step], at.reply)
    return _Turn(at.transcript, at, [step])


def _reply(step: Step, content: str | list[Any], message: Json, at: _Turn) -> _Turn:
    id = field(message, str, "id")
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if id and at.reply and at.reply.reply_id == id:
        reply = at.reply
        reply.blocks = [*(reply.blocks or []), *content]
        reply.steps[0].content = {"role": "assistant", "content": reply.blocks}
    else:
        at = reply = _Turn(at.transcript, at, [step], None, id, content)
        reply.reply = reply
    whole = reply.steps[0]
    whole.time = step.time or whole.time
    if (model := field(message, str, "model")) != "<synthetic>":  # the client's own words, which cost nothing
        whole.model = model or whole.model
        if usage := field(message, dict, "usage"):  # every line repeats it, and only the last has the final count
            whole.usage = _usage(usage)
            if field(usage, dict, "cache_creation").get("ephemeral_1h_input_tokens"):
                at.transcript.setup = replace(at.transcript.setup, cache_life=HOUR)
    return at


def _ids(content: Any, key: str) -> set[str]:
    return {field(block, str, key) for block in field(content, list)} - {""}


def _usage(usage: Json) -> Usage:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    fresh, output, read, written = counts(*map(usage.get, names))
    return Usage(fresh + read + written, output, read, written)
