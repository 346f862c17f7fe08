"""The example service, as a real server process. Its bank pays whatever it is asked to, and writes down each key."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from samples import flat
from servers import eventually

from timeslip.core import wording

pytestmark = [pytest.mark.slow, pytest.mark.contract]

EXAMPLE = Path(__file__).parents[2] / "examples" / "refund_service.py"
SERVER = """
import pathlib, runpy, socket, sys, time, timeslip, uvicorn
from timeslip.testing import ScriptedModel

example, location, listener = runpy.run_path(sys.argv[1]), sys.argv[2], socket.socket(fileno=int(sys.argv[3]))

def pay(order, idempotency_key):
    with open("payments", "a") as payments:
        payments.write(f"{order} {idempotency_key}\\n")
    while not pathlib.Path("bank answers").exists():
        time.sleep(0.01)
    return f"Order {order} is refunded."

app = example["service"](timeslip.open(location), ScriptedModel(example["clerk"]), pay)
uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])
"""


class Service:
    def __init__(self, location, folder, listener):
        self.location, self.folder, self.listener = location, folder, listener
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, trust_env=False)
        self.http.headers["connection"] = "close"
        (folder / "payments").touch()

    def start(self):
        number = self.listener.fileno()
        words = [sys.executable, "-c", SERVER, EXAMPLE, self.location, str(number)]
        self.process = subprocess.Popen(words, cwd=self.folder, pass_fds=[number])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def post(self, path, body):
        return [json.loads(line) for line in self.http.post(path, json=body).text.splitlines()]

    def say(self, name, text):
        return self.post(f"/customers/{name}/messages", {"text": text})

    def payments(self):
        return (self.folder / "payments").read_text().splitlines()

    def let_the_bank_answer(self):
        (self.folder / "bank answers").touch()


@pytest.fixture
def service(store, location, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = Service(location, tmp_path, listener)
        running.start()
        yield running
        running.kill()
        running.http.close()


def approval(paused):
    return f"/runs/{paused['run_id']}/decisions", dict.fromkeys(paused["pending"], True)


def test_a_refund_is_paid_once_through_a_kill_during_the_pause_a_disconnect_and_a_double_send(service, store):
    said, paused = service.say("c1", "My order 42 arrived broken.")
    assert (said, paused["stop"]) == ({"text": "I will ask for a refund."}, "paused")

    service.kill()
    service.start()
    assert service.http.get("/customers/c1").json() == paused
    assert service.payments() == []

    path, decisions = approval(paused)
    with service.http.stream("POST", path, json=decisions):
        eventually(service.payments)  # and the browser leaves while the bank is at work
    assert "already decided" in service.post(path, decisions)[-1]["error"]
    with service.http.stream("POST", "/customers/c1/messages", json={"text": "Hello?"}) as impatient:
        assert service.say("c2", "Hello?")[-1]["stop"] == "answer"
        assert "Hello?" not in flat(list(store.find("c1").history()))
        service.let_the_bank_answer()
        assert json.loads(list(impatient.iter_lines())[-1])["stop"] == "answer"
    assert "already decided" in service.post(path, decisions)[-1]["error"]

    context = store.find("c1").context()
    assert [message["role"] for message in context] == ["user", "assistant", "tool", "user", "assistant"]
    assert context[2]["content"] == "Order 42 is refunded."
    assert len(service.payments()) == 1


def test_many_customers_who_send_everything_twice_are_each_paid_once(service):
    service.let_the_bank_answer()

    def customer(order):
        with ThreadPoolExecutor(2) as twice:
            pauses = list(twice.map(lambda _: service.say(f"c{order}", f"Refund order {order}.")[-1], range(2)))
        with ThreadPoolExecutor(4) as clicks:
            endings = clicks.map(lambda paused: service.post(*approval(paused))[-1], pauses * 2)
        return [ending["stop"] for ending in endings if "error" not in ending]

    with ThreadPoolExecutor(10) as customers:
        assert list(customers.map(customer, range(10))) == [["answer"]] * 10
    assert sorted(int(line.split()[0]) for line in service.payments()) == list(range(10))
    assert service.http.get("/customers/nobody").status_code == 404


def test_a_refund_that_is_asked_for_again_after_a_kill_at_the_bank_has_the_same_key(service, store):
    path, decisions = approval(service.say("c1", "Refund order 42.")[-1])
    with service.http.stream("POST", path, json=decisions):
        eventually(service.payments)
        service.kill()
    service.start()
    service.let_the_bank_answer()
    assert service.http.get("/customers/c1").json()["stop"] == "unfinished"
    assert "already decided" in service.post(path, decisions)[-1]["error"]

    service.post(*approval(service.say("c1", "What about order 42?")[-1]))
    first, second = service.payments()
    assert first == second
    assert wording.INTERRUPTED in flat(store.find("c1").context())
