"""The proxy as an HTTP server: what passes through, who may call, and the real command."""

import asyncio
import http.client
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from samples import assistant, calling, cli, flat, prose, user
from sdk_clients import Client
from servers import command, eventually
from standin import Say, StandIn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from timeslip import InvalidInput
from timeslip.api.store import forest_of
from timeslip.proxy import downstream
from timeslip.proxy.body import LARGEST_BODY, serialise
from timeslip.proxy.upstream import Upstream

pytestmark = pytest.mark.slow

CHAT = {"model": "m", "messages": [user("Hi.")]}
USAGE = {"prompt_tokens": 900, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 512}, "novel": [1]}
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def web():
    with httpx2.Client() as client:
        yield client


def mock(handler):
    return Starlette(routes=[Route("/{path:path}", handler, methods=["GET", "POST"])])


def chunk(delta, finish=None, **more):
    return downstream.encode_event(
        {"id": "c", "choices": [{"delta": delta, "finish_reason": finish}], **more}, named=False
    )


@pytest.mark.parametrize("stream", [False, True])
def test_usage_details_unknown_fields_and_headers_arrive_unchanged(proxy, web, stream):
    seen = []

    async def provider(request):
        seen.append((request.headers, await request.json(), request.url.query))
        headers = {"x-ratelimit-remaining": "7", "set-cookie": "whose=first"}
        if stream:
            usage = downstream.encode_event({"choices": [], "usage": USAGE}, named=False)
            events = [
                b": still here\r\n\r\n",
                chunk({"content": "Hi", "mood": "calm"}, odd=1),
                chunk({}, "stop"),
                usage,
            ]
            return StreamingResponse([*events, b"data: [DONE]\n\n"], headers=headers, media_type="text/event-stream")
        choice = {"message": {"role": "assistant", "content": "Hi", "mood": "calm"}, "finish_reason": "stop"}
        return JSONResponse({"choices": [choice], "usage": USAGE, "odd": 1}, headers=headers)

    url = f"{proxy(app=mock(provider)).url}/v1/chat/completions?beta=true"
    body = CHAT | {"stream": stream, "stream_options": {"include_usage": True}, "brand_new": {"a": None}}
    response = web.post(url, json=body, headers={"anthropic-beta": "one,two", "authorization": "Bearer k"})
    for piece in (USAGE, {"mood": "calm"}, {"odd": 1}):
        assert json.dumps(piece).replace(" ", "")[1:-1] in response.text.replace(" ", "")
    assert response.text.endswith("data: [DONE]\n\n") == response.text.startswith(": still here") == stream
    assert response.headers["x-ratelimit-remaining"] == "7"
    assert 0 < int(response.headers["x-timeslip-tokens"]) <= 3_000
    headers, sent, query = seen[0]
    assert (headers["anthropic-beta"], headers["authorization"], query) == ("one,two", "Bearer k", "beta=true")
    assert sent["brand_new"] == {"a": None}
    web.cookies.clear()
    web.post(url, json=body)
    web.cookies.clear()
    assert "cookie" not in seen[1][0]


@pytest.mark.parametrize("n", [1, 2], ids=["managed", "passed"])
def test_text_is_live_and_the_upstream_request_stops_when_the_client_leaves(proxy, store, web, n):
    stopped = threading.Event()

    async def endless():
        try:
            yield chunk({"content": "First words"})
            await asyncio.Event().wait()
        finally:
            stopped.set()

    p = proxy(app=mock(lambda _: StreamingResponse(endless(), media_type="text/event-stream")))
    with web.stream("POST", f"{p.url}/v1/chat/completions", json=CHAT | {"stream": True, "n": n}) as response:
        assert "First words" in next(response.iter_text())
    assert stopped.wait(30)
    if n == 1:
        id = response.headers["x-timeslip-entry"]
        assert eventually(lambda: forest_of(store).tree.many([id]))[id].body.stop == "cancelled"
        assert list(store.at(id).history()) == [user("Hi.")]


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/v1/chat/completions", CHAT | {"n": 2}, "n is above 1"),
        ("/v1/responses", {"input": "Hi", "previous_response_id": "r"}, "previous_response_id"),
        ("/v1/responses", {"input": [{"type": "item_reference", "id": "x"}]}, "item_reference"),
        ("/v1/messages", {"messages": [{"role": "private words", "content": "Hi"}]}, "role must be one of"),
        ("/v1/messages", {"messages": 3}, "malformed"),
        ("/v1/messages", [], "not a JSON object"),
        ("/v1/embeddings", {"input": "Hi"}, "not a request for a reply"),
    ],
)
def test_what_cannot_be_managed_passes_through_untouched_and_says_so(proxy, store, web, caplog, path, body, reason):
    async def echo(request):
        return JSONResponse([request.url.path, (await request.body()).decode()], 418)

    caplog.set_level("INFO", "timeslip.proxy")
    sent = json.dumps(body, indent=3)
    response = web.post(proxy(app=mock(echo)).url + path, content=sent)
    assert (response.status_code, response.json()) == (418, [path, sent])
    assert response.headers["x-timeslip-mode"] == "passed"
    assert reason in response.headers["x-timeslip-reason"]
    assert reason in eventually(lambda: caplog.text)
    assert "private" not in caplog.text
    assert forest_of(store).tree.conversations() == []


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("http://model.test", "http://model.test/v1/messages"),
        ("https://model.test/v1/", "https://model.test/v1/messages"),
        ("https://model.test/api/v1", "https://model.test/api/v1/messages"),
        ("https://model.test/v1beta/openai", "https://model.test/v1beta/openai/messages"),
    ],
)
def test_the_upstream_is_given_with_or_without_its_v1(written, expected):
    assert Upstream(written).targets("/v1/messages", b"", for_a_reply=True) == [expected]


@pytest.mark.parametrize("path", ["//other.test/x", "/@other.test", "@other.test", "http://other.test/", "/a/%2e%2E/b"])
def test_no_path_chooses_the_host_or_leaves_the_upstreams_own(path):
    try:
        [url] = Upstream("https://model.test/api").targets(path, b"", for_a_reply=False)
    except InvalidInput:
        assert not path.startswith("/") or "%2e" in path
    else:
        assert (url.host, url.path[:5]) == ("model.test", "/api/")


def test_a_lone_surrogate_is_managed_like_any_other_text(proxy, store, web):
    body = {"model": "m", "messages": [user("cut \ud83d")]}
    response = web.post(f"{proxy().url}/chat/completions", content=json.dumps(body))
    assert next(store.at(response.headers["x-timeslip-entry"]).history()) == user("cut \ud83d")
    assert json.loads(serialise(body)) == body


def recording(reply):
    """A provider that gives every request this reply, and the bodies that it was sent."""
    bodies = []

    async def provider(request):
        bodies.append(await request.json())
        return reply if isinstance(reply, Response) else JSONResponse(reply)

    return mock(provider), bodies


def said(message, finish="stop"):
    return {"choices": [{"message": message, "finish_reason": finish}]}


IMAGE = {"type": "image_url", "image_url": {"url": "https://pictures.test/a.png", "detail": "low"}}


@pytest.mark.parametrize(
    ("first", "corrected"),
    [
        (user("Hi.") | {"timestamp": 1}, user("Hi.")),
        (user("    return x\n"), user("return x")),
        (user([IMAGE]), user([IMAGE | {"image_url": IMAGE["image_url"] | {"detail": "high"}}])),
    ],
)
def test_any_real_change_to_a_prompt_reaches_the_provider(proxy, web, first, corrected):
    app, bodies = recording(said(assistant("Hi.")))
    url = f"{proxy(app=app).url}/v1/chat/completions"
    for message in (first, corrected):
        web.post(url, json={"messages": [message]})
        assert bodies[-1]["messages"] == [message]


def test_a_chat_clients_cache_mark_moves_and_does_not_pile_up(proxy, web):
    app, bodies = recording(said(assistant("Hi.")))
    url = f"{proxy(app=app).url}/v1/chat/completions"

    def marked(text):
        return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]

    history = [{"role": "system", "content": marked("Rules.")}]
    for turn in "abcde":
        web.post(url, json={"messages": [*history, user(marked(turn))]})
        history += [user(turn), assistant("Hi.")]
    assert ["cache_control" in flat(message) for message in bodies[-1]["messages"]] == [True, *[False] * 8, True]


def test_codexs_tools_instructions_and_task_outlast_an_eviction(proxy, web):
    app, bodies = recording({"status": "completed", "output": []})
    opening = [{"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]}]
    opening += [{"role": "developer", "content": "Rules."}, user("<environment_context>"), user("The task.")]
    later = [message for turn in range(30) for message in (assistant(prose(200, turn)), user("More."))]
    web.post(f"{proxy(app=app).url}/v1/responses", json={"input": opening + later})
    sent = bodies[0]["input"]
    assert [item for item in sent if item in opening] == opening
    assert {item["type"] for item in sent if "Archived" in flat(item)} == {"message"}  # llama.cpp insists on a type


def test_a_remote_tools_credentials_go_upstream_and_are_not_stored(proxy, store, web):
    app, bodies = recording({"status": "completed", "output": []})
    tool = {"type": "mcp", "server_label": "a", "authorization": "hush", "headers": {"Authorization": "hush"}}
    response = web.post(f"{proxy(app=app).url}/v1/responses", json={"input": "Hi.", "tools": [tool]})
    assert (bodies[0]["tools"][0], response.json()["output"]) == (tool, [])
    assert "hush" not in repr(list(forest_of(store).tree.everything(1)))


@pytest.mark.parametrize("record_only", [False, True])
def test_a_reply_that_we_cannot_record_still_reaches_the_client(proxy, web, record_only):
    odd = said({"content": "No role."})
    response = web.post(f"{proxy(app=recording(odd)[0], record_only=record_only).url}/v1/chat/completions", json=CHAT)
    assert (response.status_code, response.json()) == (200, odd)


def test_a_filtered_reply_does_not_show_our_calls(proxy, web):
    app, _ = recording(said(calling("a", name="timeslip_recall"), "content_filter"))
    response = web.post(f"{proxy(app=app).url}/v1/chat/completions", json=CHAT)
    assert response.json() == said({"role": "assistant", "content": None}, "content_filter")


def test_an_error_in_a_stream_is_its_last_event(proxy, web):
    events = [{"type": "message_start", "message": {}}, {"type": "error", "error": {"type": "overloaded_error"}}]
    stream = b"".join(downstream.encode_event(event, named=True) for event in events)
    app, _ = recording(Response(stream, media_type="text/event-stream"))
    assert web.post(f"{proxy(app=app).url}/v1/messages", json=CHAT | {"stream": True}).content == stream


def test_a_foreign_host_or_origin_is_refused(proxy, web):
    p = proxy()

    def status(**headers):
        return web.post(f"{p.url}/v1/chat/completions", json=CHAT, headers=headers).status_code

    assert status(host="rebound.test") == status(origin="https://page.test") == status(origin="null") == 403
    assert p.requests == []
    assert status(host="localhost:1") == status(origin=p.url) == 200


def test_with_a_token_every_request_but_the_health_check_needs_it(proxy, web):
    p = proxy(token=TOKEN)
    assert web.get(f"{p.url}/healthz").json() == {"status": "ok"}
    assert web.get(f"{p.url}/metrics", headers={"x-timeslip-token": "wrong"}).status_code == 401
    assert web.post(f"{p.url}/v1/chat/completions", json=CHAT).status_code == 401
    assert Client("chat", p.url, headers={"x-timeslip-token": TOKEN, "host": "proxy.test"}).say("Hi.") == "ok"
    assert TOKEN not in flat(p.requests[0].headers)


def test_it_will_not_listen_beyond_loopback_without_a_token(tmp_path):
    with StandIn() as provider:
        done = cli("serve", "--upstream", provider.url, "--host", "0.0.0.0", "--store", tmp_path / "s.db")
    assert (done.returncode, "TIMESLIP_TOKEN" in done.stderr) == (1, True)


def test_a_body_past_the_limit_is_refused_before_it_is_sent(proxy):
    connection = http.client.HTTPConnection(proxy().url.removeprefix("http://"))
    connection.request("POST", "/v1/messages", headers={"content-length": str(LARGEST_BODY + 1)})
    response = connection.getresponse()
    assert (response.status, "prompt is too long" in json.load(response)["error"]["message"]) == (400, True)
    connection.close()


def test_concurrent_streams_are_neither_lost_nor_mixed(proxy, store):
    p = proxy()
    p.provider._script = lambda request: f"Echo {request.body['messages'][-1]['content']}"

    def talk(n):
        client = Client("chat", p.url, stream=True)
        return [client.say(f"{n}-{turn}") for turn in range(3)], client.headers["x-timeslip-entry"]

    with ThreadPoolExecutor(16) as pool:
        for n, (answers, id) in enumerate(pool.map(talk, range(16))):
            assert answers == [f"Echo {n}-{turn}" for turn in range(3)]
            assert [message["content"] for message in store.at(id).history()][1::2] == answers


def test_the_command_survives_a_restart_stops_gracefully_and_keeps_no_key(tmp_path, web):
    key, store, log = "sk-very-secret-0123", tmp_path / "s.db", tmp_path / "log"
    steps = [Say("", [("timeslip_update_table", {"rows": {"k": "kept-value"}})]), "Saved."]

    def script(_):
        if len(steps) == 1:
            process.send_signal(signal.SIGTERM)  # between two rounds of one request
        return steps.pop(0) if steps else "ok"

    with StandIn(script, key=key) as provider:
        arguments = "serve", "--upstream", f"{provider.url}/v1", "--store", store
        with command(log, *arguments) as process:
            first = Client("anthropic", process.url, key=key, stream=True)
            assert first.say("Remember.") == "Saved."
            assert process.wait(60) == 0
        written = log.read_text()
        line = json.loads(written.splitlines()[-1])
        assert (line["rounds"], line["billed"]["input"]) == (2, sum(r.input_tokens for r in provider.requests))

        with command(log, *arguments) as process:
            second = Client("anthropic", process.url, key=key)
            second.history = first.history
            second.say("Go on.")
            assert "kept-value" in flat(provider.requests[-1].body)
            wrong = web.post(
                f"{process.url}/v1/chat/completions?key={key}", json=CHAT, headers={"x-api-key": f"{key}4"}
            )
            assert (wrong.status_code, key in wrong.text) == (401, True)
            counted = 'timeslip_requests_total{mode="managed",outcome="ok",protocol="anthropic",status="200"} 1.0'
            assert counted in web.get(f"{process.url}/metrics").text
    assert key not in written + log.read_text() + cli("log", "--json", "--store", store).stdout
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.glob("s.db*"))
    assert key not in cli("export", wrong.headers["x-timeslip-entry"], "--format", "jsonl", "--store", store).stdout


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
async def test_events_are_the_same_however_their_bytes_are_split(ending):
    data = b'event: a\ndata: {"text":\ndata: "\xc3\xa9"}\n\n: comment\n\ndata:[DONE]\n\n'.replace(b"\n", ending)

    async def pieces(size):
        for start in range(0, len(data), size):
            yield data[start : start + size]

    for size in range(1, len(data) + 1):
        events = [event async for batch in downstream.read_events(pieces(size)) for event in batch]
        assert [event.json() for event in events] == [{"text": "é"}, None, None]
        assert b"".join(event.raw for event in events) == data
