"""A request's price, and the life of its cache, follow what the provider reported."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import genai_prices
import pytest
from samples import prose

from timeslip import Agent, Reply, Usage
from timeslip.formats.wire import anthropic_usage, openai_usage
from timeslip.policy.cost import HOUR, asked_cache_life
from timeslip.providers.prices import cost_of, prices_of
from timeslip.reports.requests import Evidence, Request, cache_loss
from timeslip.testing import ScriptedModel, call

NIGHT = datetime(2026, 12, 7, 2, tzinfo=UTC)


class Billing(ScriptedModel):
    usage = None

    async def complete(self, request, **options):
        return Reply((await super().complete(request, **options)).messages, self.usage)


@pytest.fixture
def now(monkeypatch):
    clock = [NIGHT.timestamp()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    return clock


def look():
    return "Nothing."


def read(n: int):
    return prose(800, n)


@pytest.mark.parametrize("tier", ["", "flex", "priority"])
@pytest.mark.parametrize("tokens", [20_000, 100_000, 100_001, 272_000, 300_000])
@pytest.mark.parametrize("model", ["gpt-5.5", "claude-haiku-5-5", "deepseek-v4-pro"])
def test_a_request_is_priced_for_its_time_size_and_tier(model, tokens, tier):
    counts = genai_prices.Usage(input_tokens=tokens, output_tokens=900, cache_read_tokens=5_000)
    due = genai_prices.calc_price(counts, model, genai_request_timestamp=NIGHT, price_context={"service_tier": tier})
    request = Request(model, NIGHT.timestamp(), 300, Usage(1, service_tier=tier), False, frozenset(), Evidence())
    assert request.priced(Usage(tokens, 900, 5_000)) == pytest.approx(float(due.total_price))


def test_a_run_keeps_its_price_and_small_requests_do_not_add_up_to_a_large_one(store, now):
    for name in ("deepseek-v4-pro", "claude-haiku-5-5"):
        model = Billing([call("look"), "Done."], name=name)
        model.usage = Usage(60_000, 100)
        due = 2 * cost_of(name, model.usage, 300)
        result = Agent(model=model, tools=[look], budget=None, store=store).run_sync("Go.", timeline=name)
        now[0] += 18 * HOUR
        assert [result.cost, store.find(name).spend().cost] == pytest.approx([due, due])


def test_each_write_is_stored_and_priced_by_its_own_lifetime(store):
    model = Billing(["Done."], name="claude-sonnet-4-5")
    lives = {"ephemeral_5m_input_tokens": 1_000, "ephemeral_1h_input_tokens": 3_000}
    model.usage = anthropic_usage({"cache_creation_input_tokens": 4_000, "cache_creation": lives})
    result = Agent(model=model, store=store).run_sync("Go.", timeline="t")
    spend = store.find("t").spend()
    assert spend.usage == Usage(4_000, 0, 0, 4_000, 1_000, 3_000)
    assert [result.cost, spend.cost] == pytest.approx([(1_000 * 3.75 + 3_000 * 6) / 1e6] * 2)


def test_a_mark_within_a_message_asks_for_its_lifetime():
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    result = {"type": "tool_result", "content": [marked]}
    assert asked_cache_life({"messages": [{"role": "user", "content": [result]}]}) == HOUR


@pytest.mark.parametrize("model", ["ollama/deepseek-r1", "deepseek-r1:8b", "openrouter/deepseek/deepseek-r1:free"])
def test_a_local_model_or_a_free_route_has_no_hosted_price(model):
    assert prices_of("deepseek-r1")
    assert prices_of(model) is None


@pytest.mark.parametrize(
    ("more", "output"),
    [
        ({"total_tokens": 950}, 850),
        ({"completion_tokens_details": {"reasoning_tokens": 800}}, 850),
        ({"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 40}}, 50),
        ({"total_tokens": 950, "prompt_tokens_details": {"cached_tokens": 800}}, 50),
    ],
)
def test_reasoning_is_counted_as_output_once(more, output):
    reported = {"prompt_tokens": 100, "completion_tokens": 50} | more
    assert openai_usage(reported, "prompt_tokens", "completion_tokens", None).output_tokens == output


@pytest.mark.parametrize(
    ("usage", "first", "second", "cuts"),
    [
        (Usage(2_000, 9, 2_000), 600, 900, 0),
        (Usage(2_000, 9, 2_000), 600, 2 * HOUR, 1),
        (Usage(2_000, 9, 2_000), 2 * HOUR, 5 * HOUR, 0),
        (Usage(2_000, 9, 0), 600, 900, 1),
        (Usage(2_000, 9, 0, 2_000, 0, 2_000), 0, 900, 0),
    ],
)
def test_cheap_spares_a_cache_that_usage_shows_to_live_longer(store, now, usage, first, second, cuts):
    model = Billing(["One.", "Two.", *(call("read", n=n) for n in range(7)), "Read.", "Yes."], name="claude-x")
    agent = Agent(model=model, tools=[read], budget="20k", cut="cheap", store=store)
    model.usage = usage
    agent.run_sync("Hello.", timeline="t")
    now[0] += first
    agent.run_sync("Hello again.", timeline="t")
    model.usage = Usage(cached_tokens=1)  # which says nothing of the request's size
    agent.run_sync("Read.", timeline="t")
    now[0] += second
    before = store.find("t").spend().cuts
    agent.run_sync("Still there?", timeline="t")
    assert store.find("t").spend().cuts - before == cuts


def test_a_brief_mark_that_has_lapsed_is_called_expired_though_the_client_asks_for_an_hour():
    billed = Usage(9_000, 10, cache_write_tokens=9_000, cache_write_5m_tokens=9_000)
    before = Request("claude-sonnet-4-5", 0, 3_600, billed, False, frozenset(), Evidence(billed))
    assert cache_loss(replace(before, time=600), before, billed).why == "expired"
    assert cache_loss(replace(before, time=60), before, billed).why == "unknown"
