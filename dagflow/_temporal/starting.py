"""Starts a run's workflow from a client: a first one, or one that takes over on another queue."""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio.client import WorkflowExecution
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from dagflow._history.log import Log
from dagflow._temporal import parcels, protocol
from dagflow._temporal.connection import Connection
from dagflow._temporal.follower import MOVING, Follower
from dagflow._temporal.protocol import ClusterError, Start
from dagflow._temporal.trouble import is_absent, is_served


async def start_workflow(
    cluster: Connection, start: Start, graph: bytes, events: bytes, launch: Any
) -> None:
    client, queue = await cluster.client(), cluster.queue
    sent = [await parcels.wrap(client, queue, data) for data in (graph, events)]
    with suppress(WorkflowAlreadyStartedError):  # Another client was quicker.
        await client.start_workflow(
            protocol.WORKFLOW,
            args=[protocol.pack(vars(start)), *sent],
            id=start.settings["id"],
            task_queue=queue,
            task_timeout=timedelta(seconds=min(max(start.heartbeat, 10), 120)),
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
            memo=protocol.memo_of(start, graph, launch),
        )


async def started_with(cluster: Connection, found: WorkflowExecution) -> tuple[Start, bytes]:
    """A workflow's header and its graph."""
    client = await cluster.client()
    header, graph, _ = await parcels.arguments_of(client, found.id, found.run_id)
    return Start(**protocol.unpack(header)), await parcels.read(client, graph)


async def move(cluster: Connection, found: WorkflowExecution, follower: Follower, log: Log) -> None:
    """Park a paused run on the client's queue. `follower` has read it up to its pause."""
    if not await is_served(await cluster.client(), cluster.queue):
        raise ClusterError(
            f"run {found.id!r} would move from the queue {found.task_queue!r} to "
            f"{cluster.queue!r}, which no worker serves; start one, or set DAGFLOW_QUEUE"
        )
    start, graph = await started_with(cluster, found)
    try:
        await (await follower.handle(found.run_id)).terminate(reason=MOVING)
    except RPCError as error:
        if is_absent(error):  # It has been answered or moved meanwhile.
            return
        raise
    if start.version < protocol.VERSION:  # That one is not parked, so it may just have gone on.
        await follower.read_terminated(found.run_id)
    paused = log.status() == "paused"
    start = dataclasses.replace(start, version=protocol.VERSION, parked=paused, reopen=False)
    launch = await found.memo_value("launch", None)
    await start_workflow(cluster, start, graph, follower.transcript.all_pages(), launch)
