"""Events that the stand-in's scripts do not produce, played on its transport."""

import json
from contextlib import contextmanager

import pytest
from standin import Say, StandIn
from standin.transport import Listener, Reply

import timeslip
from timeslip import Agent
from timeslip.formats.contract import OVERFLOW
from timeslip.providers import hosted

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


@contextmanager
def playing(provider, store, *streams):
    """Yields an agent and the bodies that it sent. The last stream repeats."""
    bodies = []

    def respond(path, headers, raw):
        bodies.append(json.loads(raw))
        events = streams[min(len(bodies), len(streams)) - 1]
        return Reply(200, events=[(event.get("type") if isinstance(event, dict) else None, event) for event in events])

    listener = Listener(respond)
    try:
        yield Agent(model=f"{provider}/x", base_url=listener.url, store=store), bodies
    finally:
        listener.close()


def message(stop, *blocks):
    """Each block is followed by its deltas."""
    usage = {"input_tokens": 400, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 3}
    events = [{"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    usage = {"input_tokens": None, "output_tokens": 5}
    return [*events, {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}]


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def last_message(store, outcome):
    return list(store.at(outcome.run_id).history())[-1]


def test_a_paused_turn_is_resumed_and_stored_as_one_with_its_citations_and_unknown_blocks(store):
    citation, novel = {"type": "web_search_result_location", "url": "u"}, {"type": "novel", "shape": [1]}
    paused = message("pause_turn", [SEARCH, {"type": "input_json_delta", "partial_json": '{"query": "q"}'}])
    deltas = [{"type": "citations_delta", "citation": citation}, {"type": "text_delta", "text": "Found"}]
    resumed = message("end_turn", [FOUND], [novel], [{"type": "text", "text": ""}, *deltas])
    with playing("anthropic", store, paused, resumed) as (agent, bodies):
        outcome = agent.run_sync("Go")
    search, text = SEARCH | {"input": {"query": "q"}}, {"type": "text", "text": "Found", "citations": [citation]}
    assert bodies[1]["messages"] == [*bodies[0]["messages"], {"role": "assistant", "content": [search]}]
    assert last_message(store, outcome)["content"] == [search, FOUND, novel, text]
    assert (outcome.text, outcome.stop, outcome.usage.input_tokens) == ("Found", "answer", 846)


def test_a_turn_that_pauses_for_ever_stops_and_leaves_no_server_call_open(store):
    with playing("anthropic", store, message("pause_turn", [SEARCH])) as (agent, bodies):
        outcome = agent.run_sync("Go")
    assert (outcome.stop, len(bodies), last_message(store, outcome)["content"]) == ("max_tokens", 10, [])


@pytest.mark.parametrize(
    ("provider", "event", "reason"),
    [
        ("anthropic", message("refusal")[-1], "refusal"),
        ("anthropic", {"type": "content_block_delta"}, "not its API's JSON"),
        ("openai", chunk("content_filter"), "content_filter"),
        ("google", [{"error": {"message": "it broke"}}], "it broke"),
        ("openai-responses", {"type": "error", "code": "server_error", "message": "it broke"}, "it broke"),
        ("openai-responses", {"type": "response.created"}, "closed the stream"),
        (
            "openai-responses",
            {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "content_filter"}}},
            "content_filter",
        ),
    ],
)
def test_a_stream_without_an_answer_says_why(provider, event, reason, store):
    with playing(provider, store, [event]) as (agent, _), pytest.raises(timeslip.ModelError, match=reason):
        agent.run_sync("Go")


def test_a_response_with_no_items_is_an_empty_answer(store):
    with playing("openai-responses", store, [{"type": "response.completed", "response": {"output": []}}]) as (agent, _):
        assert [agent.run_sync(prompt).text for prompt in ("Go", "Well?")] == ["", ""]


def test_openrouter_reasoning_is_joined_into_the_blocks_that_were_signed(store):
    block, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "d"}
    fragments = [block | {"text": "Let "}, block | {"text": "me"}, block | {"signature": "s"}, sealed]
    events = [*(chunk(reasoning_details=[fragment]) for fragment in fragments), chunk("stop", content="Hi")]
    with playing("openrouter", store, events) as (agent, _):
        stored = last_message(store, agent.run_sync("Go"))
    assert stored["reasoning_details"] == [block | {"text": "Let me", "signature": "s"}, sealed]


USE = {"type": "tool_use", "id": "toolu_1", "name": "timeslip_recall", "input": {"query": "q"}}


def test_a_reply_that_broke_its_schema_is_discarded(store):
    with playing("anthropic", store, message("schema_enforcement_failed", [USE])) as (agent, bodies):
        with pytest.raises(timeslip.ModelError, match="schema_enforcement_failed"):
            agent.run_sync("Go")
        assert len(bodies) == 1


def test_a_reply_that_the_server_timed_out_is_no_answer(store):
    with playing("anthropic", store, message("server_timeout", [USE])) as (agent, bodies):
        assert (agent.run_sync("Go").stop, len(bodies)) == ("max_tokens", 1)


def test_the_calls_of_a_model_that_declined_are_left_out(store):
    hop, text = {"type": "fallback"}, {"type": "text", "text": "No."}
    with playing("anthropic", store, message("end_turn", [USE], [SEARCH], [hop], [text])) as (agent, bodies):
        assert last_message(store, agent.run_sync("Go"))["content"] == [hop, text]
    assert len(bodies) == 1


@pytest.mark.parametrize("end", ["[DONE]", {"choices": [], "usage": {"completion_tokens": 1}}])
def test_a_whole_stream_needs_no_finish_reason(store, end):
    with playing("openai", store, [chunk(content="4"), end], [chunk(content="5")]) as (agent, _):
        assert agent.run_sync("Go").text == "4"
        with pytest.raises(timeslip.ModelError, match="closed the stream"):
            agent.run_sync("Go")


def test_a_call_that_the_server_answered_is_not_run_again(store):
    shell = {"type": "shell_call", "id": "sh_1", "call_id": "s", "action": {"commands": ["ls"]}}
    output = [shell, {"type": "shell_call_output", "id": "sho_1", "call_id": "s", "output": []}]
    output.append({"role": "assistant", "content": "Empty."})
    events = [{"type": "response.completed", "response": {"output": output}}]
    with playing("openai-responses", store, events) as (agent, bodies):
        assert [agent.run_sync(prompt).text for prompt in ("Go", "Again")] == ["Empty."] * 2
    assert bodies[1]["input"][1:-1] == output


def test_each_wording_of_an_overflow_is_known_and_a_rate_limit_is_not_one():
    wordings = {
        "Input is too long for requested model.": True,
        "This model's maximum prompt length is 8 but the request contains 9 tokens": True,
        "Please reduce the length of the messages or completion": True,
        "The input (9 tokens) is longer than the model's context length (8 tokens).": True,
        "prompt token count of 9 exceeds the limit of 8": True,
        "invalid params, context window exceeds limit": True,
        "Your request exceeded model token limit: 8": True,
        "Too many tokens, please wait before trying again.": False,
        "The number of images exceeds the limit of 8": False,
    }
    assert {wording: bool(OVERFLOW.search(wording)) for wording in wordings} == wordings


def test_a_model_that_takes_tools_only_through_responses_is_sent_there(store):
    def double(n: int):
        return 2 * n

    with StandIn([Say(calls=[("double", {"n": 21})], thinking="Hmm."), "Done"]) as server:
        options = {"tools": [double], "model_params": {"reasoning_effort": "low"}}
        outcome = Agent(model="openai/gpt-5.6", base_url=server.url, store=store, **options).run_sync("Go")
    assert (outcome.text, len(server.violations)) == ("Done", 1)
    assert server.requests[-1].body["reasoning"] == {"effort": "low"}
    assert server.requests[-1].body["input"][-1]["output"] == "42"


@pytest.mark.parametrize(("asked", "strict"), [({}, False), ({"strict": True}, True)])
def test_a_tool_that_is_sent_through_responses_is_as_strict_as_it_was(asked, strict):
    request = {"tools": [{"type": "function", "function": {"name": "f", **asked}}]}
    [tool] = hosted._as_responses_request(request)["tools"]
    assert tool["strict"] is strict
