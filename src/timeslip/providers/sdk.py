"""What the models on official SDKs share: a client for each event loop, the streamed request, and errors."""

import asyncio
import functools
import importlib
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from timeslip.core.message import Json, Reply
from timeslip.core.text import one_line
from timeslip.errors import ContextOverflow, ModelError, RateLimited
from timeslip.formats.contract import END, OVERFLOW, Failed, Stream
from timeslip.formats.wire import reading, without
from timeslip.providers.endpoint import Endpoint

# What `model_params` may hold that the SDKs take as options, and do not put in the body.
_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_BUSY = re.compile("rate_limit_e|overloaded_error")  # in the middle of a stream, where there is no status


class HostedModel:
    """A model that is reached through its provider's official SDK. Each protocol adds its `format` and `complete`.

    Requests go through the SDK, for its retries and credentials, but past its types: JSON in and out as it is.
    The server's failures are raised as `ModelError` or `ContextOverflow`, in words that never hold the key.
    """

    calls_tools = True
    window = None

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._provider = name.partition("/")[0]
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
        body = (arguments.get("extra_body") or {}) | body | {"model": self.name.partition("/")[2], "stream": True}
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
        text = re.sub(rf"(?<!\w){re.escape(self._endpoint.key)}(?!\w)|\b[\w-]+\*{{3,}}\w*", "[key]", _words(detail))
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


def _words(error: Any) -> str:
    """The message in an error, however deeply the provider has wrapped it."""
    if isinstance(error, list) and error:
        return _words(error[0] or str(error))
    if isinstance(error, dict):
        return _words(error.get("error") or error.get("message") or str(error))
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
