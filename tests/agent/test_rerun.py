"""Running a recorded run again, without its tools."""

import json

import pytest
from samples import cli, flat, prose

import timeslip
from timeslip import Agent
from timeslip.api.store import forest_of
from timeslip.core.message import Call
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep.checking import check
from timeslip.viewer.comparing import compare

SCRIPT = [call("poll"), call("poll"), call("refund", order=7, amount=5), "Refunded."]


class Shop:
    def __init__(self, store):
        self.store, self.done = store, []

    def poll(self):
        self.done.append("poll")
        return f"state {len(self.done)}"

    async def refund(self, order: int, amount: int):
        self.done.append(f"refund {order}")
        return f"refunded {order}"

    def agent(self, *script, format="chat", **options):
        options = {"tools": [self.poll, self.refund]} | options
        return Agent(model=ScriptedModel(script, format=format), store=self.store, **options)


@pytest.fixture
def shop(store):
    return Shop(store)


@pytest.fixture
def old(shop):
    result = shop.agent(*SCRIPT).run_sync("Refund me.", timeline="t")
    shop.done.clear()
    return result.run_id


@pytest.mark.contract
@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
async def test_no_tool_runs_twice_and_the_original_is_untouched(shop, old, store, format):
    reordered = Call("x", "refund", '{"amount": 5,  "order": 7}')
    agent = shop.agent(*SCRIPT[:2], reordered, "Refunded.", format=format, system_prompt="Be new.", approve=["refund"])
    result = await agent.rerun(old)
    assert (result.stop, result.differs_at, shop.done) == ("answer", None, [])
    results = [step.results[0].splitlines()[-1] for step in store.run(result.run_id).steps[:3]]
    assert results == ["state 1", "state 2", "refunded 7"]
    assert "Be new." in flat(agent.model.requests[0])
    assert store.find("t").head == old
    assert check(forest_of(store)).problems == []


async def test_a_step_is_taken_again_on_what_came_before_it(shop, old):
    agent = shop.agent(call("poll"), "No refund.")
    result = await agent.rerun(old, step=2)
    assert ("state 1" in flat(agent.model.requests[0]), "state 2" in flat(agent.model.requests[0])) == (True, False)
    assert "state 2" in flat(agent.model.requests[1])
    assert (result.differs_at, shop.done) == (3, [])


async def test_a_step_that_calls_only_our_own_tools_is_no_difference(shop, old, store):
    detour = call("update_table", rows={"a": 1})
    same = await shop.agent(detour, *SCRIPT).rerun(old)
    other = await shop.agent(detour, *SCRIPT[:3], "Sorry.").rerun(old)
    assert (same.differs_at, other.differs_at) == (None, 5)
    forest = forest_of(store)
    compared = compare(forest, forest.find(old), forest.find(other.run_id), with_patch=False)
    assert (compared["a"]["differs_at"], compared["b"]["differs_at"]) == (8, 10)


async def test_a_new_call_pauses_and_the_record_still_answers_after_it(shop, old):
    paused = await shop.agent([call("poll"), call("refund", order=8, amount=5)]).rerun(old)
    assert (paused.stop, paused.differs_at, len(paused.pending), shop.done) == ("paused", 1, 1, [])
    agent = shop.agent(SCRIPT[2], SCRIPT[2], "Sorry.", SCRIPT[2], "Done.")
    again = await agent(parent_id=paused.run_id, decisions={paused.pending[0].id: True})
    assert (again.stop, again.differs_at, shop.done) == ("paused", 1, ["refund 8"])  # the record has only one
    ended = await agent(parent_id=again.run_id, decisions={again.pending[0].id: "No."})
    await agent("Now do it.", parent_id=ended.run_id)
    assert shop.done == ["refund 8", "refund 7"]


async def test_a_run_that_was_approved_is_taken_again_from_its_prompt(shop):
    agent = shop.agent(*SCRIPT[2:], *SCRIPT[2:], approve=["refund"])
    paused = await agent("Refund me.")
    done = await agent(parent_id=paused.run_id, decisions={paused.pending[0].id: True})
    assert ((await agent.rerun(done.run_id)).differs_at, shop.done) == (None, ["refund 7"])


async def test_our_own_tools_run_on_the_new_branch_and_change_no_file(store, tmp_path):
    (work := tmp_path / "work").mkdir()

    def write():
        (work / "a").write_text("new")
        return prose(200)

    options = {"tools": [write], "store": store, "workspace": work, "fold_restores_files": True}
    old = await Agent(model=ScriptedModel([call("write"), "Done."]), **options)("Go.")
    script = [call("write"), call("fold", note="No.", restore_files=True), call("update_table", rows={"a": 1}), "Done."]
    new = await Agent(model=ScriptedModel(script), **options).rerun(old.run_id)
    assert (store.at(new.run_id).table, store.at(old.run_id).table) == ({"a": 1}, {})
    assert prose(200) not in flat(store.at(new.run_id).request())
    assert (work / "a").read_text() == "new"


async def test_an_agent_with_no_tools_offers_the_recorded_ones(shop, old, store):
    agent = shop.agent(*(step.reply for step in store.run(old).steps), tools=[])
    assert (await agent.rerun(old)).differs_at is None
    assert agent.model.requests[0] == store.run(old).steps[0].request


async def test_a_step_that_there_never_was_is_refused(shop, old):
    with pytest.raises(timeslip.InvalidInput, match="that run has 4"):
        await shop.agent().rerun(old, step=5)


async def test_a_run_that_failed_before_any_reply_can_be_run_again(shop):
    with pytest.raises(timeslip.ModelError) as caught:
        await shop.agent()("Hello?")
    assert (await shop.agent("Hello.").rerun(caught.value.run_id)).text == "Hello."


def test_a_runs_steps_have_what_was_sent_and_what_came_back(shop, store):
    agent = shop.agent("Hello.", *SCRIPT)
    agent.run_sync("Hi.")
    steps = store.run(agent.run_sync("Refund me.").run_id).steps
    assert [step.request for step in steps] == agent.model.requests[1:]
    assert (steps[2].number, steps[2].calls[0].name, steps[2].results) == (3, "refund", ["refunded 7"])
    assert (steps[3].text, steps[3].calls) == ("Refunded.", [])
    [conversation] = store.conversations()
    assert (conversation.title, store.run(conversation.head).steps) == ("Hi.", steps)


@pytest.mark.parametrize(("system", "sent"), [("Be new.", ["Be new."]), (None, ["Be old."])])
async def test_a_new_system_prompt_replaces_a_logs(shop, store, location, tmp_path, system, sent):
    log = [
        {"role": role, "content": text} for role, text in [("system", "Be old."), ("user", "Hi."), ("assistant", "Ho.")]
    ]
    (tmp_path / "log.json").write_text(json.dumps(log))
    cli("import", tmp_path / "log.json", "--store", location)
    head = store.conversations()[0].head
    agent = shop.agent("Ho.", "Ho.", system_prompt=system)
    await agent.rerun(head)
    await agent("And?", parent_id=head)
    for request in agent.model.requests:
        assert [message["content"] for message in request["messages"] if message["role"] == "system"] == sent


async def test_deleting_the_rerun_of_a_failed_run_keeps_that_run(shop, store):
    with pytest.raises(timeslip.ModelError) as caught:
        await shop.agent()("Hello?")
    store.delete_branch((await shop.agent("Hello.").rerun(caught.value.run_id)).run_id)
    assert store.run(caught.value.run_id).stop == "error"


async def test_a_rerun_does_not_go_on_without_its_record(shop, old, store):
    paused = await shop.agent(call("refund", order=8, amount=5)).rerun(old)
    store.delete_branch(old)
    with pytest.raises(timeslip.NotFound, match="has been deleted"):
        await shop.agent()(parent_id=paused.run_id, decisions={paused.pending[0].id: True})
    assert ((await shop.agent("Hi.")("Hello.", parent_id=paused.run_id)).text, shop.done) == ("Hi.", [])
