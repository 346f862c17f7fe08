import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from samples import SHARED, cli, flat, needs_data, prose
from standin import Fail, Say, StandIn

import timeslip
from timeslip.documents.catalogue import Page
from timeslip.documents.files import load
from timeslip.documents.quotes import findings_in

QUESTION = "Which leases allow pets?"
PETS = r"Pets are welcome in flat \d+"


def texts(request):
    """The page or the notes, and the instruction after them."""
    contents = [message["content"] for message in request.body["messages"][-2:]]
    return [content if isinstance(content, str) else content[0]["text"] for content in contents]


def pages_in(requests):
    return [match[1] for request in requests if (match := re.match(r"I opened (.*)\. It says", texts(request)[0]))]


def following(rule):
    """A model that reports whatever matches `rule` on a page, and cannot count."""

    def reply(request):
        assert "tools" not in request.body
        text, instruction = texts(request)
        if "JSON" in instruction:
            return json.dumps([{"finding": "It does.", "quote": quote} for quote in re.findall(rule, text)])
        if "Merge" in instruction:
            return "Merged: " + " ".join(dict.fromkeys(re.findall(r"[\w-]+\.txt", text)))
        return "All 999 of them."

    return reply


@pytest.fixture
def leases(tmp_path):
    folder = tmp_path / "leases"
    folder.mkdir()
    for number in range(4):
        clause = f"Pets are welcome in flat {number}." if number % 2 else "No animals."
        (folder / f"flat{number}.txt").write_text(f"{prose(30, number)}.\n\n{clause}\n")
    return folder


def ask(server, folder, *more, question=QUESTION, model="openai/stand-in", **environment):
    environment |= {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "k"}
    return cli(
        "ask", "--all", question, folder, "--model", model, "--store", folder.parent / "s.db", *more, **environment
    )


def names(paths):
    return [Path(path).name for path in paths]


def test_code_counts_the_findings_that_their_own_pages_bear_out_and_failed_or_changed_pages_are_read_again(leases):
    def unreliable(request):
        if "I opened flat0" in texts(request)[0]:  # a true quote, but of another file
            return '```json\n[{"finding": "It does.", "quote": "Pets are welcome in flat 1"}]\n```'
        if "I opened flat3" in texts(request)[0]:
            return Say('[{"finding": "It does.", "quote": "Pets are welcome"}, {"fin', cut_off=True)
        return following(PETS)(request)

    with StandIn(unreliable) as server:
        done = ask(server, leases, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["count"], names(found["files"])) == (1, 1, ["flat1.txt"])
    assert [(one["quote"], one["place"]) for one in found["findings"]] == [("Pets are welcome in flat 1", "line 3")]
    assert names(one["path"] for one in found["rejected"]) == ["flat0.txt"]
    assert names(one["path"] for one in found["coverage"]["failed"]) == ["flat3.txt"]
    assert re.search(r"(?s)will read 4 pages: about [\d,]+ tokens in.*No prices.*4 of 4", done.stderr)
    assert len({flat(request.body["messages"][:2]) for request in server.requests}) == 1
    with timeslip.open(leases.parent / "s.db") as store:
        assert any("flat2.txt" in hit.text for hit in store.at(found["run_id"]).recall("animals"))

    (leases / "flat2.txt").write_text("Pets are welcome in flat 2.")
    with StandIn(following(PETS)) as server:
        done = ask(server, leases, TIMESLIP_PRICES='{"stand-in": {"input": 0, "output": 5000}}')
    assert sorted(pages_in(server.requests)) == ["flat2.txt, page 1 of 1", "flat3.txt, page 1 of 1"]
    assert done.returncode == 0
    assert "about $1.00" in done.stderr
    assert "3 findings, in 3 of 4 files.\nRead 4 of 4 pages." in done.stdout
    assert "Not counted" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("model", ["openai/stand-in", "anthropic/stand-in"])
def test_findings_that_outgrow_the_budget_are_merged_in_rounds_that_fit_and_can_be_replayed(leases, model):
    for number in range(4):
        (leases / f"flat{number}.txt").write_text("".join(f"Pets are welcome in flat {n}.\n\n" for n in range(150)))

    def wordy(request):
        if "Merge" in texts(request)[1]:
            return f"{following(PETS)(request)} {prose(100)}"
        return following(PETS)(request)

    with StandIn(wordy) as server:
        done = ask(server, leases, "--budget", "1k", "--json", model=model)
    assert len(json.loads(done.stdout)["findings"]) == 600
    assert done.stderr.count("merge  the findings") > 1
    assert max(request.input_tokens for request in server.requests) <= 1_000
    assert all(f"flat{number}.txt" in texts(server.requests[-1])[0] for number in range(4))
    assert server.violations == []
    assert cli("check", "--store", leases.parent / "s.db").returncode == 0
    with StandIn(wordy) as server:
        ask(server, leases, "--budget", "1k", model=model)
    assert len(server.requests) == 1


@pytest.mark.slow
def test_a_model_that_refuses_everything_is_not_asked_about_every_page(leases):
    for number in range(40):
        (leases / f"more{number}.txt").write_text("No animals.")
    with StandIn(lambda _: Fail(400, "no such model")) as server:
        done = ask(server, leases, "--parallel", "1")
    assert (done.returncode, done.stdout, len(server.requests)) == (1, "", 16)
    assert re.search("no page could be read: .*no such model", done.stderr)


def started(server, folder, *more, stdin=subprocess.DEVNULL):
    words = ["ask", "--all", QUESTION, folder, "--model", "openai/stand-in", "--store", folder.parent / "s.db", *more]
    environment = os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1"}
    return subprocess.Popen([sys.executable, "-m", "timeslip", *words], env=environment, stdin=stdin)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on_from_where_it_was(leases, stop):
    reached, ended = threading.Event(), threading.Event()

    def stalling(request):
        if "I opened flat2" in texts(request)[0]:
            reached.set()
            ended.wait(60)
        return following(PETS)(request)

    with StandIn(stalling) as server, started(server, leases, "--parallel", "1") as process:
        assert reached.wait(60)
        process.send_signal(stop)
        assert process.wait(30) in (130, -signal.SIGKILL)
        ended.set()
    with StandIn(following(PETS)) as server:
        found = json.loads(ask(server, leases, "--json").stdout)
    assert sorted(pages_in(server.requests)) == ["flat2.txt, page 1 of 1", "flat3.txt, page 1 of 1"]
    assert (names(found["files"]), found["coverage"]["read_earlier"]) == (["flat1.txt", "flat3.txt"], 2)


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "flags", "requests"), [(b"n\n", [], 0), (b"y\n", [], 5), (b"n\n", ["--yes"], 5)])
def test_on_a_terminal_nothing_is_sent_without_a_yes(leases, typed, flags, requests):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    with StandIn(following(PETS)) as server, started(server, leases, *flags, stdin=terminal) as process:
        process.wait(60)
    os.close(keyboard)
    os.close(terminal)
    assert len(server.requests) == requests


@pytest.mark.slow
@needs_data
def test_every_pep_that_meets_a_condition_is_found_under_16k_with_checked_quotes(tmp_path):
    rule = r"\bbackwards?\s+compatibility\b"
    folder = SHARED / "peps"
    expected = sorted(str(path) for path in folder.iterdir() if re.search(rule, path.read_text()))
    assert 1 < len(expected) < len(list(folder.iterdir()))
    words = ["Which PEPs mention backward compatibility?", folder, "--budget", "16k", "--store", tmp_path / "s.db"]
    with StandIn(following(rule)) as server:
        done = cli("ask", "--all", *words, "--model", "openai/stand-in", "--json", OPENAI_BASE_URL=f"{server.url}/v1")
    found = json.loads(done.stdout)
    assert (sorted(found["files"]), found["count"], found["rejected"]) == (expected, len(expected), [])
    for finding in found["findings"]:
        lines = Path(finding["path"]).read_text().split("\n")
        first = int(finding["place"].removeprefix("line ")) - 1
        assert finding["quote"] in "\n".join(lines[first : first + 2])
    assert found["coverage"]["read"] == found["coverage"]["pages"] == len(set(pages_in(server.requests)))
    assert max(request.input_tokens for request in server.requests) <= 16_000
    assert server.violations == []


@pytest.mark.parametrize(
    ("reply", "found"),
    [("ONE\nTWO", 2), ("<think>\n[]\n</think>ONE", 1), ("See [1]: ONE", 1), ('{"findings": ONE}', 1), ("[]", 0)],
)
def test_every_list_of_findings_in_a_reply_is_read(reply, found, tmp_path):
    (tmp_path / "a.txt").write_text("b")
    (document,) = load([tmp_path / "a.txt"])
    reply = reply.replace("ONE", '[{"finding": "a", "quote": "b"}]').replace("TWO", '[{"finding": "c"}]')
    assert len(findings_in(reply, Page(document, 0, 1, 1, "a.txt, page 1 of 1"))) == found


def test_pages_that_always_fail_do_not_hide_the_rest_and_a_failed_answer_does_not_hide_the_findings(leases):
    for number in range(20):
        (leases / f"bad{number}.txt").write_text(f"Filtered {number}.")

    def filtering(request):
        text, instruction = texts(request)
        if "Filtered" in text or "JSON" not in instruction:
            return Fail(400)
        return following(PETS)(request)

    with StandIn(filtering) as server:
        ask(server, leases, "--parallel", 1)
        done = ask(server, leases, "--parallel", 1, "--json")
    assert (done.returncode, json.loads(done.stdout)["count"], "not merged" in done.stderr) == (1, 2, True)
