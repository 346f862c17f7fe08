"""What a restore must never expose or destroy, and snapshots that must go or be missed."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from samples import user
from trees import contents, put, size

import timeslip
from timeslip import folders
from timeslip.cli.upkeep import check
from timeslip.workspace import restoring
from timeslip.workspace.snapshots import Snapshots


def modes(work):
    return {str(path.relative_to(work)): path.stat().st_mode & 0o7777 for path in work.rglob("*")}


def test_deleted_files_and_folders_come_back_with_their_permissions(store, work):
    put(work, dict.fromkeys(["key", "plain", "other", "run", "vault/inner/a", "drop/a"], "x"))
    t = store.start(workspace=work)
    for path, mode in {"key": 0o600, "other": 0o440, "run": 0o750, "vault": 0o700, "drop": 0o1777}.items():
        (work / path).chmod(mode)
    before, id = modes(work), t.append(user("Only permissions have changed."))
    shutil.rmtree(work)
    work.mkdir()
    store.restore(id)
    assert modes(work) == before


def test_an_undo_brings_a_private_file_back_private(store, work):
    t = store.start(workspace=work)
    put(work, {"vault/key": "x"})
    (work / "vault/key").chmod(0o600)
    (work / "vault").chmod(0o700)
    store.restore(store.restore(t.head).undo)
    assert modes(work) == {"vault": 0o700, "vault/key": 0o600}


@pytest.mark.parametrize("path", ["vault", "vault/key"])
@pytest.mark.parametrize("private", ["then", "now"])
def test_a_restore_lets_in_nobody_who_was_shut_out_then_or_now(store, work, path, private):
    put(work, {"vault/key": "secret"})
    opened = (work / path).stat().st_mode
    (work / path).chmod(opened & 0o700 if private == "then" else opened)
    t = store.start(workspace=work)
    put(work, {"vault/key": "blank"})
    (work / path).chmod(opened & 0o700 if private == "now" else opened)
    store.restore(t.head)
    assert (work / "vault/key").read_text() == "secret"
    assert any(mode & 0o077 == 0 for mode in modes(work).values())


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second group")
def test_a_file_comes_back_with_its_group(store, work):
    put(work, {"key": "x"})
    os.chown(work / "key", -1, 4242)
    t = store.start(workspace=work)
    (work / "key").unlink()
    store.restore(t.head)
    assert (work / "key").stat().st_gid == 4242


def test_a_snapshot_with_no_permissions_restores_what_has_gone_as_private(store, work, monkeypatch):
    def as_released(self, tree, left, access):
        return self.repository.git("commit-tree", tree, given=json.dumps(left).encode()).strip().decode()

    put(work, {"gone/a": "1", "kept": "1"})
    (work / "kept").chmod(0o640)
    with monkeypatch.context() as patch:
        patch.setattr(Snapshots, "_commit_tree", as_released)
        before, t = contents(work), store.start(workspace=work)
    shutil.rmtree(work / "gone")
    put(work, {"kept": "22"})
    store.restore(t.head)
    assert contents(work) == before
    assert modes(work) == {"gone": 0o700, "gone/a": 0o600, "kept": 0o640}


@pytest.mark.parametrize("end", ["closed", "dropped"])
def test_an_in_memory_stores_snapshots_go_with_it_and_no_others_do(store, work, end):
    put(work, {"a": "kept"})
    kept, memory, living = store.start(workspace=work).head, timeslip.open(":memory:"), timeslip.open(":memory:")
    alive = living.start(workspace=work).head
    put(work, {"a": os.urandom(2**18)})
    memory.start(workspace=work)
    assert size(folders.snapshots()) > 2**18
    if end == "closed":
        memory.close()
    else:
        del memory
        gc.collect()
    assert size(folders.snapshots()) < 20_000
    for owner, id in ((store, kept), (living, alive)):
        put(work, {"a": "spoilt"})
        owner.restore(id)
        assert (work / "a").read_text() == "kept"
    living.close()


@pytest.mark.parametrize("killed", [False, True])
def test_an_in_memory_stores_snapshots_do_not_outlast_its_process(store, work, tmp_path, killed):
    put(work, {"a": os.urandom(2**18)})
    program = "import os, sys, timeslip; s = timeslip.open(':memory:'); s.start(workspace=sys.argv[1])"
    if killed:
        ended = subprocess.run([sys.executable, "-c", f"{program}; os.kill(os.getpid(), 9)", work])
        assert ended.returncode == -signal.SIGKILL
        (tmp_path / "another").mkdir()
        store.start(workspace=tmp_path / "another")
    else:
        subprocess.run([sys.executable, "-c", program, work], check=True)
    assert size(folders.snapshots()) < 20_000


def test_an_in_memory_store_does_not_rewind_a_store_in_its_workspace(work):
    with timeslip.open(":memory:") as memory:
        t = memory.start(workspace=work)
        with timeslip.open(work / "work.db") as other:
            other.start(workspace=work)
        assert memory.restore(t.head).left_alone == {"work.db": "a timeslip store"}


def test_undoing_a_restore_spares_an_ignored_store_that_has_taken_a_restored_path(store, work):
    put(work, {"work.db": "a plain file"})
    t = store.start(workspace=work)
    (work / "work.db").unlink()
    undo = store.restore(t.head).undo
    (work / "work.db").unlink()
    put(work, {".gitignore": "*.db"})
    with timeslip.open(work / "work.db") as other:
        other.start(workspace=work)
    left_alone = store.restore(undo).left_alone
    assert (work / "work.db").exists()
    assert left_alone["work.db"] == "a timeslip store"


@pytest.mark.parametrize(
    ("source", "target", "at", "edited"),
    [
        ("src", "lib", "lib/local.cfg", False),
        ("src", "lib", "lib/local.cfg", True),
        ("src", "lib", "lib/data/deep/rows", True),
        ("src/local.cfg", "renamed", "renamed", False),
        ("src/local.cfg", "src/main.py", "src/main.py", False),
        ("src/data/deep/rows", "rows", "rows", False),
    ],
)
def test_an_unsaved_file_that_was_moved_is_not_destroyed(store, work, source, target, at, edited):
    put(work, {".gitignore": "/src/local.cfg\n/src/data/\n", "src/main.py": "code"})
    put(work, {"src/local.cfg": "only copy", "src/data/deep/rows": "only copy"})
    t = store.start(workspace=work)
    (work / source).rename(work / target)
    if edited:
        put(work, {at: "only copy, edited"})
    put(work, {"new.py": "made since"})
    restored = store.restore(t.head)
    assert (work / at).read_text().startswith("only copy")
    assert "may have been moved" in restored.left_alone[at]
    assert not (work / "new.py").exists()
    assert not (work / "lib/main.py").exists()


def test_a_saved_file_that_was_replaced_by_an_older_copy_goes_back(store, work):
    put(work, {".gitignore": "__pycache__/\n", "a.py": "good", "__pycache__/a.pyc": "1"})
    t = store.start(workspace=work)
    put(work, {"a.py": "an old version", "__pycache__/b.pyc": "2"})
    os.utime(work / "a.py", (1e9, 1e9))
    store.restore(t.head)
    assert (work / "a.py").read_text() == "good"


def interrupt(store, id, monkeypatch, *, before, paths=()):
    write = restoring._write

    def stopping(workspace, step, *rest):
        if step.path == before:
            raise KeyboardInterrupt
        write(workspace, step, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_write", stopping)
        with pytest.raises(KeyboardInterrupt):
            store.restore(id, paths=paths)


def test_undoing_a_finished_restore_takes_back_every_attempt_and_keeps_edits_between(store, work, monkeypatch):
    put(work, dict.fromkeys([".gitignore", "a", "b", "c", "d", "slot"], "old"))
    old, t = contents(work), store.start(workspace=work)
    (work / "slot").unlink()
    put(work, dict.fromkeys(["a", "b", "c", "d", "slot/key", "vault/key", "x.log"], "new") | {".gitignore": "*.log"})
    (work / "vault").chmod(0o700)
    (work / "vault/key").chmod(0o600)
    new, permissions = contents(work), modes(work)
    interrupt(store, t.head, monkeypatch, before="c")
    interrupt(store, t.head, monkeypatch, before="d")
    put(work, {"a": "edited between"})
    undo = store.restore(t.head).undo
    assert contents(work) == old | {"x.log": new["x.log"]}
    assert not (work / "vault").exists()
    store.restore(undo)
    assert contents(work) == new | {"a": (b"edited between", False)}
    assert modes(work) == permissions


def test_a_restore_of_other_paths_leaves_an_interrupted_one_to_be_finished(store, work, monkeypatch):
    put(work, dict.fromkeys(["src/a", "src/b", "other"], "old"))
    t = store.start(workspace=work)
    put(work, dict.fromkeys(["src/a", "src/b", "other"], "new"))
    interrupt(store, t.head, monkeypatch, before="src/b", paths=["src"])
    store.restore(t.head, paths=["other"])
    store.restore(store.restore(t.head, paths=[work / "src"]).undo)
    assert [(work / path).read_text() for path in ("src/a", "src/b", "other")] == ["new", "new", "old"]


def test_a_copy_made_by_hand_says_which_snapshots_its_original_has_freed(work, tmp_path):
    put(work, {"a": "1"})
    with timeslip.open(tmp_path / "a.db") as store:
        t = store.start(workspace=work)
        first = t.head
        put(work, {"a": "22"})
        second = t.append(user("Go."))
    copy = str(shutil.copy(tmp_path / "a.db", tmp_path / "b.db"))
    assert CliRunner().invoke(check, ["--store", copy]).exit_code == 0
    with timeslip.open(tmp_path / "a.db") as store:
        store.delete(first)
    checked = CliRunner().invoke(check, ["--store", copy])
    assert checked.exit_code == 1
    assert all(f"at entry {id}, is missing" in checked.stdout for id in (first, second))
    with timeslip.open(copy) as store, pytest.raises(timeslip.WorkspaceError, match=f"at entry {first}, is missing"):
        store.restore(first)
    assert (work / "a").read_text() == "22"
