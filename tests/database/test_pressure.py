"""A SQLite store with little disk, no right to write, or a writer in the way."""

import itertools
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from samples import prose, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.errors import StoreError
from timeslip.upkeep import copying, erasure
from timeslip.upkeep.checking import check

pytestmark = pytest.mark.usefixtures("indexed")
HUNG = 20  # seconds, after which a thread is taken to be stuck


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def before_each_statement(monkeypatch, callback):
    connect = sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(callback)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)


@pytest.mark.slow
def test_deleting_fits_on_a_disk_that_is_77_percent_full_and_frees_space(location, tmp_path, monkeypatch):
    with timeslip.open(location) as store:
        for n in range(20):
            t = store.start(budget=None)
            for _ in range(8):
                t.append(user(f"only{n}here " + " ".join(os.urandom(5).hex() for _ in range(1_000))))
    full, sizes = size(tmp_path), []
    before_each_statement(
        monkeypatch,
        lambda sql: sql.startswith(("--", "INSERT", "DELETE", "REPLACE", "SELECT")) or sizes.append(size(tmp_path)),
    )
    with timeslip.open(location) as store:
        forest = forest_of(store)
        assert erasure.delete(forest, range(1, 16)) == 15
        assert max(sizes) < full / 0.77
        assert size(tmp_path) < full * 0.3
        assert check(forest).problems == []
        assert forest.database.rows("PRAGMA freelist_count") == [(0,)]
    assert b"only0here" not in (tmp_path / "store.db").read_bytes()


@pytest.mark.slow
def test_the_index_outlasts_a_thousand_deletions(location):
    with timeslip.open(location) as store:
        forest = forest_of(store)
        forest.database.rows("PRAGMA synchronous = OFF")
        store.start().append(user(" ".join(f"word{n}" for n in range(1_500))))
        for _ in range(1_100):
            store.delete(store.start().append(user("Soon gone.")))
        assert check(forest).problems == []


def test_a_prune_during_a_long_read_merges_the_index_only_once(location, monkeypatch):
    statements = []
    before_each_statement(monkeypatch, statements.append)
    with timeslip.open(location) as store, timeslip.open(location) as reader:
        for n in range(10):
            store.start().append(user(prose(20, n)))
        with forest_of(reader).database.snapshot():
            assert len(reader.conversations()) == 10
            with pytest.warns(timeslip.TimeslipWarning, match="its text may stay"):
                assert erasure.delete(forest_of(store), range(1, 11)) == 10
    assert sum("'merge', -" in sql for sql in statements) == 1


def no_room(*_, **__):
    raise StoreError("database or disk is full")


@pytest.mark.parametrize("location", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True)
def test_an_erasure_whose_clean_up_fails_says_that_it_was_committed(store, monkeypatch):
    id = store.start().append(user("The key is tok-4471-secret."))
    monkeypatch.setattr(forest_of(store).database, "scrub", no_room)
    with pytest.raises(StoreError, match=r"redaction was committed.*may still hold.*disk is full"):
        store.redact("tok-4471-secret")
    assert list(store.at(id).history()) == [user("The key is [redacted].")]
    with pytest.raises(StoreError, match=r"deleted is gone.*disk is full"):
        store.delete(id)
    assert store.conversations() == []


@pytest.mark.parametrize("erase", ["redact", "delete"])
def test_an_erased_word_leaves_the_index_though_another_writes_during_the_clean_up(location, monkeypatch, erase):
    with timeslip.open(location) as store, timeslip.open(location) as other:
        store.start().append(user(" ".join(f"w{n * 7919 % 10**6}x{n}" for n in range(50_000))))
        id = store.start().append(user("The token is zzqxwvkjhgfdzzq."))
        database, writer, steps = forest_of(store).database, other.start(), itertools.count(1)
        database.scrub()
        between_steps = database._reuse_log

        def write_once():
            if next(steps) == 3:
                for _ in range(3):
                    writer.append(user("Hello"))
            return between_steps()

        monkeypatch.setattr(database, "_reuse_log", write_once)
        getattr(store, erase)({"redact": "zzqxwvkjhgfdzzq", "delete": id}[erase])
        assert len(list(writer.history())) == 3
    assert b"qxwvkjhgfdzzq" not in Path(location).read_bytes()


def test_a_deletion_that_is_interrupted_after_its_commit_is_still_cleaned_up(store, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    id, database, scrubbed = store.start().append(user("Hello")), forest_of(store).database, []
    monkeypatch.setattr(database, "_make_room", interrupt)
    monkeypatch.setattr(database, "scrub", lambda thorough: scrubbed.append(thorough))
    with pytest.raises(KeyboardInterrupt):
        store.delete(id)
    assert (store.conversations(), scrubbed) == ([], [False])


def test_a_prune_that_has_to_stop_says_how_far_it_got(store, monkeypatch):
    forest = forest_of(store)
    for n in range(3):
        store.start().append(user(prose(20, n)))
    remove = forest.remove
    monkeypatch.setattr(forest, "remove", lambda number: no_room() if number == 3 else remove(number))
    monkeypatch.setattr(forest.database, "scrub", no_room)
    with pytest.raises(StoreError, match=r"deleted 2 of the conversations.*disk is full"):
        erasure.delete(forest, [1, 2, 3])
    assert len(store.conversations()) == 1


@pytest.mark.parametrize("left", [[], ["-wal"], ["-wal", "-shm"]])
@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o500, 0o400), (0o500, 0o600), (0o700, 0o400)])
def test_a_read_only_store_is_read_checked_and_copied_whole_and_can_be_written_later(
    as_a_user, left, folder_mode, file_mode
):
    def scenario(home):
        (folder := home / "odd ?#% name").mkdir()
        path = folder / "s.db"
        with timeslip.open(home / "live.db") as store:
            store.timeline("main").append(user("Hello"))
            for suffix in ["", *left]:
                shutil.copy(home / f"live.db{suffix}", f"{path}{suffix}")
        if not left:
            shutil.copy(home / "live.db", path)
        files = sorted(folder.iterdir())
        for file in files:
            file.chmod(file_mode)
        folder.chmod(folder_mode)
        with timeslip.open(path) as store:
            assert list(store.find("main").history()) == [user("Hello")]
            assert check(forest_of(store)).problems == []
            with timeslip.open("copy.db") as new:
                copying.copy(forest_of(store), forest_of(new))
        assert sorted(folder.iterdir()) == files
        folder.chmod(0o700)
        for file in files:
            file.chmod(0o600)
        for one in (path, "copy.db"):
            with timeslip.open(one) as store:
                store.timeline("main").append(user("More"))
                assert list(store.find("main").history()) == [user("Hello"), user("More")]

    as_a_user(scenario)


def test_a_read_only_store_that_somebody_then_writes_is_not_read_stale(as_a_user):
    def scenario(home):
        timeslip.open(path := home / "s.db").close()
        path.chmod(0o400)
        with timeslip.open(path) as reader:
            path.chmod(0o600)
            with timeslip.open(path) as writer:
                writer.start()
                with pytest.raises(StoreError, match="has changed since it was opened"):
                    reader.conversations()

    as_a_user(scenario)


def test_a_read_neither_waits_for_another_threads_write_nor_sees_it(store):
    store.timeline("old")
    with ThreadPoolExecutor() as threads, forest_of(store).transaction():
        store.timeline("new")
        assert threads.submit(store.find, "old").result(HUNG) is not None
        assert threads.submit(store.find, "new").result(HUNG) is None


def test_a_writer_that_waits_for_another_process_keeps_trying_and_holds_up_no_read(location, monkeypatch):
    tries = threading.Semaphore(0)
    timeslip.open(location).close()
    before_each_statement(monkeypatch, lambda sql: sql == "BEGIN IMMEDIATE" and tries.release())
    with timeslip.open(location) as store, ThreadPoolExecutor() as threads:
        with closing(sqlite3.connect(location)) as other:
            other.execute("BEGIN EXCLUSIVE")
            writing = threads.submit(store.start)
            assert all(tries.acquire(timeout=HUNG) for _ in range(5))
            assert threads.submit(store.conversations).result(HUNG) == []
        writing.result(HUNG)
        assert len(store.conversations()) == 1
