"""Redraw a run from a thread of its own, without slowing the run."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dagflow._history.records import FINISHED, Snapshot

if TYPE_CHECKING:
    from dagflow._runtime.run import Run

_POLL = 0.1
_REST = 40  # After a drawing, rest this many times as long as its CPU time.


def watch(
    run: Run[Any], seen: int, draw: Callable[[Snapshot], object], *, every: float
) -> threading.Event:
    """Call `draw` when the run is past version `seen`, at most once in `every` seconds.

    An end or a pause is drawn at once. Watching stops at the end, or when the event is set.
    """
    stop = threading.Event()

    def loop(seen: int) -> None:
        due = time.monotonic() + every
        while not stop.wait(_POLL):
            version = run._version
            if version == seen or (run.status == "running" and time.monotonic() < due):
                continue
            seen, began = version, time.thread_time()
            snapshot = run._snapshot()
            draw(snapshot)
            if snapshot.status in FINISHED:
                return
            due = time.monotonic() + max(every, _REST * (time.thread_time() - began))

    # A kernel keeps in the context which cell its output belongs to.
    in_cell = contextvars.copy_context().run
    threading.Thread(target=in_cell, args=(loop, seen), name="dagflow-view", daemon=True).start()
    return stop
