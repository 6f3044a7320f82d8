"""What would become of a cluster's run if its workers had the code that this process has loaded."""

from __future__ import annotations

import dataclasses
import functools
import time
from typing import Any

from temporalio.client import WorkflowExecution, WorkflowQueryFailedError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from dagflow._graph.node import Node
from dagflow._history.log import Log
from dagflow._resume.opening import Preview, preview
from dagflow._temporal import protocol, starting, trouble, wire, workflow
from dagflow._temporal.connection import Connection
from dagflow._temporal.follower import Follower
from dagflow._temporal.names import Catalog
from dagflow._temporal.protocol import ClusterError, Request
from dagflow._temporal.workflow import RunWorkflow


async def preview_run(
    cluster: Connection, id: str, catalog: Catalog, request: Request, graph: Node[Any] | None
) -> Preview:
    """With no `graph`, the run keeps its own. An ended run is taken as `retry_failed` would."""
    log = Log()
    follower = Follower(cluster, id, log, typed=True)
    try:
        await follower.catch_up()
        found = await cluster.describe(id)
        assert found is not None
        start, stored = await starting.started_with(cluster, found)
        if not (follower.closed or follower.parked) and found.task_queue == cluster.queue:
            await _check_replay(cluster, found, catalog)
    except (RPCError, WorkflowQueryFailedError) as error:
        raise ClusterError(await trouble.explain(cluster, id, error)) from None
    if graph is not None:
        request = dataclasses.replace(request, graph=wire.encode_graph(graph))
    start = dataclasses.replace(start, reopen=log.status() in ("failed", "cancelled"))
    return preview(workflow.opening_of(start, request, stored, log, catalog, time.time))


@functools.cache
def _quiet_runtime() -> Runtime:
    """The usual one reports a failed replay on stdout, among the verdicts."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


async def _check_replay(cluster: Connection, found: WorkflowExecution, catalog: Catalog) -> None:
    """A run that is not parked goes on only if a new worker on its queue can replay it."""
    if await found.memo_value("version") < protocol.VERSION:
        raise ClusterError(trouble.from_earlier_release(found.id, found.task_queue))
    handle = (await cluster.client()).get_workflow_handle(found.id, run_id=found.run_id)
    RunWorkflow.catalog = catalog
    replayer = Replayer(
        workflows=[RunWorkflow],
        workflow_runner=UnsandboxedWorkflowRunner(),
        runtime=_quiet_runtime(),
        debug_mode=True,
    )
    history = await handle.fetch_history()
    outcome = await replayer.replay_workflow(history, raise_on_replay_failure=False)
    if outcome.replay_failure is not None:
        raise ClusterError(trouble.stuck(found.id, found.task_queue, str(outcome.replay_failure)))
