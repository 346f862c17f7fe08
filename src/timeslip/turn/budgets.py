"""A budget for a client whose system text and tools are not known until it sends them."""

import math
from dataclasses import replace

from timeslip.core.entries import Setup
from timeslip.core.tokens import Counter
from timeslip.core.view import setup_tokens

_STEP = 10_000  # so that a small change to the system text leaves the budget as it was


def with_room(setup: Setup, room: int, count: Counter) -> Setup:
    """`setup`, with its budget raised if that leaves less than `room` tokens for messages."""
    needed = sum(setup_tokens(setup, count).values()) + room
    if setup.budget is None or setup.budget >= needed:
        return setup
    return replace(setup, budget=math.ceil(needed / _STEP) * _STEP)
