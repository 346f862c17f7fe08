"""Every door drives the one request cycle, so one scenario leaves the same record through each."""

import time
from contextlib import ExitStack

import pytest
from frameworks import LangChain, OpenAIAgents, OwnLoop, PydanticAI, read
from samples import flat, prose
from sdk_clients import Client
from servers import serving
from standin import Say, StandIn, tokens

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.entries import Cut, Fold, RunEnd, Said, TableWrite
from timeslip.proxy.app import PREFIX, Policy, application
from timeslip.proxy.upstream import Upstream
from timeslip.reports import outline

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")

BUDGET = 3_000
CUT_OFF = "It is in the"
PROMPTS = ["Read the report.", prose(1_300, "first"), prose(1_100, "second"), "Which serial?", "Where?", "Go on."]


def calling(name, **arguments):
    return Say(calls=[(name, arguments)])


def script(prefix):
    return [
        calling(f"{prefix}update_table", rows={"owner": "Mara"}),
        calling("read", path="report"),
        calling(f"{prefix}fold", note="Dull."),
        "It is dull.",
        "Noted.",
        "Noted again.",
        calling(f"{prefix}recall", query="serial of report"),
        "SN-report-4471.",
        Say(CUT_OFF, cut_off=True),
        "Middle.",
    ]


RECORD = [
    *["user", "call update_table", "table {'owner': 'Mara'}", "call read", "call fold", "fold 5-5: Dull."],
    *["It is dull.", "stop answer"],
    *["user", "Noted.", "stop answer"],
    *["user", "Noted again.", "stop answer"],
    *["user", "call recall", "SN-report-4471.", "stop answer"],
    *["user", CUT_OFF, "stop max_tokens"],
    *["user", "Middle.", "stop answer"],
]


def agent_door(url, store, stack, budget=BUDGET, cut="full"):
    agent = timeslip.Agent(model="openai/m", base_url=url, store=store, tools=[read], budget=budget, cut=cut)
    return lambda prompt: agent(prompt, timeline="t")


def proxy_door(url, store, stack, budget=BUDGET, cut="full"):
    app = application(forest_of(store), Upstream(url), Policy(budget, cut=cut), None)
    client = Client("chat", stack.enter_context(serving(app)), read=read)

    async def say(prompt):
        client.say(prompt)

    return say


def openai_agents_door(url, store, stack, budget=BUDGET, cut="full"):
    door = OpenAIAgents("chat", url, store, budget, cut=cut)

    async def say(prompt):
        # This SDK shows a cut only as a reply that used its whole cap, so the cap is the size of the scripted one.
        door.agent.model_settings.max_tokens = tokens.of_text(CUT_OFF) if prompt == "Where?" else None
        await door.say(prompt)

    return say


def framework(kind):
    return lambda url, store, stack, budget=BUDGET, cut="full": kind("chat", url, store, budget, cut=cut).say


DOORS = {
    "agent": agent_door,
    "proxy": proxy_door,
    "langchain": framework(LangChain),
    "pydantic-ai": framework(PydanticAI),
    "openai-agents": openai_agents_door,
    "memory": framework(OwnLoop),
}


def stored(store):
    """The entries of the store's only timeline, and the view at its end."""
    forest = forest_of(store)
    [conversation] = outline.conversations(forest, None)
    assert conversation.branches == 1
    head = forest.find(conversation.head)
    return list(forest.tree.walk(head)), forest.point(head).view


def story(entries):
    for entry in entries:
        match entry.body:
            case Said(message) if message.calls:
                yield f"call {message.calls[0].name.removeprefix(PREFIX)}"
            case Said(message) if message.role == "assistant":
                yield message.text
            case Said(message) if message.role == "user":
                yield "user"
            case TableWrite(rows):
                yield f"table {rows}"
            case Fold(note, first, last):
                yield f"fold {first}-{last}: {note}"
            case RunEnd(stop) if stop != "calls":  # where a client runs the tools, each request is a run
                yield f"stop {stop}"


def messages(entries, role):
    return [entry for entry in entries if isinstance(entry.body, Said) and entry.body.message.role == role]


@pytest.mark.parametrize("door", DOORS)
async def test_one_scenario_stores_the_same_messages_edits_and_stops(door, store):
    with StandIn(script(PREFIX if door == "proxy" else "")) as provider, ExitStack() as stack:
        say = DOORS[door](provider.url, store, stack)
        for prompt in PROMPTS:
            await say(prompt)
    entries, view = stored(store)
    assert provider.violations == []
    assert list(story(entries)) == RECORD
    assert [entry.text for entry in messages(entries, "user")] == PROMPTS
    _, document, _, recalled = messages(entries, "tool")
    assert document.text == read("report")
    assert "SN-report-4471" in recalled.text
    assert [entry.number for entry in entries if isinstance(entry.body, Cut)] == [10]
    sizes = [request.input_tokens for request in provider.requests]
    assert [entry.trace.usage.input_tokens for entry in messages(entries, "assistant")] == sizes
    assert view.meter.reported == sizes[-1]
    assert max(sizes) <= BUDGET


@pytest.mark.parametrize("kind", [LangChain, PydanticAI])
@pytest.mark.parametrize("protocol", ["anthropic", "responses"])
async def test_a_reply_that_was_cut_off_is_known_in_each_protocols_spelling(kind, protocol, store):
    with StandIn([Say("The serial is", cut_off=True)]) as provider:
        await kind(protocol, provider.url, store, BUDGET).say("Which serial?")
    assert list(story(stored(store)[0]))[-1] == "stop max_tokens"


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_session_does_not_take_the_usage_of_an_agent_that_is_run_as_a_tool(streamed, store):
    from agents import Runner

    with StandIn([calling("ask", input=prose(200)), "Inner.", "Outer."]) as provider:
        door = OpenAIAgents("responses", provider.url, store, BUDGET)
        agent = door.agent.clone(name="outer", tools=[door.agent.as_tool("ask", "Ask.")])
        options = {"session": door.session, "run_config": door.session.run_config()}
        if streamed:
            async for _ in Runner.run_streamed(agent, "Ask.", **options).stream_events():
                pass
        else:
            await Runner.run(agent, "Ask.", **options)
    forest = forest_of(store)
    replies = messages(forest.tree.walk(forest.find("session")), "assistant")
    first, _, last = provider.requests
    assert [entry.trace.usage.input_tokens for entry in replies] == [first.input_tokens, last.input_tokens]


async def test_parameters_for_the_answer_do_not_go_out_with_a_request_for_a_note(store):
    for_the_answer = {"response_format": {"type": "json_object"}, "tool_choice": "auto"}
    with StandIn(["{}", calling("read", path="report"), "Dull.", "{}", "It was dull."]) as provider:
        options = {"tools": [read], "fold_over": 100, "model_params": for_the_answer | {"seed": 7}}
        agent = timeslip.Agent(model="openai/m", base_url=provider.url, store=store, **options)
        start = await agent("Answer in JSON.", timeline="t")
        await agent("Read the report.", timeline="t")
        assert await agent.reflect(start.run_id, timeline="t") == "It was dull."
    both = set(for_the_answer)
    assert [both & set(request.body) for request in provider.requests] == [both, both, set(), both, set()]
    assert {request.body["seed"] for request in provider.requests} == {7}


def test_memory_drops_the_thinking_mode_from_a_cut_inside_a_turn_until_the_next_prompt(store):
    steps = [Say(calls=[("read", {"path": f"doc{n}"})], thinking="Next.") for n in range(3)]
    with StandIn([*steps, "Done."]) as provider:
        loop = OwnLoop("anthropic", provider.url, store, BUDGET)
        memory, thinking = loop.memory, {"type": "enabled", "budget_tokens": 1_024}
        sdk = Client("anthropic", provider.url).sdk
        loop.t.append({"role": "user", "content": "Read them all."})
        while calls := memory.record(
            sdk.messages.create(**memory.request(model="m", max_tokens=2_000, thinking=thinking))
        ):
            memory.add_result(calls[0], read(calls[0].id))
    assert provider.violations == []
    cut = ["Archived" in flat(request.body["messages"]) for request in provider.requests]
    assert set(cut) == {False, True}
    assert ["thinking" not in request.body for request in provider.requests] == cut
    loop.t.append({"role": "user", "content": "Thanks."})
    assert memory.request(thinking=thinking)["thinking"] == thinking


@pytest.mark.parametrize("door", DOORS)
async def test_a_cheap_cut_is_made_once_the_cache_is_cold(door, store, monkeypatch):
    reads = [calling("read", path=f"report{n}") for n in range(6)]
    with StandIn([*reads, "Read.", "Yes."]) as provider, ExitStack() as stack:
        say = DOORS[door](provider.url, store, stack, 16_000, "cheap")
        await say("Read the reports.")
        later = time.time() + 400
        monkeypatch.setattr(time, "time", lambda: later)
        await say("Still there?")
    entries, _ = stored(store)
    assert [entry.body.why for entry in entries if isinstance(entry.body, Cut)] == ["cold"]
    assert provider.requests[-1].input_tokens < provider.requests[-2].input_tokens
