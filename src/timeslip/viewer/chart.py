"""Tokens and cost along one branch."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from typing import TypeVar
from weakref import WeakKeyDictionary

from timeslip.core.entries import Cut, Entry, Fold, Rewind, Setup
from timeslip.core.message import Json, Usage
from timeslip.policy import cost
from timeslip.reports import outputs, spend
from timeslip.reports.requests import CacheLoss, Request, Walk, cache_loss
from timeslip.timeline.forest import Forest, kind_of

_POINTS = 400
_READ_AT_ONCE = 5_000  # entries; no fewer than an export holds, since it cannot ask again
_REMEMBERED = 4  # branches


@dataclass(frozen=True)
class _Mark:
    """An entry that a tap snaps to, with the tokens in view on either side of it."""

    id: str
    depth: int
    kind: str
    before: int
    after: int


@dataclass(frozen=True)
class _Budget:
    depth: int  # from which it holds
    tokens: int | None


@dataclass(frozen=True)
class _Balance:
    """What had been billed up to and including the entry at `depth`."""

    depth: int
    usage: Usage
    dollars: float  # for the models whose prices are known


_Placed = TypeVar("_Placed", _Mark, _Budget, CacheLoss)


class _Reading:
    """What only the entries' bodies tell. It is kept between answers, so a growing branch is read once."""

    def __init__(self, revision: bytes) -> None:
        self.revision = revision
        self.last: Entry | None = None
        self.marks: list[_Mark] = []
        self.budgets: list[_Budget] = []
        self.balances = [_Balance(0, Usage(), 0.0)]  # and one more for each request that has a usage
        self.losses: list[CacheLoss] = []
        self.unreported = 0
        self.unpriced: set[str] = set()
        self.estimated: set[str] = set()  # replies whose logged count of output was plainly too small
        self._charged: list[tuple[Entry, Request]] = []
        self._hourly: set[str] = set()
        self._walk = Walk()
        self._previous: Request | None = None

    @property
    def size(self) -> int:
        if self.last is None:
            return 0
        return self.last.depth + 1

    def add(self, entry: Entry) -> None:
        if request := self._walk.visit(entry).request:
            self._charged.append((entry, request))
        marked = isinstance(entry.body, Cut | Fold | Rewind)
        if isinstance(entry.body, Setup) and (not self.budgets or self.budgets[-1].tokens != entry.body.budget):
            self.budgets.append(_Budget(entry.depth, entry.body.budget))
            marked = True
        if marked and self.last:
            self.marks.append(_Mark(entry.id, entry.depth, kind_of(entry), self.last.tokens, entry.tokens))
        self.last = entry

    def settle(self) -> None:
        """Charge for the requests that were added, or for all again if those show that writes had another price."""
        hourly = {request.model for _, request in self._charged if request.evidence.hourly}
        if hourly != self._hourly:
            self.balances, self.losses, self.unreported = self.balances[:1], [], 0
            self._hourly, self._previous = hourly, None
        for entry, request in self._charged[len(self.balances) - 1 + self.unreported :]:
            self._charge(entry, request)
            self._previous = request

    def _charge(self, entry: Entry, request: Request) -> None:
        if not request.usage:
            self.unreported += 1
            return
        balance, dollars = self.balances[-1], request.priced(request.usage)
        if dollars is None:
            self.unpriced.add(request.model)
        if self._previous and (loss := cache_loss(entry, request, self._previous, balance.usage)):
            self.losses.append(loss)
        self.balances.append(_Balance(entry.depth, balance.usage + request.usage, balance.dollars + (dollars or 0)))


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
    for id, depth, kind, low, high, total in forest.tree.sizes(tip, step):
        everything = round((total + view.overhead) * scale)
        points.append({"id": id, "depth": depth, "kind": kind, "low": low, "high": high, "everything": everything})
    with _lock:
        reading = _read_towards(forest, tip)
        marks = _thinned(reading.marks, step, lambda mark: mark.before - mark.after)
        budgets = _thinned(reading.budgets, step, lambda budget: budget.depth)
        losses = _thinned(reading.losses, step, lambda loss: loss.tokens)
        return {
            "points": points,
            "budget": view.setup.budget,
            "read": reading.size,
            "complete": reading.size > tip.depth,
            "marks": [asdict(mark) for mark in marks],
            "budgets": [asdict(budget) for budget in budgets],
            "spent": [_spent_by(reading, point["depth"]) for point in points if point["depth"] < reading.size],
            "bill": _bill(reading),
            "losses": [asdict(loss) for loss in losses],
            "causes": _causes(reading.losses),
        }


def _read_towards(forest: Forest, tip: Entry) -> _Reading:
    remembered = _readings.setdefault(forest, deque(maxlen=_REMEMBERED))
    reading = _Reading(forest.revision)
    for known in remembered:
        if known.revision == forest.revision and known.last and forest.tree.holds(tip, known.last):
            reading = known
            remembered.remove(known)
            break
    for entry in islice(outputs.mended(forest.tree.walk(tip, since=reading.size), reading.estimated), _READ_AT_ONCE):
        reading.add(entry)
    reading.settle()
    remembered.append(reading)
    return reading


def _thinned(placed: list[_Placed], step: int, weight: Callable[[_Placed], int]) -> list[_Placed]:
    """All of them if there is room, or else the weightiest in every `step` entries."""
    if len(placed) <= _POINTS:
        return placed
    return [max(near, key=weight) for _, near in groupby(placed, key=lambda one: one.depth // step)]


def _spent_by(reading: _Reading, depth: int) -> float:
    """In dollars, or in tokens if any price is unknown."""
    balance = reading.balances[bisect_right(reading.balances, depth, key=lambda balance: balance.depth) - 1]
    if reading.unpriced:
        return balance.usage.input_tokens + balance.usage.output_tokens
    return round(balance.dollars, 6)


def _bill(reading: _Reading) -> Json:
    no_prices = None
    if reading.unpriced:
        no_prices = spend.no_prices(sorted(reading.unpriced))
    estimated = outputs.confession(len(reading.estimated)) if reading.estimated else None
    counts = {"requests": len(reading.balances) - 1, "unreported": reading.unreported}
    return counts | {"usage": asdict(reading.balances[-1].usage), "no_prices": no_prices, "estimated": estimated}


def _causes(losses: list[CacheLoss]) -> list[Json]:
    """The losses added up by their cause, the largest first."""
    by_cause: dict[str, list[CacheLoss]] = {}
    for loss in losses:
        by_cause.setdefault(loss.why, []).append(loss)
    causes: list[Json] = []
    for why, alike in by_cause.items():
        tokens = sum(loss.tokens for loss in alike)
        dollars = cost.total(loss.dollars for loss in alike)
        causes.append({"why": why, "times": len(alike), "tokens": tokens, "dollars": dollars})
    return sorted(causes, key=lambda cause: -cause["tokens"])
