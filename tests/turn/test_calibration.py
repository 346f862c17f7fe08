"""Telling a server that drops messages from one that counts a little differently."""

from dataclasses import replace

import pytest
from samples import prose

from timeslip.core.tokens import Meter
from timeslip.turn.calibration import PromptDropped, meter_after, require_whole_prompt


def views(store, first, turns):
    t = store.start(budget="200k")
    for turn, words in enumerate([first, *[250] * turns]):
        t.append({"role": "user", "content": prose(words, turn)})
        yield store._forest.point(store._forest.tree.get(t.head)).view


def converse(views, count):
    meter = Meter()
    for turn, view in enumerate(views):
        view, reported = replace(view, meter=meter), count(view.estimate, turn)
        require_whole_prompt(view, reported, "m")
        meter = meter_after(view, reported) or meter
    return meter


def test_hosts_that_count_two_percent_differently_drop_nothing_and_teach_no_ratio(store):
    meter = converse(views(store, 30_000, 12), lambda size, turn: int(size * (0.98 if turn % 2 else 1.02)))
    assert meter.ratio < 1.1


def test_a_count_that_hovers_under_a_window_is_found_out(store):
    with pytest.raises(PromptDropped):
        converse(views(store, 8_000, 12), lambda size, turn: 7_900 - turn)


def test_a_count_of_exactly_a_window_is_found_out_at_once(store):
    with pytest.raises(PromptDropped, match="4,096"):
        converse(views(store, 5_500, 0), lambda size, turn: 4_096)


def test_a_round_count_that_is_no_usual_window_is_an_answer(store):
    view = next(iter(views(store, 11_400, 0)))
    assert view.tokens > 9_216 / 0.9
    require_whole_prompt(view, 9_216, "gpt-5")
