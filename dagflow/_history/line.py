"""A queue of callers that wait for something scarce, from any thread or event loop.

Callers go in order of arrival. Only the first in line is asked whether it can go, so a change
costs the same however many are waiting.
"""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from dagflow._history.signal import threadsafe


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
