"""A client's view of a run on a cluster. The run goes on whether or not a client follows it."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import functools
import hashlib
import logging
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.client import (
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import QueryRejectCondition, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from dagflow._engine.approvals import Decision
from dagflow._engine.budget import Budget
from dagflow._engine.opening import should_reopen
from dagflow._engine.settings import Settings
from dagflow._errors import GraphError, JournalError
from dagflow._graph.node import Node
from dagflow._history.box import ABSENT
from dagflow._history.events import Data, Entry
from dagflow._history.records import ENDED, RunStatus, held_by
from dagflow._local.loops import Loop
from dagflow._runs.session import Session
from dagflow._runs.watchers import Watchers
from dagflow._values.codec import showable
from dagflow._values.tagged import same_values
from dagflow.cluster._temporal import parcels, protocol, wire
from dagflow.cluster._temporal.connection import Connection
from dagflow.cluster._temporal.protocol import ClusterError
from dagflow.cluster._temporal.transcript import Sent, Transcript

logger = logging.getLogger("dagflow")
_GOING_ON = (Status.RUNNING, Status.CONTINUED_AS_NEW)
_PATIENCE = timedelta(seconds=10)
_QUICKEST, _SLOWEST = 0.1, 1.0  # Seconds between looks at a run.


class ClusterSession(Session):
    goes_on_alone = True

    def __init__(
        self, cluster: Connection, id: str, start: tuple[Node[Any], Settings] | None = None
    ) -> None:
        super().__init__(id)
        self.can_drive = start is not None
        self._cluster = cluster
        self._transcript = Transcript()
        self._reading = asyncio.Lock()
        self._closed = False  # The workflow has ended, and the log is whole.
        self._open = self._opened_before = self._interrupted = False
        self._reopened_after = -1  # Until the log passes this length, its ending is out of date.
        if start is not None:
            self._settings = start[1]
            self._graph = _packed(*start)
            self._digest = hashlib.sha256(zlib.decompress(self._graph)).hexdigest()

    # Starting

    def open(self) -> bool:
        first, self._interrupted = not self._opened_before, False
        if first:
            with self._explained():
                self._cluster.call(self._start_or_attach())
        self._opened_before = True
        self._open = not (first and self._closed)
        return self._open

    async def _start_or_attach(self, *, cancelled: bool = False) -> None:
        options = protocol.settings_data(self._settings)
        start = protocol.Start(options, uuid.uuid4().hex, self._cluster.heartbeat)
        if (found := await self._cluster.describe(self.id)) is None:
            return await self._start(dataclasses.replace(start, cancelled=cancelled))
        memo = await found.memo()
        budget = options["budget"] or memo.get("budget")
        spending = Budget(**memo["budget"]) if memo.get("budget") else None
        failed = found.status not in (*_GOING_ON, Status.COMPLETED)
        if failed and should_reopen(self._settings, memo.get("error"), spending):
            await self._catch_up()
            self._closed, self._reopened_after = False, len(self.log.entries)
            earlier = {"salt": memo["salt"], "settings": options | {"budget": budget}}
            return await self._start(dataclasses.replace(start, reopen=True, **earlier))
        if memo["graph"] != self._digest and not await self._has_same_graph():
            raise JournalError(
                f"the graph has changed since run {self.id!r} was started; restore it, "
                "give this run a new id, or follow the old one with Run.load"
            )
        with suppress(RPCError, WorkflowQueryFailedError):  # `drive` reports these.
            await self._catch_up()

    async def _has_same_graph(self) -> bool:
        """Another release may have written the same arguments in another way."""
        client = await self._cluster.client()
        parcel = (await parcels.arguments_of(client, self.id))[1]
        stored = await parcels.unwrap(parcel, functools.partial(parcels.read_chunk, client))
        return same_values(protocol.unpack(stored), protocol.unpack(self._graph))

    async def _start(self, start: protocol.Start) -> None:
        client, queue = await self._cluster.client(), self._cluster.queue
        graph = await parcels.wrap(client, queue, self._graph)
        events = await parcels.wrap(client, queue, self._transcript.all_pages())
        memo = {
            "version": protocol.VERSION,
            "status": "running",
            "title": self._settings.title[:1000],
            "graph": self._digest,
            "salt": start.salt,
            "budget": start.settings["budget"],
            "launch": self.launch,
        }
        with suppress(WorkflowAlreadyStartedError):  # Another client was quicker.
            await client.start_workflow(
                protocol.WORKFLOW,
                args=[protocol.pack(dataclasses.asdict(start)), graph, events],
                id=self.id,
                task_queue=queue,
                task_timeout=timedelta(seconds=min(max(start.heartbeat, 10), 120)),
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                memo=memo,
            )

    async def _handle(self, run_id: str | None = None) -> WorkflowHandle[Any, Any]:
        return (await self._cluster.client()).get_workflow_handle(self.id, run_id=run_id)

    # Following

    async def drive(self, loop: Loop, watchers: Watchers) -> None:
        log, context = self.log, contextvars.copy_context()
        following = self._cluster.submit(self._follow())
        following.add_done_callback(lambda _: log.changed.fire())
        try:
            while True:
                over, seen = following.done() or self._interrupted, log.visible
                watchers.catch_up(context)
                if over:
                    break
                await log.changed.await_(
                    lambda seen=seen: log.visible > seen or following.done() or self._interrupted  # type: ignore[misc]
                )
            if following.done():
                following.result()
        except BaseException:
            self._interrupted = True
            raise
        finally:
            following.cancel()

    async def _follow(self) -> None:
        pause, troubled = _QUICKEST, False
        ending = asyncio.create_task(self._await_end())
        try:
            while True:
                before = self.log.seq
                try:
                    await self._catch_up()
                    troubled = False
                except (RPCError, WorkflowQueryFailedError) as error:
                    if getattr(error, "status", None) == RPCStatusCode.NOT_FOUND:
                        raise ClusterError(self._problem(error)) from None
                    if not troubled:
                        logger.warning("%s. Still waiting.", self._problem(error))
                    troubled = True
                if not troubled and (self._closed or self.status() == "paused"):
                    return
                pause = _QUICKEST if self.log.seq > before else min(pause * 1.5, _SLOWEST)
                await (
                    asyncio.sleep(pause) if ending.done() else asyncio.wait([ending], timeout=pause)
                )
        finally:
            ending.cancel()

    async def _await_end(self) -> None:
        with suppress(RPCError, WorkflowFailureError):
            await (await self._handle()).result()

    async def _catch_up(self) -> None:
        async with self._reading:
            handle = await self._handle()
            while not self._closed:
                try:
                    if not await self._read(handle, QueryRejectCondition.NOT_OPEN):
                        return
                except WorkflowQueryRejectedError:
                    # The workflow that refused may have a successor, whose end is far off.
                    if (newest := await handle.describe()).status not in _GOING_ON:
                        await self._read_ending(await self._handle(newest.run_id))

    async def _read(
        self, handle: WorkflowHandle[Any, Any], unless: QueryRejectCondition | None = None
    ) -> bool:
        page = await handle.query(
            "events", args=self._transcript.place, reject_condition=unless, rpc_timeout=_PATIENCE
        )
        if page:
            self._take(self._transcript.read(page, typed=self.can_drive))
        return bool(page)

    async def _read_ending(self, handle: WorkflowHandle[Any, Any]) -> None:
        try:
            parcel = await handle.result()
        except WorkflowFailureError as error:
            if not (isinstance(error.cause, ApplicationError) and error.cause.details):
                return await self._read_wreck(handle, error.cause)
            parcel = error.cause.details[0]
        if self.status() not in ENDED:
            read = functools.partial(parcels.read_chunk, await self._cluster.client())
            pages, self._transcript = await parcels.unwrap(parcel, read), Transcript()
            self._take(self._transcript.read(pages, typed=self.can_drive))
        self._closed = True

    async def _read_wreck(self, handle: WorkflowHandle[Any, Any], cause: object) -> None:
        """Someone terminated the workflow, or Temporal did. A worker can still replay it."""
        while await self._read(handle):
            pass
        message = f"Temporal ended the run: {cause}"
        data: Data = {"error": {"type": "ClusterError", "message": message, "node": ""}}
        ending = Entry(self.log.seq + 1, time.time(), "run_failed", data=data)
        self._transcript.write([ending])
        self.log.extend([ending])
        self._closed = True

    def _take(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.kind == "unserved" and entry.seq > self.log.seq and self._open:
                logger.warning(
                    "run %s: no free worker serves the queue %r; start one with: dagflow worker",
                    *(self.id, entry.data["queue"]),
                )
        self.log.extend(entries)

    def close(self) -> None:
        self._open = False

    def interrupt(self) -> None:
        self._interrupted = True
        self.log.changed.fire()

    @property
    def can_go_on(self) -> bool:
        return self._open and not self._interrupted and self.status() == "running"

    def refresh(self) -> None:
        with self._explained(absent_is_fine=True):
            self._cluster.call(self._catch_up())

    def status(self) -> RunStatus:
        return "pending" if len(self.log.entries) == self._reopened_after else super().status()

    def value(self) -> Any:
        with self.log.folded() as fold:
            held = held_by(fold.nodes[fold.sink or ""])
        if isinstance(held, Sent) and not held.exact and self.can_drive:
            raise wire.Unsendable("the run's value")
        return super().value()

    # Answers

    def decide(self, node: str, decision: Decision) -> None:
        edit = []
        if decision.value is not ABSENT:
            try:
                edit.append(wire.encode(decision.value))
            except GraphError:  # The workflow checks it against the type that it expects.
                edit.append(wire.encode(showable(decision.value)))
        packed = protocol.pack([node, decision.approved, decision.reason, *edit])
        if len(packed) > 2 * protocol.CHUNK:
            raise GraphError("on a cluster, an edited value must be under 1 MB")

        async def send() -> Any:
            handle = await self._handle()
            while True:
                with suppress(WorkflowUpdateFailedError):  # It is between two histories.
                    return await handle.execute_update("decide", packed, rpc_timeout=3 * _PATIENCE)
                await asyncio.sleep(_SLOWEST)

        with self._explained():
            refusal = self._cluster.call(send())
        if refusal:
            raise GraphError(refusal)
        self.refresh()

    def cancel(self) -> None:
        async def send() -> None:
            if self.can_drive and await self._cluster.describe(self.id) is None:
                await self._start_or_attach(cancelled=True)
            await (await self._handle()).cancel()
            with suppress(TimeoutError):  # With no worker, it takes effect when one starts.
                await asyncio.wait_for(self._await_end(), _PATIENCE.total_seconds())
                await self._catch_up()

        with self._explained(absent_is_fine=True):
            self._cluster.call(send())

    @contextmanager
    def _explained(self, *, absent_is_fine: bool = False) -> Iterator[None]:
        try:
            yield
        except (RPCError, WorkflowQueryFailedError, WorkflowUpdateRPCTimeoutOrCancelledError) as e:
            if not (absent_is_fine and getattr(e, "status", None) == RPCStatusCode.NOT_FOUND):
                raise ClusterError(self._problem(e)) from None

    def _problem(self, error: Exception) -> str:
        silent = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
        no_worker = getattr(error, "status", silent[0]) in (
            *silent,
            RPCStatusCode.FAILED_PRECONDITION,
        )
        if isinstance(error, WorkflowQueryFailedError):
            return f"a worker cannot rebuild run {self.id!r} ({error}); has its code changed?"
        if getattr(error, "status", None) == RPCStatusCode.NOT_FOUND:
            return f"run {self.id!r} has ended, or is gone from the cluster ({error})"
        if no_worker:
            return (
                f"no worker answers for run {self.id!r} on the queue {self._cluster.queue!r} "
                f"({error}); start one with: dagflow worker"
            )
        return f"Temporal at {self._cluster.address} does not answer for run {self.id!r} ({error})"


def _packed(graph: Node[Any], settings: Settings) -> bytes:
    if settings.journal is not None:
        raise GraphError("a cluster keeps its own record of a run; leave out journal= and reuse=")
    rows = wire.encode_graph(graph)
    if len(rows) > (most := min(settings.max_nodes, protocol.MOST_NODES)):
        raise GraphError(
            f"the graph has {len(rows):,} nodes, and this run takes {most:,}; split it"
        )
    packed = protocol.pack(rows)
    if len(packed) > protocol.LARGEST_VALUE:
        raise GraphError(
            f"the graph's arguments are {protocol.megabytes(len(packed))}, and a cluster takes "
            f"{protocol.megabytes(protocol.LARGEST_VALUE)}; store them, and pass where"
        )
    return packed
