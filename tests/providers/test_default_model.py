"""The default model itself. The first run downloads it."""

import json

import pytest

from timeslip import Agent, Folded, TextDelta, ToolCalled
from timeslip.providers.local import DEFAULT, LocalModel

pytestmark = pytest.mark.slow

NOTICE = "The orchard is closed on Mondays. " + "Visitors are asked to keep to the paths, and to shut each gate. " * 8


def read_notice() -> str:
    """Read the orchard's notice."""
    return NOTICE


async def test_it_calls_a_tool_and_recalls_a_fact_that_has_left_its_view(monkeypatch, store):
    monkeypatch.delenv("TIMESLIP_MODEL", raising=False)
    agent = Agent(tools=[read_notice], fold_over={"read_notice": 50}, max_iter=4, max_tokens=80, store=store)

    *events, first = [event async for event in agent("Read the notice. On which day is the orchard closed?")]
    assert [event.call.name for event in events if isinstance(event, ToolCalled)] == ["read_notice"]
    assert "Monday" in first.text
    assert any(isinstance(event, Folded) for event in events)
    assert first.usage.cached_tokens > first.usage.input_tokens / 2  # the note, and the answer after it, reuse a prefix

    timeline = store.at(first.run_id)
    asked = timeline.append({"role": "user", "content": "Tell me about the shed."})
    timeline.append({"role": "assistant", "content": "It is by the lower gate, and its padlock opens with 4826."})
    timeline.fold(after=asked, note="I described the shed.")
    assert "4826" not in str(timeline.request())

    *events, second = [event async for event in agent("What opens the padlock?", parent_id=timeline.head)]
    assert "recall" in [event.call.name for event in events if isinstance(event, ToolCalled)]
    assert "4826" in second.text
    assert "{" not in "".join(event.text for event in events if isinstance(event, TextDelta))


async def test_a_call_that_it_writes_as_bare_json_becomes_one_that_fits_the_schema():
    schema = {"type": "object", "properties": {"depot": {"enum": ["north", "south"]}}, "required": ["depot"]}
    prompt = 'Repeat these two lines exactly, with no tags:\nLet me look.\n{"name": "stock", "arguments": {"depot": 4}}'
    request = {
        "messages": [{"role": "user", "content": prompt}],
        "tools": [{"type": "function", "function": {"name": "stock", "parameters": schema}}],
    }
    shown = []
    [message] = (await LocalModel(DEFAULT).complete(request, max_tokens=60, on_text=shown.append)).messages
    assert "".join(shown) == message["content"] == "Let me look."
    assert json.loads(message["tool_calls"][0]["function"]["arguments"])["depot"] in ("north", "south")
