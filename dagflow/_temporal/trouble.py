"""Finds out why a run on a cluster does not answer, and says what to do."""

from __future__ import annotations

import re
import time
from contextlib import suppress

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from dagflow._temporal.connection import Connection
from dagflow._temporal.protocol import VERSION, ClusterError

_POLL_SECONDS = 75  # A worker with a free slot asks for work at least once a minute.
_SILENT = (
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.FAILED_PRECONDITION,
)
_RECORDED_TASK = re.compile(r"scheduled event '\d+ (.+?) \S+' does not match")


async def is_served(client: Client, queue: str) -> bool:
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    pollers = (await client.workflow_service.describe_task_queue(request)).pollers
    return any(time.time() - poller.last_access_time.seconds < _POLL_SECONDS for poller in pollers)


def is_absent(error: Exception) -> bool:
    return getattr(error, "status", None) == RPCStatusCode.NOT_FOUND


async def explain(cluster: Connection, id: str, error: Exception) -> str:
    if is_absent(error):
        return f"run {id!r} has ended, or is gone from the cluster ({error})"
    if isinstance(error, RPCError) and error.status not in _SILENT:
        return f"Temporal at {cluster.address} does not answer for run {id!r} ({error})"
    queue = cluster.queue
    failure = str(error) if isinstance(error, WorkflowQueryFailedError) else None
    with suppress(RPCError, ClusterError):
        if (found := await cluster.describe(id)) is not None:
            queue = found.task_queue
            if await found.memo_value("version") < VERSION:
                return from_earlier_release(id, queue)
            failure = failure or await _last_failure(await cluster.client(), id)
    if failure is not None:
        return stuck(id, queue, failure)
    return (
        f"no worker answers for run {id!r} on the queue {queue!r} ({error}); "
        "start one with: dagflow worker"
    )


def stuck(id: str, queue: str, failure: str) -> str:
    """`failure` is Temporal's account of a replay that went wrong."""
    match = _RECORDED_TASK.search(failure)
    how = f"node {match[1]!r} is not the call that it was" if match else failure[:300]
    return (
        f"run {id!r} is in flight, and does not replay under changed code: {how}. Serve the queue "
        f"{queue!r} with the earlier code alone until the run pauses or ends, which repeats "
        "nothing, and give the new code another queue (DAGFLOW_QUEUE)"
    )


def from_earlier_release(id: str, queue: str) -> str:
    return (
        f"an earlier release of dagflow started run {id!r}, and only its workers can read it. "
        f"Serve the queue {queue!r} with that release and code alone, and give the new workers "
        'another queue (DAGFLOW_QUEUE). Resuming with on_change="continue" moves a paused run there'
    )


async def _last_failure(client: Client, id: str) -> str | None:
    """Why the workflow's latest step failed, if it did."""
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=id),
        maximum_page_size=100,
    )
    reply = await client.workflow_service.get_workflow_execution_history_reverse(request)
    for event in reply.history.events:
        if event.HasField("workflow_task_completed_event_attributes"):
            break
        if message := event.workflow_task_failed_event_attributes.failure.message:
            return message
    return None
