"""The stand-in provider: decides the reply to each request and keeps the record."""

import json
import threading
from dataclasses import dataclass

from .cache import Cache, Usage
from .protocols import PROTOCOLS, admit
from .script import Fail, Hangup, Say, as_step
from .transport import Listener, Reply
from .turn import generate
from .violation import Violation, require

_PATHS = {"/v1/chat/completions": "chat", "/v1/messages": "anthropic", "/v1/responses": "responses"}
_INTERRUPTED = Say("This reply is never going to be finished.")


@dataclass
class Request:
    """One request as received. Header names are lower case; `input_tokens` includes cache reads and writes."""

    protocol: str
    body: dict
    headers: dict
    status: int | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class StandIn:
    """A provider on loopback that plays `script`: a list of steps, or a function from a `Request` to a step.

    A refused request uses up no step. If the script runs out or raises, the client gets a 500 that it is told not to
    retry, and leaving the `with` block raises the error.
    """

    def __init__(
        self, script=None, window=None, key=None, gemini=False, truncate_at=None, token_factor=1.0, foreign=None
    ):
        self.window = window
        self.key = key
        self.gemini = gemini
        self.truncate_at = truncate_at
        self.token_factor = token_factor
        self.foreign = foreign
        self.requests = []
        self.violations = []
        self.cost = 0.0
        self._script = script if script is None or callable(script) else list(script)
        self.cache = Cache(token_factor)
        self._lock = threading.Lock()
        self._crash = None

    def __enter__(self):
        self._listener = Listener(self._handle)
        self.url = self._listener.url
        return self

    def __exit__(self, *_):
        self._listener.close()
        if self._crash:
            raise self._crash

    def _handle(self, path, headers, raw):
        if path not in _PATHS:
            return Reply(404, {"error": {"type": "not_found_error", "message": f"Unknown path {path}"}})
        request = Request(_PATHS[path], {}, headers)
        self.requests.append(request)
        try:
            reply = self._serve(request, raw)
        except Violation as violation:
            self.violations.append(violation)
            reply = self._error(request, 400, violation.message, violation.code)
        except BaseException as crash:  # pytest.fail() in a script is not an Exception
            self._crash = self._crash or crash
            reply = self._error(request, 500, f"The stand-in's script failed: {crash!r}")._replace(retry=False)
        request.status = reply.status
        return reply

    def _serve(self, request, raw):
        try:
            body = request.body = json.loads(raw.decode())
        except ValueError as error:
            raise Violation(f"The request body is not valid JSON: {error}") from None
        wire, headers, gemini = PROTOCOLS[request.protocol], request.headers, self._is_gemini(request)
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.key is not None and key != self.key:
            return self._error(request, 401, f"Incorrect API key provided: {key}.", "invalid_api_key")
        with self._lock:
            body, dropped = admit(request.protocol, body, headers, gemini=gemini, complete=True, foreign=self.foreign)
        require(request.protocol != "anthropic" or len(raw) <= 32 * 2**20, "Request exceeds the maximum size of 32 MB")
        for field in wire.REQUIRED:
            require(body.get(field) is not None, f"{field}: Field required")
        cap = wire.output_cap(body)
        require(cap is None or (isinstance(cap, int) and cap > 0), f"The output cap should be at least 1, not {cap!r}")

        prompt = wire.pieces(body)
        size = request.input_tokens = round(sum(piece.tokens for piece in prompt) * self.token_factor)
        limit = self.window if body.get("truncation") == "auto" else self.truncate_at
        truncated = limit is not None and size > limit
        if truncated:
            size = request.input_tokens = limit
        elif self.window is not None and (message := wire.overflow(body, size, self.window, gemini)):
            return self._error(request, 400, message, "context_length_exceeded")

        step = self._next_step(request)
        if isinstance(step, Fail) and not (step.mid_stream and body.get("stream")):
            return self._error(request, step.status, step.message)._replace(headers=tuple(step.headers.items()))
        with self._lock:
            usage = Usage(size) if truncated else wire.charge(self.cache, body, prompt, gemini)
            self.cost += usage.cost
        request.cached_tokens, request.cache_write_tokens = usage.read, usage.written
        return self._play(request, body, step, usage, dropped)

    def _play(self, request, body, step, usage, dropped):
        wire, gemini = PROTOCOLS[request.protocol], self._is_gemini(request)
        room = self.window - usage.total if self.window and request.protocol == "anthropic" else None
        turn = generate(step if isinstance(step, Say) else _INTERRUPTED, wire.output_cap(body), self.token_factor, room)
        whole = wire.response(body, turn, wire.compose(body, turn, gemini=gemini), usage)
        if dropped:
            whole["input_transformations"] = dropped
        if not body.get("stream"):
            return Reply(200, whole, hang_up=isinstance(step, Hangup))
        events = list(wire.events(body, turn, whole, gemini))
        if not isinstance(step, Say):
            events = events[: len(events) // 2]
        if isinstance(step, Fail):
            events.append(wire.error_event(whole, step.status, step.message))
        return Reply(200, events=events, hang_up=isinstance(step, Hangup))

    def _next_step(self, request):
        if self._script is None:
            return Say("ok")
        if callable(self._script):
            return as_step(self._script(request))
        if not self._script:
            raise AssertionError(f"The script has no step left for request {len(self.requests)}")
        return as_step(self._script.pop(0))

    def _is_gemini(self, request):
        return self.gemini and request.protocol == "chat"

    def _error(self, request, status, message, code=None):
        return Reply(status, PROTOCOLS[request.protocol].error(status, message, code, self._is_gemini(request)))
