"""The models that a server runs: what those on official SDKs share, and then one class for each protocol."""

import asyncio
import functools
import importlib
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from timeslip.core.message import Call, Format, Json, Part, Reply, Result, Text, Thinking, Usage
from timeslip.core.text import one_line
from timeslip.errors import ContextOverflow, InvalidInput, ModelError, RateLimited
from timeslip.formats.anthropic.stream import MessageStream, without_unanswered_server_calls
from timeslip.formats.chat import messages as chat
from timeslip.formats.chat.stream import ChatStream
from timeslip.formats.contract import END, OVERFLOW, Failed, Stream
from timeslip.formats.responses import messages as responses
from timeslip.formats.responses.stream import ResponseStream
from timeslip.formats.wire import reading, without
from timeslip.providers.endpoint import Endpoint

# What `model_params` may hold that the SDKs take as options, and do not put in the body.
_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_BUSY = re.compile("rate_limit_e|overloaded_error")  # in the middle of a stream, where there is no status
_REASONING = "reasoning.encrypted_content"
_TOOLS_NEED_RESPONSES = re.compile(r"openai/gpt-(5\.[6-9]|[6-9])")  # while the model reasons, as it does by default
_USE_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses")
_MOST_PARTS = 10  # of one paused turn; each is a request that is paid for


class HostedModel:
    """A model that is reached through its provider's official SDK. Each protocol adds its `format` and `complete`.

    Requests go through the SDK, for its retries and credentials, but past its types: JSON in and out as it is.
    The server's failures are raised as `ModelError` or `ContextOverflow`, in words that never hold the key.
    """

    calls_tools = True
    window = None

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._provider, _, self._model = name.partition("/")
        self._endpoint = endpoint
        self._clients: WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[Any, Any]] = WeakKeyDictionary()
        self._garbled = f"{name} at {endpoint.host} sent something that is not its API's JSON"

    @property
    def _sdk(self) -> Any:
        return importlib.import_module("anthropic" if self._provider == "anthropic" else "openai")

    async def _client(self) -> Any:
        """An SDK's connections belong to the loop that opened them, so each loop gets its own client."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            lifetime = self._lifetime(loop)
            self._clients[loop] = (await anext(lifetime), lifetime)
        return self._clients[loop][0]

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[Any]:
        # A loop closes its async generators as it shuts down, which is our one chance to close the client in it.
        async with self._connect() as client:
            try:
                yield client
            finally:
                self._clients.pop(loop, None)

    def _connect(self) -> Any:
        sdk, url, key = self._sdk, self._endpoint.url, self._endpoint.key
        where = {"base_url": url, "http_client": sdk.DefaultAsyncHttpxClient(verify=_certificates())}
        if self._provider == "anthropic":
            credential = "auth_token" if self._endpoint.is_token else "api_key"
            return sdk.AsyncAnthropic(**where, **{credential: key}, default_headers=self._headers())
        client = sdk.AsyncOpenAI(**where, api_key=key, default_headers=self._headers())
        client.admin_api_key = None  # also from the environment, and no model needs it
        return client

    def _headers(self) -> dict[str, Any]:
        """Cancel the headers that the SDK takes from the environment, unless they are meant for this server."""
        if self._endpoint.from_environment and self._provider in ("anthropic", "openai", "openai-responses"):
            return {}
        key = self._endpoint.key
        if self._provider == "anthropic":
            names = _custom_headers("ANTHROPIC_CUSTOM_HEADERS")
            ours = {"x-api-key": key}
        else:
            names = ["OpenAI-Organization", "OpenAI-Project", *_custom_headers("OPENAI_CUSTOM_HEADERS")]
            ours = {"authorization": f"Bearer {key}"}
        return {name: ours.get(name.lower(), self._sdk.Omit()) for name in names}

    async def _stream(self, path: str, arguments: Json, into: Stream, on_text: Callable[[str], None]) -> Reply:
        """Post SDK arguments, and return the reply that `into` makes of the events."""
        sdk = self._sdk
        options = {_OPTIONS[key]: value for key, value in arguments.items() if key in _OPTIONS and value is not None}
        body = without(arguments, *_OPTIONS, "extra_body")
        body = (arguments.get("extra_body") or {}) | body | {"model": self._model, "stream": True}
        with self._translated(sdk):
            client = await self._client()
            events = await client.post(
                path, cast_to=object, body=body, options=options, stream=True, stream_cls=_watching(sdk)
            )
            async with events:
                async for event in events:
                    if not isinstance(event, dict):  # Gemini wraps its errors in a list
                        raise Failed(event)
                    with reading(self._garbled):
                        if not isinstance(text := into.add(event), str):
                            raise TypeError("its text is not a string")
                    if text:
                        on_text(text)
            with reading(self._garbled):
                if events.saw_the_end:
                    into.add(END)
                reply = into.reply()
        if reply is None:
            raise ModelError(f"{self.name} at {self._endpoint.host} closed the stream before its answer was complete")
        return reply

    @contextmanager
    def _translated(self, sdk: Any) -> Iterator[None]:
        """Both SDKs name their errors alike."""
        import httpx2

        unreachable = f"cannot reach {self.name} at {self._endpoint.host}"
        try:
            yield
        except (sdk.APITimeoutError, httpx2.TimeoutException) as error:
            raise ModelError(f"{unreachable}: it timed out") from error
        except (sdk.APIConnectionError, httpx2.TransportError) as error:
            raise ModelError(f"{unreachable}: the connection failed; is the server running?") from error
        except sdk.APIError as error:
            status = getattr(error, "status_code", None)  # in the middle of a stream, there is no response
            refusal = self._refusal(error.body or error.message, status)
            refusal.status = status
            with suppress(AttributeError, KeyError, ValueError):
                refusal.retry_after = float(error.response.headers["retry-after"])
            raise refusal from None
        except Failed as error:
            raise self._refusal(error.args[0]) from None
        except (ValueError, LookupError, RecursionError) as error:
            raise ModelError(self._garbled) from error

    def _refusal(self, detail: Any, status: int | None = None) -> ModelError:
        """An error that the provider sent, as a response or in the middle of a stream."""
        failed = f"{self.name} failed"
        if status:
            failed += f" with HTTP {status}"
        # Servers quote a wrong key back, and errors are stored in traces.
        quoted_key = rf"(?<!\w){re.escape(self._endpoint.key)}(?!\w)|\b[\w-]+\*{{3,}}\w*"
        text = re.sub(quoted_key, "[key]", _message_in(detail))
        message = f"{failed}: {one_line(text, 400)}"
        if OVERFLOW.search(str(detail)):
            return ContextOverflow(message)
        if (status in (429, 529) or _BUSY.search(str(detail))) and "insufficient_quota" not in str(detail):
            return RateLimited(message)
        return ModelError(message)


@functools.cache
def _watching(sdk: Any) -> Any:
    """The SDK's stream keeps `[DONE]` to itself, and that alone tells some whole streams from broken ones."""

    class Watching(sdk.AsyncStream[object]):  # type: ignore[misc]
        saw_the_end = False

        async def _iter_events(self) -> AsyncIterator[Any]:
            async for event in super()._iter_events():
                self.saw_the_end = event.data.startswith("[DONE]")
                yield event

    return Watching


def _message_in(error: Any) -> str:
    """The message in an error, however deeply the provider has wrapped it."""
    if isinstance(error, list) and error:
        return _message_in(error[0] or str(error))
    if isinstance(error, dict):
        return _message_in(error.get("error") or error.get("message") or str(error))
    return str(error)


def _custom_headers(variable: str) -> list[str]:
    """The names in a variable that has one header on each line, but for those that every request needs."""
    names = [line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n")]
    return [name for name in names if name.lower() not in ("", "content-type", "anthropic-version")]


@functools.cache
def _certificates() -> Any:
    """Slow to load, and every `run_sync` has a new loop and so a new client."""
    import httpx2

    return httpx2.create_ssl_context()


class ResponsesModel(HostedModel):
    """OpenAI Responses. The conversation is ours, so the server is asked to keep none of it."""

    format: Format = "responses"

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {"max_output_tokens": max_tokens, "store": False, **request}
        # Reasoning that the server does not keep can only go back encrypted. Models with none may refuse the request.
        if not self._model.startswith(("gpt-3", "gpt-4")):
            arguments["include"] = list(dict.fromkeys([*(request.get("include") or ()), _REASONING]))
        return await self._stream("/responses", arguments, ResponseStream(), on_text)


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
        reply = await self._responses.complete(_as_responses_request(request), max_tokens=max_tokens, on_text=on_text)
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
        return responses.write_tool(spec) | {"strict": bool(tool["function"].get("strict"))}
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
