"""A worker process: it runs workflows, and the tasks on the queues that it serves."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from dagflow._concurrency.loops import Threads
from dagflow._concurrency.watchdog import watchdog
from dagflow._engine.settings import MakeDeps
from dagflow._errors import GraphError
from dagflow._temporal import parcels, protocol
from dagflow._temporal.attempt import ClusterAttempt
from dagflow._temporal.names import Catalog
from dagflow._temporal.trouble import is_served
from dagflow._temporal.workflow import RunWorkflow


class Activities:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._threads = catalog, Threads()

    @activity.defn(name="dagflow.attempt")
    async def attempt(self, order: bytes) -> bytes:
        try:
            async with _heartbeats():
                return await ClusterAttempt(self._catalog, self._threads).perform(order)
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                raise
            # The run has ended, or this worker is leaving. Neither is worth a traceback.
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError("the attempt was abandoned", category=benign) from None

    @activity.defn(name="dagflow.wrap")
    async def wrap(self, name: str) -> bytes:
        info, client = activity.info(), activity.client()
        run = client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        async with _heartbeats():
            return await parcels.wrap(client, info.task_queue, await protocol.fetch(run, name))

    @activity.defn(name="dagflow.read_chunk")
    async def read_chunk(self, id: str) -> bytes:
        async with _heartbeats():
            return await parcels.read_chunk(activity.client(), id)

    @activity.defn(name="dagflow.is_served")
    async def is_served(self, queue: str) -> bool:
        return await is_served(activity.client(), queue)


@asynccontextmanager
async def _heartbeats() -> AsyncIterator[None]:
    """Temporal moves an activity that has none, and answers one with any cancellation."""
    # No more often than it takes, since Temporal Cloud bills each one.
    pause = (activity.info().heartbeat_timeout or timedelta(minutes=1)).total_seconds() / 4

    async def beat() -> None:
        while True:
            await asyncio.sleep(pause)
            activity.heartbeat()

    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()


async def work(
    client: Client,
    queue: str,
    *,
    only: Collection[str],
    skip: Collection[str],
    limit: int,
    deps: MakeDeps | None = None,
    ready: Callable[[list[str]], None],
    until: asyncio.Event,
) -> None:
    """Serve the tasks that are defined by now. `limit` is for each queue."""
    RunWorkflow.catalog = catalog = Catalog(deps)
    if unknown := {*only, *skip}.difference(catalog.kinds):
        known = ", ".join(catalog.kinds) or "none"
        raise GraphError(f"there is no worker {min(unknown)!r} here; the workers are: {known}")
    activities = Activities(catalog)
    queues = [f"{queue}.{kind}" for kind in only or catalog.kinds if kind not in skip]
    shared: dict[str, Any] = {
        "activities": [
            activities.attempt,
            activities.wrap,
            activities.read_chunk,
            activities.is_served,
        ],
        "max_concurrent_activities": limit,
        "max_heartbeat_throttle_interval": timedelta(seconds=2),
        "disable_eager_activity_execution": True,  # It would keep work on the workflow's process.
    }
    workers = [Worker(client, task_queue=name, **shared) for name in queues]
    if not only:
        queues.insert(0, queue)
        workers.append(
            Worker(
                client,
                task_queue=queue,
                workflows=[RunWorkflow, parcels.ChunkWorkflow],
                workflow_runner=UnsandboxedWorkflowRunner(),
                # The only way to lift the 2 s limit on a step, which a large graph can pass.
                debug_mode=True,
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
                **shared,
            )
        )
    async with AsyncExitStack() as running:
        for worker in workers:
            await running.enter_async_context(worker)
        ready(queues)
        with watchdog.watching():
            await until.wait()
