"""What a program can do with a run once it has ended."""

import copy
import dataclasses
import json
import pickle

import pytest
import standin
from samples import flat, prose
from standin import StandIn

from timeslip import Agent, Reply
from timeslip.testing import ScriptedModel, call

FORMATS = ["chat", "anthropic", "responses"]


def read(path: str):
    return f"{path} {prose(300)}"


def test_a_result_is_plain_data_that_keeps_its_cost(store):
    with StandIn(["Hello."]) as server:
        result = Agent(model="openai/gpt-4o-mini", base_url=server.url, store=store).run_sync("Hi.")
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert twin == result
        assert twin.cost == result.cost > 0
    assert json.loads(json.dumps(dataclasses.asdict(result)))["text"] == "Hello."


@pytest.mark.parametrize("format", FORMATS)
async def test_a_model_made_from_a_run_has_its_notes_too(store, format):
    options = {"tools": [read], "fold_over": 50, "parallel": 2, "store": store}
    script = [[call("read", path="a"), call("read", path="b")], "One note.", "Another note.", "Done."]
    recorded = ScriptedModel(script, format=format)
    old = await Agent(model=recorded, **options)("Go.")
    model = ScriptedModel.from_run(store.run(old.run_id))
    new = await Agent(model=model, **options).rerun(old.run_id)
    assert (new.differs_at, model.requests[-1]) == (None, recorded.requests[-1])

    model = ScriptedModel.from_run(store.run(old.run_id))
    first, one, another, _ = recorded.requests
    for request, reply in [(first, "read"), (another, "Another note."), (one, "One note.")]:
        assert reply in flat((await model.complete(request, max_tokens=9, on_text=len)).messages)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("note", [None, "The lease is void."])
@pytest.mark.parametrize("where", [{}, {"timeline": "t"}])
def test_an_agent_goes_back_to_before_its_first_run(store, format, note, where):
    model = ScriptedModel([call("read", path="lease"), "Mistaken.", "Afresh."], format=format)
    agent = Agent(model=model, tools=[read], store=store)
    first = agent.run_sync("First try.", **where)
    assert [made.name for made in agent.rewind(None, note=note, **where).effects] == ["read"]
    second = agent.run_sync("Second try.", **where)
    standin.check(format, model.requests[-1])
    sent = flat(model.requests[-1])
    assert ("First try." in sent, "The lease is void." in sent) == (False, bool(note))
    assert [branch.head for branch in store.branches(first.run_id)] == [first.run_id, second.run_id]


async def test_a_note_may_cover_the_whole_conversation_and_a_timeline_goes_back_to_its_start(store):
    agent = Agent(model=ScriptedModel(["Mistaken.", "Try the other door."]), store=store)
    await agent("Go.", timeline="t")
    timeline = store.timeline("t")
    timeline.rewind(None, note=await agent.reflect(None, timeline="t"))
    assert list(timeline.history()) == []
    assert "Try the other door." in flat(timeline.context())


@pytest.mark.parametrize("format", FORMATS)
def test_what_follows_a_step_has_its_results(store, format):
    model = ScriptedModel([[call("read", path="a"), call("read", path="b")], "Done.", "Again."], format=format)
    agent = Agent(model=model, tools=[read], store=store)
    step = store.run(agent.run_sync("Go.").run_id).steps[0]
    assert agent.rewind(step.entry_id).effects == []
    assert agent.run_sync().text == "Again."
    assert model.requests[-1] == model.requests[1]
    assert step.request == model.requests[0]


def test_a_model_made_from_a_run_that_was_cut_off_is_cut_off_too(store):
    half = Reply([{"role": "assistant", "content": "Half of"}], truncated=True)
    old = Agent(model=ScriptedModel([half]), store=store).run_sync("Go.")
    new = Agent(model=ScriptedModel.from_run(store.run(old.run_id)), store=store).run_sync("Go.", parent_id=None)
    assert (new.stop, new.text) == ("max_tokens", "Half of")
