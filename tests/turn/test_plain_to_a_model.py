"""What we tell a model is true, in order, and in time."""

import json
import re

import pytest
from samples import assistant, calling, prose, result, user

from timeslip.turn import tools
from timeslip.turn.cycle import prepare
from timeslip.turn.specs import offer


def call(id, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


def test_stand_ins_and_notes_are_in_order_and_never_overlap(store):
    t = store.start(budget=3000)
    t.append(user("Go"))
    for n in range(30):
        t.append(calling(f"c{n}", path=f"{n}.txt"))
        t.append(result(f"c{n}", prose(150)))
        if n == 3:
            t.fold(after=5, note="Two were dull.")
    spans = re.findall(r"(Archived:|in place of) messages (\d+)-(\d+)", str(t.context()))
    assert [(kind, first) for kind, first, _ in spans] == [
        ("Archived:", "2"),
        ("in place of", "6"),
        ("Archived:", "10"),
    ]
    assert spans[0][2] == "5"


@pytest.mark.parametrize(
    ("name", "acts"),
    [
        ("read_batch", False),
        ("mcp__db__listRows", False),
        ("WebFetch", False),
        ("get_or_create", True),
        ("ready", True),
    ],
)
def test_effects_remain_only_from_a_tool_that_may_have_some(store, name, acts):
    t = store.start()
    t.append(user("Go"))
    t.append(call("a", name))
    t.append(result("a", prose(200)))
    t.fold(after=1, note="Dull.")
    assert ("effects remain" in str(t.context())) == acts


def use(t, name, **arguments):
    id = f"c{len(list(t.history()))}"
    t.append(call(id, name, **arguments))
    text = tools.answer(t._head, t._head.view.shown[-1].message.calls[0]).text
    t.append(result(id, text))
    return text


def start(store, **options):
    t = store.start(**options)
    t._head.configure(offer(t._head.view.setup))
    return t


def test_a_write_shows_the_whole_table(store):
    t = start(store)
    t.append(user("Go"))
    assert use(t, "update_table", rows={"a": 1, "b": 2}) == "Table updated."
    assert use(t, "update_table", rows={"b": 3}).endswith("now:\na: 1\nb: 3")
    t.update_table({"a": 4})
    assert r"now:\na: 4\nb: 3" in str(t.context())


def test_recall_does_not_find_its_own_question(store):
    t = start(store)
    t.append(user("Hello"))
    t.append(assistant("The yak is brown."))
    t.append(user("What of the zebra?"))
    assert use(t, "recall", query="okapi").startswith("0 passages")
    assert use(t, "recall", query="okapi").startswith("0 passages")
    assert "but the user's latest message" in use(t, "recall", query="zebra")
    assert "message 2, already above" in use(t, "recall", query="yak")


@pytest.mark.parametrize(("budget", "told"), [(6000, True), (100_000, False)])
def test_a_model_hears_of_a_tight_budget_early_and_in_a_result(store, budget, told):
    t = start(store, budget=budget)
    t.append(user("Go"))
    earlier = []
    while t._head.view.tokens < 3000:
        id = f"c{len(earlier)}"
        t.append(calling(id, path=id))
        t.append(result(id, prose(600)))
        prepare(t._head)
        assert t.context()[: len(earlier)] == earlier
        earlier = t.context()
    assert (f"this is message {len(earlier)};" in earlier[-1]["content"]) == told
    assert earlier[-1]["role"] == "tool"
