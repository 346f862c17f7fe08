"""Responses on the official `openai` SDK. The conversation is ours, so the server is asked to keep none of it."""

from collections.abc import Callable

from timeslip.core.message import Format, Json, Reply
from timeslip.formats.responses.stream import ResponseStream
from timeslip.providers.endpoint import Endpoint
from timeslip.providers.sdk import Connection

_REASONING = "reasoning.encrypted_content"


class ResponsesModel:
    format: Format = "responses"
    calls_tools = True
    window = None

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._connection = Connection(name, endpoint)

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {"max_output_tokens": max_tokens, "store": False, **request}
        # Reasoning that the server does not keep can only go back encrypted. Models with none may refuse the request.
        if not self.name.partition("/")[2].startswith(("gpt-3", "gpt-4")):
            arguments["include"] = list(dict.fromkeys([*(request.get("include") or ()), _REASONING]))
        return await self._connection.stream("/responses", arguments, ResponseStream(), on_text)
