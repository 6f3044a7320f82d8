"""A real MCP server: on stdio, or with `http` on a loopback port that it prints."""

import os
import socket
import sys

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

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
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    os._exit(1)


def serve_http():
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        allowed = (b"authorization", b"Bearer open-sesame") in scope.get("headers", ())
        handler = app if allowed or scope["type"] != "http" else Response(status_code=401)
        await handler(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http() if sys.argv[1:] == ["http"] else server.run()
