"""Chat Completions on the official `openai` SDK, for OpenAI and every server that speaks its protocol."""

import re
from collections.abc import Callable

from timeslip.core.message import Format, Json, Reply
from timeslip.formats.chat.stream import ChatStream
from timeslip.providers.endpoint import Endpoint
from timeslip.providers.sdk import Connection


class ChatModel:
    format: Format = "chat"
    calls_tools = True
    window = None

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._connection = Connection(name, endpoint)
        # OpenAI's reasoning models refuse `max_tokens`, and some local servers ignore its successor.
        theirs = name.startswith("openai/") and (endpoint.official or re.match(r"openai/(gpt-\d|o\d)", name))
        self._cap = "max_completion_tokens" if theirs else "max_tokens"

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {self._cap: max_tokens, "stream_options": {"include_usage": True}, **request}
        return await self._connection.stream("/chat/completions", arguments, ChatStream(), on_text)
