"""`timeslip run`, with a few lines of Python as the client."""

import json
import os
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import pexpect
import pytest
from samples import prose
from standin import Say, StandIn

pytestmark = pytest.mark.slow

CLIENT = """
import json, os, signal, sys, time, urllib.error, urllib.request

def post(url, headers={}, **body):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]} | body
    try:
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    except urllib.error.HTTPError as error:
        return error.code

OPENAI, ANTHROPIC = os.environ.get("OPENAI_BASE_URL"), os.environ.get("ANTHROPIC_BASE_URL")
"""


@pytest.fixture
def user(tmp_path):
    """Both providers are stand-ins, each with a key of its own. `client` makes a program out of some Python."""
    work = tmp_path / "work"
    work.mkdir()

    def client(code, name="client"):
        path = tmp_path / name
        path.write_text(f"#!{sys.executable}{CLIENT}{code}")
        path.chmod(0o700)
        return str(path)

    def command(*words):
        return [sys.executable, "-m", "timeslip", "run", *words]

    def start(*words):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command(*words), cwd=work, env=environment, text=True, start_new_session=True, **pipes)

    def run(*words, stdin=""):
        with start(*words) as process:
            out, err = process.communicate(stdin, timeout=60)
        return SimpleNamespace(status=process.returncode, out=out, err=err)

    with StandIn(key="for-openai") as openai, StandIn(key="for-anthropic") as anthropic:
        environment = {"HOME": str(tmp_path), "PATH": os.defpath, "TIMESLIP_STORE": str(tmp_path / "store.db")}
        environment |= {"OPENAI_BASE_URL": f"{openai.url}/v1", "ANTHROPIC_BASE_URL": anthropic.url}
        parts = {"home": tmp_path, "work": work, "environment": environment, "openai": openai, "anthropic": anthropic}
        yield SimpleNamespace(client=client, command=command, start=start, run=run, **parts)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def test_each_provider_gets_its_own_key_and_the_command_keeps_its_streams_and_status(user):
    code = """
post(OPENAI + "/chat/completions", {"authorization": "Bearer for-openai"})
post(ANTHROPIC + "/v1/messages", {"x-api-key": "for-anthropic"})
print(input(), sys.argv[1:])
print("last words", file=sys.stderr)
sys.exit(7)
"""
    done = user.run("--", user.client(code), "--budget", "--", "x", stdin="typed\n")
    assert (done.status, done.out) == (7, "typed ['--budget', '--', 'x']\n")
    assert done.err.startswith("last words\ntimeslip: this run\nRequests: 2.")
    for provider in (user.openai, user.anthropic):
        [request] = provider.requests
        assert (request.status, "timeslip_recall" in str(request.body)) == (200, True)
        assert "x-timeslip-token" not in request.headers


def test_a_store_that_is_locked_midway_costs_no_answer_and_the_receipt_says_so(user):
    code = """
import sqlite3
ask = lambda: post(OPENAI + "/chat/completions", {"authorization": "Bearer for-openai"})["object"]
print(ask())
other = sqlite3.connect(os.environ["TIMESLIP_STORE"])
other.execute("BEGIN IMMEDIATE")
print(ask())
"""
    done = user.run(user.client(code))
    assert (done.status, done.out) == (0, "chat.completion\n" * 2)
    assert ("Requests: 1." in done.err, "unrecorded: 1 (" in done.err, "locked" in done.err) == (True, True, True)


def test_without_the_secret_nothing_gets_through_and_ps_does_not_show_it(user):
    code = """
from urllib.parse import urlsplit
secret = urlsplit(OPENAI).path.split("/")[1]
urls = [OPENAI.replace(f"/{secret}", ""), OPENAI.replace(secret, "0" * len(secret)), OPENAI.replace(secret, "")]
print([post(url + "/chat/completions") for url in urls], len(secret), secret in str(sys.argv))
"""
    done = user.run(user.client(code))
    assert done.out == "[401, 401, 401] 32 False\n"
    assert (user.openai.requests, "no request" in done.err) == ([], True)


def test_signals_reach_the_command_and_one_that_ends_it_ends_us(user):
    code = """
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print("ready", flush=True)
time.sleep(60)
"""
    with user.start(user.client(code)) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM


def test_the_command_has_the_terminal_and_outlives_a_ctrl_c_that_it_gets_once(user):
    code = """
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print("terminal", os.isatty(0), flush=True)
input()
print(post(OPENAI + "/chat/completions", {"authorization": "Bearer for-openai"})["choices"][0]["message"]["content"])
"""
    program, *words = user.command(user.client(code))
    with pexpect.spawn(program, words, cwd=user.work, env=user.environment, encoding="utf-8") as terminal:
        terminal.expect("terminal True")
        terminal.sendintr()
        terminal.expect("interrupted")
        terminal.sendline()
        rest = terminal.read()
    assert (rest.split()[0], "interrupted" in rest, terminal.exitstatus) == ("ok", False, 0)


def test_the_budget_leaves_room_beside_a_large_system_text_unless_it_is_given(user):
    write(user.work / "system", prose(60_000))
    code = """
for system in ("Be brief.", open("system").read()):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "timeslip: status"}]
    answer = post(OPENAI + "/chat/completions", messages=messages)
    print(json.dumps(answer if answer == 400 else answer["choices"][0]["message"]["content"].splitlines()[0]))
"""
    small, large = user.run(user.client(code)).out.splitlines()
    assert "of 100,000" in small
    assert "of 102,400" in large  # as much as the window of a model that is not listed allows
    small, large = user.run("--budget", "9k", user.client(code)).out.splitlines()
    assert ("of 9,000" in small, large) == (True, "400")


def test_the_receipt_leaves_out_other_conversations_and_owns_up_to_a_resumed_one(user):
    code = 'post(OPENAI + "/chat/completions", {"x-api-key": "for-openai", "x-timeslip-conversation": sys.argv[1]})'
    receipts = [user.run(user.client(code), name).err for name in ("a", "b", "a")]
    assert ["earlier runs" in receipt for receipt in receipts] == [False, False, True]
    assert "Requests: 1." in receipts[1]


def test_the_receipt_says_where_the_session_is_kept_and_its_command_erases_that_session_alone(user):
    code = """
for name in sys.argv[1:]:
    headers = {"x-api-key": "for-openai", "x-timeslip-conversation": name}
    post(OPENAI + "/chat/completions", headers, messages=[{"role": "user", "content": name + "-password"}])
"""
    store = user.home / "my store.db"
    user.run("--store", str(store), user.client(code), "earlier")
    kept, erase = user.run("--store", str(store), user.client(code), "main", "delegated").err.splitlines()[-2:]
    assert kept.endswith(f"is kept in {store}")
    assert b"main-password" in store.read_bytes()
    command = shlex.split(erase.removeprefix("To erase it: "))
    subprocess.run([sys.executable, "-m", *command, "--yes"], env=user.environment, check=True)
    left = [name for name in (b"earlier", b"main", b"delegated") if name + b"-password" in store.read_bytes()]
    assert left == [b"earlier"]
    assert "kept nothing" in user.run("--store", ":memory:", user.client(code), "main").err


def test_no_variable_is_added_that_could_outrank_the_one_that_is_set(user):
    user.environment["OPENAI_API_BASE"] = user.environment.pop("OPENAI_BASE_URL")
    code = 'print(OPENAI); post(os.environ["OPENAI_API_BASE"] + "/chat/completions", {"x-api-key": "for-openai"})'
    assert user.run(user.client(code)).out == "None\n"
    assert "timeslip_recall" in str(user.openai.requests[0].body)


@pytest.mark.parametrize(
    ("name", "file", "text", "cause"),
    [
        ("client", "work/.env", "export OPENAI_BASE_URL='http://127.0.0.1:1'", "export the one to use"),
        ("claude", "work/.claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}', "project's"),
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}', "BEDROCK"),
        ("codex", ".codex/config.toml", "model_provider = ", "config.toml is malformed"),
    ],
)
def test_a_command_is_not_started_if_its_upstream_is_in_doubt(user, name, file, text, cause):
    del user.environment["OPENAI_BASE_URL"]
    write(user.home / file, text)
    done = user.run(user.client("print('started')", name))
    assert (done.status, done.out, cause in done.err) == (1, "", True)


def test_a_command_that_is_not_there_has_a_shells_status(user):
    done = user.run("no-such-client")
    assert (done.status, done.err) == (127, "timeslip: no-such-client is not a command that can be run\n")


def test_claude_codes_own_settings_are_kept_and_ours_are_in_a_private_file(user):
    user.environment["ANTHROPIC_BASE_URL"] = user.openai.url
    given = {"model": "opus", "env": {"ANTHROPIC_BASE_URL": user.anthropic.url, "ENABLE_TOOL_SEARCH": "auto"}}
    code = """
_, _, path, *rest = sys.argv
settings = json.load(open(path))
post(settings["env"].pop("ANTHROPIC_BASE_URL") + "/v1/messages", {"x-api-key": "for-anthropic"})
print(json.dumps([path, os.stat(os.path.dirname(path)).st_mode & 0o77, rest, settings]))
"""
    done = user.run(user.client(code, "claude"), "--settings", json.dumps(given), "-p")
    path, open_to_others, rest, settings = json.loads(done.out)
    assert (os.path.exists(path), open_to_others, rest) == (False, 0, ["-p"])
    assert settings == {"model": "opus", "env": {"ENABLE_TOOL_SEARCH": "auto", "DISABLE_AUTO_COMPACT": "1"}}
    assert (len(user.anthropic.requests), user.openai.requests) == (1, [])


def test_codex_keeps_the_provider_of_its_profile_and_its_arguments_hold_no_secret(user):
    write(user.home / ".codex/config.toml", f'model_providers.mine.base_url = "{user.anthropic.url}/v1"')
    write(user.home / ".codex/work.config.toml", 'model_provider = "mine"')
    code = """
import tomllib
given = tomllib.loads("\\n".join(word.removeprefix("--config=") for word in sys.argv if word.startswith("--config=")))
mine = given["model_providers"]["mine"]
secret, url = os.environ[mine["env_http_headers"]["x-timeslip-token"]], mine["base_url"] + "/messages"
print(post(url), secret in str(sys.argv))
post(url, {"x-timeslip-token": secret, "x-api-key": "for-anthropic"})
"""
    assert user.run(user.client(code, "codex"), "-p", "work").out == "401 False\n"
    assert ([request.status for request in user.anthropic.requests], user.openai.requests) == ([200], [])


def test_codexs_built_in_provider_needs_the_secret_and_only_the_real_project_goes_upstream(user):
    write(user.home / ".codex/config.toml", f'openai_base_url = "{user.openai.url}/v1"')
    user.environment["OPENAI_PROJECT"] = "proj_1"
    code = """
url = json.loads(sys.argv[1].removeprefix("--config=openai_base_url=")) + "/chat/completions"
print(post(url, {"openai-project": "proj_1"}), post(url, {"upgrade": "websocket"}))
post(url, {"openai-project": os.environ["OPENAI_PROJECT"], "authorization": "Bearer for-openai"})
"""
    codex = user.client(code, "codex")
    done = user.run("--budget", "9k", codex)
    [request] = user.openai.requests
    assert (done.out, request.headers["openai-project"]) == ("401 426\n", "proj_1")
    assert done.err.endswith(f"timeslip run --budget 9000 -- {codex} resume --last\n")


@pytest.mark.parametrize(("enabled", "auto"), [(["anthropic"], False), (["anthropic", "google"], None), (None, None)])
def test_opencode_keeps_its_compaction_unless_every_model_that_it_may_use_has_a_budget(user, enabled, auto):
    gateway = {"google": {"options": {"baseURL": user.openai.url}}}
    settings = {"model": "anthropic/m", "enabled_providers": enabled, "provider": gateway}
    code = f'print(os.environ.get("OPENCODE_CONFIG_CONTENT", {json.dumps(settings)!r}))'
    assert json.loads(user.run(user.client(code, "opencode")).out)["compaction"].get("auto") is auto


@pytest.mark.parametrize("flags", [[], ["--no-workspace"]])
def test_a_work_trees_files_are_saved_unless_that_is_turned_off(user, flags):
    (user.work / ".git").mkdir()
    code = 'post(OPENAI + "/chat/completions", {"authorization": "Bearer for-openai"})'
    done = user.run(*flags, "--", user.client(code))
    assert (f"Copies of {user.work.resolve()} are in" in done.err) == (not flags)
    assert bool(list(user.home.rglob("timeslip.lock"))) == (not flags)


def test_recall_reaches_the_projects_earlier_run_only_with_remember(user):
    code = """
messages = [{"role": "user", "content": sys.argv[1]}]
post(OPENAI + "/chat/completions", {"authorization": "Bearer for-openai"}, messages=messages)
"""
    user.run("--", user.client(code), "The walrus is Wally.")
    for flags in ([], ["--remember"]):
        steps = iter([Say("", [("timeslip_recall", {"query": "walrus"})]), "Done."])
        user.openai._script = lambda _, steps=steps: next(steps)
        user.run(*flags, "--", user.client(code), f"Look it up. {flags}")
        assert ("Wally" in user.openai.requests[-1].body["messages"][-1]["content"]) == bool(flags)
