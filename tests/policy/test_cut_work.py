"""A cut's work follows what it changes, and not the number of prompts that it leaves as they were."""

from unittest import mock

import pytest
from samples import chatter, flat, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.tokens import estimate
from timeslip.formats import accept
from timeslip.policy import thread
from timeslip.policy.statements import statements_in


def test_a_cut_counts_only_the_answers_that_it_keeps_and_the_stand_ins_that_are_new():
    counted = []

    def count(text):
        counted.append(text)
        return estimate(text)

    with timeslip.open(":memory:", count_tokens=count) as store:
        timeline = store.timeline("main", budget=16_000)
        cuts = 0
        for number in range(200):
            for role, text in (("user", f"Tell me about bird {number}."), ("assistant", "It wades. " * 100)):
                before = [message["content"] for message in timeline.context()]
                counted.clear()
                forest_of(store).count.cache_clear()
                timeline.append({"role": role, "content": text})
                if stand_ins := {text for text in counted if text.startswith("[Archived")}:
                    cuts += 1
                    assert stand_ins.isdisjoint(before)
                    assert sum("It wades." in text for text in counted) <= 7  # itself, and three for each of two drafts
    assert cuts > 3


@pytest.mark.parametrize("tag", ["list-item", "system-reminder"])
def test_a_paste_of_many_tags_is_not_weighed_tag_by_tag(tag):
    def weighings(tags):
        paste = "".join(f"<{tag}>\nPart {number} of /parts/{number}.\n</{tag}>\nand\n" for number in range(tags))
        weighing = mock.patch.object(thread, "as_claimed", wraps=thread.as_claimed)
        with timeslip.open(":memory:") as store, weighing as spy:
            talk = store.start(budget=2_000)
            talk.append(user(f"Look at these.\n{paste}"))
            chatter(talk, 12)
            assert "Look at these." in flat(talk.context())
        return spy.call_count

    assert 0 < weighings(1_000) < 2 * weighings(100)


def test_each_of_a_clients_reminders_in_one_message_is_a_statement_though_they_are_dozens():
    reminders = "".join(f"<system-reminder>Rules of /part{number}/.</system-reminder>\n" for number in range(60))
    assert len(statements_in(accept(user(f"{reminders}Go on."), "chat"), opens_a_turn=True)) == 60
