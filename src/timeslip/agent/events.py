"""What a run yields as it goes. The last event is its `RunResult`."""

from dataclasses import dataclass, field
from typing import Any

from timeslip.core.entries import Stop
from timeslip.core.message import Call, Text, Usage
from timeslip.policy.cost import total
from timeslip.providers.prices import cost_of

Charge = tuple[str, Usage, int, float | None]  # the arguments of `cost_of`


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ToolCalled:
    call: Call


@dataclass(frozen=True)
class ToolReturned:
    call: Call
    text: str
    error: bool
    tokens: int  # in view afterwards


@dataclass(frozen=True)
class Folded:
    note: str
    first: int  # the numbers of the messages that it replaced
    last: int
    saved: int  # tokens won back
    tokens: int


@dataclass(frozen=True)
class Evicted:
    saved: int
    tokens: int


@dataclass(frozen=True)
class Output:
    """The model's last message, in one shape for every provider. `content[0]` is always its text."""

    content: list[Text | Call]
    role: str = "assistant"


@dataclass(frozen=True)
class RunResult:
    run_id: str
    parent_run_id: str | None
    output: Output
    text: str
    usage: Usage  # over all the run's requests
    stop: Stop  # "answer", "paused", or the guard that ended it: "max_iter", "max_tokens" or "max_run_tokens"
    tokens: int  # in view at the end
    peak_tokens: int  # in the largest request
    t0: float  # seconds since the epoch
    t1: float
    pending: list[Call] = field(default_factory=list)  # the calls that wait for a decision, if it paused
    value: Any = None  # the answer as the agent's `output_type`
    differs_at: int | None = None  # of a re-run: the first step at which it did not do as the old run did
    _charges: list[Charge] = field(default_factory=list, repr=False, compare=False)  # prices are slow to load

    @property
    def cost(self) -> float | None:
        """In US dollars. None if the model's prices are not known."""
        return bill(self._charges)


def bill(charges: list[Charge]) -> float | None:
    return total(cost_of(*charge) for charge in charges)


Event = TextDelta | ToolCalled | ToolReturned | Folded | Evicted | RunResult
