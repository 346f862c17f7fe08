"""OpenTelemetry spans, through the real SDK."""

import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from samples import prose
from standin import Say, StandIn

import timeslip
from timeslip.testing import ScriptedModel, call


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # the real one can be set only once
    return exporter.get_finished_spans


def read(path: str):
    if path == "secret-missing":
        raise OSError("secret-cause")
    return f"secret-result {prose(300)}"


def test_a_run_is_a_tree_of_spans_with_counts_and_ids_and_no_text(spans, store):
    steps = [Say("", [("read", {"path": "secret-path"})]), "secret-note", "secret-answer", "ok"]
    with StandIn(steps) as server:
        options = {"base_url": server.url, "tools": [read], "fold_over": 50, "budget": 2_000, "store": store}
        agent = timeslip.Agent(name="helper", model="openai/m", **options)
        result = agent.run_sync("secret-prompt")
        *children, run = spans()
        agent.run_sync(prose(3_000))
    assert [span.name for span in spans()[:5]] == [
        "chat m",
        "execute_tool read",
        *["chat m"] * 2,
        "invoke_agent helper",
    ]
    assert {span.parent.span_id for span in children} == {run.context.span_id}
    assert (run.attributes["timeslip.run_id"], run.attributes["gen_ai.provider.name"]) == (result.run_id, "openai")
    counts = [span.attributes.get("gen_ai.usage.input_tokens", 0) for span in children]
    assert sum(counts) == run.attributes["gen_ai.usage.input_tokens"] == result.usage.input_tokens > 0
    assert children[1].attributes["gen_ai.tool.call.id"]
    later = spans()[-1]
    assert later.attributes["gen_ai.conversation.id"] == run.attributes["gen_ai.conversation.id"]
    assert [event.name for event in (*run.events, *later.events)] == ["timeslip.fold", "timeslip.cut"]
    assert "secret" not in "".join(span.to_json() for span in spans())


def test_a_failure_is_recorded_by_its_kind_alone(spans, store):
    model = ScriptedModel([call("read", path="secret-missing"), timeslip.ModelError("secret-error")])
    with pytest.raises(timeslip.ModelError):
        timeslip.Agent(model=model, tools=[read], store=store).run_sync("Go.")
    assert [span.attributes.get("error.type") for span in spans()] == [None, "tool_error", "ModelError", "ModelError"]
    assert "secret" not in "".join(span.to_json() for span in spans())


def test_a_program_that_has_not_set_it_up_never_imports_it():
    program = """if True:
        import sys, timeslip, timeslip.testing
        timeslip.Agent(model=timeslip.testing.ScriptedModel(["Hi."])).run_sync("Hello.")
        sys.exit("opentelemetry" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_request_has_its_conversation_its_settings_and_the_conventions_word_for_its_end(spans, store):
    cut_off = timeslip.Reply([{"role": "assistant", "content": "{"}], truncated=True)
    model = ScriptedModel([call("read", path="a"), "A note.", "No.", cut_off])
    options = {"output_type": dict[str, int], "model_params": {"seed": 0}, "max_tokens": 99, "fold_over": 50}
    timeslip.Agent(model=model, tools=[read], store=store, **options).run_sync("Go.")
    chats = [span.attributes for span in spans() if span.name.startswith("chat")]
    assert [chat["gen_ai.response.finish_reasons"][0] for chat in chats] == ["tool_call", "stop", "stop", "length"]
    assert [chat.get("gen_ai.output.type") for chat in chats] == ["json", None, "json", "json"]
    for chat in chats:
        assert chat["gen_ai.conversation.id"] == store.conversations()[0].id
        assert [chat[f"gen_ai.request.{name}"] for name in ("seed", "max_tokens", "stream")] == [0, 99, True]
