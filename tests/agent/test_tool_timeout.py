"""A tool that hangs."""

import asyncio
import threading

import pytest

from timeslip import Agent, InvalidInput
from timeslip.state import get_run_context
from timeslip.testing import ScriptedModel, call


@pytest.mark.parametrize("kind", ["plain", "async", "generator"])
def test_a_hung_tool_has_an_unknown_outcome_and_its_retry_keeps_the_key(store, kind):
    released, keys = threading.Event(), []

    def plain():
        keys.append(get_run_context().call_key)
        released.wait(20)

    async def waits():
        keys.append(get_run_context().call_key)
        await asyncio.sleep(20)

    async def generator():
        yield await waits()

    tool = {"plain": plain, "async": waits, "generator": generator}[kind]
    model = ScriptedModel([call(tool.__name__), call(tool.__name__), "It is down."])
    try:
        result = Agent(model=model, tools=[tool], tool_timeout=0.1, store=store).run_sync("Go.", timeline="t")
    finally:
        released.set()
    assert result.text == "It is down."
    assert store.run("t").steps[0].results == ["[interrupted, outcome unknown] TimeoutError: no result in 0.1 s"]
    assert keys[0] == keys[1]


def test_what_an_async_generator_yields_is_its_result(store):
    async def shelves():
        yield 1
        yield 2

    model = ScriptedModel([call("shelves"), "Two."])
    result = Agent(model=model, tools=[shelves], tool_timeout=20, store=store).run_sync("Go.")
    assert store.run(result.run_id).steps[0].results == ["[1, 2]"]


@pytest.mark.parametrize("seconds", [0, -1, True, "5", float("nan")])
def test_a_timeout_is_a_number_of_seconds(seconds):
    with pytest.raises(InvalidInput, match="tool_timeout"):
        Agent(model=ScriptedModel([]), tool_timeout=seconds)
