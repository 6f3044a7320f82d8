"""The service's runs. One is accepted once it is in the journal, so a restart finds them all."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any

import anyio
from anyio import from_thread, to_thread

from dagflow._agents.threads import Threads
from dagflow._app.report import result_of, status_of
from dagflow._engine.settings import make_deps, new_id
from dagflow._errors import DagflowError
from dagflow._history.records import ENDED
from dagflow._journal.store import Listing, Owned, Store
from dagflow._journal.writer import Writer
from dagflow._runs.run import Run, RunOptions, folded, run_of, session_of
from dagflow._runs.stored_session import StoredSession
from dagflow.cluster._service.callbacks import Callbacks
from dagflow.cluster._service.submission import Menu, Submission

logger = logging.getLogger("dagflow")
_LOOK_SECONDS = 0.25  # Between looks for runs that are due.


class Refused(DagflowError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Runs:
    """Plain methods block, and are for worker threads."""

    def __init__(
        self,
        menu: Menu,
        callbacks: Callbacks,
        journal: str | os.PathLike[str],
        options: RunOptions,
        *,
        max_active: int,
        max_queued: int,
    ) -> None:
        self._menu, self._callbacks = menu, callbacks
        self._store = Store.at(journal)
        self._cluster = options.get("cluster")
        self._options: RunOptions = options if self._cluster else options | {"journal": journal}
        self._max_active, self._most = max_active, max_active + max_queued
        self._wanted: dict[str, bool] = {}  # Queued or active, and whether to go round again.
        self._left_alone: set[str] = set()  # Due, but not ours, or unable to go on.
        self._live: dict[str, Run[Any]] = {}
        self._submitting = threading.Lock()
        self._loaded = functools.lru_cache(maxsize=64)(self._load)

    def holding_journal(self) -> AbstractContextManager[object]:
        return Writer.shared(self._store)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Leaving interrupts the runs, and the next start resumes them."""
        self._turns = anyio.Semaphore(self._max_active)
        async with anyio.create_task_group() as self._group:
            for listing in reversed(await to_thread.run_sync(self._store.runs)):
                # A cluster's run may have been answered with no word to this journal.
                unfinished = ("pending", "paused") if self._cluster else ("pending",)
                if _is_ours(listing) and (
                    listing.status in unfinished or _may_owe_callback(listing)
                ):
                    self._queue(listing.id)
            self._group.start_soon(self._wake_due_runs)
            yield
            self._group.cancel_scope.cancel()

    # Requests

    def submit(self, asked: Submission, key: str | None) -> tuple[str, bool]:
        """The run's id, and whether it is new."""
        id = hashlib.sha256(key.encode()).hexdigest()[:24] if key else new_id()
        data = asked.model_dump(mode="json", exclude_defaults=True)
        if asked.callback is not None:
            self._callbacks.check(asked.callback)
        if asked.thread is not None:
            self.threads()
        self._menu.build(asked)
        make_deps(self._menu.deps, id, asked.tags)
        with self._submitting:
            if (earlier := self._store.find(id)) is not None:
                if not _is_ours(earlier) or earlier.launch["submission"] != data:
                    raise Refused(409, "this Idempotency-Key was used with another body")
                return id, False
            if len(self._wanted) >= self._most:
                raise Refused(429, f"{self._most:,} runs are active or queued; try again later")
            launch = {"version": asked.version, "submission": data}
            self._store.create(id, asked.title, launch, asked.tags)
            from_thread.run_sync(self._queue, id)
        return id, True

    def threads(self) -> Threads:
        if self._cluster is not None:
            raise Refused(501, 'a cluster keeps no threads; keep the turns, and send "history"')
        return Threads(self._store.journal)

    def listing(self, most: int) -> list[Listing]:
        return self._store.runs(most)

    def status(self, listing: Listing) -> str:
        live = self._live.get(listing.id)
        return listing.status if live is None else live.status

    def get(self, id: str) -> Run[Any]:
        """On a cluster, a live `Run` lags by its last look, so a loaded one asks afresh."""
        live = self._live.get(id)
        if live is not None and self._cluster is None:
            return live
        listing = self._find(id)
        if self._cluster is not None and live is None and listing.status == "pending":
            return run_of(StoredSession(id, self._store))  # Perhaps it is not there yet.
        return self._loaded(id, listing.number)

    def act(self, id: str, action: Callable[[Run[Any]], None]) -> None:
        """Answer, send or cancel, with the graph at hand so that a value is fully checked."""
        listing = self._find(id)
        ours = _is_ours(listing) and listing.status not in ENDED
        live = None if self._cluster else self._live.get(id)  # It may lag, as `get` says.
        action(live or (self._prepare(listing) if ours else self.get(id)))
        if ours:
            from_thread.run_sync(self._queue, id)

    def _find(self, id: str) -> Listing:
        if not id.isprintable() or (listing := self._store.find(id)) is None:
            raise Refused(404, f"there is no run {id!r}")
        return listing

    def _load(self, id: str, _number: int) -> Run[Any]:
        return Run.load(self._cluster or self._store.journal, id)

    def _prepare(self, listing: Listing) -> Run[Any]:
        asked = Submission.model_validate(listing.launch["submission"])
        own: RunOptions = {"id": listing.id, "title": listing.title, "tags": asked.tags}
        own["deps"] = make_deps(self._menu.deps, listing.id, asked.tags)
        return Run(self._menu.build(asked), **(self._options | own))

    # Working

    def _queue(self, id: str) -> None:
        if id not in self._wanted:
            self._group.start_soon(self._work_on, id)
        self._wanted[id] = True

    async def _wake_due_runs(self) -> None:
        """A paused run is only in the journal, which says when a deadline or an answer has come."""
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            try:
                for id in await to_thread.run_sync(self._due):
                    if id not in self._wanted:
                        self._queue(id)
            except DagflowError as error:
                logger.error("%s", error)

    def _due(self) -> list[str]:
        ids = []
        for id in self._store.due(time.time()):
            if id in self._wanted or id in self._left_alone:
                continue
            if (listing := self._store.find(id)) is None or listing.status == "running":
                continue
            if _is_ours(listing):
                ids.append(id)
            else:
                self._left_alone.add(id)
        return ids

    async def _work_on(self, id: str) -> None:
        try:
            try:
                while self._wanted[id]:
                    async with self._turns:
                        self._wanted[id] = False
                        listing = await to_thread.run_sync(self._find, id)
                        run = await self._drive(listing)
            finally:
                del self._wanted[id]
            self._left_alone.discard(id)
            if "callback" in listing.launch["submission"]:
                await self._call_back(run)
        except Owned:  # Another process has it. If it stops while the run is due, that shows.
            logger.info("run %s is being run by another process", id)
        except DagflowError as error:
            self._left_alone.add(id)
            logger.error("run %s cannot go on until the service restarts: %s", id, error)
        except Exception:  # One run must not stop the service.
            self._left_alone.add(id)
            logger.exception("run %s cannot go on until the service restarts", id)

    async def _drive(self, listing: Listing) -> Run[Any]:
        if listing.status in ENDED:
            return await to_thread.run_sync(self.get, listing.id)
        run = await to_thread.run_sync(self._prepare, listing)
        try:
            async with run:
                self._live[listing.id] = run
            if self._cluster is not None:
                await to_thread.run_sync(self._mark, listing, run)
        finally:
            self._live.pop(listing.id, None)
        # A cluster's run may have ended under an earlier graph, and only a loaded one says how.
        if self._cluster is not None:
            return await to_thread.run_sync(self._load, listing.id, listing.number)
        return run

    def _mark(self, listing: Listing, run: Run[Any]) -> None:
        """A cluster wakes its own runs. The service only follows them again from then on."""
        status, wakes_at = run.status, run.wakes_at
        self._store.mark(listing.number, status, wakes_at.timestamp() if wakes_at else None)

    async def _call_back(self, run: Run[Any]) -> None:
        listing = await to_thread.run_sync(self._find, run.id)
        if not _may_owe_callback(listing):
            return
        data, asked = await to_thread.run_sync(
            lambda: (status_of(run) | result_of(run), _last_question(run))
        )
        url, notes = listing.launch["submission"]["callback"], dict[str, Any]()
        if data["status"] != listing.status:  # It has moved on, and its next stop is told.
            return
        if listing.status in ENDED:
            told, notes["called_back"] = await self._callbacks.send(url, run.id, data), True
        else:
            notes["announced"] = {"seq": asked, "updated": listing.updated}
            is_new = asked > listing.launch.get("announced", {}).get("seq", 0)
            told = not is_new or await self._callbacks.send(url, f"{run.id}-{asked}", data)
        if told:
            launch = (await to_thread.run_sync(self._find, run.id)).launch
            await to_thread.run_sync(self._store.relaunch, listing.number, launch | notes)


def _is_ours(listing: Listing) -> bool:
    return isinstance(listing.launch, dict) and "submission" in listing.launch


def _may_owe_callback(listing: Listing) -> bool:
    launch, asked = listing.launch, listing.launch["submission"]
    if listing.status == "paused" and asked.get("callback_on_pause"):
        return bool(launch.get("announced", {}).get("updated") != listing.updated)
    return listing.status in ENDED and "callback" in asked and "called_back" not in launch


def _last_question(run: Run[Any]) -> int:
    """The seq at which the newest approval or signal that still waits began to, or 0."""
    with folded(run) as fold:
        asking = {id for id, record in fold.waiting.items() if record.kind != "delay"}
    entries = session_of(run).log.entries
    return max((e.seq for e in entries if e.kind == "waiting" and e.node in asking), default=0)
