"""The service's runs. One is accepted once it is in the journal, so any replica answers for it."""

from __future__ import annotations

import hashlib
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, Self

import anyio
from anyio import to_thread

from dagflow._agents.threads import Threads, check_name
from dagflow._app.report import result_of
from dagflow._engine.inbox import new_signal
from dagflow._engine.settings import make_deps, new_id
from dagflow._errors import JournalError
from dagflow._history.records import ENDED
from dagflow._journal import callbacks, wakeups
from dagflow._journal.store import Filter, Listing, Owned, Store
from dagflow._journal.writer import Writer
from dagflow._runs.run import Run, run_of, runner_of, session_of
from dagflow._runs.stored_session import StoredSession
from dagflow.cluster._service.dispatcher import Dispatcher
from dagflow.cluster._service.endings import Endings, status_with_listing
from dagflow.cluster._service.errors import Refused
from dagflow.cluster._service.metrics import Metrics
from dagflow.cluster._service.outbox import Outbox
from dagflow.cluster._service.setup import Setup
from dagflow.cluster._service.stored_runs import StoredRuns
from dagflow.cluster._service.submission import Submission
from dagflow.cluster._service.upkeep import Probe, keep_deleting
from dagflow.cluster._temporal import connection_of

_PATIENCE = 5.0  # Seconds to wait for a run's owner to cancel it.
RETRIABLE = ("failed", "cancelled")


class Runs(StoredRuns):
    """Plain methods block, and are for worker threads."""

    def __init__(self, setup: Setup, metrics: Metrics) -> None:
        super().__init__(Store.at(setup.journal))
        self.setup, self._metrics, self.cluster = setup, metrics, setup.cluster
        self.has_drained = False
        self.endings = Endings()
        self._arriving = 0  # Submissions that have a place, and are being recorded.
        self._probe = Probe(self.store)

    # Starting and stopping

    @asynccontextmanager
    async def working(self) -> AsyncIterator[Self]:
        """Leaving interrupts the runs, and whichever replica looks next resumes them."""
        setup, store, metrics = self.setup, self.store, self._metrics
        with ExitStack() as resources:
            await to_thread.run_sync(self._open, resources)
            async with anyio.create_task_group() as group:
                self._outbox = Outbox(setup.callbacks, store, metrics, group, self.load)
                self.dispatcher = Dispatcher(setup, store, metrics, group, self._after_turn)
                group.start_soon(self.dispatcher.keep_looking)
                group.start_soon(self._outbox.keep_looking)
                if setup.keep_days is not None:
                    group.start_soon(keep_deleting, store, setup.keep_days * 86_400)
                yield self
                group.cancel_scope.cancel()

    def _open(self, resources: ExitStack) -> None:
        store = self.store
        resources.enter_context(Writer.shared(store))
        callbacks.try_failed_again(store.db)
        if self.cluster is not None:  # They may have been answered with no word to this journal.
            paused = (run for run in store.runs(None, Filter(["paused"])) if run.is_submitted)
            store.db.write([change for run in paused for change in wakeups.replace(run.number, 0)])

    def _after_turn(self, run: Run[Any], listing: Listing) -> None:
        self._metrics.count_if_ended(run, listing)
        if self.cluster is None:
            self.endings.add(run, listing)
        if "callback" in listing.launch["submission"]:
            self._outbox.want(listing.id)

    async def drain(self, grace: float) -> None:
        deadline = anyio.current_time() + grace
        await self.dispatcher.drain(grace)
        with anyio.CancelScope(deadline=deadline):
            await self._outbox.drain()
        self.has_drained = True

    async def check_ready(self) -> None:
        """Anyone may ask, so the answer names no address."""
        if self.dispatcher.is_draining:
            raise Refused(503, "the service is stopping")
        if not await self._probe.journal_works():
            raise Refused(503, "the journal cannot be written; see the service's log")

    # Reading

    def threads(self) -> Threads:
        if self.cluster is not None:
            raise Refused(501, 'a cluster keeps no threads; keep the turns, and send "history"')
        return super().threads()

    def get(self, id: str) -> Run[Any]:
        return self._live(id) or self.load(self.find(id))

    def _live(self, id: str) -> Run[Any] | None:
        """On a cluster, a live `Run` lags by its last look, so a loaded one asks afresh."""
        return None if self.cluster else self.dispatcher.live(id)

    def load(self, listing: Listing) -> Run[Any]:
        try:
            run = super().load(listing)
            if self.cluster and session_of(run).log.status() in RETRIABLE:
                # It no longer follows its workflow, so it would not see a retry.
                return self._loaded(listing.id, listing.number, listing.updated)
            return run
        except JournalError:
            # It has not reached the cluster yet, or was cancelled before it did.
            is_new = listing.status in ("pending", "running")
            if self.cluster and (is_new or self.store.events(listing.number, most=1)):
                return run_of(StoredSession(listing.id, self.store))
            raise

    def _load(self, id: str, *_version: float) -> Run[Any]:
        return Run.load(self.cluster, id) if self.cluster else super()._load(id)

    def is_elsewhere(self, listing: Listing) -> bool:
        return self.cluster is None and super().is_elsewhere(listing)

    def status(self, listing: Listing) -> dict[str, Any]:
        data = status_with_listing(self._live(listing.id) or self.load(listing), listing)
        trouble = self.dispatcher.troubles.get(listing.id)
        is_stuck = trouble and not self.dispatcher.live(listing.id) and data["status"] not in ENDED
        if trouble and is_stuck and (self.cluster or listing.updated <= trouble.time):
            data["error"] = data["error"] or trouble.error
        return data

    def result(self, id: str) -> dict[str, Any]:
        data = self.status(listing := self.find(id))
        if data["status"] not in ENDED:
            raise Refused(409, f"the run is {data['status']}; ask again once it has ended")
        return data | result_of(self.load(listing))

    # Submitting

    async def submit(self, asked: Submission, key: str | None) -> tuple[str, bool]:
        """The run's id, and whether it is new."""
        id = hashlib.sha256(key.encode()).hexdigest()[:24] if key else new_id()
        refusal = self._lack_of_room()
        self._arriving += refusal is None
        try:
            is_new = await self.in_thread(self._record, id, asked, refusal)
        finally:
            self._arriving -= refusal is None
        if is_new:
            self._metrics.accepted.inc()
            self.dispatcher.want(id)
        return id, is_new

    def _lack_of_room(self) -> Refused | None:
        most = self.setup.max_active + self.setup.max_queued
        if self.dispatcher.is_draining:
            return Refused(503, "the service is stopping; try again")
        if len(self.dispatcher) + self._arriving >= most:
            return Refused(429, f"{most:,} runs are active or queued; try again later")
        return None

    def _record(self, id: str, asked: Submission, refusal: Refused | None) -> bool:
        setup, store, calls_back = self.setup, self.store, asked.callback is not None
        data = asked.stored()
        if asked.callback is not None:
            setup.callbacks.check(asked.callback)
        if asked.thread is not None:
            self.threads()
            check_name(asked.thread)
        setup.menu.admit(asked)
        make_deps(setup.menu.deps, id, asked.tags)
        launch = {"version": asked.version, "submission": data}
        if refusal is None and store.create(
            id, asked.listed_as, launch, asked.tags, calls_back=calls_back
        ):
            return True
        if (earlier := store.find(id)) is None:
            raise refusal or Refused(503, "the run with this key is being deleted; try again")
        if not earlier.is_submitted or earlier.launch["submission"] != data:
            raise Refused(409, "this Idempotency-Key was used with another body")
        return False

    async def retry(self, id: str) -> None:
        if refusal := self._lack_of_room():
            raise refusal
        await self.in_thread(self._reopen, id)
        self.dispatcher.want(id)

    def _reopen(self, id: str) -> None:
        """Leaves it pending in the journal, so it goes on whatever becomes of this replica."""

        def retriable() -> Listing:
            if (listing := self.find(id)).status not in RETRIABLE:
                problem = f"the run's status is {listing.status}"
                raise Refused(409, f"{problem}; only a failed or cancelled run can be retried")
            if not listing.is_submitted:
                raise Refused(409, "the service did not start this run; retry it where it began")
            return listing

        retriable()
        with self.store.own(id, patience=_PATIENCE) as claim:
            listing = retriable()  # Another request may have been quicker.
            session = session_of(self.setup.prepare(self.store, listing, retry=True))
            if isinstance(session, StoredSession):
                session.claim = claim
            with session.lock:
                if session.open():
                    session.close()
            if self.cluster is not None:
                self.store.mark(listing.number, "pending", None, claim)
            self._outbox.owe_again(listing)

    # Answering

    async def act(self, id: str, action: Callable[[Run[Any]], None]) -> None:
        await self.dispatcher.opened(id)
        await self.in_thread(self._act, id, action)
        self.dispatcher.want(id)

    def _act(self, id: str, action: Callable[[Run[Any]], None]) -> None:
        """With the graph at hand, or through the run's owner, so that a value is fully checked."""
        if live := self._live(id):
            return action(live)
        listing = self.find(id)
        if listing.status in ENDED or not listing.is_submitted:
            return action(self.load(listing))
        if self.cluster is None and listing.status == "running":
            return action(run_of(StoredSession(id, self.store)))
        try:
            action(self.setup.prepare(self.store, listing))
        finally:
            self._have_followed(listing)

    def _have_followed(self, listing: Listing) -> None:
        """A cluster's run has moved. This keeps it due until a replica has caught up with it."""
        if self.cluster is not None:
            note = new_signal("follow", None, None, time.time())
            self.store.request(listing.number, f"#follow\n{note['key']}", {**note})

    async def cancel(self, id: str) -> None:
        await self.dispatcher.opened(id)
        if await self.in_thread(self._cancel, id):
            self.dispatcher.forget(id)
            self._outbox.want(id)
        else:
            self.dispatcher.want(id)

    def _cancel(self, id: str) -> bool:
        """True if this call has ended a run that nothing was working on."""
        listing = self.find(id)
        if listing.status in ENDED:
            return False
        if (run := self._live(id)) is None and self.cluster is None:
            return self._cancel_in_journal(listing)
        if self.cluster is not None:
            if connection_of(self.cluster).has(id):
                run = self.load(listing)
            elif self._cancel_as_owner(listing):
                return True
            else:  # It is being started. This starts it cancelled, if it is first.
                run = self.setup.prepare(self.store, listing)
        assert run is not None
        # Not `Run.cancel`, which would run the undos here and now, and not in the run's turn.
        runner_of(run).act(session_of(run).cancel)
        self._have_followed(listing)
        return False

    def _cancel_in_journal(self, listing: Listing) -> bool:
        """The request is on disk first, so it holds whoever has the run, or takes it next."""
        self.store.ask_to_cancel(listing.number)
        deadline = time.monotonic() + _PATIENCE
        while (ended := self._cancel_as_owner(listing)) is None:
            asked = (request.node for request in self.store.requests(listing.number))
            if None not in asked or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        return bool(ended)

    def _cancel_as_owner(self, listing: Listing) -> bool | None:
        """None if another has the run. False if it had ended, or has undos to run first."""
        session = StoredSession(listing.id, self.store)
        with suppress(Owned), self.store.own(listing.id, patience=0) as session.claim:
            if self.cluster is not None and connection_of(self.cluster).has(listing.id):
                return None
            run, before = run_of(session), session.status()
            session.cancel()
            if before in ENDED or session.status() not in ENDED:
                return False
            self._metrics.count_if_ended(run, listing)
            return True
        return None
