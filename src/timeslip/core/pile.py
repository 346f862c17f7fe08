"""A long run of items that can grow without being copied."""

from dataclasses import dataclass
from itertools import chain

from timeslip.core.items import Item


@dataclass(frozen=True, eq=False, repr=False)
class Pile:
    """The latest items, on top of the earlier ones, which it shares with the piles that came before it."""

    top: tuple[Item, ...]
    below: "Pile | None" = None

    def joined(self) -> tuple[Item, ...]:
        layers = []
        pile: Pile | None = self
        while pile:
            layers.append(pile.top)
            pile = pile.below
        return tuple(chain.from_iterable(reversed(layers)))
