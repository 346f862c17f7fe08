"""What happened in the messages that have left the view, so that a model need not search."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from timeslip.core import wording
from timeslip.core.entries import CallKey, Said, Setup
from timeslip.core.items import Inserted
from timeslip.core.message import Call, Result, text_of
from timeslip.core.text import one_line
from timeslip.core.view import Ledger, LedgerLine, Verb, View
from timeslip.policy import clients, outcomes

_MOST_LINES = {"Ran": 40, "Failed": 12, "Refused": 12, "Running": 12}
_LONGEST_REASON = 80
_LONGEST_PATH = 200
_LONGEST_CALL = 120
_IN_THE_THREAD = (clients.writes_the_plan, clients.amends_the_plan, clients.asks_the_user)


class Exchange(NamedTuple):
    key: CallKey
    call: Call
    result: Result | None
    result_number: int


def exchanges(messages: Iterable[tuple[int, Said]]) -> list[Exchange]:
    """Each call in these numbered messages, with its result if that is among them."""
    found: dict[CallKey, Exchange] = {}
    for number, said in messages:
        for place, call in enumerate(said.message.calls):
            key = CallKey(number, place)
            found[key] = Exchange(key, call, None, number)
        # In the first release a program's output answered a call, but it is no longer read as a result.
        for answered, result in zip(said.answers, said.message.results, strict=False):
            if answered in found:
                found[answered] = found[answered]._replace(result=result, result_number=number)
    return list(found.values())


def source_of(call: Call) -> str:
    """What its result is known by: the file that it read, or else the call itself."""
    match clients.files(call), clients.arguments_of(call).get("page"):
        case [("Read", path)], int(page):
            return f"{one_line(path, _LONGEST_PATH)}, page {page}"
        case [("Read", path)], _:
            return one_line(path, _LONGEST_PATH)
    return one_line(f"{call.name} {call.arguments}", _LONGEST_CALL)


def has_failed(result: Result) -> bool:
    """Whether the call failed or was refused."""
    return outcomes.of(result)[0] in ("Failed", "Refused")


def call_in_short(call: Call) -> str:
    """A shell command as it was typed, or else `name(arguments)`."""
    return one_line("; ".join(clients.commands(call)) or f"{call.name}({call.arguments})", _LONGEST_CALL)


def lines_for(messages: Iterable[tuple[int, Said]], setup: Setup) -> list[LedgerLine]:
    found = []
    for key, call, result, result_number in exchanges(messages):
        if setup.our_tool(call.name) or (result and clients.says_unchanged(result)):
            continue
        outcome, detail = outcomes.of(result) if result else ("Running", wording.NO_RESULT)
        files = clients.files(call)
        if outcome != "Ran":  # a shell command may have changed files all the same, but a patch is all or nothing
            has_begun = result and outcome != "Refused" and "*** Begin Patch" not in call.arguments
            files = [file for file in files if file[0] == "Changed" and has_begun and clients.commands(call)]
        for verb, path in files:
            number = result_number if verb == "Read" else key.message
            found.append(LedgerLine(number, verb, one_line(path, _LONGEST_PATH)))
        if outcome != "Ran" or not (files or any(shown_whole(call) for shown_whole in _IN_THE_THREAD)):
            detail = one_line(detail, _LONGEST_REASON if outcome == "Refused" else 2 * _LONGEST_PATH)
            found.append(LedgerLine(key.message, outcome, wording.detailed(call_in_short(call), detail)))
    return found


def latest(lines: Iterable[LedgerLine]) -> Ledger:
    """Only the latest of each line is kept, and only the latest few calls of each outcome."""
    lines = sorted({(line.verb, line.subject): line for line in sorted(lines)}.values())
    too_old: set[LedgerLine] = set()
    for verb, most in _MOST_LINES.items():
        too_old.update([line for line in lines if line.verb == verb][:-most])
    return tuple(line for line in lines if line not in too_old)


def brought_up_to_date(view: View, more: Iterable[LedgerLine], messages: Iterable[tuple[int, Said]]) -> Ledger:
    """The view's ledger with more lines, in which nothing is running that these messages show to have ended."""
    stand_ins = [item.number for item in view.items if isinstance(item, Inserted) and item.kind == "pointer"]
    archived = max(stand_ins, default=0)  # what is left of those rounds may lack its results and its endings
    lines = [*view.ledger, *(line for line in more if line.verb != "Running" or line.number > archived)]
    later, jobs, settled = list(messages), set(), []
    for line in sorted(set(lines)):
        call, _, detail = line.subject.rpartition(wording.DETAIL)
        if line.verb != "Running":
            settled.append(line)
        elif detail == wording.NO_RESULT or detail not in jobs:  # asking after a job does not start another
            jobs.add(detail)
            ending = _ending(line.number, detail, later)
            settled.append(LedgerLine(line.number, ending, call) if ending else line)
    return latest(settled)


def _ending(start: int, detail: str, messages: Sequence[tuple[int, Said]]) -> Verb | None:
    later = [(number, said) for number, said in messages if number > start]
    if detail == wording.NO_RESULT:
        for _, said in later:
            for key, answer in zip(said.answers, said.message.results, strict=False):
                if key and key.message == start:
                    return outcomes.of(answer)[0]
        return None
    id = detail.removeprefix("id ").partition(",")[0]
    names_it = re.compile(rf"(?i)(id|path|target)\W{{1,6}}{re.escape(id)}(?![\w-])").search
    reports = []
    for _, call, result, _ in exchanges(later):
        if result and (names_it(call.arguments) or f'"{id}":' in text_of(result.parts)):
            reports.append(text_of(result.parts))
    for _, said in later:
        if said.message.role != "assistant":
            reports += [block.text for block in said.message.tagged if names_it(block.text)]
    return next(filter(None, map(outcomes.ending, reports)), None)
