"""Passes a run's events to those who watch it: the user's callbacks, logging and tracing."""

from __future__ import annotations

import contextvars
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from dagflow._concurrency.loops import Loop
from dagflow._concurrency.waiting import Notifier
from dagflow._history.events import Entry
from dagflow._history.log import Log
from dagflow._history.records import Event, event_of

logger = logging.getLogger("dagflow")
in_callback: contextvars.ContextVar[bool] = contextvars.ContextVar("dagflow_cb", default=False)
_NOTABLE = frozenset({"retrying", "failed", "waiting", "decided", "refused", "lost", "taken"})


class Watchers:
    """A callback that raises is logged. An async one is awaited in order, beside the run."""

    loop: Loop

    def __init__(self, id: str, log: Log, on_event: Callable[[Event], object] | None) -> None:
        from dagflow._views.telemetry import observer

        self.observer = observer(id)
        self._id, self._log, self._on_event = id, log, on_event
        self.active = bool(self.observer or on_event or logger.isEnabledFor(logging.INFO))
        self._position = log.visible  # What came before belongs to an earlier process.
        self._awaitables: deque[Awaitable[object]] = deque()
        self._drained = Notifier()

    def enter(self, node: str) -> None:
        """An attempt at `node` begins in the current context."""
        if self.observer is not None:
            self.observer.enter(node)

    def catch_up(self, context: contextvars.Context) -> None:
        log = self._log
        while self.active and self._position < log.visible:
            event = event_of(log.entries[self._position])
            self._position += 1
            if event.kind != "token":
                notable = event.node is None or event.kind in _NOTABLE
                level = logging.INFO if notable else logging.DEBUG
                logger.log(level, "run %s: %s %r", self._id, event.kind, event.node or "")
            if self.observer is not None:
                with log.folded() as fold:
                    record = fold.nodes.get(event.node or "")
                self.call(context, self.observer.event, event, record)
            if self._on_event is not None:
                self.call(context, self._on_event, event)

    def hear(self, entries: list[Entry], context: contextvars.Context) -> None:
        """The events of a batch's items, which are not in the run's log."""
        for entry in entries if self._on_event is not None else ():
            self.call(context, self._on_event, event_of(entry._replace(seq=self._log.seq)))  # type: ignore[arg-type]

    def call(
        self, context: contextvars.Context, callback: Callable[..., object], *args: Any
    ) -> None:
        context = context.copy()
        context.run(in_callback.set, True)
        try:
            result = context.run(callback, *args)
        except Exception:
            return logger.exception("run %s: a callback raised", self._id)
        if inspect.isawaitable(result):
            self._awaitables.append(result)
            if len(self._awaitables) == 1:
                self.loop.spawn(self._await_callbacks, context)

    async def _await_callbacks(self) -> None:
        try:
            while self._awaitables:
                try:
                    await self._awaitables[0]
                except Exception:
                    logger.exception("run %s: a callback raised", self._id)
                self._awaitables.popleft()
        finally:
            self._awaitables.clear()
            self._drained.fire()

    async def drain(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._drained.await_(lambda: not self._awaitables)
