import asyncio
import subprocess
import sys
import threading

import pytest
from samples import flat, prose

import timeslip
from timeslip import Agent
from timeslip.state import RunContext, get_run_context, set_run_context
from timeslip.testing import ScriptedModel, call


def echo(request):
    """Answers with every prompt that it can see."""
    return "|".join(message["content"] for message in request["messages"] if message["role"] == "user")


def echoing(**options):
    return Agent(model=ScriptedModel(echo), **options)


@pytest.fixture(params=["memory", "disk"])
def agent(request, store):
    return echoing(store=store if request.param == "disk" else None)


async def test_a_branch_has_never_heard_of_david_and_the_main_path_still_has(agent):
    step1 = await agent(prompt="Hello").collect()
    step2 = await agent(prompt="My name is David").collect()
    named = agent.store.at(step2.run_id)
    named.update_table({"name": "David"})
    step3 = await agent(prompt="What's my name?", parent_id=named.head).collect()
    set_run_context(RunContext(parent_id=step1.run_id))
    branch = await agent(prompt="What's my name?").collect()

    assert branch.output.content[0].text == branch.text == "Hello|What's my name?"
    assert (step1.parent_run_id, step3.parent_run_id, branch.parent_run_id) == (None, step2.run_id, step1.run_id)
    timeline = agent.store.at(branch.run_id)
    assert "David" not in flat([agent.model.requests[-1], timeline.table])
    assert timeline.recall("David") == []
    assert (await agent("And now?")).text == "Hello|What's my name?|And now?"
    assert "David" in (await agent("Still there?", parent_id=step3.run_id)).text


async def test_the_embedded_model_runs_the_same_example(store):
    agent = Agent(name="example", model="local/HuggingFaceTB/SmolLM2-135M-Instruct", store=store, max_tokens=12)
    step1 = await agent(prompt="Hello").collect()
    await agent(prompt="My name is David").collect()
    step3 = await agent(prompt="What's my name?").collect()
    set_run_context(RunContext(parent_id=step1.run_id))
    branch = await agent(prompt="What's my name?").collect()
    assert branch.text
    assert "David" not in flat(store.at(branch.run_id).request())
    assert "My name is David" in flat(store.at(step3.run_id).request())


def test_another_process_can_continue_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TIMESLIP_STORE", str(tmp_path / "s.db"))
    program = """
from timeslip import Agent, testing
print(Agent(model=testing.ScriptedModel(["Hi"])).run_sync("From afar").run_id)
"""
    run_id = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.strip()
    set_run_context(RunContext(parent_id=run_id))
    assert echoing().run_sync("Here").text == "From afar|Here"


async def test_a_different_agent_can_continue_any_run():
    def look():
        return "x"

    first = await echoing(system_prompt="Be kind.")("One")
    other = Agent(model=ScriptedModel(echo, name="other"), system_prompt="Be curt.", tools=[look], budget=2000)
    assert (await other("Two", parent_id=first.run_id)).text == "One|Two"
    assert "Be kind." not in flat(other.model.requests)
    assert "Be kind." in flat(other.store.at(first.run_id).request())


async def test_an_unknown_parent_raises_and_sends_nothing(agent):
    with pytest.raises(timeslip.NotFound):
        await agent("Hi", parent_id="0123456789abcdef")
    set_run_context(RunContext(parent_id="nope"))
    with pytest.raises(timeslip.NotFound):
        await agent("Hi")
    assert agent.model.requests == []


async def test_a_mistyped_parent_does_not_cost_the_agent_its_memory(agent):
    await agent("One")
    with pytest.raises(timeslip.NotFound):
        await agent("Lost", parent_id="nope")
    assert (await agent("Two")).text == "One|Two"


def test_a_misspelt_argument_raises(agent):
    with pytest.raises(TypeError, match="parent"):
        agent("Hi", parent="x")
    with pytest.raises(TypeError, match="parentid"):
        RunContext(parentid="x")
    with pytest.raises(TypeError, match="buget"):
        echoing(buget=1)


async def test_two_agents_that_alternate_each_keep_their_own_memory():
    a, b = echoing(), echoing()
    for prompt in "12":
        answers = [(await a(f"a{prompt}")).text, (await b(f"b{prompt}")).text]
    assert answers == ["a1|a2", "b1|b2"]


async def test_gather_after_set_run_context_gives_siblings(agent):
    root = await agent("Root")
    await agent("Later")
    set_run_context(RunContext(parent_id=root.run_id))
    runs = await asyncio.gather(agent("A").collect(), agent("B").collect(), echoing(store=agent.store)("C").collect())
    assert [run.text for run in runs] == ["Root|A", "Root|B", "Root|C"]
    set_run_context(RunContext())
    assert (await agent("Fresh")).text == "Fresh"


@pytest.mark.parametrize("afresh", [False, True])
async def test_tasks_that_start_one_after_another_are_siblings_too(agent, afresh):
    async def go(prompt):
        return (await agent(prompt)).text

    root = await agent("Root")
    await agent("David")
    set_run_context(RunContext(parent_id=None if afresh else root.run_id))
    assert await asyncio.gather(go("A"), go("B")) == (["A", "B"] if afresh else ["Root|A", "Root|B"])


async def test_starting_afresh_holds_for_every_agent_and_for_a_parent_of_none():
    a, b = echoing(), echoing()
    await b("Secret")
    set_run_context(RunContext())
    await a("One")
    assert (await b("Two")).text == "Two"
    assert (await b("Three", parent_id=None)).text == "Three"


async def test_a_call_that_never_starts_hides_no_turn(agent):
    first = agent("One")
    agent("Never")
    await first
    assert (await agent("Two")).text == "One|Two"


async def test_leaving_the_loop_early_forgets_no_turn(store):
    async def wait():
        await asyncio.Event().wait()

    agent = Agent(model=ScriptedModel([call("wait"), "Fine"]), tools=[wait], store=store)
    async for _ in agent("David"):
        break
    await agent("Who?")
    assert "David" in flat(agent.model.requests[-1])


async def test_a_run_that_was_rewound_starts_no_more_tools(store):
    paid, paying, release = [], asyncio.Event(), asyncio.Event()

    async def pay(n: int):
        paid.append(n)
        paying.set()
        await release.wait()

    agent = Agent(model=ScriptedModel(["Hi", call("pay", n=1), call("pay", n=2)]), tools=[pay], store=store)
    first = await agent("Hello")
    task = asyncio.create_task(agent("Pay").collect())
    await paying.wait()
    agent.rewind(first.run_id)
    release.set()
    with pytest.raises(timeslip.HeadMoved):
        await task
    assert paid == [1]


async def test_wait_for_and_run_sync_forget_no_turn(agent):
    await asyncio.wait_for(agent("One").collect(), 10)
    agent.run_sync("Two")
    assert (await agent("Three")).text == "One|Two|Three"


@pytest.mark.filterwarnings("ignore:this call follows no earlier run")
async def test_tasks_and_named_timelines_do_not_share_memory(agent):
    async def serve(who):
        await agent(f"{who}1")
        return (await agent(f"{who}2")).text

    assert await asyncio.gather(serve("a"), serve("b")) == ["a1|a2", "b1|b2"]
    name = f"ida-{id(agent)}"
    await agent("Secret", timeline=name)
    assert (await agent("Anonymous")).text == "Anonymous"
    assert (await agent("Again", timeline=name)).text == "Secret|Again"


async def test_a_run_is_lazy_and_happens_once(agent):
    run = agent("Hi")
    assert agent.model.requests == []
    first, second = await asyncio.gather(run.collect(), run.collect())
    assert first is second
    assert [event async for event in run][-1] is first
    assert (first.run_id, len(agent.model.requests)) == (run.run_id, 1)


async def test_events_tell_the_whole_run_and_every_step_is_traced(store):
    def read(n: int):
        return prose(450, n)

    script = [call("read", n=0), call("fold", note="Dull"), *(call("read", n=n) for n in range(1, 5)), "All done"]
    events = [event async for event in Agent(model=ScriptedModel(script), tools=[read], budget=2500, store=store)("Go")]
    kinds = [type(event).__name__ for event in events]
    assert kinds[:5] == ["ToolCalled", "ToolReturned", "ToolCalled", "ToolReturned", "Folded"]
    assert "Evicted" in kinds
    assert kinds[-2:] == ["TextDelta", "RunResult"]
    assert events[4].saved > 400
    tree = store._forest.tree
    traces = [entry.trace for entry in tree.walk(tree.get(events[-1].run_id)) if entry.trace]
    assert [trace.model for trace in traces] == ["scripted"] * len(script)


async def test_a_tool_knows_its_run_and_an_agent_inside_it_starts_afresh(store):
    inner, seen = echoing(store=store), []

    def peek():
        seen.append(get_run_context())
        return inner.run_sync("Inner").text

    agent = Agent(model=ScriptedModel(["Hi", call("peek"), "Done"]), tools=[peek], store=store)
    first = await agent("One")
    set_run_context(RunContext(parent_id=first.run_id))
    second = await agent("Two")
    assert seen == [RunContext(run_id=second.run_id, parent_id=first.run_id)]
    assert agent.model.requests[-1]["messages"][-1]["content"] == "Inner"


@pytest.mark.parametrize("failure", [timeslip.ModelError("overloaded"), KeyError("overloaded")])
async def test_a_failed_run_is_kept_and_can_be_continued_or_left(store, failure):
    ran = []

    def pay():
        ran.append(1)
        return "paid"

    agent = Agent(model=ScriptedModel(["Hi", call("pay"), failure, "Resumed", "Other"]), tools=[pay], store=store)
    first = await agent("One")
    with pytest.raises(timeslip.TimeslipError, match="overloaded") as caught:
        await agent("Two")
    assert "overloaded" in store._forest.tree.get(caught.value.run_id).trace.error
    assert (await agent()).parent_run_id == caught.value.run_id
    assert "paid" in flat(agent.model.requests[-1])
    await agent("Three", parent_id=first.run_id)
    assert "paid" not in flat(agent.model.requests[-1])
    assert ran == [1]


@pytest.mark.parametrize("iterating", [False, True])
async def test_a_cancelled_run_carries_its_id_and_its_tools_run_to_their_end(store, iterating):
    started = asyncio.Event()

    async def slow():
        started.set()
        await asyncio.sleep(0.05)
        return "finished later"

    async def quick():
        return "finished"

    async def consume(run):
        return [event async for event in run] if iterating else await run

    agent = Agent(model=ScriptedModel([[call("slow"), call("quick")], "Done"]), tools=[slow, quick], store=store)
    run = agent("Go")
    task = asyncio.create_task(consume(run))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    assert caught.value.run_id == run.run_id
    await agent("Go on")
    results = [message["content"] for message in agent.model.requests[-1]["messages"] if message["role"] == "tool"]
    assert results == ["finished later", "finished"]


async def test_a_tool_that_hangs_after_a_cancellation_does_not_hold_its_timeline_for_ever(store, monkeypatch):
    monkeypatch.setattr("timeslip.agent.loop._PATIENCE", 0.05)
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Event().wait()

    agent = Agent(model=ScriptedModel([call("hang"), "Done"]), tools=[hang], store=store)
    task = asyncio.create_task(agent("Go", timeline="t").collect())
    await started.wait()
    task.cancel()
    await agent("Go on", timeline="t")
    assert agent.model.requests[-1]["messages"][-2]["content"] == "[interrupted, outcome unknown]"


@pytest.mark.parametrize("place", [{}, {"timeline": "main"}])
async def test_a_result_that_arrives_after_a_rewind_stays_on_its_own_branch(store, place):
    running, release = threading.Event(), threading.Event()

    def deploy():
        running.set()
        release.wait(10)
        return "deployed late"

    def script(request):
        return call("deploy") if request["messages"][-1]["content"] == "Deploy" else "Fine"

    agent = Agent(model=ScriptedModel(script), tools=[deploy], store=store)
    first = await agent("Hello", **place)
    abandoned = agent("Deploy", **place)
    task = asyncio.create_task(abandoned.collect())
    await asyncio.to_thread(running.wait, 10)
    rewound = agent.rewind(first.run_id, **place)
    release.set()
    await asyncio.gather(task, return_exceptions=True)

    assert [effect.name for effect in rewound.effects] == ["deploy"]
    branch = await agent("Instead", **place)
    assert "deploy" not in flat(list(store.at(branch.run_id).history())).lower()
    assert "deployed late" in flat(list(store.at(abandoned.run_id).history()))


async def test_a_message_in_a_bottle_is_all_that_comes_back(store):
    def attempt(how: str):
        return "segfault in libfoo"

    script = ["Ready", call("attempt", how="force"), "It crashed", "Forcing it crashes.", "I will be gentle"]
    agent = Agent(model=ScriptedModel(script), tools=[attempt], store=store)
    start = await agent("Hello")
    await agent("Force it")
    note = await agent.reflect(start.run_id)
    assert "segfault in libfoo" in flat(agent.model.requests[-1])
    rewound = agent.rewind(start.run_id, note=note)
    assert [effect.arguments for effect in rewound.effects] == ['{"how": "force"}']
    again = await agent("Try again")
    request = agent.model.requests[-1]["messages"]
    assert request[2] == {"role": "assistant", "content": "[Note from an abandoned branch]\nForcing it crashes."}
    assert "segfault" not in flat(request)
    assert store.at(again.run_id).recall("segfault") == []
    assert again.parent_run_id == start.run_id


async def test_after_a_rewind_an_approval_has_to_be_asked_for_again(store):
    agent = Agent(model=ScriptedModel(echo), store=store)
    before = await agent("Plan it", timeline="job")
    approval = store.timeline("job")
    approval.append({"role": "user", "content": "Approved"}, pin=True)
    approval.update_table({"approved": True})
    await agent("Go", timeline="job")
    agent.rewind(before.run_id, timeline="job")
    assert (await agent("Go", timeline="job")).text == "Plan it|Go"
    assert (store.timeline("job").table, store.timeline("job").recall("approved")) == ({}, [])


async def test_the_history_holds_every_message_of_a_run_that_outgrew_its_view(store):
    def read(n: int):
        return prose(400, n)

    script = [*(call("read", n=n) for n in range(10)), "Done"]
    done = await Agent(model=ScriptedModel(script), tools=[read], budget=2000, store=store)("Go")
    timeline = store.at(done.run_id)
    assert len(timeline.context()) < len(list(timeline.history())) == 22
