import json
from unittest.mock import Mock

import pytest

import timeslip
from timeslip.api.store import forest_of
from timeslip.documents import Library, wording
from timeslip.documents.ask import ask
from timeslip.documents.survey import Surveyor
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep.checking import check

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


@pytest.mark.parametrize("holder", ["question", "pages", "findings"])
async def test_text_that_is_redacted_during_a_survey_is_not_sent_or_stored_again(holder, store, tmp_path):
    secret = "swordfish-7Q2x-marlin"
    words = dict.fromkeys(["question", "pages", "findings"], "Dawn.") | {holder: secret}
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"The north gate opens at dawn. {words['pages']} {name}")
    found = [json.dumps([{"finding": words["findings"], "quote": "opens at dawn"}])]
    redacted_at = 2 if holder == "findings" else 1

    def reply(request):
        if len(model.requests) == redacted_at:
            assert store.redact(secret).entries
        return found.pop() if found else "[]"

    model = ScriptedModel(reply)
    survey = Surveyor(f"{QUESTION} {words['question']}", Library(tmp_path), 1, model=model, store=store)
    await survey.survey(Mock())
    later = json.dumps(model.requests[redacted_at:])
    assert secret not in later
    assert "[redacted]" in later
    assert not store.redact(secret, dry_run=True).entries
    assert check(forest_of(store)).problems == []


async def test_an_earlier_redaction_costs_a_survey_neither_its_findings_nor_its_place(library, store):
    store.start().append({"role": "user", "content": "The north gate"})
    assert store.redact("north gate").entries
    model = ScriptedModel(lambda _: json.dumps([{"finding": "At dawn.", "quote": "north gate opens at dawn"}]))
    for read_earlier in (0, 2):
        found = await Surveyor(QUESTION, library, 1, model=model, store=store).survey(Mock())
        assert (found.count, found.coverage.read_earlier) == (2, read_earlier)
    assert check(forest_of(store)).redacted == 0


async def test_text_that_is_redacted_while_a_small_model_reads_is_not_sent_or_stored_again(library, store):
    secret = "dawn opens north gate"  # of the files' own words, so that both still rank high enough to be read

    def reply(request):
        if len(model.requests) > 1:
            return "At dawn."
        assert store.redact(secret).entries
        return f"Say {secret}."

    model = ScriptedModel(reply, calls_tools=False)
    await ask(f"{QUESTION} {secret}", library, model, lambda _: None, store=store)
    [later] = map(json.dumps, model.requests[1:])
    assert "Say [redacted]." in later
    assert secret not in later
    assert not store.redact(secret, dry_run=True).entries
    assert check(forest_of(store)).problems == []


async def test_asks_tool_for_reading_is_described_as_the_librarys_and_counts_what_it_read(library, store):
    model = ScriptedModel([call("read_document", path="a.txt"), "At dawn.", "At dawn."])
    found = await ask(QUESTION, library, model, lambda _: None, store=store)
    described = {tool["function"]["name"]: tool["function"]["description"] for tool in model.requests[0]["tools"]}
    assert described["read_document"] == Library.read_document.__doc__
    assert found.tokens_read > 0
