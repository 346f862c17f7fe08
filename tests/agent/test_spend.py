"""What a run and a conversation cost, and reading them back by name."""

import pytest
from samples import user

import timeslip
from timeslip import Agent, Reply, Usage
from timeslip.api.store import forest_of
from timeslip.testing import ScriptedModel, call

USAGE = Usage(1_000, 100, cached_tokens=400, cache_write_tokens=200)
COST = (400 * 3 + 400 * 0.3 + 200 * 3.75 + 100 * 15) / 1e6


class Billing(ScriptedModel):
    async def complete(self, request, **options):
        return Reply((await super().complete(request, **options)).messages, USAGE)


def look():
    return "Nothing."


def agent(store, script, name="claude-sonnet-4-5", **options):
    return Agent(model=Billing(script, name=name), tools=[look], store=store, **options)


def test_a_result_a_failure_and_their_conversation_give_their_usage_and_cost(store):
    helper = agent(store, [call("look"), "Done.", call("look"), timeslip.ModelError("Down.")])
    result = helper.run_sync("Go.", timeline="t")
    assert (result.usage, result.cost) == (USAGE + USAGE, pytest.approx(2 * COST))
    with pytest.raises(timeslip.ModelError) as caught:
        helper.run_sync("Again.", timeline="t")
    assert (caught.value.usage, caught.value.cost) == (USAGE, pytest.approx(COST))
    spend = store.find("t").spend()
    assert (spend.requests, spend.usage, spend.cost) == (3, USAGE + USAGE + USAGE, pytest.approx(3 * COST))


def test_an_unknown_model_has_usage_and_no_cost(store):
    result = agent(store, ["Done."], name="nobody/nothing").run_sync("Go.", timeline="t")
    assert (result.usage, result.cost, store.find("t").spend().cost) == (USAGE, None, None)


def test_a_run_stops_before_the_request_that_would_pass_its_cap_and_can_be_carried_on(store):
    helper = agent(store, [*[call("look")] * 3, "Done."], max_run_tokens=3_000)
    result = helper.run_sync("Go.")
    assert (result.stop, result.usage) == ("max_run_tokens", USAGE + USAGE)
    assert helper.run_sync().text == "Done."


@pytest.mark.contract
def test_reading_by_name_writes_nothing_and_tells_how_the_last_run_ended(store):
    assert store.find("t") is None
    assert forest_of(store).tree.conversations() == []
    helper = agent(store, ["Hello.", timeslip.ModelError("Down."), call("look")], approve=["look"])
    first = helper.run_sync("Hi.", timeline="t")
    assert store.find("t").last_run == timeslip.RecordedRun(first.run_id, "answer", None, [])
    assert store.find(first.run_id) is None
    with pytest.raises(timeslip.ModelError):
        helper.run_sync("Go.", timeline="t")
    assert (store.find("t").last_run.stop, store.find("t").last_run.error) == ("error", "Down.")
    paused = helper.run_sync(timeline="t")
    store.find("t").append(user("On a branch."))
    assert store.find("t").last_run == timeslip.RecordedRun(paused.run_id, "paused", None, paused.pending)
    store.timeline("u").append(user("Unanswered."))
    assert store.find("u").last_run.stop == "unfinished"
