"""OpenTelemetry spans, by the GenAI conventions. They hold counts and ids, and never a message's text.

A program that has set OpenTelemetry up has imported it. Where none has, nothing is imported and nothing is made.
"""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from timeslip.agent.concurrency import off_loop
from timeslip.agent.events import Event, Evicted, Folded
from timeslip.core.message import Call, Json, Usage
from timeslip.timeline import files
from timeslip.turn.cycle import Answer, RunLog

_PROVIDERS = {"openai-responses": "openai", "google": "gcp.gemini"}
_FINISH_REASONS = {"answer": "stop", "calls": "tool_call", "max_tokens": "length"}
_SETTINGS = ("max_tokens", "seed", "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")


class _Nothing:
    def __getattr__(self, _: str) -> Callable[..., None]:
        return lambda *_: None


@contextmanager
def _span(operation: str, subject: str, kind: str, attributes: dict[str, Any]) -> Iterator[Any]:
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        yield _Nothing()
        return
    attributes = {f"gen_ai.{name}": value for name, value in {"operation.name": operation, **attributes}.items()}
    # An error's message may quote a message, so only its class is recorded.
    with trace.get_tracer("timeslip").start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind[kind],
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except BaseException as error:
            failed(span, type(error).__name__)
            raise


def failed(span: Any, kind: str) -> None:
    if trace := sys.modules.get("opentelemetry.trace"):
        span.set_attribute("error.type", kind)
        span.set_status(trace.StatusCode.ERROR)


def _model(name: str) -> dict[str, str]:
    provider, _, model = name.partition("/")
    return {"provider.name": _PROVIDERS.get(provider, provider), "request.model": model or name}


def _usage(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


async def _identify(span: Any, run: RunLog) -> None:
    if span.is_recording():
        conversation = await off_loop(files.root_id, run.head.forest, run.head.entry)
        span.set_attributes({"timeslip.run_id": run.id, "gen_ai.conversation.id": conversation})


@asynccontextmanager
async def invoke_agent(model: str, run: RunLog) -> AsyncIterator[Callable[[Event], None]]:
    """Yields what to tell of each event."""
    with _span("invoke_agent", run.door, "INTERNAL", {"agent.name": run.door, **_model(model)}) as span:
        await _identify(span, run)

        def tell(event: Event) -> None:
            if isinstance(event, Folded | Evicted):
                name = "timeslip.fold" if isinstance(event, Folded) else "timeslip.cut"
                span.add_event(name, {"timeslip.saved_tokens": event.saved, "timeslip.tokens": event.tokens})

        try:
            yield tell
        finally:
            span.set_attributes(_usage(run.usage))


@asynccontextmanager
async def chat(name: str, run: RunLog, parameters: Json) -> AsyncIterator[Any]:
    attributes: Json = {f"request.{key}": parameters[key] for key in _SETTINGS if parameters.get(key) is not None}
    attributes |= {**_model(name), "request.stream": True}
    if "'type': 'json_" in repr(parameters):  # each protocol has its own place for the format
        attributes["output.type"] = "json"
    with _span("chat", attributes["request.model"], "CLIENT", attributes) as span:
        await _identify(span, run)
        yield span


def answered(span: Any, answer: Answer) -> None:
    span.set_attribute("gen_ai.response.finish_reasons", [_FINISH_REASONS[answer.stop]])
    if answer.usage:
        span.set_attributes(_usage(answer.usage))


def execute_tool(call: Call) -> Any:
    return _span("execute_tool", call.name, "INTERNAL", {"tool.name": call.name, "tool.call.id": call.id})
