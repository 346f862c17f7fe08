"""Nothing grows faster than its input. Each test counts work, and none takes a time."""

import asyncio
import resource
import subprocess
import sys
from itertools import pairwise
from unittest import mock

import pytest
from samples import assistant, chatter, rows_read, user

import timeslip
from timeslip import Agent, InvalidInput
from timeslip.agent.rerun.trial import Changes, Trial, scratch_copy
from timeslip.api.store import forest_of
from timeslip.database import index
from timeslip.reports import steps
from timeslip.testing import ScriptedModel, call
from timeslip.upkeep import erasure
from timeslip.upkeep.checking import check
from timeslip.viewer import page, step


def spy(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


def read(number: int):
    return f"Document {number}. " + "Some words. " * 20


def reading(store, documents, **options):
    replies = []
    for number in range(documents):
        replies += [call("read", number=number), *(["A note."] if options else [])]
    model = ScriptedModel([*replies, "Done."])
    return Agent(model=model, tools=[read], store=store, max_iter=documents + 1, **options).run_sync("Read them")


def test_a_page_describes_and_writes_each_message_about_once():
    with timeslip.open(":memory:") as store:
        chatter(store.timeline("talk"), 40, words=4)
        forest = forest_of(store)
        with spy(step, "_item") as described, spy(page.marshal, "dumps") as placed, spy(step, "written") as written:
            page.export(forest, forest.find("talk"))
    assert described.call_count == written.call_count == 80
    assert placed.call_count < 80 * 50


@pytest.mark.parametrize("format", ["chat", "anthropic"])
def test_a_page_holds_at_each_step_what_the_server_would_answer(format):
    def unpacked(packed):
        if "one" in packed:
            return data["pool"][packed["one"]]
        if packed["last"] < 0:
            return []
        earlier, item = data["pool"][packed["last"]]
        return [*unpacked({"last": earlier}), data["pool"][item]]

    with timeslip.open(":memory:") as store:
        talk = store.timeline("talk", budget=600, format=format)
        chatter(talk, 2)
        sibling = store.at(talk.head)
        chatter(talk, 12)
        chatter(sibling, 2, words=3)
        forest = forest_of(store)
        with spy(page, "page") as written:
            page.export(forest, forest.find("talk"))
        [data] = written.call_args.args
        for entry in forest.tree.everything(1):
            held = data["steps"][entry.id]
            details = {key: unpacked(value) for key, value in held["packed"].items()}
            assert details | {"entry": held["entry"]} == step.step(forest, entry)
            request = {key: unpacked(value) for key, value in held["request"]["request"].items()}
            assert request == step.request(forest, entry)["request"]


def test_a_listing_that_goes_on_says_what_a_fresh_one_does():
    with timeslip.open(":memory:") as store:
        reading(store, 3, fold_over=20)
        forest, listing = forest_of(store), step.Listing()
        for entry in forest.tree.everything(1):
            assert step.step(forest, entry, listing) == step.step(forest, entry)


def test_a_forecast_reads_rows_in_line_with_its_run_and_stays_close():
    def rows_for(documents):
        with timeslip.open(":memory:") as store:
            run = store.run(reading(store, documents).run_id)
            with scratch_copy(store, run.run_id) as scratch, rows_read(store) as ours, rows_read(scratch) as copied:
                trial = Trial(store, scratch, run, Changes(ScriptedModel([])), first_step=1, each=False)
                forecast = asyncio.run(trial.forecast())
                rows = ours.count + copied.count
                exact = sum(asyncio.run(trial._request_tokens(one.number)) for one in run.steps)
        assert forecast.usage.input_tokens == pytest.approx(exact, rel=0.1)
        return rows

    assert rows_for(39) < 5 * rows_for(9)


def test_an_approval_reads_no_earlier_one_and_still_knows_their_ids(store):
    replies = [reply for number in range(12) for reply in (call("read", number=number), "Done.")]
    agent = Agent(model=ScriptedModel([*replies, call("read", number=0)]), tools=[read], approve=["read"], store=store)
    decisions_read, allowed = [], []
    tree = forest_of(store).tree
    for _ in range(12):
        allowed.append(agent.run_sync("Read", timeline="talk").pending[0].id)
        with spy(tree, "_entry") as rows:
            agent.run_sync(timeline="talk", decisions={allowed[-1]: True})
        decisions_read.append([row.args[4] for row in rows.call_args_list].count("decision"))
    assert decisions_read[-1] == decisions_read[3]
    agent.run_sync("Read", timeline="talk")
    for id in (allowed[0], allowed[-1]):
        with pytest.raises(InvalidInput, match="an earlier pause here had a call with that id"):
            agent.run_sync(timeline="talk", decisions={id: True})


@pytest.mark.contract
@pytest.mark.parametrize("doomed_goes_first", [True, False])
def test_deleting_a_branch_analyses_nothing_and_leaves_a_sound_index(indexed, store, tmp_path, doomed_goes_first):
    chatter(store.timeline("talk"), 5)
    forest = forest_of(store)
    fork, ends = forest.find("talk").id, {}
    for word in sorted(["doomed", "kept"], reverse=not doomed_goes_first):
        branch = store.at(fork)
        branch.append(user(f"A {word} question"))
        branch.append(assistant(f"A {word} answer"))
        ends[word] = branch.head
    with spy(index, "passages") as analysed:
        store.delete_branch(ends["doomed"])
    assert not analysed.called
    assert index.is_sound(forest.database, 1)
    terms = " ".join(terms for _, terms in forest.database.postings("1_"))
    assert "keep" in terms  # the stem of "kept"
    assert "doom" not in terms
    for file in tmp_path.glob("store.db*"):
        assert b"doom" not in file.read_bytes()
    store.at(fork).append(user("A later question"))
    assert not check(forest).problems


def test_deleting_a_branch_reads_none_of_the_past_that_it_shares():
    def rows_for(turns):
        with timeslip.open(":memory:") as store:
            talk = store.timeline("talk")
            chatter(talk, turns)
            branch = store.at(talk.head)
            chatter(talk, 1)
            chatter(branch, 1)
            with spy(forest_of(store).tree, "_entry") as rows:
                store.delete_branch(branch.head)
            return rows.call_count

    assert rows_for(30) == rows_for(3)


def test_a_branch_stays_while_a_reply_on_another_answers_its_request():
    with timeslip.open(":memory:") as store:
        talk = store.timeline("talk")
        chatter(talk, 3)
        talk.append(user("A question that is left behind"))
        memory = timeslip.Memory(talk)
        memory.request()
        forest = forest_of(store)
        left = forest.find("talk")
        talk.rewind(1)
        memory.record({"choices": [{"message": assistant("A late answer"), "finish_reason": "stop"}]})
        with pytest.raises(InvalidInput, match="is rebuilt from this one"):
            erasure.plan_branch(forest, left)


def test_an_approval_and_a_fork_search_no_earlier_turn():
    def entries_searched():
        ranges = []

        def lineage(*arguments, **options):
            found = whole(*arguments, **options)
            if sys._getframe(1).f_code.co_name == "latest" and sys._getframe(1).f_locals["kind"] in rare:
                ranges.extend(found)
            return found

        with mock.patch.object(tree, "lineage", lineage):
            paused = lead.run_sync("Read", timeline="talk")
            lead.run_sync(timeline="talk", decisions={paused.pending[0].id: True})
        return sum(last - first for first, last in ranges)

    rare = ("rerun", "delegation")  # a search for any other kind soon finds one
    with timeslip.open(":memory:") as store:
        clerk = Agent(name="clerk", model=ScriptedModel(lambda _: "Checked."), store=store).as_tool(context="fork")
        model = ScriptedModel([call("read", number=1), call("clerk", prompt="Check it."), "Done."] * 4)
        lead = Agent(model=model, tools=[read, clerk], approve=["read"], store=store)
        tree = forest_of(store).tree
        whole = tree.lineage
        searched = [entries_searched() for _ in range(4)]
    assert 0 < searched[1] == searched[-1]


def folding(documents, document_words, note_words):
    """Returns the last request, and the numbers of the calls whose results needed a cut."""

    def read(number: int):
        return f"Document {number}. " + "word " * document_words

    replies = []
    for number in range(documents):
        replies += [call("read", number=number), f"Note {number}. " + "word " * note_words]
    model = ScriptedModel([*replies, "Done."])
    with timeslip.open(":memory:") as store:
        Agent(model=model, tools=[read], store=store, budget=8_000, fold_over=20, max_iter=99).run_sync("Read them")
        cuts = [cut.number for cut in forest_of(store).tree.everything(1, kinds=["eviction"])]
    return str(model.requests[-1]), [number for number in cuts if number % 2 == 0]  # after a call


def test_once_notes_fill_the_view_one_cut_makes_room_for_many_documents():
    _, undone = folding(80, document_words=800, note_words=50)
    assert undone
    assert all(later - earlier > 20 for earlier, later in pairwise(undone))


def test_notes_with_room_to_spare_all_stay_though_each_document_needs_a_cut():
    request, undone = folding(27, document_words=2_000, note_words=150)
    assert len(undone) > 1
    assert all(f"Note {number}." in request for number in range(27))


def test_each_call_in_view_is_parsed_once_to_be_compared():
    with timeslip.open(":memory:") as store, spy(steps, "arguments_object") as parsed:
        reading(store, 12, fold_over=20)
    assert parsed.call_count <= 12


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_a_million_tiny_messages_are_refused_in_one_line_under_a_cap(tmp_path):
    (tmp_path / "many.jsonl").write_text('{"role":"user","content":"hi"}\n' * 1_000_000)
    done = subprocess.run(
        [sys.executable, "-m", "timeslip", "import", "many.jsonl", "--store", "store.db"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20)),
    )
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert line.endswith("split it")


def test_carrying_on_reads_no_more_however_long_ago_the_prompt_was(store):
    def rows_to_carry_on(rounds):
        talk = store.start(budget=2_000)
        talk.append(user("Read them."))
        for number in range(rounds):
            asked = {"id": "a", "type": "function", "function": {"name": "read", "arguments": f'{{"n": {number}}}'}}
            talk.append({"role": "assistant", "tool_calls": [asked]})
            talk.append({"role": "tool", "tool_call_id": "a", "content": "Read."})
        with rows_read(store) as rows:
            Agent(model=ScriptedModel(["Done."]), tools=[read], store=store).run_sync(parent_id=talk.head)
        return rows.count

    assert rows_to_carry_on(700) < 1.2 * rows_to_carry_on(260)
