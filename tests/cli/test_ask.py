import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading

import pytest
from samples import cli, flat, prose
from standin import Fail, Say, StandIn

import timeslip

QUESTION = "Who keeps the lighthouse key?"
FACT = "The lighthouse key is kept by\nMara Lindqvist."


@pytest.fixture
def folder(tmp_path):
    files = tmp_path / "files"
    (files / "deep").mkdir(parents=True)
    for n in range(20):
        (files / f"log{n}.txt").write_text(prose(2000, n))
    (files / "deep" / "keys.md").write_text(f"# Keys\n\n{prose(100)}.\n\n{FACT} {prose(100)}")
    (files / "photo.jpg").write_bytes(b"\xff\xd8\xff\0\0\0" * 50)
    return files


def ask(server, *arguments):
    return cli("ask", *arguments, "--model", "openai/stand-in", OPENAI_BASE_URL=f"{server.url}/v1")


def reading(answer):
    return [
        Say(calls=[("search_documents", {"query": "lighthouse"})]),
        Say(calls=[("read_document", {"path": "deep/keys.md"}), ("read_document", {"path": "log3.txt"})]),
        "Mara has it.",
        "Nothing here.",
        answer,
    ]


def test_a_model_with_tools_chooses_its_pages_and_each_is_folded_within_the_budget(folder, tmp_path):
    answer = 'Mara: "The lighthouse key is kept by Mara Lindqvist." Also "she lost it in the sea".'
    with StandIn(reading(answer)) as server:
        done = ask(server, QUESTION, folder, "--budget", "2k", "--store", tmp_path / "s.db", "--json")
    found = json.loads(done.stdout)
    assert found["answer"] == answer
    [source] = found["sources"]
    assert source == {"path": str(folder / "deep" / "keys.md"), "quote": FACT[:-1], "place": "line 5"}
    assert found["unverified"] == ["she lost it in the sea"]
    assert found["skipped"][0]["path"] == str(folder / "photo.jpg")
    assert found["folds"] == 2
    assert found["tokens_read"] > 400
    assert found["peak_tokens"] == max(request.input_tokens for request in server.requests) <= 2000
    assert "deep/keys.md, page 1" in server.requests[0].body["messages"][1]["content"]
    assert "won back" in done.stderr
    with timeslip.open(tmp_path / "s.db") as store:
        assert not store.at(found["run_id"]).recall("Lindqvist key kept")[-1].in_view


@pytest.mark.parametrize(("flags", "replies"), [([], reading("Mara.")), (["--all"], lambda _: "[]")])
def test_it_says_where_the_pages_are_kept_and_its_command_erases_them(folder, tmp_path, flags, replies):
    store = tmp_path / "s.db"
    with StandIn(replies) as server:
        done = ask(server, QUESTION, folder, "--store", store, *flags)
    kept, erase = done.stderr.splitlines()[-2:]
    assert kept.endswith(f"is kept in {store}")
    assert cli(*shlex.split(erase.removeprefix("To erase it: timeslip ")), "--yes").returncode == 0
    with timeslip.open(store) as opened:
        assert opened.conversations() == []


def test_the_answer_is_printed_with_its_quotes_and_cannot_drive_the_terminal(folder):
    with StandIn(reading("Mara keeps the lighthouse key. \x1b[2J[bold]x")) as server:
        done = ask(server, QUESTION, folder)
    assert r"\x1b[2J[bold]x" in done.stdout
    assert "  > The lighthouse key is kept by\n  > Mara Lindqvist.\n" in done.stdout
    assert "keys.md, line 5" in done.stdout


def without_tools(request):
    return Fail(400, "this model does not support tools") if "tools" in request.body else "Mara Lindqvist keeps it."


@pytest.fixture
def second_best(folder):
    (folder / "spare.txt").write_text(f"{prose(700)}. A spare lighthouse key is kept in the boat. {prose(300, 1)}")


def test_the_command_drives_a_model_that_cannot_call_tools(folder, second_best):
    with StandIn(without_tools) as server:
        done = ask(server, QUESTION, folder, "--budget", "1k", "--json")
    found = json.loads(done.stdout)
    assert (found["answer"], found["folds"]) == ("Mara Lindqvist keeps it.", 1)
    assert found["sources"][0]["quote"] == FACT
    assert "cannot call tools" in done.stderr
    _, *turns = server.requests[-1].body["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * 2 + ["user"]
    assert "Lindqvist" not in flat(turns[::2])
    assert FACT in turns[3]["content"]


@pytest.mark.parametrize("question", ["How much rent do I have to pay?", "What do I owe?"])
def test_the_best_passage_is_read_however_few_of_the_questions_words_it_has(tmp_path, question):
    (tmp_path / "lease.txt").write_text("The rent is 950 euros a month.")
    with StandIn(without_tools) as server:
        ask(server, question, tmp_path / "lease.txt")
    assert "950 euros" in flat(server.requests[-1].body)


def test_the_model_can_list_the_files_and_find_an_exact_string(folder):
    calls = [("list_files", {}), ("find_text", {"text": "kept by Mara"}), ("find_text", {"text": "Mara kept"})]
    with StandIn([Say(calls=calls), "Mara."]) as server:
        ask(server, QUESTION, folder)
    files, found, nowhere = (message["content"] for message in server.requests[-1].body["messages"][-3:])
    assert (files.splitlines()[0], "deep/keys.md (1 page)" in files) == ("21 files in all.", True)
    assert found.startswith("1 page in all.\ndeep/keys.md, page 1 of 1: ")
    assert nowhere == "0 pages in all."


def test_it_says_so_when_no_passage_has_a_word_of_the_question(folder):
    with StandIn(without_tools) as server:
        found = json.loads(ask(server, "When do penguins migrate?", folder, "--json").stdout)
    assert found["answer"].startswith("Nothing relevant")
    assert (found["sources"], found["tokens_read"], found["folds"]) == ([], 0, 0)
    assert found["run_id"]


def test_the_embedded_model_reads_folds_and_answers(folder, second_best):
    model = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
    found = json.loads(cli("ask", QUESTION, folder, "--budget", "1k", "--json", TIMESLIP_MODEL=model).stdout)
    assert found["answer"]
    assert "opened" not in found["answer"]
    assert found["folds"] == 1
    assert 100 < found["peak_tokens"] <= 1000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Why?", "{tmp}/missing"], "no file or folder at"),
        (["Why?", "{tmp}/empty"], "nothing to read"),
        (["Why?", "{tmp}/a.txt", "--model", "gpt-9"], "unknown model 'gpt-9'"),
        (["Why?", "{tmp}/a.txt", "--model", "openai/gpt-4o"], "OPENAI_API_KEY"),
        (["Why?", "{tmp}/a.txt", "--model", "local/none.gguf"], "none.gguf"),
        (["Why?", "{tmp}/a.txt", "--budget", "100"], "too small"),
        (["Why?", "{tmp}/a.txt", "--budget", "plenty"], "'plenty'"),
        (["Why?", "{tmp}/a.txt", "--store", "{tmp}/a.txt"], "not a timeslip store"),
        ([" ", "{tmp}/a.txt"], "question is empty"),
        (["Why?"], "Missing argument"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.txt").write_text("Because.")
    done = cli("ask", *(argument.format(tmp=tmp_path) for argument in arguments))
    assert done.returncode
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    assert cause in line


def test_a_missing_extra_names_the_install_command(folder, tmp_path):
    (tmp_path / "xllamacpp.py").write_text("raise ImportError")
    done = cli("ask", QUESTION, folder / "deep", PYTHONPATH=str(tmp_path))
    assert done.returncode
    assert 'pip install "timeslip[local] @ file://' in done.stderr


def test_a_server_that_is_down_is_named(folder):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        done = cli("ask", QUESTION, folder / "deep", "--model", "openai/x", OPENAI_BASE_URL=url)
    assert done.returncode
    [line] = done.stderr.splitlines()
    assert "cannot reach openai/x" in line


def test_ctrl_c_leaves_a_store_that_opens(folder, tmp_path):
    asked, released = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        released.wait(30)
        return "Too late"

    with StandIn(slow) as server:
        command = [sys.executable, "-m", "timeslip", "ask", QUESTION, folder, "--store", tmp_path / "s.db"]
        environment = os.environ | {"TIMESLIP_MODEL": "openai/x", "OPENAI_BASE_URL": f"{server.url}/v1"}
        restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background job ignores it
        child = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, preexec_fn=restore)
        assert asked.wait(60)
        child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=30)
        released.set()
    assert child.returncode == 130
    assert errors.splitlines()[-1] == "timeslip: interrupted"
    with timeslip.open(tmp_path / "s.db") as store:
        assert store._forest.database.rows("SELECT kind FROM entries") == [("setup",), ("message",), ("run",)]


def test_an_answer_given_without_reading_is_checked_too(folder):
    with StandIn(['"The lighthouse key is kept by Mara"', "Bob keeps it."]) as server:
        assert "keys.md, line 5" in ask(server, QUESTION, folder).stdout
        assert "Nothing that was read bears this out" in ask(server, QUESTION, folder).stdout
