"""Which files were changed and read in the messages that have left the view, so that a model need not search."""

from collections.abc import Iterable
from typing import NamedTuple

from timeslip.core.entries import CallKey, Said, Setup
from timeslip.core.message import Call, Result
from timeslip.core.text import one_line
from timeslip.core.view import Ledger, LedgerLine
from timeslip.policy import clients

_OTHER_CALLS = 40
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
    match clients.files(call), clients.page_of(call):
        case [("Read", path)], int(page):
            return f"{one_line(path, _LONGEST_PATH)}, page {page}"
        case [("Read", path)], _:
            return one_line(path, _LONGEST_PATH)
    return one_line(f"{call.name} {call.arguments}", _LONGEST_CALL)


def lines_for(messages: Iterable[tuple[int, Said]], setup: Setup) -> list[LedgerLine]:
    found = []
    for key, call, result, result_number in exchanges(messages):
        if setup.our_tool(call.name) or (result and (result.error or clients.says_unchanged(result))):
            continue
        files = clients.files(call)
        for verb, path in files:
            found.append(
                LedgerLine(result_number if verb == "Read" else key.message, verb, one_line(path, _LONGEST_PATH))
            )
        if not files and not any(shown_whole(call) for shown_whole in _IN_THE_THREAD):
            found.append(LedgerLine(key.message, "Ran", one_line(f"{call.name}({call.arguments})", _LONGEST_CALL)))
    return found


def extended(ledger: Ledger, more: Iterable[LedgerLine]) -> Ledger:
    """Only the latest of each line is kept, and only the latest few calls that name no file."""
    latest = {(line.verb, line.subject): line for line in sorted([*ledger, *more])}
    ran = sorted(line for line in latest.values() if line.verb == "Ran")
    return tuple(sorted(set(latest.values()) - set(ran[:-_OTHER_CALLS])))
