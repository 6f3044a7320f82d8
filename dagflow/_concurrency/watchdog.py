"""Warns of code that blocks an event loop, and names its node.

A thread pings each loop that has a run. While a ping is unanswered, it reads that loop's stack. So
a node pays nothing, and the warning comes even if the code never returns.
"""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from dagflow._concurrency.waiting import threadsafe
from dagflow._context import running

logger = logging.getLogger("dagflow")
_LOOK_SECONDS = 0.25
_LOOKS = 4  # In a row, at the same node. Looks are counted, since a suspended process makes none.
_CALLBACK = asyncio.Handle._run.__code__


class _Watch:
    def __init__(self) -> None:
        self.post = threadsafe()
        self.users = 0
        self.answered = threading.Event()
        self.answered.set()
        self.suspect: str | None = None
        self.looks = 0


class Watchdog:
    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._watches: dict[int, _Watch] = {}  # By the loop's thread.
        self._is_awake = False
        self._reported: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the running loop."""
        thread, watches = threading.get_ident(), self._watches
        with self._lock:
            watch = watches[thread] = watches.get(thread) or _Watch()
            watch.users += 1
            if not self._is_awake:
                self._is_awake = True
                threading.Thread(target=self._serve, name="dagflow-watchdog", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                watch.users -= 1
                if not watch.users:
                    del watches[thread]

    def _serve(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                if not (watches := self._watches.copy()):
                    self._is_awake = False
                    return
            for thread, watch in watches.items():
                self._look(thread, watch)

    def _look(self, thread: int, watch: _Watch) -> None:
        if watch.answered.is_set():
            watch.answered.clear()
            watch.suspect = None
            return watch.post(watch.answered.set)
        node, place = _running_now(sys._current_frames().get(thread))
        watch.looks = watch.looks + 1 if node == watch.suspect else 1
        watch.suspect = node
        if node is not None and watch.looks == _LOOKS and place not in self._reported:
            self._reported.add(place)
            logger.warning(
                "node %r has blocked the event loop for a second, at %s, and nothing else on that "
                "loop can run meanwhile; await that work, or do it in a task that is a plain def",
                *(node, place),
            )


def _running_now(innermost: FrameType | None) -> tuple[str | None, str]:
    """The node whose own code is on this stack, and the outermost line of that code."""
    place = ""
    for frame, line in traceback.walk_stack(innermost) if innermost else ():
        code, package = frame.f_code, frame.f_globals.get("__name__", "").partition(".")[0]
        if "importlib" in code.co_filename:  # An import happens only once.
            break
        if package == "dagflow" and code.co_qualname == "Execution._expand":
            return (frame.f_locals["live"].id if place else None), place
        if package == "dagflow" and code.co_qualname == "LocalAttempt.run":
            return (frame.f_locals["self"].node if place else None), place
        if code is _CALLBACK:
            attempt = frame.f_locals["self"]._context.get(running)
            return (attempt.node if attempt and place else None), place
        if package not in ("dagflow", "asyncio", "anyio", "temporalio"):
            place = f"{code.co_filename}, line {line}"
    return None, ""


watchdog = Watchdog()
