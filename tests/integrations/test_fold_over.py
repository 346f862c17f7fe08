"""`fold_over` and `memory_tools=False` in the real frameworks, against the strict stand-in."""

import functools
import itertools
import re

import pydantic
import pytest
from frameworks import LangChain, OpenAIAgents, PydanticAI, read
from samples import flat
from standin import Fail, Say, StandIn

import timeslip
from timeslip.core import wording
from timeslip.timeline.forest import Forest
from timeslip.timeline.head import Head

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")]

BOTH = [LangChain, PydanticAI]
ASKS = flat(wording.ask_for_note("read")[:25]).strip('"'), flat(wording.ASK_FOR_NEXT_NOTE[:25]).strip('"')


@pytest.fixture
def model():
    """Replies from `steps`, and to a request for a note from `notes`."""
    numbers = itertools.count()

    def script(request):
        if any(words in flat(request.body) for words in ASKS):
            provider.asked.append(request)
            return provider.notes.pop(0) if provider.notes else f"Gist {next(numbers)}."
        return provider.steps.pop(0)

    with StandIn(script) as provider:
        provider.steps, provider.notes, provider.asked = [], [], []
        yield provider
    assert provider.violations == []


def reads(*paths):
    return Say("", [("read", {"path": path}) for path in paths], thinking="Let me see.")


def sent(model):
    return flat(model.requests[-1].body)


@pytest.mark.parametrize(
    ("kind", "protocol"),
    [
        (functools.partial(LangChain, sync=True), "chat"),
        (LangChain, "anthropic"),
        (PydanticAI, "anthropic"),
        (PydanticAI, "responses"),
    ],
)
async def test_a_large_result_is_noted_once_and_stays_folded(model, store, kind, protocol):
    agent = kind(protocol, model.url, store, 8_000, ours={"fold_over": 200})
    model.steps += [reads("a"), reads("b", "c"), "Read.", "Yes."]
    assert await agent.say("Read them.") == "Read."
    await agent.say("Sure?")
    assert (re.findall(r"Gist \d", sent(model)), "-4471" in sent(model)) == (["Gist 0", "Gist 1", "Gist 2"], False)
    assert [re.findall(r"SN-(\w)-", flat(request.body)) for request in model.asked] == [["a"], ["b"], ["c"]]
    assert (read("a") in await agent.history(), "Gist" in await agent.history()) == (True, False)

    model.steps += [Say("", [("recall", {"query": "serial of b"})], thinking="Hm."), "Found."]
    await agent.say("Which serial?")
    assert ("SN-b-4471" in sent(model), len(model.asked)) == (True, 3)


@pytest.mark.parametrize("kind", BOTH)
async def test_a_result_larger_than_the_budget_is_read_in_pages(model, store, kind):
    def book() -> str:
        """Read the book."""
        return " ".join(read(f"p{n}") for n in range(6))

    agent = kind("chat", model.url, store, 3_000, tools=[read, book], ours={"fold_over": {"book": 0}})
    model.steps += [Say("", [("book", {})]), reads("a"), "Done."]
    await agent.say("Read it.")
    assert len(set(re.findall(r"SN-p\d", flat([request.body for request in model.asked])))) == 6
    assert (f"Gist {len(model.asked) - 1}" in sent(model), "SN-a-" in sent(model)) == (True, True)
    assert max(request.input_tokens for request in model.requests) <= 3_000


def apologising(*arguments, **options):
    from langchain.agents.middleware import ModelRetryMiddleware

    return LangChain(*arguments, middleware=[ModelRetryMiddleware(max_retries=0)], **options)


@pytest.mark.parametrize("kind", [*BOTH, apologising])
async def test_a_note_that_fails_leaves_its_result_and_the_run_goes_on(model, store, kind):
    agent = kind("chat", model.url, store, 8_000, ours={"fold_over": 200})
    model.steps += [reads("a"), reads("b"), "Done."]
    model.notes.append(Fail(400))
    with pytest.warns(timeslip.TimeslipWarning, match="was not folded: the request for its note failed"):
        assert await agent.say("Read them.") == "Done."
    assert (re.findall(r"SN-\w|Gist \d", sent(model)), len(model.asked)) == (["SN-a", "Gist 0"], 2)


class Verdict(pydantic.BaseModel):
    dull: bool


async def test_a_note_is_plain_text_and_counts_in_the_usage_of_a_typed_run(model, store):
    from pydantic_ai import ToolOutput

    agent = PydanticAI("chat", model.url, store, 8_000, ours={"fold_over": 200}, output_type=ToolOutput(Verdict))
    model.steps += [reads("a"), Say("", [("final_result", {"dull": True})])]
    result = await agent.agent.run("Read it.")
    assert (result.output, "Gist 0" in sent(model)) == (Verdict(dull=True), True)
    assert model.asked[0].body.get("tool_choice") != "required"
    assert result.usage.input_tokens == sum(request.input_tokens for request in model.requests)


async def test_a_note_is_not_streamed_to_the_user(model, store):
    agent = LangChain("chat", model.url, store, 8_000, ours={"fold_over": 200})
    model.steps += [reads("a"), "Done."]
    stream = agent.agent.astream({"messages": ["Read it."]}, agent.config, stream_mode="messages")
    said = "".join([chunk.text async for chunk, _ in stream if chunk.type != "tool"])
    assert (said, "Gist 0" in sent(model)) == ("Done.", True)


@pytest.mark.parametrize("kind", BOTH)
async def test_a_step_reads_no_earlier_fold_from_the_store(model, store, kind, monkeypatch):
    def read_again(*_):
        raise AssertionError("an earlier fold was read from the store")

    def open_round_only(head, number, round=Head.round):
        assert number == head.view.tail.round, "an earlier round was read from the store"
        return round(head, number)

    agent = kind("chat", model.url, store, 32_000, ours={"fold_over": 200})
    model.steps += [reads("a"), "Done.", reads("b"), reads("c", "d"), reads("e"), "Done."]
    await agent.say("Read one.")
    monkeypatch.setattr(Forest, "_stored_view", read_again)
    monkeypatch.setattr(Head, "round", open_round_only)
    await agent.say("Read more.")
    assert sent(model).count("Gist") == 5


@pytest.mark.parametrize("kind", [*BOTH, OpenAIAgents])
async def test_without_memory_tools_the_budget_holds_and_no_tool_of_ours_is_named(model, store, kind):
    agent = kind("chat", model.url, store, 3_000, ours={"memory_tools": False})
    model.steps += [*(reads(f"doc{n}") for n in range(6)), "Done."]
    assert await agent.say("Read them all.") == "Done."
    assert "Archived" in sent(model)
    assert not re.search("recall|update_table", flat([request.body for request in model.requests]))
    assert max(request.input_tokens for request in model.requests) <= 3_000


@pytest.mark.parametrize("size", [-1, "big", {"read": -1}])
def test_a_bad_size_is_refused_at_once(store, size):
    with pytest.raises(timeslip.InvalidInput, match="fold_over"):
        LangChain("chat", "unused", store, 3_000, ours={"fold_over": size})
