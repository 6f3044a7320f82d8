"""Redraw a run from a thread of its own, without slowing the run.

Drawing takes the interpreter from the run's tasks, so each drawing is paid for with a rest many
times as long. A large run pays for its first one too, and shows only its heading until then.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dagflow._history.records import FINISHED, Snapshot, snapshot_of, version_of

if TYPE_CHECKING:
    from dagflow._runs.run import Run

_POLL = 0.1
_REST = 30  # Times the CPU time of a drawing.
_LARGE = 200  # Nodes.
_FIRST_REST = 0.0015  # Seconds for each node.


class Watch:
    """`first` is the snapshot to show at once, and `start` draws those that follow it."""

    def __init__(self, run: Run[Any]) -> None:
        self.run = run
        self._version = version_of(run)
        self.first = snapshot_of(run)
        self._size = len(self.first.nodes)
        if self._size > _LARGE and run.status == "running":
            self.first = Snapshot({}, title=self.first.title, status="running")
            self._version = -1

    def start(self, draw: Callable[[Snapshot], object], *, every: float) -> threading.Event:
        """Call `draw` every so many seconds while the run runs, and else when it changes.

        Watching stops at the run's end, or when the returned event is set.
        """
        stop = threading.Event()
        if self.first.status not in FINISHED:
            # A kernel keeps in the context which cell its output belongs to.
            in_cell = contextvars.copy_context().run
            call = (self._loop, draw, every, stop)
            threading.Thread(target=in_cell, args=call, name="dagflow-view", daemon=True).start()
        return stop

    def _loop(
        self, draw: Callable[[Snapshot], object], every: float, stop: threading.Event
    ) -> None:
        seen = self._version
        due = time.monotonic() + max(every, _FIRST_REST * self._size)
        while not stop.wait(_POLL):
            version, running = version_of(self.run), self.run.status == "running"
            if time.monotonic() < due if running else version == seen:
                continue
            seen, began = version, time.thread_time()
            snapshot = snapshot_of(self.run)
            draw(replace(snapshot, time=time.time()) if snapshot.status == "running" else snapshot)
            if snapshot.status in FINISHED:
                return
            due = time.monotonic() + max(every, _REST * (time.thread_time() - began))
