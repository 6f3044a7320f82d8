"""A vendor's SDK client, set up to keep a base URL's secrets and to refuse an endless reply.

This is imported on first use, with the SDK.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

import httpx2
from anyio.lowlevel import current_token

from dagflow._system import client_options
from dagflow.models._http.endpoint import Address

MAX_REPLY_BYTES = 50_000_000
_CONNECT_SECONDS = 10.0
_thread = threading.local()
_secret_queries: set[bytes] = set()


class ReplyTooLarge(Exception):
    """A reply went past `MAX_REPLY_BYTES`."""


def client_for(address: Address, sdk: Any, make: Callable[..., Any]) -> Any:
    """A client of a vendor's SDK. Connections belong to an event loop, so each loop has its own."""
    loop = current_token().native_token
    if getattr(_thread, "loop", None) is not loop:
        _thread.loop, _thread.clients = loop, {}
    identity = (sdk, address.url, address.key, address.login, address.query)
    if identity not in _thread.clients:
        hooks = {"request": [_query_adder(address)], "response": [_cap_size]}
        # Retries are the engine's, so that each is recorded. The deadline is the caller's.
        _thread.clients[identity] = make(
            base_url=address.url,
            api_key=address.key,
            max_retries=0,
            timeout=sdk.Timeout(None, connect=_CONNECT_SECONDS),
            # The built-in one closes itself, when collected, on whichever loop is running.
            http_client=sdk.DefaultAsyncHttpxClient(
                auth=address.login, event_hooks=hooks, **client_options(address.url)
            ),
        )
    return _thread.clients[identity]


def _query_adder(address: Address) -> Callable[[httpx2.Request], Any]:
    """The SDKs would put the path after a base URL's query, so the query is added last."""
    home, query = httpx2.URL(address.url), address.query.encode()
    if query:
        _secret_queries.add(query)
        logging.getLogger("httpx2").addFilter(_hide_queries)

    async def add(request: httpx2.Request) -> None:
        if query and not request.url.query and request.url.netloc == home.netloc:
            request.url = request.url.copy_with(query=query)

    return add


def _hide_queries(record: logging.LogRecord) -> bool:
    """The HTTP client logs each request's URL."""
    if isinstance(record.args, tuple):
        args: tuple[Any, ...] = record.args
        record.args = tuple(
            arg.copy_with(query=None) if getattr(arg, "query", None) in _secret_queries else arg
            for arg in args
        )
    return True


async def _cap_size(response: httpx2.Response) -> None:
    response.stream = _Capped(response)
    response.headers.pop("content-encoding", None)


class _Capped(httpx2.AsyncByteStream):
    """A body that is decompressed here, so that its true size is what counts."""

    def __init__(self, response: httpx2.Response) -> None:
        self._source = httpx2.Response(
            200, headers=response.headers, stream=response.stream, request=response.request
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(self._source.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise ReplyTooLarge
                yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()
