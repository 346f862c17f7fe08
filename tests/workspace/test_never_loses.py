"""Random edits, restores and undos, and real kills."""

import os
import random
import shutil
import signal
import time
import warnings

import pytest
from samples import user
from trees import contents, git, put

import timeslip
from timeslip.workspace.snapshots import DRAFT

pytestmark = pytest.mark.slow

NAMES = ["a", "b", "c.log", "d e"]


def edit(chance, work):
    path = work.joinpath(*chance.choices(NAMES, k=chance.randint(1, 3)))
    for folder in reversed(path.relative_to(work).parents[:-1]):
        if (work / folder).is_symlink() or (work / folder).is_file():
            (work / folder).unlink()
        (work / folder).mkdir(exist_ok=True)
    kind = chance.choice(["write", "write", "write", "link", "delete", "chmod", "ignore"])
    if kind == "ignore":
        (work / ".gitignore").write_text(chance.choice(["", "*.log\n", "b/\n", "/a\n"]))
    elif kind == "chmod" and path.is_file() and not path.is_symlink():
        path.chmod(path.stat().st_mode ^ 0o100)
    else:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif kind != "write" or path.is_symlink():
            path.unlink(missing_ok=True)
        if kind == "write":
            path.write_bytes(chance.randbytes(4))  # one size, so that only the content tells them apart
        elif kind == "link":
            path.symlink_to(chance.choice(["..", "a", "nowhere"]))


def spared(path, left_alone):
    return any(path == one or path.startswith(one.rstrip("/") + "/") for one in left_alone)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIMESLIP_TEST_SEEDS", "4"))))
def test_random_edits_restores_and_undos_never_lose_a_byte(store, work, seed):
    chance, t = random.Random(seed), store.start(workspace=work)
    saved, undos = {t.head: {}}, set()
    for _ in range(12):
        for _ in range(chance.randint(1, 8)):
            edit(chance, work)
        if chance.random() < 0.5:
            saved[t.append(user("Go."))] = contents(work)
            continue
        before, target = contents(work), chance.choice(list(saved))
        restored = store.restore(target)
        after = contents(work)
        for path in before.keys() | after.keys() | saved[target].keys():
            if not spared(path, restored.left_alone):
                assert after.get(path) == saved[target].get(path), path
            elif after.get(path) != before.get(path):
                assert target in undos  # which alone may touch an ignored file, and only one that a restore wrote
                assert after.get(path) == saved[target].get(path), path
        if restored.undo:
            saved[restored.undo] = before
            undos.add(restored.undo)
            undone = store.restore(restored.undo)
            assert contents(work) == before
            if chance.random() < 0.5 and undone.undo:
                store.restore(undone.undo)


def killed(work, until):
    """Run `work` in a process of its own, and kill it, with any git that it has started, once `until` holds."""
    if (child := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            work()
            signal.pause()
        finally:
            os._exit(1)
    os.setpgid(child, child)
    deadline = time.monotonic() + 60
    while not until() and time.monotonic() < deadline:
        time.sleep(0.0002)
    os.killpg(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


def test_a_kill_during_a_snapshot_changes_nothing_and_the_next_one_works(work, tmp_path):
    put(work, {"inner/a": "1"})
    git(work / "inner", "init")
    chance, path = random.Random(0), tmp_path / "s.db"
    with timeslip.open(path) as store:
        store.timeline("t", workspace=work)
    for attempt in range(10):
        put(work, {f"inner/{n}": f"{attempt} {n}" for n in range(30)})
        before, end = contents(work), time.monotonic() + chance.uniform(0.005, 0.08)
        killed(lambda: timeslip.open(path).timeline("t").append(user("Go.")), lambda end=end: time.monotonic() > end)
        assert contents(work) == before
    with timeslip.open(path) as store, warnings.catch_warnings(action="error"):
        id = store.timeline("t").append(user("Go."))
        put(work, {"inner/0": "spoilt"})
        store.restore(id)
    assert contents(work) == before


@pytest.mark.parametrize("then", ["finish", "undo"])
@pytest.mark.parametrize("reached", [0, 150])
def test_a_restore_that_is_killed_can_be_finished_or_undone(work, tmp_path, then, reached):
    path = tmp_path / "s.db"
    put(work, {f"{n:03}": f"old {n}" for n in range(500)})
    with timeslip.open(path) as store:
        old, target = contents(work), store.start(workspace=work).head
    put(work, {f"{n:03}": "new" for n in range(520)})
    new = contents(work)
    killed(lambda: timeslip.open(path).restore(target), lambda: (work / f"{reached:03}").read_text() != "new")
    assert all(data in (old.get(name), new.get(name)) for name, data in contents(work).items() if DRAFT not in name)
    with timeslip.open(path) as store:
        with pytest.warns(timeslip.TimeslipWarning, match="a restore was interrupted") as told:
            store.start(workspace=work)
        undo = str(told[0].message).split()[-3]
        if then == "finish":
            undo = store.restore(target).undo
            assert contents(work) == old
        store.restore(undo)
    assert contents(work) == new
