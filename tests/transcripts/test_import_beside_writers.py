"""An import is made in a draft, so others go on writing meanwhile."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import assistant, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.database import index
from timeslip.transcripts.importing import import_file

pytestmark = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)

CHAT = [user("Where is the kettle?"), assistant("On the stove."), user("And the teapot?"), assistant("In the sink.")]


@pytest.fixture
def log(tmp_path):
    def write(messages, name="chat.json"):
        (tmp_path / name).write_text(json.dumps(messages))
        return tmp_path / name

    return write


def midway(action):
    """A listener to an import's progress, which acts once, from another thread, when half of the work is done."""
    waiting = [action]

    def listen(share):
        if share >= 0.5 and waiting:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(waiting.pop()).result()

    return listen


def assert_sound(store):
    forest = forest_of(store)
    for number in forest.tree.conversations():
        assert index.is_sound(forest.database, number)


def test_another_writer_commits_during_an_import_and_sees_none_of_it(store, location, log):
    def write():
        with timeslip.open(location) as other:
            assert other.conversations() == []
            other.start().append(user("Meanwhile"))

    assert import_file(forest_of(store), log(CHAT), midway(write)).added == 4
    assert len(store.conversations()) == 2
    assert_sound(store)


@pytest.mark.parametrize("before", [0, 2])
def test_what_another_import_stored_meanwhile_is_not_stored_again(store, log, before):
    forest = forest_of(store)
    if before:
        import_file(forest, log(CHAT[:before]))
    rival = midway(lambda: import_file(forest, log(CHAT[:3], "shorter.json")))
    assert import_file(forest, log(CHAT), rival).added == 1
    assert len(store.conversations()) == 1
    assert_sound(store)


def test_a_conversation_that_was_deleted_meanwhile_is_imported_whole(store, log):
    forest = forest_of(store)
    [old] = import_file(forest, log(CHAT[:2])).conversations
    assert import_file(forest, log(CHAT), midway(lambda: store.delete(old.head))).added == 4
    assert_sound(store)


def test_a_grown_log_becomes_a_branch_if_its_head_was_appended_to_meanwhile(store, log):
    forest = forest_of(store)
    store.start().append(user("Another conversation, so that the numbers differ from the draft's"))
    [old] = import_file(forest, log(CHAT[:2])).conversations
    imported = import_file(forest, log(CHAT), midway(lambda: store.at(old.head).append(user("Thanks"))))
    assert imported.added == 2
    assert len(forest.tree.leaves(forest.tree.get(old.head).conversation)) == 2
    assert_sound(store)


@pytest.mark.slow
def test_an_import_that_is_killed_with_its_rows_written_leaves_nothing(store, location, log):
    program = """if True:
        import os, signal, sys
        from timeslip.api.store import open_forest
        from timeslip.transcripts.importing import import_file
        forest = open_forest(sys.argv[1])
        forest.note_import = lambda entries: os.kill(os.getpid(), signal.SIGKILL)
        import_file(forest, sys.argv[2])
    """
    killed = subprocess.run([sys.executable, "-c", program, location, os.fspath(log(CHAT))], check=False)
    assert killed.returncode == -signal.SIGKILL
    for table in ("segments", "entries", "passages"):
        assert forest_of(store).database.rows(f"SELECT 1 FROM {table}") == []
    assert import_file(forest_of(store), log(CHAT)).added == 4
    assert_sound(store)
