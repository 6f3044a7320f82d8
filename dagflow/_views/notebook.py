"""A run in a notebook: a live widget, and a still picture for when the notebook is saved."""

from __future__ import annotations

import base64
import contextvars
import html
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dagflow._extras import install_command
from dagflow._history.records import FINISHED, Snapshot
from dagflow._views.still import mimebundle

if TYPE_CHECKING:
    from dagflow._runs.run import Run


# Redraw a run from a thread of its own, without slowing the run. Drawing takes the interpreter from
# the run's tasks, so each drawing is paid for with a rest many times as long. A large run pays for
# its first one too, and shows only its heading until then.

_POLL = 0.1
_REST = 30  # Times the CPU time of a drawing.
_LARGE = 200  # Nodes.
_FIRST_REST = 0.0015  # Seconds for each node.


class Watch:
    """`first` is the snapshot to show at once, and `start` draws those that follow it."""

    def __init__(self, run: Run[Any]) -> None:
        self.run = run
        self._version = run._version()
        self.first = run._snapshot()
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
            version, running = self.run._version(), self.run.status == "running"
            if time.monotonic() < due if running else version == seen:
                continue
            seen, began = version, time.thread_time()
            snapshot = self.run._snapshot()
            draw(replace(snapshot, time=time.time()) if snapshot.status == "running" else snapshot)
            if snapshot.status in FINISHED:
                return
            due = time.monotonic() + max(every, _REST * (time.thread_time() - began))


def live(run: Run[Any]) -> dict[str, Any]:
    """One mime bundle: the picture of this moment and, if anywidget is there, the widget."""
    bundle = mimebundle(run._snapshot())
    if find_spec("anywidget") is None:
        return bundle
    from dagflow._views.widget import RunWidget

    return {**RunWidget(Watch(run)).bundle(), **bundle}


def display_live(run: Run[Any]) -> None:
    """Show `run` in IPython, keeping the still picture current.

    The picture is an output of its own, which the widget hides. In one bundle with the widget, a
    reopened notebook would prefer the widget, whose kernel is gone, and show nothing.
    """
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    css_class = f"dagflow-still-{handle.display_id}"
    watch = Watch(run)
    if find_spec("anywidget") is not None:
        from IPython.display import display

        from dagflow._views.widget import RunWidget

        display(RunWidget(watch, css_class).bundle(), raw=True)  # type: ignore[no-untyped-call]
    else:
        warnings.warn(
            f"a live view needs the 'notebook' extra; run: {install_command('notebook')}",
            stacklevel=1,
        )
    handle.display(_still(watch.first, css_class), raw=True)
    watch.start(lambda now: handle.update(_still(now, css_class), raw=True), every=5)


def _still(snapshot: Snapshot, css_class: str) -> dict[str, str]:
    bundle = mimebundle(snapshot)
    source = base64.b64encode(bundle["image/svg+xml"].encode()).decode()
    image = (
        f'<img class="{css_class}" style="max-width:100%" alt="{html.escape(bundle["text/plain"])}"'
        f' src="data:image/svg+xml;base64,{source}">'
    )
    return {**bundle, "text/html": image}
