"""A conversation's budget, what fills it, and its pins, for a person."""

from timeslip.timeline.head import Head
from timeslip.turn import commands


def described(head: Head) -> str:
    view = head.view
    lines = [f"{view.tokens:,} tokens in view, of a budget of {view.setup.budget or 0:,}."]
    lines += [f"Pinned: {item.message.text}" for item in commands.pins(view)]
    return "\n".join(lines)
