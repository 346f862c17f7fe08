"""The input: real sessions as a list of steps, which any version of timeslip can be given."""

import json
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from benchmarks.features.processes import timeslip_command


@dataclass(frozen=True)
class Step:
    prompt: str  # what the user typed since the last step, if anything
    text: str
    tool: str
    arguments: str
    result: str


def read_steps(logs: list[Path], count: int, folder: Path) -> list[Step]:
    """The first `count` calls of the logs, one after another. If there are too few, they come round again."""
    store, steps = str(folder / "logs.db"), []
    for log in logs:
        imported = json.loads(timeslip_command("import", str(log), "--json", "--store", store))
        for conversation in imported["conversations"]:
            exported = timeslip_command("export", conversation["head"], "--as", "chat", "--store", store)
            steps += _steps_of(json.loads(exported))
        if len(steps) >= count:
            break
    if not steps:
        raise SystemExit("these logs have no tool call")
    return list(islice(cycle(steps), count))


def _steps_of(messages: list[dict]) -> list[Step]:
    results = {message["tool_call_id"]: _text(message) for message in messages if message["role"] == "tool"}
    steps, prompt = [], ""
    for message in messages:
        if message["role"] == "user":
            prompt = _text(message)
        for call in message.get("tool_calls") or []:
            function, result = call["function"], results.get(call["id"]) or "No output."
            steps.append(Step(prompt, _text(message), function["name"], function["arguments"], result))
            prompt = ""
    return steps


def _text(message: dict) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


def user(text: str) -> dict:
    return {"role": "user", "content": text}


def assistant(text: str) -> dict:
    return {"role": "assistant", "content": text}


def as_messages(steps: list[Step], *, one_run: bool = False) -> list[dict]:
    """A conversation in the Chat Completions format, which ends with an answer."""
    messages = [user(steps[0].prompt or "Begin.")]
    for number, step in enumerate(steps):
        if number and step.prompt and not one_run:
            messages += [assistant("That is done."), user(step.prompt)]
        function = {"name": step.tool, "arguments": step.arguments}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append(assistant(step.text) | {"tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": step.result})
    return [*messages, assistant("That is all.")]


def completion(message: dict, input_tokens: int) -> dict:
    """A response that names a priced model, so that there is a bill to work out."""
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return {"model": "gpt-4o", "choices": [choice], "usage": {"prompt_tokens": input_tokens, "completion_tokens": 50}}
