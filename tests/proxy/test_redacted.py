"""A redacted text never goes upstream again, though the client still has it."""

import base64
import gzip
import json
import random
import shutil
from pathlib import Path

import httpx2
import pytest
from samples import assistant, flat, user
from sdk_clients import PROTOCOLS, Client
from servers import serving
from standin import Fail, Say, StandIn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import timeslip
from timeslip.api.store import forest_of
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream

SECRET = "tok-4471-secret"
TOLD = f"The token is {SECRET}."
KEY_LINES = [base64.b64encode(random.Random(line).randbytes(48)).decode() for line in range(5)]
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


@pytest.fixture
def through(proxy):
    """Posts through a proxy, and gives the bytes that reached the upstream, or None if it was refused."""
    bodies = []

    async def handle(request):
        bodies.append(await request.body())
        return JSONResponse({})

    url = proxy(app=Starlette(routes=[Route("/{path:path}", handle, methods=["POST"])])).url

    def post(path="/v1/embeddings", **options):
        response = http.post(url + path, **options)
        if response.status_code == 400:
            assert "redacted text" in response.text
        return bodies.pop() if bodies else None

    with httpx2.Client() as http:
        yield post


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("mode", ["managed", "recorded", "fallback"])
def test_a_redacted_secret_stays_masked_after_the_key_is_rotated(proxy, store, protocol, mode):
    p = proxy(record_only=mode == "recorded")
    before = Client(protocol, p.url, system=TOLD)
    p.steps += [Say("Noted.", thinking=f"So it is {SECRET}."), Say("Yes.", thinking="Signed over the secret.")]
    before.say(TOLD)
    before.say("Sure?")
    store.redact(SECRET)
    after = Client(protocol, p.url, system=TOLD, key="sk-rotated")
    after.history = before.history
    if mode == "fallback":
        after.say("Hello again.")
        p.steps += [Fail(400, "A rule that is new.")]
    assert after.say("Well?") == "ok"
    assert after.headers["x-timeslip-mode"] == mode
    assert SECRET not in flat([request.body for request in p.requests[2:]])
    assert "The token is [redacted]." in flat(p.requests[-1].body)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [user(TOLD)], "n": 2}),
        ("/v1/chat/completions", {"messages": [{"role": 7, "content": TOLD}]}),
        ("/v1/chat/completions", {"messages": [user("Hi.")], "prediction": {"content": TOLD}}),
        ("/v1/responses", {"input": TOLD, "previous_response_id": "resp_1"}),
        ("/v1/messages/count_tokens", {"messages": [user(TOLD)]}),
        ("/v1/embeddings", {"input": [TOLD]}),
    ],
)
def test_every_kind_of_request_is_masked(through, store, path, body):
    store.redact(SECRET)
    sent = through(path, json={"model": "m"} | body)
    assert (SECRET.encode() in sent, b"The token is [redacted]." in sent) == (False, True)


def test_a_body_is_masked_however_it_is_written_or_else_is_refused(through, store):
    store.redact(SECRET)
    packed = gzip.compress(json.dumps({"input": TOLD}).replace("tok-", "\\u0074ok-").encode())
    assert json.loads(through(content=packed, headers={"content-encoding": "gzip"})) == {
        "input": "The token is [redacted]."
    }
    assert through("/v1/files", content=b"\xff" + SECRET.encode()) == b"\xff[redacted]"
    assert through(content=b"unreadable", headers={"content-encoding": "br"}) is None


def test_a_body_without_the_whole_text_goes_byte_for_byte(through, store):
    assert through(content=b"unreadable", headers={"content-encoding": "br"}) == b"unreadable"
    store.redact(SECRET)
    packed = gzip.compress(json.dumps({"input": [SECRET[:-1], SECRET[1:], SECRET.upper()]}, indent=3).encode())
    assert through(content=packed, headers={"content-encoding": "gzip"}) == packed


@pytest.mark.parametrize("secret", ['pä"ss/word\\\U0001f511', "12345678", 4111111111111111])
def test_a_calls_arguments_are_masked_and_still_parse(through, store, secret):
    store.redact(str(secret))
    sent = json.loads(through(json={"arguments": json.dumps({"key": secret}), "input": secret}))
    assert {sent["input"], json.loads(sent["arguments"])["key"]} <= {"[redacted]", "***"}


def test_a_long_key_is_masked_by_its_lines_and_in_the_pages_that_were_stored(through, store):
    page = f"Page 2: {KEY[130:210]}"
    store.start().append(user(page))
    store.redact(KEY)
    numbered = "".join(f"{number}\t{line}\n" for number, line in enumerate(KEY.splitlines()))
    sent = json.loads(through(json={"input": [KEY, page, numbered]}))["input"]
    assert sent[:2] == ["[redacted]", "Page 2: [redacted]"]
    assert (sent[2].count("[redacted]"), "BEGIN PRIVATE KEY" in sent[2]) == (len(KEY_LINES), True)


def test_a_dry_run_masks_nothing(through, store):
    store.redact(SECRET, dry_run=True)
    assert through(content=TOLD) == TOLD.encode()


def test_two_stores_keep_different_fingerprints_and_neither_holds_the_text(tmp_path):
    kept = []
    for name in "ab":
        with timeslip.open(tmp_path / name) as store:
            store.redact(SECRET)
            kept.append(forest_of(store).tree.settings.get("redacted"))
    digests = [{digest for _, _, digest, _ in json.loads(setting)[1]} for setting in kept]
    assert digests[0].isdisjoint(digests[1])
    assert not any(piece in kept[0] for piece in (b"tok-", b"secret", SECRET.encode().hex().encode()))


@pytest.mark.parametrize("headers", [{}, {"session-id": "s"}])
def test_a_redaction_from_before_fingerprints_holds_beside_a_new_one(tmp_path, headers):
    """The fixture has this chat, with and without a name, as 7e79363 stored it and then redacted `SECRET`."""
    history = [user(f"The token is {SECRET}, and the other is tok-9082-hidden."), assistant("ok")]
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "redacted-3.db", tmp_path)
    with (
        timeslip.open(path) as store,
        StandIn(lambda _: "ok") as provider,
        serving(application(forest_of(store), Upstream(provider.url), Policy(3_000), None)) as url,
    ):

        def sent_with(key):
            client = Client("chat", url, key=key, headers=headers)
            client.history = list(history)
            client.say("Well?")
            return flat(provider.requests[-1].body)

        store.redact("tok-9082-hidden")
        assert "The token is [redacted], and the other is [redacted]." in sent_with("sk-first")
        store.redact(SECRET)  # which no entry has any more
        assert "The token is [redacted], and the other is [redacted]." in sent_with("sk-rotated")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("key", ["sk-first", "sk-rotated"])
def test_a_redacted_secret_is_not_stored_again(proxy, store, protocol, key):
    p = proxy()
    before, after = Client(protocol, p.url, system=TOLD), Client(protocol, p.url, system=TOLD, key=key)
    before.say(TOLD)
    store.redact(SECRET)
    after.history = before.history
    after.say(f"Is it still {SECRET}?")
    after.say("Well?")
    assert store.redact(SECRET, dry_run=True).entries == 0
    assert len(forest_of(store).tree.conversations()) == len({"sk-first", key})
