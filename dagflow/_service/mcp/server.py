"""The MCP server's two transports: stdio, and streamable HTTP behind the service's guard."""

from __future__ import annotations

import asyncio
import importlib.metadata
import signal
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TextIO

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.routing import Route

from dagflow._runs.run import Run
from dagflow._service.asgi import App
from dagflow._service.guard import Access, Guard
from dagflow._service.mcp.calls import Calls, tools_of
from dagflow._service.setup import Setup

_MAX_BODY = 4_000_000


class McpApp(App):
    """The service's runs, with `/mcp` in place of its routes."""

    def __init__(
        self,
        setup: Setup,
        token: str,
        written: Mapping[str, Any],
        tags: dict[str, str],
        ways_to_answer: Callable[[Run[Any]], list[str]],
    ) -> None:
        tools, menu = tools_of(setup.menu, written)
        super().__init__(replace(setup, menu=menu), access := Access(token, None, _MAX_BODY))
        calls = Calls(tools, self._started, tags, ways_to_answer)
        self._server: Server[Any] = Server(
            "dagflow",
            version=importlib.metadata.version("dagflow"),
            on_list_tools=calls.list_tools,
            on_call_tool=calls.call_tool,
        )
        sessions = StreamableHTTPSessionManager(self._server)

        @asynccontextmanager
        async def lifespan(_app: object) -> AsyncIterator[None]:
            async with self.lifespan(), sessions.run():
                yield

        routes = [Route("/mcp", StreamableHTTPASGIApp(sessions))]
        self._guard = Guard(Starlette(routes=routes, lifespan=lifespan), access)

    async def serve_stdio(self, incoming: TextIO, outgoing: TextIO) -> None:
        """Until the client closes the pipe or sends a signal. Either cancels its calls."""
        async with self.lifespan():
            with anyio.CancelScope() as scope:
                for number in (signal.SIGINT, signal.SIGTERM):
                    with suppress(NotImplementedError):  # On Windows.
                        asyncio.get_running_loop().add_signal_handler(number, scope.cancel)
                pipes = stdio_server(_Lines(incoming), anyio.wrap_file(outgoing))
                async with pipes as (read, write):
                    options = self._server.create_initialization_options()
                    await self._server.run(read, write, options)


class _Lines(anyio.AsyncFile[str]):
    """Read by a daemon thread. A pool's thread that waits for a line keeps the process alive."""

    async def readline(self) -> str:
        line: Future[str] = Future()

        def read() -> None:
            if line.set_running_or_notify_cancel():
                try:
                    line.set_result(self.wrapped.readline())
                except OSError as error:
                    line.set_exception(error)

        threading.Thread(target=read, daemon=True).start()
        return await asyncio.wrap_future(line)
