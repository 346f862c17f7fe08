import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from standin import StandIn

pytestmark = pytest.mark.slow


def test_the_ask_benchmark_scores_an_answer_by_whether_it_holds_the_label(tmp_path):
    questions = [{"question": "Who has the key?", "answers": [{"text": text}]} for text in ("Mara", "-", "Ida", "-")]
    article = {"title": "Keys", "paragraphs": [{"context": "Mara has the key.", "qas": questions}]}
    (tmp_path / "xquad.json").write_text(json.dumps({"data": [article]}))
    command = [sys.executable, "-m", "benchmarks.ask_xquad", tmp_path / "xquad.json", "--questions", "2"]
    with StandIn(lambda _: "MARA has it.") as server:
        environment = os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1", "TIMESLIP_MODEL": "openai/x"}
        done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith("1 of 2 right (50%)")
