"""Messages on the official `anthropic` SDK."""

from collections.abc import Callable

from timeslip.core.message import Format, Json, Reply, Usage
from timeslip.formats.anthropic.stream import MessageStream
from timeslip.providers.endpoint import Endpoint
from timeslip.providers.sdk import Connection

_MOST_PARTS = 10  # of one paused turn; each is a request that is paid for


class MessagesModel:
    format: Format = "anthropic"
    calls_tools = True
    window = None

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self._connection = Connection(name, endpoint)

    async def complete(self, request: Json, *, max_tokens: int, on_text: Callable[[str], None]) -> Reply:
        arguments = {"max_tokens": max_tokens, **_with_beta_header(request)}
        content: list[Json] = []
        usage = Usage()
        for _ in range(_MOST_PARTS):
            part = await self._connection.stream("/v1/messages", arguments, MessageStream(), on_text)
            message = part.messages[0]
            content += message["content"]
            usage += part.usage or Usage()
            if message["stop_reason"] != "pause_turn":
                break
            # The server paused its own tools, and goes on when it is sent the turn so far.
            with self._connection.reading():
                so_far = [block for block in content if block["type"] != "text" or block["text"].strip()]
                if container := message.get("container"):
                    arguments.setdefault("container", container["id"])
            arguments["messages"] = [*request["messages"], {"role": "assistant", "content": so_far}]
        if part.truncated:
            with self._connection.reading():
                content = _without_unanswered_server_calls(content)
        return Reply([message | {"content": content}], usage if usage.input_tokens else None, part.truncated)


def _with_beta_header(request: Json) -> Json:
    arguments = dict(request)
    if betas := arguments.pop("betas", None):
        headers = {name.lower(): value for name, value in (request.get("extra_headers") or {}).items()}
        names = [headers.get("anthropic-beta"), *([betas] if isinstance(betas, str) else betas)]
        arguments["extra_headers"] = headers | {"anthropic-beta": ",".join(filter(None, names))}
    return arguments


def _without_unanswered_server_calls(content: list[Json]) -> list[Json]:
    """Only the server can answer its own call, and it refuses a conversation that goes on past one left open."""
    answered = {block.get("tool_use_id") for block in content}
    return [b for b in content if b["type"] not in ("server_tool_use", "mcp_tool_use") or b.get("id") in answered]
