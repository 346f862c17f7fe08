"""When the store or our own code fails, the client's session goes on."""

import asyncio
import itertools
import json
import sqlite3
from contextlib import closing

import httpx2
import openai
import pytest
from samples import flat, prose, user
from sdk_clients import PROTOCOLS, Client
from servers import serving
from standin import Fail, Say, StandIn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

import timeslip
from timeslip.api.store import forest_of
from timeslip.errors import StoreError
from timeslip.proxy import app
from timeslip.proxy.upstream import Upstream
from timeslip.upkeep.checking import check

NOTE_IT = Say("Noting.", [("timeslip_update_table", {"rows": {"keeper": "Ilse"}})])
SECRET = "tok-4471-secret"


def break_store(patch, store, first=0, error=StoreError):
    """Every call fails, from the one with that number on. Returns the calls so far."""
    database, calls = forest_of(store).database, []

    def failing(method):
        def call(*arguments, **options):
            calls.append(arguments)
            if len(calls) > first:
                raise error("the disk is full")
            return method(*arguments, **options)

        return call

    for name in ("rows", "write_many", "transaction"):
        patch.setattr(database, name, failing(getattr(database, name)))
    return calls


@pytest.mark.parametrize(("protocol", "stream"), [("anthropic", True), ("responses", False)])
def test_the_client_gets_its_answer_whichever_store_call_fails(proxy, store, monkeypatch, protocol, stream):
    p = proxy()
    p.provider._script = lambda request: (
        "Done." if "Ilse" in flat(request.body) or not request.body.get("tools") else NOTE_IT
    )
    client = Client(protocol, p.url, stream=stream)
    for first in itertools.count():
        client.history, p.requests[:] = [], []
        with monkeypatch.context() as patch:
            calls = break_store(patch, store, first)
            assert client.say(f"Note {first}.").endswith("Done.")
        assert len(p.requests) <= 2
        if len(calls) <= first:
            break
    assert first > 20
    assert check(forest_of(store)).problems == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_lapse_leaves_out_what_was_undone_before_it_or_during_it(proxy, store, monkeypatch, protocol):
    p = proxy()
    client = Client(protocol, p.url, headers={"session-id": "s"})
    for prompt in ("One.", "Two.", "timeslip: undo", "Three."):
        client.say(prompt)
    with monkeypatch.context() as patch:
        break_store(patch, store)
        client.say("timeslip: undo")
        client.say("Four.")
    assert client.headers["x-timeslip-mode"] == "fallback"
    client.say("Five.")
    for request in p.requests[-2:]:
        assert [text for text in ("One.", "Two.", "Three.", "Four.") if text in flat(request.body)] == ["One.", "Four."]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_lapse_keeps_pins_and_redactions_is_told_and_ends(proxy, store, monkeypatch, protocol):
    p = proxy()
    client = Client(protocol, p.url, headers={"session-id": "s"})
    client.say("timeslip: pin Never push.")
    store.redact(SECRET)
    p.steps += [Say("Noted.", thinking="Signed behind the proxy.")]
    client.say(f"It is {SECRET}.")
    with monkeypatch.context() as patch:
        break_store(patch, store)
        assert "the disk is full" in client.say("timeslip: status")
        assert client.say("Well?") == "ok"
    assert (client.headers["x-timeslip-mode"], client.headers["x-timeslip-reason"]) == ("fallback", "the disk is full")
    sent = flat(p.requests[-1].body)
    assert ("Never push." in sent, SECRET in sent, "timeslip" in sent) == (True, False, False)
    client.say("And now?")
    assert client.headers["x-timeslip-mode"] == "managed"
    assert "unrecorded: 2 (the disk is full)" in client.say("timeslip: status")


def test_a_fault_of_ours_is_named_without_its_words(proxy, monkeypatch):
    monkeypatch.setattr(app.Mirror, "follow", lambda *_: {}[SECRET])
    client = Client("chat", proxy().url)
    assert client.say("Hi.") == "ok"
    assert "KeyError" in client.headers["x-timeslip-reason"]
    assert SECRET not in client.headers["x-timeslip-reason"]


def test_a_fault_in_reading_the_prompt_lets_it_through(proxy, monkeypatch):
    monkeypatch.setattr(app.commands.CommandFilter, "sift", lambda *_: 1 / 0)
    client = Client("chat", proxy().url)
    assert (client.say("Hi."), client.headers["x-timeslip-mode"]) == ("ok", "fallback")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("place", ["turn.calibration.require_whole_prompt", "proxy.relay.accept"])
def test_a_fault_in_reading_the_reply_neither_loses_it_nor_pays_again(proxy, monkeypatch, place, stream):
    p = proxy()
    client = Client("anthropic", p.url, headers={"session-id": "s"}, stream=stream)
    with monkeypatch.context() as patch:
        patch.setattr(f"timeslip.{place}", lambda *_: {}["missing"])
        assert (client.say("Hi."), len(p.requests)) == ("ok", 1)
    assert "unrecorded: 1 (timeslip has a fault: KeyError" in client.say("timeslip: status")


@pytest.mark.parametrize("why", ["strict", "a redaction with no fingerprint"])
def test_a_lapse_is_a_refusal_under(proxy, store, monkeypatch, why):
    if why != "strict":
        forest_of(store).tree.settings.put("revision", bytes(8))
        forest_of(store).tree.revise()
    p = proxy(policy={"strict": why == "strict"})
    break_store(monkeypatch, store)
    with pytest.raises(openai.InternalServerError, match="disk is full"):
        Client("chat", p.url).say("Hi.")
    assert p.requests == []


def test_strict_sends_no_side_request_while_a_newer_redaction_may_be_unread(proxy, store, monkeypatch):
    p = proxy(policy={"strict": True})
    store.redact(SECRET)
    break_store(monkeypatch, store)
    body = {"model": "m", "messages": [user(f"Generate a title for this conversation:\n{SECRET}")]}
    assert (httpx2.post(f"{p.url}/v1/chat/completions", json=body).status_code, p.requests) == (500, [])


@pytest.mark.parametrize(("pragma", "cause"), [("max_page_count = 1", "full"), ("query_only = ON", "readonly")])
def test_a_session_goes_on_when_sqlite_cannot_write(proxy, store, pragma, cause):
    p = proxy()
    client = Client("anthropic", p.url, headers={"session-id": "s"}, stream=True)
    client.say("Hi.")
    forest_of(store).database.rows(f"PRAGMA {pragma}")
    assert (client.say(prose(9_000)), cause in client.headers["x-timeslip-reason"]) == ("ok", True)
    for mend in ("max_page_count = 1000000", "query_only = OFF"):
        forest_of(store).database.rows(f"PRAGMA {mend}")
    assert (client.say("Well?"), client.headers["x-timeslip-mode"]) == ("ok", "managed")
    assert check(forest_of(store)).problems == []


def test_a_proxy_starts_and_serves_on_a_locked_store(tmp_path, monkeypatch):
    monkeypatch.setattr(app, "_STORE_SECONDS", 0)
    with timeslip.open(tmp_path / "s.db") as store, closing(sqlite3.connect(tmp_path / "s.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with (
            StandIn(lambda _: "ok") as provider,
            serving(app.application(forest_of(store), Upstream(provider.url), app.Policy(), None)) as url,
        ):
            client = Client("chat", url)
            assert (client.say("Hi."), "locked" in client.headers["x-timeslip-reason"]) == ("ok", True)
            other.rollback()
            assert (client.say("Well?"), client.headers["x-timeslip-mode"]) == ("ok", "managed")


def test_an_overflow_inside_a_stream_shortens_the_next_try(proxy):
    p = proxy(50_000)
    client = Client("responses", p.url, stream=True, read=lambda path: prose(9_000))
    p.steps += [Say("", [("read", {"path": "a"})]), Fail(400, "Input exceeds the context window.", mid_stream=True)]
    with pytest.raises((openai.APIError, RuntimeError), match=r"context window|response\.completed"):
        client.say("Go.")
    client.go_on()
    assert len(flat(p.requests[-1].body)) < 0.9 * len(flat(p.requests[-2].body))


def test_a_held_answer_is_preceded_by_pings(proxy, monkeypatch):
    monkeypatch.setattr(app, "PING_SECONDS", 0.01)
    heard = []

    async def events():
        yield 'data: {"choices": [{"delta": {"role": "assistant", "content": "{}"}}]}\n\n'
        while not heard:
            await asyncio.sleep(0.01)
        yield 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'

    route = Route(
        "/{path:path}", lambda _: StreamingResponse(events(), media_type="text/event-stream"), methods=["POST"]
    )
    body = {"model": "m", "messages": [user("Hi.")], "stream": True, "response_format": {"type": "json_object"}}
    with httpx2.stream(
        "POST", proxy(app=Starlette(routes=[route])).url + "/v1/chat/completions", json=body
    ) as response:
        for line in response.iter_lines():
            heard.append(line)
    assert (heard[0], '"content":"{}"' in "".join(heard)) == (": ping", True)


@pytest.mark.parametrize("prompt", ["Is this command safe?", "Generate a title for this conversation:\nHi."])
def test_a_request_on_the_side_is_untouched_and_leaves_the_sessions_name(proxy, store, prompt):
    p, session = proxy(policy={"single_user": True}), {"session-id": "s"}
    Client("chat", p.url, headers=session, read=str).say("Hi.")
    before, body = forest_of(store).database.rows("SELECT * FROM heads"), {"model": "m", "messages": [user(prompt)]}
    httpx2.post(f"{p.url}/v1/chat/completions", content=json.dumps(body), headers=session)
    assert (p.requests[-1].body, forest_of(store).database.rows("SELECT * FROM heads")) == (body, before)


def test_a_commands_answer_reports_the_size_of_the_context(proxy):
    body = {"model": "m", "system": prose(500), "messages": [user("timeslip: status")]}
    assert httpx2.post(f"{proxy().url}/v1/messages", json=body).json()["usage"]["input_tokens"] > 400


@pytest.mark.parametrize("length", [2, 9])
def test_a_malformed_message_is_no_fault_of_ours_however_long_the_history(proxy, length):
    p = proxy(app=JSONResponse({}), policy={"strict": True})
    response = httpx2.post(f"{p.url}/v1/chat/completions", json={"model": "m", "messages": ["Hi."] * length})
    assert (response.status_code, response.headers["x-timeslip-mode"]) == (200, "passed")
