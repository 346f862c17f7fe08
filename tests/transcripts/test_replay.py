import json
import os
import re
from datetime import UTC, datetime

import pytest
from samples import assistant, cli, prose, user

import timeslip
from timeslip.api.store import forest_of
from timeslip.mirror import commands
from timeslip.testing import ScriptedModel, call
from timeslip.timeline.head import Head
from timeslip.transcripts.importing import import_file
from timeslip.transcripts.replay import replay
from timeslip.viewer import chart

pytestmark = pytest.mark.slow


def replayed_as_json(*words):
    return json.loads(cli("replay", *words, "--json").stdout)


def record(path, turns, words):
    with timeslip.open(path) as store:
        t, sent = store.timeline("main", budget=None), []
        for turn in range(turns):
            t.append(user(prose(words, turn)))
            sent.append(t.tokens)
            t.append(assistant("Noted."))
    return sent


def test_a_long_conversation_sends_and_costs_less_under_a_budget(tmp_path):
    sent = record(tmp_path / "s.db", turns=200, words=500)
    before = (tmp_path / "s.db").read_bytes()
    found = replayed_as_json("main", "--budget", "8k", "--model", "gpt-5", "--store", tmp_path / "s.db")
    original, replayed = found["original"], found["replayed"]
    assert (original["requests"], original["peak_tokens"], original["input_tokens"]) == (200, max(sent), sum(sent))
    assert original["cached_tokens"] == sum(tokens for tokens in sent[:-1] if tokens >= 1024)
    assert replayed["peak_tokens"] <= 8000
    assert replayed["cost"] < original["cost"] / 2
    assert (tmp_path / "s.db").read_bytes() == before


def test_it_says_so_when_lost_cache_hits_make_the_cost_go_up(tmp_path):
    record(tmp_path / "s.db", turns=14, words=400)
    done = cli("replay", "main", "--budget", "6k", "--model", "claude-sonnet-4-5", "--store", tmp_path / "s.db")
    assert re.search(r"a loss of \d+%, at the prices of claude-sonnet-4-5", done.stdout)


@pytest.mark.parametrize(
    ("turns", "options", "cause"),
    [(0, [], "no reply"), (1, ["--model", "nope"], "no prices"), (1, ["--budget", "10"], "too small")],
)
def test_what_cannot_be_replayed_is_named(tmp_path, turns, options, cause):
    record(tmp_path / "s.db", turns, words=5)
    assert cause in cli("replay", "main", "--store", tmp_path / "s.db", *options).stderr


@pytest.mark.parametrize("which", [{"first": 2, "last": 7}, {"steps": 1}])
def test_a_models_fold_is_repeated_as_it_was_made(store, which):
    def read(n: int):
        return prose(300, n)

    script = [call("read", n=1), "Read.", call("read", n=2), call("fold", note="Dull.", **which), "Done."]
    agent = timeslip.Agent(model=ScriptedModel(script), tools=[read], store=store, budget=20_000)
    agent.run_sync("Go.")
    run = agent.run_sync(prose(200))
    found = replay(forest_of(store), forest_of(store).find(run.run_id), [20_000])
    assert prose(300, 2) not in json.dumps(agent.model.requests[-1])
    assert found.replayed == found.original


def write_log(path, *, turns=12, pause=10, life=300, model="claude-sonnet-4-5", lost_at=None, growth=4_000):
    """A Claude Code log, billed for 20,000 tokens of system text and tools that it does not hold."""
    lines, tokens, held = [], 20_000, 0
    for turn in range(turns):
        tokens += growth
        if pause > life or turn == lost_at:
            held = 0
        usage = {"output_tokens": 5, "cache_read_input_tokens": held, "cache_creation_input_tokens": tokens - held}
        held = tokens
        when = datetime.fromtimestamp(1_700_000_000 + turn * pause, UTC).isoformat()
        reply = {"id": f"m{turn}", "role": "assistant", "model": model, "content": prose(3_000, turn), "usage": usage}
        for message in (user(f"Write part {turn}."), reply):
            place = {"uuid": f"u{len(lines)}", "parentUuid": f"u{len(lines) - 1}" if lines else None}
            lines.append(
                {"type": message["role"], "sessionId": path.stem, "timestamp": when, "message": message} | place
            )
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


@pytest.mark.parametrize("log", [{}, {"pause": 400}, {"pause": 400, "life": 3_600}, {"lost_at": 9}])
def test_a_log_without_its_system_text_is_reckoned_at_what_was_billed(tmp_path, log):
    found = replayed_as_json(write_log(tmp_path / "a.jsonl", **log), "--budget", "none")
    assert found["unlogged_tokens"] == pytest.approx(24_000, rel=0.02)
    assert found["original"]["cost"] == pytest.approx(found["billed"]["cost"], rel=0.03)
    assert found["replayed"]["cost"] == pytest.approx(found["original"]["cost"], rel=0.001)


def test_a_cache_that_outlived_its_pauses_is_written_at_the_hourly_price(tmp_path):
    usual = replayed_as_json(write_log(tmp_path / "a.jsonl"), "--budget", "none")["billed"]
    hourly = replayed_as_json(write_log(tmp_path / "a.jsonl", pause=400, life=3_600), "--budget", "none")["billed"]
    assert hourly["cost"] - usual["cost"] == pytest.approx(68_000 * (6 - 3.75) / 1e6)


@pytest.mark.parametrize("read_at_once", [3, 5_000])
def test_replay_the_receipt_and_the_viewer_give_one_bill(store, tmp_path, monkeypatch, read_at_once):
    monkeypatch.setattr(chart, "_READ_AT_ONCE", read_at_once)
    forest = forest_of(store)
    [imported] = import_file(forest, write_log(tmp_path / "a.jsonl", pause=400, life=3_600)).conversations
    end = forest.find(imported.head)
    while not (drawn := chart.chart(forest, end))["complete"]:
        pass
    spend = store.at(end.id).spend()
    assert replay(forest, end, [None]).billed.cost == pytest.approx(spend.cost) == drawn["spent"][-1]
    assert f"too small for {spend.estimated_outputs} of the replies" in drawn["bill"]["estimated"]


def test_a_log_that_says_its_cache_is_hourly_is_priced_so_without_any_pause(tmp_path):
    log = write_log(tmp_path / "a.jsonl")
    usual = replayed_as_json(log, "--budget", "none")["billed"]
    log.write_text(
        log.read_text().replace('"usage": {', '"usage": {"cache_creation": {"ephemeral_1h_input_tokens": 9}, ')
    )
    hourly = replayed_as_json(log, "--budget", "none")["billed"]
    assert hourly["cost"] - usual["cost"] == pytest.approx(68_000 * (6 - 3.75) / 1e6)


def test_what_a_log_leaves_out_takes_no_more_room_when_its_messages_are_dense(tmp_path):
    found = replayed_as_json(write_log(tmp_path / "a.jsonl", growth=9_000), "--budget", "60k")["replayed"]
    assert 50_000 < found["peak_tokens"] <= 60_000
    assert found["input_tokens"] / found["requests"] > 40_000
    assert found["prompts_kept"] == 1


def test_a_budget_below_what_the_log_leaves_out_is_refused(tmp_path):
    done = cli("replay", write_log(tmp_path / "a.jsonl"), "--budget", "16k")
    assert done.returncode == 1
    assert "a.jsonl: a budget of 16,000 tokens is too small" in done.stderr
    assert "system text and tools" in done.stderr


def test_a_folder_is_summed_under_each_budget_and_nothing_is_stored(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    write_log(logs / "a.jsonl")
    write_log(logs / "b.jsonl", turns=3)
    (logs / "settings.json").write_text('{"theme": "dark"}')
    found = replayed_as_json(logs, "--budget", "40k", "--budget", "200k")
    tight, ample = (trial["bill"] for trial in found["trials"])
    assert (found["conversations"], tight["requests"], tight["prompts_kept"]) == (2, 15, 1)
    assert tight["peak_tokens"] <= 40_000 < ample["peak_tokens"]
    assert tight["cuts"] > ample["cuts"] == 0
    assert "settings.json" in found["warnings"][0]
    assert list(tmp_path.rglob("*.db")) == []


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


def log_in(folder, name="a.jsonl", **options):
    folder.mkdir(parents=True, exist_ok=True)
    return write_log(folder / name, **options)


def test_with_no_argument_both_clients_logs_are_replayed_as_run_would_and_nothing_is_stored(home):
    log = log_in(home / ".claude/projects/p", turns=45)
    log_in(home / ".codex/sessions/2026/01", turns=2)
    before = set(home.rglob("*"))
    found = replayed_as_json()
    assert (found["conversations"], found["budget"], found["cut"]) == (2, "run", "cheap")
    assert 60_000 < found["replayed"]["peak_tokens"] <= 140_000 < found["original"]["peak_tokens"]
    assert set(home.rglob("*")) == before
    assert replayed_as_json(log, "--budget", "run")["replayed"]["cuts"] == found["replayed"]["cuts"]


@pytest.mark.parametrize(("variable", "folder"), [("CLAUDE_CONFIG_DIR", "projects"), ("CODEX_HOME", "sessions")])
def test_logs_are_found_where_a_client_was_told_to_keep_them(home, variable, folder):
    log_in(home / "moved" / folder, turns=2)
    assert "found no log" in cli("replay").stderr
    assert "Under run: about even" in cli("replay", **{variable: str(home / "moved")}).stdout


def test_a_log_that_is_too_long_broken_or_beyond_the_budget_does_not_stop_the_others(home):
    folder = home / ".claude/projects/p"
    log_in(folder, turns=2)
    os.truncate(log_in(folder, "long.jsonl", turns=2), 50_000_000)
    (folder / "broken.jsonl").write_text("{")
    unlogged = log_in(folder, "unlogged.jsonl", turns=1, growth=500_000)
    done = cli("replay", "--json")
    found = json.loads(done.stdout)
    assert "Read 3 of 4 logs" in done.stderr
    assert found["conversations"] == 1
    assert len(found["warnings"]) == 2
    assert f"cannot replay {unlogged}" in " ".join(found["warnings"])


def test_a_budgets_cuts_take_the_place_of_the_clients_compaction(tmp_path):
    log = write_log(tmp_path / "a.jsonl")
    lines = list(map(json.loads, log.read_text().splitlines()))
    lines[12]["isCompactSummary"] = True
    log.write_text("\n".join(map(json.dumps, lines)))
    found = replayed_as_json(log, "--budget", "80k")
    assert found["original"]["prompts_kept"] < found["replayed"]["prompts_kept"] == 1


def test_cheap_cuts_are_made_at_the_recorded_pauses(tmp_path):
    log = write_log(tmp_path / "a.jsonl", turns=16, pause=400)
    full, cheap = (replayed_as_json(log, "--budget", "120k", "--cut", cut)["replayed"] for cut in ("full", "cheap"))
    assert cheap["cuts"] > full["cuts"] == 0
    assert cheap["cost"] < full["cost"]


def test_an_unknown_model_gives_tokens_and_no_money_until_it_is_given_prices(tmp_path):
    words = "replay", write_log(tmp_path / "a.jsonl", turns=2, model="homemade"), "--budget", "80k"
    unknown = cli(*words).stdout
    assert "No prices are known for homemade" in unknown
    assert "$" not in unknown
    assert "at the prices of homemade" in cli(*words, TIMESLIP_PRICES='{"homemade": {"input": 1, "output": 2}}').stdout


def test_a_pin_that_was_taken_off_stays_off(store):
    timeline = store.timeline("main", budget=8_000)
    timeline.append(user(prose(500)), pin=True)
    forest = forest_of(store)
    head = Head(forest, forest.point(forest.find("main")))
    commands.take_effect(head, commands.Command("unpin", ""))
    store.at(head.entry.id).append(user("Hello."))
    later = store.at(forest.tree.newest(head.entry.conversation).id)
    later.append(assistant("Hi."))
    found = replay(forest, forest.tree.newest(head.entry.conversation), [8_000])
    assert found.replayed == found.original
    assert found.replayed.peak_tokens < 100


def test_requests_for_notes_are_counted_and_a_smaller_budget_needs_more_of_them(store):
    def read():
        return prose(12_000)

    script = iter([call("read")])
    model = ScriptedModel(lambda _: next(script, "Dull."))
    run = timeslip.Agent(model=model, tools=[read], store=store, budget=8_000, fold_over=500).run_sync("Go.")
    found = replay(forest_of(store), forest_of(store).find(run.run_id), [8_000, 3_000])
    same, smaller = (trial.bill for trial in found.trials)
    assert found.original.requests == len(model.requests) > 3
    assert same.input_tokens == pytest.approx(found.original.input_tokens, rel=0.1)
    assert smaller.requests > same.requests
    assert smaller.peak_tokens <= 3_000


@pytest.mark.parametrize(
    ("used", "rereads"),
    [("total = value_0_7 + 1", 1), ("the 7th line of file 0", 1), ("value_7_7", 0), ("a_new_name", 0)],
)
def test_a_reply_that_uses_what_a_cut_took_pays_to_read_it_again(store, used, rereads):
    def read(n: int):
        return "\n".join(f"value_{n}_{line} # the {line}th line of file {n}" for line in range(100))

    def edit(text: str):
        return "Changed."

    script = [*(call("read", n=n) for n in range(8)), call("edit", text=used), "Done."]
    run = timeslip.Agent(model=ScriptedModel(script), tools=[read, edit], store=store, budget=None).run_sync("Go.")
    tight, ample = replay(forest_of(store), forest_of(store).find(run.run_id), [8_000, 80_000]).trials
    assert (tight.bill.rereads, tight.bill.requests) == (rereads, 10 + rereads)
    assert (ample.bill.rereads, ample.bill.requests) == (0, 10)


def test_output_counts_that_are_plainly_too_small_are_estimated_alike_by_replay_and_status(tmp_path):
    log, stored = write_log(tmp_path / "a.jsonl", turns=3), ("--store", tmp_path / "s.db")
    cli("import", log, *stored)
    spend = json.loads(cli("status", "--json", *stored).stdout)["spend"]
    assert spend["usage"]["output_tokens"] > 9_000
    assert replayed_as_json(log, "--budget", "none")["billed"]["cost"] == pytest.approx(spend["cost"])
    for words in (("status", *stored), ("replay", log, "--budget", "none")):
        assert "too small for 3 of the replies" in cli(*words).stdout


def test_a_side_of_a_diff_counts_no_estimated_output_from_before_the_fork(tmp_path):
    log, path = write_log(tmp_path / "a.jsonl", turns=3), tmp_path / "s.db"
    cli("import", log, "--store", path)
    with timeslip.open(path) as store:
        fork = store.conversations()[0].head
        ends = [store.at(fork).append({"role": "user", "content": words}) for words in ("One way.", "Another.")]
    sides = json.loads(cli("diff", *ends, "--json", "--store", path).stdout)
    assert '"estimated_outputs": 0' in json.dumps(sides)
    assert '"estimated_outputs": 3' not in json.dumps(sides)
