"""Copies a run's events from a cluster into a client's log.

A run in flight is read by queries, which a worker answers. A parked one is read from its workflow's
arguments, and an ended one from its result, so neither needs a worker.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.client import WorkflowFailureError, WorkflowHandle, WorkflowQueryRejectedError
from temporalio.common import QueryRejectCondition
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from dagflow._history.events import Entry, RunEnded
from dagflow._history.log import Log
from dagflow._history.records import ENDED
from dagflow._temporal import parcels
from dagflow._temporal.connection import Connection
from dagflow._temporal.protocol import VERSION
from dagflow._temporal.transcript import Transcript

GOING_ON = (Status.RUNNING, Status.CONTINUED_AS_NEW)
PATIENCE = timedelta(seconds=10)
MOMENT = 0.1  # Seconds.
MOVING = "dagflow is moving the run to another queue"


class Follower:
    """With `typed`, values get the user's types back. `notice` is given each new entry."""

    def __init__(
        self,
        cluster: Connection,
        id: str,
        log: Log,
        *,
        typed: bool,
        notice: Callable[[Entry], None] = lambda _: None,
    ) -> None:
        self.transcript = Transcript()
        self.closed = False  # The workflow has ended, and the log is whole.
        self.parked: str | None = None  # Temporal's id for the workflow, if that was parked.
        self.reopened_after = -1  # Until the log passes this length, its ending is out of date.
        self._cluster, self._id, self._log = cluster, id, log
        self._typed, self._notice = typed, notice
        self._reading = asyncio.Lock()

    async def handle(self, run_id: str | None = None) -> WorkflowHandle[Any, Any]:
        return (await self._cluster.client()).get_workflow_handle(self._id, run_id=run_id)

    async def catch_up(self) -> None:
        async with self._reading:
            if self.closed or (self._log.status() != "running" and await self._read_parked()):
                return
            try:
                await self._read_all()
            except RPCError:
                if not await self._read_parked():  # It may have paused before its workers left.
                    raise

    async def read_terminated(self, run_id: str) -> None:
        """A worker can still replay such a workflow."""
        async with self._reading:
            while await self._read(await self.handle(run_id)):
                pass

    async def _read_parked(self) -> bool:
        """False if the run is not parked, or must be read by a worker after all."""
        found = await (await self.handle()).describe()
        memo = await found.memo()
        state = (found.status, memo.get("status"), memo.get("version"))
        if state != (Status.RUNNING, "paused", VERSION):
            self.parked = None
            return False
        if self.parked != found.run_id:
            client = await self._cluster.client()
            try:
                await self._read_whole(
                    (await parcels.arguments_of(client, self._id, found.run_id))[2]
                )
            except RPCError:  # The namespace no longer retains its chunks.
                await self._read_all()
            self.parked = found.run_id
        return True

    async def _read_all(self) -> None:
        handle = await self.handle()
        while not self.closed:
            try:
                if not await self._read(handle, QueryRejectCondition.NOT_OPEN):
                    return
            except WorkflowQueryRejectedError:
                # The workflow that refused may have a successor, whose end is far off.
                if (newest := await handle.describe()).status not in GOING_ON:
                    await self._read_ending(await self.handle(newest.run_id))

    async def _read(
        self, handle: WorkflowHandle[Any, Any], unless: QueryRejectCondition | None = None
    ) -> bool:
        page = await handle.query(
            "events", args=self.transcript.place, reject_condition=unless, rpc_timeout=PATIENCE
        )
        if page is None and unless is not None:
            await asyncio.sleep(MOMENT)
            return True
        if page:
            self._take(page)
        return bool(page)

    async def _read_whole(self, parcel: bytes) -> None:
        pages = await parcels.read(await self._cluster.client(), parcel)
        self.transcript = Transcript()
        self._take(pages)

    async def _read_ending(self, handle: WorkflowHandle[Any, Any]) -> None:
        try:
            parcel = await handle.result()
        except WorkflowFailureError as error:
            if not (isinstance(error.cause, ApplicationError) and error.cause.details):
                return await self._read_wreck(handle, error.cause)
            parcel = error.cause.details[0]
        if self._log.status() not in ENDED or len(self._log.entries) == self.reopened_after:
            await self._read_whole(parcel)
        self.closed, self.parked = True, None

    async def _read_wreck(self, handle: WorkflowHandle[Any, Any], cause: object) -> None:
        """Someone terminated the workflow, or Temporal did. A worker can still replay it."""
        closed = (await handle.describe()).close_time
        if str(cause) == MOVING and closed and datetime.now(UTC) - closed < 3 * PATIENCE:
            return await asyncio.sleep(MOMENT)  # Its successor is about to start.
        while await self._read(handle):
            pass
        message = f"Temporal ended the run: {cause}"
        data: RunEnded = {
            "error": {"type": "ClusterError", "message": message, "node": "", "code": ""}
        }
        ending = Entry(self._log.seq + 1, time.time(), "run_failed", data=data)
        self.transcript.write([ending])
        self._log.extend([ending])
        self.closed, self.parked = True, None

    def _take(self, page: bytes) -> None:
        entries = self.transcript.read(page, typed=self._typed)
        for entry in entries:
            if entry.seq > self._log.seq:
                self._notice(entry)
        self._log.extend(entries)
