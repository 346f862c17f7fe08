"""The implicit last run lasts as a local variable would."""

import asyncio
import functools
import gc
import sched
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from wsgiref.simple_server import make_server

import anyio.to_thread
import httpx2
import pytest

from timeslip import Agent, InvalidInput, TimeslipWarning
from timeslip.state import RunContext, set_run_context
from timeslip.testing import ScriptedModel, call

pytestmark = pytest.mark.filterwarnings("error::timeslip.TimeslipWarning")


def echo(request):
    return "|".join(message["content"] for message in request["messages"] if message["role"] == "user")


@pytest.fixture
def agent():
    return Agent(model=ScriptedModel(echo))


def served_on_this_thread(handler, paths):
    def application(environ, start_response):
        text = handler(environ["PATH_INFO"][1:])
        start_response("200 OK", [])
        return [text.encode()]

    def visit():
        with httpx2.Client(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False) as client:
            replies.extend(client.get(path) for path in paths)

    replies = []
    with make_server("127.0.0.1", 0, application) as server:
        customers = threading.Thread(target=visit)
        customers.start()
        for _ in paths:
            server.handle_request()
        customers.join()
    return replies


def test_a_single_threaded_wsgi_worker_starts_each_customer_afresh(agent):
    with pytest.warns(TimeslipWarning, match="timeline="):
        replies = served_on_this_thread(lambda name: agent.run_sync(name).text, ["Ann", "Bob"])
    assert [reply.text for reply in replies] == ["Ann", "Bob"]


def test_a_parent_chosen_by_a_handler_that_fails_does_not_reach_the_next_customer(agent):
    private = agent.run_sync("Private", timeline=f"ann-{id(agent)}").run_id

    def handler(name):
        if name == "Ann":
            set_run_context(RunContext(parent_id=private))
            raise KeyError("prompt")
        return agent.run_sync(name).text

    with pytest.warns(TimeslipWarning, match="set_run_context"):
        failed, answered = served_on_this_thread(handler, ["Ann", "Bob"])
    assert (failed.status_code, answered.text) == (500, "Bob")


async def test_nor_does_it_reach_a_task_that_the_same_connection_starts_later(agent):
    private = await agent("Private")

    async def fail():
        set_run_context(RunContext(parent_id=private.run_id))
        await asyncio.sleep(0)
        raise KeyError("prompt")

    async def answer():
        return (await agent("Bob")).text

    with suppress(KeyError):
        await fail()
    with pytest.warns(TimeslipWarning):
        assert await asyncio.create_task(answer()) == "Bob"


def test_a_helper_that_is_called_again_starts_afresh_and_warns_once(agent):
    def ask(prompt):
        return agent.run_sync(prompt).text

    assert ask("One") == "One"
    with pytest.warns(TimeslipWarning, match="timeline=") as warned:
        assert [ask("Two"), ask("Three")] == ["Two", "Three"]
    assert [warning.filename for warning in warned] == [__file__]


def test_a_helper_that_says_where_it_belongs_is_not_warned_and_leaves_its_callers_last_run(agent):
    def ask(prompt, **place):
        return agent.run_sync(prompt, **place).text

    agent.run_sync("Mine")
    name = f"helper-{id(agent)}"
    assert [ask("A", timeline=name), ask("B", timeline=name), ask("C", parent_id=None)] == ["A", "A|B", "C"]
    assert agent.run_sync("Again").text == "Mine|Again"


def test_a_choice_that_a_helper_made_for_a_loop_never_gives_the_previous_persons_run(agent):
    def choose(parent_id):
        set_run_context(RunContext(parent_id=parent_id))

    ann = agent.run_sync("Ann")
    choose(None)
    assert agent.run_sync("Bob").text == "Bob"
    choose(ann.run_id)
    with pytest.warns(TimeslipWarning, match="set_run_context"):
        assert agent.run_sync("Ann again").text == "Ann again"


def test_one_call_of_a_function_remembers_on_any_thread_and_in_its_comprehensions(agent):
    def chat():
        agent.run_sync("One")
        list(agent.run_sync(prompt) for prompt in ["Two"])  # noqa: C400
        return [agent.run_sync(prompt).text for prompt in ["Three"]]

    with ThreadPool(1) as pool:
        assert pool.apply(chat) == ["One|Two|Three"]


async def test_a_pool_that_is_handed_run_sync_keeps_nobodys_run(agent):
    with pytest.warns(TimeslipWarning), ThreadPool(1) as pool:
        assert [pool.apply(agent.run_sync, [name]).text for name in "AB"] == ["A", "B"]
    assert [(await anyio.to_thread.run_sync(agent.run_sync, name)).text for name in "CD"] == ["C", "D"]


def test_the_last_run_does_not_keep_a_functions_variables_alive(agent):
    def handler():
        upload = threading.Event()
        agent.run_sync("Hi")
        return weakref.ref(upload)

    upload = handler()
    gc.collect()
    assert upload() is None


def test_the_asyncio_prompt_remembers_david_from_line_to_line():
    lines = """
from timeslip import Agent, testing
from timeslip.state import RunContext, set_run_context
agent = Agent(model=testing.ScriptedModel(lambda request: "|".join(m["content"] for m in request["messages"][::2])))
set_run_context(RunContext())
step1 = await agent("Hello")
step2 = agent.run_sync("David")
print("main:", (await agent("Who?")).text)
set_run_context(RunContext(parent_id=step1.run_id))
print("branch:", (await agent("Who?")).text)
print("on:", (await agent("Sure?")).text)
"""
    done = subprocess.run([sys.executable, "-m", "asyncio"], input=lines, capture_output=True, text=True, timeout=60)
    assert "main: Hello|David|Who?\n" in done.stdout
    assert "branch: Hello|Who?\n" in done.stdout
    assert "on: Hello|Who?|Sure?\n" in done.stdout
    assert "TimeslipWarning" not in done.stderr


@pytest.mark.parametrize(
    "as_tool",
    [
        lambda agent: agent,
        lambda agent: agent.__call__,
        lambda agent: agent.run_sync,
        lambda agent: functools.partial(agent, timeline="refunds"),
        lambda agent: functools.partial(agent.run_sync, timeline="refunds"),
    ],
)
def test_an_agent_is_refused_as_a_tool_since_the_model_could_approve_its_calls(agent, as_tool):
    with pytest.raises(InvalidInput, match="decisions"):
        Agent(model=ScriptedModel([]), tools=[as_tool(agent)])


def test_a_function_that_calls_an_agent_is_a_tool_and_starts_afresh_each_time(agent):
    def consult(prompt: str):
        return agent.run_sync(prompt).text

    model = ScriptedModel([call("consult", prompt="A"), call("consult", prompt="B"), "Done"])
    Agent(model=model, tools=[consult]).run_sync("Go")
    assert [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"] == ["A", "B"]


def test_neither_a_suspended_generator_nor_a_scheduler_hands_one_persons_run_to_the_next(store):
    model = ScriptedModel(lambda _: "ok")
    agent = Agent(model=model, store=store)
    first = agent.run_sync("My PIN is 4471.", parent_id=None)

    def streaming_handler():
        set_run_context(RunContext(parent_id=first.run_id))
        yield "header"

    def handler():
        agent.run_sync("Hello.")

    stream = streaming_handler()
    next(stream)
    with pytest.warns(UserWarning, match="timeline="):
        handler()
    assert "4471" not in str(model.requests[-1])
    scheduler = sched.scheduler()
    for prompt in ("My PIN is 4471.", "Hello."):
        scheduler.enter(0, 1, agent.run_sync, [prompt])
    scheduler.run()
    assert "4471" not in str(model.requests[-1])


def test_a_run_carries_on_from_a_note_alone(store):
    timeline = store.timeline("work")
    timeline.append({"role": "user", "content": "Go."})
    timeline.rewind(None, note="Try another way.")
    assert Agent(model=ScriptedModel(["Done."]), store=store).run_sync(timeline="work").text == "Done."
