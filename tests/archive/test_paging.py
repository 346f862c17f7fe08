"""Reading a long message page by page."""

from samples import user

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.text import pages
from timeslip.core.tokens import estimate

TEXT = " ".join(f"Sentence number {number} holds hunter2-secret." for number in range(2_000))


def whole(timeline):
    return [timeline.read(1, page=page).text for page in range(1, timeline.read(1).pages + 1)]


def test_only_the_first_page_read_counts_the_messages_tokens(location):
    counted = []

    def count(text):
        counted.append(len(text))
        return estimate(text)

    with timeslip.open(location, count_tokens=count) as store:
        timeline = store.start()
        timeline.append(user(TEXT))
        timeline.read(1)
        counted.clear()
        forest_of(store).count.cache_clear()
        assert whole(timeline) == [TEXT[start:end] for start, end in pages(TEXT, 2_000, estimate)]
        assert sum(counted) == 0


def test_pages_follow_the_budget_and_the_counter(store):
    sizes = set()
    with timeslip.open(":memory:", count_tokens=len) as by_characters:
        for timeline in (store.start(), store.start(budget=4_000), by_characters.start()):
            timeline.append(user(TEXT))
            assert "".join(whole(timeline)) == TEXT
            sizes.add(timeline.read(1).pages)
    assert len(sizes) == 3


def test_pages_are_cut_afresh_after_a_redaction_through_another_connection(store, location):
    timeline = store.start()
    timeline.append(user(TEXT))
    timeline.read(1)
    with timeslip.open(location) as other:
        other.redact("hunter2-secret")
    redacted = TEXT.replace("hunter2-secret", "[redacted]")
    assert whole(timeline) == [redacted[start:end] for start, end in pages(redacted, 2_000, estimate)]
