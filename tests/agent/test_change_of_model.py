"""Thinking goes only to the model that wrote it."""

import pytest
from samples import flat
from standin import Say, StandIn

from timeslip import Agent

SIGNED = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
SIGNED["extra_content"] = {"google": {"thought_signature": "sealed-thought"}}


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ("openai/deepseek-v4", "openai/qwen-4", False),
        ("anthropic/claude-opus-5", "anthropic/claude-sonnet-5", False),
        ("openai/deepseek-v4", "openai/deepseek-v4", True),
        ("openai/deepseek-v4", "openai/deepseek-v4-2031-03-04", True),
    ],
)
def test_thinking_is_sent_on_only_to_the_same_model(store, first, second, kept):
    with StandIn(lambda _: Say("Done.", thinking="private-thought")) as provider:
        options = {"store": store, "api_key": "k"}
        url = provider.url if first.startswith("anthropic") else f"{provider.url}/v1"
        run = Agent(model=first, base_url=url, **options).run_sync("Hello.")
        Agent(model=second, base_url=url, **options).run_sync("Go on.", parent_id=run.run_id)
    assert ("private-thought" in flat(provider.requests[-1].body)) == kept


def test_a_signature_on_a_call_stays_behind_even_if_its_round_is_pinned(store):
    with StandIn(lambda _: "Done.") as provider:
        options = {"store": store, "api_key": "k", "base_url": f"{provider.url}/v1"}
        t = store.at(Agent(model="openai/first", **options).run_sync("Hello.").run_id)
        t.append({"role": "user", "content": "Read it."})
        call = t.append({"role": "assistant", "tool_calls": [SIGNED], "reasoning_content": "private-thought"})
        t.append({"role": "tool", "tool_call_id": "c1", "content": "Text."})
        assert "sealed-thought" in flat(t.context())
        t = store.at(Agent(model="openai/second", **options).run_sync("Go on.", parent_id=t.head).run_id)
    t.pin(call)
    assert "-thought" not in flat(provider.requests[-1].body) + flat(t.context())
