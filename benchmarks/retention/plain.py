"""Tools in plain text, for a local model whose chat template has none. llama.cpp's grammars keep replies in form."""

import json
import re
from collections.abc import Callable
from typing import Literal

import timeslip
from benchmarks.retention import prompts
from benchmarks.retention.families import FAMILIES
from benchmarks.retention.reader import Json, Seen, parse_question, reply, search_notes, write_down

_TEXT = r'[^\n"]{1,120}'
_COMMANDS = {  # the arguments, their grammar, and what the model is told
    "read_batch": (["number"], "[0-9]{1,4}", "read_batch 1 (reads batch 1)"),
    "fold": (["note"], _TEXT, "fold NOTE (replaces the batch you just read with your note)"),
    "recall": (["query"], _TEXT, "recall WORDS (searches earlier batches)"),
    "update_table": (["rows"], r'[a-zA-Z ]{1,30} ": " [a-z0-9 ()]{1,20}', "update_table NAME: VALUE (saves a value)"),
    "append_file": (["text"], _TEXT, "append_file TEXT (saves a note)"),
    "search_file": (["text"], _TEXT, "search_file TEXT (searches your notes)"),
    "say": (["text"], r"[a-zA-Z0-9]{1,12}", "say WORD (gives your answer)"),
}
_IDLE = ("Table updated.", "Saved.", "Done.")
_OUR_WORDS = re.compile(r"\s*\[timeslip: .*\]$")  # a message of their own, or the end of a tool result
_WHAT_CHANGED = "Which counter changed, and what is its value now?"
_PLACES = " | ".join(f'"{place}"' for family in FAMILIES.values() for place in family.places)
_KINDS = " | ".join(f'"{kind}"' for family in FAMILIES.values() for kind in family.kinds)
_ROW = f'root ::= ({_PLACES}) " " ({_KINDS}) ": " ([0-9]{{1,4}} | "null")'
_ANSWER = r'root ::= [0-9]{1,4} | "null" | [A-Z] [a-z]{1,10}'


class _Plain:
    format: Literal["chat"] = "chat"
    calls_tools = True

    def __init__(self, model: timeslip.Model) -> None:
        self.name, self.window, self._model = model.name, model.window, model

    async def _ask(self, turns: list[tuple[str, str]], grammar: str | None, max_tokens: int) -> str:
        messages: list[Json] = []
        for role, text in turns:
            if text and messages and messages[-1]["role"] == role:
                messages[-1]["content"] += f"\n{text}"
            elif text:
                messages.append({"role": role, "content": text})
        request = {"messages": messages} | ({"grammar": grammar} if grammar else {})
        answer = await self._model.complete(request, max_tokens=max_tokens, on_text=lambda _: None)
        return str(answer.messages[0].get("content") or "").strip()


class Unaided(_Plain):
    """The model chooses every call, one command a reply."""

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> timeslip.Reply:
        offered = {tool["function"]["name"] for tool in request["tools"]} | {"say"}
        commands = {name: command for name, command in _COMMANDS.items() if name in offered}
        turns = [("system", "Reply with one command:\n" + "\n".join(usage for _, _, usage in commands.values()))]
        for message in request["messages"]:
            text = message.get("content") or ""
            spoken = message["role"] == "assistant" and text and not text.startswith("[")
            turns.append((_role(message), f"say {text}" if spoken else text))
            for name, arguments in _calls(message):
                value = arguments.get(_COMMANDS[name][0][0], "")
                turns.append(("assistant", f"{name} {_rows(value) if isinstance(value, dict) else value}"))
        if request["messages"][-1].get("content") == prompts.SUMMARISE:
            return reply(request, await self._ask(turns, None, 100))
        grammar = "root ::= " + " | ".join(f'"{name} " {form}' for name, (_, form, _) in commands.items())
        name, _, value = (await self._ask(turns, grammar, 60)).partition(" ")
        if name == "say":
            return reply(request, value)
        key, _, cell = value.partition(": ")
        arguments = {_COMMANDS[name][0][0]: {key: cell} if name == "update_table" else value}
        return reply(request, "", (name, arguments | ({"file": "notes.txt"} if name.endswith("_file") else {})))


class Guided(_Plain):
    """Rules make the calls. The model writes the values, the summaries and the answers."""

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> timeslip.Reply:
        seen = Seen.of(request)
        takes_notes = bool(seen.tools & {"update_table", "append_file"}) or prompts.REPLIES in seen.system
        turns = [("system", prompts.TASK)]
        for message in request["messages"][1:]:
            text = _OUR_WORDS.sub("", message.get("content") or "")
            if text.partition("\n")[0] in _IDLE or text.startswith(prompts.READ):  # about calls, which are not its job
                continue
            turns.append((_role(message), text))
            if takes_notes and message["role"] == "tool" and re.match(r"Batch \d+ of", text):
                turns.append(("user", _WHAT_CHANGED))
            for name, arguments in _calls(message):
                if name == "update_table":
                    turns.append(("assistant", re.sub(r" \(batch \d+\)", "", _rows(arguments["rows"]))))

        if seen.prompt == prompts.SUMMARISE:
            return reply(request, await self._ask(turns, None, 100))
        if seen.prompt.startswith(prompts.QUESTION):
            wanted, slots = parse_question(seen.prompt)
            subject = slots.get("name") or slots["thing"]
            if not seen.results and "recall" in seen.tools and (wanted != "value" or "batch" in slots):
                return reply(request, "", ("recall", {"query": f'"{subject}"'}))
            if not seen.results and "search_file" in seen.tools:
                return reply(request, "", search_notes(subject))
            return reply(request, await self._ask([*turns, ("user", seen.prompt * bool(seen.results))], _ANSWER, 8))
        batch, fresh, following = seen.position()
        rows = {}
        if fresh and takes_notes:
            name, _, value = (await self._ask(turns, _ROW, 20)).partition(": ")
            rows[name] = f"{value} (batch {batch})"
        text, actions = write_down(seen, rows, _rows(rows))
        return reply(request, text or ("" if actions or following else "Done."), *actions, *following)


def _role(message: Json) -> str:
    return "user" if message["role"] == "tool" else str(message["role"])


def _calls(message: Json) -> list[tuple[str, Json]]:
    functions = (call["function"] for call in message.get("tool_calls") or [])
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def _rows(rows: Json) -> str:
    return "\n".join(f"{name}: {value}" for name, value in rows.items())
