"""The limits that a user sets on a model, shared by every run, thread and event loop."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from time import monotonic

from dagflow._history.line import Line

WINDOW = 60.0


@dataclass(slots=True)
class Admission:
    tokens: int
    time: float = 0.0
    counted: bool = True  # Still inside the window.


class Limiter:
    """Caps concurrent calls, and requests and tokens a minute."""

    def __init__(self) -> None:
        self._line = Line()
        self._max_active = self._max_requests = self._max_tokens = math.inf
        self._active = self._tokens = 0
        self._recent: deque[Admission] = deque()

    @property
    def counts_tokens(self) -> bool:
        return self._max_tokens < math.inf

    def tighten(self, concurrency: int | None, requests: int | None, tokens: int | None) -> None:
        with self._line.lock:
            self._max_active = min(self._max_active, concurrency or math.inf)
            self._max_requests = min(self._max_requests, requests or math.inf)
            self._max_tokens = min(self._max_tokens, tokens or math.inf)

    async def acquire(self, tokens: int) -> Admission:
        admission = Admission(tokens)
        await self._line.wait(lambda: self._admit(admission))
        return admission

    def release(self, admission: Admission, tokens: int) -> None:
        """End a call, and replace its guessed tokens with the true count."""
        with self._line.changing():
            self._active -= 1
            if admission.counted:
                self._tokens += tokens - admission.tokens
                admission.tokens = tokens

    def _admit(self, admission: Admission) -> float:
        now = monotonic()
        while self._recent and self._recent[0].time + WINDOW <= now:
            old = self._recent.popleft()
            old.counted = False
            self._tokens -= old.tokens
        if self._active >= self._max_active:
            return math.inf
        # A call larger than the whole allowance goes alone, rather than never.
        if self._recent and (
            len(self._recent) >= self._max_requests
            or self._tokens + admission.tokens > self._max_tokens
        ):
            return self._recent[0].time + WINDOW - now
        admission.time = now
        self._recent.append(admission)
        self._active += 1
        self._tokens += admission.tokens
        return 0
