"""BM25, with every statistic taken from the passages that are given."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

_K1 = 1.2
_B = 0.4  # passages are cut to a size, so length says less here than it does about whole documents

# An index keeps a term's count in a passage as one of these levels, and a passage's length as a six-bit code.
LEVELS = (1, 2, 3, 5, 8)
LENGTH_BITS = 6
_STEPS_PER_DOUBLING = 5
_MASK = (1 << LENGTH_BITS) - 1
_LENGTHS = [2 ** (code / _STEPS_PER_DOUBLING) for code in range(_MASK + 1)]

_SECOND_LOOK = 40
# The share of a term's gain that the passage this far away lends. An answer leans most on the question before it.
_NEIGHBOURS = {-4: 0.3, -3: 0.4, -2: 0.6, -1: 0.9, 1: 0.6, 2: 0.5, 3: 0.3, 4: 0.3}
_IF_HELD = 0.3  # of that share, for a term that the passage has itself
_SHORT = 50  # words: about a spoken turn
_FOR_HOLDING = 0.3


def level(count: int) -> int:
    return max(step for step in LEVELS if step <= count)


def length_code(length: int) -> int:
    return min(_MASK, round(math.log2(length) * _STEPS_PER_DOUBLING))


@dataclass(frozen=True)
class Corpus:
    passages: int
    terms: int


# For one term: at each level, the passages that hold it, in order, as `position << LENGTH_BITS | length code`.
Postings = Mapping[int, list[int]]


def rarity(postings: Postings, corpus: Corpus) -> float:
    holders = sum(map(len, postings.values()))
    return math.log(1 + (corpus.passages - holders + 0.5) / (holders + 0.5))


def _gains(postings: Postings, corpus: Corpus) -> dict[int, float]:
    """What one term adds to each passage that holds it, by position."""
    weight, average = rarity(postings, corpus), max(1, corpus.terms / max(1, corpus.passages))
    gains: dict[int, float] = {}
    for count, found in postings.items():
        gain = [weight * count * (_K1 + 1) / (count + _K1 * (1 - _B + _B * length / average)) for length in _LENGTHS]
        gains |= {posting >> LENGTH_BITS: gain[posting & _MASK] for posting in found}
    return gains


def _summed(terms: Iterable[dict[int, float]]) -> dict[int, float]:
    largest, *others = sorted(terms, key=len, reverse=True) or [{}]
    total = largest.copy()
    for gains in others:
        for position, gain in gains.items():
            total[position] = total.get(position, 0) + gain
    return total


def scores(postings: Iterable[Postings], corpus: Corpus) -> dict[int, float]:
    """Each matching passage's BM25 score, by its position."""
    return _summed(_gains(term, corpus) for term in postings)


class Ranking:
    """BM25 for a conversation, where a short turn often leaves its subject to the turns around it."""

    def __init__(self, postings: Mapping[str, Postings], corpus: Corpus) -> None:
        self._postings = postings
        self._weights = {term: rarity(found, corpus) for term, found in postings.items()}
        self.gains = {term: _gains(found, corpus) for term, found in postings.items()}
        self.scores = _summed(self.gains.values())

    def ordered(self, positions: Collection[int]) -> Iterator[int]:
        """Best first, and of equals the latest. Only the best and their neighbours get the costly second look."""
        own = self.scores
        scored = [(own.get(position, 0), position) for position in positions]
        best = {position for _, position in heapq.nlargest(_SECOND_LOOK, scored)}
        best |= {position + step for position in best for step in _NEIGHBOURS if position + step in positions}
        yield from (position for _, position in sorted(self._in_context(best), reverse=True))
        yield from (position for _, position in sorted(scored, reverse=True) if position not in best)

    def _in_context(self, positions: set[int]) -> Iterator[tuple[float, int]]:
        """A passage borrows the terms that it lacks from its neighbours, and the shorter it is, the more."""
        own, lent = dict.fromkeys(positions, 0.0), dict.fromkeys(positions, 0.0)
        lengths: dict[int, float] = {}
        near = {position + step for position in positions for step in _NEIGHBOURS} | positions
        for term, gains in self.gains.items():
            loans: dict[int, float] = {}
            for holder in near & gains.keys():
                gain = gains[holder]
                if holder in own:
                    # Holding a term at all counts, so that a long passage with every word beats a scrap with one.
                    own[holder] += gain + _FOR_HOLDING * self._weights[term]
                    if holder not in lengths:
                        lengths[holder] = self._length(term, holder)
                for step, share in _NEIGHBOURS.items():
                    if holder - step in own and gain * share > loans.get(holder - step, 0):
                        loans[holder - step] = gain * share
            for position, loan in loans.items():
                if position in gains:
                    lent[position] += loan * _IF_HELD
                else:
                    lent[position] += loan
        for position in positions:
            yield own[position] + lent[position] * min(1, _SHORT / lengths.get(position, _SHORT)) ** 2, position

    def _length(self, term: str, position: int) -> float:
        for found in self._postings[term].values():
            at = bisect_left(found, position << LENGTH_BITS)
            if at < len(found) and found[at] >> LENGTH_BITS == position:
                return _LENGTHS[found[at] & _MASK]
        raise LookupError(position)
