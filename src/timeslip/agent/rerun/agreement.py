"""Whether a re-run did what the recorded run did.

An action is what reaches the user's world: a set of calls to their tools, or an answer in any words. Folding, recalling
and writing the table are only ways to get to one, so a step that does nothing else is passed over on both sides.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from timeslip.core.entries import Setup, Stop
from timeslip.core.message import Call
from timeslip.reports.steps import Step, signature
from timeslip.timeline.forest import Forest

_ANSWER = ("answer",)
_SILENCE = ("silence",)


@dataclass(frozen=True)
class Move:
    """A step, as it is compared and shown."""

    text: str
    calls: list[Call]
    action: tuple[str, ...] | None  # None if it called only our own tools

    @classmethod
    def of(cls, step: Step, forest: Forest) -> "Move":
        return cls(step.text, step.calls, _action(step, forest.seen(forest.tree.get(step.entry_id)).setup))


def _action(step: Step, setup: Setup) -> tuple[str, ...] | None:
    if step.calls:
        return tuple(sorted(signature(call) for call in step.calls if not setup.our_tool(call.name))) or None
    if step.text.strip():
        return _ANSWER
    return _SILENCE


def actions(moves: Iterable[Move]) -> list[tuple[str, ...]]:
    return [move.action for move in moves if move.action]


@dataclass(frozen=True)
class Sample:
    """One try from the recorded step `step`: at the rest of the run, or at that step alone."""

    step: int
    old: list[Move]
    new: list[Move]
    stop: Stop
    pending: list[Call]  # which the record could not answer
    run_id: str | None  # None if it is not in the store
    error: str | None

    @property
    def agreed(self) -> bool | None:
        """None if a request failed, which says nothing about the model. A reply that was cut off is no action."""
        if self.error is not None:
            return None
        whole = self.new
        if self.stop == "max_tokens":
            whole = self.new[:-1]
        expected = actions(self.old)
        # An answer that the old run went on from was sent back or cut off, and a sample ends at its first.
        expected[:-1] = [action for action in expected[:-1] if action not in (_ANSWER, _SILENCE)]
        return bool(expected) and actions(whole)[: len(expected)] == expected

    @property
    def used_our_tools(self) -> bool:
        return any(move.action is None for move in self.new)


@dataclass(frozen=True)
class Agreements:
    samples: list[Sample]

    @property
    def agreed(self) -> int:
        return len([sample for sample in self.samples if sample.agreed])

    @property
    def failed(self) -> int:
        return len([sample for sample in self.samples if sample.agreed is None])

    @property
    def compared(self) -> int:
        return len(self.samples) - self.failed

    @property
    def used_our_tools(self) -> int:
        return len([sample for sample in self.samples if sample.used_our_tools])
