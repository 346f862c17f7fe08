"""The embedded model: llama.cpp in this process."""

import asyncio
import atexit
import json
import math
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from timeslip.core.message import Format, Json, Reply, Usage
from timeslip.core.text import one_line
from timeslip.errors import ContextOverflow, ModelError, needs_extra
from timeslip.formats.chat.stream import ChatStream
from timeslip.providers import smollm3, weights

DEFAULT = "HuggingFaceTB/SmolLM3-3B"

# llama.cpp reserves memory for the whole window when it loads, at up to 200 kB a token.
_WINDOW_CAP = 16_384
_CONTROL_TOKEN = re.compile(r"<(?=\|\w+\|>|(?:start|end)_of_turn>|/?tool_(?:call|response)>)")
# A model with fewer weights can call a tool, but cannot plan several calls ahead.
_SMALL = 3_500_000_000


class LocalModel:
    """A model from a Hugging Face repo or a `.gguf` path, downloaded and loaded at first use.

    Reading a property may start the download. Any use may raise `ModelError` or `MissingExtra`.
    """

    format: Format = "chat"

    def __init__(self, source: str) -> None:
        self.name = f"local/{source}"
        self._source = source

    @cached_property
    def _weights(self) -> weights.Weights:
        _llama()  # say that the extra is missing before downloading gigabytes
        return weights.find(self._source)

    @property
    def window(self) -> int:
        return min(self._weights.trained_length, _WINDOW_CAP)

    @property
    def calls_tools(self) -> bool:
        return re.search(r"\btools\b", self._weights.chat_template) is not None

    @property
    def is_small(self) -> bool:
        return self._weights.count < _SMALL

    def load(self) -> None:
        """Download and load the model now, in this thread, where Ctrl-C can interrupt it."""
        _engine(self._weights, self.window)

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        """Answer Chat Completions arguments; llama.cpp's own, such as `grammar`, pass through. Greedy by default."""
        body = _body(request, max_tokens)
        if not body.get("tools"):
            return await self._send(body, on_text)
        if not self.calls_tools:
            raise ModelError(f"{self.name} cannot call tools: its chat template has no place for them")
        if self.is_small:  # allowed several calls in one reply, it may repeat one until it runs out of tokens
            body.setdefault("parallel_tool_calls", False)
        if not self._weights.own_template or body.get("tool_choice") == "none":
            return await self._send(body, on_text)
        watch = smollm3.Watch(body, on_text)
        reply = await self._send(smollm3.hinted(body), watch.add)
        watch.finish()
        return reply

    async def _call_again(self, body: Json, said: str, cached: int, written: int) -> Reply:
        """Open the tag for the model, and llama.cpp holds what follows to the schemas.

        The prompt is not read twice, so the usage has what was `cached` at the first try, and adds what was `written`.
        """
        begun = {"role": "assistant", "content": smollm3.OPENING_TAG}
        left = max(1, body["max_tokens"] - written)
        again = body | {"messages": [*body["messages"], begun], "tool_choice": "required", "max_tokens": left}
        reply = await self._send(again, lambda text: None)
        usage = reply.usage and Usage(reply.usage.input_tokens, reply.usage.output_tokens + written, cached)
        return replace(reply, messages=[reply.messages[0] | {"content": said or None}], usage=usage)

    async def _send(self, body: Json, on_text: Callable[[str], None]) -> Reply:
        loop = asyncio.get_running_loop()
        inbox: asyncio.Queue[Json | Exception | None] = asyncio.Queue()
        abandoned = threading.Event()

        def post(item: Json | Exception | None) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(inbox.put_nowait, item)

        def work() -> None:
            try:
                _engine(self._weights, self.window).stream(body, post, abandoned)
            except Exception as error:
                post(error)
            else:
                post(None)

        # Not the loop's executor: `asyncio.run` waits for that, so Ctrl-C would have to sit out a download.
        threading.Thread(target=work, name="timeslip-local", daemon=True).start()
        stream, cached, written = ChatStream(), 0, 0
        try:
            while (item := await inbox.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                if "error" in item:
                    kind = ContextOverflow if item["error"].get("type") == "exceed_context_size_error" else ModelError
                    raise kind(f"{self.name} refused the request: {one_line(str(item['error'].get('message')), 400)}")
                if "prompt_progress" in item:
                    cached = item["prompt_progress"]["cache"]
                if text := stream.add(item):
                    written += 1  # llama.cpp sends a chunk for each token
                    on_text(text)
        except smollm3.BareCall as bare:
            abandoned.set()
            return await self._call_again(body, bare.before, cached, written)
        finally:
            abandoned.set()
        if (reply := stream.reply()) is None:
            raise ModelError("llama.cpp stopped before it finished its answer")
        return reply


def _body(request: Json, max_tokens: int) -> Json:
    # llama.cpp reads control tokens anywhere in the prompt, so a document could otherwise open a system turn.
    messages = _CONTROL_TOKEN.sub("<\u200b", json.dumps(request.get("messages")))
    body = {
        "temperature": 0,
        **request,
        "messages": json.loads(messages),
        "max_tokens": max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_progress": True,  # chunks while it reads are our only chances to stop it then
    }
    # Lone surrogates are not UTF-8.
    return dict(json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace")))


class _Engine:
    """One loaded model and its prompt cache. It answers one request at a time, from any thread."""

    def __init__(self, model: weights.Weights, window: int) -> None:
        self._turn = threading.Lock()
        self._closing = False
        self._server = _start(model, window)
        atexit.register(self._close)

    def stream(self, body: Json, post: Callable[[Json], None], abandoned: threading.Event) -> None:
        def forward(chunk: Json) -> bool:
            post(chunk)
            return abandoned.is_set() or self._closing  # true stops llama.cpp

        with self._turn:
            if abandoned.is_set() or self._closing:
                return
            try:
                self._server.handle_chat_completions(body, forward)
            except Exception as error:  # C++ exceptions arrive as assorted built-in ones
                raise ModelError(f"llama.cpp refused the request: {one_line(str(error), 400)}") from error

    def _close(self) -> None:
        # The process aborts if the interpreter shuts down under a thread that is inside llama.cpp.
        self._closing = True
        with self._turn:
            self._server = None


_loaded = cache(_Engine)
_loading = threading.Lock()


def _engine(model: weights.Weights, window: int) -> _Engine:
    with _loading:
        return _loaded(model, window)


def _llama() -> Any:
    with needs_extra("the embedded model", "local"):
        import xllamacpp
    return xllamacpp


def _start(model: weights.Weights, window: int) -> Any:
    llama, cores = _llama(), _cores()
    params = llama.CommonParams()
    params.model.path = str(model.path)
    params.chat_template = model.own_template
    params.n_ctx = window
    params.n_parallel = 1
    params.cache_ram_mib = 1024  # for the prompts of other conversations
    params.verbosity = -1
    params.warmup = False
    params.cpuparams_batch.n_threads = cores
    # Writing is bound by memory, so hyperthreads and efficiency cores only hold it up.
    params.cpuparams.n_threads = min(cores, max(4, cores // 2))
    if all(device["name"] in ("CPU", "BLAS") for device in llama.get_device_info()):
        # A batch cannot be interrupted, so keep it to about a second of work.
        params.n_batch = params.n_ubatch = min(512, 16 * max(2, cores))

    # xllamacpp insists on serving HTTP, which we never use. Give it a key that nobody knows and, where
    # the system allows, a socket file in a private folder that is gone as soon as the model has loaded.
    params.api_keys = [secrets.token_urlsafe(32)]
    params.ui = params.endpoint_slots = False
    params.n_threads_http = 1
    with tempfile.TemporaryDirectory() as folder:
        address = os.path.join(folder, "s.sock")
        if os.name != "posix" or len(os.fsencode(address)) >= 100:
            address = "127.0.0.1"
        params.hostnames = [address]
        try:
            return llama.Server(params)
        except RuntimeError as error:
            raise ModelError(
                f"llama.cpp cannot load {model.path}: it is damaged, of an unknown architecture or too large for memory"
            ) from error


def _cores() -> int:
    """The cores that we may use. Threads beyond a container's quota slow llama.cpp down badly."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # no cgroup, or no limit
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores
