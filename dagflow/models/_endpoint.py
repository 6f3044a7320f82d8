"""What the process keeps about each server, and its connections to it."""

from __future__ import annotations

import threading
from collections import defaultdict
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from anyio.lowlevel import current_token

from dagflow.models._dialect import Dialect
from dagflow.models._limiter import Limiter

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_CONNECT_SECONDS = 10.0
_lock = threading.Lock()
_endpoints: WeakValueDictionary[str, Endpoint] = WeakValueDictionary()
_thread = threading.local()


class Endpoint:
    """One base URL: its limiter, and the dialect learnt for each model on it."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.limiter = Limiter()
        self.dialects: defaultdict[str, Dialect] = defaultdict(Dialect)

    @staticmethod
    def at(url: str) -> Endpoint:
        with _lock:
            return _endpoints.setdefault(url, Endpoint(url))

    def client(self, key: str) -> AsyncOpenAI:
        """Connections belong to an event loop, so a thread's next loop gets new clients."""
        loop = current_token().native_token
        if getattr(_thread, "loop", None) is not loop:
            _thread.loop, _thread.clients = loop, {}
        clients: dict[tuple[str, str], AsyncOpenAI] = _thread.clients
        if (self.url, key) not in clients:
            import openai

            # Retries are the engine's, so that each is recorded. The deadline is the caller's.
            clients[self.url, key] = openai.AsyncOpenAI(
                base_url=self.url,
                api_key=key,
                max_retries=0,
                timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
                # The built-in one closes itself, when collected, on whichever loop is running.
                http_client=openai.DefaultAsyncHttpxClient(),
            )
        return clients[self.url, key]
