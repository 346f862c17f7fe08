"""Stand-ins for Claude Code and Codex, which keep a history and make requests of it."""

from benchmarks.long_sessions.logs import Json
from benchmarks.long_sessions.providers import Anthropic, OpenAI
from benchmarks.long_sessions.sessions import Session, to_json

# A log lacks the system text and the tools, so prose stands in. No word is long enough to be a name.
_SENTENCE = "Read the code with care before you change it, and then run the tests to see that they still pass. "
_USUAL_WINDOW = 200_000
_NO_ARGUMENTS = {"type": "object", "properties": {}}


def _half_of_the_overhead(session: Session) -> str:
    return _SENTENCE * max(round(session.overhead / 2 / session.rate / len(_SENTENCE)), 1)


class _Client:
    def __init__(self, fields: Json, history_field: str) -> None:
        self._opening = f'{to_json(fields).removesuffix("}")},"{history_field}":['.encode()
        self._history: list[bytes] = []  # each message is serialised once
        self._last: Json = {}

    def add(self, items: list[Json]) -> None:
        for item in items:
            self._history.append(to_json(item).encode())
            self._last = item

    def restart(self, items: list[Json]) -> None:
        self._history = []
        self.add(items)

    def request(self) -> bytes:
        last = to_json(self._as_the_last(self._last)).encode()
        return b"".join([self._opening, b",".join([*self._history[:-1], last]), b"]}"])

    def _as_the_last(self, item: Json) -> Json:
        return item


class ClaudeCode(_Client):
    PROVIDER = Anthropic
    PATH = "/v1/messages"

    def __init__(self, session: Session) -> None:
        self.headers = [("anthropic-version", "2023-06-01"), ("x-claude-code-session-id", "one")]
        if any(step.logged_tokens > _USUAL_WINDOW for step in session.log.steps):  # so its user had the long one
            self.headers.append(("anthropic-beta", "context-1m-2025-08-07"))
        self._mark = {"cache_control": {"type": "ephemeral", "ttl": session.log.ttl}}
        prose = _half_of_the_overhead(session)
        fields = {
            "model": session.log.model,
            "max_tokens": 32_000,
            "thinking": {"type": "adaptive"},
            "tools": [{"name": "Grep", "description": prose, "input_schema": _NO_ARGUMENTS}],
            "system": [{"type": "text", "text": prose} | self._mark],
        }
        super().__init__(fields, "messages")

    def _as_the_last(self, item: Json) -> Json:
        *blocks, last = item["content"]
        return item | {"content": [*blocks, last | self._mark]}

    @staticmethod
    def said(role: str, text: str) -> Json:
        return {"role": role, "content": [{"type": "text", "text": text}]}

    @staticmethod
    def search(id: str, found: str) -> tuple[Json, Json]:
        """A call, and its result."""
        call = {"type": "tool_use", "id": id, "name": "Grep", "input": {"pattern": id}}
        result = {"type": "tool_result", "tool_use_id": id, "content": found}
        return {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}


class Codex(_Client):
    PROVIDER = OpenAI
    PATH = "/v1/responses"
    headers = (("session-id", "one"),)

    def __init__(self, session: Session) -> None:
        prose = _half_of_the_overhead(session)
        fields = {
            "model": session.log.model,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "tools": [{"type": "function", "name": "exec_command", "description": prose, "parameters": _NO_ARGUMENTS}],
            "instructions": prose,
        }
        super().__init__(fields, "input")

    @staticmethod
    def said(role: str, text: str) -> Json:
        kind = "input_text" if role == "user" else "output_text"
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    @staticmethod
    def search(id: str, found: str) -> tuple[Json, Json]:
        """A call, and its result."""
        arguments = to_json({"cmd": f"rg {id}"})
        call = {"type": "function_call", "call_id": id, "name": "exec_command", "arguments": arguments}
        return call, {"type": "function_call_output", "call_id": id, "output": found}


CLIENTS = {"messages": ClaudeCode, "responses": Codex}
