"""Tokens and cost along one branch."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from operator import itemgetter
from weakref import WeakKeyDictionary

from timeslip.core.entries import Cut, Entry, Fold, Rewind, Setup
from timeslip.core.message import Json, Usage
from timeslip.policy import cost
from timeslip.reports import spend
from timeslip.reports.requests import Request, Walk, cache_loss, mended
from timeslip.timeline.forest import Forest, kind_of

_POINTS = 400
_READ_AT_ONCE = 5_000  # entries; no fewer than an export holds, since it cannot ask again
_RECENT = 4  # branches


@dataclass(frozen=True)
class _Balance:
    """What had been billed up to and including the entry at `depth`."""

    depth: int
    usage: Usage
    dollars: float  # for the models whose prices are known


class _Reading:
    """What only the entries' bodies tell. It is kept between answers, so a growing branch is read once."""

    def __init__(self, revision: bytes) -> None:
        self.revision = revision
        self.last: Entry | None = None
        self.size = 0  # in entries
        self.marks: list[Json] = []  # entries that a tap snaps to, with the tokens in view on either side
        self.budgets: list[Json] = []  # each with the depth from which it holds
        self.balances = [_Balance(0, Usage(), 0.0)]  # and one more for each request that has a usage
        self.losses: list[Json] = []
        self.unreported = 0
        self.unpriced: set[str] = set()
        self.estimated: set[str] = set()  # replies whose logged count of output was plainly too small
        self._charges: list[tuple[Entry, Request, Usage]] = []
        self._hourly: set[str] = set()
        self._walk = Walk()

    def add(self, entry: Entry) -> None:
        request = self._walk.visit(entry).request
        if request and request.usage:
            self._charges.append((entry, request, request.usage))
        elif request:
            self.unreported += 1
        marked = isinstance(entry.body, Cut | Fold | Rewind)
        if isinstance(entry.body, Setup) and (not self.budgets or self.budgets[-1]["tokens"] != entry.body.budget):
            self.budgets.append({"depth": entry.depth, "tokens": entry.body.budget})
            marked = True
        if marked and self.last:
            place = {"id": entry.id, "depth": entry.depth, "kind": kind_of(entry)}
            self.marks.append(place | {"before": self.last.tokens, "after": entry.tokens})
        self.last, self.size = entry, entry.depth + 1

    def settle(self) -> None:
        """Charge for the requests that were added, or for all again if those show that writes had another price."""
        hourly = {request.model for _, request, _ in self._charges if request.evidence.hourly}
        if hourly != self._hourly:
            self.balances, self.losses, self._hourly = self.balances[:1], [], hourly
        for entry, request, usage in self._charges[len(self.balances) - 1 :]:
            balance, dollars = self.balances[-1], request.priced(usage)
            if dollars is None:
                self.unpriced.add(request.model)
            previous = self._walk.visits[entry.parent].latest
            if previous and (loss := cache_loss(request, previous, balance.usage)):
                self.losses.append({"id": entry.id, "depth": entry.depth, "number": entry.number} | asdict(loss))
            self.balances.append(_Balance(entry.depth, balance.usage + usage, balance.dollars + (dollars or 0)))


_readings: WeakKeyDictionary[Forest, deque[_Reading]] = WeakKeyDictionary()
_lock = threading.Lock()


def chart(forest: Forest, tip: Entry) -> Json:
    """Each point is an entry, with the least and the most that was in view since the point before.

    The points are always whole. The rest covers the first `read` entries: until it is `complete`, ask again.
    """
    view = forest.point(tip).view
    scale = view.tokens / view.estimate  # the provider's count, where it is known, over ours
    step = tip.depth // _POINTS + 1
    points: list[Json] = []
    everything = 0
    for id, depth, number, low, high, total in forest.tree.sizes(tip, step):
        everything = max(everything, high, round((total + view.overhead) * scale))  # it holds all that was ever in view
        points.append({"id": id, "depth": depth, "number": number, "low": low, "high": high, "everything": everything})
    with _lock:
        reading = _read_towards(forest, tip)
        return {
            "points": points,
            "budget": view.setup.budget,
            "read": reading.size,
            "complete": reading.size > tip.depth,
            "marks": _thinned(reading.marks, step, lambda mark: mark["before"] - mark["after"]),
            "budgets": _thinned(reading.budgets, step, itemgetter("depth")),
            "spent": [_spent_by(reading, point["depth"]) for point in points if point["depth"] < reading.size],
            "bill": _bill(reading),
            "losses": _thinned(reading.losses, step, itemgetter("tokens")),
            "causes": _causes(reading.losses),
        }


def whole_bill(forest: Forest, entry: Entry) -> Json:
    return asdict(spend.spent(forest, [entry.conversation]))


def _read_towards(forest: Forest, tip: Entry) -> _Reading:
    recent = _readings.setdefault(forest, deque(maxlen=_RECENT))
    reading = _Reading(forest.revision)
    for known in recent:
        if known.revision == forest.revision and known.last and forest.tree.holds(tip, known.last):
            reading = known
            recent.remove(known)
            break
    for entry in islice(mended(forest.tree.walk(tip, since=reading.size), reading.estimated), _READ_AT_ONCE):
        reading.add(entry)
    reading.settle()
    recent.append(reading)
    return reading


def _thinned(placed: list[Json], step: int, weight: Callable[[Json], int]) -> list[Json]:
    """All of them if there is room, or else the weightiest in every `step` entries."""
    if len(placed) <= _POINTS:
        return placed
    return [max(near, key=weight) for _, near in groupby(placed, key=lambda one: one["depth"] // step)]


def _spent_by(reading: _Reading, depth: int) -> float:
    """In dollars, or in tokens if any price is unknown."""
    balance = reading.balances[bisect_right(reading.balances, depth, key=lambda balance: balance.depth) - 1]
    if reading.unpriced:
        return balance.usage.input_tokens + balance.usage.output_tokens
    return round(balance.dollars, 6)


def _bill(reading: _Reading) -> Json:
    no_prices = spend.no_prices(sorted(reading.unpriced)) if reading.unpriced else None
    estimated = spend.outputs_estimated(len(reading.estimated)) if reading.estimated else None
    counts = {"requests": len(reading.balances) - 1, "unreported": reading.unreported}
    return counts | {"usage": asdict(reading.balances[-1].usage), "no_prices": no_prices, "estimated": estimated}


def _causes(losses: list[Json]) -> list[Json]:
    """The losses added up by their cause, the largest first."""
    causes: dict[str, Json] = {}
    for loss in losses:
        cause = causes.setdefault(loss["why"], {"why": loss["why"], "times": 0, "tokens": 0, "dollars": 0})
        cause["times"] += 1
        cause["tokens"] += loss["tokens"]
        cause["dollars"] = cost.total([cause["dollars"], loss["dollars"]])
    return sorted(causes.values(), key=itemgetter("tokens"), reverse=True)
