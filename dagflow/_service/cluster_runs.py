"""A service's runs on a cluster. The journal only lists them, and a turn only follows one."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

from anyio import to_thread

from dagflow._agents.threads import Threads
from dagflow._engine.answers import new_signal
from dagflow._errors import JournalError
from dagflow._history.events import Entry
from dagflow._history.lifecycle import AT_REST
from dagflow._journal.listing import wake_at
from dagflow._journal.store import Claim, Filter, Listing
from dagflow._runs.run import Run, run_of
from dagflow._runs.session import StoredSession
from dagflow._service.dispatcher import Turn
from dagflow._service.errors import Refused
from dagflow._service.runs import Runs

if TYPE_CHECKING:
    from dagflow._temporal import Temporal


class ClusterRuns(Runs):
    runs_here = False

    @property
    def _cluster(self) -> Temporal:
        return cast("Temporal", self.setup.cluster)

    def _open(self, resources: ExitStack) -> None:
        """Paused runs may have been answered with no word to this journal."""
        super()._open(resources)
        paused = self.store.runs(None, Filter(["paused"]))
        ours = (run.number for run in paused if run.launch.kind == "submission")
        self.store.db.write([change for run in ours for change in wake_at(run, 0)])

    async def begin_turn(self, turn: Turn) -> None:
        def begin() -> None:
            turn.requests = [request.number for request in self.store.requests(turn.listing.number)]
            self.store.mark(turn.listing.number, "running", None, *turn.claims)

        turn.claims[0].on_lost = lambda _: turn.run._runner.interrupt()
        await to_thread.run_sync(begin)

    async def end_turn(self, turn: Turn) -> None:
        def mark() -> None:
            status, wakes_at = turn.run.status, turn.run.wakes_at
            when = wakes_at.timestamp() if wakes_at else None
            self.store.mark(turn.listing.number, status, when, *turn.claims, served=turn.requests)

        if not turn.is_winding_down:
            await to_thread.run_sync(mark)
            await super().end_turn(turn)

    def threads(self) -> Threads:
        raise Refused(501, 'a cluster keeps no threads; keep the turns, and send "history"')

    def live(self, id: str) -> None:
        """A run that is followed lags by its last look, so a loaded one asks afresh."""

    def load(self, listing: Listing) -> Run[Any]:
        try:
            run = super().load(listing)
            if run._session.log.status() in ("failed", "cancelled"):
                # It no longer follows its workflow, so it would not see a retry.
                return self._loaded(listing.id, listing.number, listing.updated)
            return run
        except JournalError:
            # It has not reached the cluster yet, or was cancelled before it did.
            is_new = listing.status in ("pending", "running")
            if is_new or self.store.events(listing.number, most=1):
                return run_of(StoredSession(listing.id, self.store))
            raise

    def _load(self, id: str, *_version: float) -> Run[Any]:
        return Run.load(self._cluster, id)

    def is_elsewhere(self, listing: Listing) -> bool:
        return False

    def is_at_rest(self, listing: Listing) -> bool:
        return self.load(listing)._runner.look() in AT_REST

    def events(self, listing: Listing, after: int, most: int, tokens: bool) -> list[Entry]:
        return self.load(listing)._session.log.page(after, most)

    def _reopened(self, listing: Listing, claim: Claim) -> None:
        self.store.mark(listing.number, "pending", None, claim)
        super()._reopened(listing, claim)

    def _act_on(self, listing: Listing, action: Callable[[Run[Any]], None]) -> None:
        try:
            action(self.prepare(listing))
        finally:
            self._follow_later(listing)

    def _cancel(self, listing: Listing) -> bool:
        has_started = functools.partial(self._cluster._connection.has, listing.id)
        if has_started():
            run = self.load(listing)
        elif self._cancel_as_owner(listing, unless=has_started):
            return True
        else:  # It is being started. This starts it cancelled, if it is first.
            run = self.prepare(listing)
        run.cancel()
        self._follow_later(listing)
        return False

    def _follow_later(self, listing: Listing) -> None:
        """The run has moved. This keeps it due until a replica has caught up with it."""
        note = new_signal("follow", None, None, time.time())
        self.store.request(listing.number, f"#follow\n{note['key']}", {**note})
