"""Answers of a given type."""

import pydantic
import pytest
from samples import flat, prose
from speech import user_words
from standin import Fail, Say, StandIn

import timeslip
from timeslip import Agent
from timeslip.testing import ScriptedModel

GOOD = '{"order": 7, "reason": "late"}'


class Refund(pydantic.BaseModel):
    order: int
    reason: str


@pytest.mark.parametrize(
    ("model", "field"),
    [("openai/m", "response_format"), ("openai-responses/m", "text"), ("anthropic/m", "output_config")],
)
def test_the_provider_is_asked_for_the_type_and_a_wrong_answer_is_sent_back(store, model, field):
    def read():
        return prose(300)

    steps = [Say("", [("read", {})]), "A note.", '{"order": "zq7", "reason": "late"}', GOOD]
    with StandIn(steps) as server:
        options = {"base_url": server.url, "tools": [read], "fold_over": 50, "store": store}
        result = Agent(model=model, output_type=Refund, **options).run_sync("Go.")
    assert (result.value, result.stop, server.violations) == (Refund(order=7, reason="late"), "answer", [])
    assert ["json_schema" in flat(request.body.get(field)) for request in server.requests] == [True, False, True, True]
    assert "order: Input should be a valid integer" in flat(server.requests[-1].body)
    assert "zq7" not in user_words(server.requests[-1].body)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [(list[int], "[1, 2]", [1, 2]), (bool, "false", False), (dict[str, int], '```json\n{"a": 1}\n```', {"a": 1})],
)
def test_any_type_that_pydantic_checks_will_do(store, kind, text, value):
    assert Agent(model=ScriptedModel([text]), output_type=kind, store=store).run_sync("Go.").value == value


def test_after_three_wrong_answers_the_run_fails_and_can_be_carried_on(store):
    agent = Agent(model=ScriptedModel(["No.", "No.", "{}", GOOD]), output_type=Refund, store=store)
    with pytest.raises(timeslip.ModelError, match="3 tries: order: Field required") as caught:
        agent.run_sync("Go.")
    assert agent.run_sync(parent_id=caught.value.run_id).value.order == 7


def test_a_run_that_stops_short_has_no_value(store):
    cut_off = timeslip.Reply([{"role": "assistant", "content": '{"order": 7'}], truncated=True)
    result = Agent(model=ScriptedModel([cut_off]), output_type=Refund, store=store).run_sync("Go.")
    assert (result.stop, result.value) == ("max_tokens", None)


def test_a_type_that_pydantic_cannot_check_is_refused():
    with pytest.raises(timeslip.InvalidInput, match="output_type"):
        Agent(model=ScriptedModel([]), output_type=ScriptedModel)


@pytest.mark.parametrize("model", ["google/m", "openai-responses/m", "anthropic/m"])
def test_a_provider_that_refuses_the_schema_is_asked_by_the_system_text_alone(store, model):
    with StandIn([Fail(400, "Not with this model."), "{}", GOOD]) as server:
        result = Agent(model=model, base_url=server.url, api_key="k", output_type=Refund, store=store).run_sync("Go.")
    assert result.value == Refund(order=7, reason="late")
    assert ["json_schema" in flat(request.body) for request in server.requests] == [True, False, False]
    assert "valid by this schema" in flat(server.requests[-1].body)


@pytest.mark.parametrize(("status", "requests"), [(400, 2), (401, 1)])
def test_a_refusal_that_is_not_of_the_schema_is_raised(store, status, requests):
    with StandIn(lambda _: Fail(status, "No such model.")) as server:
        agent = Agent(model="openai/m", base_url=server.url, output_type=Refund, store=store)
        with pytest.raises(timeslip.ModelError, match="No such model"):
            agent.run_sync("Go.")
    assert len(server.requests) == requests
