import pytest
import standin
from samples import assistant, calling, chatter, flat, prose, result, user

import timeslip

OUR_LINE = user("[timeslip: nothing new from the user.]")


def read(t, id, text):
    return t.append(calling(id, path=id)), t.append(result(id, f"{text} {prose(200)}"))


def test_a_note_takes_the_place_of_a_tangent_which_stays_recallable(store):
    t = store.start()
    hello = t.append(user("Hello"))
    tangent = t.append(assistant(f"zebras {prose(100)}"))
    t.fold(after=hello, note="What mattered")
    assert t.context() == [user("Hello"), assistant("[Note in place of message 2]\nWhat mattered"), OUR_LINE]
    [hit] = t.recall("zebras")
    assert (hit.entry_id, hit.in_view) == (tangent, False)
    assert t.recall("mattered")[0].in_view
    assert "zebras" in t.read(2).text
    assert len(list(t.history())) == 2


def test_the_note_becomes_the_result_of_the_call_that_fetched_the_text(store):
    t = store.start()
    t.append(user("Go"))
    call, _ = read(t, "a", "first")
    t.append(calling("b", name="delete"))
    t.append(result("b", "gone"))
    t.fold(after=call, note="Nothing useful")
    note = "[Note in place of messages 3-5; effects remain from delete]\nNothing useful"
    assert t.context() == [user("Go"), calling("a", path="a"), result("a", note)]


def test_folding_the_first_two_rounds_of_four_carries_the_others_intact(store):
    t = store.start()
    start = t.append(user("Go"))
    rounds = [read(t, id, id) for id in "abcd"]
    later = t.context()[5:]
    t.fold(after=start, through=rounds[1][0], note="Two dull files")
    assert "Two dull files" in t.context()[1]["content"]
    assert t.context()[3:] == later


def test_a_later_fold_does_not_bring_back_what_an_earlier_one_replaced(store):
    t = store.start()
    t.append(user("Go"))
    first, second = read(t, "a", "alpha"), read(t, "b", "beta")
    t.fold(after=first[0], through=first[1], note="one")
    t.fold(after=second[0], note="two")
    assert [message["content"][-3:] for message in t.context() if message["role"] == "tool"] == ["one", "two"]


def test_a_fold_undoes_the_evictions_in_its_span(store):
    t = store.start(budget=2000)
    chatter(t, 3)
    before, head = t.context(), t.head
    chatter(t, 60)
    t.fold(after=head, note="A long tangent")
    assert t.context()[:-1] == before


def test_a_fold_carries_pins_and_the_rows_that_changed(store):
    t = store.start()
    t.update_table({"owner": "Ida", "old": 1, "same": 2})
    start = t.append(user("Go"))
    t.append(assistant(prose(100)))
    t.append(user("Never push."), pin=True)
    t.append(assistant(prose(100)))
    t.update_table({"owner": "Mara", "old": None})
    t.fold(after=start, note="Done")
    assert user("Never push.") in t.context()
    assert t.context()[-3]["content"].endswith("Done")
    assert (
        t.context()[-2]["content"]
        == "[Table update]\nowner: Mara\nold: (deleted)\nThe whole table now:\nowner: Mara\nsame: 2"
    )
    assert t.table == {"owner": "Mara", "same": 2}


def test_notes_are_the_last_to_be_evicted(store):
    t = store.start(budget=2000)
    t.append(user("Go"))
    t.fold(after=read(t, "a", "alpha")[0], note="The code is 4711")
    chatter(t, 100)
    assert "The code is 4711" in flat(t.context())


@pytest.mark.parametrize("note", ["", "  \n", prose(100), prose(97)])
def test_a_note_that_is_empty_or_frees_almost_nothing_commits_nothing(store, note):
    t = store.start()
    start = t.append(user("Go"))
    head = t.append(assistant(prose(100)))
    with pytest.raises(timeslip.InvalidInput, match="the note"):
        t.fold(after=start, note=note)
    assert t.head == head


def test_a_fold_cannot_start_from_another_branch(store):
    t = store.start()
    start = t.append(user("Go"))
    elsewhere = store.at(start).append(assistant("Elsewhere"))
    chatter(t, 2)
    with pytest.raises(timeslip.NotFound, match="not on this timeline"):
        t.fold(after=elsewhere, note="x")


def test_a_result_that_arrives_after_its_sibling_was_folded_still_joins_the_round(store):
    t = store.start()
    t.append(user("Go"))
    call = t.append(calling("a", "b"))
    t.append(result("a", prose(200)))
    t.fold(after=call, note="Dull")
    t.append(result("b", "late"))
    standin.check("chat", t.request())
    assert t.context()[-1] == result("b", "late")


def test_a_fold_carries_a_round_that_still_awaits_its_results(store):
    t = store.start()
    start = t.append(user("Go"))
    t.append(assistant(prose(200)))
    t.append(calling("a"))
    t.fold(after=start, note="Dull")
    t.append(result("a", "late"))
    assert t.context()[-2:] == [calling("a"), result("a", "late")]
