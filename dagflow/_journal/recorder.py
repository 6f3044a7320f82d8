"""The owner's hold on one run in a journal."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from dagflow._errors import JournalError
from dagflow._history.log import Log
from dagflow._journal.store import Store
from dagflow._journal.writer import Batch, Writer


class Recorder:
    """Commits a log's new entries, and only then lets its readers see them.

    One batch is in flight at a time, so whatever happens during a commit forms the next group.
    The caller serialises its calls, and makes them only between whole steps of the run.
    """

    def __init__(self, store: Store, id: str, log: Log) -> None:
        self.error: JournalError | None = None
        self.on_commit: Callable[[], None] | None = None
        self.store, self._id, self._log = store, id, log
        self._idle = threading.Event()
        self._idle.set()
        with ExitStack() as resources:
            self._writer = resources.enter_context(Writer.shared(store))
            resources.enter_context(store.own(id))
            listing = store.find(id)
            self.run = listing.number if listing else 0
            if listing:
                log.extend(store.events(self.run, log.seq))
            self._resources = resources.pop_all()
        self._previous = next((e.seq for e in reversed(log.entries) if e.kind != "token"), 0)
        self.next = Batch(self.run)

    def register(self, title: str, launch: Any) -> None:
        """List the run, if it is new. Call this before the first commit."""
        if not self.run:
            self.run = self.next.run = self.store.create(self._id, title, launch)
        elif launch is not None:
            self.store.relaunch(self.run, launch)

    def listen(self, on_request: Callable[[], None]) -> None:
        self._writer.on_request[self.run] = on_request

    @property
    def behind(self) -> bool:
        """Whether anything is still to be written."""
        batch, log = self.next, self._log
        if not self._idle.is_set():
            return True
        waiting = log.visible < len(log.entries) or batch.cache or batch.timings or batch.served
        return bool(waiting) and self.error is None

    def commit(self) -> None:
        """Start to commit what is new, unless a commit is under way."""
        if not self._idle.is_set() or not self.behind:
            return
        log, batch = self._log, self.next
        count = len(log.entries)
        batch.entries = [entry for entry in log.entries[log.visible :] if entry.kind != "token"]
        if not (batch.entries or batch.cache or batch.timings or batch.served):
            return log.publish(count)
        batch.previous = self._previous
        self._previous = batch.entries[-1].seq if batch.entries else self._previous
        self.next = Batch(self.run)
        self._idle.clear()

        def done(error: JournalError | None) -> None:
            self.error = error
            if error is None:
                log.publish(count)
            self._idle.set()
            if (on_commit := self.on_commit) is not None:
                on_commit()

        self._writer.submit(batch, done)

    def flush(self) -> None:
        while self.behind:
            self.commit()
            self._idle.wait()
        if self.error is not None:
            raise self.error

    def close(self) -> None:
        """Give up the run. Whatever was not flushed is forgotten."""
        self._idle.wait()
        self._log.forget_unpublished()
        self._writer.on_request.pop(self.run, None)
        self._resources.close()
