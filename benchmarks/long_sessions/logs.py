"""A log of Claude Code or Codex as the requests that it records. It shares no code with the product's importer."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_NOT_TYPED = ("<", "[Request interrupted", "# AGENTS.md")  # the clients' own tags and notices
_SIGNATURE = "c2lnbmVk"  # the logs' own were removed
_NO_RESULT = "[no result was logged]"
_CODEX_CALLS = ("function_call", "custom_tool_call")


@dataclass
class Step:
    """One request, in its client's protocol: what the client added since the last reply, and the reply that it got."""

    given: list[Json] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)  # what the user typed of that
    summary: str = ""  # what the model wrote, if the client compacted before this step
    restart: list[Json] | None = None  # all that the client then sent
    reply: list[Json] = field(default_factory=list)
    time: float = 0  # of the reply's first record, in seconds since 1970
    logged_tokens: int = 0  # the request's size, where the log has it


@dataclass
class Log:
    protocol: str
    model: str
    steps: list[Step]
    ttl: str = "5m"  # of Claude Code's cache marks


def read(path: Path, *, injected: bool = True) -> Log:
    """Without `injected`, Claude Code's attachments are left out."""
    with path.open(encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines if line.strip()]
    if any(record["type"] == "response_item" for record in records):
        return _codex(records)
    return _claude_code(records, injected)


def _time(record: Json) -> float:
    return datetime.fromisoformat(record["timestamp"]).timestamp()


def _typed(blocks: list[Json]) -> list[str]:
    texts = [block["text"].strip() for block in blocks if "text" in block]
    return [text for text in texts if not text.startswith(_NOT_TYPED)]


# Claude Code. Until the whole log is read, a step holds blocks, and not messages.


def _claude_code(records: list[Json], injected: bool) -> Log:
    log = Log("messages", "", [])
    by_reply: dict[str, Step] = {}
    coming = Step()
    for record in _main_conversation(records):
        if record["type"] == "attachment":
            if injected and (text := _attached(record["attachment"])):
                _add_blocks(coming, [{"type": "text", "text": f"<system-reminder>\n{text}\n</system-reminder>"}])
            continue
        message = record["message"]
        blocks = _blocks(message["content"])
        if record["type"] == "user":
            _add_user_record(coming, record, blocks)
        elif message["id"] in by_reply:  # a reply is logged a block at a time, among the results of its calls
            by_reply[message["id"]].reply += blocks
        elif log.steps and not coming.given and not coming.restart:
            by_reply[message["id"]] = log.steps[-1]
            log.steps[-1].reply += blocks
        else:
            coming.reply, coming.time = blocks, _time(record)
            _note_usage(log, coming, message)
            by_reply[message["id"]] = coming
            log.steps.append(coming)
            coming = Step()
    _make_messages(log.steps)
    return log


def _main_conversation(records: list[Json]) -> list[Json]:
    once: dict[str, Json] = {}
    for record in records:
        if record["type"] not in ("user", "assistant", "attachment") or record.get("isSidechain"):
            continue
        if record.get("message", {}).get("model") != "<synthetic>":
            once.setdefault(record["uuid"], record)
    return list(once.values())


def _blocks(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    signed = {"type": "thinking", "thinking": "", "signature": _SIGNATURE}
    return [signed if block["type"] == "thinking" else block for block in content]


def _attached(attachment: Json) -> str:
    """What the model was shown of it. A log has the content, but not the client's words around it."""
    match attachment:
        case {"type": "edited_text_file", "filename": name, "snippet": snippet}:
            return f"Note: {name} was modified. Here are the relevant changes:\n{snippet}"
        case {"type": "queued_command", "prompt": str(prompt)}:
            return f"The user sent a new message while you were working:\n{prompt}"
        case {"type": "skill_listing", "content": content}:
            return content
        case {"addedBlocks": lines} | {"addedLines": lines}:
            return "\n".join(lines)
        case {"type": "task_reminder", "content": tasks}:
            return "\n".join(f"#{task['id']}. [{task['status']}] {task['subject']}" for task in tasks)
        case {"type": "diagnostics", "files": files}:
            lines = []
            for file in files:
                lines += [f"{file['uri']}:", *(one["message"] for one in file["diagnostics"])]
            return "\n".join(lines)
    return ""


def _add_user_record(step: Step, record: Json, blocks: list[Json]) -> None:
    if record.get("isCompactSummary"):
        step.restart = blocks
        step.summary = "".join(block["text"] for block in blocks)
        return
    _add_blocks(step, blocks)
    if not record.get("isMeta"):
        step.prompts += _typed(blocks)


def _add_blocks(step: Step, blocks: list[Json]) -> None:
    step.given += blocks
    if step.restart:
        step.restart += [block for block in blocks if block["type"] == "text"]


def _note_usage(log: Log, step: Step, message: Json) -> None:
    log.model = log.model or message["model"]
    usage = message.get("usage", {})
    for kind in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
        step.logged_tokens += usage.get(kind, 0)
    if usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens"):
        log.ttl = "1h"


def _make_messages(steps: list[Step]) -> None:
    calls: list[Json] = []
    for step in steps:
        step.given = [{"role": "user", "content": _answering(calls, step.given) or step.restart}]
        if step.restart:
            step.restart = [{"role": "user", "content": step.restart}]
        calls = [block for block in step.reply if block["type"] == "tool_use"]
        step.reply = [{"role": "assistant", "content": step.reply}]


def _answering(calls: list[Json], blocks: list[Json]) -> list[Json]:
    """A valid message: one result for each of the calls, and then the rest."""
    logged = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
    missing = {"type": "tool_result", "content": _NO_RESULT, "is_error": True}
    results = [logged.get(call["id"], missing | {"tool_use_id": call["id"]}) for call in calls]
    return results + [block for block in blocks if block["type"] != "tool_result"]


# Codex


def _codex(records: list[Json]) -> Log:
    log = Log("responses", "", [])
    coming = Step()
    for record in records:
        match record["type"], record["payload"]:
            case "turn_context", {"model": model}:
                log.model = log.model or model
            case "event_msg", {"type": "token_count", "info": {"last_token_usage": usage}} if log.steps:
                log.steps[-1].logged_tokens = log.steps[-1].logged_tokens or usage["input_tokens"]
            case "compacted", {"message": summary, "replacement_history": history}:
                coming.summary = summary
                coming.restart = [item for item in history if item["type"] == "message"]
            case "response_item", item if _is_from_the_client(item):
                _add_item(coming, item)
            case "response_item", item if _is_from_the_model(item):
                if coming.given or coming.restart or not log.steps:
                    coming.time = _time(record)
                    log.steps.append(coming)
                    coming = Step()
                if item["type"] == "reasoning":
                    item = {"type": "reasoning", "summary": [], "encrypted_content": _SIGNATURE}
                log.steps[-1].reply.append(item)
    calls: list[Json] = []
    for step in log.steps:
        step.given = _outputs(calls, step.given) + [item for item in step.given if item["type"] == "message"]
        calls = [item for item in step.reply if item["type"] in _CODEX_CALLS]
    return log


def _is_from_the_client(item: Json) -> bool:
    return item["type"].endswith("call_output") or item.get("role") in ("user", "developer")


def _is_from_the_model(item: Json) -> bool:
    return item["type"] in ("message", "reasoning", *_CODEX_CALLS)


def _add_item(step: Step, item: Json) -> None:
    step.given.append(item)
    if step.restart and item["type"] == "message":
        step.restart.append(item)
    if item.get("role") == "user":
        step.prompts += _typed(item["content"])


def _outputs(calls: list[Json], items: list[Json]) -> list[Json]:
    logged = {item.get("call_id"): item for item in items}
    outputs = []
    for call in calls:
        missing = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": _NO_RESULT}
        outputs.append(logged.get(call["call_id"], missing))
    return outputs
