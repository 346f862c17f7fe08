import asyncio
import json

import pytest

from benchmarks.boundary import count
from benchmarks.reading import __main__ as command
from benchmarks.reading import prompts, rules, timed
from benchmarks.reading.dossier import generate
from benchmarks.reading.provider import Provider
from timeslip import Reply, Usage
from timeslip.testing import ScriptedModel

pytestmark = pytest.mark.slow

TINY = ["--seeds", "1", "--documents", "8", "--tokens", "400", "--relevant", "3", "--each", "1", "--budget", "2500"]


def run(out, *options):
    command.main([*TINY, "--out", str(out), *options])
    return {entry["case"]["approach"]: entry["result"] for entry in json.loads((out / "results.json").read_text())}


def pile(seed=0):
    return generate(seed, documents=8, tokens=200, relevant=3, each=2, hops=3, count=count)


def test_the_command_compares_every_approach_under_one_budget(tmp_path):
    results = run(tmp_path)

    right = {name: {a["kind"] for a in result["answers"] if a["right"]} for name, result in results.items()}
    assert right["fold"] == right["subagents"] == {"single", "chain"}
    assert right["recall"] == right["sent-back"] == right["unlimited"] == {"single", "chain", "reversed", "late"}
    assert results["keep"]["documents_read"] < results["fold"]["documents_read"] == 8
    assert {name for name, result in results.items() if result["peak"] > 2500} == {"unlimited"}
    assert results["subagents"]["calls"] == 8 + 4
    assert results["subagents"]["read"] > 8 * 400
    assert "fold with recall" in (tmp_path / "table.md").read_text()
    assert "not a model" in (tmp_path / "right.svg").read_text()


@pytest.mark.parametrize("format", ["chat", "anthropic", "responses"])
def test_a_named_model_is_never_shown_a_late_question_while_it_reads(tmp_path, monkeypatch, format):
    model = ScriptedModel(lambda _: "No idea.", format=format)
    monkeypatch.setattr(command, "model_named", lambda _: model)

    result = run(tmp_path, "--model", "mine", "--approaches", "fold")["fold"]

    assert {answer["said"] for answer in result["answers"]} == {"No idea."}
    assert ["name of the builder" in str(request) for request in model.requests] == [False] * 11 + [True]


def test_a_run_that_the_provider_counts_over_budget_is_void(tmp_path, monkeypatch):
    reply = Reply([{"role": "assistant", "content": "No idea."}], Usage(input_tokens=2501))
    monkeypatch.setattr(command, "model_named", lambda _: ScriptedModel(lambda _: reply))

    assert run(tmp_path, "--model", "mine", "--approaches", "keep")["keep"]["void"]
    assert "1 void" in (tmp_path / "table.md").read_text()


def test_a_seed_fixes_the_pile_and_each_link_of_a_chain_has_its_own_document():
    dossier = pile()
    assert dossier == pile() != pile(1)
    for question in dossier.questions:
        places = [i for fact in question.facts for i, text in enumerate(dossier.documents) if str(fact) in text]
        assert len(places) == len(question.facts)
        assert places == sorted(set(places), reverse=question.kind == "reversed")


def test_an_answer_that_hedges_between_names_is_wrong():
    dossier = pile()
    first, second = (question for question in dossier.questions if question.kind == "single")
    assert dossier.is_right(first, str(first.facts[0]))
    assert not dossier.is_right(first, f"{first.facts[0].value} or {second.facts[0].value}")


def test_the_rule_following_reader_remembers_nothing():
    question = pile().questions[0]

    def ask(*found):
        return rules.reply({"messages": [{"role": "user", "content": prompts.question(question.text, list(found))}]})

    assert ask(str(question.facts[0])) == question.facts[0].value
    assert ask().startswith(prompts.MISSING)


def test_every_timed_way_reads_each_document_and_only_one_a_round_follows_a_chain(tmp_path, capsys):
    timed.main(["--documents", "8", "--tokens", "400", "--latency", "0", "--out", str(tmp_path)])

    results = {entry["case"]["way"]: entry["result"] for entry in json.loads((tmp_path / "results.json").read_text())}
    assert [result["notes"] for result in results.values()] == [8] * len(timed.WAYS)
    assert sorted(results.pop("fold, one document a round")["right"]) == ["chain"] * 3 + ["single"] * 3
    assert [result["right"] for result in results.values()] == [["single"] * 3] * 5
    assert results["sub-agents, written briefs"]["cost"] > results["sub-agents, free briefs"]["cost"]
    assert "not a model" in capsys.readouterr().out


def test_the_simulated_cache_is_read_only_after_it_was_written():
    provider = Provider(lambda _: "Yes.", latency=0)
    shared = {"role": "user", "content": "word " * 2_000}

    async def cached(question):
        request = {"messages": [shared, {"role": "user", "content": question}]}
        reply = await provider.complete(request, max_tokens=10, on_text=lambda _: None)
        return reply.usage.cached_tokens

    async def two_together_and_one_after():
        return [*await asyncio.gather(cached("One?"), cached("Two?")), await cached("Three?")]

    first, second, third = asyncio.run(two_together_and_one_after())
    assert first == second == 0
    assert 2_000 < third < provider.served[-1].usage.input_tokens
