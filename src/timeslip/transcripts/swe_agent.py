"""SWE-agent trajectories, whose `history` is Chat Completions with fields that a provider would refuse."""

from timeslip.core.entries import Setup
from timeslip.core.message import Json
from timeslip.transcripts.records import Record, field, numbered
from timeslip.transcripts.transcript import LoggedStep, Transcript


def recognises(record: Json) -> bool:
    return any(field(message, str, "role") for message in field(record, list, "history"))


def read(records: list[Record], warnings: list[str]) -> list[Transcript]:
    return [_trajectory(record.data, warnings) for record in records if recognises(record.data)]


def _trajectory(data: Json, warnings: list[str]) -> Transcript:
    transcript = Transcript("", Setup("chat", None))
    model = field(data, str, "replay_config", "agent", "model", "name")
    for record in numbered(data["history"], "message", warnings):
        # `thought` and `action` only repeat the content and the calls.
        message = {key: record.data.get(key) for key in ("role", "content")}
        if calls := record.data.get("tool_calls"):
            message["tool_calls"] = calls
        if message["role"] == "tool":
            ids = field(record.data, list, "tool_call_ids") or [record.data.get("tool_call_id")]
            message["tool_call_id"] = ids[0]
        step = transcript.add(LoggedStep(transcript.live, message, record.where))
        if message["role"] == "assistant":
            step.model = model
    return transcript
