import pytest
import standin
from samples import assistant, calling, chatter, flat, prose, result, user

import timeslip


def test_a_branch_remembers_nothing_that_came_after_its_parent(store):
    t = store.start()
    t.append(user("Hello"))
    parent = t.append(assistant("Hi"))
    t.append(user("My name is David"), pin=True)
    t.update_table({"name": "David"})
    old = t.head
    t.rewind(parent)
    t.append(user("What's my name?"))
    assert "David" not in flat([t.request(), t.table, list(t.history())])
    assert t.recall("David") == []
    assert store.at(old).table == {"name": "David"}


def test_rewinding_to_before_a_fold_gives_the_earlier_context_exactly(store):
    t = store.start(budget=1500)
    chatter(t, 30)
    store.at(t.head).append(user("A branch"))
    start = t.head
    chatter(t, 2)
    before, head = t.request(), t.head
    t.fold(after=start, note="Chatter")
    t.rewind(head)
    assert t.request() == before


def test_only_the_note_comes_along_and_the_calls_left_behind_are_listed(store):
    t = store.start()
    t.append(user("Hello"))
    parent = t.append(assistant("Hi"))
    t.append(user("Tidy up"))
    t.append(calling("a", name="delete", path="x"))
    t.append(result("a", "deleted"))
    rewound = t.rewind(parent, note="Don't try X")
    assert [(call.name, call.arguments) for call in rewound.effects] == [("delete", '{"path": "x"}')]
    assert t.context()[2:] == [assistant("[Note from an abandoned branch]\nDon't try X")]
    assert list(t.history()) == [user("Hello"), assistant("Hi")]


def test_inserted_text_never_follows_a_prompt_that_awaits_its_answer(store):
    t = store.start()
    hello = t.append(user("Hello"))
    t.append(assistant(prose(50)))
    t.rewind(hello, note="Be brief")
    t.update_table({"owner": "Mara"})
    assert t.context()[-1] == user("Hello")
    assert "Mara" in flat(t.context())
    standin.check("chat", t.request(), gemini=True)


def test_an_open_round_can_be_branched_from(store):
    t = store.start()
    t.append(user("Go"))
    t.append(calling("a", "b"))
    branch = store.at(t.append(result("b", "done")))
    branch.append(user("Never mind"))
    assert branch.context()[2:4] == [result("a", "[interrupted, outcome unknown]"), result("b", "done")]


def test_a_result_that_arrives_after_a_rewind_never_joins_the_new_branch(store):
    t = store.start()
    start = t.append(user("Go"))
    t.append(calling("a"))
    assert [call.id for call in t.rewind(start).effects] == ["a"]
    with pytest.raises(timeslip.InvalidInput, match="answers no open call"):
        t.append(result("a", "late"))
    assert t.context() == [user("Go")]


def test_a_rewind_stays_in_its_conversation(store):
    with pytest.raises(timeslip.NotFound, match="another conversation"):
        store.start().rewind(store.start().head)


@pytest.mark.parametrize("id", ["nope", "0" * 16, "", None])
def test_an_unknown_id_raises(store, id):
    with pytest.raises(timeslip.NotFound):
        store.at(id)


def test_a_named_timeline_keeps_its_setup_and_its_rewinds(store):
    t = store.timeline("support-42", budget=900, system_prompt="Be kind.")
    first = t.append(user("Hello"))
    t.append(assistant("Hi"))
    t.rewind(first)
    again = store.timeline("support-42")
    assert again.request() == {"messages": [{"role": "system", "content": "Be kind."}, user("Hello")]}
