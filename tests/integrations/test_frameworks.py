"""Every real framework, against the strict stand-in."""

import asyncio
import functools
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from frameworks import LangChain, OpenAIAgents, OwnLoop, PydanticAI, read
from samples import flat, prose
from standin import Say, StandIn

import timeslip
from timeslip import formats
from timeslip.api.store import forest_of
from timeslip.reports import outline

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")]

BUDGET = 3_000
FRAMEWORKS = {
    "langchain-sync": (functools.partial(LangChain, sync=True), ["chat"]),
    "langchain": (LangChain, ["anthropic", "responses"]),
    "pydantic-ai": (PydanticAI, ["chat", "anthropic", "responses"]),
    "openai-agents": (OpenAIAgents, ["responses", "chat"]),
    "own-loop": (OwnLoop, ["chat", "anthropic", "responses"]),
}
EVERY_WAY = [
    pytest.param(kind, p, id=f"{name}-{p}") for name, (kind, protocols) in FRAMEWORKS.items() for p in protocols
]
ADAPTERS = [(LangChain, "chat"), (PydanticAI, "chat"), (OpenAIAgents, "responses")]
PICTURE = "iVBORw0KGgo" + "A" * 40_000 + "="


@pytest.fixture
def model():
    steps = []
    with StandIn(lambda _: steps.pop(0) if steps else "ok") as provider:
        yield SimpleNamespace(steps=steps, url=provider.url, requests=provider.requests, provider=provider)
    assert [violation.message for violation in provider.violations if "context" not in str(violation.code)] == []


def calls(*made):
    return Say("", list(made), thinking="Let me see.")


def sent(model):
    return flat(model.requests[-1].body)


@pytest.mark.parametrize(("kind", "protocol"), EVERY_WAY)
async def test_documents_are_folded_a_detail_is_recalled_and_a_branch_knows_nothing_later(model, store, kind, protocol):
    agent = kind(protocol, model.url, store, BUDGET)
    model.steps += [calls(("update_table", {"rows": {"owner": "Mara"}})), Say("Hello.", thinking="Fine.")]
    await agent.say("Hello.")
    early = await agent.here()
    for batch in range(4):
        model.steps += [
            calls(("read", {"path": f"doc{batch}0"}), ("update_table", {"rows": {"owner": f"Ilse{batch}"}}))
        ]
        for n in range(1, 7):
            model.steps += [
                calls(("fold", {"note": f"Note {batch}{n - 1}: dull."}), ("read", {"path": f"doc{batch}{n}"}))
            ]
        model.steps += [calls(("fold", {"note": f"Note {batch}6: dull."})), Say("All dull.", thinking="Done.")]
        assert await agent.say(f"Read batch {batch}.") == "All dull."
    assert 28 * len(read("doc")) > 10 * BUDGET * 4
    assert ("Note 35" in sent(model), "Ilse3" in sent(model), "-4471" in sent(model)) == (True, True, False)

    model.steps += [calls(("recall", {"query": "serial of doc01"})), "Found."]
    await agent.say("Which serial?")
    assert "SN-doc01-4471" in sent(model)
    assert (await agent.history()).count(read("doc01")) == 1
    assert "[Note in place" not in await agent.history()
    [conversation] = outline.conversations(forest_of(store), None)
    assert conversation.branches == 1
    assert [node.kind for node in outline.outline(forest_of(store), 1)].count("fold") == 28

    await agent.go_back(early)
    model.steps += [calls(("recall", {"query": "serial"}), ("recall", {"row": "owner"})), "Nothing."]
    await agent.say("Which serial, and whose?")
    assert re.search(r"after message \d: Mara", sent(model))
    assert ("-4471" in sent(model), "Ilse" in sent(model)) == (False, False)
    assert max(request.input_tokens for request in model.requests) <= BUDGET
    assert {request.status for request in model.requests} == {200}


@pytest.mark.parametrize(("kind", "protocol"), [(LangChain, "anthropic"), (PydanticAI, "anthropic"), *ADAPTERS[2:]])
async def test_a_model_that_never_folds_is_kept_in_budget_within_one_turn(model, store, kind, protocol):
    agent = kind(protocol, model.url, store, BUDGET)
    model.steps += [*(calls(("read", {"path": f"doc{n}"})) for n in range(6)), "Done."]
    assert await agent.say("Read them all.") == "Done."
    assert "Archived" in sent(model)
    assert "Be brief." in sent(model)
    assert max(request.input_tokens for request in model.requests) <= BUDGET


@pytest.mark.parametrize(("kind", "protocol"), ADAPTERS)
async def test_concurrent_runs_do_not_mix(model, store, kind, protocol):
    def script(request):
        text = flat(request.body)
        me = text.split("I am ")[1][:3]
        if "values of the row" in text:
            return "Done."
        return calls(("recall", {"row": "me"}) if "Table updated" in text else ("update_table", {"rows": {"me": me}}))

    model.provider._script = script
    agents = {name: kind(protocol, model.url, store, BUDGET, name=name) for name in ("Ann", "Bob", "Cyd")}
    for agent in agents.values():
        agent.agent = agents["Ann"].agent
    await asyncio.gather(*(agent.say(f"I am {name}.") for name, agent in agents.items()))
    for name, agent in agents.items():
        history = await agent.history()
        assert [other for other in agents if other in history] == [name]
        assert f": {name}" in history.split("values of the row")[1]


@pytest.mark.parametrize(("kind", "protocol"), ADAPTERS[:2])
async def test_the_providers_overflow_causes_an_eviction_and_a_retry(model, store, kind, protocol):
    model.provider.window = 2_500
    agent = kind(protocol, model.url, store, 50_000)
    for turn in range(8):
        assert await agent.say(prose(250, turn)) == "ok"
    assert 400 in [request.status for request in model.requests]
    model.provider.violations.clear()


async def test_a_result_past_the_limit_does_not_leave_a_langchain_thread_stuck(model, store, monkeypatch):
    monkeypatch.setattr(formats, "LARGEST_MESSAGE", 2_000)
    agent = LangChain("chat", model.url, store, BUDGET)
    model.steps += [calls(("read", {"path": "doc"})), "Too large.", "Yes."]
    assert [await agent.say("Read it."), await agent.say("Still there?")] == ["Too large.", "Yes."]
    assert "over the limit" in sent(model)


async def test_langchain_needs_no_store_and_no_thread_and_a_lost_store_is_rebuilt(model):
    first = LangChain("chat", model.url, None, BUDGET, checkpointer=None)
    model.steps += [calls(("update_table", {"rows": {"owner": "Mara"}})), calls(("read", {"path": "doc"}))]
    model.steps += [calls(("fold", {"note": "Dull."}))]
    state = first.agent.invoke({"messages": ["Hello."]})
    with timeslip.open(":memory:") as empty:
        second = LangChain("chat", model.url, empty, BUDGET, checkpointer=None)
        second.agent.invoke({"messages": [*state["messages"], "More."]})
        assert empty.at(outline.conversations(forest_of(empty), 1)[0].head).table == {"owner": "Mara"}
    assert ("Dull." in sent(model), "-4471" in sent(model)) == (True, False)


async def test_a_table_update_that_a_person_rejects_or_edits_has_no_effect(model, store):
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import Command

    agent = LangChain("chat", model.url, store, BUDGET, middleware=[HumanInTheLoopMiddleware({"update_table": True})])
    edited = {"name": "update_table", "args": {"rows": {"d": 1}}}
    for row, decision in (("a", "reject"), ("b", "approve"), ("c", "edit")):
        model.steps += [calls(("update_table", {"rows": {row: 1}}))]
        await agent.say("Note it.")
        agent.agent.invoke(Command(resume={"decisions": [{"type": decision, "edited_action": edited}]}), agent.thread)
    assert store.timeline("thread").table == {"b": 1}
    assert "it was edited, so it was not run" in sent(model)


async def test_one_agent_run_twice_at_once_as_a_tool_keeps_two_memories(model, store):
    def script(request):
        text = flat(request.body["input"])
        if "Ask both" in text:
            return "Done." if "_output" in text else calls(*[("ask", {"input": f"I am {n}."}) for n in ("Ann", "Bob")])
        me = text.split("I am ")[1][:3]
        if "values of the row" in text:
            answers.append((me, text.split("values of the row")[1].count(f": {me}")))
            return "Done."
        return calls(("update_table", {"rows": {"me": me}}), ("recall", {"row": "me"}))

    answers, model.provider._script = [], script
    parent = OpenAIAgents("responses", model.url, store, BUDGET)
    parent.agent = parent.agent.clone(name="parent", tools=[parent.agent.as_tool("ask", "Ask.")])
    await parent.say("Ask both.")
    assert sorted(answers) == [("Ann", 1), ("Bob", 1)]


async def test_an_attached_text_file_and_an_output_schema_count_against_the_budget(model, store):
    from pydantic import create_model
    from pydantic_ai import BinaryContent, NativeOutput

    agent = PydanticAI("chat", model.url, store, 6_000)
    await agent.say(["Summarise.", BinaryContent(prose(20_000).encode(), media_type="text/plain")])
    assert model.requests[-1].input_tokens <= 6_000
    big = create_model("Big", **{f"field_{n}": (int, ...) for n in range(300)})
    others = [
        OpenAIAgents("responses", model.url, store, BUDGET),
        LangChain("chat", model.url, store, BUDGET, response_format=big),
    ]
    others[0].agent.output_type = big
    for agent in (*others, PydanticAI("chat", model.url, store, BUDGET, output_type=NativeOutput(big))):
        with pytest.raises(timeslip.BudgetTooSmall):
            await agent.say("Hello.")


async def test_a_run_needs_no_prompt(model, store):
    assert await PydanticAI("chat", model.url, store, BUDGET).say(None) == "ok"


async def test_langchains_own_objects_reach_the_model(model, store):
    from langchain.agents.middleware import wrap_model_call

    seen = []

    @wrap_model_call
    def spy(request, handler):
        seen.append(request)
        return handler(request)

    roomy = 64_000  # so that no result ends with the tokens that are free
    agent = LangChain("chat", model.url, store, roomy, sync=True, middleware=[spy])
    model.steps += [calls(("read", {"path": "doc"}))]
    await agent.say([{"type": "text", "text": "Look."}, {"type": "image", "base64": PICTURE, "mime_type": "image/png"}])
    assert [id(message) for message in seen[-1].messages] == [id(message) for message in seen[-1].state["messages"]]
    assert PICTURE in sent(model)


async def test_pydantic_ai_streams_with_pictures_and_system_prompts(model, store):
    from pydantic_ai import BinaryContent

    picture = BinaryContent.from_data_uri(f"data:image/png;base64,{PICTURE}")

    def look() -> BinaryContent:
        """Take a picture."""
        return picture

    agent = PydanticAI("chat", model.url, store, 12_000, tools=[look], system_prompt="Standing rule.")
    model.steps += [calls(("look", {})), "A cat."]
    async with agent.agent.run_stream(["Compare.", picture]) as run:
        assert await run.get_output() == "A cat."
    assert (sent(model).count(PICTURE), sent(model).count("Standing rule.")) == (2, 1)
    assert "A cat." in flat(list(store.at(outline.conversations(forest_of(store), 1)[0].head).history()))


async def test_a_session_gives_back_exactly_what_it_was_given(store):
    from agents.memory import Session

    from timeslip.integrations.openai_agents import TimeslipSession

    session = TimeslipSession("s", budget=1_500, store=store)
    assert isinstance(session, Session)
    assert (await session.get_items(), await session.pop_item()) == ([], None)
    said = {"type": "message", "role": "assistant", "id": "msg_1", "content": "Hi.", "novel": None}
    items = [{"role": "developer", "content": "Rules."}, {"role": "user", "content": prose(3_000)}, said]
    await session.add_items(items)
    assert await session.pop_item() == said
    await session.add_items([said | {"id": "msg_2"}])
    reopened = TimeslipSession("s", store=store)
    assert await reopened.get_items() == [*items[:2], said | {"id": "msg_2"}]
    assert [len(await reopened.get_items(limit)) for limit in (0, 1, 9)] == [0, 1, 3]
    await reopened.clear_session()
    assert await session.get_items() == []


def test_memory_refuses_what_is_not_a_response_and_survives_reopening(store):
    tools = [{"type": "function", "function": {"name": "read"}}]
    memory = timeslip.Memory(store.timeline("t", tools=tools))
    head = store.timeline("t").head
    with pytest.raises(timeslip.InvalidInput, match="not a whole response in the chat format"):
        memory.record({"role": "assistant", "content": "Hi."})
    timeslip.Memory(store.timeline("t", tools=tools))
    assert store.timeline("t").head == head


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("langchain", "langchain", "langchain"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("openai_agents", "agents", "openai-agents"),
        ("mcp", "mcp", "mcp"),
    ],
)
def test_a_missing_extra_names_the_install_command(module, package, extra):
    code = f"import sys; sys.modules[{package!r}] = None; import timeslip.integrations.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install "timeslip[{extra}] @ file://' in done.stderr.splitlines()[-1]
