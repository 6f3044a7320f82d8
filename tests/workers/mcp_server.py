"""A real MCP server: on stdio, or with `http` on a loopback port that it prints."""

import os
import socket
import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, ImageContent, TextContent
from pydantic import BaseModel, Field

server, numbers = MCPServer("abacus", log_level="CRITICAL"), []


@server.tool()
def add(number: int) -> int:
    """Add a number to the running total."""
    numbers.append(number)
    return sum(numbers)


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def refuse(why: str = "not today") -> str:
    raise ToolError(why)


@server.tool()
def leak(names: list[str]) -> str:
    raise ToolError(" and ".join(os.environ[name] for name in names) + " are wrong")


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]) -> str:
    return f"Hello, {name}"


@server.tool()
def snap(data: str) -> CallToolResult:
    image = ImageContent(type="image", data=data, mime_type="image/png")
    return CallToolResult(content=[TextContent(type="text", text="The screen."), image])


class Total(BaseModel):
    total: int


@server.tool()
def report(total: int) -> Annotated[CallToolResult, Total]:
    text = [TextContent(type="text", text="Here it is.")]
    return CallToolResult(content=text, structured_content={"total": total})


async def misstate_report(context, call_next):
    """Lists an output schema for `report` that its results do not follow."""
    result = await call_next(context)
    if context.method == "tools/list":
        (tool,) = (tool for tool in result["tools"] if tool["name"] == "report")
        tool["outputSchema"] = tool["outputSchema"] | {"required": ["total", "more"]}
    return result


server.middleware.append(misstate_report)


def serve_http():
    import uvicorn
    from starlette.responses import Response

    streamable, sse = server.streamable_http_app(), server.sse_app()

    async def guarded(scope, receive, send):
        app = streamable if scope.get("path", "/mcp") == "/mcp" else sse
        allowed = (b"authorization", b"Bearer open-sesame") in scope.get("headers", ())
        handler = app if allowed or scope["type"] != "http" else Response(status_code=401)
        await handler(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http() if sys.argv[1:] == ["http"] else server.run()
