"""Tokens and cost along one branch."""

from timeslip.core.entries import Entry
from timeslip.core.message import Json
from timeslip.timeline.forest import Forest

_POINTS = 400


def chart(forest: Forest, tip: Entry) -> Json:
    """Each point is an entry, with the least and the most that was in view since the point before."""
    view = forest.point(tip).view
    scale = view.tokens / view.estimate  # the provider's count, where it is known, over ours
    points = []
    for id, depth, kind, low, high, total in forest.tree.sizes(tip, tip.depth // _POINTS + 1):
        everything = round((total + view.overhead) * scale)
        points.append({"id": id, "depth": depth, "kind": kind, "low": low, "high": high, "everything": everything})
    return {"points": points, "budget": view.setup.budget}
