import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from samples import chatter, rows_read, user

import timeslip
from timeslip.database import sqlite

pytestmark = pytest.mark.usefixtures("indexed")


def test_a_new_store_is_private_versioned_and_logs_ahead(tmp_path):
    path = tmp_path / "new" / "s.db"
    with timeslip.open(path) as store:
        assert store._forest.database.rows("PRAGMA synchronous") == [(2,)]
    assert path.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(path)) as raw:
        assert raw.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert raw.execute("PRAGMA user_version").fetchone() == (4,)


def foreign_database(path):
    with closing(sqlite3.connect(path)) as raw:
        raw.execute("CREATE TABLE theirs (x)")


def newer_store(path):
    timeslip.open(path).close()
    with closing(sqlite3.connect(path)) as raw:
        raw.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("My diary. " * 500), "not a timeslip store"),
        (lambda path: path.write_text("x"), "not a timeslip store"),
        (foreign_database, "another program's"),
        (newer_store, "version 99"),
    ],
)
def test_a_file_that_is_not_our_store_is_refused_untouched(tmp_path, make, cause):
    path = tmp_path / "file"
    make(path)
    before = path.read_bytes()
    with pytest.raises(timeslip.StoreError, match=cause):
        timeslip.open(path)
    assert path.read_bytes() == before


def test_a_migration_runs_once_and_a_failing_one_changes_nothing(tmp_path, monkeypatch):
    path, first = tmp_path / "s.db", sqlite.MIGRATIONS
    with timeslip.open(path) as store:
        head = store.start().append(user("Hello"))
    monkeypatch.setattr(sqlite, "MIGRATIONS", [*first, ("CREATE TABLE later (x)", "NONSENSE")])
    with pytest.raises(timeslip.StoreError):
        timeslip.open(path)
    monkeypatch.setattr(sqlite, "MIGRATIONS", [*first, ("CREATE TABLE later (x)",)])
    for _ in range(2):
        with timeslip.open(path) as store:
            assert list(store.at(head).history()) == [user("Hello")]


def test_an_acknowledged_append_survives_a_kill(tmp_path):
    program = """
import itertools, sys, timeslip
t = timeslip.open(sys.argv[1]).timeline("main", budget=500)
for n in itertools.count():
    t.append({"role": "user", "content": f"message {n} " * 20})
    print(n, flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / "s.db"], stdout=subprocess.PIPE) as child:
        lines = [child.stdout.readline() for _ in range(60)]
        child.send_signal(signal.SIGKILL)
        lines += child.stdout.readlines()
    with timeslip.open(tmp_path / "s.db") as store:
        history = list(store.timeline("main").history())
    assert history[: len(lines)] == [user(f"message {n} " * 20) for n in range(len(lines))]


def test_threads_can_share_a_timeline(store):
    t = store.start(budget=600)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: t.append(user(str(n))), range(200)))
    assert sorted(int(message["content"]) for message in t.history()) == list(range(200))


def test_reopening_and_branching_read_no_more_rows_on_a_long_timeline(tmp_path):
    def rows(turns):
        path = tmp_path / f"{turns}.db"
        with timeslip.open(path) as store:
            t = store.timeline("main", budget=1000)
            for _ in range(turns):
                store.at(t.head).append(user("A branch, so that the main line has to open a segment too"))
                chatter(t, 1)
        with timeslip.open(path) as store, rows_read(store) as read:
            t = store.timeline("main")
            t.context()
            store.at(t.head).append(user("Branch"))
            t.append(user("Go on"))
        return read.count

    assert rows(400) < 1.5 * rows(40) + 20
