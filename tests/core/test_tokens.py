import base64
import zlib

import pytest
from samples import SHARED, needs_data, user

from benchmarks.token_estimates import ratios


@needs_data
def test_the_estimate_is_never_below_o200k_nor_half_above_it_on_english():
    found = ratios(SHARED, samples=12, seed=7)
    assert {kind: min(values) for kind, values in found.items() if min(values) < 1} == {}
    assert max(found["English prose"]) == pytest.approx(1.25, abs=0.25)


def test_the_estimate_is_not_below_o200k_on_text_that_is_not_common_words():
    found = ratios(None, samples=2, seed=3)
    assert {kind: min(values) for kind, values in found.items() if min(values) < 1} == {}


WEATHER = {"name": "weather", "description": "Get it.", "input_schema": {"type": "object"}}
TIDES = {"name": "tides", "description": "High water. " * 500, "input_schema": {"type": "object"}}
REFERENCE = {"type": "tool_reference", "tool_name": "tides"}
SEARCH = {"id": "s", "name": "weather", "input": {}}
FOUND = {"type": "tool_search_tool_search_result", "tool_references": [REFERENCE]}
BY_CLIENT = [
    {"role": "assistant", "content": [{"type": "tool_use", **SEARCH}]},
    user([{"type": "tool_result", "tool_use_id": "s", "content": [REFERENCE]}]),
]
BY_SERVER = [
    {
        "role": "assistant",
        "content": [
            {"type": "server_tool_use", **SEARCH},
            {"type": "tool_search_tool_result", "tool_use_id": "s", "content": FOUND},
        ],
    }
]


@pytest.mark.parametrize("search", [BY_CLIENT, BY_SERVER])
def test_a_deferred_tool_costs_its_definition_only_while_a_reference_to_it_is_in_view(store, search):
    plain = store.start(format="anthropic", tools=[WEATHER])
    definition = store.start(format="anthropic", tools=[WEATHER, TIDES]).tokens - plain.tokens
    t = store.start(format="anthropic", tools=[WEATHER, TIDES | {"defer_loading": True}])
    assert t.tokens == plain.tokens
    for timeline in (plain, t):
        timeline.append(user("When is high tide?"))
    prompt = t.head
    for message in search:
        plain.append(message)
        t.append(message)
    assert t.tokens - plain.tokens == pytest.approx(definition, abs=20)
    t.fold(after=prompt, note="Noon.")
    assert t.tokens < plain.tokens + 200


def test_a_responses_tool_costs_its_definition_once_a_search_returns_it(store):
    tool = {"type": "function", "name": "tides", "description": TIDES["description"], "defer_loading": True}
    namespace = {"type": "namespace", "name": "sea", "description": "The sea.", "tools": [tool]}
    t = store.start(format="responses", tools=[{"type": "tool_search"}, tool, namespace])
    t.append(user("When is high tide?"))
    assert t.tokens < 200
    t.append({"type": "tool_search_output", "execution": "server", "tools": [tool]})
    assert t.tokens > 1500


def test_the_tool_preamble_is_allowed_for_unless_a_small_budget_names_no_model(store):
    assert store.start(format="anthropic", tools=[WEATHER]).tokens > 500
    assert store.start(format="anthropic", tools=[WEATHER], budget=500).tokens < 100
    assert store.start(format="anthropic").tokens < 100


PAGES = b"<< /Type /Page /Parent 1 0 R >>\n" * 30
PACKED = b"<< /Type /ObjStm /Filter /FlateDecode >>\nstream\n" + zlib.compress(PAGES) + b"\nendstream"


@pytest.mark.parametrize(("objects", "tokens"), [(PAGES, 69_000), (PACKED, 69_000), (PACKED[:60], 4_000)], ids=range(3))
def test_a_pdf_costs_by_the_page(store, objects, tokens):
    data = base64.b64encode(b"%PDF-1.7\n<< /Type /Pages >>\n" + objects).decode()
    t = store.start(format="anthropic", budget=None)
    t.append(user([{"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}]))
    assert t.tokens == pytest.approx(tokens, abs=100)
