"""Snapshots of a workspace in which another program is writing."""

import os
import shutil
import subprocess
import sys

import pytest
from samples import user
from trees import put

import timeslip

pytestmark = pytest.mark.filterwarnings("error::timeslip.TimeslipWarning")

DIES = 'touch "$GIT_DIR/index.lock"; mkdir "$GIT_DIR/objects/tmp_objdir-$$"; kill -KILL $$'


@pytest.fixture
def before_git(tmp_path, monkeypatch):
    """Runs a line of shell before each git command with a given option, if its input names the file `busy`."""
    real = shutil.which("git")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def install(option, line):
        script = f"""#!/bin/sh
            case " $* " in *" {option} "*)
                cat > "{tmp_path}/input"
                exec < "{tmp_path}/input"
                if grep -qa busy "{tmp_path}/input" || [ {option} = status ]; then {line}; fi
            esac
            exec "{real}" "$@"
        """
        put(tmp_path, {"bin/git": script})
        (tmp_path / "bin/git").chmod(0o755)

    return install


@pytest.mark.contract
@pytest.mark.parametrize("writing", [f"echo more >> busy; {DIES}", "echo more >> busy"], ids=["kills git", "grows"])
def test_a_file_that_never_holds_still_is_left_alone_and_the_others_are_saved(store, work, before_git, writing):
    put(work, {"a": "first", "busy": "first"})
    timeline = store.start(workspace=work)
    put(work, {"a": "second", "busy": "second", "z": "second"})
    before_git("--add", writing)
    point = timeline.append(user("Go."))
    before_git("--add", ":")
    put(work, {"a": "third", "busy": "the only copy", "z": "third"})

    restored = store.restore(point)

    assert restored.left_alone == {"busy": "being written"}
    assert [(work / name).read_text() for name in ("a", "busy", "z")] == ["second", "the only copy", "second"]
    assert not list(timeslip.folders.snapshots().glob("*/objects/tmp_*"))


def test_a_restore_does_not_touch_a_file_that_it_could_not_save_first(store, work, before_git):
    put(work, {"a": "first", "busy": "first"})
    point = store.start(workspace=work).append(user("Go."))
    put(work, {"a": "second", "busy": "second"})
    before_git("--add", f"echo more >> busy; {DIES}")

    assert store.restore(point).left_alone == {"busy": "being written"}
    assert (work / "a").read_text() == "first"
    assert (work / "busy").read_text().startswith("secondmore")


def test_a_file_that_changes_once_while_it_is_read_is_read_again(store, work, before_git):
    timeline = store.start(workspace=work)
    put(work, {"busy": "half"})
    before_git("--add", f"if grep -q half busy; then printf whole > busy; {DIES}; fi")
    point = timeline.append(user("Go."))
    (work / "busy").unlink()
    store.restore(point)
    assert (work / "busy").read_text() == "whole"


def test_a_file_that_kills_git_as_it_is_compared_does_not_cost_the_snapshot(store, work, before_git):
    put(work, {"busy": "first"})
    timeline = store.start(workspace=work)
    put(work, {"busy": "the second"})
    before_git("status", f"if git ls-files | grep -q busy; then {DIES}; fi")
    point = timeline.append(user("Go."))
    (work / "busy").unlink()
    store.restore(point)
    assert (work / "busy").read_text() == "the second"


def test_a_failure_that_no_writer_explains_is_still_reported(store, work, before_git):
    timeline = store.start(workspace=work)
    put(work, {"busy": "still"})
    before_git("--add", "echo No space left >&2; exit 128")
    with pytest.warns(timeslip.TimeslipWarning, match="No space left"):
        timeline.append(user("Go."))


@pytest.mark.slow
def test_no_snapshot_is_lost_to_a_process_that_keeps_rewriting_a_file(store, work):
    timeline, points = store.start(workspace=work), []
    rewriting = """
import os, pathlib, time
data = os.urandom(2_000_000)
while True:
    pathlib.Path("busy").write_bytes(data)
    print(flush=True)
    time.sleep(0.01)
"""
    with subprocess.Popen([sys.executable, "-c", rewriting], cwd=work, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for number in range(8):
                put(work, {"a": str(number)})
                points.append(timeline.append(user("Go.")))
        finally:
            writer.kill()
    for number, point in enumerate(points):
        store.restore(point)
        assert (work / "a").read_text() == str(number)
        assert (work / "busy").exists()
