"""Daemon threads for plain functions, so that one that hangs cannot keep the process alive.

The standard library's pool and anyio's both wait for their threads. The scheduler, not this
pool, limits how many run at once.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

# Does the work, and returns what to call to deliver its result.
_Job = Callable[[], Callable[[], None]]


class Threads:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: _Job) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="dagflow-task", daemon=True).start()
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            deliver = job()
            self._idle.release()  # First, so that the next task of a chain finds this thread free.
            deliver()
            del job, deliver
        self._jobs.put(None)
