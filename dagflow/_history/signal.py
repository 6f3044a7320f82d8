"""Waiting for a condition from any thread or event loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import sys
import threading
import time
from collections.abc import Callable

import anyio


def threadsafe() -> Callable[[Callable[[], object]], None]:
    """A function by which any thread can have the running loop call something. It never blocks."""
    trio = sys.modules.get("trio")
    soon: Callable[[Callable[[], object]], object]
    if trio is not None and trio.lowlevel.in_trio_task():
        soon = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        soon = asyncio.get_running_loop().call_soon_threadsafe

    def post(callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            soon(callback)

    return post


class Signal:
    """Call `fire` after changing whatever the waiters test."""

    def __init__(self) -> None:
        self._waiters: set[Callable[[], None]] = set()

    def fire(self) -> None:
        if self._waiters:
            for wake in tuple(self._waiters):
                wake()

    def wait(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        fired, end = threading.Event(), time.monotonic() + timeout
        self._waiters.add(fired.set)
        try:
            while not condition() and (left := end - time.monotonic()) > 0:
                fired.wait(min(left, 1))  # On Windows, Ctrl-C cannot break a long wait.
                fired.clear()
        finally:
            self._waiters.discard(fired.set)

    async def await_(self, condition: Callable[[], object]) -> None:
        while not condition():
            fired = anyio.Event()
            wake = functools.partial(self._wake_once, threadsafe(), [fired])
            self._waiters.add(wake)
            try:
                if not condition():
                    await fired.wait()
            finally:
                self._waiters.discard(wake)

    @staticmethod
    def _wake_once(post: Callable[[Callable[[], object]], None], left: list[anyio.Event]) -> None:
        with contextlib.suppress(IndexError):
            post(left.pop().set)
