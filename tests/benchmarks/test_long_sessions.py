import json
import time
from datetime import UTC, datetime

import pytest

import timeslip.proxy.app
from benchmarks.long_sessions import logs, sessions
from benchmarks.long_sessions.__main__ import main
from benchmarks.long_sessions.contenders import as_it_ran, through_timeslip
from benchmarks.long_sessions.providers import Anthropic, OpenAI

START = 1_780_000_000
LINE = 'return "the line that is edited at last"'
READS = 8
PROMPT = 'Fix the "first" module,\nand no test.'


def when(step):
    return datetime.fromtimestamp(START + 10 * step, UTC).isoformat()


def file_text(step):
    lines = [f"file {step} has line {number}, and it is so" for number in range(200)]
    if step == 0:
        lines[100] = LINE
    return "\n".join(lines)


def claude_code(compacts_at=None):
    """Long reads, and then an edit of a line in the first. The client's summary holds nothing."""
    records = []

    def add(role, block, step, **flags):
        usage = {"input_tokens": 2_000 + 2_000 * step, "cache_creation": {"ephemeral_1h_input_tokens": 1}}
        message = {"id": str(step), "model": "claude-opus-4-6", "content": [block], "usage": usage}
        records.append({"type": role, "uuid": str(len(records)), "timestamp": when(step), "message": message, **flags})

    add("user", {"type": "text", "text": PROMPT}, 0)
    records.append({"type": "attachment", "uuid": "a", "attachment": {"type": "skill_listing", "content": "A skill."}})
    for step in range(READS):
        if step == compacts_at:
            add("user", {"type": "text", "text": "A summary."}, step, isCompactSummary=True)
        add("assistant", {"type": "thinking", "thinking": "Hm.", "signature": "removed"}, step)
        add(
            "assistant",
            {"type": "tool_use", "id": f"c{step}", "name": "Read", "input": {"file_path": f"{step}.py"}},
            step,
        )
        add("user", {"type": "tool_result", "tool_use_id": f"c{step}", "content": file_text(step)}, step)
    edit = {"file_path": "0.py", "old_string": LINE, "new_string": "never_seen_before()"}
    add("assistant", {"type": "tool_use", "id": "edit", "name": "Edit", "input": edit}, READS)
    return records


def codex():
    records = []

    def add(step, payload, kind="response_item"):
        records.append({"type": kind, "timestamp": when(step), "payload": payload})

    add(0, {"model": "gpt-5.4"}, "turn_context")
    add(0, {"type": "message", "role": "user", "content": [{"type": "input_text", "text": PROMPT}]})
    for step in range(READS):
        arguments = json.dumps({"cmd": f"cat {step}.py"})
        usage = {"input_tokens": 2_000 + 2_000 * step}
        add(step, {"type": "reasoning", "summary": []})
        add(step, {"type": "function_call", "name": "exec_command", "call_id": f"c{step}", "arguments": arguments})
        add(step, {"type": "token_count", "info": {"last_token_usage": usage}}, "event_msg")
        add(step, {"type": "function_call_output", "call_id": f"c{step}", "output": file_text(step)})
    patch = f"*** Begin Patch\n*** Update File: 0.py\n@@\n-{LINE}\n+never_seen_before()\n*** End Patch"
    add(READS, {"type": "custom_tool_call", "name": "apply_patch", "call_id": "edit", "input": patch})
    return records


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def session_of(folder, records, **options):
    return sessions.prepare("one", logs.read(write(folder / "one.jsonl", records), **options))


def table(folder, *options):
    main([str(folder), "--only", "timeslip", "--jobs", "1", "--out", str(folder), *options])
    header, _, *rows = [line[2:-2].split(" | ") for line in (folder / "table.md").read_text().splitlines()]
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize(("records", "tool"), [(claude_code(), "Read"), (codex(), "exec_command")])
def test_an_edit_of_a_line_that_was_cut_is_blind_and_is_traced_to_its_read(tmp_path, records, tool):
    write(tmp_path / "one.jsonl", records)
    recorded, ours = table(tmp_path, "--budget", "9k", "--misses", str(tmp_path / "misses"))
    assert (recorded["cost"], recorded["misses"], recorded["blind edits"]) == ("1.000", "0.0%", "0.0%")
    assert (ours["misses"], ours["blind edits"], ours["prompts"]) == ("11.1%", "100.0%", "100.0%")
    assert float(ours["by our receipt"]) > 0
    miss = json.loads((tmp_path / "misses").read_text())
    assert (miss["step"], miss["kind"], miss["text"], miss["subject"]) == (READS, "line", LINE, "0.py")
    assert (miss["stood"]["steps_back"], miss["stood"]["in"], miss["stood"]["tool"]) == (READS - 1, "result", tool)


def test_a_miss_is_paid_for_with_one_more_request(tmp_path):
    session = session_of(tmp_path, claude_code())
    assert through_timeslip(session, 9_000).totals["requests"] == READS + 2
    assert through_timeslip(session, None).totals["requests"] == READS + 1


def test_the_client_pays_for_its_summary_and_does_not_need_what_that_lost(tmp_path):
    session = session_of(tmp_path, claude_code(compacts_at=6))
    totals = as_it_ran(session).totals
    assert session.wanted[-1].needs == []
    assert totals["requests"] == totals["steps"] + 1
    assert totals["prompts in view"] == 6


def test_requests_are_as_large_as_the_log_says(tmp_path):
    totals = as_it_ran(session_of(tmp_path, claude_code())).totals
    assert totals["tokens"] / totals["requests"] == pytest.approx(10_000, rel=0.02)


def test_attachments_are_replayed_unless_left_out(tmp_path):
    assert "A skill." in session_of(tmp_path, claude_code()).text
    assert "A skill." not in session_of(tmp_path, claude_code(), injected=False).text


def test_even_and_odd_sessions_are_told_apart_by_sorted_order(tmp_path):
    write(tmp_path / "a.jsonl", claude_code())
    write(tmp_path / "b.jsonl", claude_code(compacts_at=6))
    assert table(tmp_path, "--sessions", "even")[0]["prompts"] == "100.0%"
    assert table(tmp_path, "--sessions", "odd")[0]["prompts"] == "66.7%"


@pytest.mark.slow
def test_several_budgets_draw_cost_against_misses(tmp_path):
    write(tmp_path / "one.jsonl", codex())
    _, small, large = table(tmp_path, "--budget", "40k", "9k")
    assert (small["misses"], large["misses"]) == ("11.1%", "0.0%")
    assert "steps with a miss" in (tmp_path / "cost_against_misses.svg").read_text()


def test_the_proxy_sees_each_request_at_its_recorded_time(tmp_path, monkeypatch):
    seen = []

    def noting_the_time(*arguments):
        seen.append(time.time())
        return relay(*arguments)

    relay = timeslip.proxy.app.Relay
    monkeypatch.setattr(timeslip.proxy.app, "Relay", noting_the_time)
    through_timeslip(session_of(tmp_path, codex()), None)
    assert seen == [START + 10 * step for step in range(READS + 1)]


def marked(blocks, system="1h", last="5m"):
    content = [{"type": "text", "text": f"block {number}"} for number in range(blocks)]
    content[-1]["cache_control"] = {"type": "ephemeral", "ttl": last}
    opening = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "ttl": system}}
    return {"tools": [], "system": [opening], "messages": [{"role": "user", "content": content}]}


def test_each_mark_is_written_and_kept_for_its_own_lifetime():
    provider = Anthropic(rate=1)
    first, warm, later, cold = [provider.bill(marked(3), [], now) for now in (0, 300, 601, 4_202)]
    assert first.written_1h + first.written_5m == first.sent == warm.read
    assert first.cost == 2 * first.written_1h + 1.25 * first.written_5m + 5 * first.output
    assert (later.read, later.written_1h, later.written_5m) == (first.written_1h, 0, first.written_5m)
    assert cold == first


@pytest.mark.parametrize(("added", "found"), [(20, True), (21, False)])
def test_a_cache_is_found_up_to_twenty_blocks_before_a_mark(added, found):
    provider = Anthropic(rate=1)
    first = provider.bill(marked(1), [], 0)
    assert (provider.bill(marked(1 + added), [], 1).read == first.sent) is found


def test_an_hours_mark_after_a_shorter_one_is_refused():
    with pytest.raises(ValueError, match="longest-lived first"):
        Anthropic(rate=1).bill(marked(1, system="5m", last="1h"), [], 0)


def test_every_prefix_of_a_response_request_is_cached_for_half_an_hour():
    provider = OpenAI(rate=1)

    def bill(items, now):
        return provider.bill({"tools": [], "instructions": "Be brief.", "input": items}, [], now)

    first = bill(["a", "b"], 0)
    assert bill(["a", "c"], 1_800).read == first.sent - len("b")
    assert bill(["a", "c"], 3_601).read == 0
