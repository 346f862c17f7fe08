"""An answer of a given type, checked by pydantic."""

import re
from contextlib import suppress
from typing import Any

from timeslip.core import wording
from timeslip.core.message import Json
from timeslip.errors import InvalidInput
from timeslip.formats.wire import dumps
from timeslip.providers.model import Model
from timeslip.turn.specs import faults_in

_FENCED = re.compile(r"\s*```(?:json)?\s*(.*)```\s*", re.DOTALL)
_CONSTRAIN_EVERY_REPLY = ("local/", "ollama/")  # so that, given a schema, the model could no longer call a tool


class OutputType:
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
