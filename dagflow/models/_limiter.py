"""One queue per endpoint, shared by every run, thread and event loop in the process.

Callers are admitted in order of arrival. Only the first in line watches the clock; the others
sleep until they become first.
"""

from __future__ import annotations

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import anyio
import anyio.lowlevel

WINDOW = 60.0


@dataclass(slots=True)
class Admission:
    time: float
    tokens: int
    counted: bool = True  # Still inside the window.


class _Waiter:
    def __init__(self) -> None:
        self.event = anyio.Event()
        loop: Any = anyio.lowlevel.current_token().native_token
        is_asyncio = isinstance(loop, asyncio.AbstractEventLoop)
        self._call_soon: Callable[..., Any] = (
            loop.call_soon_threadsafe if is_asyncio else loop.run_sync_soon
        )

    def wake(self) -> None:
        with suppress(RuntimeError):  # Its loop has closed.
            self._call_soon(self.event.set)


class Limiter:
    """Caps concurrent calls, and requests and tokens a minute."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._max_active = self._max_requests = self._max_tokens = math.inf
        self._active = self._tokens = 0
        self._paused_until = 0.0
        self._recent: deque[Admission] = deque()
        self._line: deque[_Waiter] = deque()

    def tighten(self, concurrency: int | None, requests: int | None, tokens: int | None) -> None:
        with self._lock:
            self._max_active = min(self._max_active, concurrency or math.inf)
            self._max_requests = min(self._max_requests, requests or math.inf)
            self._max_tokens = min(self._max_tokens, tokens or math.inf)

    def pause(self, seconds: float) -> None:
        with self._lock:
            self._paused_until = max(self._paused_until, monotonic() + seconds)

    async def acquire(self, tokens: int) -> Admission:
        with self._lock:
            if not self._line and self._delay(tokens) <= 0:
                return self._admit(tokens)
            waiter = _Waiter()
            self._line.append(waiter)
        try:
            while True:
                with self._lock:
                    delay = self._delay(tokens) if self._line[0] is waiter else math.inf
                    if delay <= 0:
                        return self._admit(tokens)
                    waiter.event = anyio.Event()
                with anyio.move_on_after(delay):
                    await waiter.event.wait()
        finally:
            with self._lock:
                self._line.remove(waiter)
                self._wake_first()

    def release(self, admission: Admission, tokens: int) -> None:
        """End a call, and replace its guessed tokens with the true count."""
        with self._lock:
            self._active -= 1
            if admission.counted:
                self._tokens += tokens - admission.tokens
                admission.tokens = tokens
            self._wake_first()

    def _delay(self, tokens: int) -> float:
        now = monotonic()
        while self._recent and self._recent[0].time + WINDOW <= now:
            old = self._recent.popleft()
            old.counted = False
            self._tokens -= old.tokens
        if self._active >= self._max_active:
            return math.inf
        until = self._paused_until
        # A call larger than the whole allowance goes alone, rather than never.
        if self._recent and (
            len(self._recent) >= self._max_requests or self._tokens + tokens > self._max_tokens
        ):
            until = max(until, self._recent[0].time + WINDOW)
        return until - now

    def _admit(self, tokens: int) -> Admission:
        admission = Admission(monotonic(), tokens)
        self._recent.append(admission)
        self._active += 1
        self._tokens += tokens
        return admission

    def _wake_first(self) -> None:
        if self._line:
            self._line[0].wake()
