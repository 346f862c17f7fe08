"""Claude Code's logs: one record to a line, each naming its parent.

Those links are not the conversation's shape. A reply takes a line for each block, and each result hangs from its own
call, so parallel calls look like branches. Records are therefore gathered into turns, and the turns make the tree.
"""

from dataclasses import dataclass
from typing import Any

from timeslip.core.entries import Setup
from timeslip.core.message import Json, Usage, counts
from timeslip.formats.wire import readable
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
    for uuid in parents_first(parents):
        record, data = linked[uuid], linked[uuid].data
        sidechain, agent = thread = bool(data.get("isSidechain")), field(data, str, "agentId")
        at = places.get(parents[uuid])
        if at is None and (parents[uuid] or data.get("subtype") == "compact_boundary"):
            at = previous.get(thread)
            warnings += [gap(record.where, parents[uuid], joined=at is not None)] if parents[uuid] else []
        if at is None:
            # A sidechain shares its session's id, though it is a conversation of its own.
            session = field(data, str, "sessionId") or uuid
            key = f"claude-code {session} {(agent or uuid) if sidechain else ''}"
            at = roots.setdefault(key, _Turn(Transcript(key, Setup("anthropic", None)), None, []))
        turn = places[uuid] = previous[thread] = _place(record, at, warnings)
        turns[turn] = None
        if data.get("type") in ("user", "assistant"):
            live[turn.transcript.key] = turn
    for turn in turns:
        last = turn.parent.steps[-1] if turn.parent and turn.parent.steps else None
        for step in turn.steps:
            step.parent, last = last, turn.transcript.add(step)
    for turn in live.values():
        turn.transcript.live = turn.steps[-1] if turn.steps else None
    return [root.transcript for root in roots.values()]


def _place(record: Record, at: _Turn, warnings: list[str]) -> _Turn:
    """Take in one record whose parent is in the turn `at`. Returns the turn that its children follow."""
    data = record.data
    role, content = data.get("type"), field(data, dict, "message").get("content")
    queued = field(data, dict, "attachment")
    if queued.get("type") == "queued_command" and queued.get("commandMode") == "prompt":
        role, content = "user", queued.get("prompt")  # typed while the model was working, and logged only here
    if role not in ("user", "assistant"):
        return at
    if not isinstance(content, str | list):
        warnings.append(f"{record.where}: skipped: a message with no content")
        return at
    step = Step(None, {"role": role, "content": content}, record.where, seconds(data.get("timestamp")), data["uuid"])
    if role == "assistant":
        return _reply(step, content, data["message"], at)
    if data.get("isCompactSummary"):
        step.content = Compaction(readable(content))
    elif at.reply and _ids(content, "tool_use_id") & _ids(at.reply.blocks, "id"):
        at.reply.steps.append(step)
        return at
    # The client's own remarks, such as a skill's text, can come between the results of one reply.
    return _Turn(at.transcript, at, [step], at.reply if data.get("isMeta") else None)


def _reply(step: Step, content: str | list[Any], message: Json, at: _Turn) -> _Turn:
    id = field(message, str, "id")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if id and at.reply and at.reply.reply_id == id:
        reply = at.reply
        reply.blocks = [*(reply.blocks or []), *blocks]
        reply.steps[0].content = {"role": "assistant", "content": reply.blocks}
    else:
        at = reply = _Turn(at.transcript, at, [step], None, id, blocks)
        reply.reply = reply
    whole = reply.steps[0]
    whole.time = step.time or whole.time
    if (model := field(message, str, "model")) != "<synthetic>":  # the client's own words, which cost nothing
        # Every line repeats the usage, and only the last has the final count.
        whole.model, whole.usage = model or whole.model, _usage(field(message, dict, "usage")) or whole.usage
    return at


def _ids(content: Any, key: str) -> set[str]:
    return {field(block, str, key) for block in field(content, list)} - {""}


def _usage(usage: Json) -> Usage | None:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    fresh, output, read, written = counts(*map(usage.get, names))
    return Usage(fresh + read + written, output, read, written) if usage else None
