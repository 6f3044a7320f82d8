"""A client's connection to a cluster, and what it can learn of runs with no worker."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from dagflow._concurrency.loops import Background
from dagflow._history.records import RunStatus
from dagflow._journal.store import Listing
from dagflow._temporal.protocol import VERSION, WORKFLOW, ClusterError

if TYPE_CHECKING:
    from temporalio.client import Client, WorkflowExecution

T = TypeVar("T")
# A loop of its own: the SDK needs asyncio, and a callback on any other loop may wait for it.
_connections = Background()


class Connection:
    """It connects on first use. `options` are those of the SDK's `Client.connect`."""

    def __init__(self, address: str, queue: str, heartbeat: float, **options: Any) -> None:
        self.address, self.queue, self.heartbeat = address, queue, heartbeat
        given = {name: value for name, value in options.items() if value is not None}
        self._options = {"target_host": address, **given}
        self._connected: Client | None = None

    def get(self, id: str) -> Listing:
        async def get() -> Listing:
            if (found := await self.describe(id)) is None:
                raise ClusterError(f"there is no run {id!r} on the cluster at {self.address}")
            return await _listing(found)

        return self.call(get())

    def has(self, id: str) -> bool:
        return self.call(self.describe(id)) is not None

    def runs(self, most: int = 1000) -> list[Listing]:
        return self._list("ExecutionStatus != 'ContinuedAsNew'", most)

    def unfinished(self) -> list[Listing]:
        return self._list("ExecutionStatus = 'Running'", None)

    def _list(self, condition: str, most: int | None) -> list[Listing]:
        async def listed() -> list[Listing]:
            query = f"WorkflowType = '{WORKFLOW}' AND {condition}"
            found = [each async for each in (await self.client()).list_workflows(query, limit=most)]
            found.sort(key=lambda each: each.start_time)
            latest = {each.id: await _listing(each) for each in found}
            return [*reversed(latest.values())]

        self.call(self.check())
        return self.call(listed())

    async def check(self) -> None:
        """A wrong namespace or key shows here as our own error."""
        await self.describe("dagflow-check")

    async def describe(self, id: str) -> WorkflowExecution | None:
        from temporalio.service import RPCError, RPCStatusCode

        try:
            found = await (await self.client()).get_workflow_handle(id).describe()
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in str(error).lower():
                return None
            raise ClusterError(f"Temporal at {self.address} answered: {error}") from None
        if found.workflow_type != WORKFLOW:
            raise ClusterError(f"{id!r} is the id of a workflow that is no run; choose another")
        if await found.memo_value("version") > VERSION:
            raise ClusterError(f"run {id!r} was started by a newer dagflow; upgrade")
        return found

    async def client(self) -> Client:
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
    def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, _connections.loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.submit(work).result()


async def _listing(found: WorkflowExecution) -> Listing:
    memo = await found.memo()
    stopped = found.close_time is not None and memo["status"] in ("running", "paused")
    times = found.start_time.timestamp(), (found.close_time or found.start_time).timestamp()
    status: RunStatus = "failed" if stopped else memo["status"]
    return Listing(0, found.id, status, *times, memo["title"], lambda: memo.get("launch"))
