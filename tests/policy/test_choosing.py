"""Naming a branch, seeing what it spent, and deleting it alone."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from samples import assistant, user
from standin import StandIn

import timeslip
from timeslip import Agent, HeadMoved, InvalidInput, NotFound
from timeslip.api.store import forest_of
from timeslip.cli import command
from timeslip.testing import ScriptedModel, call
from timeslip.timeline import files
from timeslip.transcripts import tree
from timeslip.transcripts.importing import import_file
from timeslip.upkeep import copying
from timeslip.upkeep.checking import check

pytestmark = pytest.mark.usefixtures("indexed")
WORD = "zq7vkx9wjm"


def invoke(location, *words):
    return CliRunner().invoke(command, [*words, "--store", str(location)])


def forked(store, *, loser_first=True):
    root = store.start()
    root.append(user("Where is the harbour?"))
    shared = root.append(assistant("By the lighthouse."))
    made = SimpleNamespace(shared=shared, loser=store.at(shared), winner=store.at(shared))
    sides = [(made.loser, WORD), (made.winner, "ferry")]
    if not loser_first:
        sides.reverse()
    for timeline, word in sides:
        timeline.append(user(f"And the {word}?"))
        timeline.append(assistant(f"The {word} leaves at noon."))
    return made


def exported_and_imported(store, id, folder):
    forest, file = forest_of(store), folder / "export.jsonl"
    file.write_text("".join(tree.lines(forest, forest.tree.get(id))))
    other = timeslip.open(":memory:")
    import_file(forest_of(other), file)
    return other


@pytest.mark.parametrize("loser_first", [True, False])
def test_the_loser_goes_without_trace_and_open_timelines_of_the_winner_go_on(store, location, tmp_path, loser_first):
    made, forest = forked(store, loser_first=loser_first), forest_of(store)
    store.name(made.loser.head, "loser")
    context = made.winner.context()
    with timeslip.open(location) as other:
        other.delete_branch("loser")
    assert made.winner.context() == context
    assert store.find("loser") is None
    assert [conversation.branches for conversation in store.conversations()] == [1]
    assert forest.tree.tip(forest.tree.get(made.shared)).id == made.winner.head
    assert WORD not in str(forest.database.postings("1_"))
    for file in tmp_path.glob("store.db*"):
        assert WORD.encode() not in file.read_bytes()

    later = store.at(made.shared)  # these would take the loser's places, if places were used twice
    later.append(user("A third way"))
    later.append(assistant("Yes"))
    for use in (made.loser.context, lambda: list(made.loser.history()), lambda: made.loser.append(user("More"))):
        with pytest.raises(NotFound, match="deleted"):
            use()
    made.winner.append(user("Thanks"))
    assert made.winner.recall("lighthouse")
    assert made.winner.recall("ferry")
    assert check(forest).problems == []
    with exported_and_imported(store, made.winner.head, tmp_path) as imported:
        assert imported.at(made.winner.head).context() == made.winner.context()


def test_only_the_end_of_one_of_several_branches_is_deleted_and_a_name_keeps_what_it_points_at(store):
    made = forked(store)
    with pytest.raises(InvalidInput, match=f"not the end of a branch: one goes on to {made.loser.head}"):
        store.delete_branch(made.shared)
    store.name(made.loser.head, "kept")
    made.loser.append(user("One more"))
    store.delete_branch(made.loser.head)
    assert len(list(store.find("kept").history())) == 4
    store.delete_branch("kept")
    with pytest.raises(InvalidInput, match="only branch"):
        store.delete_branch(made.winner.head)
    store.delete(made.winner.head)
    assert forest_of(store).database.rows("SELECT name FROM settings WHERE name != 'revision'") == []


def test_a_pause_stays_decided_when_the_branch_that_decided_it_is_deleted(store, tmp_path):
    paid = []

    def refund():
        paid.append(1)
        return WORD

    def agent(where, *replies, **options):
        return Agent(model=ScriptedModel(replies), tools=[refund], approve=["refund"], store=where, **options)

    paused = agent(store, call("refund")).run_sync("Refund it")
    allow = {"parent_id": paused.run_id, "decisions": {paused.pending[0].id: True}}
    done = agent(store, "Paid", system_prompt=WORD).run_sync(**allow)
    store.name(paused.run_id, "before")
    store.delete_branch(done.run_id)
    forest = forest_of(store)
    assert WORD not in str(list(forest.tree.everything(1)))
    with pytest.raises(InvalidInput, match="only records"):
        store.delete_branch(forest.tree.newest(1).id)
    with exported_and_imported(store, paused.run_id, tmp_path) as imported:
        for where in (store, imported):
            with pytest.raises(HeadMoved, match="already decided"):
                agent(where, "Paid again").run_sync(**allow)
    assert paid == [1]
    assert check(forest).problems == []


def test_a_name_is_moved_only_when_asked_and_never_under_a_run(store):
    made = forked(store)
    store.name(made.loser.head, "main")
    store.name(made.loser.head, "main")
    with pytest.raises(InvalidInput, match=f"taken by {made.loser.head}"):
        store.name(made.winner.head, "main")
    with pytest.raises(InvalidInput, match="printable"):
        store.name(made.winner.head, "a\nb")
    refusals = []

    def meddle():
        for change in (lambda: store.name(made.winner.head, "main", move=True), lambda: store.delete_branch("main")):
            try:
                change()
            except HeadMoved as error:
                refusals.append("under way" in str(error))
        return "Tried"

    agent = Agent(model=ScriptedModel([call("meddle"), "Done"]), tools=[meddle], store=store)
    done = agent.run_sync("Go", timeline="main")
    assert refusals == [True, True]
    store.name(made.winner.head, "main", move=True)
    store.delete_branch(done.run_id)
    store.timeline("main").append(user("The deleted run does not hold this name"))
    assert "ferry" in str(store.find("main").context())


def test_the_commands_name_a_branch_and_show_what_will_go(tmp_path):
    path = tmp_path / "s.db"
    with timeslip.open(path) as store:
        made = forked(store)
        assert invoke(path, "name", made.loser.head[:8], "b").exit_code == 0
        shown = invoke(path, "delete", "--branch", "b", "--dry-run").output
        assert all(part in shown for part in (WORD, "2 messages", "go with it: b"))
        assert "lighthouse" not in shown
        assert invoke(path, "delete", "--branch", "b").exit_code != 0
        assert invoke(path, "delete", "--branch", "b", made.winner.head, "--yes").exit_code == 2
        assert store.find("b")
        assert invoke(path, "delete", "--branch", "b", "--yes").exit_code == 0
        assert store.find("b") is None


@pytest.mark.slow
def test_diff_gives_each_side_its_own_spend_since_the_fork(tmp_path, monkeypatch):
    path = tmp_path / "s.db"
    monkeypatch.setenv("TIMESLIP_PRICES", '{"stand-in": {"input": 1000, "output": 2000}}')
    monkeypatch.setenv("OPENAI_API_KEY", "stand-in")
    with StandIn() as server, timeslip.open(path) as store:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        agent = Agent(model="openai/stand-in", store=store)
        first = agent.run_sync("Hello")
        one = agent.run_sync("One", parent_id=first.run_id)
        two = agent.run_sync("Two", parent_id=one.run_id)
        other = agent.run_sync("Other", parent_id=first.run_id)
    found = json.loads(invoke(path, "diff", two.run_id, other.run_id, "--json").output)
    for side, usage, requests in (("a", one.usage + two.usage, 2), ("b", other.usage, 1)):
        spend = found[side]["spend"]
        assert (spend["requests"], spend["usage"]["input_tokens"]) == (requests, usage.input_tokens)
        assert spend["cost"] == pytest.approx((usage.input_tokens + 2 * usage.output_tokens) / 1000)
    text = invoke(path, "diff", two.run_id, first.run_id).output
    assert "--- Requests: 2. " in text
    assert "+++ Requests: 0. Cuts: 0. Folds: 0.\n" in text


@pytest.mark.slow
@pytest.mark.parametrize("backed_up", [False, True])
def test_only_snapshots_that_no_other_branch_or_backup_has_are_freed(store, tmp_path, backed_up):
    folder, forest = tmp_path / "project", forest_of(store)
    folder.mkdir()
    file = Path(folder, "plan.txt")
    file.write_text("shared")
    loser = store.start(workspace=folder)
    winner = store.at(loser.append(user("Go")))
    for timeline, text in ((loser, "both"), (winner, "both"), (loser, "the loser's alone")):
        file.write_text(text)
        timeline.append(assistant("Done"))
    snapshots, own, _ = files.at(forest, forest.tree.get(loser.head))
    with timeslip.open(tmp_path / "backup.db") as backup:
        if backed_up:
            copying.copy(forest, forest_of(backup))
        store.delete_branch(loser.head)
        if backed_up:
            assert check(forest_of(backup)).problems == []
            backup.delete_branch(loser.head)
    assert snapshots.missing([own]) == [own]
    store.restore(winner.head)
    assert file.read_text() == "both"
    assert check(forest).problems == []


@pytest.mark.slow
def test_branches_deleted_in_any_order_leave_the_others_as_they_were(store):
    choose, forest = random.Random(1), forest_of(store)
    store.start().append(user("Begin"))
    for step in range(60):
        ends = [leaf.id for leaf in forest.tree.leaves(1)]
        if len(ends) > 1 and choose.random() < 0.4:
            loser = ends.pop(choose.randrange(len(ends)))
            before = {end: list(store.at(end).history()) for end in ends}
            store.delete_branch(loser)
            assert {leaf.id: list(store.at(leaf.id).history()) for leaf in forest.tree.leaves(1)} == before
            assert check(forest).problems == []
        else:
            timeline = store.at(choose.choice(list(forest.tree.everything(1))).id)
            timeline.append(user(f"Question {step}"))
            timeline.append(assistant(f"Answer {step}"))
