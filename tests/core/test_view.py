"""A view after one more message."""

from samples import user

from timeslip.core.entries import Setup
from timeslip.core.tokens import estimate
from timeslip.core.view import empty_view
from timeslip.formats import accept


def pushed(messages, view=None):
    view = view or empty_view(Setup("chat", None), "setup", estimate)
    for message in messages:
        number = view.number + 1
        view = view.push(str(number), view.tail.admit(accept(message, "chat"), number), None)
    return view


def calling(ids):
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "tool_calls": calls}


def answer(id):
    return {"role": "tool", "tool_call_id": id, "content": "ok"}


def test_long_views_that_share_a_past_each_keep_their_own_items_in_order():
    shared = pushed([user("Hi"), calling("ab"), answer("b"), answer("a")] * 200)
    left, right = pushed([user("Left")] * 300, shared), pushed([calling("c"), answer("c")], shared)
    assert [item.number for item in right.latest_round] == [801, 802]
    for view in (left, right, shared, pushed([user("More")], left)):
        assert [item.number for item in view.items] == list(range(1, view.number + 1))
    assert left.items[800].message.text == "Left"


def test_results_with_one_id_answer_its_calls_in_turn_and_no_more():
    view = pushed([calling("aba"), answer("a"), answer("a"), answer("a")])
    assert [item.said.answers for item in view.items[1:]] == [((1, 0),), ((1, 2),)]
    assert view.tail.open == (((1, 1), "b"),)
