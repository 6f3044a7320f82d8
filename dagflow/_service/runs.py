"""The service's runs. One is accepted once it is in the journal, so any replica answers for it."""

from __future__ import annotations

import functools
import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, Self, TypeVar, cast

import anyio
from anyio import to_thread

from dagflow._agents.threads import Threads, check_name
from dagflow._engine.by_hand import by_id
from dagflow._engine.settings import make_deps, new_id
from dagflow._errors import GraphError
from dagflow._history.events import Entry
from dagflow._history.lifecycle import AT_REST
from dagflow._history.records import ENDED
from dagflow._journal import callbacks
from dagflow._journal.store import Claim, Filter, Launch, Listing, Owned, Store, Stored
from dagflow._journal.threads import ThreadTable, thread_of
from dagflow._journal.writer import Writer
from dagflow._launch.report import result_data, result_of, status_of
from dagflow._launch.submission import Submission
from dagflow._runs.local_session import LocalSession
from dagflow._runs.run import Run, RunOptions, run_of
from dagflow._runs.session import StoredSession
from dagflow._service.callbacks import Outbox
from dagflow._service.dispatcher import Dispatcher, Turn
from dagflow._service.errors import Refused
from dagflow._service.operations import Metrics, Probe, keep_deleting
from dagflow._service.setup import Setup
from dagflow._values import codec

# A client that waits for a run asks for its status and result as soon as it has succeeded. These
# are kept for that moment, so that the run need not be read back from the journal.

_MOST_LOADED = 64
_SECONDS = 1.0  # A run that another process deletes is still found for this long.
_MOST_EVENTS = 1000  # A longer run would hold up the loop.


class Endings:
    """For the event loop's thread."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, tuple[float, dict[str, Any], bytes | None]] = OrderedDict()

    def add(self, run: Run[Any], listing: Listing) -> None:
        log, now = run._session.log, time.monotonic()
        while self._runs and next(iter(self._runs.values()))[0] < now:
            self._runs.popitem(last=False)
        if log.status() == "succeeded" and len(log.entries) <= _MOST_EVENTS:
            with log.folded() as fold:
                held = fold.nodes[fold.sink or ""]._value
            blob = held.whole_at_hand() if isinstance(held, Stored) else None
            status = status_of(run, listing, refresh=False)
            self._runs[run.id] = now + _SECONDS, status, blob

    def status(self, id: str) -> dict[str, Any] | None:
        known = self._runs.get(id)
        return known[1] if known and time.monotonic() <= known[0] else None

    def result(self, id: str) -> dict[str, Any] | None:
        if (status := self.status(id)) is None or (blob := self._runs[id][2]) is None:
            return None
        return status | result_data(codec.decode(blob, None, id))


T = TypeVar("T")


class StoredRuns:
    """Plain methods block, and are for worker threads."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._loaded = functools.lru_cache(maxsize=_MOST_LOADED)(self._load)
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
        return self._loaded(listing.id, listing.number, listing.status in ENDED and listing.updated)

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


_PATIENCE = 5.0  # Seconds to wait for a run's owner to cancel it.
RETRIABLE = ("failed", "cancelled")


class Runs(StoredRuns):
    """Those that run in this process. `ClusterRuns` has the same interface."""

    runs_here = True

    def __init__(self, setup: Setup, metrics: Metrics) -> None:
        super().__init__(Store.at(setup.journal))
        self.setup, self._metrics = setup, metrics
        self.has_drained = False
        self.endings = Endings()
        self._arriving = 0  # Submissions that have a place, and are being recorded.
        self._probe = Probe(self.store)
        # The runs that paused last, by number, so that an answer need not build them again.
        self._warm: OrderedDict[int, Run[Any]] = OrderedDict()
        self._warm_lock = threading.Lock()

    # Starting and stopping

    @asynccontextmanager
    async def working(self) -> AsyncIterator[Self]:
        """Leaving interrupts the runs, and whichever replica looks next resumes them."""
        setup, store, metrics = self.setup, self.store, self._metrics
        with ExitStack() as resources:
            await to_thread.run_sync(self._open, resources)
            async with anyio.create_task_group() as group:
                self._outbox = Outbox(setup.callbacks, store, metrics, group, self.load)
                self.dispatcher = Dispatcher(self, metrics, group)
                group.start_soon(self.dispatcher.keep_looking)
                group.start_soon(self._outbox.keep_looking)
                if setup.keep_days is not None:
                    group.start_soon(keep_deleting, store, setup.keep_days * 86_400)
                yield self
                group.cancel_scope.cancel()

    def _open(self, resources: ExitStack) -> None:
        resources.enter_context(Writer.shared(self.store))
        callbacks.try_failed_again(self.store.db)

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

    # Turns

    def prepare(self, listing: Listing, *, retry: bool = False) -> Run[Any]:
        """The run with its graph, and new deps."""
        setup, asked = self.setup, Submission.model_validate(listing.launch.asked)
        deps = make_deps(setup.menu.deps, listing.id, asked.all_tags)
        with self._warm_lock:
            run = self._warm.pop(listing.number, None)
        if run is not None and not retry:
            cast(LocalSession, run._session).renew_deps(deps)
            return run
        own: RunOptions = {"id": listing.id, "title": listing.title, "tags": asked.all_tags}
        own |= {"retry_failed": retry, "deps": deps}
        own |= {} if setup.cluster else {"user": asked.user, "reuse": asked.reuse}
        own |= {"values": asked.values} if asked.values else {}
        own |= {"cluster": setup.cluster} if setup.cluster else {"journal": self.store.journal}
        return Run(
            setup.menu.build(asked, is_checked=listing.launch.is_checked), **(setup.options | own)
        )

    def _keep_warm(self, run: Run[Any], listing: Listing) -> None:
        if self.runs_here and run._session.log.status() == "paused":
            with self._warm_lock:
                self._warm[listing.number] = run
                if len(self._warm) > _MOST_LOADED:
                    self._warm.popitem(last=False)

    async def begin_turn(self, turn: Turn) -> None: ...

    async def end_turn(self, turn: Turn) -> None:
        run, listing = turn.run, turn.listing
        self._metrics.count_if_ended(run, listing)
        self._keep_warm(run, listing)
        if self.runs_here:
            self.endings.add(run, listing)
        if (thread := listing.launch.asked.get("thread")) is not None:
            thread = thread_of(listing.launch.asked.get("user"), thread)
            if following := await self.in_thread(ThreadTable(self.store).next_in, thread):
                self.dispatcher.want(following, listing.tags.get("user"))
        if "callback" in listing.launch.asked:
            self._outbox.want(listing.id)

    # Reading

    def get(self, id: str) -> Run[Any]:
        return self.live(id) or self.load(self.find(id))

    def live(self, id: str) -> Run[Any] | None:
        """The run, while this replica is driving it. Only this has its tokens."""
        return self.dispatcher.live(id)

    def load(self, listing: Listing) -> Run[Any]:
        warm = listing.status == "paused" and self._warm.get(listing.number)
        return warm or super().load(listing)

    def is_at_rest(self, listing: Listing) -> bool:
        if listing.status != "paused":  # No event need be read for that.
            return listing.status in ENDED
        return (self.live(listing.id) or self.load(listing))._runner.look() in AT_REST

    def events(self, listing: Listing, after: int, most: int, tokens: bool) -> list[Entry]:
        return self.store.events(listing.number, after, most, tokens=tokens)

    def status(self, listing: Listing) -> dict[str, Any]:
        data = status_of(self.live(listing.id) or self.load(listing), listing)
        trouble = self.dispatcher.troubles.get(listing.id)
        is_stuck = trouble and not self.dispatcher.live(listing.id) and data["status"] not in ENDED
        if trouble and is_stuck and (not self.runs_here or listing.updated <= trouble.time):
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
        key = key and thread_of(asked.user, key)  # Or one user could learn of another's.
        id = hashlib.sha256(key.encode()).hexdigest()[:24] if key else new_id()
        refusal = self._lack_of_room()
        self._arriving += refusal is None
        try:
            is_new = await self.in_thread(self._record, id, asked, refusal)
        finally:
            self._arriving -= refusal is None
        if is_new:
            self._metrics.accepted.inc()
            self.dispatcher.want(id, asked.all_tags.get("user"))
        return id, is_new

    def _lack_of_room(self) -> Refused | None:
        most = self.setup.max_active + self.setup.max_queued
        if self.dispatcher.is_draining:
            return Refused(503, "the service is stopping; try again")
        if len(self.dispatcher) + self._arriving >= most:
            return Refused(429, f"{most:,} runs are active or queued; try again later")
        return None

    def _more_than_a_share(self, asked: Submission) -> Refused | None:
        """No one user or thread takes over half of the room."""
        most = max((self.setup.max_active + self.setup.max_queued) // 2, 1)
        if (thread := asked.stored_thread) and ThreadTable(self.store).waiting_in(thread) >= most:
            return Refused(429, f"{most:,} turns wait in this thread; try again later")
        waiting = Filter(["pending", "running"], {"user": asked.user or ""})
        if asked.user is not None and len(self.store.runs(most, waiting)) >= most:
            return Refused(429, f"you have {most:,} runs active or queued; try again later")
        return None

    def _check_fork(self, asked: Submission) -> None:
        if asked.reuse is None or not self.runs_here:
            raise GraphError('"values" goes with "reuse", and neither works on a cluster')
        if (earlier := self.get(asked.reuse)).tags != asked.all_tags:
            raise GraphError(f"run {asked.reuse!r} has other tags or another user; send the same")
        if unknown := asked.values.keys() - earlier.nodes.keys():
            raise GraphError(f"run {asked.reuse!r} has no node {min(unknown)!r}")
        by_id(self.setup.menu.build(asked), asked.values)

    def _record(self, id: str, asked: Submission, refusal: Refused | None) -> bool:
        setup, store, calls_back = self.setup, self.store, asked.callback is not None
        data = asked.stored()
        if asked.callback is not None:
            setup.callbacks.check(asked.callback)
        if asked.thread is not None:
            self.threads()
            check_name(asked.thread)
        setup.menu.admit(asked)
        if asked.reuse is not None or asked.values:
            self._check_fork(asked)
        make_deps(setup.menu.deps, id, asked.all_tags)
        refusal = refusal or self._more_than_a_share(asked)
        launch = Launch("submission", data, setup.menu.owner_of(asked))
        if refusal is None and store.create(
            id,
            asked.listed_as,
            launch,
            asked.all_tags,
            calls_back=calls_back,
            thread=asked.stored_thread,
        ):
            return True
        if (earlier := store.find(id)) is None:
            raise refusal or Refused(503, "the run with this key is being deleted; try again")
        if earlier.launch.asked != data or not setup.menu.owns(earlier.launch):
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
            if not self.has_failures(listing := self.find(id)):
                problem = f"the run's status is {listing.status}"
                raise Refused(
                    409,
                    f"{problem}; only a failed or cancelled run, or failed items, can be retried",
                )
            if not self.setup.menu.owns(listing.launch):
                raise Refused(409, "the service did not start this run; retry it where it began")
            return listing

        retriable()
        with self.store.own(id, patience=_PATIENCE) as claim:
            listing = retriable()  # Another request may have been quicker.
            session = self.prepare(listing, retry=True)._session
            session.claim = claim
            with session.lock:
                if session.open():
                    session.close()
            self._reopened(listing, claim)

    def has_failures(self, run: Listing) -> bool:
        if run.status != "succeeded":
            return run.status in RETRIABLE
        with self.get(run.id)._folded() as fold:
            batches = (record for record in fold.nodes.values() if record.kind == "each")
            return any(record.metadata.get("items", {}).get("failed") for record in batches)

    def _reopened(self, listing: Listing, claim: Claim) -> None:
        self._outbox.owe_again(listing)

    # Answering

    async def act(self, id: str, action: Callable[[Run[Any]], None]) -> None:
        await self.dispatcher.opened(id)
        await self.in_thread(self._act, id, action)
        self.dispatcher.want(id)

    def _act(self, id: str, action: Callable[[Run[Any]], None]) -> None:
        """With the graph at hand, or through the run's owner, so that a value is fully checked."""
        if live := self.live(id):
            return action(live)
        listing = self.find(id)
        if listing.status in ENDED or not self.setup.menu.owns(listing.launch):
            return action(self.load(listing))
        self._act_on(listing, action)

    def _act_on(self, listing: Listing, action: Callable[[Run[Any]], None]) -> None:
        if listing.status == "running":
            return action(run_of(StoredSession(listing.id, self.store)))
        run = self.prepare(listing)
        try:
            action(run)
        finally:
            self._keep_warm(run, listing)

    async def cancel(self, id: str) -> None:
        await self.dispatcher.opened(id)
        listing = await self.in_thread(self.find, id)
        if listing.status not in ENDED and await self.in_thread(self._cancel, listing):
            self.dispatcher.forget(id)
            self._outbox.want(id)
        else:
            self.dispatcher.want(id)

    def _cancel(self, listing: Listing) -> bool:
        """True if this call has ended a run that nothing was working on."""
        if (run := self.live(listing.id)) is not None:
            # Not `Run.cancel`, which would run the undos here and now, and not in the run's turn.
            run._runner.act(run._session.cancel)
            return False
        # The request is on disk first, so it holds whoever has the run, or takes it next.
        self.store.ask_to_cancel(listing.number)
        deadline = time.monotonic() + _PATIENCE
        while (ended := self._cancel_as_owner(listing)) is None:
            asked = (request.node for request in self.store.requests(listing.number))
            if None not in asked or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        return bool(ended)

    def _cancel_as_owner(
        self, listing: Listing, unless: Callable[[], bool] = lambda: False
    ) -> bool | None:
        """None if another has the run. False if it had ended, or has undos to run first."""
        session = StoredSession(listing.id, self.store)
        with suppress(Owned), self.store.own(listing.id, patience=0) as session.claim:
            if unless():
                return None
            run, before = run_of(session), session.status()
            session.cancel()
            if before in ENDED or session.status() not in ENDED:
                return False
            self._metrics.count_if_ended(run, listing)
            return True
        return None
