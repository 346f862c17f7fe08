"""The time of a cut on a short timeline and on a long one. Each turn brings a new prompt and changes a new file."""

import argparse
import statistics
import time
from collections.abc import Iterator
from itertools import count

import timeslip

_BUDGET = 8_000


def _turn(number: int) -> list[dict]:
    edit = {"name": "edit_file", "arguments": f'{{"path": "src/module_{number:06}.py", "text": "fixed"}}'}
    return [
        {"role": "user", "content": f"Now fix module {number:06}, and leave its tests as they are."},
        {"role": "assistant", "tool_calls": [{"id": f"call_{number}", "type": "function", "function": edit}]},
        {"role": "tool", "tool_call_id": f"call_{number}", "content": "The change was applied. " * 20},
        {"role": "assistant", "content": f"Module {number:06} passes now."},
    ]


def _cuts(timeline: timeslip.Timeline, first_turn: int) -> Iterator[float]:
    """Go on talking, and yield the milliseconds of CPU of each append that cuts."""
    for number in count(first_turn):
        for message in _turn(number):
            before, started = timeline.tokens, time.process_time()
            timeline.append(message)
            seconds = time.process_time() - started
            if timeline.tokens < before:
                yield 1_000 * seconds


def measure(lengths: list[int], cuts: int) -> list[float]:
    """The median for each length, in turns. The timelines alternate, so that a busy moment slows them all."""
    with timeslip.open(":memory:") as store:
        talkers = []
        for length in lengths:
            timeline = store.start(budget=_BUDGET)
            for number in range(length):
                for message in _turn(number):
                    timeline.append(message)
            talkers.append(_cuts(timeline, length))
        rounds = [[next(talker) for talker in talkers] for _ in range(cuts)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", type=int, default=150, help="turns; enough that the thread has filled its share")
    parser.add_argument("--long", type=int, default=3_000, help="turns")
    parser.add_argument("--cuts", type=int, default=11, help="how many to time on each")
    options = parser.parse_args()
    short, long = measure([options.short, options.long], options.cuts)
    print(
        f"{short:.1f} ms after {options.short:,} turns, {long:.1f} ms after {options.long:,}: {long / short:.2f} times"
    )


if __name__ == "__main__":
    main()
