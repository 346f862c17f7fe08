"""What a tool did is on record, whatever becomes of its run."""

import asyncio
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from samples import flat, prose
from servers import eventually

import timeslip
from timeslip import Agent, HeadMoved, ModelError, TextDelta
from timeslip.agent import beginning
from timeslip.core import wording
from timeslip.core.message import Call
from timeslip.state import get_run_context
from timeslip.testing import ScriptedModel, call

PREAMBLE = """
import asyncio, sys, timeslip
from timeslip import Agent
from timeslip.state import get_run_context
from timeslip.testing import ScriptedModel, call
store = timeslip.open(sys.argv[1])
"""


@contextmanager
def process(script, location):
    """Yields it, with the first line that it prints as `said`. It is killed at the end."""
    words = [sys.executable, "-uc", PREAMBLE + script, location]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.said = child.stdout.readline().strip()
            assert child.said
            yield child
        finally:
            child.kill()


def results(timeline):
    return [message["content"] for message in timeline.context() if message["role"] == "tool"]


class Bank:
    """Its tools start, and then wait to be let go."""

    def __init__(self):
        self.started, self.let_go, self.paid = threading.Event(), threading.Event(), []

    def plain(self, order: int):
        self.started.set()
        assert self.let_go.wait(30)
        self.paid.append(order)
        return f"paid {order}"

    async def awaited(self, order: int):
        return await asyncio.to_thread(self.plain, order)

    async def at_work(self, run):
        task = asyncio.create_task(run.collect())
        assert await asyncio.to_thread(self.started.wait, 30)
        return task


@pytest.mark.contract
@pytest.mark.parametrize("tool", ["plain", "awaited"])
async def test_a_tool_that_has_started_outlives_a_cancellation_and_its_result_is_stored(tool, store):
    bank = Bank()
    agent = Agent(model=ScriptedModel([call(tool, order=1)]), tools=[getattr(bank, tool)], store=store)
    task = await bank.at_work(agent("Refund it", timeline="c"))
    for _ in range(3):  # as a server does, at every await
        task.cancel()
        await asyncio.sleep(0)
    bank.let_go.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.to_thread(eventually, lambda: store.find("c").last_run.stop == "cancelled")
    assert (bank.paid, results(store.find("c"))) == ([1], ["paid 1"])


async def test_a_call_that_a_cancellation_prevented_reads_as_not_run(store):
    bank = Bank()
    model = ScriptedModel([[call("plain", order=1), call("plain", order=2)]])
    task = await bank.at_work(Agent(model=model, tools=[bank.plain], store=store)("Refund both", timeline="c"))
    task.cancel()
    await asyncio.sleep(0)
    bank.let_go.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (bank.paid, results(store.find("c"))) == ([1], ["paid 1", wording.failed(wording.NOT_STARTED)])


@pytest.mark.contract
async def test_a_second_message_during_a_call_waits_its_turn_or_is_refused_with_nothing_stored(store, monkeypatch):
    bank = Bank()
    agent = Agent(model=ScriptedModel([call("plain", order=1), "Paid", "Yes"]), tools=[bank.plain], store=store)
    first = await bank.at_work(agent("Refund it", timeline="c"))
    before = store.find("c").head
    with monkeypatch.context() as patch:
        patch.setattr(beginning, "LONGEST_WAIT", 0)
        with pytest.raises(HeadMoved, match="nothing was stored"):
            await agent("Too impatient", timeline="c")
    assert store.find("c").head == before

    second = asyncio.create_task(agent("Is it done?", timeline="c").collect())
    await asyncio.sleep(0.02)
    bank.let_go.set()
    assert (await second).parent_run_id == (await first).run_id
    assert [m["content"] for m in store.find("c").context()[2:]] == ["paid 1", "Paid", "Is it done?", "Yes"]


@pytest.mark.slow
@pytest.mark.contract
async def test_a_message_waits_for_a_call_in_another_process(store, location):
    script = """
def refund():
    print("started")
    return input()
Agent(model=ScriptedModel([call("refund"), "Paid"]), tools=[refund], store=store).run_sync("Refund it", timeline="c")
"""
    with process(script, location) as other:
        before = store.find("c").head
        second = asyncio.create_task(Agent(model=ScriptedModel(["Yes"]), store=store)("Done?", timeline="c").collect())
        await asyncio.wait([second], timeout=0.5)
        assert store.find("c").head == before
        print("paid 1", file=other.stdin, flush=True)
        await second
        assert other.wait(30) == 0
    assert [m["content"] for m in store.find("c").context()[2:]] == ["paid 1", "Paid", "Done?", "Yes"]


@pytest.mark.slow
@pytest.mark.contract
def test_a_kill_in_a_round_keeps_the_results_that_had_arrived_and_a_retry_has_the_same_key(store, location):
    script = """
async def slow():
    print(get_run_context().call_key)
    await asyncio.Event().wait()
async def quick():
    return "paid 1"
model = ScriptedModel([[call("slow"), call("quick")]])
Agent(model=model, tools=[slow, quick], store=store).run_sync("Go", timeline="c")
"""
    with process(script, location) as killed:
        eventually(lambda: "paid 1" in results(store.find("c")))
    assert store.find("c").last_run.stop == "unfinished"

    def slow():
        return get_run_context().call_key

    Agent(model=ScriptedModel([call("slow"), "Done"]), tools=[slow], store=store).run_sync(timeline="c")
    unknown, finished, retried = results(store.find("c"))
    assert (unknown, finished, retried) == (wording.INTERRUPTED, "paid 1", killed.said)


def test_a_call_keeps_its_key_until_it_succeeds_and_every_other_call_has_its_own(store):
    seen = []

    def refund(order: int):
        seen.append(get_run_context())
        if len(seen) < 3:
            raise TimeoutError("the bank did not answer")

    same, other = Call("reused", "refund", '{"order": 1}'), Call("reused", "refund", '{"order": 2}')
    agent = Agent(
        model=ScriptedModel([same, same, same, same, other, "Done", same, "Done"]), tools=[refund], store=store
    )
    agent.run_sync("Refund it", timeline="c1")
    agent.run_sync("Refund it", timeline="c2")
    keys = [context.call_key for context in seen]
    assert keys[0] == keys[1] == keys[2]
    assert len(set(keys[2:])) == 4
    assert {context.call_id for context in seen} == {"reused"}


async def test_calls_that_share_an_id_each_get_their_own_result(store):
    async def wait(seconds: float):
        await asyncio.sleep(seconds)
        return f"waited {seconds}"

    calls = [Call("same", "wait", '{"seconds": 0.05}'), Call("same", "wait", '{"seconds": 0}')]
    await Agent(model=ScriptedModel([calls, "Done"]), tools=[wait], store=store)("Go", timeline="c")
    assert results(store.find("c")) == ["waited 0.05", "waited 0.0"]


@pytest.mark.slow
@pytest.mark.contract
@pytest.mark.parametrize("step", ["prompt", "reply", "result"])
async def test_the_event_loop_runs_while_another_process_holds_the_lock(step, store, location):
    """Only the loop can tell that process to let go, so a run that blocked it would fail on the lock."""
    script = """
from timeslip.api.store import forest_of
forest = forest_of(store)
print("ready")
input()
with forest.transaction():
    forest.database.lock(forest.tree.named("c").conversation)
    print("locked")
    input()
"""
    locked = asyncio.Event()

    def lock_at(now):
        if now == step and not locked.is_set():
            print(file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "locked\n"
            locked.set()

    async def refund():
        lock_at("result")

    def model(request):
        lock_at("reply")
        return next(replies)

    replies = iter([call("refund"), "Done"])
    store.timeline("c")
    with process(script, location) as holder:
        lock_at("prompt")
        agent = Agent(model=ScriptedModel(model), tools=[refund], store=store)
        run = asyncio.create_task(agent("Go", timeline="c").collect())
        await locked.wait()
        await asyncio.wait([run], timeout=0.2)
        assert not run.done()
        print(file=holder.stdin, flush=True)
        assert (await run).text == "Done"


def one_call_then_done(request):
    if request["messages"][-1]["role"] == "user":
        return call("look_up")
    return request["messages"][-1]["content"]


async def test_the_plain_tools_of_forty_customers_all_run_at_once(store):
    everyone = threading.Barrier(40)

    def look_up():
        everyone.wait(30)
        return "found"

    agent = Agent(model=ScriptedModel(one_call_then_done), tools=[look_up], store=store)
    answers = await asyncio.gather(*(agent("Go", timeline=f"c{i}").collect() for i in range(40)))
    assert [answer.text for answer in answers] == ["found"] * 40


def read():
    return "DOCUMENT " + prose(400)


@pytest.mark.parametrize("prompt", [None, "Go on"])
def test_a_note_that_failed_is_asked_for_again(prompt, store):
    model = ScriptedModel([call("read"), ModelError("overloaded"), "It is filler.", "Done"])
    agent = Agent(model=model, tools=[read], fold_over=100, store=store)
    with pytest.raises(ModelError, match="overloaded"):
        agent.run_sync("Read it", timeline="c")
    assert agent.run_sync(prompt, timeline="c").text == "Done"
    assert "It is filler." in flat(model.requests[-1])
    assert "DOCUMENT" not in flat(model.requests[-1])


@pytest.mark.slow
@pytest.mark.contract
def test_a_note_that_a_kill_prevented_is_asked_for_again(store, location):
    script = """
def read():
    return "DOCUMENT " + "some filler " * 400
def replies():
    yield call("read")
    input("asked for a note\\n")
Agent(model=ScriptedModel(replies()), tools=[read], fold_over=100, store=store).run_sync("Read it", timeline="c")
"""
    with process(script, location):
        assert "DOCUMENT" in flat(store.find("c").context())
    model = ScriptedModel(["It is filler.", "Done"])
    assert Agent(model=model, tools=[read], fold_over=100, store=store).run_sync(timeline="c").text == "Done"
    assert "It is filler." in flat(model.requests[-1])
    assert "DOCUMENT" not in flat(model.requests[-1])


class Stalling(ScriptedModel):
    async def complete(self, request, *, max_tokens, on_text):
        on_text("Your refund is")
        await asyncio.Event().wait()


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
async def test_text_that_was_streamed_before_a_cancellation_is_kept_and_marked_as_partial(format, store):
    async for event in Agent(model=Stalling([], format=format), store=store)("Well?", timeline="c"):
        if isinstance(event, TextDelta):
            break
    model = ScriptedModel(["On its way."], format=format)
    await Agent(model=model, store=store)("Is what?", timeline="c")
    assert flat("Your refund is" + wording.PARTIAL) in flat(model.requests[0])


@pytest.mark.contract
def test_finding_a_customer_creates_none_and_tells_how_the_last_run_ended(store):
    assert store.find("c") is None
    assert store.find("c") is None
    agent = Agent(model=ScriptedModel(["Hello", ModelError("overloaded")]), store=store)
    answered = agent.run_sync("Hi", timeline="c")
    assert (store.find("c").last_run.run_id, store.find("c").last_run.stop) == (answered.run_id, "answer")
    with pytest.raises(ModelError):
        agent.run_sync("Again", timeline="c")
    assert (store.find("c").last_run.stop, store.find("c").last_run.error) == ("error", "overloaded")


class Payments:
    """Its answer times out whenever `times_out` is set."""

    def __init__(self, store):
        self.store, self.keys, self.times_out = store, [], True

    def refund(self, order: int):
        self.keys.append(get_run_context().call_key)
        if self.times_out:
            raise TimeoutError("the bank did not answer")
        return "paid"

    def ask(self, **where):
        """Returns the id of a run that leaves the refund out of view."""
        model = ScriptedModel([call("refund", order=7), *[call("read")] * 8, "Done"])
        agent = Agent(model=model, tools=[self.refund, read], budget=2_000, memory_tools=False, store=self.store)
        result = agent.run_sync("Refund it", **where)
        assert not {"paid", "Error: TimeoutError: the bank did not answer"} & set(results(self.store.at(result.run_id)))
        return result.run_id


@pytest.mark.contract
def test_a_call_that_was_cut_from_view_keeps_its_key_until_it_works_on_that_branch(store):
    bank = Payments(store)
    failed = bank.ask(parent_id=bank.ask(parent_id=None))
    bank.times_out = False
    bank.ask(parent_id=bank.ask(parent_id=failed))
    bank.ask(parent_id=failed)
    first, second, worked, another, on_a_branch = bank.keys
    assert first == second == worked == on_a_branch != another


@pytest.mark.slow
@pytest.mark.contract
def test_a_call_that_waits_is_still_pending_after_a_kill_during_another_and_is_decided_once(store, location):
    script = """
def refund(): ...
def look_up():
    input("started\\n")
model = ScriptedModel([[call("refund"), call("look_up")]])
Agent(model=model, tools=[refund, look_up], approve=["refund"], store=store).run_sync("Go", timeline="c")
"""
    with process(script, location):
        pass
    last = store.find("c").last_run
    assert (last.stop, [waiting.name for waiting in last.pending]) == ("unfinished", ["refund"])
    assert results(store.find("c")) == [wording.WAITING, wording.INTERRUPTED]

    def refund():
        return "paid"

    agent = Agent(model=ScriptedModel(["Done"]), tools=[refund], approve=["refund"], store=store)
    approval = {"parent_id": last.run_id, "decisions": {last.pending[0].id: True}}
    agent.run_sync(**approval)
    assert results(store.find("c")) == ["paid", wording.INTERRUPTED]
    with pytest.raises(HeadMoved, match="already decided"):
        agent.run_sync(**approval)


async def test_a_call_that_was_allowed_before_its_run_had_paused_cannot_be_allowed_again(store):
    bank, asked = Bank(), [call("read"), call("plain", order=1)]
    run = Agent(model=ScriptedModel([asked]), tools=[read, bank.plain], approve=["read"], store=store)("Go")
    task = await bank.at_work(run)
    early = store.run(store.conversations()[0].head)
    agent = Agent(model=ScriptedModel(["Done"]), tools=[read], store=store)
    decisions = {early.pending[0].id: True}
    await agent(parent_id=early.run_id, decisions=decisions)
    bank.let_go.set()
    with pytest.raises(HeadMoved, match="already decided"):
        await agent(parent_id=(await task).run_id, decisions=decisions)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
@pytest.mark.parametrize("where", ["timeline='c'", "parent_id=failure.run_id"])
def test_a_disk_that_fills_after_a_payment_gives_the_runs_id_and_the_next_run_has_the_result(where, tmp_path):
    script = f"""
import resource
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
paid = []
def refund(order: int):
    paid.append(order)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    return "paid"
model = ScriptedModel([[call("refund", order=1), call("refund", order=2)], "Done"])
agent = Agent(model=model, tools=[refund], store=store)
run = agent("Refund both", timeline="c")
try:
    asyncio.run(run.collect())
except timeslip.StoreError as error:
    failure = error
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
assert (failure.run_id, paid) == (run.run_id, [1])
try:
    store.timeline("c").update_table({{"a": "write that would part the call from its result"}})
except timeslip.HeadMoved:
    pass
timeslip.agent.beginning.LONGEST_WAIT = 0
print(agent.run_sync({where}).run_id)
"""
    with process(script, str(tmp_path / "full.db")) as child, timeslip.open(tmp_path / "full.db") as store:
        assert results(store.at(child.said)) == ["paid", wording.failed(wording.NOT_STARTED)]


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ("['psql', 'postgres://ann:wal@rus@db/shop']", "['psql', 'postgres://ann:[credential]@db/shop']"),
        ("['mysql', '--password', 'walrus']", "['mysql', '--password', '[credential]']"),
        ("401 for 'https://h/?api_key=walrus&to=example'", "401 for 'https://h/?api_key=[credential]&to=example'"),
        ("{'Authorization': 'Bearer walrus'}", "{'Authorization': 'Bearer [credential]'}"),
        ("password='aged walrus' is wrong", "password='[credential]' is wrong"),
        ("bad key sk-" + "a1" * 20 + "walrus given", "bad key [credential] given"),
        ("-----BEGIN PRIVATE KEY-----\nMIIE\nwalrus\n-----END PRIVATE KEY----- is old", "[credential] is old"),
        ("403 for https://h/?key=walrus&to=example", "403 for https://h/?key=[credential]&to=example"),
        ("postgres://ann:wal/rus@db/shop", "postgres://ann:[credential]@db/shop"),
        ("invalid token: expired", "invalid token: expired"),
    ],
)
def test_a_tools_error_reaches_the_model_and_the_log_without_its_credentials(message, told, caplog):
    def connect():
        raise ValueError(message) from OSError(message)

    model = ScriptedModel([call("connect"), "Sorry"])
    Agent(model=model, tools=[connect]).run_sync("Connect")
    assert model.requests[-1]["messages"][-1]["content"] == wording.failed(f"ValueError: {told}")
    assert "in connect\n" in caplog.text
    assert f"OSError: {told}" in caplog.text
    assert "walrus" not in caplog.text
