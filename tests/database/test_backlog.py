"""Indexing comes after the write, and no result depends on how far it has got."""

import gc
import json
import queue
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from samples import assistant, prose, rows_read, user
from sdk_clients import Client

import timeslip
from timeslip.api.store import forest_of
from timeslip.database import index
from timeslip.transcripts.replay import replay_logs
from timeslip.upkeep import copying
from timeslip.upkeep.checking import check

WORDS = ["heron", "weir", "parse_config.py", "3fa9c2d41b", "1,234.50", "Überprüfung", "河流", "the old mill"]
QUERIES = [*WORDS, "heron weir", "3fa9c2", "parseConfig", '"the old mill"', "überprüfungen"]


def stored_passages(store):
    return forest_of(store).database.rows("SELECT count(*) FROM passages")[0][0]


def results(timelines):
    windows = [{}, {"after": 3}, {"before": 6}]
    return [one.recall(query, limit=50, **window) for one in timelines for query in QUERIES for window in windows]


@pytest.mark.contract
@pytest.mark.parametrize("seed", range(2))
def test_a_search_finds_the_same_however_far_the_index_has_got(store, seed):
    chance, backlog = random.Random(seed), forest_of(store).backlog
    timelines = [store.start(budget=None)]
    for step in range(24):
        one = chance.choice(timelines)
        one.append(user(" ".join([*chance.choices(WORDS, k=3), prose(chance.choice([2, 200]), step)])))
        if step % 7 == 6:
            timelines.append(store.at(one.head))
            one.update_table({"bird": chance.choice(WORDS)})
            one.update_table({"bird": None})
        if step == 10:
            backlog.catch_up()
    before, behind = stored_passages(store), results(timelines)
    backlog.catch_up()
    assert 0 < before < stored_passages(store)
    assert any(behind)
    assert results(timelines) == behind


def test_writers_that_are_killed_leave_no_more_than_a_batch_and_the_next_finds_it(location):
    def write(words):
        append = f"(store := timeslip.open({location!r})).timeline('main').append(dict(role='user', content={words!r}))"
        subprocess.run([sys.executable, "-c", f"import os, timeslip; {append}; os._exit(0)"], check=True)

    write("The heron stands.")
    with timeslip.open(location) as store:
        assert (stored_passages(store), len(store.find("main").recall("heron"))) == (0, 1)
        assert check(forest_of(store)).problems == []
        write(prose(8_000))
        assert store.find("main").recall("heron")[0].message == 1
        assert "heron" in str(forest_of(store).database.postings("1_"))


def test_closing_a_store_indexes_what_it_wrote(location):
    with timeslip.open(location) as store:
        store.start().append(user("The heron stands."))
    with timeslip.open(location) as store:
        assert stored_passages(store) == 1


def test_a_store_that_is_never_closed_is_indexed_when_it_is_dropped_or_its_program_ends(location):
    append = f"store = timeslip.open({location!r}); store.start().append(dict(role='user', content='Hello.'))"
    subprocess.run([sys.executable, "-c", f"import timeslip; {append}"], check=True)
    timeslip.open(location).start().append(user("The heron stands."))
    gc.collect()
    with timeslip.open(location) as store:
        assert stored_passages(store) == 2


@pytest.mark.contract
def test_what_a_busy_store_kept_from_being_indexed_is_indexed_later(store, location):
    store.start().append(user("The heron stands."))
    forest = forest_of(store)
    with timeslip.open(location) as other, forest_of(other).transaction():
        forest_of(other).database.lock(1)
        forest.backlog.catch_up()
    assert stored_passages(store) == 0
    forest.backlog.catch_up()
    assert stored_passages(store) == 1


def test_a_replay_of_logs_indexes_nothing(tmp_path, monkeypatch):
    (log := tmp_path / "log.json").write_text(json.dumps([user(prose(9_000)), assistant("Noted.")]))
    monkeypatch.setattr(index, "passages", analysing := mock.Mock(wraps=index.passages))
    replay_logs([log], log, [8_000], "gpt-4o", "full")
    gc.collect()
    assert not [call for call in analysing.call_args_list if call.args == ("Noted.",)]


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_rebuilding_the_index_waits_for_no_conversation_whose_deletion_waits_for_it(store, location, monkeypatch):
    head, _ = (store.start().append(user("The heron stands.")) for _ in range(2))
    remove, catch_up, has_its_lock, deletions = index.remove, index.catch_up, threading.Event(), []

    def once_a_deletion_waits(*arguments, **options):
        if not deletions:
            deletions.append(pool.submit(other.delete, head))
            assert has_its_lock.wait(10)
        catch_up(*arguments, **options)

    monkeypatch.setattr(index, "remove", lambda *arguments: (has_its_lock.set(), remove(*arguments)))
    monkeypatch.setattr(index, "catch_up", once_a_deletion_waits)
    with timeslip.open(location) as other, ThreadPoolExecutor() as pool:
        copying.rebuild_index(forest_of(store).database)
        deletions[0].result()
    assert (stored_passages(store), check(forest_of(store)).problems) == (1, [])


def test_many_short_conversations_are_indexed_too(store):
    for _ in range(20):
        store.start().append(user("The heron stands."))
    assert stored_passages(store) == 17


def test_a_read_only_store_is_searched_where_its_index_is_behind(as_a_user):
    def scenario(home):
        store = timeslip.open(home / "s.db")
        store.timeline("main").append(user("The heron stands."))
        forest_of(store).database.close()
        (home / "s.db").chmod(0o444)
        with timeslip.open(home / "s.db") as store:
            assert (stored_passages(store), len(store.find("main").recall("heron"))) == (0, 1)

    with timeslip.open(":memory:") as warm:  # that user may be unable to import the analyser
        warm.start().recall("heron")
    as_a_user(scenario)


@pytest.mark.contract
@pytest.mark.parametrize("meanwhile", ["redact", "delete", "index"])
def test_text_that_changes_while_it_is_analysed_is_not_stored_as_it_was(store, location, meanwhile):
    head = store.timeline("main").append(user("The key is zqxjvkwplm."))
    analyse, forest = index.passages, forest_of(store)

    def interrupted(text):
        if analysing.call_count == 1:
            with timeslip.open(location) as other:
                if meanwhile == "redact":
                    with mock.patch.object(index.Backlog, "catch_up"):
                        other.redact("zqxjvkwplm")
                elif meanwhile == "delete":
                    other.delete(head)
                else:
                    index.catch_up(forest_of(other).database, 1)
        return analyse(text)

    with mock.patch.object(index, "passages", side_effect=interrupted) as analysing:
        forest.backlog.catch_up()
    assert ("zqxjvkwplm" in str(forest.database.postings("1_"))) == (meanwhile == "index")
    assert stored_passages(store) == (meanwhile != "delete")


def test_the_proxy_answers_a_long_history_before_it_indexes_it(proxy, monkeypatch):
    answered, waited = threading.Event(), queue.Queue()
    monkeypatch.setattr(index, "catch_up", lambda *_: waited.put(answered.wait(10)))
    client = Client("chat", proxy().url)
    client.history += [user(prose(9_000)), assistant("Noted.")]
    client.say("Go on.")
    answered.set()
    assert waited.get(timeout=10)


def test_indexing_reads_each_entry_back_about_once_however_long_the_timeline(store):
    talk = store.start(budget=None)

    def rows_for_a_hundred():
        with rows_read(store) as rows:
            for step in range(100):
                talk.append(user(prose(400, step)))
        return rows.count

    first, *_, last = (rows_for_a_hundred() for _ in range(4))
    assert stored_passages(store) > 300
    assert last < 1.3 * first < 100 * 10
