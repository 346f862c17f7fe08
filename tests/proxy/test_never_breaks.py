"""A request that works without the proxy works with it."""

import gzip
import json

import anthropic
import httpx2
import pytest
import zstandard
from samples import assistant, cli, flat, prose, user
from sdk_clients import PROTOCOLS, Client
from standin import Fail, Say
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from timeslip.api.store import forest_of
from timeslip.reports import outline
from timeslip.upkeep.checking import check

HELLO = {"model": "m", "messages": [user("Hi.")]}
NOTE_IT = Say("", [("timeslip_update_table", {"rows": {"keeper": "Ilse"}})])


def answering(answer):
    async def handle(request):
        return JSONResponse(*answer(request.url.path, await request.json()))

    return Starlette(routes=[Route("/{path:path}", handle, methods=["POST"])])


def completion(**more):
    return {"choices": [{"message": assistant("Hello."), "finish_reason": "stop"}], **more}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_refused_request_is_sent_once_as_the_client_wrote_it_and_the_work_goes_on(proxy, store, protocol, stream):
    p = proxy()
    client = Client(protocol, p.url, stream=stream, read=lambda path: "text")
    p.steps += [NOTE_IT, Say("Noted.", thinking="Signed behind the proxy.")]
    client.say("Note it.")
    p.steps += [Fail(400, "A rule that is new."), Say("Still here.", thinking="Signed for the client.")]
    assert client.say("Well?") == "Still here."
    assert (client.headers["x-timeslip-mode"], "400" in client.headers["x-timeslip-reason"]) == ("fallback", True)
    assert "timeslip" not in flat(p.requests[-1].body)
    assert client.say("And now?") == "ok"
    assert client.headers["x-timeslip-mode"] == "managed"
    assert all(text in flat(p.requests[-1].body) for text in ("Still here.", "Ilse"))
    assert check(forest_of(store)).problems == []


@pytest.mark.parametrize("why", ["strict", "redacted"])
def test_the_clients_own_request_is_never_sent_if(proxy, store, why):
    p = proxy(policy={"strict": why == "strict"})
    client = Client("anthropic", p.url)
    client.say("The token is tok-4471-secret.")
    if why == "redacted":
        store.redact("tok-4471-secret")
    p.steps += [Fail(400, "A rule that is new.")]
    with pytest.raises(anthropic.BadRequestError, match="rule that is new"):
        client.say("Well?")
    assert len(p.requests) == 2


@pytest.mark.parametrize(
    "clock",
    [
        "2031-03-0{}T09:1{}:00Z",
        "Monday, March {}, 2031 at 3:0{} PM",
        "{}.3.2031, 9:0{}",
        "time: 190000000{}.{}",
        "Wed Dec  {} 00:13:4{} UTC 2031",
        "{}. Dezember 2031, {}:00",
        "{}-Dec-203{}",
    ],
)
def test_a_clock_in_the_system_text_starts_no_new_conversation(proxy, store, clock):
    p = proxy()
    client = Client("chat", p.url, system=f"It is {clock.format(1, 1)}.")
    client.say("The token is tok-4471-secret.")
    store.redact("tok-4471-secret")
    client.system = f"It is {clock.format(2, 2)}."
    client.say("Well?")
    assert ("tok-4471" in flat(p.requests[-1].body), client.system in flat(p.requests[-1].body)) == (False, True)


@pytest.mark.parametrize("single_user", [False, True])
def test_a_refreshed_token_keeps_its_conversation_only_for_a_single_user(proxy, single_user):
    p = proxy(policy={"single_user": single_user})
    before, after = Client("chat", p.url), Client("chat", p.url, key="sk-refreshed")
    p.steps += [NOTE_IT]
    before.say("Note it.")
    after.history = before.history
    after.say("Well?")
    assert ("Ilse" in flat(p.requests[-1].body)) == single_user


def test_a_single_user_proxy_is_refused_beyond_loopback():
    done = cli("serve", "--upstream", "http://127.0.0.1:9", "--single-user", "--host", "0.0.0.0")
    assert (done.returncode, "loopback" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("protocol", "kept", "marker"),
    [
        ("anthropic", [], "This session is being continued from a previous conversation. We read a file."),
        ("responses", [user("Read it.")], "Another language model started to solve this problem. We read a file."),
    ],
)
def test_a_clients_own_compaction_keeps_the_archive_and_the_table(proxy, store, protocol, kept, marker):
    p, session = proxy(), {"session-id": "s"}
    client = Client(protocol, p.url, headers=session, read=lambda path: f"The code is Q7391. {prose(100)}")
    p.steps += [NOTE_IT, Say("", [("read", {"path": "a"})])]
    client.say("Read it.")
    Client(protocol, p.url, headers=session).say("Think of a title.")
    if kept:  # Codex asks for its summary with no tools, and keeps old prompts as they were typed
        tools = client.options.pop("tools")
        client.say("You are performing a CONTEXT CHECKPOINT COMPACTION.")
        client.options["tools"], kept = tools, [*kept, user("The token is tok-4471-secret.")]
    for prompt in ("First try.", "Second try."):
        client.history = [*kept, user(marker)]
        client.say(prompt)
    sent = flat(p.requests[-1].body)
    assert ("Ilse" in sent, sent.count("Read it."), "Q7391" in sent, "title" in sent) == (True, 1, False, False)
    assert ("tok-4471" in sent, "CHECKPOINT" in sent) == (False, False)
    timeline = store.at(client.headers["x-timeslip-entry"])
    assert (len(timeline.recall("Q7391")), timeline.recall("first")) == (1, [])


@pytest.mark.parametrize("stream", [False, True])
def test_the_result_of_our_call_in_a_stored_response_is_supplied(proxy, stream):
    p = proxy()
    client = Client("responses", p.url, stream=stream, read=lambda path: "text")
    client.options["store"] = True
    p.steps += [Say("", [("read", {"path": "a"}), *NOTE_IT.calls])]
    client.history.append(user("Go."))
    _, [(id, *_)] = client._responses()
    result = {"type": "function_call_output", "call_id": id, "output": "text"}
    body = {"model": "m", "previous_response_id": client.last.id, "input": [result]}
    for key, outputs in (("sk-first", ["Table updated.", "text"]), ("sk-other", ["text"])):
        httpx2.post(f"{p.url}/v1/responses", json=body, headers={"authorization": f"Bearer {key}"})
        assert [item["output"] for item in p.requests[-1].body["input"]] == outputs
    p.provider.violations.clear()  # the stand-in stores nothing, so it knows of no such calls


def test_a_count_is_of_the_request_that_we_would_send_and_stores_nothing(proxy, store):
    p = proxy(app=answering(lambda _, body: ({"input_tokens": len(flat(body)) // 4},)))
    history = [message(prose(400, n)) for n in range(20) for message in (assistant, user)][1:]
    counted = httpx2.post(f"{p.url}/v1/messages/count_tokens", json={"model": "m", "messages": history})
    assert 500 < counted.json()["input_tokens"] < 3_500
    assert outline.conversations(forest_of(store), None) == []


@pytest.mark.parametrize("path", ["/chat/completions", "/openai/deployments/d/chat/completions"])
def test_an_upstream_with_no_version_in_its_paths_is_managed(proxy, path):
    p = proxy(app=answering(lambda asked, _: (completion(),) if asked == path else ({}, 404)))
    response = httpx2.post(p.url + path, json=HELLO)
    assert (response.status_code, response.headers["x-timeslip-mode"]) == (200, "managed")


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_body_is_managed_within_the_limit(proxy, monkeypatch, encoding, pack):
    monkeypatch.setattr("timeslip.proxy.body.LARGEST_BODY", 1_000)
    url, headers = f"{proxy().url}/v1/chat/completions", {"content-encoding": encoding}
    response = httpx2.post(url, content=pack(json.dumps(HELLO).encode()), headers=headers)
    assert (response.status_code, response.headers["x-timeslip-mode"]) == (200, "managed")
    assert "context_length_exceeded" in httpx2.post(url, content=pack(bytes(1_001), 1), headers=headers).text


def test_a_reply_to_part_of_the_prompt_is_no_answer(proxy, store):
    p = proxy(50_000, truncate_at=2_000)
    client = Client("chat", p.url, read=lambda path: prose(9_000))
    p.steps += [Say("", [("read", {"path": "a"})]), "From half a prompt.", "From all of it."]
    assert client.say("Go.") == "From all of it."
    assert "half" not in flat(list(store.at(client.headers["x-timeslip-entry"]).history()))
