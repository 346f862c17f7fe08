"""A conversation's tree as rows, worked out from its branches alone, so that no entry has to be read."""

import math
from collections import defaultdict
from dataclasses import dataclass

from timeslip.timeline.forest import Branch


@dataclass(frozen=True)
class Run:
    """Entries of one segment, in rows one after another."""

    segment: int
    depth: int  # of the first
    count: int
    lane: int
    opens: bool  # it leaves the lane before
    closes: bool  # it ends at a leaf


def runs(branches: list[Branch], trunk: int | None = None) -> list[Run]:
    """At each fork the way to the newest entry keeps its lane, so that many rewinds do not march off to the right.

    The end of the segment `trunk` counts as the newest, so that an open page keeps its order whoever writes.
    """
    by_segment = {branch.segment: branch for branch in branches}
    forks: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    first_depth: dict[int, int] = defaultdict(int)
    for branch in branches:
        if branch.fork:
            segment, depth = branch.fork
            forks[segment][depth].append(branch.segment)
            first_depth[branch.segment] = depth + 1

    # For each stretch between forks, by where it begins: where it ends, and the newest time in all that follows.
    stretches: dict[tuple[int, int], tuple[int, float]] = {}
    for branch in reversed(branches):  # a segment is younger than the one it forks from
        end, newest = branch.last, branch.time
        if branch.segment == trunk:
            newest = math.inf
        for depth in sorted(forks[branch.segment], reverse=True):
            stretches[branch.segment, depth + 1] = end, newest
            end = depth
            for child in forks[branch.segment][depth]:
                newest = max(newest, stretches[child, depth + 1][1])
        stretches[branch.segment, first_depth[branch.segment]] = end, newest

    found, stack = [], [(branches[0].segment, 0, 0, False)]
    while stack:
        segment, depth, lane, opens = stack.pop()
        end = stretches[segment, depth][0]
        ways = forks[segment][end]
        if end < by_segment[segment].last:  # or else the segment's own way on was deleted, if it ever had one
            ways = [segment, *ways]
        found.append(Run(segment, depth, end - depth + 1, lane, opens, not ways))
        if ways:
            *older, last = sorted(ways, key=lambda way: stretches[way, end + 1][1])
            stack += [(last, end + 1, lane, False), *((way, end + 1, lane + 1, True) for way in reversed(older))]
    return found
