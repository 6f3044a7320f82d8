"""The owner's hold on one run in a journal."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Protocol

from dagflow._errors import JournalError
from dagflow._history.log import Log
from dagflow._journal.store import Claim, Launch, Store
from dagflow._journal.writer import Batch, Writer

if TYPE_CHECKING:
    from dagflow._journal.items import Changes

# An owner that died may have shown tokens which were never stored, and its readers may come back
# with their seqs. The next owner leaves that many out, so that no seq ever names two events.
_SEQS_LEFT_OUT = 1_000_000


class Batches(Protocol):
    @property
    def has_changes(self) -> bool: ...

    def changes(self) -> Changes: ...


class Recorder:
    """Commits a log's new entries, and only then lets its readers see them.

    One batch is in flight at a time, so whatever happens during a commit forms the next group.
    The caller serialises its calls, and makes them only between whole steps of the run.
    """

    def __init__(self, store: Store, id: str, log: Log, claim: Claim | None = None) -> None:
        """A caller that already owns the run lends its `claim`."""
        self.error: JournalError | None = None
        self.on_commit: Callable[[], None] | None = None
        self.batches: Callable[[], Batches | None] = lambda: None
        self.begun = self.finished = 0  # Commits.
        self.store, self._id, self._log = store, id, log
        self._idle = threading.Event()
        self._idle.set()
        with ExitStack() as resources:
            self._writer = resources.enter_context(Writer.shared(store))
            self.claim = claim or resources.enter_context(store.own(id))
            self.claim.on_lost = self._fail
            listing = store.find(id)
            self.run = listing.number if listing else 0
            if listing:
                log.extend(store.events(self.run, log.seq))
                if store.db.is_server and log.status() == "running":
                    log.seq += _SEQS_LEFT_OUT
            self._resources = resources.pop_all()
        self._previous = next((e.seq for e in reversed(log.entries) if e.kind != "token"), 0)
        self.next = Batch(self.run, self.claim)

    def register(self, title: str, tags: Mapping[str, str], launch: Launch | None) -> None:
        """List the run, if it is new. Call this before the first commit."""
        if not self.run:
            self.run = self.next.run = self.store.create(
                self._id, title, launch or Launch(), tags, self.claim
            )
            if not self.run:  # A service has just accepted a run of this id.
                raise self.store.db.already_running(self._id)
        elif launch is not None:
            self.store.relaunch(self.run, launch, self.claim)

    def listen(self, on_request: Callable[[], None]) -> None:
        self._writer.on_request[self.claim] = (self.run, on_request)

    @property
    def behind(self) -> bool:
        """Whether anything is still to be written."""
        batch, log = self.next, self._log
        if not self._idle.is_set():
            return True
        waiting = log.visible < len(log.entries) or batch.cache or batch.timings or batch.served
        return bool(waiting or self._has_items) and self.error is None

    @property
    def _has_items(self) -> bool:
        return (batches := self.batches()) is not None and batches.has_changes

    def commit(self) -> None:
        """Start to commit what is new, unless a commit is under way."""
        if not self._idle.is_set() or not self.behind:
            return
        log, batch = self._log, self.next
        count = len(log.entries)
        fresh = log.entries[log.visible :]
        events = [entry for entry in fresh if entry.kind != "token"]
        relayed = self.store.db.is_server
        if (batches := self.batches()) is not None and (events or batches.has_changes):
            batch.items = batches.changes()
        self.begun += 1
        if not (events or batch.items or batch.cache or batch.timings or batch.served):
            if relayed:
                self._writer.submit(Batch(self.run, self.claim, self._previous, fresh), None)
            self.finished = self.begun
            return log.publish(count)
        batch.entries, batch.previous = fresh if relayed else events, self._previous
        self._previous = events[-1].seq if events else self._previous
        self.next = Batch(self.run, self.claim)
        self._idle.clear()

        def done(error: JournalError | None) -> None:
            self.error = self.error or error
            if error is None:
                self.finished = self.begun
                log.publish(count)
            self._idle.set()
            self._tell()

        self._writer.submit(batch, done)

    def _fail(self, error: JournalError) -> None:
        self.error = self.error or error
        self._tell()

    def _tell(self) -> None:
        if (on_commit := self.on_commit) is not None:
            on_commit()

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
        self.on_commit = None
        self._writer.on_request.pop(self.claim, None)
        self._resources.close()
