import json
import os
import random
import shutil
from pathlib import Path

import pytest
from samples import assistant, calling, cli, flat, prose, result, user
from trees import contents, git, put, size

import timeslip
from timeslip import Agent, FileChange, folders
from timeslip.api.store import forest_of
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.files import Restore
from timeslip.workspace.scan import LARGEST_FILE


def test_files_are_saved_at_each_step_and_come_back_only_when_asked(store, work):
    t, ids = store.start(workspace=work), []
    for step, message in enumerate([user("Go."), calling("a"), result("a", "Done."), assistant("Done.")]):
        put(work, {"a.txt": str(step)})
        ids.append(t.append(message))
    put(work, {"a.txt": "mine", "new/b.txt": "mine"})
    assert t.rewind(ids[0]).files is None
    assert (work / "a.txt").read_text() == "mine"
    back = t.rewind(ids[2], restore_files=True)
    assert back.files.changes == [FileChange("new/b.txt", "deleted"), FileChange("a.txt", "modified")]
    assert [path.name for path in work.iterdir()] == ["a.txt"]
    for id, expected in zip([*ids, back.files.undo], ["0", "0", "2", "3", "mine"], strict=True):
        store.restore(id)
        assert (work / "a.txt").read_text() == expected
    assert (work / "new/b.txt").read_text() == "mine"


def test_exact_bytes_come_back_whatever_git_is_configured_to_do(store, work, tmp_path, monkeypatch):
    ran = tmp_path / "ran"
    put(
        tmp_path,
        {"home/.gitconfig": f'[core]\nautocrlf = true\nfsmonitor = touch {ran}\n[filter "x"]\nclean = touch {ran}'},
    )
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(ran))
    odd = ["a b", "new\nline", "-dash", ":(glob)*", "naïve 文", os.fsdecode(b"\xff"), "back\\slash", "git~1", '"q"']
    put(work, {".gitattributes": "* text=auto eol=lf ident filter=x\n*.u working-tree-encoding=UTF-16"})
    put(work, dict.fromkeys(odd, b"one\r\ntwo\n$Id: x $\r\n") | {"a.u": b"odd", "run": "x", "thing": "x", "dir/f": "x"})
    (work / "run").chmod(0o755)
    (work / "link").symlink_to("nowhere")
    before, t = contents(work), store.start(workspace=work)
    for name in (*odd, "thing", "link", "a.u"):
        (work / name).unlink()
    shutil.rmtree(work / "dir")
    (work / "run").chmod(0o600)
    put(work, {"thing/deep/f": "y", "dir": "y", "link": "y"})
    (work / "thing" / "empty").mkdir()
    after, undo = contents(work), store.restore(t.head).undo
    assert contents(work) == before
    assert (work / "run").stat().st_mode & 0o777 == 0o700
    store.restore(undo)
    assert contents(work) == after
    assert not ran.exists()


def test_the_users_repositories_are_never_written_and_nested_files_are_saved(store, work):
    put(work, {"a": "1", "inner/b": "1", "inner/innermost/c": "1"})
    for folder in (work / "inner/innermost", work / "inner", work):
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "First")
    git(work, "clone", "--bare", ".", "mirror.git")
    t = store.start(workspace=work)
    put(work, {"a": "2", "inner/b": "2", "inner/innermost/c": "2"})
    git(work, "commit", "-m", "Second", "a")
    git(work, "push", "mirror.git", "HEAD:refs/heads/more")
    theirs = {path: data for path, data in contents(work).items() if ".git/" in path}
    t.append(user("Go."))
    restored = t.rewind(forest_of(store).tree.get(t.head).parent, restore_files=True).files
    assert [change.path for change in restored.changes] == ["a", "inner/b", "inner/innermost/c"]
    assert restored.left_alone == {"mirror.git/": "a git repository"}
    assert {path: data for path, data in contents(work).items() if ".git/" in path} == theirs


def test_what_was_not_saved_is_left_alone_and_listed(store, work):
    put(work, {".gitignore": ".env\nbuild/\n", ".env": "old", "grows": "old", "later.log": "old", "slot": "old"})
    put(work, {"shrinks": bytes(LARGEST_FILE + 1)})
    t = store.start(workspace=work)
    (work / "slot").unlink()
    put(work, {".gitignore": "*.log\n", ".env": "new", "build/out": "new", "later.log": "new", "slot/x.log": "new"})
    put(work, {"grows": bytes(LARGEST_FILE + 1), "shrinks": "new"})
    before, restored = contents(work), store.restore(t.head)
    assert restored.changes == [FileChange(".gitignore", "modified")]
    assert restored.left_alone == {
        ".env": "ignored",
        "build/out": "ignored",
        "grows": "over 25 MB",
        "later.log": "ignored",
        "shrinks": "over 25 MB",
        "slot": "slot/x.log is in its way",
        "slot/x.log": "ignored",
    }
    store.restore(restored.undo)
    assert contents(work) == before


def test_the_rules_of_an_enclosing_repository_apply_unless_they_ignore_the_workspace(store, work):
    git(work, "init")
    put(work, {".gitignore": "/*\n!/app\n*.log\n**/app/cache/\n/top\n", ".git/info/exclude": "secret\n"})
    for folder, left in (("app", ["a.log", "cache/", "secret"]), ("scratch", [])):
        put(work / folder, dict.fromkeys(["a.log", "cache/x", "secret", "top"], "x"))
        assert list(store.restore(store.start(workspace=work / folder).head).left_alone) == left


def test_the_exclude_files_of_linked_worktrees_and_nested_repositories_apply(store, work):
    git(work, "init")
    git(work, "commit", "--allow-empty", "-m", "First")
    git(work, "worktree", "add", "linked")
    git(work / "linked", "init", "in[n]er")
    put(work, {".git/info/exclude": ".env", "linked/in[n]er/.git/info/exclude": "/key"})
    t = store.start(workspace=work / "linked")
    put(work / "linked", {".env": "x", "in[n]er/key": "x", "key": "x"})
    assert store.restore(t.head).changes == [FileChange("key", "deleted")]


def test_a_repository_that_took_a_files_place_and_an_edit_that_kept_its_date_are_saved(store, work):
    def dated(text):
        put(work, {"dated": text})
        os.utime(work / "dated", (1e9, 1e9))

    put(work, {"lib": "file"})
    dated("1")
    t = store.start(workspace=work)
    dated("2")
    (work / "lib").unlink()
    git(work, "init", "lib")
    put(work, {"lib/x.py": "code"})
    t.append(user("Go."))
    dated("three")
    assert store.restore(t.head).changes == [FileChange("dated", "modified")]
    assert (work / "dated").read_text() == "2"


def test_folders_that_cannot_be_read_or_written_are_left_alone(as_a_user):
    def scenario(home):
        work = home / "work"
        put(work, {"shut/a": "1", "b": "1"})
        with timeslip.open(home / "s.db") as store:
            t = store.start(workspace=work)
            put(work, {"shut/a": "22"})
            (work / "shut").chmod(0)
            t.append(user("Go."))
            (work / "shut").chmod(0o755)
            put(work, {"fixed/a": "1", "b": "2"})
            (work / "fixed").chmod(0o555)
            restored = store.restore(t.head)
        assert restored.changes == [FileChange("b", "modified")]
        assert {"shut/": "unreadable", "fixed/a": "its folder is read-only"}.items() <= restored.left_alone.items()

    as_a_user(scenario)


def test_a_replay_takes_no_snapshots(store, work, tmp_path):
    t = store.start(workspace=work)
    t.append(user("Go."))
    t.append(assistant("Done."))
    before = size(folders.snapshots())
    put(work, {"new": "x"})
    assert cli("replay", t.head, "--store", tmp_path / "store.db").returncode == 0
    assert size(folders.snapshots()) == before


def test_a_store_inside_its_workspace_is_not_rewound(work):
    with timeslip.open(work / "work.db") as store:
        t = store.start(workspace=work)
        first = t.append(user("One."))
        second = t.append(user("Two."))
        assert t.rewind(first, restore_files=True).files.changes == []
        assert len(list(store.at(second).history())) == 2


def test_nothing_is_written_through_a_link(store, work, tmp_path):
    put(work, {"dir/f": "inside", "ignored/f": "inside", "file": "inside"})
    put(tmp_path, {"outside/f": "outside"})
    t = store.start(workspace=work)
    for name in ("dir", "ignored"):
        shutil.rmtree(work / name)
        (work / name).symlink_to(tmp_path / "outside")
    (work / "file").unlink()
    (work / "file").symlink_to(tmp_path / "outside/f")
    put(work, {".gitignore": "ignored"})
    assert store.restore(t.head).left_alone["ignored/f"] == "ignored is in its way"
    assert contents(tmp_path / "outside") == {"f": (b"outside", False)}
    assert contents(work).keys() == {"dir/f", "file", "ignored"}
    with pytest.raises(timeslip.InvalidInput, match="outside the workspace"):
        store.restore(t.head, paths=["../outside"])


def test_a_file_that_changes_after_it_was_saved_stops_the_restore(store, work):
    put(work, {"a": "old", "b": "old"})
    t = store.start(workspace=work)
    put(work, {"a": "new", "b": "new"})
    restore = Restore(forest_of(store), forest_of(store).tree.get(t.head))
    put(work, {"b": "NEW"})
    with pytest.raises(timeslip.WorkspaceError, match=rf"b has changed.*`timeslip restore {t.head} --store"):
        restore.apply("0" * 16)
    assert [(work / name).read_text() for name in "ab"] == ["old", "NEW"]


def test_the_command_previews_asks_limits_and_undoes(store, work, tmp_path):
    at = "--store", tmp_path / "store.db"
    put(work, {"ours": "old\n", "theirs": "old\n"})
    t = store.start(workspace=work)
    first = t.head
    put(work, {"ours": "new\n", "theirs": "new\n"})
    second, changed = t.append(user("Go.")), contents(work)
    assert "-old\n+new" in cli("diff", first, second, "--patch", *at).stdout
    for asked in (cli("restore", first, "--dry-run", *at), cli("restore", first, *at, stdin="n\n")):
        assert "modified ours\n  modified theirs" in asked.stdout
    assert contents(work) == changed
    undo = cli("restore", first, "ours", *at, stdin="y\n").stdout.split("timeslip restore ")[1].split()[0]
    assert [(work / name).read_text() for name in ("ours", "theirs")] == ["old\n", "new\n"]
    put(work, {"theirs": "newer\n"})
    changed |= {"theirs": (b"newer\n", False)}
    assert json.loads(cli("restore", undo, "--yes", "--json", *at).stdout)["changes"][0]["path"] == "ours"
    assert contents(work) == changed


def test_a_model_may_abandon_an_attempt_only_where_the_user_allows_it(store, work):
    def write(text: str) -> str:
        """Write the file."""
        put(work, {"a": text})
        return "Written."

    fold = call("fold", note="The second way fails, for a reason that takes a while to tell.", restore_files=True)
    for allowed, expected in ((True, "good"), (False, "bad")):
        model = ScriptedModel([call("write", text="good"), call("write", text="bad"), fold, "Done."])
        agent = Agent(model=model, tools=[write], store=store, workspace=work, fold_restores_files=allowed)
        run = agent.run_sync("Try.")
        assert (work / "a").read_text() == expected
        assert ("files were put back" in flat(model.requests[-1])) == allowed
        assert ("restore_files" in flat(model.requests[0])) == allowed
        if allowed:
            [saved] = forest_of(store).tree.walk(forest_of(store).tree.get(run.run_id), kinds=["snapshot"])
            store.restore(saved.id)
            assert (work / "a").read_text() == "bad"
            agent.rewind(run.run_id, restore_files=True)
            assert (work / "a").read_text() == "good"


@pytest.mark.parametrize("folder", ["~", "/", "~/..", "nowhere"])
def test_a_home_a_root_or_a_missing_folder_is_refused(store, folder):
    with pytest.raises(timeslip.InvalidInput, match=r"home or root|not a folder"):
        store.start(workspace=folder)


def test_a_conversation_outlives_its_workspace(store, work):
    t = store.start(workspace=work)
    work.rmdir()
    with pytest.warns(timeslip.TimeslipWarning, match="no snapshot was taken"):
        t.append(user("Still here."))
    with pytest.raises(timeslip.NotFound, match="could not be taken"):
        store.restore(t.head)
    with pytest.raises(timeslip.NotFound, match="no workspace"):
        store.start().rewind(store.start().head, restore_files=True)


@pytest.mark.slow
def test_unchanged_content_is_stored_once_and_deleting_frees_it(store, work, tmp_path):
    put(work, {"shared": "kept"})
    other, noise = store.start(workspace=work), random.Random(0).randbytes(2**20)
    put(work, {"binary": noise})
    t = store.timeline("doomed", workspace=work)
    for turn in range(100):
        put(work, {"small": str(turn // 10)})
        t.append(user("Go."))
    assert len(noise) < size(folders.snapshots()) < 1.1 * len(noise)
    assert "nothing was changed" in cli("delete", "doomed", "--store", tmp_path / "store.db", stdin="").stderr
    assert "Deleted 1" in cli("delete", "doomed", "--yes", "--store", tmp_path / "store.db").stdout
    assert size(folders.snapshots()) < 20_000
    assert (work / "binary").read_bytes() == noise
    (work / "shared").unlink()
    store.restore(other.head, paths=["shared"])
    assert (work / "shared").read_text() == "kept"
    with pytest.raises(timeslip.NotFound, match="deleted"):
        t.append(assistant("Too late."))


@pytest.mark.slow
def test_a_store_grows_linearly_shares_prefixes_and_gives_its_space_back(tmp_path):
    path = Path(tmp_path, "s.db")

    def grown(work):
        with timeslip.open(path) as store, forest_of(store).database.transaction():
            work(store)
        return path.stat().st_size

    def turns(store):
        t = store.timeline("long", budget=1_000)
        for turn in range(2_500):
            t.append(user(prose(6, turn)))
            t.append(assistant("Yes."))

    def forks(store):
        t = store.timeline("long")
        for number in range(100, 10_001, 100):
            store.at(t._head.locate(number).id).append(user("Or?"))

    empty = grown(lambda store: store.timeline("other").append(user("The zebra stays.")))
    half, whole, forked = grown(turns), grown(turns), grown(forks)
    assert whole - half < 1.2 * (half - empty)
    assert forked - whole < 100 * 1_000
    with timeslip.open(path) as store:
        store.delete("long")
        assert sum(file.stat().st_size for file in tmp_path.glob("s.db*") if "shm" not in file.name) < 2 * empty
        assert store.timeline("other").recall("zebra")
        assert list(store.timeline("long").history()) == []
