"""Everything that timeslip says to a model.

Text in the first section is rendered afresh for every request, so it is part of the stored format: changing it would
change past requests. The rest is stored with the entry that uses it, and is free to improve.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

# Rendered afresh.

GO_ON = "Continue."
INTERRUPTED = "[interrupted, outcome unknown]"
SEE_NOTE = "[folded into the note above]"
EMPTY = "[empty]"
CLIPPED_ARGUMENTS = "clipped_arguments"
RAW_ARGUMENTS = "raw_arguments"
SYSTEM_LABEL = "[system]\n"
MEDIA_FOLLOWS = "[the attachment follows]"


def clipped(number: int, characters: int) -> str:
    return f"\n[clip: {characters:,} more characters are archived in message {number}]\n"


def page_of(number: int, start: int, end: int, length: int) -> str:
    return f"[message {number}, characters {start + 1:,} to {end:,} of {length:,}]\n"


def left_out(kind: str) -> str:
    return f"[{kind} not shown]"


# Stored with the entry.


def numbers(first: int, last: int) -> str:
    return f"message {first}" if first == last else f"messages {first}-{last}"


def rows(table: Mapping[str, Any]) -> str:
    return "\n".join(f"{key}: {cell(value)}" for key, value in table.items())


def cell(value: Any) -> str:
    if value is None:
        return "(deleted)"
    return value if isinstance(value, str) and "\n" not in value else json.dumps(value, ensure_ascii=False)


def table_update(changes: Mapping[str, Any]) -> str:
    return f"[Table update]\n{rows(changes)}"


def overwritten(old: Mapping[str, Any]) -> str:
    return "\n\n".join(f"{key} was: {cell(value)}" for key, value in old.items())


def pointer(first: int, last: int, now: int, calls: Sequence[str], table: Mapping[str, Any], prefix: str | None) -> str:
    how = "" if prefix is None else f" Search or open them with {prefix}recall."
    lines = [f"[Archived: {numbers(first, last)}, except those shown.{how}]"]
    if calls:
        lines.append("[Latest archived calls] " + "; ".join(calls))
    if table:
        lines.append(f"[Table as of message {now}]\n{rows(table)}")
    return "\n".join(lines)


def fold_note(
    note: str, first: int, last: int, tools: Sequence[str], changes: Mapping[str, Any], *, restored: bool = False
) -> str:
    heading, effects = f"Note in place of {numbers(first, last)}", "effects"
    if restored:
        heading, effects = f"{heading}; the workspace's files were put back", "other effects"
    if tools:
        heading += f"; {effects} remain from {', '.join(tools)}"
    lines = [f"[{heading}]", note]
    if changes:
        lines.append(table_update(changes))
    return "\n".join(lines)


def rewind_note(note: str) -> str:
    return f"[Note from an abandoned branch]\n{note}"


def warning(prefix: str) -> str:
    return (
        "[The context is nearly full, and older messages will soon move to the archive. "
        f"Save current values with {prefix}update_table, {prefix}fold what you have finished with, and carry on.]"
    )


def note_so_far(note: str) -> str:
    return f"[Note on the pages before this one]\n{note}"


def ask_for_note(call: int | None, *, paged: bool) -> str:
    which = "the tool result above" if call is None else f"the result of call {call} in the last round"
    keep = " Your note replaces the earlier one, so repeat what still matters." if paged else ""
    return (
        f"Write a short note of what matters for the task in {which}; only the note will stay in view. "
        f"Quote key facts exactly. If nothing matters, say so.{keep} Reply with the note alone, and call no tools."
    )


def ask_for_reflection(prompts: int) -> str:
    since = {0: "in your latest steps", 1: "since my last message, inclusive"}.get(
        prompts, f"over my last {prompts} messages and your answers"
    )
    return (
        f"We are going back in time. You will forget what happened {since}. Write a short note to your earlier self: "
        "what you learned, what failed and what to do next. Reply with the note alone, and call no tools."
    )


def repeated(number: int, *, same: bool) -> str:
    outcome = "got the same result; use what you have or try something else" if same else "the result has changed"
    return f"[You already made this exact call, in message {number}, and {outcome}.]"


FOLD_TOOL = (
    "Replace the results of your latest tool calls with a note of what mattered, to free context. "
    "The full text stays in the archive. You may make your next call beside this one."
)
FOLD_NOTE = "What to remember. Quote exact facts."
FOLD_STEPS = "How many rounds of tool calls to fold, counting back. Default 1."
FOLD_RESTORE = "Also put the workspace's files back as they were before those steps, to abandon a failed attempt."
CUT_OFF = " [cut off]"
FOLDED = "Folded."
RECALL_TOOL = (
    "Get archived text that is no longer in view, word for word. "
    'Give query to search ("quotes" for an exact phrase; before and after are message numbers), '
    "message to open one by its number, or row for a table row's past values."
)
TABLE_TOOL = "Set rows of your table of current values, which always stays in view. null deletes a row."
TABLE_UPDATED = "Table updated."
TABLE_ROWS = 'For example {"owner": "Mara", "old": null}.'
NO_MATCH = "0 passages match. Try other words."


def matches(total: int, shown: int, in_view: int, *, inexact: bool) -> str:
    text = f"{total} passages match"
    if inexact:
        text += " its words, but none the exact phrase"
    text += f"; the best {shown} from the archive follow."
    if in_view:
        text += f" {in_view} more are still in view above."
    if total > shown + in_view:
        text += " Narrow the query to see others."
    return text


def hit(number: int, speaker: str, when: str, later: int | None, text: str) -> str:
    place = f"{speaker} after message {number}" if speaker in ("note", "table") else f"message {number}, {speaker}"
    if later:
        when += f"; a later match is in message {later}"
    return f"[{place}, {when}]\n{text}"


def row_value(number: int, value: Any) -> str:
    return f"after message {number}: {cell(value)}"


def row_values(row: str, total: int, shown: int) -> str:
    if shown < total:
        return f"{total} values of the row {row!r}; the last {shown} follow, and before= gives earlier ones."
    return f"{total} values of the row {row!r}."


def page(number: int, speaker: str, page: int, pages: int, text: str) -> str:
    return f"[message {number}, {speaker}, page {page} of {pages}]\n{text}"


def failed(reason: object) -> str:
    return f"Error: {reason}"
