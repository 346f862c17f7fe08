"""The views that a store remembers."""

import json
import threading
from contextlib import contextmanager
from unittest import mock

import pytest

from timeslip import Agent
from timeslip.api.store import forest_of
from timeslip.core import saved
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.head import Head

SECRET = "tok-very-secret-123456"


def user(content):
    return {"role": "user", "content": content}


def test_a_redaction_just_after_a_commit_reaches_the_view_that_was_committed(store):
    forest, timeline = forest_of(store), store.start()
    timeline.append(user(f"The key is {SECRET}."))
    remember = forest.remember

    def redact_first(*points):
        forest.remember = remember
        store.redact(SECRET)
        remember(*points)

    forest.remember = redact_first
    timeline.append({"role": "assistant", "content": "Noted."})
    assert "Noted." in json.dumps(timeline.request())
    assert SECRET not in json.dumps([timeline.request(), store.at(timeline.head).request()])


def test_neither_a_fold_nor_an_idle_timeline_loads_a_view_however_much_another_writes(store):
    idle, busy = store.start(), store.start()
    idle.append(user("Wait."))
    with mock.patch.object(saved, "load", side_effect=AssertionError):
        for _ in range(150):
            busy.append(user("More."))
        reading = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        asked = busy.append({"role": "assistant", "tool_calls": [reading]})
        busy.append({"role": "tool", "tool_call_id": "1", "content": "Some words. " * 100})
        busy.fold(after=asked, note="Nothing.")
        assert store.at(idle.head).context() == [user("Wait.")]


@pytest.mark.parametrize("name", [["a.pdf"], {"name": "a.pdf"}])
def test_a_file_with_an_odd_name_is_stored(store, name):
    message = user([{"type": "file", "file": {"filename": name, "file_data": "data:application/pdf;base64,AA"}}])
    timeline = store.start()
    timeline.append(message)
    assert timeline.context() == [message]


def read(words: int) -> str:
    """Read."""
    return "Some words here. " * words


@pytest.mark.parametrize("calls", [[call("read", words=3_000)], [call("read", words=200), call("read", words=201)]])
def test_a_redaction_reaches_the_pages_and_notes_of_a_fold_that_is_under_way(store, calls):
    def reply(request):
        if len(model.requests) == 3:
            store.redact(SECRET)
        return {1: calls, 2: f"A note on {SECRET}."}.get(len(model.requests)) or "A note."

    model = ScriptedModel(reply)
    agent = Agent(model=model, tools=[read], store=store, fold_over=200, budget=4_000, parallel=1)
    agent.run_sync(f"The key is {SECRET}.")
    assert SECRET in json.dumps(model.requests[2])
    assert SECRET not in json.dumps(model.requests[3:])
    assert json.dumps(model.requests[-1]).count("[Note in place") == len(calls)


@pytest.mark.parametrize(("fold_over", "note"), [(200, "A note."), (None, call("fold", note="A note."))])
def test_a_fold_brings_back_no_text_that_was_redacted_as_it_began(store, fold_over, note):
    redaction, fold = threading.Thread(target=store.redact, args=[SECRET]), Head.fold

    def redact_first(*arguments, **options):
        redaction.start()
        redaction.join(0.3)  # unless the fold holds the lock
        return fold(*arguments, **options)

    model = ScriptedModel([call("read", words=200), note, "Done."])
    with mock.patch.object(Head, "fold", redact_first):
        Agent(model=model, tools=[read], store=store, fold_over=fold_over).run_sync(SECRET, timeline="work")
    redaction.join()
    sent = json.dumps(store.timeline("work").request())
    assert ("A note." in sent, SECRET in sent) == (True, False)


def test_a_redaction_just_after_a_start_reaches_its_system_text(store):
    database = forest_of(store).database

    @contextmanager
    def redact_after(**options):
        del database.transaction
        with database.transaction(**options):
            yield
        store.redact(SECRET)

    database.transaction = redact_after
    timeline = store.start(system_prompt=f"The key is {SECRET}.")
    timeline.append(user("Go."))
    assert SECRET not in json.dumps(timeline.request())
