import json
import time
from datetime import UTC, datetime

import pytest

import timeslip.proxy.app
from benchmarks.long_sessions import sessions
from benchmarks.long_sessions.__main__ import main, measure

pytestmark = pytest.mark.slow

START = 1_700_000_000


def write_log(folder, gap=10):
    """Six edits with long results. The client compacts before the fifth, and its summary holds nothing."""
    records = []

    def add(role, content, turn, **flags):
        when = datetime.fromtimestamp(START + gap * turn, UTC).isoformat()
        message = {"id": f"{turn} {content[0]['type']}", "role": role, "content": content}
        records.append({"type": role, "uuid": str(len(records)), "timestamp": when, "message": message, **flags})

    for turn in range(6):
        if turn == 4:
            add("user", [{"type": "text", "text": "A summary."}], turn, isCompactSummary=True)
        edit = {"file_path": f"/src/module_{turn}.py", "new_string": "fixed"}
        add("user", [{"type": "text", "text": f'Rule {turn}: fix the "next" module,\nand no test.'}], turn)
        add("assistant", [{"type": "tool_use", "id": f"call_{turn}", "name": "Edit", "input": edit}], turn)
        add("user", [{"type": "tool_result", "tool_use_id": f"call_{turn}", "content": "It is so. " * 600}], turn)
        add("assistant", [{"type": "text", "text": "Done."}], turn)
    path = folder / "session.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_the_table_shows_that_a_cut_keeps_what_an_empty_summary_loses(tmp_path):
    write_log(tmp_path)
    main([str(tmp_path), "--budget", "22k", "--only", "timeslip", "--out", str(tmp_path)])
    recorded, ours = [line.strip("| ").split(" | ") for line in (tmp_path / "table.md").read_text().splitlines()[2:]]
    assert float(recorded[1].removesuffix("%")) < 60
    assert ours[:4] == ["timeslip, `--cut full`", "100.0%", "–", "100.0%"]
    assert int(ours[-1].removesuffix("K")) <= 22


def test_after_five_idle_minutes_nothing_is_cached(tmp_path):
    warm = measure([sessions.read(write_log(tmp_path, gap=300))[::2]], "recorded", 0)
    cold = measure([sessions.read(write_log(tmp_path, gap=301))[::2]], "recorded", 0)
    assert cold["cost"] == pytest.approx(1.25 * cold["tokens"])
    assert warm["cost"] < cold["cost"] / 2


def test_the_proxy_sees_each_request_at_its_recorded_time(tmp_path, monkeypatch):
    seen = []

    def noting_the_time(*arguments):
        seen.append(time.time())
        return relay(*arguments)

    relay = timeslip.proxy.app.Relay
    monkeypatch.setattr(timeslip.proxy.app, "Relay", noting_the_time)
    measure([sessions.read(write_log(tmp_path))[:3]], "timeslip", 80_000)
    assert seen == [START, START, START + 10]
