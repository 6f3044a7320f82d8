"""Tools from an MCP server, through the official SDK.

Each server has one session, on a thread of its own, since it must outlive any task, run or event
loop. If it breaks, the call fails and the next one connects again. No call is sent twice.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import json
import os
import re
import sys
import threading
from base64 import b64decode
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self, cast
from urllib.parse import urlsplit

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from dagflow._context import current
from dagflow._errors import DagflowError, GraphError
from dagflow._extras import require
from dagflow._graph import Task
from dagflow._graph.spec import check_seconds
from dagflow._plans.validation import suggestion
from dagflow._system import client_options
from dagflow._tools.tool import Tool, schema_tool
from dagflow.models._file import READABLE, File
from dagflow.workers._mcp_settings import ServerSettings, entries_in

_MAX_PAGES = 100
_IDLE_SECONDS = 365 * 86_400
_MAX_RESULT = 200_000  # Characters.
_SHORTEST_SECRET = 4  # Hiding a value such as `1` or `on` would only garble an error.


class McpError(DagflowError):
    """An MCP server cannot be reached, or a tool of its reports an error."""


class McpTools(list[Tool]):
    """A server's tools. `close()`, the end of a `with` block or exit ends the connection."""

    def __init__(self, tools: Iterable[Tool], servers: Sequence[_Server]) -> None:
        super().__init__(tools)
        self._servers = servers

    def close(self) -> None:
        """Disconnect, and stop a server that was started. A later call connects again."""
        for server in self._servers:
            server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def mcp_tools(
    server: str | Sequence[str | os.PathLike[str]] | Mapping[str, Any],
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    only: Iterable[str] | None = None,
    prefix: str = "",
    timeout: float = 60,
) -> McpTools:
    """Connect to an MCP server now, and give its tools as a list for `Agent(tools=...)`.

    `server` is a URL, with `headers`, or a command as a list of words, with `env` and `cwd`. It
    may also be an `mcpServers` entry, or the whole `{"mcpServers": {...}}` for the tools of all.
    `only` picks tools by name, and `prefix` goes before each name. `timeout` is the seconds for
    connecting and for each call. Needs the `mcp` extra.
    """
    check_seconds("timeout", timeout)
    if isinstance(server, Mapping):
        entries = entries_in(server)
    else:
        target = server if isinstance(server, str) else [os.fspath(word) for word in server or ()]
        entries = [ServerSettings(target)]
    links = [_Server(entry.joined(env, cwd, headers), timeout) for entry in entries]
    for link in links:
        link.entry.check()
    require("mcp", "mcp")
    tools = McpTools((), links)
    try:
        tools += _chosen(links, [only] if isinstance(only, str) else only, prefix)
    except BaseException:
        tools.close()
        raise
    return tools


def _chosen(servers: list[_Server], only: Iterable[str] | None, prefix: str) -> Iterator[Tool]:
    offers: dict[str, list[tuple[_Server, str, Any]]] = {}
    for server in servers:
        owner, specs = server.list_tools()
        for name, spec in specs.items():
            offers.setdefault(name, []).append((server, owner, spec))
    for name in offers if only is None or not servers else only:
        if name not in offers:
            hint = suggestion(name, offers) or f"; it has {', '.join(offers) or 'none'}"
            who = servers[0] if len(servers) == 1 else "mcpServers"
            raise GraphError(f"{who} has no tool {name!r}{hint}")
        (server, owner, spec), *others = offers[name]
        if others:
            raise GraphError(
                f"{server} and {others[0][0]} both have a tool {name!r}; call mcp_tools for each "
                "entry, with a prefix of its own"
            )
        yield _tool(server, owner, prefix, spec)


def _tool(server: _Server, owner: str, prefix: str, spec: Any) -> Tool:
    def call(arguments: dict[str, Any]) -> Any:
        return server.call(spec.name, arguments)

    name = prefix + spec.name
    task: Task[Any] = Task(
        call, name=name, key=f"mcp.{owner}.{name}", description=spec.description or ""
    )
    return schema_tool(task, _without_foreign_patterns(spec.input_schema))


def _without_foreign_patterns(schema: Any) -> Any:
    """Patterns are ECMAScript's. Those that Python cannot read are left to the server to check."""
    if isinstance(schema, list):
        return [*map(_without_foreign_patterns, schema)]
    if not isinstance(schema, dict):
        return schema
    left_out = set()
    if isinstance(schema.get("pattern"), str) and not _compiles(schema["pattern"]):
        left_out.add("pattern")
    if not all(map(_compiles, schema.get("patternProperties") or ())):
        left_out |= {"patternProperties", "additionalProperties"}
    return {key: _without_foreign_patterns(schema[key]) for key in schema if key not in left_out}


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


@dataclass(eq=False, repr=False)
class _Server:
    entry: ServerSettings
    timeout: float
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _stack: ExitStack = field(default_factory=ExitStack)
    _status: int = 0  # Of the last HTTP answer, which the SDK's errors leave out.
    _session: tuple[BlockingPortal, Any] | None = None

    @property
    def _identity(self) -> ServerSettings:
        return self.entry

    def __str__(self) -> str:
        """Without a URL's path or a command's arguments, where a key may be."""
        if isinstance(target := self.entry.target, str):
            return f"the MCP server at {urlsplit(target).netloc.rpartition('@')[2]}"
        return f"the MCP server {os.path.basename(target[0])!r}"

    def list_tools(self) -> tuple[str, dict[str, Any]]:
        """The server's name, and its tools by theirs."""
        portal, client = self._connected()
        tools: dict[str, Any] = {}
        cursor = None
        for _ in range(_MAX_PAGES):
            try:
                page = portal.call(functools.partial(client.list_tools, cursor=cursor))
            except Exception as error:
                raise self._failure("did not list its tools", error) from None
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                return getattr(client.server_info, "name", ""), tools
        raise McpError(f"{self} lists more than {_MAX_PAGES} pages of tools")

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """The result's text or, if it has images or PDFs, a list of the text and them as data."""
        import mcp_types

        session = portal, client = self._connected()
        try:
            future = portal.start_task_soon(client.call_tool, name, arguments)
            while not concurrent.futures.wait([future], 0.1).done:
                if current().cancelled:
                    future.cancel()
                    return ""
            result = future.result()
        except Exception as error:
            # Any other error is the call's alone, and the session keeps its state.
            broken = (None, mcp_types.CONNECTION_CLOSED, mcp_types.INVALID_REQUEST)
            if getattr(error, "code", None) in broken:
                self.close(session)
            raise self._failure(f"failed on {name}", error) from None
        text, files = _read(result)
        if result.is_error:
            raise McpError(self._without_secrets(text))
        return [*filter(None, [text]), *(file.model_dump() for file in files)] if files else text

    def close(self, only: object = None) -> None:
        with self._lock:
            if only is None or only is self._session:
                self._disconnect()

    def _disconnect(self) -> None:
        self._session = None
        atexit.unregister(self.close)
        with suppress(Exception):  # A broken session raises again what its call has reported.
            self._stack.close()

    def _connected(self) -> tuple[BlockingPortal, Any]:
        with self._lock:
            if self._session is None:
                try:
                    portal = self._stack.enter_context(start_blocking_portal())
                    self._stack.callback(portal.call, portal.stop, True)
                    opening = portal.wrap_async_context_manager(self._client())
                    self._session = portal, self._stack.enter_context(opening)
                except Exception as error:
                    self._disconnect()
                    raise self._failure("cannot be reached", error) from None
                atexit.register(self.close)
            return self._session

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        entry = self.entry
        headers = {name: value.strip() for name, value in entry.headers.items()}

        def http_client(**options: Any) -> httpx2.AsyncClient:
            return httpx2.AsyncClient(**options, **client_options(str(entry.target)))

        with anyio.fail_after(self.timeout) as connecting:
            async with AsyncExitStack() as stack:
                if isinstance(entry.target, str) and entry.sse:
                    # A stream that is idle between calls is not broken.
                    transport = sse_client(
                        entry.target, headers, self.timeout, _IDLE_SECONDS, cast(Any, http_client)
                    )
                elif isinstance(entry.target, str):
                    hooks = {"response": [self._note_status]}
                    http = http_client(headers=headers, timeout=None, event_hooks=hooks)
                    await stack.enter_async_context(http)
                    transport = streamable_http_client(entry.target, http_client=http)
                else:
                    command, *words = entry.target
                    cwd = os.fspath(entry.cwd) if entry.cwd else None
                    launch = StdioServerParameters(
                        command=command, args=words, env=dict(entry.env), cwd=cwd
                    )
                    # A notebook's sys.stderr is no file that a process can write to.
                    transport = stdio_client(launch, sys.__stderr__ or sys.stderr)
                # A result that breaks its own schema is still the only word on a call that ran.
                client = Client(
                    transport, read_timeout_seconds=self.timeout, validate_tool_results=False
                )
                await stack.enter_async_context(client)
                connecting.deadline = float("inf")
                yield client

    async def _note_status(self, response: Any) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    def _failure(self, what: str, error: BaseException) -> McpError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = str(error) or type(error).__name__
        status, self._status = self._status, 0
        if status >= 400:
            reason += f" (HTTP {status}{'; check the token' if status in (401, 403) else ''})"
        return McpError(f"{self} {what}: {self._without_secrets(reason)}")

    def _without_secrets(self, error: str) -> str:
        """A server may quote the token that it refuses, and errors are journaled."""
        for secret in self.entry.secrets:
            if len(secret) >= 2 * _SHORTEST_SECRET:
                error = error.replace(secret, "...").replace(repr(secret)[1:-1], "...")
            elif len(secret) >= _SHORTEST_SECRET:  # It could be a part of any word.
                error = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "...", error)
        return error


def _read(result: Any) -> tuple[str, list[File]]:
    pieces = [*map(_piece, result.content)]
    parts = [piece for piece in pieces if isinstance(piece, str)]
    if (data := result.structured_content) is not None and not _repeats(data, parts):
        parts.append(json.dumps(data, ensure_ascii=False))
    text = "\n".join(parts)
    if len(text) > _MAX_RESULT:
        text = f"{text[:_MAX_RESULT]}\n({len(text) - _MAX_RESULT:,} more characters left out)"
    return text, [piece for piece in pieces if isinstance(piece, File)]


def _piece(block: Any) -> str | File:
    content = getattr(block, "resource", block)
    if (text := getattr(content, "text", None)) is not None:
        return str(text)
    encoded = getattr(content, "data", None) or getattr(content, "blob", None)
    if encoded and content.mime_type in READABLE:
        try:
            return File(b64decode(encoded), media_type=content.mime_type)
        except (GraphError, ValueError) as error:
            return f"({block.type} left out: {error})"
    return str(getattr(block, "uri", None) or f"({block.type} left out)")


def _repeats(data: Any, texts: list[str]) -> bool:
    """Most servers send their structured result again as text, or each of its items."""

    def says(text: str, value: Any) -> bool:
        with suppress(ValueError, RecursionError):
            return bool(text == value or json.loads(text) == value)
        return False

    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if texts and isinstance(inner, list) and len(inner) == len(texts):
        return all(map(says, texts, inner)) or says(texts[0], inner)
    return any(says(text, value) for text in texts for value in (data, inner))
