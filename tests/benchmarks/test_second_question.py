import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_second_question_benchmark_runs_at_a_tiny_size():
    command = [sys.executable, "-m", "benchmarks.second_question", "--files", "11"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert re.fullmatch(r"11 files, .* times sooner\n", done.stdout)
