"""Snapshots that a store shares with its copies."""

import random
import shutil

import pytest
from samples import assistant, cli, user
from trees import put, size

import timeslip
from timeslip import FileChange, folders
from timeslip.cli.upkeep import copy
from timeslip.upkeep import copying
from timeslip.workspace import repository

pytestmark = pytest.mark.slow


@pytest.mark.contract
@pytest.mark.parametrize("first", [0, 1], ids=["source", "copy"])
def test_a_store_and_its_copy_each_keep_the_snapshots_until_both_delete_them(store, location, work, tmp_path, first):
    noise = random.Random(0).randbytes(2**18)
    put(work, {"binary": noise})
    id = store.start(workspace=work).append(user("Go."))
    assert cli("copy", location, tmp_path / "copy.db").returncode == 0
    (work / "binary").unlink()
    with timeslip.open(tmp_path / "copy.db") as copy:
        one, other = (copy, store) if first else (store, copy)
        one.delete(id)
        other.restore(id)
        assert (work / "binary").read_bytes() == noise
        other.delete(id)
    assert size(folders.snapshots()) < 20_000


@pytest.mark.parametrize("restored", [False, True])
def test_what_only_a_backup_kept_is_freed_once_it_has_gone_unless_it_was_restored(location, work, tmp_path, restored):
    backup = tmp_path / "backup.db"
    with timeslip.open(location) as store:
        put(work, {"binary": random.Random(0).randbytes(2**18)})
        id = store.start(workspace=work).append(user("Go."))
        assert cli("copy", location, backup).returncode == 0
        (work / "binary").unlink()
        store.delete(id)
    backup.replace(location) if restored else backup.unlink()
    with timeslip.open(location) as store:
        store.delete(store.start(workspace=work).head)
        assert (size(folders.snapshots()) > 2**18) == restored
        if restored:
            assert store.restore(id).changes == [FileChange("binary", "added")]


def test_a_copy_that_cannot_share_the_snapshots_copies_nothing(store, location, work, tmp_path):
    store.start(workspace=work)
    (lock := repository.Repository(work.resolve()).path / "timeslip.lock").unlink()
    lock.mkdir()
    assert "cannot work on" in cli("copy", location, tmp_path / "copy.db").stderr
    lock.rmdir()
    assert "Copied 1 entry" in cli("copy", location, tmp_path / "copy.db").stdout


@pytest.fixture
def saved(work, tmp_path, monkeypatch):
    """An entry in `a.db`, whose snapshot is all that is left of a large file."""
    monkeypatch.chdir(tmp_path)
    put(work, {"binary": random.Random(0).randbytes(2**18)})
    with timeslip.open("a.db") as store:
        id = store.start(workspace=work).append(user("Go."))
    (work / "binary").unlink()
    return id


def delete(location, id):
    with timeslip.open(location) as store:
        store.delete(id)


def delete_another(location, work):
    with timeslip.open(location) as store:
        store.delete(store.start(workspace=work).head)


def restored(location, id):
    with timeslip.open(location) as store:
        return store.restore(id).changes == [FileChange("binary", "added")]


def test_a_backup_put_back_by_hand_keeps_its_snapshots_once_it_has_been_used(saved, work):
    copy.callback("a.db", "b.db")
    delete("a.db", saved)
    shutil.copy("b.db", "a.db")
    delete_another("a.db", work)
    delete("b.db", saved)
    assert restored("a.db", saved)


def test_a_moved_store_keeps_the_earlier_snapshots_of_a_conversation_that_goes_on(saved):
    copy.callback("a.db", "b.db")
    shutil.move("b.db", "moved.db")
    with timeslip.open("moved.db") as store:
        store.at(saved).append(assistant("Done."))
    delete("a.db", saved)
    assert restored("moved.db", saved)


@pytest.mark.filterwarnings("ignore:.*its text may stay")
def test_a_conversation_deleted_during_a_copy_has_its_snapshots_in_the_copy(saved, monkeypatch):
    rebuild = copying.rebuild_index
    monkeypatch.setattr(copying, "rebuild_index", lambda target: (delete("a.db", saved), rebuild(target)))
    copy.callback("a.db", "b.db")
    with pytest.raises(timeslip.NotFound):
        restored("a.db", saved)
    assert restored("b.db", saved)


def test_a_new_backup_under_an_old_name_keeps_nothing_of_the_old_one(saved, work, tmp_path):
    copy.callback("a.db", "b.db")
    with timeslip.open("a.db") as store:
        store.start(workspace=work)
        store.delete(saved)
    (tmp_path / "b.db").unlink()
    assert size(folders.snapshots()) > 2**18
    copy.callback("a.db", "b.db")
    assert size(folders.snapshots()) < 20_000


def test_a_deleted_conversation_is_freed_though_the_store_that_deleted_it_has_gone(saved, work, tmp_path):
    copy.callback("a.db", "b.db")
    delete("a.db", saved)
    copy.callback("a.db", "c.db")
    (tmp_path / "a.db").unlink()
    delete_another("c.db", work)
    assert size(folders.snapshots()) > 2**18
    (tmp_path / "b.db").unlink()
    delete_another("c.db", work)
    assert size(folders.snapshots()) < 20_000


def test_a_refused_copy_keeps_no_snapshots(saved):
    with timeslip.open("b.db") as other:
        other.start()
    assert "already has conversations" in cli("copy", "a.db", "b.db").stderr
    delete("a.db", saved)
    assert size(folders.snapshots()) < 20_000
