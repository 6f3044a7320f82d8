"""One stretch of work on a run: claim it, drive it until it stops, and give it up."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import anyio
from anyio import to_thread

from dagflow._errors import DagflowError
from dagflow._history.records import ENDED
from dagflow._journal.store import Claim, Listing, Store
from dagflow._runs.run import Run, session_of
from dagflow._runs.stored_session import StoredSession
from dagflow.cluster._service.setup import Setup


class NotSubmitted(DagflowError):
    """A program or the command line started this run, so the service leaves it alone."""


class Turn:
    """On a cluster, a turn only follows the run, and keeps its status in the journal."""

    def __init__(self, id: str, setup: Setup, store: Store) -> None:
        self.id, self._setup, self._store = id, setup, store
        self.live: Run[Any] | None = None  # While it is being driven.
        self.is_opening = True
        self.scope = anyio.CancelScope()
        self._run: Run[Any] | None = None
        self._claims: list[Claim] = []
        self._lock = threading.Lock()  # A loop that is closing does not wait for `_take`.
        self._is_winding_down = False
        self._requests: list[int] = []

    async def work(self, opened: Callable[[], None]) -> tuple[Run[Any], Listing] | None:
        """Gives None if another process has the run, or has already done what was due."""
        try:
            listing = await to_thread.run_sync(self._take)
            if (run := self._run) is None or listing is None or self._is_winding_down:
                return None
            async with run:
                self.live, self.is_opening = run, False
                opened()
                if self._setup.cluster is not None:
                    await to_thread.run_sync(self._mark_running, listing)
            if self._setup.cluster is not None:
                await to_thread.run_sync(self._mark, listing, run)
            return run, listing
        finally:
            self.live = None
            if self._run is not None:
                session_of(self._run).log.changed.fire()
            if self._store.db.is_server or self.is_opening:  # Or else it only unlocks a file.
                with anyio.CancelScope(shield=True):
                    await to_thread.run_sync(self._give_up)
            else:
                self._give_up()

    def wind_down(self) -> None:
        self._is_winding_down = True
        if self._setup.cluster is not None:
            self.scope.cancel()
        elif self._run is not None:
            session_of(self._run).wind_down()

    def _take(self) -> Listing | None:
        store = self._store
        with self._lock:
            self._claims = store.db.claim([self.id])
            if not self._claims or (listing := store.find(self.id)) is None:
                return None
            if not listing.is_submitted:
                raise NotSubmitted
            if listing.status in ENDED or (
                listing.status == "paused" and not store.is_due(listing.number, time.time())
            ):
                return None
            self._run = self._setup.prepare(store, listing)
            if isinstance(session := session_of(self._run), StoredSession):
                session.claim = self._claims[0]
            else:
                self._claims[0].on_lost = lambda _: session.interrupt()
                self._requests = [request.number for request in store.requests(listing.number)]
            return listing

    def _mark_running(self, listing: Listing) -> None:
        self._store.mark(listing.number, "running", None, *self._claims)

    def _mark(self, listing: Listing, run: Run[Any]) -> None:
        """A cluster wakes its own runs. The service only follows them again from then on."""
        status, wakes_at = run.status, run.wakes_at
        when = wakes_at.timestamp() if wakes_at else None
        self._store.mark(listing.number, status, when, *self._claims, served=self._requests)

    def _give_up(self) -> None:
        with self._lock:
            if self._run and isinstance(session := session_of(self._run), StoredSession):
                with session.lock:
                    session.claim = None
            self._store.db.release(self._claims)
