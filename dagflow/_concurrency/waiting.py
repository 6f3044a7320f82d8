"""Waiting, from any thread or event loop: for a condition, or in line for something scarce."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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


class Notifier:
    """Call `fire` after changing whatever the waiters test."""

    def __init__(self) -> None:
        self.count = 0
        self._waiters: set[Callable[[], None]] = set()

    def past(self, seen: int, timeout: float = math.inf) -> None:
        """Wait until it has fired since its `count` was `seen`."""
        self.wait(lambda: self.count != seen, timeout)

    async def apast(self, seen: int, timeout: float = math.inf) -> None:
        with anyio.move_on_after(timeout):
            await self.await_(lambda: self.count != seen)

    def fire(self) -> None:
        self.count += 1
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


# A queue of callers that wait for something scarce, from any thread or event loop. Callers go in
# order of arrival. Only the first in line is asked whether it can go, so a change costs the same
# however many are waiting.


class _Waiter:
    def __init__(self) -> None:
        self.woken = anyio.Event()
        self.post = threadsafe()


class Line:
    """Its `lock` also guards whatever the callers are waiting for."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._waiting: OrderedDict[_Waiter, None] = OrderedDict()

    def __reduce__(self) -> tuple[type[Line], tuple[()]]:
        """Whatever holds a line can still be copied. The copy has nobody waiting."""
        return Line, ()

    async def wait(self, take: Callable[[], float]) -> None:
        """Wait until `take` succeeds or raises.

        It is called with the lock held. It takes what the caller needs and returns 0, or returns
        the seconds after which to ask again, which may be infinite.
        """
        with self.lock:
            if not self._waiting and take() <= 0:
                return
            waiter = _Waiter()
            self._waiting[waiter] = None
        try:
            while True:
                with self.lock:
                    delay = take() if next(iter(self._waiting)) is waiter else math.inf
                    if delay <= 0:
                        return
                    waiter.woken = anyio.Event()
                if delay == math.inf:
                    await waiter.woken.wait()
                    continue
                with anyio.move_on_after(delay):
                    await waiter.woken.wait()
        finally:
            with self.changing():
                del self._waiting[waiter]

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock, and then have the first in line look again."""
        with self.lock:
            yield
            if self._waiting:
                first = next(iter(self._waiting))
                first.post(first.woken.set)
