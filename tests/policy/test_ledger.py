"""The ledger says what happened, and not what was asked for."""

import json
import re
import subprocess
import sys

import pytest
from samples import chatter
from sessions import Session

import timeslip
from timeslip.core.message import Call, Result, Text
from timeslip.policy import clients, ledger
from timeslip.testing import ScriptedModel

CODEX = "Chunk ID: 73a6b8\nWall time: 1.0 seconds\n{}\nOriginal token count: 0\nOutput:\n{}"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sed -i '' s/a/b/ a.py b.py", "Changed a.py, Changed b.py"),
        ("sed -n 1,9p a.py | head -n 3 2>/dev/null", "Read a.py"),
        ("rg -g '*.md' os.path src a.py", "Read a.py"),
        ("grep '>' a.py", "Read a.py"),
        ("bash -lc 'cd x && cat a.py b.py 2>&1'", "Read x/a.py, Read x/b.py"),
        ("cat > a.py <<'END'\ncat it's.py\nEND\ncat b.py", "Changed a.py, Read b.py"),
        ("echo 'never closed", ""),
    ],
)
def test_a_command_names_its_files_also_inside_a_script(command, expected):
    arguments = json.dumps({"cmd": command})
    for call in (Call("1", "exec_command", arguments), Call("1", "exec", f"await tools.exec_command({arguments})")):
        assert ", ".join(map(" ".join, clients.files(call))) == expected
        assert ledger.call_in_short(call) == " ".join(command.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CODEX.format("Process exited with code 1", ""), ("Failed", "")),
        (CODEX.format("Process exited with code 0", "Error: a line of a log"), ("Ran", "")),
        (CODEX.format("Process running with session ID 49", ""), ("Running", "id 49")),
        ("apply_patch verification failed: no such lines", ("Failed", "")),
        ("throw new Error('verification failed')", ("Ran", "")),
        ("This call was refused, and was not run. Too dear.", ("Refused", "Too dear.")),
    ],
)
def test_a_result_says_what_became_of_its_call(text, expected):
    assert ledger.outcome_of(Result("1", (Text(text),))) == expected


def test_a_job_is_listed_as_running_until_it_is_seen_to_end():
    with timeslip.open(":memory:") as store:
        timeline = store.timeline("work", budget="4k")

        def run(arguments, result):
            call = {"id": "1", "type": "function", "function": {"name": "shell", "arguments": json.dumps(arguments)}}
            timeline.append({"role": "assistant", "content": None, "tool_calls": [call]})
            timeline.append({"role": "tool", "tool_call_id": "1", "content": result})

        def seen_after_a_cut():
            for _ in range(12):
                run({"cmd": "ls"}, "a file " * 300)
            return json.dumps(timeline.request(), ensure_ascii=False)

        timeline.append({"role": "user", "content": "Build it."})
        run({"cmd": "rm a.py"}, "exec command rejected by user")
        run({"cmd": "make"}, CODEX.format("Process running with session ID 49", ""))
        seen = seen_after_a_cut()
        assert "Refused rm a.py (2). Running make — id 49 (4)." in seen
        assert "Changed" not in seen
        run({"session_id": 49}, CODEX.format("Process exited with code 2", ""))
        seen = seen_after_a_cut()
        assert "Failed make (4)" in seen
        assert "Running" not in seen


def test_of_several_sub_agents_only_those_that_have_reported_have_ended():
    with timeslip.open(":memory:") as store:
        timeline = store.timeline("work", budget="4k")

        def run(name, arguments, result):
            call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            timeline.append({"role": "assistant", "content": None, "tool_calls": [call]})
            timeline.append({"role": "tool", "tool_call_id": "1", "content": json.dumps(result)})

        timeline.append({"role": "user", "content": "Survey it."})
        for id in ("a1", "b2", "c3"):
            run("spawn_agent", {}, {"agent_id": id})
        run("wait_agent", {"targets": ["b2", "a1"]}, {"status": {"a1": {"completed": "Fine."}}, "timed_out": False})
        notice = "<task-notification>\n<task-id>c3</task-id>\n<status>completed</status>\n</task-notification>"
        timeline.append({"role": "user", "content": notice})
        for _ in range(12):
            run("ls", {}, "a file " * 300)
        seen = json.dumps(timeline.request())
    assert [id for id in ("a1", "b2", "c3") if f" id {id} (" in seen] == ["b2"]


def test_a_failed_command_may_have_changed_its_files_but_a_failed_write_has_not():
    s = Session()
    s.user("Go.")
    s.round(("bash", {"command": "sed -i s/a/b/ a.py && pytest"}, "Exit code 1"))
    s.round(("write", {"path": "b.py"}, "Error: the disk is full"))
    s.work()
    assert re.findall(r"Changed (.*?\))\. ", s.sent())[0].startswith("a.py")
    assert ("Failed sed -i" in s.sent(), "b.py (" in s.sent()) == (True, False)


def test_a_call_without_a_result_is_not_said_to_have_run():
    with timeslip.open(":memory:") as store:
        timeline = store.start(budget="4k")
        timeline.append({"role": "user", "content": "Go."})
        call = {"id": "1", "type": "function", "function": {"name": "shell", "arguments": '{"cmd": "rm a.py"}'}}
        timeline.append({"role": "assistant", "content": None, "tool_calls": [call]})
        timeline.append({"role": "user", "content": "Stop, and talk instead."})
        chatter(timeline, 12, words=400)
        seen = json.dumps(timeline.request(), ensure_ascii=False)
    assert "Running rm a.py — no result yet (2)" in seen
    assert "Changed" not in seen


def fold_a_result(timeline, name, path, result):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps({"path": path})}}
    asked = timeline.append({"role": "assistant", "content": None, "tool_calls": [call]})
    timeline.append({"role": "tool", "tool_call_id": "1", "content": result + " Some words." * 100})
    timeline.fold(after=asked, note="Nothing in it matters.")


@pytest.mark.parametrize(
    ("name", "result", "verbs"),
    [
        ("fetch", "Done.", ["Called"]),
        ("edit_file", "Done.", ["Changed", "Called"]),
        ("edit_file", "Error: string not found.", ["Called", "Failed"]),
        ("start", "Command running in background with ID: job7", ["Called", "Running"]),
    ],
)
def test_a_call_whose_result_was_folded_is_listed_with_no_false_outcome(name, result, verbs):
    with timeslip.open(":memory:") as store:
        timeline = store.start(budget="4k")
        timeline.append({"role": "user", "content": "Go."})
        fold_a_result(timeline, name, "a.py" + "/long" * 130, result)  # too long a call to stay with its note
        chatter(timeline, 12, words=400)
        seen = json.dumps(timeline.request(), ensure_ascii=False)
    assert re.findall(r"(Called|Changed|Ran|Running|Failed) ", seen) == verbs


def test_a_change_beside_a_call_that_stays_with_its_note_is_listed():
    def write_file(path: str):
        return "Written."

    def fetch():
        return "Some words. " * 150

    calls = [Call("1", "fetch", "{}"), Call("2", "write_file", '{"path": "b.py"}')]
    model = ScriptedModel([calls, "Nothing.", *["word " * 600] * 9])
    with timeslip.open(":memory:") as store:
        agent = timeslip.Agent(model=model, tools=[fetch, write_file], store=store, budget=4_000, fold_over=200)
        for number in range(9):
            agent.run_sync(f"Tell me of question {number}.", timeline="work")
    assert "Changed b.py (2)" in json.dumps(model.requests[-1])


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ([[("write_file", "a.py"), ("write_file", "b.py")]], ["Changed a.py (2), b.py"]),
        ([[("start", "it")]], ["Running start"]),
        ([[("start", "it")], [("poll", "job7")]], []),
    ],
)
@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_folded_results_leave_each_outcome_and_end_their_jobs(rounds, expected, format):
    def write_file(path: str):
        return "Written. " * 150

    def start(path: str):
        return "Command running in background with ID: job7\n" + "Some words. " * 150

    def poll(path: str):
        return "<status>completed</status>" + "Some words. " * 150

    script = []
    for round in rounds:
        script += [[Call("", name, json.dumps({"path": path})) for name, path in round], *["A note."] * len(round)]
    model = ScriptedModel([*script, *["word " * 600] * 9], format=format)
    with timeslip.open(":memory:") as store:
        agent = timeslip.Agent(model=model, tools=[write_file, start, poll], store=store, budget=4_000, fold_over=100)
        for number in range(9):
            agent.run_sync(f"Tell me of question {number}.", timeline="work")
    seen = json.dumps(model.requests[-1])
    assert "Archived: " in seen
    assert re.findall(r"Changed a.py \(2\), b.py|Running \w+", seen) == expected


def test_a_call_that_stays_beside_its_note_gets_no_line():
    with timeslip.open(":memory:") as store:
        timeline = store.start(budget="4k")
        timeline.append({"role": "user", "content": "Go."})
        seen = ""
        for number in range(70):
            fold_a_result(timeline, "fetch", str(number), "Done.")
            seen += json.dumps(timeline.request(), ensure_ascii=False)
    assert "Archived: " in seen
    assert "Running" not in seen
    assert "Under the next note" not in seen


def test_only_a_command_with_a_files_heading_applies_a_patch():
    commands = ["apply_patch <<'E'\n*** Begin Patch\n*** Add File: a.py\n+1\nE", "echo '*** Begin Patch' > p.txt"]
    calls = [Call("1", "bash", json.dumps({"command": command})) for command in commands]
    assert list(map(clients.applies_a_patch, calls)) == [True, False]


def test_a_call_is_not_taken_for_an_earlier_one_while_the_program_ends():
    program = """if True:
        import atexit
        def paths():
            print([clients.files(Call("1", "write", '{"path": "%d"}' % number))[0][1] for number in range(9)])
        atexit.register(paths)
        from timeslip.core.message import Call
        from timeslip.policy import clients
        paths()
    """
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == [str(list("012345678"))] * 2
