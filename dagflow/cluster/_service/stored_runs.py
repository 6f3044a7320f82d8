"""A journal's runs, with none of their code: they can be read and answered, but never run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from dagflow._agents.threads import Threads
from dagflow._journal.store import Listing, Store
from dagflow._runs.run import Run, run_of
from dagflow._runs.stored_session import StoredSession
from dagflow.cluster._service.errors import Refused

T = TypeVar("T")


class StoredRuns:
    """Plain methods block, and are for worker threads."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._loaded = functools.lru_cache(maxsize=64)(self._load)
        # A request may wait for a run, so it must not take the threads that runs need.
        self._threads = anyio.CapacityLimiter(40)

    async def in_thread(self, call: Callable[..., T], *args: Any) -> T:
        return await to_thread.run_sync(call, *args, limiter=self._threads)

    def threads(self) -> Threads:
        return Threads(self.store.journal)

    def find(self, id: str) -> Listing:
        if (listing := self.store.find(id)) is None:
            raise Refused(404, f"there is no run {id!r}")
        return listing

    def get(self, id: str) -> Run[Any]:
        return self.load(self.find(id))

    def load(self, listing: Listing) -> Run[Any]:
        return self._loaded(listing.id, listing.number)

    def _load(self, id: str, *_version: float) -> Run[Any]:
        return run_of(StoredSession(id, self.store))

    def is_elsewhere(self, listing: Listing) -> bool:
        """Whether the journal only lists it, as it does a run on a cluster."""
        return listing.status != "pending" and not self.store.events(listing.number, most=1)

    async def act(self, id: str, action: Callable[[Run[Any]], None]) -> None:
        """Answer or send."""

        def act() -> None:
            if self.is_elsewhere(self.find(id)):
                raise Refused(409, "this run is on a cluster; answer it through its service")
            action(run_of(StoredSession(id, self.store)))

        await self.in_thread(act)

    async def cancel(self, id: str) -> None:
        await self.act(id, Run.cancel)
