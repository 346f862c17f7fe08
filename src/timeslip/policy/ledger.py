"""What happened in the messages that have left the view, so that a model need not search."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from timeslip.core import wording
from timeslip.core.entries import CallKey, Entry, Said
from timeslip.core.items import Inserted, Shown
from timeslip.core.message import Call, Result, is_built_in, text_of
from timeslip.core.text import one_line
from timeslip.core.view import Ledger, LedgerLine, Verb, View
from timeslip.policy import clients

_MOST_LINES = {"Ran": 40, "Called": 40, "Failed": 12, "Refused": 12, "Running": 12}
_LONGEST_REASON = 80
_LONGEST_PATH = 200
_LONGEST_CALL = 120
_IN_THE_THREAD = (clients.writes_the_plan, clients.amends_the_plan, clients.asks_the_user)

# What became of a call is told by how its result begins. Only one format has a flag for errors, and none has for jobs.
_LOOKED_AT = 1_000  # characters
_REFUSED = re.compile(
    r"(Error: )?(This call was refused|(The )?user (doesn't want to|rejected|denied|declined)"
    r"|Permission (to|for) .{0,300}denied|The tool call was denied|[\w ]{0,40}(rejected|aborted) by (the )?user)",
    re.IGNORECASE,
)
_FAILED = re.compile(
    r"\A(Error\b[^\n:]{0,40}:|<tool_use_error>|Script failed|[\w ]{0,30}verification failed|\w+ failed:)"
    r"|^(Process exited with code|Exit code:?) -?[1-9]"
)
_EXIT_CODE = re.compile(r'(?<!\\)"exit_code": ?-?[1-9]')
_RUNNING = re.compile(
    r"(?:^(?:Process|Script) running with \w+ ID|\ACommand [^\n]{0,80}background[^\n]{0,20}ID:"
    r'|\AAsync agent launched.*?agentId:|\A\{"agent_id":|"wall_time_seconds":[^{}]{0,40}"session_id":) ?"?([\w-]+)',
    re.MULTILINE | re.DOTALL,
)
_OUTPUT_FILE = re.compile(r"(?:written to|output_file): (\S*[^\s.])")
_STILL_RUNNING = re.compile(r'<status>(running|pending)|"timed_out": ?true|running with \w+ ID|"session_id":')
_ENDED_BADLY = re.compile(r'<status>(failed|killed)|<exit_code>[1-9]|"errored"')
_ENDED = re.compile(
    r'<status>|"(previous_)?status":|^Process exited|^Script completed|"exit_code"|stopped|killed', re.M
)


class Exchange(NamedTuple):
    key: CallKey
    call: Call
    result: Result | None
    result_number: int


def exchanges(messages: Iterable[Entry | Shown | Inserted]) -> list[Exchange]:
    """Each call in these messages, as it was stored, with its result if that is among them."""
    found: dict[CallKey, Exchange] = {}
    for one in messages:
        if isinstance(one, Inserted):
            continue
        for place, call in enumerate(one.said.message.calls):
            key = CallKey(one.number, place)
            found[key] = Exchange(key, call, None, one.number)
        # In the first release a program's output answered a call, but it is no longer read as a result.
        for answered, result in zip(one.said.answers, one.said.message.results, strict=False):
            if answered in found:
                found[answered] = found[answered]._replace(result=result, result_number=one.number)
    return list(found.values())


def source_of(call: Call) -> str:
    """What its result is known by: the file that it read, or else the call itself."""
    match clients.files(call), clients.arguments_of(call).get("page"):
        case [("Read", path)], int(page):
            return f"{one_line(path, _LONGEST_PATH)}, page {page}"
        case [("Read", path)], _:
            return one_line(path, _LONGEST_PATH)
    return one_line(f"{call.name} {call.arguments}", _LONGEST_CALL)


def where_withheld_files_are(view: View, said: Said, look_back: Callable[[], Iterator[list[Entry]]]) -> str:
    """The notice that is due if the newest message withholds a file, as unchanged since a read that has left the view.

    `look_back` gives ever more of the timeline's latest messages.
    """
    if not view.setup.budget or not any(map(clients.says_unchanged, said.message.results)):
        return ""
    paths = []
    for _, call, result, number in exchanges(view.latest_round):
        if number == view.number and result and clients.says_unchanged(result) and not is_built_in(call):
            paths += [path for verb, path in clients.files(call) if verb == "Read"]
    whole = {item.number for item in view.shown if item.look.clip is None and not item.look.emptied}
    lines = []
    for path in paths:
        if (read := _last_read(path, look_back())) and read not in whole:
            lines.append(wording.read_before(path, read, view.setup.offered_prefix))
    return "\n".join(lines)


def _last_read(path: str, stretches: Iterable[list[Entry]]) -> int | None:
    """The number of the latest message with the file's text."""
    for messages in stretches:
        for _, call, result, number in reversed(exchanges(messages)):
            has_text = result and not result.error and not clients.says_unchanged(result)
            if has_text and ("Read", path) in clients.files(call):
                return number
    return None


def call_in_short(call: Call) -> str:
    """A shell command as it was typed, or else `name(arguments)`."""
    return one_line("; ".join(clients.commands(call)) or f"{call.name}({call.arguments})", _LONGEST_CALL)


def lines_for(made: Iterable[Exchange], view: View) -> list[LedgerLine]:
    found = []
    noted = {key for note in view.inserted("note") for key in note.calls}
    for key, call, result, result_number in made:
        if view.setup.our_tool(call.name) or (result and clients.says_unchanged(result)):
            continue
        if result is None and key in noted:  # a note has taken its result's place, and says what became of it
            found.append(LedgerLine(key.message, "Called", call_in_short(call)))
            continue
        outcome, detail = outcome_of(result) if result else ("Running", wording.NO_RESULT)
        files = clients.files(call)
        if outcome != "Ran":  # a shell command may have changed files all the same, but a patch is all or nothing
            has_begun = result and outcome != "Refused" and not clients.applies_a_patch(call)
            may_have_changed = has_begun and clients.commands(call)
            files = [(verb, path) for verb, path in files if verb == "Changed" and may_have_changed]
        for verb, path in files:
            number = result_number if verb == "Read" else key.message
            found.append(LedgerLine(number, verb, one_line(path, _LONGEST_PATH)))
        if outcome != "Ran" or not (files or any(shown_whole(call) for shown_whole in _IN_THE_THREAD)):
            detail = one_line(detail, _LONGEST_REASON if outcome == "Refused" else 2 * _LONGEST_PATH)
            found.append(LedgerLine(key.message, outcome, wording.detailed(call_in_short(call), detail)))
    return found


def latest(lines: Iterable[LedgerLine]) -> Ledger:
    """Only the latest of each line is kept, and only the latest few calls of each outcome."""
    by_subject = {(line.verb, line.subject): line for line in sorted(lines)}
    lines = sorted(by_subject.values())
    too_old: set[LedgerLine] = set()
    for verb, most in _MOST_LINES.items():
        with_that_verb = [line for line in lines if line.verb == verb]
        too_old.update(with_that_verb[:-most])
    return tuple(line for line in lines if line not in too_old)


def brought_up_to_date(view: View, more: Iterable[LedgerLine], messages: Sequence[Entry | Shown]) -> Ledger:
    """The view's ledger with more lines, in which nothing is running that these messages show to have ended."""
    archived = view.archived  # what is left of those rounds may lack its results and its endings
    new = [line for line in more if line.verb != "Running" or line.number > archived]
    jobs, settled = set(), []
    for line in sorted({*view.ledger, *new}):
        call, _, detail = line.subject.rpartition(wording.DETAIL)
        if line.verb != "Running":
            settled.append(line)
        elif detail == wording.NO_RESULT or detail not in jobs:  # asking after a job does not start another
            jobs.add(detail)
            ending = _ending(line.number, detail, messages)
            settled.append(LedgerLine(line.number, ending, call) if ending else line)
    return latest(settled)


def _ending(start: int, detail: str, messages: Sequence[Entry | Shown]) -> Verb | None:
    later = [one for one in messages if one.number > start]
    if detail == wording.NO_RESULT:
        for one in later:
            for key, answer in zip(one.said.answers, one.said.message.results, strict=False):
                if key and key.message == start:
                    return outcome_of(answer)[0]
        return None
    id = detail.removeprefix("id ").partition(",")[0]
    names_it = re.compile(rf"(?i)(id|path|target)\W{{1,6}}{re.escape(id)}(?![\w-])").search
    reports = []
    for _, call, result, _ in exchanges(later):
        if result and (names_it(call.arguments) or f'"{id}":' in text_of(result.parts)):
            reports.append(text_of(result.parts))
    for one in later:
        if one.said.message.role != "assistant":
            reports += [block.text for block in one.said.message.tagged if names_it(block.text)]
    return next(filter(None, map(_reported_ending, reports)), None)


def outcome_of(result: Result) -> tuple[Verb, str]:
    """With a refusal's reason, or the id and the output file of what still runs."""
    text = text_of(result.parts).lstrip()
    # Codex's own words end at "Output:", and the rest is the command's.
    heading, _, output = text[:_LOOKED_AT].partition("\nOutput:\n")
    output = output.strip()
    if running := _RUNNING.search(heading) or (output.startswith("{") and _RUNNING.search(output)):
        return "Running", wording.job(running[1], _OUTPUT_FILE.findall(heading))
    if (result.raw or {}).get("is_error") is False:
        return "Ran", ""
    if _REFUSED.match(heading):
        if clients.gives_a_reason(result):
            return "Refused", text.removeprefix(wording.refused("")).strip()
        return "Refused", clients.relayed(text).partition(":")[2].strip()
    lines = heading.splitlines() if "\nOutput:\n" in text else [heading]
    is_json = (output or heading).startswith("{")
    if result.error or any(map(_FAILED.match, lines)) or (is_json and _EXIT_CODE.search(text)):
        return "Failed", ""
    return "Ran", ""


def _reported_ending(report: str) -> Verb | None:
    """How a job ended, by a result or a notification that is about it. None if that does not say."""
    opening = report[:_LOOKED_AT]
    if _STILL_RUNNING.search(opening) or not _ENDED.search(opening):
        return None
    if _ENDED_BADLY.search(opening) or _EXIT_CODE.search(opening) or any(map(_FAILED.match, opening.splitlines()[:6])):
        return "Failed"
    return "Ran"
