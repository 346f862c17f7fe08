"""Telling a model where a file's text is, when a tool withholds it as unchanged since a read that has left the view."""

from timeslip.core import wording
from timeslip.core.entries import Entry, Said
from timeslip.policy import clients, ledger
from timeslip.timeline.forest import Forest, Point

_FIRST_REACH = 200  # entries


def files_withheld(forest: Forest, point: Point) -> str:
    """The notice that should follow this message, if any."""
    view, said = point.view, point.entry.body
    assert isinstance(said, Said)
    if not view.setup.budget or not any(map(clients.says_unchanged, said.message.results)):
        return ""
    whole = {item.number for item in view.shown if item.look.clip is None and not item.look.emptied}
    lines = []
    for path in ledger.withheld_files(view):
        if (read := _last_read(forest, point.entry, path)) and read not in whole:
            lines.append(wording.read_before(path, read, view.setup.offered_prefix))
    return "\n".join(lines)


def _last_read(forest: Forest, head: Entry, path: str) -> int | None:
    """It is usually recent, so the search widens backwards."""
    reach = _FIRST_REACH
    while True:
        entries = forest.tree.walk(head, since=max(0, head.depth - reach), kinds=["message"])
        read = ledger.last_read([(one.number, one.body) for one in entries if isinstance(one.body, Said)], path)
        if read or reach >= head.depth:
            return read
        reach *= 4
