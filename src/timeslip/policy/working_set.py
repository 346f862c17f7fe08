"""The working set: the excerpts that the next steps are likeliest to need, chosen at each cut with no model.

A context is a cache. What a step needs is seldom the newest text: it is the file that is being edited, and the paths,
names and commands that the model has been using. The choice is made among what the cut takes and what the previous
working set kept in mind, so its cost follows the budget and not the timeline.
"""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from timeslip.core import credentials
from timeslip.core.excerpts import Excerpt
from timeslip.core.items import Inserted, Round, quoting, rounds
from timeslip.core.view import View
from timeslip.policy.sources import Source, candidates, excerpts_in, mark_what_is_past, runs_of, source_of

_FILE_LINES = 10  # in a piece of a file
_OUTPUT_LINES = 4  # in any other
_HALF_LIFE = 10  # steps, after which a use counts for half
_LEAST_WORTH = 1 / 50_000  # chances of a use for each token, below which a piece is not worth carrying
_KEPT_IN_MIND = 4  # times as much as is shown
_MOST_SOURCES = 250
_NAME = re.compile(r"\w[\w./-]{3,198}\w")
_NOT_A_WORD = re.compile(r"[_./\d]|[a-z][A-Z]")
_DIGIT = re.compile(r"\d")


@dataclass
class _Piece:
    """A few lines in a row, which are shown together or not at all."""

    source: Source
    lines: range
    text: str
    tokens: float
    worth: float  # apart from its names
    names: dict[str, float]


def working_set(before: View, taken: Round, after: View, allowance: int) -> Inserted | None:
    """Of at most `allowance` tokens, for a cut that has `taken` these items, and leaves the view `after`."""
    sources = [source_of(excerpt) for excerpt in candidates(before, taken, after)]
    everything = list(sources)
    for round in rounds(after.items):
        everything += map(source_of, excerpts_in(round, after.setup))
    mark_what_is_past(everything)
    use = _Use(everything, before)
    pieces = [piece for source in sources for piece in _pieces(source, use)]
    in_view = "\n".join(item.text for item in after.items)
    ranked = list(_best_first(pieces, _names(in_view), allowance * _KEPT_IN_MIND))
    chosen, tokens = [], 0.0
    for piece in ranked:
        if tokens < allowance * 1.3 and not credentials.in_text(piece.text, in_settings=False):
            chosen.append(piece)
            tokens += piece.tokens
    while chosen:  # a piece's size was only a guess
        item = quoting(_excerpts(chosen, ranked), before.count)
        if item.tokens <= allowance:
            return item
        del chosen[len(chosen) * allowance // item.tokens :]
    return None


def _names(text: str) -> set[str]:
    """Paths, identifiers, ids and long numbers: what a model copies, and cannot make up."""
    names = {name for name in set(_NAME.findall(text)) if _NOT_A_WORD.search(name)}
    for dotted in [name for name in names if "." in name and "/" not in name]:
        names.update(part for part in dotted.split(".") if len(part) > 7)
    return names


class _Use:
    """How lately each file was touched, and how much each name has been used.

    The weights below are rounded from a regression of what the next 25 steps used, on half of the benchmark's sessions.
    """

    def __init__(self, sources: Sequence[Source], view: View) -> None:
        steps = [len(round) for round in rounds(view.items) if len(round) > 1]
        self._half_life = _HALF_LIFE * max(2, sum(steps) / max(1, len(steps)))  # in messages
        self._now = view.number
        self._latest: dict[str, Source] = {}  # by file
        self._used: dict[str, float] = defaultdict(float)  # in the model's calls
        self._seen: dict[str, float] = defaultdict(float)  # anywhere else
        self._heat: dict[str, float] = defaultdict(float)  # the touches of the most touched file that has the name
        touches: dict[str, float] = defaultdict(float)
        names_by_file: dict[str, set[str]] = defaultdict(set)
        for source in sorted(sources, key=lambda source: source.excerpt.number):
            names, recency = _names(source.text), self._recency(source)
            counts = self._used if source.is_a_call else self._seen
            for name in names:
                counts[name] += recency
            if source.file:
                self._latest[source.file] = source
                touches[source.file] += recency
                names_by_file[source.file] |= names
        for file, names in names_by_file.items():
            for name in names:
                self._heat[name] = max(self._heat[name], touches[file])

    def _recency(self, source: Source) -> float:
        return self._half_life / (self._half_life + self._now - source.excerpt.number)

    def of_a_name(self, name: str) -> float:
        """About the chance that it is used again soon."""
        seen, heat, used = (counts[name] + 0.05 for counts in (self._seen, self._heat, self._used))
        chance: float = 0.1 * seen**0.65 * heat**0.47 * used**0.35
        if "/" in name or "." in name:
            chance *= 2
        if len(name) < 8 or _DIGIT.search(name):
            chance *= 0.5
        return min(0.5, chance)

    def of_lines(self, source: Source, names: set[str]) -> float:
        """About the chance that an edit soon replaces some of ten lines, which hold these names."""
        if not source.file:
            return 0
        latest = self._latest[source.file]
        related = sum(min(1, self._used[name]) for name in names) / (len(names) + 2)
        chance: float = 0.04 * self._recency(latest) ** 1.1 * self._recency(source) ** 0.15 * math.exp(1.6 * related)
        if source.is_a_call:  # the model wrote them
            chance *= 1.7
        if not latest.is_a_call:  # it has read the file, and has yet to change it
            chance *= 1.3
        return chance


def _pieces(source: Source, use: _Use) -> Iterator[_Piece]:
    all_lines = source.excerpt.lines
    step = _FILE_LINES if source.file else _OUTPUT_LINES
    for start, stop in runs_of(source.quotable):
        for first in range(start, stop, step):
            lines = range(first, min(stop, first + step))
            text = "\n".join(all_lines[lines.start : lines.stop])
            names = _names(text)
            worth = use.of_lines(source, names) * len(text) / 400
            tokens = len(text) / 3 + 12  # with its label
            yield _Piece(source, lines, text, tokens, worth, {name: use.of_a_name(name) for name in names})


def _best_first(pieces: list[_Piece], shown: set[str], tokens: float) -> Iterator[_Piece]:
    """By their worth for their size, up to so many tokens. A name counts only the first time that it is shown."""

    def density(piece: _Piece) -> float:
        return (piece.worth + math.fsum(piece.names[name] for name in piece.names.keys() - shown)) / piece.tokens

    heap = [(-density(piece), at) for at, piece in enumerate(pieces)]
    heapq.heapify(heap)
    while heap and tokens > 0:
        was, at = heapq.heappop(heap)
        if (now := density(pieces[at])) < _LEAST_WORTH:
            continue
        if now < -was:
            heapq.heappush(heap, (-now, at))
            continue
        shown.update(pieces[at].names)
        tokens -= pieces[at].tokens
        yield pieces[at]


def _excerpts(chosen: list[_Piece], ranked: list[_Piece]) -> list[Excerpt]:
    """Files first, each with its lines together. The sources of the next best pieces are kept in mind."""
    lines: dict[Source, list[int]] = defaultdict(list)
    for piece in chosen:
        lines[piece.source] += piece.lines
    sources = list(dict.fromkeys(piece.source for piece in [*chosen, *ranked]))[: max(len(lines), _MOST_SOURCES)]
    sources.sort(key=lambda source: (not source.file, source.file, source.position(lines[source])))
    return [replace(one.excerpt, runs=runs_of(lines[one]), stale=runs_of(one.stale)) for one in sources]
