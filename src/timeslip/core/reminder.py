"""Telling a model that a cut is near, with the figures that it needs to fold first. It is said once for each cut."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from timeslip.core import wording
from timeslip.core.eviction import fit
from timeslip.core.fold import called, foldable
from timeslip.core.items import Round, insert, numbered, role, size
from timeslip.core.view import View

_REMIND_AT = 0.75  # of the room beside the system text and tools
_LISTED = 3


def reminded(view: View) -> View | None:
    """The view with a reminder in it, if one is due and there is room for it."""
    budget, prefix = view.setup.budget, view.setup.offered_prefix
    if budget is None or prefix is None or view.reminded or view.fullness < _REMIND_AT:
        return None
    if view.tail.open or view.ends_with_reply or any(role(item) == "warning" for item in view.items):
        return None
    largest = sorted(_stretches(view), key=size)[-_LISTED:]
    lines = [_describe(stretch, view) for stretch in reversed(largest)]
    warned = view.inserting(
        insert("warning", wording.warning(prefix, view.tokens, budget, lines), view.number, view.count)
    )
    return fit(replace(warned, reminded=True), view) if warned.fits else None


def _stretches(view: View) -> list[Round]:
    """Runs of rounds that could be folded. One ends at a prompt, or once it has a fifth of the view."""
    prompts = sorted(item.number for item in view.shown if item.message.role == "user")
    enough = size(view.items) // 5
    stretches: list[Round] = []
    for round, _ in foldable(view):
        if "note" in map(role, round):
            continue  # folding it again would win next to nothing
        latest = stretches[-1] if stretches else []
        if latest and size(latest) < enough and not _any_between(prompts, latest[-1].number, round[0].number):
            latest += round
        else:
            stretches.append(list(round))
    return stretches


def _any_between(ordered: list[int], low: int, high: int) -> bool:
    return bisect_right(ordered, low) < bisect_left(ordered, high)


def _describe(stretch: Round, view: View) -> str:
    # These words may be sent as the user's or the system's, so they hold no name that a model made up.
    offered = {(tool.get("function") or tool).get("name") for tool in view.setup.tools}
    tools = [tool for tool in called(numbered(stretch), view) if tool.partition(" ")[0] in offered][:2]
    return wording.stretch(stretch[0].number, stretch[-1].number, round(size(stretch) * view.meter.scale), tools)
