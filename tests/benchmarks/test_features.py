"""The benchmark of each feature's time runs, at a tiny size."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.features.__main__ import main
from benchmarks.features.logs import Step, as_messages

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def logs(tmp_path):
    steps = [Step("Fix it.", "I will look.", "read", '{"path": "a.py"}', "value = 1\n" * 50)] * 2
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, as_messages(steps))))
    return str(tmp_path)


def test_a_row_is_timed_on_both_sources_and_is_absent_from_one_that_lacks_its_feature(logs, tmp_path):
    other = shutil.copytree(CHECKOUT / "src", tmp_path / "other" / "src")
    with (other / "timeslip" / "agent" / "agent.py").open("a") as source:
        source.write("del Agent.as_tool\n")
    rows = ["--only", "library.sub_agent", "--only", "library.own"]
    main([logs, "--steps", "1", *rows, "--against", str(other.parent), "--out", str(tmp_path)])
    own_loop, sub_agent = (line.split(" | ") for line in (tmp_path / "table.md").read_text().splitlines()[2:])
    assert all(float(cell) > 0 for cell in own_loop[2:8] + sub_agent[2:5])
    assert sub_agent[5] == "absent"


def test_an_unknown_row_is_refused_with_the_names(logs, capsys):
    with pytest.raises(SystemExit):
        main([logs, "--only", "nothing"])
    assert "commands.status_line" in capsys.readouterr().err
