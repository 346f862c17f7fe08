"""The views that a store remembers."""

import json
from unittest import mock

import pytest

from timeslip.api.store import forest_of
from timeslip.core import saved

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
        call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        asked = busy.append({"role": "assistant", "tool_calls": [call]})
        busy.append({"role": "tool", "tool_call_id": "1", "content": "Some words. " * 100})
        busy.fold(after=asked, note="Nothing.")
        assert store.at(idle.head).context() == [user("Wait.")]


@pytest.mark.parametrize("name", [["a.pdf"], {"name": "a.pdf"}])
def test_a_file_with_an_odd_name_is_stored(store, name):
    message = user([{"type": "file", "file": {"filename": name, "file_data": "data:application/pdf;base64,AA"}}])
    timeline = store.start()
    timeline.append(message)
    assert timeline.context() == [message]
