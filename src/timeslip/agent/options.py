"""Checking an agent's options as it is made, so that a mistake is found before any run."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from timeslip.agent.tools import Tool
from timeslip.core import wording
from timeslip.core.message import Call, Json
from timeslip.errors import InvalidInput
from timeslip.formats.wire import dumps
from timeslip.providers import Model
from timeslip.turn.specs import faults_in

ANY_TOOL = "*"
_OURS_TO_SET = {"model", "messages", "input", "system", "instructions", "tools", "stream", "n"}
_OURS_TO_SET |= {"max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "conversation"}
_FENCED = re.compile(r"\s*```(?:json)?\s*(.*)```\s*", re.DOTALL)
_CONSTRAIN_EVERY_REPLY = ("local/", "ollama/")  # so that, given a schema, the model could no longer call a tool


def at_least(least: int, name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InvalidInput(f"{name} is a whole number of at least {least}, not {value!r}")
    return value


def named_tools(functions: Iterable[Callable[..., Any] | Tool], agent_class: type) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in functions:
        # An agent's own arguments would let the model approve calls that wait for a person, and pick a conversation.
        if _runs_an_agent(tool, agent_class):
            raise InvalidInput(
                "an Agent, or a method of one, cannot be a tool: the model could pass decisions=, and approve its own "
                "calls. Use agent.as_tool()"
            )
        if not isinstance(tool, Tool):
            tool = Tool(tool)
        if tools.setdefault(tool.spec.name, tool) is not tool:
            raise InvalidInput(f"two tools are named {tool.spec.name!r}")
    return tools


def _runs_an_agent(tool: Any, agent_class: type) -> bool:
    inner = getattr(tool, "function", tool)  # within a `Tool`, though an MCP server's has none
    inner = inspect.unwrap(getattr(inner, "func", inner))  # within a `functools.partial`
    if inspect.ismethod(inner) and hasattr(agent_class, inner.__name__):
        inner = inner.__self__
    return isinstance(inner, agent_class)


def _require_tools(option: str, names: Iterable[str], tools: Mapping[str, Tool]) -> None:
    for name in names:
        if name not in tools:
            raise InvalidInput(f"{option} names {name!r}, which is not one of the tools")


def fold_sizes(fold_over: int | Mapping[str, int] | None, tools: Mapping[str, Tool] | None = None) -> dict[str, int]:
    """Without `tools`, they are a framework's, which may add any at any step."""
    if fold_over is None:
        return {}
    if not isinstance(fold_over, Mapping):
        return dict.fromkeys([ANY_TOOL] if tools is None else tools, at_least(0, "fold_over", fold_over))
    if tools is not None:
        _require_tools("fold_over", fold_over, tools)
    return {name: at_least(0, "fold_over", size) for name, size in fold_over.items()}


def approval(approve: Iterable[str] | Callable[[Call], bool], tools: Mapping[str, Tool]) -> Callable[[Call], bool]:
    if isinstance(approve, str) or inspect.iscoroutinefunction(approve):
        raise InvalidInput("approve is a list of tools' names, or a plain function of the call")
    if callable(approve):
        return approve
    names = set(approve)
    _require_tools("approve", names, tools)
    return lambda call: call.name in names


def parameters_of(model_params: Json | None, temperature: float | None) -> Json:
    parameters = dict(model_params or {})
    if temperature is not None:
        parameters["temperature"] = temperature
    if taken := _OURS_TO_SET & parameters.keys():
        raise InvalidInput(f"model_params cannot set {min(taken)!r}: the agent does, from its own options")
    return parameters


class OutputType:
    """The type that an answer must have, checked by pydantic."""

    def __init__(self, type: Any) -> None:
        import pydantic

        try:
            self._adapter = pydantic.TypeAdapter(type)
            self._schema = self._adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise InvalidInput(f"output_type must be a type that pydantic can check, not {type!r:.60}") from error
        self.instruction = wording.answer_as(dumps(self._schema))

    def parameters(self, model: Model, *, has_tools: bool) -> Json:
        """Those that ask for the provider's structured output, where it has that for this type."""
        if self._schema.get("type") != "object" or (has_tools and model.name.startswith(_CONSTRAIN_EVERY_REPLY)):
            return {}
        named = {"name": "answer", "schema": self._schema}
        if model.format == "chat":
            return {"response_format": {"type": "json_schema", "json_schema": named}}
        if model.format == "responses":
            return {"text": {"format": {"type": "json_schema", "strict": False, **named}}}
        import anthropic

        with suppress(ValueError):  # it takes only part of JSON Schema
            if not re.search(r'"additionalProperties": (?!false)', dumps(self._schema)):
                schema = anthropic.transform_schema(self._schema)
                return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
        return {}

    def value(self, text: str) -> Any:
        """Raises `InvalidInput`, with a line that the model can act on."""
        import pydantic

        if fenced := _FENCED.fullmatch(text):
            text = fenced[1]
        try:
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise InvalidInput(faults_in(error)) from None
