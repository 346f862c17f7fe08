"""The proxy while its store is busy, down or being deleted from, and while its clients hang up."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import httpx2
import openai
import pytest
from postgres import Server
from samples import user
from sdk_clients import PROTOCOLS, Client
from servers import command, eventually, serving
from standin import Fail, Say, StandIn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

import timeslip
from timeslip.api.store import forest_of
from timeslip.errors import StoreError
from timeslip.mirror.matching import Mirror
from timeslip.proxy import body as bodies
from timeslip.proxy.app import Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.serving import in_background, listen
from timeslip.upkeep.checking import check

HELLO = {"model": "m", "messages": [user("Hi.")]}
NOTE_IT = Say("", [("timeslip_update_table", {"rows": {"keeper": "Ilse"}})])


def test_no_request_queues_behind_those_that_wait_for_the_store(store, monkeypatch):
    together = threading.Barrier(40, timeout=10)

    def wait_and_fail(*_):
        together.wait()
        raise StoreError("no connection")

    monkeypatch.setattr(Mirror, "follow", wait_and_fail)
    with StandIn(lambda _: "ok") as provider, listen("127.0.0.1", 0) as listener, httpx2.Client(timeout=30) as web:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/chat/completions"
        app = application(forest_of(store), Upstream(provider.url), Policy(), None)
        with in_background(app, listener), ThreadPoolExecutor(40) as clients:
            responses = list(clients.map(lambda _: web.post(url, json=HELLO), range(40)))
    assert all("no connection" in response.headers["x-timeslip-reason"] for response in responses)


@pytest.mark.contract
def test_health_is_told_during_a_write(proxy, store, location):
    url = proxy().url
    with forest_of(store).transaction("a long write"):
        assert httpx2.get(f"{url}/healthz").json() == {"status": "ok"}


@pytest.mark.slow
def test_health_does_not_wait_for_postgresql_to_come_back(postgres):
    with closing(Server("-F")) as server, timeslip.open(server.url("postgres")) as store, StandIn(str) as provider:
        app = application(forest_of(store), Upstream(provider.url), Policy(), None)
        with serving(app) as url:
            server.crash()
            assert httpx2.get(f"{url}/healthz").status_code == 503
            server.start()
            assert httpx2.get(f"{url}/healthz").status_code == 200


def test_a_body_that_is_slow_to_parse_holds_up_no_other_request(proxy, monkeypatch):
    parsing, others_served, parse = threading.Event(), threading.Event(), bodies.parse

    def slowly_the_first_time(raw):
        if not parsing.is_set():
            parsing.set()
            others_served.wait(20)
        return parse(raw)

    monkeypatch.setattr(bodies, "parse", slowly_the_first_time)
    url = proxy().url
    with ThreadPoolExecutor() as clients:
        slow = clients.submit(Client("chat", url).say, "Long.")
        assert parsing.wait(20)
        assert httpx2.get(f"{url}/healthz").status_code == 200
        assert httpx2.post(f"{url}/v1/chat/completions", json=HELLO).status_code == 200
        others_served.set()
        assert slow.result() == "ok"


def deleting_before(step, store):
    """A script whose first step comes after every conversation has been deleted."""
    steps = [step]

    def script(_):
        if not steps:
            return "ok"
        forest = forest_of(store)
        with forest.transaction():
            for (conversation,) in forest.database.rows("SELECT DISTINCT conversation FROM segments"):
                forest.remove(conversation)
        return steps.pop()

    return script


@pytest.mark.contract
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("step", "error"),
    [("Too late.", None), (Say("Noting.", NOTE_IT.calls), "was deleted"), (Fail(429, "Slow down."), "Slow down")],
    ids=["reply", "hidden round", "refusal"],
)
def test_a_conversation_may_be_deleted_during_its_request(store, location, caplog, protocol, stream, step, error):
    forest = forest_of(store)
    with (
        StandIn(deleting_before(step, store)) as provider,
        serving(application(forest, Upstream(provider.url), Policy(), None)) as url,
    ):
        client = Client(protocol, url, stream=stream, headers={"session-id": "s"})
        if error:
            with pytest.raises((openai.APIError, anthropic.APIError), match=error):
                client.say("Hi.")
        else:
            assert client.say("Hi.") == step
        assert forest.tree.conversations() == []
        assert client.say("Again.") == "ok"
    assert "Traceback" not in caplog.text
    assert check(forest).problems == []


@pytest.mark.slow
def test_the_log_is_all_json_and_a_hang_up_is_one_line(tmp_path):
    async def flood(_):
        return StreamingResponse(iter_events(), media_type="text/event-stream")

    async def iter_events():
        for _ in range(5_000):
            yield 'data: {"choices": [{"delta": {"content": "word "}}]}\n\n'

    log, body = tmp_path / "log", json.dumps(HELLO | {"stream": True})
    with (
        serving(Starlette(routes=[Route("/{path:path}", flood, methods=["POST"])])) as upstream,
        command(log, "serve", "--upstream", upstream, "--store", tmp_path / "store.db") as process,
    ):
        address = "127.0.0.1", httpx2.URL(process.url).port
        for path in ["/v1/chat/completions", "/v1/other"] * 5:
            with socket.create_connection(address) as client:
                client.sendall(
                    f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
                )
                client.recv(1)
        eventually(lambda: log.read_text().count('"outcome"') == 10)
        with socket.create_connection(address) as client:
            client.sendall(b"not HTTP\r\n\r\n")
            client.recv(1)
    lines = [json.loads(line) for line in log.read_text().splitlines()[1:]]
    assert [line.get("logger") for line in lines] == [None] * 10 + ["uvicorn.error"]
