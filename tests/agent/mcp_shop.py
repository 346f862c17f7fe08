"""An MCP server on stdio, which lists its tools two to a page."""

import base64
import os

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

NAMES = [
    "refund",
    "orders.find",
    "orders_find",
    "3d/" + "x" * 70,
    "manual",
    "broken",
    "stock",
    "mixed",
    "refuse",
    "die",
]
GIF = base64.b64encode(b"GIF89a\x01\x00\x01\x00\x80").decode()


def said(text, **fields):
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in NAMES[start : start + 2]]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 2) if start + 2 < len(NAMES) else None)


async def call_tool(context, params):
    match params.name:
        case "refund":
            return said(f"Paid {params.arguments['amount']} under {params.meta['timeslip/idempotency-key']}")
        case "manual":
            return said("Turn the handle. " * 300)
        case "broken":
            return said("No such order", is_error=True)
        case "stock":
            return said(params.arguments["text"], structured_content={"left": 3})
        case "mixed":
            content = [
                types.ImageContent(data=GIF, mime_type="image/gif"),
                types.EmbeddedResource(resource=types.TextResourceContents(uri="shop://terms", text="No returns")),
                types.EmbeddedResource(resource=types.BlobResourceContents(uri="shop://logo", blob=GIF)),
                types.ResourceLink(name="prices", uri="shop://prices"),
            ]
            return types.CallToolResult(content=content)
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, "amount is missing")
        case "die" if params.arguments:
            raise MCPError(types.INTERNAL_ERROR, params.meta["timeslip/idempotency-key"])
        case "die":
            os._exit(1)
    return said(params.name)


async def main():
    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
