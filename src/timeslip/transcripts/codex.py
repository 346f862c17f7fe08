"""Codex rollouts: lines in order, of which only the `response_item`s were seen by the model."""

from timeslip.core.entries import Setup
from timeslip.core.message import Json, Usage, counts
from timeslip.formats.wire import dumps
from timeslip.transcripts.records import Record, field, seconds
from timeslip.transcripts.transcript import Compaction, LoggedStep, Transcript, is_reply, project_named

_NO_SUMMARY = "(Codex compacted these messages, and logged no readable summary.)"
_CLIENT_TEXT = ("<environment_context>", "<user_instructions>", "<turn_aborted>", "<skill>", "# AGENTS.md")


def recognises(record: Json) -> bool:
    return "payload" in record and record.get("type") in ("session_meta", "response_item", "turn_context")


def read(records: list[Record], warnings: list[str]) -> list[Transcript]:
    # A fork repeats its parent's `session_meta` after its own.
    meta = next((field(r.data, dict, "payload") for r in records if r.data.get("type") == "session_meta"), {})
    system = field(meta, str, "base_instructions", "text") or field(meta, str, "instructions")
    id = field(meta, str, "id")
    scope = None if "subagent" in field(meta, dict, "source") else project_named(field(meta, str, "cwd"))
    transcript = Transcript(id and f"codex {id}", Setup("responses", None, system or None, scope=scope))
    model, total, replying = "", None, False
    unpriced: LoggedStep | None = None  # the first item of the latest reply
    said: set[str] = set()
    for record in records:
        payload, time = field(record.data, dict, "payload"), seconds(record.data.get("timestamp"))
        match record.data.get("type"), payload.get("type"):
            case "turn_context", _:
                model = field(payload, str, "model") or model
            case "response_item", kind if kind != "ghost_snapshot":
                step = transcript.add(LoggedStep(transcript.live, _as_sent(payload), record.where, time))
                by_model = is_reply(payload)
                if by_model and not replying:
                    step.model, unpriced = model, step
                replying = by_model
                said.add(_text(payload))
            case "event_msg", "token_count":
                # The same count is logged again whenever the rate limits change.
                info = field(payload, dict, "info")
                if (last := field(info, dict, "last_token_usage")) and (now := info.get("total_token_usage")) != total:
                    if unpriced:
                        names = ("input_tokens", "output_tokens", "cached_input_tokens")
                        prompt, output, cached = counts(*map(last.get, names))
                        unpriced.usage = Usage(prompt, output, cached)
                    total, unpriced, replying = now or total or {}, None, False
            case "event_msg", "thread_rolled_back":
                transcript.live = _before(transcript.live, field(payload, int, "num_turns"))
            case "compacted", _:
                for content in _compaction(payload, said):
                    transcript.add(LoggedStep(transcript.live, content, record.where, time))
                replying = False
    return [transcript]


def _as_sent(item: Json) -> Json:
    """Some versions log an output as an object, or no arguments as null. The API takes neither."""
    if item.get("type") == "function_call" and item.get("arguments") is None:
        return item | {"arguments": "{}"}
    if item.get("type") in ("function_call_output", "custom_tool_call_output") and field(item, dict, "output"):
        output = item["output"]
        if "type" in output:
            return item | {"output": [output]}
        return item | {"output": field(output, str, "content") or dumps(output)}
    return item


def _text(item: Json) -> str:
    texts = (field(part, str, "text") for part in field(item, list, "content"))
    return field(item, str, "content") or "\n".join(filter(None, texts))


def _compaction(payload: Json, said: set[str]) -> list[Compaction | Json]:
    """Followed by any encrypted summary, which is an item that only the provider can read."""
    summary, history = field(payload, str, "message"), field(payload, list, "replacement_history")
    texts = [_text(item) for item in history]
    # The summary comes back here in the user's role, so text that nobody said before belongs in the note.
    new = [text for text in texts if text not in said and not (summary and summary in text)]
    sealed = [item for item in history if field(item, str, "type").startswith("compaction")]
    return [Compaction("\n\n".join(filter(None, [summary, *new])) or _NO_SUMMARY, frozenset(said & {*texts})), *sealed]


def _before(step: LoggedStep | None, turns: int) -> LoggedStep | None:
    while step and turns > 0:
        item = step.content
        if isinstance(item, dict) and item.get("role") == "user" and not _text(item).startswith(_CLIENT_TEXT):
            turns -= 1
        step = step.parent
    return step
