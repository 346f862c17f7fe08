"""Real conversations, replayed under small budgets, and branched and folded at every position."""

import json
from contextlib import suppress

import pytest
import standin
from samples import SHARED, needs_data, user
from speech import FORMATS

import timeslip
from timeslip.core.entries import Said
from timeslip.transcripts.importing import import_file

ROOT = SHARED / "transcripts"
FILES = sorted(path for path in ROOT.rglob("*") if path.suffix in (".json", ".jsonl", ".traj"))
pytestmark = [needs_data, pytest.mark.filterwarnings("ignore::timeslip.TimeslipWarning")]


def conversations(path):
    with timeslip.open(":memory:") as source:
        forest = source._forest
        for found in import_file(forest, path).conversations:
            head = forest.tree.get(found.head)
            said = [entry.body for entry in forest.tree.walk(head) if isinstance(entry.body, Said)]
            yield forest.point(head).view.setup, said


@pytest.mark.parametrize("budget", [2_000, 8_000, 32_000])
@pytest.mark.slow
@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT))[-40:])
def test_every_request_is_accepted_and_within_budget(path, budget):
    replayed = 0
    for setup, said in conversations(path):
        replayed += 1
        store, signatures = timeslip.open(":memory:"), standin.Signatures()

        def check(timeline, format=setup.format, signatures=signatures):
            request = timeline.request(format=format)
            standin.check(format, request, foreign=signatures)
            assert standin.count(format, request) <= budget

        ids, messages = [], [one.message.raw for one in said]
        try:
            t = store.start(budget=budget, system_prompt=setup.system, tools=setup.tools, format=setup.format)
            for one in said:
                ids.append(t._head.append(one.message, strays=True).id)
                standin.check(setup.format, t.request(), complete=False, foreign=signatures)
                assert standin.count(setup.format, t.request()) <= budget
        except timeslip.BudgetTooSmall as error:
            # Only standing instructions may be too large: they are the setup, or the messages that open it.
            assert said[len(ids)].message.role == "system" or not ids, error  # noqa: PT017
            continue
        assert json.dumps(list(t.history())) == json.dumps(messages)

        for at, id in enumerate(ids):
            branch = store.at(id)
            branch.append(user("What if?"))
            check(branch)
            check(branch, FORMATS[at % 3])
            folded = store.at(ids[min(at + 8, len(ids) - 1)] if at % 2 else t.head)
            with suppress(timeslip.InvalidInput):  # nothing follows, or less than the note
                folded.fold(after=id, note="Noted.", through=ids[min(at + 3, len(ids) - 1)] if at % 4 > 1 else None)
                assert "Noted." in json.dumps(folded.context())
            folded.append(user("Go on."))
            check(folded)
        assert list(folded.history()) == [*messages, user("Go on.")]
    assert replayed
