"""What a driver needs of an event loop, the loop that blocking calls use, and threads for tasks."""

from __future__ import annotations

import asyncio
import contextvars
import os
import queue
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

import anyio
import anyio.abc

from dagflow._concurrency.waiting import threadsafe

_Start = Callable[[], Coroutine[Any, Any, None]]


class Handle(Protocol):
    def cancel(self) -> object: ...


class Loop:
    """On anyio, so on any backend. What it spawns ends only when its handle is cancelled."""

    def __init__(self, group: anyio.abc.TaskGroup) -> None:
        self._group = group
        self._timers: set[anyio.CancelScope] = set()
        self.post = threadsafe()
        self.thread = thread = threading.get_ident()
        offset = time.time() - anyio.current_time()

        def clock() -> float:
            """The time of day, by the loop's clock, which may be virtual. Others cannot read it."""
            return offset + anyio.current_time() if threading.get_ident() == thread else time.time()

        self.clock: Callable[[], float] = clock

    def spawn(self, start: _Start, context: contextvars.Context) -> Handle:
        scope = anyio.CancelScope(shield=True)

        async def shielded() -> None:
            with scope:
                await start()

        context.run(self._group.start_soon, shielded)
        return scope

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Handle:
        scope = anyio.CancelScope(shield=True)
        self._timers.add(scope)

        async def timer() -> None:
            with scope:
                await anyio.sleep(seconds)
                if not scope.cancel_called:
                    callback()
            self._timers.discard(scope)

        self._group.start_soon(timer)
        return scope

    def call_soon(self, callback: Callable[[], object]) -> None:
        self.post(callback)

    def is_shutting_down(self) -> bool:
        """Whether the task that opened this loop is being cancelled, as when a program ends."""
        return False

    def close(self) -> None:
        for timer in self._timers:
            timer.cancel()


class _AsyncioLoop(Loop):
    """Native tasks cost a fifth of anyio's, and cancel as asyncio code expects: once."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.clock = time.time
        self.post = threadsafe()
        self.thread = threading.get_ident()
        self._opener = asyncio.current_task()
        self._cancels = self._opener.cancelling() if self._opener else 0

    def spawn(self, start: _Start, context: contextvars.Context) -> Handle:
        # Not `create_task`: an eager task factory would run the task inside the caller.
        return asyncio.Task(start(), loop=self._loop, context=context)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Handle:
        return self._loop.call_later(seconds, callback)

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon(callback)

    def is_shutting_down(self) -> bool:
        # Not the attempt's own count: before 3.13, a TaskGroup that fails leaves that raised.
        return self._opener is not None and self._opener.cancelling() > self._cancels

    def close(self) -> None:
        pass


@asynccontextmanager
async def open_loop() -> AsyncIterator[Loop]:
    """The running loop. The caller waits for what it spawns. No exception group escapes."""
    trio = sys.modules.get("trio")
    if trio is None or not trio.lowlevel.in_trio_task():
        yield _AsyncioLoop()
        return
    error = None
    async with anyio.create_task_group() as group:
        loop = Loop(group)
        try:
            yield loop
        except BaseException as caught:
            error = caught
        loop.close()
    if error is not None:
        raise error


def leave_backend() -> None:
    """For a context copied to another thread, where the caller's async library is not running."""
    if (sniffio := sys.modules.get("sniffio")) is not None:
        sniffio.current_async_library_cvar.set(None)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # These leave the loop if a task's own subtask raises them. The task still gets them.
        with suppress(SystemExit, KeyboardInterrupt):
            return loop.run_forever()


class Background:
    """One loop on a daemon thread, so that `run` works under a running loop, as in Jupyter."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self.thread: int | None = None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                thread = threading.Thread(
                    target=_serve, args=[self._loop], name="dagflow", daemon=True
                )
                thread.start()
                self.thread = thread.ident
            return self._loop

    def spawn(self, start: _Start, context: contextvars.Context) -> None:
        context.run(leave_backend)
        self.loop.call_soon_threadsafe(self._create, start, context=context)

    def _create(self, start: _Start) -> None:
        task = asyncio.create_task(start())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


background = Background()


# Daemon threads for plain functions, so that one that hangs cannot keep the process alive. The
# standard library's pool and anyio's both wait for their threads. The scheduler, not this pool,
# limits how many run at once.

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
