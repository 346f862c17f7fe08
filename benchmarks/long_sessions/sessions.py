"""A Claude Code log as the requests that it records. It shares no code with the product's importer."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_NOT_TYPED = ("<", "[Request interrupted")  # the client's own tags and notices


@dataclass
class Step:
    """One request: the user's side of the conversation since the last reply, and the reply that it got."""

    blocks: list[Json] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)  # those of the blocks that the user typed
    restart: list[Json] | None = None  # where the client compacted: its summary, and the blocks that came after
    reply: list[Json] = field(default_factory=list)
    time: float = 0  # of the reply's first record, in seconds since 1970

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.reply if block["type"] == "tool_use"]


def read(path: Path) -> list[Step]:
    steps: list[Step] = []
    by_reply: dict[str, Step] = {}
    coming = Step()
    for record in _records(path):
        message = record["message"]
        blocks = _blocks(message["content"])
        if record["type"] == "user":
            _add_user_record(coming, record, blocks)
        elif message["id"] in by_reply:  # a reply is logged a block at a time, among the results of its calls
            by_reply[message["id"]].reply += blocks
        elif steps and not coming.blocks and not coming.restart:
            by_reply[message["id"]] = steps[-1]
            steps[-1].reply += blocks
        else:
            coming.reply, coming.time = blocks, datetime.fromisoformat(record["timestamp"]).timestamp()
            by_reply[message["id"]] = coming
            steps.append(coming)
            coming = Step()
    calls: list[Json] = []
    for step in steps:
        step.blocks = _answering(calls, step.blocks) or step.restart or []
        calls = step.calls
    return steps


def _records(path: Path) -> list[Json]:
    """The main conversation's messages, once each, but for those that hold only thinking."""
    records: dict[str, Json] = {}
    with path.open(encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            if record["type"] not in ("user", "assistant") or record.get("isSidechain"):
                continue
            message = record["message"]
            if message.get("model") != "<synthetic>" and _blocks(message["content"]):
                records.setdefault(record["uuid"], record)
    return list(records.values())


def _blocks(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if block["type"] not in ("thinking", "redacted_thinking")]


def _add_user_record(step: Step, record: Json, blocks: list[Json]) -> None:
    texts = [block for block in blocks if block["type"] == "text"]
    if record.get("isCompactSummary"):
        step.restart = texts
        return
    step.blocks += blocks
    if step.restart:
        step.restart += texts
    if not record.get("isMeta"):
        stripped = [block["text"].strip() for block in texts]
        step.prompts += [text for text in stripped if not text.startswith(_NOT_TYPED)]


def _answering(calls: list[Json], blocks: list[Json]) -> list[Json]:
    """A valid message: one result for each of the calls, and then the rest."""
    logged = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
    missing = {"type": "tool_result", "content": "[no result was logged]", "is_error": True}
    results = [logged.get(call["id"], missing | {"tool_use_id": call["id"]}) for call in calls]
    return results + [block for block in blocks if block["type"] != "tool_result"]
