"""The least input of each kind that made a mutation fuzzer raise something other than our own errors."""

import json

import httpx2
import pytest
from servers import serving
from starlette.responses import Response

import timeslip
from timeslip.api.store import forest_of
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.transcripts import tree
from timeslip.transcripts.importing import import_file

HI = {"role": "user", "content": "Hi"}
START = {"type": "message_start", "message": {"content": []}}


@pytest.fixture
def store():
    with timeslip.open(":memory:") as store:
        yield store


def streaming(*events):
    text = "".join((f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events)
    return serving(Response(text, media_type="text/event-stream"))


@pytest.mark.parametrize(
    ("provider", "events"),
    [
        ("openai", [{"choices": 1}]),
        ("openai", [{"choices": [{"finish_reason": ["stop"]}]}]),
        ("openai-responses", [{"type": "response.output_text.delta", "delta": 1}]),
        ("anthropic", [START, {"type": "message_delta", "delta": None}]),
        ("anthropic", [{"type": "message_start", "message": {"content": [{}], "stop_reason": "pause_turn"}}]),
    ],
)
def test_an_event_of_the_wrong_shape_is_the_providers_error(store, provider, events):
    with streaming(*events) as url, pytest.raises(timeslip.TimeslipError, match="not its API's JSON"):
        timeslip.Agent(model=f"{provider}/m", base_url=url, api_key="unused", store=store).run_sync("Hi")


@pytest.mark.parametrize("count", ["9", {"n": 9}, -1, 10**400], ids=["text", "object", "negative", "huge"])
def test_a_token_count_that_cannot_be_one_does_not_cost_the_reply(store, count):
    timeline, reply = store.start(), {"role": "assistant", "content": "Hello"}
    timeline.append(HI)
    usage = {"prompt_tokens": count, "completion_tokens": count}
    timeslip.Memory(timeline).record({"choices": [{"message": reply}], "usage": usage})
    assert timeline.context() == [HI, reply]
    assert timeline.tokens < 2_000


def test_the_proxy_reports_a_malformed_last_event_in_the_clients_protocol(store):
    with (
        streaming({"type": "response.completed", "response": {"output": [], "tools": ["x"]}}) as upstream,
        serving(application(forest_of(store), Upstream(upstream), Policy(), None)) as url,
    ):
        response = httpx2.post(f"{url}/v1/responses", json={"model": "m", "input": "Hi", "stream": True})
    assert response.status_code == 502
    assert "not its API's JSON" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("line", "damage"),
    [
        (1, lambda entry: entry["body"]["view"].update(calls=1.5)),
        (1, lambda entry: entry["body"].update(tools=1)),
        (2, lambda entry: entry.update(base="x")),
        (2, lambda entry: entry.update(body=True)),
    ],
)
def test_an_export_with_right_checksums_and_wrong_content_is_refused_whole(store, tmp_path, line, damage):
    forest, head = forest_of(store), store.start().append(HI)
    lines = [json.loads(text) for text in tree.lines(forest, forest.find(head))]
    damage(lines[line])
    lines[line]["check"] = tree._checksum(lines[line])
    (tmp_path / "export.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with timeslip.open(":memory:") as other:
        with pytest.raises(timeslip.InvalidInput, match="not an entry that this timeslip can read"):
            import_file(forest_of(other), tmp_path / "export.jsonl")
        with pytest.raises(timeslip.NotFound):
            other.at(lines[1]["id"])
