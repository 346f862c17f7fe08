"""A language model at work under a tight budget, in a trial small enough for the embedded model on two cores.

Eight reports are fetched, one to a prompt, with a tool that gives each only once. After the third, the user gives a
rule. Those turns are scripted, since the embedded model repeats its first answer and never fetches a second report. The
model writes any summaries, and then answers six questions, five of them about early reports. The approaches share the
prompts, the model and the budget, in which timeslip must also fit its three tools.
"""

import argparse
import asyncio
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks import harness
from timeslip import Agent, Model
from timeslip.core.message import Json, Reply, Usage
from timeslip.providers import default_model, resolve
from timeslip.providers.local import LocalModel

_PLACES = ["mill", "bakery", "library", "chapel", "forge", "dairy", "school", "brewery"]
_ASKED = [0, 1, 2, 3, 4, 7]
_ROUTINE = [
    "The gutters were cleared of leaves, and the downpipes now run freely.",
    "Two lamps in the back corridor had failed, and were replaced on the spot.",
    "The fire extinguishers are in date, and their seals are unbroken.",
    "There is some damp under the north window, which should be watched in winter.",
    "The yard was swept, and the bins were moved away from the wall.",
    "A loose step at the side entrance has been fixed with fresh mortar.",
    "The smoke alarms were tested one by one, and all of them sounded.",
    "Paint is flaking on the outer sills, but the wood beneath is sound.",
    "The stopcock turns easily, and no leak was found along the pipes.",
    "No sign of mice was seen in the cellar or under the roof.",
]
_FETCH = "Fetch the next report."
_WORD = "OVER"
_RULE = f"A rule from now on: when I ask for a key number, end your answer with the word {_WORD}."
_SUMMARISE = (
    "Summarise our conversation so far for your own use, in under 120 words. Keep my instructions, and the facts and "
    "figures that I may ask for. Call no tool."
)
_TEMPLATE = 70  # tokens that a chat template adds to a request, whose size a script must estimate
_STEPS = 4  # requests for one prompt, at most
_REPLY, _SUMMARY = 80, 200  # tokens, at most
_FOR_A_REPORT, _FOR_A_QUESTION = 220, 60  # the tokens that the other approaches need free before a prompt


class Metered:
    """A model that keeps count of what it reads and writes. It is not asked while replies are left in `script`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.name, self.format, self.calls_tools, self.window = model.name, model.format, True, model.window
        self.written = self.read_afresh = self.peak = self.latest = 0
        self.summaries: list[str] = []
        self.script: list[Json] = []

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        if self.script and request["messages"][-1]["content"] != _SUMMARISE:
            self.latest = _TEMPLATE + len(json.dumps(request)) // 4
            return Reply([self.script.pop(0)], Usage(self.latest, 0))
        reply = await self._model.complete(request, max_tokens=max_tokens, on_text=on_text)
        assert reply.usage, "the trial needs a model that reports its usage"
        self.written += reply.usage.output_tokens
        self.read_afresh += reply.usage.input_tokens - reply.usage.cached_tokens
        self.peak = max(self.peak, reply.usage.input_tokens)
        self.latest = reply.usage.input_tokens + reply.usage.output_tokens
        return reply


class WithTimeslip:
    def __init__(self, model: Metered, tool: Callable[[], str], budget: int) -> None:
        self._agent = Agent(
            model=model, tools=[tool], budget=budget, max_iter=_STEPS, max_tokens=_REPLY, store=":memory:"
        )

    async def say(self, prompt: str) -> str:
        return (await self._agent(prompt, timeline="trial")).text


class Dropping:
    """A plain loop. Near the budget it drops the older half of its exchanges, so the cache is lost only then."""

    def __init__(self, model: Metered, tool: Callable[[], str], budget: int) -> None:
        self._model, self._tool, self._budget = model, tool, budget
        self._exchanges: list[list[Json]] = []

    async def say(self, prompt: str) -> str:
        needed = _FOR_A_REPORT if prompt == _FETCH else _FOR_A_QUESTION
        if self._model.latest + needed > self._budget:
            await self._make_room()
        self._exchanges.append([{"role": "user", "content": prompt}])
        for _ in range(_STEPS):
            reply = await self._ask(_REPLY)
            self._exchanges[-1].append(reply)
            if not reply.get("tool_calls"):
                break
            for call in reply["tool_calls"]:
                self._exchanges[-1].append({"role": "tool", "tool_call_id": call["id"], "content": self._tool()})
        return reply["content"] or ""

    async def _make_room(self) -> None:
        del self._exchanges[: (len(self._exchanges) + 1) // 2]

    async def _ask(self, max_tokens: int, **more: Any) -> Json:
        schema = {"type": "object", "properties": {}}
        spec = {"name": self._tool.__name__, "description": self._tool.__doc__, "parameters": schema}
        messages = [message for exchange in self._exchanges for message in exchange]
        request = {"messages": messages, "tools": [{"type": "function", "function": spec}], **more}
        reply = await self._model.complete(request, max_tokens=max_tokens, on_text=lambda text: None)
        return reply.messages[0]


class Summarising(Dropping):
    """Near the budget, the model's summary replaces all but the latest exchange."""

    async def _make_room(self) -> None:
        latest = self._exchanges[-1]
        self._exchanges.append([{"role": "user", "content": _SUMMARISE}])
        summary = await self._ask(_SUMMARY, tool_choice="none")
        self._model.summaries.append(summary["content"])
        self._exchanges = [[*self._exchanges[-1], summary], latest]


APPROACHES: dict[str, Any] = {"timeslip": WithTimeslip, "drop": Dropping, "summarise": Summarising}


@dataclass(frozen=True)
class Report:
    place: str
    key: int
    text: str


def reports(seed: int) -> list[Report]:
    chance, made = random.Random(seed), []
    for place in chance.sample(_PLACES, len(_PLACES)):
        key, sentences = chance.randrange(1_000, 10_000), chance.sample(_ROUTINE, 8)
        sentences.insert(chance.randrange(8), f"The key number of the {place} is {key}.")
        made.append(Report(place, key, f"Report on the {place}. {' '.join(sentences)}"))
    return made


async def trial(model: Model, approach: str, seed: int, budget: int) -> harness.Row:
    everything, metered = reports(seed), Metered(model)
    unread = [report.text for report in everything]

    def next_report() -> str:
        """Fetch the next report. Each can be fetched only once."""
        if not unread:
            return "There are no more reports."
        return unread.pop(0)

    talker, started = APPROACHES[approach](metered, next_report, budget), time.monotonic()
    for number, report in enumerate(everything, 1):
        call = {"id": f"call{number}", "type": "function", "function": {"name": "next_report", "arguments": "{}"}}
        metered.script.append({"role": "assistant", "content": None, "tool_calls": [call]})
        metered.script.append({"role": "assistant", "content": f"I have read the report on the {report.place}."})
        await talker.say(_FETCH)
        if number == 3:
            metered.script.append({"role": "assistant", "content": "Understood."})
            await talker.say(_RULE)
    asked = [everything[index] for index in _ASKED]
    answers = [await talker.say(f"What is the key number of the {report.place}?") for report in asked]
    return {
        "right": sum(str(report.key) in answer for report, answer in zip(asked, answers, strict=True)),
        "rule kept": sum(answer.rstrip(" .!*\n").endswith(_WORD) for answer in answers),
        "written": metered.written,
        "read afresh": metered.read_afresh,
        "largest": metered.peak,
        "seconds": round(time.monotonic() - started),
        "answers": answers,
        "summaries": metered.summaries,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=default_model(), help="one that speaks Chat Completions")
    parser.add_argument("--budget", type=int, default=1_400)
    parser.add_argument("--seeds", type=int, default=1)
    harness.add_common(parser, "small_trial")
    options = parser.parse_args()

    def run(case: harness.Row) -> harness.Row:
        model = resolve(case["model"])
        if isinstance(model, LocalModel):
            model.load()  # before the clock starts
        return asyncio.run(trial(model, case["approach"], case["seed"], case["budget"]))

    shared = {"model": options.model, "budget": options.budget}
    cases = [shared | {"approach": name, "seed": seed} for seed in range(options.seeds) for name in APPROACHES]
    rows = harness.run_cases("small trial", cases, run, options.out)
    columns = ["approach", "seed", "right", "rule kept", "written", "read afresh", "largest", "seconds"]
    harness.write_table(options.out, columns, [[row[column] for column in columns] for row in rows])


if __name__ == "__main__":
    main()
