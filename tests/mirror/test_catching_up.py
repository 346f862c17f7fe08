"""A long history that arrives at once, as on a resume."""

import json

import pytest

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.entries import Cut
from timeslip.integrations.adapter import Adapter
from timeslip.mirror import matching
from timeslip.policy import cutting
from timeslip.upkeep.checking import check

BUDGET = 16_000


def reading(*numbers, lines=60):
    """One round, which reads a file for each number."""
    calls, results = [], []
    for number in numbers:
        function = {"name": "Read", "arguments": json.dumps({"file_path": f"/repo/part_{number}.py"})}
        calls.append({"id": f"c{number}", "type": "function", "function": function})
        text = "\n".join(f"def step_{number}_{line}(): return {line}" for line in range(lines))
        results.append({"role": "tool", "tool_call_id": f"c{number}", "content": text})
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def session(rounds):
    history = [{"role": "user", "content": "Never touch the lock file."}]
    for number in range(0, 2 * rounds, 2):
        history += reading(number, number + 1)
    return history


@pytest.fixture
def store():
    with timeslip.open(":memory:") as store:
        yield store


def resumed(store, history):
    adapter = Adapter("test", "chat", BUDGET, store, "", "full")
    return adapter.begin(history, None, system=None, offered=[], model="m").run.head


def test_a_longer_history_has_no_more_working_sets_chosen_for_it(store, monkeypatch):
    chosen, choose = [], cutting.working_set
    monkeypatch.setattr(cutting, "working_set", lambda *arguments: chosen.append(1) or choose(*arguments))
    resumed(store, session(30))
    for_a_short_one = len(chosen)
    chosen.clear()
    resumed(store, [{"role": "user", "content": "Hello."}, *session(90)])
    assert 0 < len(chosen) <= for_a_short_one + 2


@pytest.mark.parametrize("ending", [[], reading(999, lines=5_000)], ids=["usual", "huge result"])
def test_the_request_has_the_thread_and_a_working_set_and_every_view_on_the_way_fits(store, ending):
    head = resumed(store, session(50) + ending)
    assert "Never touch the lock file." in json.dumps(store.at(head.entry.id).context())
    entries = list(head.forest.tree.walk(head.entry))
    before_the_ending = next(entry for entry in entries if entry.number == len(session(50)))
    assert head.forest.point(before_the_ending).view.excerpts
    assert max(entry.tokens for entry in entries) <= BUDGET
    assert not check(forest_of(store)).problems


def test_cheap_cuts_are_about_as_many_as_the_usual_ones_would_be(store, monkeypatch):
    def cuts(prompt):
        history = [{"role": "user", "content": prompt}]
        for first in range(0, 60, 12):
            history += reading(*range(first, first + 12), lines=150)
        head = resumed(store, history)
        return sum(isinstance(entry.body, Cut) for entry in head.forest.tree.walk(head.entry))

    cheaply = cuts("Read these.")
    monkeypatch.setattr(matching.timing, "far_back", lambda *_: 0)
    assert cheaply == pytest.approx(cuts("Read those."), abs=2)
