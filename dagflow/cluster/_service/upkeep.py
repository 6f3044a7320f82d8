"""What the service does for its journal: checks that it works, and deletes old runs."""

from __future__ import annotations

import asyncio
import logging
import time

import anyio
from anyio import to_thread

from dagflow._errors import JournalError
from dagflow._journal.deleting import delete_ended
from dagflow._journal.store import Store

logger = logging.getLogger("dagflow")
_PROBE_SECONDS = 2.0


class Probe:
    """Anyone may ask whether the service is ready, so one try serves all who wait."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trying: asyncio.Task[bool] | None = None

    async def journal_works(self) -> bool:
        if self._trying is None or self._trying.done():
            self._trying = asyncio.create_task(self._try())
        done, _ = await asyncio.wait([self._trying], timeout=_PROBE_SECONDS)
        return bool(done) and done.pop().result()

    async def _try(self) -> bool:
        try:
            for step in (self._store.ping, self._store.try_a_write):
                own = anyio.CapacityLimiter(1)
                await to_thread.run_sync(step, abandon_on_cancel=True, limiter=own)
        except JournalError as error:
            logger.error("%s", error)
            return False
        return True


async def keep_deleting(store: Store, seconds: float) -> None:
    """The runs that ended more than that many seconds ago."""
    while True:
        try:
            before = time.time() - seconds
            await to_thread.run_sync(delete_ended, store, before, abandon_on_cancel=True)
        except JournalError as error:
            logger.error("old runs cannot be deleted: %s", error)
        await anyio.sleep(min(max(seconds, 1), 3600))
