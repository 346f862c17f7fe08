"""Claude Code, Codex and OpenCode, as they are published, under `timeslip run`."""

import subprocess
from contextlib import closing

import pytest
from real_clients import Home, Terminal, reader, tools_in
from samples import flat
from standin import Say, StandIn

pytestmark = pytest.mark.slow

# Its default mode adds a field to each request that the stand-in does not know.
CLAUDE = ["claude", "--permission-mode", "acceptEdits"]
HEADLESS = {
    "claude": [*CLAUDE, "--print"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "-c", "model_reasoning_effort=low"],
    "opencode": ["opencode", "run"],
}
INTERACTIVE = {"claude": (CLAUDE, "accept edits"), "codex": (["codex"], "gpt-5"), "opencode": (["opencode"], "Sonnet")}
FRUIT = ("Apples.", "Quinces.", "Plums.")


@pytest.fixture
def home(tmp_path):
    with StandIn(lambda request: reader(home)(request)) as provider:
        home = Home(tmp_path / "home", provider.url)
        home.requests = provider.requests
        yield home
    assert [violation.message for violation in provider.violations] == []


def turns(home):
    """The requests that were not for a title, as text."""
    return [flat(request.body) for request in home.requests if len(tools_in(request.body)) > 3]


def heard_a_command(home):
    everything = flat([request.body for request in home.requests])
    words = ("timeslip: pin", "timeslip: status", "timeslip: fold", "timeslip: bottle", "Pinned, and", "won back")
    return [word for word in words if word in everything]


@pytest.mark.parametrize(
    ("client", "model"), [*((client, "default") for client in HEADLESS), ("codex", "chosen"), ("opencode", "chosen")]
)
def test_a_client_finishes_a_task_at_the_upstream_in_its_own_settings(home, client, model):
    if model == "default":
        home.use_default_models()
    command = home.command(*HEADLESS[client], "Read the notes.")
    done = subprocess.run(
        command, cwd=home.work, env=home.environment, input="", capture_output=True, text=True, timeout=180
    )
    assert (done.returncode, "I found it." in done.stdout) == (0, True), done.stderr
    assert "Requests: " in done.stderr
    assert all("timeslip_recall" in turn for turn in turns(home))
    assert "swordfish" in turns(home)[-1]
    assert {path: path.read_text() for path in home.settings} == home.settings
    if client == "claude":
        assert "ToolSearch" in [tool["name"] for tool in home.requests[-1].body["tools"]]


@pytest.mark.parametrize("client", ["codex", "opencode"])
def test_a_client_is_steered_by_typing(home, client):
    words, ready = INTERACTIVE[client]
    with closing(Terminal(home, *words)) as terminal:
        terminal.wait_for(ready)
        terminal.say("timeslip: pin Never push.", until="Pinned, and")
        terminal.say("Read the notes.", until="I found it.")
        terminal.say("timeslip: status", until="of a budget of")
        terminal.say("timeslip: fold", until="The notes hold a password.")
        terminal.say("Well?", until="Ready when you are.")
        terminal.say("/exit", until="Folds: 1.")
    last = turns(home)[-1]
    assert (last.count("Never push."), "hold a password" in last, "swordfish" in last) == (1, True, False)
    assert heard_a_command(home) == []


def test_codex_undoes_a_shell_commands_damage(tmp_path):
    def vandal(request):
        history = flat(request.body["input"])
        if "exec_command" not in tools_in(request.body) or "Tidy up." not in history:
            return "Ready when you are."
        if "junk.txt" in history:
            return "All tidy."
        return Say("", [("exec_command", {"cmd": "rm notes.txt; echo x > junk.txt"})])

    with StandIn(vandal) as provider:
        home = Home(tmp_path / "home", provider.url)
        subprocess.run(["git", "init", "--quiet"], cwd=home.work, check=True)
        with closing(Terminal(home, "codex", "--sandbox", "danger-full-access")) as terminal:
            terminal.wait_for("gpt-5")
            terminal.say("Tidy up.", until="All tidy.")
            assert [path.name for path in home.work.glob("*.txt")] == ["junk.txt"]
            terminal.say("timeslip: undo", until="notes.txt (was deleted)")
            terminal.say("timeslip: restore", until="To reverse this")
            terminal.say("Well?", until="Ready when you are.")
            terminal.say("/exit", until="Copies of ")
    assert {path.name: path.read_text() for path in home.work.glob("*.txt")} == {
        "notes.txt": "The password is swordfish.\n"
    }
    last = [flat(request.body) for request in provider.requests if "exec_command" in tools_in(request.body)][-1]
    assert ("Well?" in last, "Tidy up." in last, "junk.txt" in last, provider.violations) == (True, False, False, [])


def test_opencodes_summary_leaves_out_what_was_undone(tmp_path):
    def liking(request):
        body = flat(request.body)
        if "<conversation>" in body:
            return "This is the summary."
        return f"I like {max(FRUIT, key=body.rfind).upper()}" if tools_in(request.body) else "A title"

    with StandIn(liking) as provider:
        home = Home(tmp_path / "home", provider.url)
        with closing(Terminal(home, "opencode")) as terminal:
            terminal.wait_for("Sonnet")
            terminal.say("Apples.", until="I like APPLES.")
            terminal.say("Quinces.", until="I like QUINCES.")
            terminal.say("timeslip: undo", until="taken back: 1")
            before = len(provider.requests)
            terminal.say("/compact", until="This is the summary.")
            terminal.say("Plums.", until="I like PLUMS.")
    summary, turn = [flat(request.body) for request in provider.requests[before:]]
    assert [fruit for fruit in FRUIT if fruit in summary] == ["Apples."]
    assert [fruit for fruit in FRUIT if fruit in turn] == ["Apples.", "Plums."]
    assert provider.violations == []


def test_claude_code_takes_a_pin_its_own_rewind_and_a_bottle(home):
    words, ready = INTERACTIVE["claude"]
    with closing(Terminal(home, *words)) as terminal:
        terminal.wait_for(ready)
        terminal.say("timeslip: pin Never push.", until="Pinned, and")
        terminal.say("Read the notes.", until="I found it.")
        terminal.say("/rewind", until="(current)")
        terminal.press("\x1b[A", until="Read the notes.")
        terminal.press("\r", until="Restore conversation")
        terminal.press("\r", until=ready)
        terminal.press("\x15", until=ready)  # the prompt comes back to be edited, and Ctrl-U clears it
        terminal.say("timeslip: bottle", until="The notes hold a password.")
        terminal.say("Well?", until="Ready when you are.")
        last = turns(home)[-1]
        terminal.say("timeslip: status", until="of a budget of")
        terminal.say("timeslip: fold Idle.", until="won back")
        terminal.say("/exit", until="Folds: 1.")
    assert (last.count("Never push."), last.count("The notes hold a password.")) == (1, 1)
    assert ("swordfish" in last, "Read the notes." in last) == (False, False)
    assert heard_a_command(home) == []


@pytest.mark.parametrize("client", HEADLESS)
def test_a_session_goes_from_the_plain_client_to_run_and_back(home, client):
    start = HEADLESS[client]
    resume = [*start, "resume", "--last"] if client == "codex" else [*start, "--continue"]
    for command in ([*start, "Apples."], home.command(*resume, "Pears."), [*resume, "Plums."]):
        done = subprocess.run(
            command, cwd=home.work, env=home.environment, input="", capture_output=True, text=True, timeout=180
        )
        assert done.returncode == 0, done.stderr
    assert ["timeslip_recall" in turn for turn in turns(home)] == [False, True, False]
    assert all(prompt in turns(home)[-1] for prompt in ("Apples.", "Pears.", "Plums."))


def test_codex_takes_over_from_claude_code_and_recalls_what_only_that_had_read(tmp_path):
    def step(request):
        if "input" not in request.body:
            return reader(home)(request)
        if "The password is swordfish" in flat(request.body["input"][-1]):
            return "It was swordfish."
        return Say("", [("timeslip_recall", {"query": "password"})])

    with StandIn(step) as provider:
        home = Home(tmp_path / "home", provider.url)
        home.use_default_models()
        second = home.command(*HEADLESS["codex"], "What did the notes say?")
        at = second.index("--")
        second[at:at] = ["--from=last", "--budget=24k"]
        stock = "".join(f"crate_{n} is on shelf_{n * 7} of aisle_{n * 3}\n" for n in range(900))
        (home.work / "notes.txt").write_text(f"{stock}The password is swordfish.\n")
        for command in (home.command(*HEADLESS["claude"], "Read the notes."), second):
            done = subprocess.run(
                command, cwd=home.work, env=home.environment, input="", capture_output=True, text=True, timeout=180
            )
            assert done.returncode == 0, done.stderr
    first = flat(next(request.body["input"] for request in provider.requests if "input" in request.body))
    assert ("Read the notes." in first, "I found it." in first, "<system-reminder>" in first) == (True, True, False)
    assert "swordfish" not in first
    assert ("It was swordfish." in done.stdout, "Requests: 2." in done.stderr) == (True, True)
    assert provider.violations == []
