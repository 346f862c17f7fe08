"""A reader that follows rules. Each reply is a function of the request alone.

It knows how the families word things, and nothing of any seed. It never misreads, so a wrong answer means that the
evidence was out of reach. Under every approach it writes down counters only, since it cannot foresee the questions.
"""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import timeslip
from benchmarks.retention import prompts
from benchmarks.retention.families import FAMILIES, FINAL, IN_WORDS, PAST

Json = dict[str, Any]
Action = tuple[str, Json]

_NOTES = "notes.txt"
_PROMPTS = (prompts.READ, prompts.QUESTION, prompts.SUMMARISE)
_SLOTS = {"who": r"[A-Z][a-z]+", "name": r"\w+ \w+", "thing": r"[a-z ]+?", "n": r"[a-z0-9-]+", "batch": r"\d+"}
_ROW = re.compile(r"^(\w+ \w+): (\w+) \(batch (\d+)\)$", re.MULTILINE)
_ARCHIVED_CALL = re.compile(r'read_batch\(\{"number": (\d+)\}\)')
_PAST_ROW = re.compile(r"^after message (\d+): (\w+) \(batch (\d+)\)$", re.MULTILINE)


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\{(\w+)\\}", lambda slot: f"(?P<{slot[1]}>{_SLOTS[slot[1]]})", re.escape(template)))


_CHANGES = [
    (operation, max(re.split(r"{\w+}", template), key=len), _pattern(template))
    for family in FAMILIES.values()
    for operation, templates in family.changes.items()
    for template in templates
]
_INCIDENTS = [_pattern(family.incident) for family in FAMILIES.values()]
_QUESTIONS = [("value", _pattern(FINAL)), ("value", _pattern(PAST))]
_QUESTIONS += [(slot, _pattern(q)) for f in FAMILIES.values() for slot, q in (("who", f.who), ("n", f.number))]


class Fact(NamedTuple):
    batch: int
    name: str
    operation: str  # or "row", for a value that was written down
    value: str
    quote: str = ""


@dataclass(frozen=True)
class Seen:
    """A Chat Completions request, taken apart."""

    tools: set[str]
    system: str
    prompt: str  # the trial's latest
    results: list[str]  # of the calls made since
    texts: list[str]

    @classmethod
    def of(cls, request: Json) -> "Seen":
        prompt, results, texts = "", [], []
        for message in request["messages"][1:]:
            text = message.get("content") or ""
            texts.append(text)
            if message["role"] == "user" and (line := text.splitlines()[-1]).startswith(_PROMPTS):
                prompt, results = line, []
            elif message["role"] == "tool":
                results.append(text)
            for call in message.get("tool_calls") or []:
                if call["function"]["name"] == "update_table":
                    texts.append(_lines(json.loads(call["function"]["arguments"])["rows"]))
        tools = {tool["function"]["name"] for tool in request["tools"]}
        return cls(tools, request["messages"][0]["content"], prompt, results, texts)

    def position(self) -> tuple[int, bool, list[Action]]:
        """While reading: the latest batch, whether it has only just arrived, and the call for the next."""
        first, total = map(int, re.findall(r"\d+", self.prompt))
        headings = [re.match(r"Batch (\d+) of", result) for result in self.results]
        in_view = [heading[1] for heading in headings if heading]
        archived = _ARCHIVED_CALL.findall(" ".join(self.texts))  # a cut may have taken every batch
        batch = max([first - 1, *map(int, in_view + archived)])
        following = [("read_batch", {"number": batch + 1})] if batch < total else []
        return batch, bool(headings and headings[-1]), following


class Reader:
    name = "rules"
    format: Literal["chat"] = "chat"
    calls_tools = True
    window = None

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> timeslip.Reply:
        seen = Seen.of(request)
        if seen.prompt == prompts.SUMMARISE:
            facts = _facts(seen)
            return reply(request, _lines({name: _row(facts, name) for name in sorted({fact.name for fact in facts})}))
        if seen.prompt.startswith(prompts.QUESTION):
            step = _answer(seen)
            return reply(request, step) if isinstance(step, str) else reply(request, "", step)
        batch, fresh, following = seen.position()
        facts = _facts(seen)
        changes = [fact for fact in facts if fresh and fact.batch == batch and fact.quote]
        rows = {fact.name: _row(facts, fact.name) for fact in changes}
        text, actions = write_down(seen, rows, "\n".join(f"Batch {batch}: {fact.quote}" for fact in changes))
        return reply(request, text or ("" if actions or following else "Done."), *actions, *following)


def reply(request: Json, text: str, *actions: Action) -> timeslip.Reply:
    calls = [
        {
            "id": f"call_{len(request['messages'])}_{i}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for i, (name, arguments) in enumerate(actions)
    ]
    return timeslip.Reply([{"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})])


def write_down(seen: Seen, rows: dict[str, str], for_file: str) -> tuple[str, list[Action]]:
    """The text and the calls that save a batch's changes, in whichever way the approach offers."""
    if rows and "update_table" in seen.tools:
        return "", [("update_table", {"rows": rows})]
    if rows and "append_file" in seen.tools:
        return "", [("append_file", {"file": _NOTES, "text": for_file})]
    return _lines(rows) if prompts.REPLIES in seen.system else "", []


def parse_question(prompt: str) -> tuple[str, dict[str, str]]:
    """What is wanted ("value", "who" or "n"), and the question's slots."""
    return next((wanted, found.groupdict()) for wanted, pattern in _QUESTIONS if (found := pattern.search(prompt)))


def search_notes(subject: str) -> Action:
    return "search_file", {"file": _NOTES, "text": subject}


def _answer(seen: Seen) -> str | Action:
    wanted, slots = parse_question(seen.prompt)
    if wanted != "value":
        for text in (text for text in seen.texts if slots["thing"] in text):
            for found in (found for pattern in _INCIDENTS for found in pattern.finditer(text)):
                if found["thing"] == slots["thing"]:
                    return _digits(found[wanted])
        return (
            ("recall", {"query": f'"{slots["thing"]}"'}) if "recall" in seen.tools and not seen.results else "unknown"
        )
    name, batch = slots["name"], int(slots.get("batch", 0))
    if "search_file" in seen.tools and not seen.results:
        return search_notes(name)
    if batch and "recall" in seen.tools:
        if not seen.results:
            return "recall", {"row": name}
        rows = _PAST_ROW.findall(seen.results[-1])
        if earlier := [value for _, value, at in rows if int(at) <= batch]:
            return earlier[-1]
        if rows:
            return "recall", {"row": name, "before": int(rows[0][0])}
    return _row([fact for fact in _facts(seen) if not batch or fact.batch <= batch], name).split()[0]


def _facts(seen: Seen) -> list[Fact]:
    # Within a batch, a row comes after the change that it records.
    return sorted({fact for text in seen.texts for fact in _read(text)}, key=lambda f: (f.batch, not f.quote, f.name))


@functools.lru_cache(maxsize=1_024)  # of a pure function: it saves time, and carries nothing between requests
def _read(text: str) -> tuple[Fact, ...]:
    facts = [Fact(int(batch), name, "row", value) for name, value, batch in _ROW.findall(text)]
    if text.startswith("Batch "):  # not search hits, which do not say what batch they are from
        _, *pieces = re.split(r"(?m)^Batch (\d+)", text)
        for batch, piece in zip(pieces[::2], pieces[1::2], strict=True):
            for operation, literal, pattern in _CHANGES:
                for found in pattern.finditer(piece) if literal in piece else ():
                    value = _digits(found.groupdict().get("n", "null"))
                    facts.append(Fact(int(batch), found["name"], operation, value, found[0]))
    return tuple(facts)


def _row(facts: list[Fact], name: str) -> str:
    """The counter's value after these facts, and the batch of its last change."""
    value, batch = "unknown", 0
    for fact in (fact for fact in facts if fact.name == name):
        sign = {"add": 1, "subtract": -1}.get(fact.operation)
        if sign is None:
            value = fact.value
        else:
            value = str(int(value) + sign * int(fact.value)) if value.isdigit() else "unknown"
        batch = fact.batch
    return f"{value} (batch {batch})"


def _digits(word: str) -> str:
    return str(IN_WORDS.index(word)) if word in IN_WORDS else word


def _lines(rows: dict[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in rows.items())
