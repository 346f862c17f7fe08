import pytest
import standin
from samples import assistant, calling, chatter, flat, prose, result, user

import timeslip


def test_a_budget_may_be_spelt_as_people_write_it(store):
    for spelling in (2000, "2k", "2K", "2,000", "2_000", "0.002m"):
        t = store.start(budget=spelling)
        t.append(user(prose(5000)))
        assert 1000 < t.tokens <= 2000


@pytest.mark.parametrize("budget", [0, -5, "lots", "", 1.5, True, "1e9"])
def test_a_budget_that_is_no_number_of_tokens_is_refused(store, budget):
    with pytest.raises(timeslip.InvalidInput, match="budget"):
        store.start(budget=budget)


def test_without_a_budget_everything_stays(store):
    t = store.start(budget=None)
    chatter(t, 40, words=2000)
    assert t.context() == list(t.history())


def test_evictions_are_rare_and_large(store):
    t = store.start(budget=4000, system_prompt="Be brief.")
    drops = []
    for turn in range(200):
        for message in (user(f"Question {turn}"), assistant(prose(60, turn))):
            before = t.tokens
            t.append(message)
            drops += [t.tokens] if t.tokens < before else []
    assert 5 <= len(drops) <= 12
    assert all(1600 <= tokens <= 4000 * 2 // 3 for tokens in drops)  # the thread's share, and a quarter for the newest


def test_eviction_works_inside_one_long_turn_and_lists_what_was_read(store):
    t = store.start(budget=3000)
    t.append(user("Read everything"))
    for step in range(200):
        t.append(calling("same-id", path=f"file{step}"))
        t.append(result("same-id", prose(200, step)))
        standin.check("chat", t.request())
    context = t.context()
    assert context[0] == user("Read everything")
    last_archived = int(context[3]["tool_calls"][0]["function"]["arguments"][14:-2]) - 1
    assert f"file{last_archived}" in context[1]["content"]


def test_a_pinned_rule_is_in_every_request_word_for_word(store):
    t = store.start(budget=1000)
    chatter(t, 2)
    t.append(user("Never push to main."), pin=True)
    for _ in range(100):
        chatter(t, 1)
        assert user("Never push to main.") in t.context()


def test_pinning_brings_a_message_back_with_its_round(store):
    t = store.start(budget=1000)
    t.append(user("Go"))
    t.append(calling("a"))
    id = t.append(result("a", "the key is under the mat"))
    chatter(t, 30)
    assert "under the mat" not in flat(t.context())
    t.pin(id)
    chatter(t, 30)
    assert result("a", "the key is under the mat") in t.context()
    standin.check("chat", t.request(), complete=False)


def test_system_messages_that_open_a_conversation_stay(store):
    t = store.start(budget=800)
    t.append({"role": "system", "content": "You are terse."})
    chatter(t, 40)
    assert t.context()[0] == {"role": "system", "content": "You are terse."}


def test_a_pin_that_cannot_fit_is_one_itemised_error_and_stores_nothing(store):
    t = store.start(budget=1000, system_prompt="Be brief.")
    head = t.head
    with pytest.raises(timeslip.BudgetTooSmall, match=r"1,000 tokens.*system text.*pinned messages") as caught:
        t.append(user(prose(2000)), pin=True)
    assert caught.value.items["pinned messages"] > 1000
    assert t.head == head
    chatter(t, 20)


def test_a_setup_that_cannot_fit_is_refused(store):
    with pytest.raises(timeslip.BudgetTooSmall, match="system text"):
        store.start(budget=300, system_prompt=prose(400))


def test_lowering_the_budget_evicts_and_leaves_the_past_alone(store):
    t = store.start(budget=8000)
    chatter(t, 30)
    head, request = t.head, t.request()
    t.configure(budget="1k")
    assert t.tokens <= 1000
    assert store.at(head).request() == request


def test_oversized_text_is_stored_whole_and_shown_as_a_clip_with_its_number(store):
    t = store.start(budget=2000)
    t.append(user("Go"))
    t.append(calling("a"))
    text = f"START {prose(20_000)} END"
    t.append(result("a", text))
    clip = t.context()[-1]["content"]
    assert clip.startswith("START")
    assert clip.endswith("END")
    assert "message 3" in clip
    assert list(t.history())[-1]["content"] == text


def test_parallel_results_share_one_allowance(store):
    t = store.start(budget=3000)
    t.append(user("Go"))
    t.append(calling(*"abcde"))
    for id in "abcde":
        t.append(result(id, prose(5000)))
    lengths = [len(message["content"]) for message in t.context() if message["role"] == "tool"]
    assert len(lengths) == 5
    assert min(lengths) > 500
    assert t.tokens <= 3000


def test_a_round_too_wide_for_any_clip_is_archived_and_the_conversation_goes_on(store):
    t = store.start(budget=600)
    t.append(user("Go"))
    ids = [f"c{i}" for i in range(100)]
    t.append(calling(*ids))
    for id in ids:
        t.append(result(id, f"found {id}"))
        standin.check("chat", t.request())
    assert t.tokens <= 600
    assert t.recall("c57")[0].text == "found c57"


def test_pages_of_one_long_line_are_bounded_and_join_to_the_original(store):
    t = store.start(budget=4000)
    text = flat([{"n": n, "name": f"é{n}\ud800"} for n in range(1500)])
    id = t.append(user(text))
    pages = [t.read(id, page=page).text for page in range(1, t.read(id).pages + 1)]
    assert "".join(pages) == text
    assert max(map(len, pages)) < 3000
    with pytest.raises(timeslip.NotFound, match="no page"):
        t.read(id, page=len(pages) + 1)


def test_a_counter_of_your_own_replaces_the_estimate():
    with timeslip.open(":memory:", count_tokens=len) as store:
        t = store.start(budget=1000)
        chatter(t, 30)
        assert sum(len(message["content"]) for message in t.context()) <= 1000


def test_a_pin_is_refused_if_the_rest_of_its_round_would_leave_no_room(store):
    t = store.start(budget=500)
    t.append(user("Go."))
    with pytest.raises(timeslip.BudgetTooSmall, match="the rest of their rounds"):  # noqa: PT012
        for _ in range(3):
            t.append(calling("a", "b", "c", text=prose(40)))
            t.append(result("a", "Done."))
            t.append(result("b", "Done."))
            t.pin(t.append(result("c", "Done.")))
    t.append(user(prose(200)))
