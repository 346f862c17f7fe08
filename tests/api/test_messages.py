import pytest
import standin
from samples import assistant, calling, chatter, flat, prose, result, user

import timeslip


def test_awkward_text_and_unknown_fields_come_back_and_can_be_sent(tmp_path):
    message = {"role": "user", "content": "nul\0 lone\ud83d sk-live-0123456789", "extra": {"a": [None, 1.5, ""]}}
    with timeslip.open(tmp_path / "s.db") as store:
        head = store.start().append(message)
    with timeslip.open(tmp_path / "s.db") as store:
        assert list(store.at(head).history()) == [message]
        assert store.at(head).context() == [message | {"content": "nul\0 lone\ufffd sk-live-0123456789"}]


def test_changing_what_went_in_or_came_out_changes_nothing(store):
    t, message = store.start(), calling("a")
    t.append(user("Go"))
    t.append(message)
    t.update_table({"list": [1]})
    before = t.request()
    message["tool_calls"].clear()
    t.context()[1]["tool_calls"].clear()
    t.table["list"].clear()
    assert t.request() == before
    assert t.table == {"list": [1]}


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ("Hello", "dict"),
        ({"content": "x"}, "role"),
        ({"role": "robot", "content": "x"}, "role"),
        ({"role": "user"}, "content"),
        ({"role": "user", "content": [{"type": "text"}]}, r"content\[0\]\.text"),
        ({"role": "user", "content": "x", "at": {1, 2}}, "at is not JSON"),
        ({"role": "tool", "content": "x"}, "tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}, r"\[0\]\.function\.arguments"),
    ],
)
def test_a_malformed_message_is_refused_by_naming_the_field(store, message, named):
    t = store.start()
    with pytest.raises(timeslip.InvalidInput, match=named):
        t.append(message)
    assert list(t.history()) == []


def test_replies_that_would_be_refused_are_stored_as_they_came_and_sent_mended(store):
    t, cut_off = store.start(), calling("a")
    cut_off["tool_calls"][0]["function"]["arguments"] = '{"path": "unfini'
    messages = [user("1"), assistant(None), user("2"), assistant("x") | {"tool_calls": []}, user("3"), cut_off]
    for message in messages:
        t.append(message)
    t.append(result("a", "?"))
    standin.check("chat", t.request())
    assert list(t.history())[:-1] == messages


def test_media_costs_a_flat_allowance(store):
    def cost(size):
        t = store.start()
        t.append(user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}]))
        return t.tokens

    assert cost(100) == cost(2_000_000) < 2000


def test_the_table_survives_evictions_and_overwritten_rows_are_recallable(store):
    t = store.start(budget=1000)
    t.update_table({"owner": "Ida", "gone": 1})
    chatter(t, 1)
    t.update_table({"owner": "Mara", "gone": None})
    chatter(t, 40)
    assert t.table == {"owner": "Mara"}
    assert flat(t.context()).count("owner: Mara") == 1
    assert "Ida" not in flat(t.context())
    assert "owner was: Ida" in t.recall("Ida")[0].text


def test_the_table_is_capped(store):
    t = store.start(budget=1000)
    with pytest.raises(timeslip.InvalidInput, match="cap"):
        t.update_table({"essay": prose(600)})
    assert t.table == {}
