"""Runs the app under uvicorn, in a process of its own."""

from __future__ import annotations

import asyncio
import gc
import os
import signal
import socket
import sys
import threading
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from dagflow._errors import DagflowError
from dagflow._journal.store import Store
from dagflow._service.asgi import App

_LAST_SECONDS = 10  # After the grace, for tasks to clean up and connections to close.


def _end_now() -> None:
    """A task may block the loop or ignore its cancellation. Its run resumes as after a kill."""
    print("Some work did not stop in time, so the service ends without it.", file=sys.stderr)
    os._exit(128 + signal.SIGTERM)


class _Server(uvicorn.Server):
    """It answers requests while it drains. Ctrl-C or a second SIGTERM ends the grace."""

    def __init__(self, app: App) -> None:
        super().__init__(config_of(app))
        self._app = app
        self._is_terminated = False
        self._draining: asyncio.Task[None] | None = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM and not self._is_terminated:
            self._is_terminated = True
            last_resort = threading.Timer(self._app.setup.grace + _LAST_SECONDS, _end_now)
            last_resort.daemon = True
            last_resort.start()
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self._is_terminated and self._draining is None:
            self._draining = asyncio.create_task(self._app.drain())
            self._draining.add_done_callback(lambda _: self.handle_exit(signal.SIGTERM, None))
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._app.drain(at_once=True)
        await super().shutdown(sockets)


def run_server(app: App, host: str, port: int, new_token: str | None) -> None:
    with Store.at(app.setup.journal).held(create=True), listen(host, port) as listener:
        print(f"Serving on {url_of(host, listener)}", file=sys.stderr)
        if new_token is not None:
            print(f"Token: {new_token}", file=sys.stderr)
        gc.freeze()  # All that has been imported stays, so no collection need look at it again.
        # At Python's default, the collector keeps looking at the objects of requests under way.
        gc.set_threshold(max(gc.get_threshold()[0], 20_000))
        _Server(app).run([listener])


def config_of(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3, ws="none")


def url_of(host: str, listener: socket.socket) -> str:
    address = f"[{host}]" if ":" in host else host
    return f"http://{address}:{listener.getsockname()[1]}"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise DagflowError(f"cannot listen on {host}:{port} ({error}); try another port") from None
    # Its connections inherit this. Without it, each reply on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
