"""A store after a killed erasure, a broken index, or a migration by a newer version."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
from samples import cli, user

import timeslip
from timeslip import folders
from timeslip.api.store import forest_of
from timeslip.database import postgres, sqlite
from timeslip.upkeep import copying, erasure
from timeslip.upkeep.checking import check

pytestmark = pytest.mark.usefixtures("indexed")
UNREADABLE_INDEX = Path(__file__).parent.parent / "fixtures" / "unreadable-index.db"  # by 1,002 deletions in format 2
WORD = "zzqxwvkjhgfdzzq"
ERASURES = {"delete": "side", "delete_branch": "side", "redact": WORD}


def on_disk(location):
    files = Path(location).parent.glob(f"{Path(location).name}*")
    return any(WORD[2:].encode() in file.read_bytes() for file in files)


def fill(location, workspace=None):
    with timeslip.open(location) as store:
        t = store.timeline("main", workspace=workspace)
        fork = t.append(user("Hello."))
        t.append(user("This stays."))
        if workspace:
            (workspace / ".env").write_text(WORD)
        store.name(store.at(fork).append(user(f"The token is {WORD}.")), "side")


def killed_after_its_commit(location, erasure):
    def erase():
        store = timeslip.open(location)
        forest_of(store).forget = lambda: os.kill(os.getpid(), signal.SIGKILL)  # the first thing that each then does
        getattr(store, erasure)(ERASURES[erasure])

    child = multiprocessing.get_context("fork").Process(target=erase)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("erasure", ERASURES)
def test_a_killed_erasure_is_wiped_when_the_store_is_next_opened(location, erasure):
    fill(location)
    folders.document_cache().mkdir(parents=True, exist_ok=True)
    (cached := folders.document_cache() / "a.timeslip").write_text(WORD)
    killed_after_its_commit(location, erasure)
    assert on_disk(location)
    with timeslip.open(location) as store:
        assert (on_disk(location), cached.exists()) == (False, False)
        assert check(forest_of(store)).problems == []


@pytest.mark.slow
@pytest.mark.contract
@pytest.mark.parametrize("erasure", ["delete", "delete_branch"])
def test_check_reports_a_killed_deletion_until_a_second_try_has_freed_its_snapshots(location, tmp_path, erasure):
    def objects():
        return {path for path in folders.snapshots().glob("*/objects/*/*") if path.is_file()}

    (work := tmp_path / "work").mkdir()
    fill(location, work)
    before = objects()
    killed = multiprocessing.get_context("fork").Event()

    def stay_up(opened):
        with timeslip.open(location) as store:
            opened.set()
            killed.wait()
            assert objects() == before
            [problem] = check(forest_of(store)).problems
            assert "has not been wiped" in problem
            with pytest.raises(timeslip.NotFound):
                getattr(store, erasure)("side")
            assert check(forest_of(store)).problems == []

    opened = multiprocessing.get_context("fork").Event()  # SQLite's locks do not cross a fork, so each has its own
    server = multiprocessing.get_context("fork").Process(target=stay_up, args=[opened], daemon=True)
    server.start()
    assert opened.wait(60)
    killed_after_its_commit(location, erasure)
    killed.set()
    server.join()
    assert server.exitcode == 0
    assert objects() < before


@pytest.mark.slow
def test_a_wipe_that_a_reader_holds_up_stays_owed(location):
    fill(location)
    with timeslip.open(location) as store, timeslip.open(location) as reader:
        with forest_of(reader).database.snapshot():
            reader.conversations()
            with pytest.warns(timeslip.TimeslipWarning, match="its text may stay"):
                store.delete("side")
            done = cli("check", "--store", location)
            assert (done.returncode, "sound, but a wipe is owed" in done.stdout) == (1, True)
        assert "all is well" in cli("check", "--store", location).stdout
        assert not on_disk(location)


def test_a_wipe_does_not_settle_an_erasure_that_commits_during_it(store, monkeypatch):
    forest = forest_of(store)
    first, scrub = store.start().head, forest.database.scrub
    store.start().append(user(WORD))

    def scrub_and_be_overtaken(thorough):
        remaining = scrub(thorough=thorough)
        with forest.transaction():
            erasure.owe_wipe(forest, 2)
            forest.remove(2)
        return remaining

    monkeypatch.setattr(forest.database, "scrub", scrub_and_be_overtaken)
    store.delete(first)
    assert "has not been wiped" in " ".join(check(forest).problems)


def test_an_index_that_a_thousand_deletions_broke_is_rebuilt_on_opening(location):
    shutil.copy(UNREADABLE_INDEX, location)
    with timeslip.open(location) as store:
        t = store.timeline("kept")
        t.append(user("More quartz."))
        assert len({hit.entry_id for hit in t.recall("quartz")}) == 2
        store.delete(store.start().append(user("Soon gone.")))
        assert check(forest_of(store)).problems == []


def test_a_broken_index_that_cannot_be_rebuilt_is_not_called_a_loss(as_a_user):
    data = UNREADABLE_INDEX.read_bytes()

    def scenario(home):
        (path := home / "old.db").write_bytes(data)
        path.chmod(0o400)
        with timeslip.open(path) as store, timeslip.open("copy.db") as new:
            with pytest.raises(timeslip.StoreError, match=r"no conversation is lost.*--rebuild-index"):
                store.find("kept").recall("quartz")
            copying.copy(forest_of(store), forest_of(new))
            assert new.find("kept").recall("quartz")

    as_a_user(scenario)


@pytest.mark.contract
def test_a_process_whose_store_a_newer_version_migrates_says_so_and_writes_nothing(store, location, monkeypatch):
    t = store.timeline("main")
    t.append(user("Hello."))
    with monkeypatch.context() as newer:
        for kind in (sqlite, postgres):
            newer.setattr(kind, "MIGRATIONS", [*kind.MIGRATIONS, ("UPDATE entries SET kind = 'new' WHERE number = 0",)])
        timeslip.open(location).close()
    uses = [lambda: store.find("main"), lambda: list(t.history()), lambda: t.append(user("More.")), store.start]
    for use in uses:
        with pytest.raises(timeslip.StoreError, match=r"a newer timeslip has moved .* restart this program"):
            use()
    assert forest_of(store).database.rows("SELECT count(*) FROM entries") == [(2,)]
