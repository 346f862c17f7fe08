"""What became of a call, by how its result begins. Only one format has a flag for errors, and none has one for jobs."""

import re

from timeslip.core import wording
from timeslip.core.message import Result, text_of
from timeslip.core.view import Verb
from timeslip.policy import clients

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


def of(result: Result) -> tuple[Verb, str]:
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


def ending(report: str) -> Verb | None:
    """How a job ended, by a result or a notification that is about it. None if that does not say."""
    opening = report[:_LOOKED_AT]
    if _STILL_RUNNING.search(opening) or not _ENDED.search(opening):
        return None
    if _ENDED_BADLY.search(opening) or _EXIT_CODE.search(opening) or any(map(_FAILED.match, opening.splitlines()[:6])):
        return "Failed"
    return "Ran"
