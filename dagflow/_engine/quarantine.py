"""Finds the task that kills its process, among all those that were running when it died.

Each death counts against every task that was running. After two, a task is a suspect, and a process
runs only a few suspects at once: 16, then 4 after the next death, then one. Innocent tasks finish
along the way. One that dies a fifth time, with no other suspect running, fails. Tasks that are not
suspects are never held back.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from dagflow._concurrency.waiting import Notifier

MOST_DEATHS = 5
_ROOM = 16
_SHARES = {2: 1, 3: 4, 4: 16}  # How much of the room a task takes, by its deaths.

inside: ContextVar[bool] = ContextVar("dagflow_quarantined", default=False)


def is_suspect(deaths: int) -> bool:
    return deaths in _SHARES


class Quarantine:
    """Admits suspects in the order that they came, from any thread or event loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shares: dict[object, int] = {}  # Of those inside, then of those that wait.
        self._left = Notifier()

    @asynccontextmanager
    async def admitted(self, deaths: int) -> AsyncIterator[None]:
        ticket = object()
        with self._lock:
            self._shares[ticket] = _SHARES[deaths]
        try:
            # A run that a suspect starts must not wait for that suspect to leave.
            await self._left.await_(lambda: inside.get() or self._fits(ticket))
            yield
        finally:
            with self._lock:
                del self._shares[ticket]
            self._left.fire()

    def _fits(self, ticket: object) -> bool:
        used = 0
        with self._lock:
            for holder, share in self._shares.items():
                used += share
                if used > _ROOM or holder is ticket:
                    break
        return used <= _ROOM


quarantine = Quarantine()  # One for the process, since a death takes all its runs.
