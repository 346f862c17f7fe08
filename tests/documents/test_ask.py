import json
from unittest.mock import Mock

import pytest

import timeslip
from timeslip.documents import Library, wording
from timeslip.documents.ask import ask
from timeslip.documents.survey import Surveyor
from timeslip.testing import ScriptedModel, call

QUESTION = "When does the north gate open?"


@pytest.fixture
def library(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("The north gate opens at dawn. " * 9)
    return Library(tmp_path)


@pytest.fixture
def store():
    with timeslip.open(":memory:") as store:
        yield store


async def test_a_small_models_note_is_held_to_the_form_of_its_answer(library, store):
    model = ScriptedModel(["At dawn.", "At dawn."], name="local/small", calls_tools=False)
    await ask(QUESTION, library, model, lambda _: None, store=store)
    assert [(sent["grammar"], sent["stop"]) for sent in model.requests] == [(wording.NO_IMITATION, ["\n"])] * 2


async def test_a_local_model_is_held_to_a_list_of_findings_on_each_page_and_not_in_its_answer(library, store):
    findings = json.dumps([{"finding": "At dawn.", "quote": "opens at dawn"}])
    model = ScriptedModel([findings, findings, "At dawn."], name="local/small")
    await Surveyor(QUESTION, library, 1, model=model, store=store).survey(Mock())
    assert [sent.get("grammar") for sent in model.requests] == [wording.FINDINGS_GRAMMAR] * 2 + [None]


async def test_a_question_that_is_redacted_during_a_survey_is_not_sent_again(library, store):
    secret = "swordfish-7Q2x-marlin"

    def reply(request):
        store.redact(secret)
        return "[]"

    model = ScriptedModel(reply)
    await Surveyor(f"Which gate takes the password {secret}?", library, 1, model=model, store=store).survey(Mock())
    first, second = map(json.dumps, model.requests)
    assert secret in first
    assert secret not in second
    assert "takes the password [redacted]?" in second


async def test_asks_tool_for_reading_is_described_as_the_librarys_and_counts_what_it_read(library, store):
    model = ScriptedModel([call("read_document", path="a.txt"), "At dawn.", "At dawn."])
    found = await ask(QUESTION, library, model, lambda _: None, store=store)
    described = {tool["function"]["name"]: tool["function"]["description"] for tool in model.requests[0]["tools"]}
    assert described["read_document"] == Library.read_document.__doc__
    assert found.tokens_read > 0
