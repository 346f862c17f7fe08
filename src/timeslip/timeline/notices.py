"""Saying where a file's text is, when a tool withholds it as unchanged since a read that has left the view."""

from timeslip.core import wording
from timeslip.core.entries import Entry, Said
from timeslip.core.items import numbered
from timeslip.core.message import is_built_in
from timeslip.policy import clients, ledger
from timeslip.timeline.forest import Forest, Point

_FIRST_REACH = 200  # entries


def read_before(forest: Forest, point: Point) -> str:
    """The words to add after the message at `point`, if it needs any."""
    said, view = point.entry.body, point.view
    if not (isinstance(said, Said) and view.setup.budget and any(map(clients.says_unchanged, said.message.results))):
        return ""
    whole = {item.number for item in view.shown if item.look.clip is None and not item.look.emptied}
    lines = []
    for _, call, result, number in ledger.exchanges(numbered(view.latest_round)):
        if number != view.number or not (result and clients.says_unchanged(result)) or is_built_in(call):
            continue
        for path in (path for verb, path in clients.files(call) if verb == "Read"):
            if (read := _last_read(forest, point.entry, path)) and read not in whole:
                lines.append(wording.read_before(path, read, view.setup.offered_prefix))
    return "\n".join(lines)


def _last_read(forest: Forest, head: Entry, path: str) -> int | None:
    """The number of the latest message with the file's text. It is usually recent, so the search widens backwards."""
    reach = _FIRST_REACH
    while True:
        entries = forest.tree.walk(head, since=max(0, head.depth - reach), kinds=["message"])
        messages = [(entry.number, entry.body) for entry in entries if isinstance(entry.body, Said)]
        for _, call, result, number in reversed(ledger.exchanges(messages)):
            has_text = result and not result.error and not clients.says_unchanged(result)
            if has_text and ("Read", path) in clients.files(call):
                return number
        if reach >= head.depth:
            return None
        reach *= 4
