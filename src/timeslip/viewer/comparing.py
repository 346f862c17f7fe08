"""Why do two branches differ?"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from os.path import commonprefix

from timeslip.core import wording
from timeslip.core.entries import Entry, Rerun
from timeslip.core.message import Json
from timeslip.errors import WorkspaceError
from timeslip.reports import outline
from timeslip.reports.steps import action, first_difference
from timeslip.timeline import files
from timeslip.timeline.forest import Forest, Point
from timeslip.viewer import answers, step
from timeslip.viewer.answers import row

_PATCH = 200_000  # characters, as are the next two
_EXCERPT = 400
_LEAD = 60  # of an excerpt, before the first character that differs
_EDITS = 20  # on each side
_ENDING = 200  # entries at a branch's end, among which its answer and its model are looked for


def compare(forest: Forest, a: Entry, b: Entry, *, with_patch: bool) -> Json:
    """Without the messages of each side, which the page loads as it needs them. Only a patch holds files' contents."""
    fork = forest.tree.fork(a, b)
    since = fork.depth + 1 if fork else 0
    at_a, at_b = forest.point(a), forest.point(b)
    first, second = first_difference(_actions(forest, at_a, since), _actions(forest, at_b, since))
    settings = outline.differing(_settings(forest, at_a, at_b), _settings(forest, at_b, at_a))
    return {
        "fork": fork and row(fork),
        "a": _side(forest, a, b, since) | {"differs_at": first},
        "b": _side(forest, b, a, since) | {"differs_at": second},
        "setup": {name: _excerpts(*values) for name, values in settings.items()},
        "table": outline.differing(step.cells(at_a.view), step.cells(at_b.view)),
    } | _files(forest, a, b, with_patch)


def _side(forest: Forest, tip: Entry, other: Entry, since: int) -> Json:
    """`original` is the run that this branch takes again. `retaken` is its own run that the other takes again."""
    edits = list(islice(forest.tree.walk(tip, since=since, kinds=["fold", "rewind", "pin"]), _EDITS + 1))
    original = _original(forest, tip, 0)
    retaken = _original(forest, other, since)
    if retaken and not forest.tree.holds(tip, retaken):
        retaken = None
    answer = _answer(forest, retaken or tip, since)
    return row(tip) | {
        "edits": [row(edit) for edit in edits[:_EDITS]],
        "more_edits": len(edits) > _EDITS,
        "original": original and row(original),
        "retaken": retaken and row(retaken),
        "answer": answer and answers.message(answer),
    }


def _original(forest: Forest, tip: Entry, since: int) -> Entry | None:
    """The end of the run that the branch's latest re-run took again, unless that run has been deleted."""
    start = forest.tree.latest(tip, "rerun")
    if start and start.depth >= since and isinstance(start.body, Rerun):
        return forest.tree.many([start.body.source]).get(start.body.source)
    return None


def _ending(forest: Forest, tip: Entry, since: int) -> list[Entry]:
    """The last messages, newest first."""
    return list(forest.tree.walk(tip, since=max(since, tip.depth - _ENDING), kinds=["message"]))[::-1]


def _answer(forest: Forest, tip: Entry, since: int) -> Entry | None:
    """The last words of the model's, unless it went on to call a tool."""
    for entry in _ending(forest, tip, since):
        if entry.said.message.calls:
            return None
        if entry.speaker == "assistant" and entry.said.message.speech.strip():
            return entry
    return None


def _actions(forest: Forest, tip: Point, since: int) -> Iterator[tuple[int, object]]:
    """Each reply's action, and the text of every other message but the results of our own tools."""
    setup = tip.view.setup
    our_calls: set[str] = set()
    for entry in forest.tree.walk(tip.entry, since=since, kinds=["message"]):
        message = entry.said.message
        if message.calls:
            our_calls = {call.id for call in message.calls if setup.our_tool(call.name)}
        if message.role == "assistant":
            yield entry.number, action(message.calls, message.text, setup)
        elif not message.results or any(result.call_id not in our_calls for result in message.results):
            _, text = wording.without_repeat(message.text)  # that notice has a number, which a detour shifts
            yield entry.number, (message.role, text.strip())


def _settings(forest: Forest, tip: Point, other: Point) -> dict[str, str]:
    """In words. The workspace's path is left out, since an export does not say where it came from."""
    setup = tip.view.setup
    model = setup.model or next((entry.trace.model for entry in _ending(forest, tip.entry, 0) if entry.trace), "")
    unshared = [json.dumps(tool, ensure_ascii=False) for tool in setup.tools if tool not in other.view.setup.tools]
    return {
        "System prompt": setup.system_text,
        "Budget": f"{setup.budget:,} tokens" if setup.budget else "",
        "Tools that differ": "\n".join(unshared),
        "Format": setup.format,
        "Cut": setup.cut,
        "Cache life": f"{setup.cache_life:,} s",
        "Workspace": "saved at every step" if setup.workspace else "",
        "Model": model,
    }


def _excerpts(first: str, second: str) -> list[str]:
    """Two texts, from a little before where they part if either is long."""
    start = 0
    if max(len(first), len(second)) > _EXCERPT:
        start = max(0, len(commonprefix([first, second])) - _LEAD)  # noqa: RUF071 - these are texts, not paths
    return [_excerpt(first, start), _excerpt(second, start)]


def _excerpt(text: str, start: int) -> str:
    shown = text[start : start + _EXCERPT]
    if start > 0:
        shown = f"… {shown}"
    if len(text) > start + _EXCERPT:
        shown = f"{shown} …"
    return shown


def _files(forest: Forest, a: Entry, b: Entry, with_patch: bool) -> Json:
    found: Json = {"files": None}
    try:
        if (changes := files.changes(forest, a, b)) is not None:
            found["files"] = [asdict(change) for change in changes]
            if with_patch:
                patch = files.patch(forest, a, b)
                found |= {"patch": patch[:_PATCH], "cut": len(patch) > _PATCH}
    except WorkspaceError as error:
        found["trouble"] = str(error)
    return found
