"""Temporal as a second driver of the scheduler.

A run is a workflow (`workflow`, `driver`) that evaluates the flows, and each attempt at a task is
an activity (`attempt`) in a `worker` process. A client's `session` sends the graph as data (`wire`,
`names`) to start it (`starting`), and reads its events (`follower`, `transcript`).
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from dagflow._engine.settings import Settings
from dagflow._errors import GraphError
from dagflow._extras import require
from dagflow._graph.node import Node
from dagflow._graph.spec import check_seconds
from dagflow._journal.store import Listing
from dagflow._runs.session import Session
from dagflow._temporal.connection import Connection

if TYPE_CHECKING:
    from temporalio.client import TLSConfig


class Temporal:
    """A Temporal cluster, for `Run(graph, cluster=...)`. Needs the `temporal` extra.

    `address` defaults to TEMPORAL_ADDRESS, or localhost:7233.
    `namespace`, `api_key` and `tls` default to Temporal's own settings, such as TEMPORAL_API_KEY.
    `queue` defaults to DAGFLOW_QUEUE, or "dagflow"; give each set of graph files its own. A task
    moves to another worker once its own has been silent for `heartbeat` seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        namespace: str | None = None,
        queue: str | None = None,
        api_key: str | None = None,
        tls: bool | TLSConfig | None = None,
        heartbeat: float = 30.0,
    ) -> None:
        require("temporalio", "temporal")
        check_seconds("heartbeat", heartbeat)
        if address is None:
            address = os.environ.get("TEMPORAL_ADDRESS", "").strip() or "localhost:7233"
        if not isinstance(address, str) or not address or any(c in address for c in "/@?"):
            raise GraphError("a cluster's address is HOST:PORT, such as localhost:7233")
        self.address = address
        queue = queue or os.environ.get("DAGFLOW_QUEUE") or "dagflow"
        self._connection = Connection(
            address, queue, heartbeat, namespace=namespace, api_key=api_key, tls=tls
        )

    def __repr__(self) -> str:
        return f"Temporal({self.address!r})"

    def _session(self, graph: Node[Any], settings: Settings) -> Session:
        from dagflow._temporal.session import ClusterSession

        return ClusterSession(self._connection, settings.id, (graph, settings))

    def _load(self, id: str) -> Session:
        from dagflow._temporal.session import ClusterSession

        self._listing(id)
        return ClusterSession(self._connection, id)

    def _listing(self, id: str) -> Listing:
        return self._connection.get(id)
