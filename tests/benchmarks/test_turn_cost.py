import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_cost_benchmark_runs_at_a_tiny_size(tmp_path):
    command = [sys.executable, "-m", "benchmarks.turn_cost", "--turns", "10", "--long", "20", "--no-peers"]
    subprocess.run([*command, "--out", tmp_path], cwd=Path(__file__).parents[2], check=True, capture_output=True)
    results = {entry["case"]["case"]: entry["result"] for entry in json.loads((tmp_path / "results.json").read_text())}
    assert results["timeslip"]["messages sent"] == 10
    assert set(results) == {"timeslip", "floor", "starting", "scale"}
    assert "timeslip" in (tmp_path / "chart.svg").read_text()
