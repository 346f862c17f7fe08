"""What a long run costs. The stand-in counts and prices each request without HTTP, for speed."""

import pytest
from samples import prose
from standin import Say, answer
from standin.cache import Cache
from standin.protocols import PROTOCOLS

import timeslip
from timeslip import Agent
from timeslip.core.message import Reply, Usage
from timeslip.testing import ScriptedModel


def read(name: int):
    return prose(300, name)


def measure(format, budget, turns=500):
    """The share of input that repeats the previous request's start, the largest request, and the cost."""
    wire, cache = PROTOCOLS[format], Cache(1.0)
    previous, sizes, repeated, costs = [], [], [], []

    def play(request):
        body = request | {"model": "stand-in"}
        pieces = wire.pieces(body)
        pairs = enumerate(zip(previous, pieces, strict=False))
        same = next((i for i, (old, new) in pairs if old.content != new.content), len(previous))
        repeated.append(sum(piece.tokens for piece in pieces[:same]))
        previous[:] = pieces
        sizes.append(sum(piece.tokens for piece in pieces))
        costs.append(wire.charge(cache, body, pieces, False).cost)
        step = Say(calls=[("read", {"name": len(sizes)})]) if len(sizes) < turns else "Done"
        return Reply(answer(format, body, step), Usage(sizes[-1]))

    with timeslip.open(":memory:") as store:
        model = ScriptedModel(play, format=format)
        Agent(model=model, tools=[read], budget=budget, max_iter=turns, store=store).run_sync("Go")
    assert len(sizes) == turns
    return sum(repeated) / sum(sizes), max(sizes), sum(costs)


@pytest.mark.slow
def test_over_500_turns_at_32k_nine_tenths_of_the_input_repeats_the_previous_request():
    share, peak, _ = measure("anthropic", 32_000)  # the format that rewrites most, with its cache marks
    assert share >= 0.9
    assert peak <= 32_000


if __name__ == "__main__":
    for format in PROTOCOLS:
        for budget in (32_000, None):
            print(format, budget, "prefix {:.1%}, peak {:,}, cost {:,.0f}".format(*measure(format, budget)))
