import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from samples import chatter, cli, prose

import timeslip
from timeslip.api.store import forest_of
from timeslip.core.entries import Setup
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.head import Head

HOSTILE = "My name is David \x1b]0;owned\x07 [red]x[/red] \x9b2J \ud800"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    def read():
        return f"The gate code is 4711. {prose(300)}"

    path = tmp_path_factory.mktemp("inspect") / "s.db"
    model = ScriptedModel(["Hi", call("read"), call("fold", note="A code"), "Noted", "Who?"])
    with timeslip.open(path) as store:
        agent = timeslip.Agent(model=model, tools=[read], store=store)
        first = agent.run_sync("Hello", timeline="main")
        second = agent.run_sync(HOSTILE, timeline="main")
        branch = agent.run_sync("What's my name?", parent_id=first.run_id)

    def run(*arguments):
        done = cli(*arguments, "--store", path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return SimpleNamespace(run=run, path=path, first=first, second=second, branch=branch, requests=model.requests)


def test_log_lists_conversations(made):
    [conversation] = made.run("log", "--json")["conversations"]
    assert (conversation["title"], conversation["names"], conversation["branches"]) == ("Hello", ["main"], 2)
    assert made.run("log").startswith(made.branch.run_id[:8])


def test_log_draws_a_tree_with_runs_folds_and_tokens(made):
    lines = made.run("log", "main").splitlines()
    [parting] = [line for line in lines if line.startswith("├ ")]
    assert "David" in parting
    assert any(line.startswith("│ ") and "fold" in line and "won back" in line for line in lines)
    assert any(made.second.run_id[:8] in line and "[main]" in line for line in lines)
    assert lines[-1].startswith(made.branch.run_id[:8])
    assert lines[-1].endswith(f"{made.branch.tokens} tokens")


def test_log_says_cut_where_the_json_keeps_the_stored_word(tmp_path):
    with timeslip.open(tmp_path / "cut.db") as store:
        chatter(store.timeline("t", budget=1_000), 20)
    log = ("log", "t", "--store", tmp_path / "cut.db")
    printed = cli(*log).stdout
    assert " cut " in printed
    assert "eviction" not in printed
    assert '"eviction"' in cli(*log, "--json").stdout


def test_show_rebuilds_every_request_exactly(made):
    traced = [entry["id"] for entry in made.run("log", "main", "--json")["entries"] if entry["trace"]]
    shown = [made.run("show", id[:8], "--json") for id in traced]
    assert [found["request"] for found in shown] == made.requests
    assert all(found["exact"] for found in shown)
    assert made.run("show", made.branch.run_id, "--json")["request"] == made.requests[-1]
    assert made.run("show", "main", "--next", "--json")["request"]["messages"][-1]["content"] == "Noted"


def test_diff_says_where_branches_part_and_how(made):
    found = made.run("diff", "main", made.branch.run_id[:8], "--json")
    assert (found["fork"], found["shared_messages"]) == (made.first.run_id, 2)
    assert [line["text"] for line in found["b"]["entries"]] == ["What's my name?", "Who?"]
    assert "fold" in [line["kind"] for line in found["a"]["entries"]]


def test_recall_searches_one_branch(made):
    best = made.run("recall", "main", "gate", "--json")["passages"][0]
    assert "4711" in best["text"]
    assert not best["in_view"]
    assert "Nothing" in made.run("recall", made.branch.run_id, "gate code")


@pytest.mark.parametrize("command", ["log main", "show main", "diff main {first}", "recall main David"])
def test_stored_text_sends_no_escape_codes_or_markup_to_the_terminal(made, command):
    printed = made.run(*command.format(first=made.first.run_id).split())
    assert r"\x1b]0;owned\x07 [red]x[/red]" in printed
    assert not set(printed) & set("\x1b\x07\x9b")


def test_unknown_and_ambiguous_ids_and_missing_stores_are_named(made, tmp_path):
    assert "no entry, run or name matches 'nope'" in cli("show", "nope", "--store", made.path).stderr
    with timeslip.open(tmp_path / "many.db") as store:
        for id in ("abcdef1200000000", "abcdef1211111111"):
            Head.start(forest_of(store), Setup(), id=id)
    assert "several ids" in cli("log", "abcdef12", "--store", tmp_path / "many.db").stderr
    assert "no store at" in cli("log", "--store", tmp_path / "typo.db").stderr
    assert not (tmp_path / "typo.db").exists()


def test_the_default_store_is_in_the_data_folder_and_private():
    assert "No conversations yet" in cli("log").stdout
    cli("chat", "--model", "openai/x", stdin="/help\n", OPENAI_API_KEY="unused")
    path = Path(os.environ["XDG_DATA_HOME"], "timeslip", "store.db")
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_show_prints_the_thread_and_the_words_that_end_a_result(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-3.db", tmp_path)
    shown = " ".join(cli("show", "responses", "--store", path).stdout.split())
    pieces = [
        "Find the quartz.",
        "[Archived",
        "Keep to tabs.",
        "[Archived",
        "unchanged since",
        "Its text is in message",
    ]
    for piece in pieces:
        _, found, shown = shown.partition(piece)
        assert found, piece
