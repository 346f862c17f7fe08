"""Reports and replays leave undone the work that their answers do not need. Each test counts that work."""

import json
from itertools import pairwise
from unittest import mock

import pytest
from click.testing import CliRunner
from samples import assistant, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.cli.inspect import recall, search
from timeslip.core import saved
from timeslip.database import index
from timeslip.policy import clients, timing
from timeslip.reports.spend import spent
from timeslip.transcripts.replay import replay


def spy(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


@pytest.fixture(scope="module")
def session():
    """Its forest and its entries. Of its 25 calls, only the last reads again what a cut took."""

    def read(number: int):
        return "\n".join(f"Line {line} of document {number} has these words." for line in range(30))

    def reply(message, tokens):
        return {"model": "gpt-4o", "choices": [{"message": message}], "usage": {"prompt_tokens": tokens}}

    with timeslip.open(":memory:") as store:
        talk = store.timeline("talk", budget=4_000)
        memory = timeslip.Memory(talk)
        talk.append(user("Read them."))
        for step, number in enumerate([*range(24), 0]):
            function = {"name": "read", "arguments": json.dumps({"number": number})}
            calls = [{"id": f"call_{step}", "type": "function", "function": function}]
            memory.request(model="gpt-4o")
            memory.record(reply(assistant("On.") | {"tool_calls": calls}, talk.tokens))
            talk.append({"role": "tool", "tool_call_id": f"call_{step}", "content": read(number)})
        forest = forest_of(store)
        yield forest, list(forest.tree.walk(forest.find("talk")))


def test_a_bill_looks_into_the_calls_of_a_round_only_if_it_repeats_what_had_left(session):
    forest, entries = session
    with spy(clients, "files") as parsed, spy(saved, "load") as loaded:
        assert spent(forest, [entries[0].conversation]).rereads == 1
    assert {asked.args[0].id for asked in parsed.call_args_list} == {"call_24"}
    assert not loaded.called


def test_a_replay_loads_each_view_once_and_makes_no_index_or_reminder(session):
    forest, entries = session
    with spy(forest, "advance") as advanced, spy(index, "catch_up") as indexed, spy(timing, "reminded") as reminded:
        found = replay(forest, entries[-1], [3_000, 5_000])
    assert all(trial.bill.cuts for trial in found.trials)
    assert advanced.call_count < len(entries)
    assert not indexed.called
    assert not reminded.called


def test_a_view_loaded_from_its_parents_is_the_same_and_reads_only_what_is_new(session):
    forest, entries = session
    edits = [(parent, entry) for parent, entry in pairwise(entries) if entry.view]
    read = needed = 0
    for parent, edit in edits:
        before = forest.point(parent).view
        reader = mock.Mock(wraps=forest.tree.many)
        view = saved.load(edit.view, edit.number, reader, forest.count, before)
        afresh = saved.load(edit.view, edit.number, reader, forest.count)
        new, whole = (made.args[0] for made in reader.call_args_list)
        assert list(map(vars, view.items)) == list(map(vars, afresh.items))
        assert view == afresh
        read, needed = read + len(new), needed + len(whole)
    assert read < needed / 2


@pytest.mark.parametrize(("command", "words"), [(search, ["--all"]), (recall, ["talk"])])
def test_a_limit_of_any_size_gives_every_match(tmp_path, command, words):
    with timeslip.open(tmp_path / "store.db") as store:
        store.timeline("talk").append(user("A zebra."))
    words = [*words, "zebra", "--limit", "9" * 20, "--store", str(tmp_path / "store.db")]
    assert "A zebra." in CliRunner().invoke(command, words, catch_exceptions=False).output
