"""What a tool returns reaches the model as a picture, if it is one."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Annotated

import pydantic
import pytest
from mcp.types import ImageContent
from PIL import Image
from samples import prose
from standin import Say, StandIn

from timeslip import Agent, TimeslipWarning
from timeslip.agent.tool_results import outcome_of
from timeslip.testing import ScriptedModel, call

PROTOCOLS = {"ollama": "chat", "anthropic": "anthropic", "openai-responses": "responses"}


def drawn(kind="PNG", colour="red"):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, kind)
    return file.getvalue()


def url_of(data, kind="png"):
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


PNG = drawn()
URL = url_of(PNG)
BASE64 = URL.partition(",")[2]


def pictures(value):
    """The URLs of a request's image blocks."""
    match value:
        case {"type": "image_url", "image_url": {"url": url}} | {"type": "input_image", "image_url": url}:
            return [url]
        case {"type": "image", "source": source}:
            return [f"data:{source['media_type']};base64,{source['data']}"]
        case dict():
            return pictures(list(value.values()))
        case list():
            return [url for inner in value for url in pictures(inner)]
    return []


def shown(store, *values):
    """The last result's text, and every picture, once a tool has returned each value."""
    remaining = list(values)

    def look():
        return remaining.pop(0)

    model = ScriptedModel([*(call("look") for _ in values), "Seen"])
    Agent(model=model, store=store, tools=[look]).run_sync("Look")
    results = [message for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    return results[-1]["content"], pictures(model.requests[-1])


def served(store, provider, value, script, **options):
    def look(page: int):
        return value

    with StandIn(script) as server:
        agent = Agent(model=f"{provider}/stand-in", base_url=server.url, store=store, tools=[look], **options)
        assert agent.run_sync("Look").text == "Seen"
    assert not server.violations
    assert {request.protocol for request in server.requests} == {PROTOCOLS[provider]}
    return server.requests


def looking(*pages):
    return Say(calls=[("look", {"page": page}) for page in pages])


@dataclass
class Shot:
    image: bytes


class Page(pydantic.BaseModel):
    image: bytes


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(PNG, id="bytes"),
        pytest.param(io.BytesIO(PNG), id="file"),
        pytest.param(URL, id="url"),
        pytest.param(url_of(PNG, "jpeg"), id="url of the wrong type"),
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "input_image", "image_url": URL},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64}},
        ImageContent(data=BASE64, mime_type="image/png"),
        Image.new("RGB", (8, 8), "red"),
        {"pages": [{"image": PNG}]},
        Shot(PNG),
        Page(image=PNG),
    ],
)
def test_a_picture_is_known_however_it_is_spelled(store, value):
    text, urls = shown(store, value)
    assert urls == [URL]
    assert "[picture 1" in text
    assert BASE64 not in text


def test_a_list_keeps_the_order_of_its_text_and_pictures(store):
    jpeg, gif, webp = drawn("JPEG"), drawn("GIF"), drawn("WEBP")
    text, urls = shown(store, ["Before", jpeg, {"type": "text", "text": "After"}, gif, webp])
    assert urls == [url_of(jpeg, "jpeg"), url_of(gif, "gif"), url_of(webp, "webp")]
    assert [line[:10] for line in text.splitlines()[:5]] == [
        "Before",
        "[picture 1",
        "After",
        "[picture 2",
        "[picture 3",
    ]


def test_other_bytes_are_text_or_are_said_to_be_left_out(store):
    assert shown(store, "Grüße".encode()) == ("Grüße", [])
    with pytest.warns(TimeslipWarning, match="3 bytes of binary data"):
        assert shown(store, b"\xff\x00\xfe") == ("[3 bytes of binary data not shown]", [])


def test_a_new_picture_is_not_called_the_same_result(store):
    same, _ = shown(store, PNG, PNG)
    different, _ = shown(store, PNG, drawn(colour="blue"))
    assert same.partition("[picture")[0] != different.partition("[picture")[0]


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_pictures_of_parallel_calls_arrive_on_every_protocol(store, provider):
    requests = served(store, provider, ["A chart", PNG], [looking(1, 2), "Seen"])
    assert pictures(requests[1].body) == [URL, URL]
    assert json.dumps(requests[1].body).count(BASE64) == 2


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_old_pictures_leave_a_tight_budget(store, provider):
    requests = served(store, provider, PNG, [*map(looking, range(9)), "Seen"], budget=6_000)
    assert all(pictures(request.body) for request in requests[1:])
    assert len(pictures(requests[-1].body)) < 9
    assert max(request.input_tokens for request in requests) <= 6_000


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_a_picture_too_large_for_the_budget_is_said_to_be_left_out(store, provider):
    requests = served(store, provider, PNG, [looking(1), "Seen"], budget=1_500, memory_tools=False)
    assert pictures(requests[1].body) == []
    assert "[image not shown]" in json.dumps(requests[1].body)


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_a_folded_picture_is_seen_for_its_note_and_then_leaves(store, provider):
    requests = served(store, provider, [prose(400), PNG], [looking(1), "A red square.", "Seen"], fold_over=100)
    assert [pictures(request.body) for request in requests] == [[], [URL], []]
    assert "A red square." in json.dumps(requests[2].body)


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_a_result_that_is_read_in_pages_shows_its_picture_with_the_first(store, provider):
    steps = [looking(1)]

    def script(request):
        return steps.pop() if steps else "Seen"

    requests = served(store, provider, [prose(9_000), PNG], script, budget=8_000, fold_over=100)
    assert len(requests) > 3
    assert [at for at, request in enumerate(requests) if pictures(request.body)] == [1]


def test_a_value_that_masks_a_field_as_it_is_serialised_still_does():
    @pydantic.dataclasses.dataclass
    class Card:
        number: Annotated[str, pydantic.PlainSerializer(lambda number: number[-4:])]

    assert outcome_of(Card("4111222233334444")).text == '{"number": "4444"}'
