import json

import pytest
from samples import assistant, cli, prose, user

import timeslip
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.store import forest_of
from timeslip.transcripts.replay import replay


def record(path, turns, words):
    with timeslip.open(path) as store:
        t, sent = store.timeline("main", budget=None), []
        for turn in range(turns):
            t.append(user(prose(words, turn)))
            sent.append(t.tokens)
            t.append(assistant("Noted."))
    return sent


def test_a_long_conversation_sends_and_costs_less_under_a_budget(tmp_path):
    sent = record(tmp_path / "s.db", turns=200, words=500)
    before = (tmp_path / "s.db").read_bytes()
    found = json.loads(cli("replay", "main", "--budget", "8k", "--store", tmp_path / "s.db", "--json").stdout)
    original, replayed = found["original"], found["replayed"]
    assert (original["requests"], original["peak_tokens"], original["input_tokens"]) == (200, max(sent), sum(sent))
    assert original["cached_tokens"] == sum(tokens for tokens in sent[:-1] if tokens >= 1024)
    assert replayed["peak_tokens"] <= 8000
    assert replayed["cost"] < original["cost"] / 2
    assert (tmp_path / "s.db").read_bytes() == before


def test_it_says_so_when_lost_cache_hits_make_the_cost_go_up(tmp_path):
    record(tmp_path / "s.db", turns=14, words=400)
    done = cli("replay", "main", "--budget", "6k", "--model", "claude-sonnet-4-5", "--store", tmp_path / "s.db")
    assert "% more, at the prices of claude-sonnet-4-5" in done.stdout


@pytest.mark.parametrize(
    ("turns", "options", "cause"),
    [(0, [], "no reply"), (1, ["--model", "nope"], "no prices"), (1, ["--budget", "10"], "too small")],
)
def test_what_cannot_be_replayed_is_named(tmp_path, turns, options, cause):
    record(tmp_path / "s.db", turns, words=5)
    assert cause in cli("replay", "main", "--store", tmp_path / "s.db", *options).stderr


@pytest.mark.parametrize("which", [{"first": 2, "last": 7}, {"steps": 1}])
def test_a_models_fold_is_repeated_as_it_was_made(store, which):
    def read(n: int):
        return prose(300, n)

    script = [call("read", n=1), "Read.", call("read", n=2), call("fold", note="Dull.", **which), "Done."]
    agent = timeslip.Agent(model=ScriptedModel(script), tools=[read], store=store, budget=20_000)
    agent.run_sync("Go.")
    run = agent.run_sync(prose(200))
    found = replay(forest_of(store), forest_of(store).find(run.run_id), 20_000)
    assert prose(300, 2) not in json.dumps(agent.model.requests[-1])
    assert found.replayed == found.original
