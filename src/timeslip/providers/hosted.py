"""The models that a server runs: one class for each protocol, holding what its requests need besides the view."""

import re
from collections.abc import Callable
from dataclasses import replace

from timeslip.core.message import Call, Format, Json, Part, Reply, Result, Text, Thinking, Usage
from timeslip.errors import InvalidInput, ModelError
from timeslip.formats.anthropic.stream import MessageStream, without_unanswered_server_calls
from timeslip.formats.chat import messages as chat
from timeslip.formats.chat.stream import ChatStream
from timeslip.formats.responses import messages as responses
from timeslip.formats.responses.stream import ResponseStream
from timeslip.formats.wire import reading
from timeslip.providers.endpoint import Endpoint
from timeslip.providers.sdk import HostedModel

_REASONING = "reasoning.encrypted_content"
_TOOLS_NEED_RESPONSES = re.compile(r"openai/gpt-(5\.[6-9]|[6-9])")  # while the model reasons, as it does by default
_USE_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses")
_MOST_PARTS = 10  # of one paused turn; each is a request that is paid for


class ChatModel(HostedModel):
    """Chat Completions, for OpenAI and every server that speaks its protocol.

    Some of OpenAI's models take tools only through Responses. Their requests are translated, and so are the replies, so
    that the caller's prompts, parameters and history keep the format that the model's name promises.
    """

    format: Format = "chat"

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        super().__init__(name, endpoint)
        self._responses = ResponsesModel(name, endpoint)
        self._was_sent_to_responses = False

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        if not self._needs_responses(request):
            try:
                return await self._chat(request, max_tokens, on_text)
            except ModelError as error:
                if not _USE_RESPONSES.search(str(error)):
                    raise
                self._was_sent_to_responses = True
        request = _as_responses_request(request)
        reply = await self._responses.complete(request, max_tokens=max_tokens, on_text=on_text)
        with reading(self._garbled):
            return _as_chat_reply(reply)

    def _needs_responses(self, request: Json) -> bool:
        """The name tells only at OpenAI itself: a gateway may translate, and have no such route."""
        if self._was_sent_to_responses:
            return True
        reasons_with_tools = bool(request.get("tools")) and request.get("reasoning_effort") != "none"
        return self._endpoint.official and reasons_with_tools and bool(_TOOLS_NEED_RESPONSES.match(self.name))

    async def _chat(self, request: Json, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        # OpenAI's reasoning models refuse `max_tokens`, and some local servers ignore its successor.
        cap = "max_tokens"
        if self.name.startswith("openai/") and (self._endpoint.official or re.match(r"openai/(gpt-\d|o\d)", self.name)):
            cap = "max_completion_tokens"
        arguments = {cap: max_tokens, "stream_options": {"include_usage": True}, **request}
        return await self._stream("/chat/completions", arguments, ChatStream(), on_text)


class ResponsesModel(HostedModel):
    """OpenAI Responses. The conversation is ours, so the server is asked to keep none of it."""

    format: Format = "responses"

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {"max_output_tokens": max_tokens, "store": False, **request}
        # Reasoning that the server does not keep can only go back encrypted. Models with none may refuse the request.
        if not self.name.partition("/")[2].startswith(("gpt-3", "gpt-4")):
            arguments["include"] = list(dict.fromkeys([*(request.get("include") or ()), _REASONING]))
        return await self._stream("/responses", arguments, ResponseStream(), on_text)


class MessagesModel(HostedModel):
    """Anthropic Messages. A turn that the server pauses is continued, and comes back as one reply."""

    format: Format = "anthropic"

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {"max_tokens": max_tokens, **_with_beta_header(request)}
        content: list[Json] = []
        usage = Usage()
        for _ in range(_MOST_PARTS):
            part = await self._stream("/v1/messages", arguments, MessageStream(), on_text)
            message = part.messages[0]
            content += message["content"]
            usage += part.usage or Usage()
            if message["stop_reason"] != "pause_turn":
                break
            # The server paused its own tools, and goes on when it is sent the turn so far.
            with reading(self._garbled):
                so_far = [block for block in content if block["type"] != "text" or block["text"].strip()]
                if container := message.get("container"):
                    arguments.setdefault("container", container["id"])
            arguments["messages"] = [*request["messages"], {"role": "assistant", "content": so_far}]
        if part.truncated:
            with reading(self._garbled):
                content = without_unanswered_server_calls(content)
        return Reply([message | {"content": content}], usage if usage.input_tokens else None, part.truncated)


def _with_beta_header(request: Json) -> Json:
    arguments = dict(request)
    if betas := arguments.pop("betas", None):
        headers = {name.lower(): value for name, value in (request.get("extra_headers") or {}).items()}
        if isinstance(betas, str):
            betas = [betas]
        names = [headers.get("anthropic-beta"), *betas]
        arguments["extra_headers"] = headers | {"anthropic-beta": ",".join(filter(None, names))}
    return arguments


def _as_responses_request(request: Json) -> Json:
    """A Chat Completions request, translated. Parameters with no other name go as they are, for the server to judge."""
    sent: Json = {}
    for name, value in request.items():
        match name, value:
            case "messages", _:
                sent["input"] = [item for message in value for item in _responses_items(message)]
            case "tools", _:
                sent["tools"] = [_responses_tool(tool) for tool in value]
            case "tool_choice", {"function": {"name": tool}}:
                sent["tool_choice"] = {"type": "function", "name": tool}
            case "reasoning_effort", _:
                sent["reasoning"] = {"effort": value}
            case "response_format", {"type": kind}:
                sent.setdefault("text", {})["format"] = {"type": kind, **value.get("json_schema", {})}
            case "verbosity", _:
                sent.setdefault("text", {})["verbosity"] = value
            case "max_tokens" | "max_completion_tokens", _:
                sent["max_output_tokens"] = value
            case _ if name != "stream_options":
                sent[name] = value
    return sent


def _responses_tool(tool: Json) -> Json:
    if spec := chat.read_tool(tool):
        return responses.write_tool(spec)
    return tool


def _responses_items(raw: Json) -> list[Json]:
    message = chat.describe(raw)
    parts = [_bare(part) for part in message.parts if not isinstance(part, Thinking)]
    for part in parts:
        if not isinstance(part, Text | Call | Result) and not responses.can_show(part, message.role):
            raise InvalidInput("this model needs the Responses API, which has no form for a part of the prompt")
    return responses.write(message.role, parts, None)


def _bare(part: Part) -> Part:
    """Without the JSON of the format that it came in."""
    if isinstance(part, Result):
        part = replace(part, parts=tuple(replace(inner, raw=None) for inner in part.parts))
    return replace(part, raw=None)


def _as_chat_reply(reply: Reply) -> Reply:
    described = (responses.describe(item) for item in reply.messages)
    parts = [_bare(part) for message in described for part in message.parts if isinstance(part, Text | Call)]
    return replace(reply, messages=chat.write("assistant", parts, None) or [{"role": "assistant", "content": ""}])
