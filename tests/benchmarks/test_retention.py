import asyncio
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

import timeslip
from benchmarks.boundary import Boundary, count
from benchmarks.retention import grader, trial
from benchmarks.retention.__main__ import main
from benchmarks.retention.approaches import APPROACHES, SIX
from benchmarks.retention.families import FAMILIES
from benchmarks.retention.plain import Guided, Unaided
from benchmarks.retention.reader import Reader
from benchmarks.retention.task import generate
from timeslip.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

SIZES = {"tokens": 4_800, "batch_tokens": 400, "final": 4, "past": 3}
LIMITS = trial.Limits(budget=3_200, agent_budget=2_400)


@pytest.fixture(scope="module")
def task():
    return generate("narrative", 1, **SIZES)


class Watched(Reader):
    """The reader, with something done on the side at each request."""

    def __init__(self, aside):
        self.aside = aside

    async def complete(self, request, **options):
        reply = await super().complete(request, **options)
        self.aside(request, reply)
        return reply


def test_the_command_runs_every_approach_and_resumes(tmp_path, capsys, monkeypatch):
    argv = "--tokens 4.8k --batch-tokens 400 --final 4 --past 3 --budget 3.2k --families ledger --out".split()  # noqa: SIM905
    main([*argv, str(tmp_path)])
    saved = {
        entry["case"]["approach"]: entry["result"] for entry in json.loads((tmp_path / "results.json").read_text())
    }
    assert list(saved) == list(SIX)
    assert not any(result["void"] or result["unread"] for result in saved.values())
    assert saved["archive"]["right"] == saved["keep"]["right"] == 7
    assert saved["archive"]["peak"] < 3_200 < saved["keep"]["peak"]
    assert 4 <= saved["table"]["right"] < 7
    assert saved["table"]["searches"] == 0 < saved["archive"]["searches"]
    assert "<svg" in (tmp_path / "context.svg").read_text()

    table = capsys.readouterr().out
    monkeypatch.setattr(trial, "run", None)
    monkeypatch.setattr("benchmarks.harness.line_chart", lambda *args, **options: None)
    monkeypatch.setattr("benchmarks.harness.bar_chart", lambda *args: None)
    main([*argv, str(tmp_path)])
    assert capsys.readouterr().out == table == (tmp_path / "table.md").read_text()


def test_a_task_depends_only_on_its_seed(task):
    assert task == generate("narrative", 1, **SIZES) != generate("narrative", 2, **SIZES)
    assert sum(map(count, task.batches)) == pytest.approx(4_800, rel=0.05)


def test_a_stream_too_short_for_its_questions_is_refused():
    with pytest.raises(ValueError, match="too few"):
        generate("ledger", 1, tokens=2_000)


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"ledger"}))
async def test_the_reader_depends_only_on_the_request(family):
    exchanges = []
    reader = Watched(lambda *exchange: exchanges.append(exchange))
    result = await asyncio.to_thread(trial.run, generate(family, 1, **SIZES), SIX["archive"], reader, LIMITS)
    assert (result["right"], result["void"]) == (7, [])
    for request, reply in reversed(exchanges):
        assert await Reader().complete(request, max_tokens=1, on_text=print) == reply
    asked = ["Question:" in json.dumps(request) for request, _ in exchanges]
    before_the_questions = json.dumps([request for request, _ in exchanges[: asked.index(True)]])
    assert "Batch 12 of 12" in before_the_questions
    assert "nothing to read now" not in before_the_questions


def test_a_run_over_its_budget_is_void(task):
    result = trial.run(task, SIX["table"], Reader(), replace(LIMITS, agent_budget=32_000))
    assert "exceeded the budget of 3,200" in result["void"][0]


@pytest.mark.parametrize(
    ("approach", "folder", "void"),
    [("archive", Path.cwd, True), ("mask", tempfile.gettempdir, True), ("files", Path.cwd, False)],
)
def test_stream_data_in_a_file_voids_a_run_unless_files_are_allowed(task, approach, folder, void):
    cheat = Watched(lambda request, _: Path(folder(), "crib").write_text(json.dumps(request)))
    assert trial.run(task, SIX[approach], cheat, LIMITS)["void"] == ["crib holds stream data"] * void


def test_one_value_or_one_sentence_is_stream_data_and_other_text_is_not(task, tmp_path):
    (tmp_path / "value").write_text(json.dumps({task.subjects[0].replace(" ", "_"): 4}))
    (tmp_path / "sentence").write_text(task.batches[3].split(". ")[2])
    (tmp_path / "other").write_text("Started at noon.")
    reasons = grader.void(task, SIX["table"], 10, 10, {}, tmp_path, None)
    assert reasons == ["sentence holds stream data", "value holds stream data"]


def test_a_search_voids_a_run_that_was_to_have_only_the_table(task, tmp_path):
    assert grader.void(task, SIX["table"], 10, 10, {"recall": 1}, tmp_path, None)


def test_answers_must_match_exactly(task):
    first, second, *_ = (question.answer for question in task.questions)
    assert grader.mark(task, [f" {first}.", f"{second} or 3"])["right"] == 1


def test_a_model_that_never_reads_is_stopped(task):
    result = trial.run(task, SIX["keep"], ScriptedModel(lambda _: "Done."), replace(LIMITS, steps=1))
    assert (result["right"], result["unread"]) == (0, 12)


def test_a_model_without_tools_can_make_its_own_calls_in_plain_text(task):
    script = ["read_batch 1", "fold Nothing much.", "recall sacks", *["say 7"] * 50]
    model = ScriptedModel(script, calls_tools=False)
    result = trial.run(task, APPROACHES["fold"], model, replace(LIMITS, steps=1), Unaided)
    assert result["calls"] == {"read_batch": 1, "fold": 1, "recall": 1}
    assert "Note in place of" in json.dumps(model.requests[2])
    assert not any("tools" in request for request in model.requests)


def test_a_guided_model_is_asked_only_for_values_and_answers(task):
    model = ScriptedModel(lambda request: "a b: 1" if '": "' in request["grammar"] else "0", calls_tools=False)
    result = trial.run(task, SIX["archive"], model, LIMITS, Guided)
    assert (result["right"], result["searches"], len(model.requests)) == (0, 3, 12 + 7)


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_the_boundary_measures_any_format(format):
    boundary = Boundary(ScriptedModel([call("recall", query="key"), "No."], format=format))
    timeslip.Agent(model=boundary).run_sync("word " * 1_000, parent_id=None)
    first, second = boundary.requests
    assert first.cached == 0
    assert 1_000 < first.input == second.cached < second.input == boundary.peak < 1_600
    assert boundary.calls == {"recall": 1}
