"""Wall time and cached cost of reading through `Agent`: python -m benchmarks.reading.timed"""

import argparse
import asyncio
import re
import time
from dataclasses import dataclass
from typing import Any

import timeslip
from benchmarks.boundary import count
from benchmarks.harness import Row, add_common, run_cases, write_table
from benchmarks.reading import prompts, rules
from benchmarks.reading.dossier import generate
from benchmarks.reading.provider import Provider
from timeslip.core.wording import FORKED
from timeslip.testing import call

AT_ONCE = 8
_ASKS_FOR_A_NOTE = ("[timeslip: Write a short note", prompts.WRITE_NOTE)


@dataclass(frozen=True)
class Way:
    tool: str  # the lead's: "read" or "delegate"
    in_a_round: int  # documents
    parallel: int = 1  # notes that fold asks for at once
    writes_briefs: bool = False
    forks: bool = False


BASELINE = "fold, one by one"
WAYS = {
    "fold, one document a round": Way("read", 1),
    BASELINE: Way("read", AT_ONCE),
    "fold, side by side": Way("read", AT_ONCE, parallel=AT_ONCE),
    "sub-agents, free briefs": Way("delegate", AT_ONCE),
    "sub-agents, written briefs": Way("delegate", AT_ONCE, writes_briefs=True),
    "forks, no briefs": Way("delegate", AT_ONCE, forks=True),
}


class Team:
    """A lead agent that has every document read, in order, and then answers. `rules` decides all that is said."""

    def __init__(self, way: Way, documents: list[str], questions: list[str], latency: float) -> None:
        self.provider = Provider(self._reply, latency)
        self._way = way
        self._documents = documents
        self._questions = questions
        self._free_brief = ""

    async def run(self, budget: int) -> str:
        async def read(number: int) -> str:
            """Read a document."""
            return self._documents[number - 1]

        async def delegate(number: int, brief: str = "") -> str:
            """Have a sub-agent read a document."""
            return await self._sub_agent(brief or self._free_brief, self._documents[number - 1])

        options: Row = {"tools": [delegate]}
        if self._way.tool == "read":
            options = {"tools": [read], "fold_over": 100, "parallel": self._way.parallel}
        if self._way.forks:  # the lead lists `read` too, so that the forks share its prefix
            reader = timeslip.Agent(model=self.provider, tools=[read], budget=budget, memory_tools=False)
            options = {"tools": [read, reader.as_tool(name="delegate", context="fork")]}
        with timeslip.open(":memory:") as store:
            lead = timeslip.Agent(
                model=self.provider,
                store=store,
                system_prompt=prompts.SYSTEM,
                budget=budget,
                max_iter=len(self._documents) + 1,
                memory_tools=self._way.tool == "read",  # recall and the others are part of the price of folding
                **options,
            )
            return (await lead(prompts.task(self._questions)).collect()).text

    async def _sub_agent(self, brief: str, document: str) -> str:
        """One bare request, with no store to write to: the least that a sub-agent can cost."""
        messages = [{"role": "system", "content": prompts.SYSTEM}]
        messages += [{"role": "user", "content": text} for text in (brief, document, prompts.WRITE_NOTE)]
        reply = await self.provider.complete({"messages": messages}, max_tokens=2_000, on_text=lambda _: None)
        return str(reply.messages[0]["content"])

    def _reply(self, request: Row) -> Any:
        texts = [message.get("content") or "" for message in request["messages"]]
        in_view = "\n".join(texts)
        if _asks_for_a_note(request):
            return rules.note(max(texts, key=len), in_view)
        if texts[-1].startswith(FORKED):
            return call("read", number=_number_in(texts[-1]))
        unread = range(_last_called_for(request) + 1, len(self._documents) + 1)
        if not unread:
            return "\n".join(rules.answers(prompts.task(self._questions), in_view))
        if self._way.forks:
            return [call("delegate", prompt=f"Report on document {number}.") for number in unread[:AT_ONCE]]
        arguments = {}
        brief = prompts.brief(self._questions, rules.findings(in_view))
        if self._way.writes_briefs:
            arguments["brief"] = brief
        else:
            self._free_brief = brief
        return [call(self._way.tool, number=number, **arguments) for number in unread[: self._way.in_a_round]]


def _asks_for_a_note(request: Row) -> bool:
    *earlier, last = request["messages"]
    in_a_fork = any((message.get("content") or "").startswith(FORKED) for message in earlier)
    return in_a_fork or any(words in last["content"] for words in _ASKS_FOR_A_NOTE)


def _number_in(text: str) -> int:
    return int(re.findall(r"\d+", text)[0])


def _last_called_for(request: Row) -> int:
    calls = [made for message in request["messages"] for made in message.get("tool_calls", [])]
    return max((_number_in(made["function"]["arguments"]) for made in calls), default=0)


def trial(case: Row) -> Row:
    shape = {"documents": case["documents"], "tokens": case["tokens"], "relevant": 6, "each": 3, "hops": 3}
    dossier = generate(case["seed"], count=count, **shape)
    for document in dossier.documents:
        count(document)  # the counter remembers, so the provider's counting of documents is not timed
    questions = [question for question in dossier.questions if question.kind != "late"]
    team = Team(WAYS[case["way"]], dossier.documents, [question.text for question in questions], case["latency"])
    started = time.monotonic()
    said = asyncio.run(team.run(case["budget"]))
    seconds = time.monotonic() - started
    served = team.provider.served
    notes = [one for one in served if _asks_for_a_note(one.request)]
    marked = zip(questions, said.splitlines(), strict=True)
    return {
        "right": [question.kind for question, answer in marked if dossier.is_right(question, answer)],
        "notes": len(notes),
        "peak": max(one.usage.input_tokens for one in served),
        "read": sum(one.usage.input_tokens for one in served),
        "cached": sum(one.usage.cached_tokens for one in served),
        "cost": team.provider.cost,
        "seconds": seconds,
        "seconds_of_notes": max(one.end for one in notes) - min(one.start for one in notes),
    }


def report(rows: list[Row], args: argparse.Namespace) -> None:
    baseline = next(row for row in rows if row["way"] == BASELINE)
    table = []
    for row in rows:
        ratios = [f"{row[figure] / baseline[figure]:.2f}" for figure in ("seconds", "seconds_of_notes", "cost")]
        table.append([row["way"], len(row["right"]), row["notes"], *ratios, f"{row['cached'] / row['read']:.0%}"])
    header = ["approach", "right of 9", "notes", "whole run", "first note to last", "cached cost", "read from cache"]
    write_table(args.out, header, table)
    print(f"Times and costs are ratios to '{BASELINE}'. The reader is not a model, and its latency is simulated.")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.reading.timed", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0, help="which pile")
    parser.add_argument("--documents", type=int, default=60, help="documents in the pile: at least 6")
    parser.add_argument("--tokens", type=int, default=4_000, help="tokens in each: at least 400")
    parser.add_argument("--budget", type=int, default=32_000, help="the most input in any request")
    parser.add_argument("--latency", type=float, default=1.0, help="multiplies every simulated wait")
    add_common(parser, "reading-timed")
    args = parser.parse_args(argv)
    if args.documents < 6 or args.tokens < 400 or args.latency < 0:
        parser.error("need at least 6 documents of at least 400 tokens, and a latency that is not negative")
    shared = {name: getattr(args, name) for name in ("seed", "documents", "tokens", "budget", "latency")}
    try:
        report(run_cases("reading, timed", [shared | {"way": way} for way in WAYS], trial, args.out), args)
    except (ValueError, timeslip.TimeslipError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
