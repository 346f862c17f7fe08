"""An MCP server's tools, for `Agent(tools=)`."""

import asyncio
import base64
import hashlib
import json
import re
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any, cast

from timeslip.agent.tool_results import outcome_of
from timeslip.agent.tools import Tool
from timeslip.core import wording
from timeslip.core.message import Call, Json, ToolSpec
from timeslip.errors import InvalidInput, TimeslipWarning, needs_extra
from timeslip.formats.wire import parse_arguments
from timeslip.state import get_run_context
from timeslip.turn.tools import Outcome, failure

with needs_extra("mcp_tools", "mcp"):
    from mcp import Client, ClientSession, MCPError, types

__all__ = ["mcp_tools"]

_KEY_IN_META = "timeslip/idempotency-key"
_LONGEST_NAME = 64
_REFUSALS = (types.INVALID_REQUEST, types.METHOD_NOT_FOUND, types.INVALID_PARAMS)  # the tool did not start
_REFUSED_AT_THE_TOP = ("oneOf", "anyOf", "allOf", "enum", "not")  # of a tool's schema, by Anthropic or OpenAI


async def mcp_tools(client: Client | ClientSession, *, prefix: str = "") -> list[Tool]:
    """The tools that a connected client's server lists now. They work while it stays connected, on this event loop.

    Each is named `prefix` and then the server's name for it, with `_` for any character that providers refuse. A name
    that is then too long, or the same as another, ends in a digest. `tool.spec.name` has the result.
    Raises `InvalidInput` if `client` is not the SDK's, or its listing never ends.
    """
    if not isinstance(client, Client | ClientSession):
        raise InvalidInput(f"mcp_tools takes a connected mcp.Client or mcp.ClientSession, not {type(client).__name__}")
    listed = await _listing(client)
    names = _names([prefix + tool.name for tool in listed])
    return [_ServerTool(client, tool, name) for tool, name in zip(listed, names, strict=True)]


async def _listing(client: Client | ClientSession) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor: str | None = None
    seen: set[str] = set()
    while True:
        if isinstance(client, Client):
            page = await client.list_tools(cursor=cursor)
        else:
            page = await client.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        for tool in page.tools:
            match tool.meta:
                case {"ui": {"visibility": list(callers)}} if "model" not in callers:
                    continue  # only an MCP App's own interface calls it
            tools.append(tool)
        cursor = page.next_cursor
        if cursor is None:
            return tools
        if cursor in seen:
            raise InvalidInput(f"the MCP server's list of tools never ends: it gave the cursor {cursor!r:.60} twice")
        seen.add(cursor)


def _names(wanted: list[str]) -> list[str]:
    """Names that every provider takes. They do not depend on the order of the listing."""
    uses = Counter(map(_mended, wanted))
    names = []
    for original in wanted:
        name = _mended(original)
        clashes = name != original and uses[name] > 1
        if clashes or len(name) > _LONGEST_NAME:
            ending = "_" + hashlib.sha256(original.encode()).hexdigest()[:8]
            name = name[: _LONGEST_NAME - len(ending)] + ending
        names.append(name)
    return names


def _mended(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return re.sub(r"^(?![A-Za-z_])", "_", name)  # Gemini's rule


class _ServerTool(Tool):
    is_async = True

    def __init__(self, client: Client | ClientSession, listed: types.Tool, name: str) -> None:
        self._client = client
        self._name_on_server = listed.name
        self._loop = asyncio.get_running_loop()
        schema: Json = {"properties": {}} | listed.input_schema  # OpenAI refuses an object without them
        description = listed.description or listed.title or ""
        if rules := {key: schema.pop(key) for key in _REFUSED_AT_THE_TOP if key in schema}:
            description += wording.ALSO_VALID_BY + json.dumps(rules)
        self.spec = ToolSpec(name, description, schema)

    async def run(self, call: Call) -> Outcome:
        if asyncio.get_running_loop() is not self._loop:  # the client would wait for ever
            reason = f"{call.name} was not run: await the agent on its MCP client's event loop, and not with run_sync"
            warnings.warn(reason, TimeslipWarning, stacklevel=1)
            return failure(reason)
        arguments = parse_arguments(call.arguments)
        if arguments is None:
            return failure("the arguments are not a JSON object")
        context = get_run_context()
        assert context is not None  # the loop sets it for each call
        meta = cast(types.RequestParamsMeta, {_KEY_IN_META: context.call_key})
        try:
            result = await self._client.call_tool(self._name_on_server, arguments, meta=meta)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in _REFUSALS:
                return failure(error)
            # The server died, took too long or answered with nonsense. The tool may have done its work all the same.
            return Outcome(f"{wording.INTERRUPTED} {type(error).__name__}: {error}", error=True)
        try:
            outcome = outcome_of(_contents(result), as_lines=True)
        except ValueError as error:
            return failure(f"the tool ran, but its result cannot be shown: {error}")
        if result.is_error:
            return replace(outcome, text=wording.failed(outcome.text), error=True)
        return outcome


def _contents(result: types.CallToolResult) -> list[Any]:
    contents: list[Any] = []
    for block in result.content:
        match block:
            case types.TextContent():
                contents.append(block.text)
            case types.ImageContent() | types.AudioContent():
                contents.append(base64.b64decode(block.data))
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                contents += [f"{resource.uri}:", resource.text]
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                contents += [f"{blob.uri}:", base64.b64decode(blob.blob)]
            case _:
                contents.append(block.model_dump(mode="json", by_alias=True, exclude_none=True))
    if result.structured_content is not None and not _text_repeats_structure(result):
        contents.append(result.structured_content)
    return contents


def _text_repeats_structure(result: types.CallToolResult) -> bool:
    """Most servers send their structured content as text too, and the model need not read it twice."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    values = list(map(_parsed, texts))
    forms = [*values, *texts, values, texts]
    # The SDK's servers wrap a value that is not an object, and give each item of a list a block of its own.
    return any(result.structured_content in (form, {"result": form}) for form in forms if texts)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
