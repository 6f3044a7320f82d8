"""Temporal as a second driver of the scheduler.

A run is a workflow (`workflow`, `driver`) that evaluates the flows, and each attempt at a task is
an activity (`attempt`) in a `worker` process. A client's `session` sends the graph as data (`wire`,
`names`) and reads the run's events (`transcript`).
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from dagflow._engine.settings import Settings
from dagflow._errors import GraphError
from dagflow._extras import require
from dagflow._graph.node import Node
from dagflow._graph.spec import check_seconds
from dagflow._history.records import RunStatus
from dagflow._journal.store import Listing
from dagflow._local.loops import Background
from dagflow._runs.session import Session
from dagflow.cluster._temporal.protocol import VERSION, WORKFLOW, ClusterError

if TYPE_CHECKING:
    from temporalio.client import Client, TLSConfig, WorkflowExecution

T = TypeVar("T")
# A loop of its own: the SDK needs asyncio, and a callback on any other loop may wait for it.
_connections = Background()


class Temporal:
    """A Temporal cluster, for `Run(graph, cluster=...)`. Needs the `temporal` extra.

    `namespace`, `api_key` and `tls` default to Temporal's own settings, such as TEMPORAL_API_KEY.
    `queue` defaults to DAGFLOW_QUEUE, or "dagflow"; give each set of graph files its own. A task
    moves to another worker once its own has been silent for `heartbeat` seconds.
    """

    def __init__(
        self,
        address: str = "localhost:7233",
        *,
        namespace: str | None = None,
        queue: str | None = None,
        api_key: str | None = None,
        tls: bool | TLSConfig | None = None,
        heartbeat: float = 30.0,
    ) -> None:
        require("temporalio", "temporal")
        check_seconds("heartbeat", heartbeat)
        if not isinstance(address, str) or not address or any(c in address for c in "/@?"):
            raise GraphError("a cluster's address is HOST:PORT, such as localhost:7233")
        self.address = address
        self._queue = queue or os.environ.get("DAGFLOW_QUEUE") or "dagflow"
        self._heartbeat = heartbeat
        given = {"target_host": address, "namespace": namespace, "api_key": api_key, "tls": tls}
        self._options: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }
        self._connected: Client | None = None

    def __repr__(self) -> str:
        return f"Temporal({self.address!r})"

    def _session(self, graph: Node[Any], settings: Settings) -> Session:
        from dagflow.cluster._temporal.session import ClusterSession

        return ClusterSession(self, settings.id, (graph, settings))

    def _load(self, id: str) -> Session:
        from dagflow.cluster._temporal.session import ClusterSession

        self._get(id)
        return ClusterSession(self, id)

    def _get(self, id: str) -> Listing:
        async def get() -> Listing:
            if (found := await self._describe(id)) is None:
                raise ClusterError(f"there is no run {id!r} on the cluster at {self.address}")
            return await _listing(found)

        return self._call(get())

    def _runs(self, most: int = 1000) -> list[Listing]:
        async def listed() -> list[Listing]:
            query = f"WorkflowType = '{WORKFLOW}' AND ExecutionStatus != 'ContinuedAsNew'"
            found = [
                each async for each in (await self._client()).list_workflows(query, limit=most)
            ]
            found.sort(key=lambda each: each.start_time)
            latest = {each.id: await _listing(each) for each in found}
            return [*reversed(latest.values())]

        self._call(self._check())
        return self._call(listed())

    async def _check(self) -> None:
        """A wrong namespace or key shows here as our own error."""
        await self._describe("dagflow-check")

    async def _describe(self, id: str) -> WorkflowExecution | None:
        from temporalio.service import RPCError, RPCStatusCode

        try:
            found = await (await self._client()).get_workflow_handle(id).describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in str(error).lower():
                return None
            raise ClusterError(f"Temporal at {self.address} answered: {error}") from None
        if found.workflow_type != WORKFLOW:
            raise ClusterError(f"{id!r} is the id of a workflow that is no run; choose another")
        if await found.memo_value("version") > VERSION:
            raise ClusterError(f"run {id!r} was started by a newer dagflow; upgrade")
        return found

    async def _client(self) -> Client:
        from temporalio.client import Client
        from temporalio.envconfig import ClientConfig

        if self._connected is None:
            try:
                options: dict[str, Any] = {**ClientConfig.load_client_connect_config()}
                self._connected = await Client.connect(**options | self._options)
            except (RuntimeError, ValueError, OSError) as error:
                raise ClusterError(
                    f"cannot connect to Temporal at {self.address} ({str(error)[:200]}); check the "
                    "address, TLS and API key, or start a server with: temporal server start-dev"
                ) from None
        return self._connected

    @staticmethod
    def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, _connections.loop)

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return self._submit(work).result()


async def _listing(found: WorkflowExecution) -> Listing:
    memo = await found.memo()
    stopped = found.close_time is not None and memo["status"] in ("running", "paused")
    times = found.start_time.timestamp(), (found.close_time or found.start_time).timestamp()
    status: RunStatus = "failed" if stopped else memo["status"]
    return Listing(0, found.id, status, *times, memo["title"], memo.get("launch"))
