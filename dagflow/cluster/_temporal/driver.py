"""Runs an execution's tasks as activities. This is workflow code, so it must be deterministic.

Temporal's own retries are off: the scheduler decides, as it does in one process.
"""

from __future__ import annotations

import asyncio
import functools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from dagflow._engine.budget import Budget, Ledger
from dagflow._engine.execution import Execution
from dagflow._engine.live_node import LiveNode
from dagflow._errors import DagflowError, GraphError, Severity
from dagflow._history.fold import usage_of
from dagflow._history.records import NO_USAGE, Usage
from dagflow._local.attempt import idempotency_key
from dagflow.cluster._temporal import failures, names, protocol, wire
from dagflow.cluster._temporal.transcript import Sent

_LARGEST_ORDER = 64_000  # A larger one is fetched by a query, and stays out of the history.
_ORDERS_IN_FLIGHT = 1_500_000  # Bytes. One request to Temporal may carry all of them.
_MOST_LOST = 10  # Attempts of one node that may die with their workers.


class WorkerLost(DagflowError):
    pass


@dataclass
class Flight:
    """An activity that has been scheduled and has not ended."""

    live: LiveNode
    handle: workflow.ActivityHandle[bytes]
    queue: str
    order: bytes
    inline: int
    tickets: dict[str, Usage] = field(default_factory=dict)


class Driver:
    """Whatever happens goes into `inbox`. The workflow empties that, and then calls `advance`."""

    def __init__(
        self,
        execution: Execution,
        ledger: Ledger,
        catalog: names.Catalog,
        start: protocol.Start,
        take_chunks: Callable[[str], bytes],
    ) -> None:
        self.execution, self.ledger = execution, ledger
        self.inbox: deque[Callable[[], None]] = deque()
        self.flights: dict[str, Flight] = {}
        self.heard_from: set[str] = set()  # Queues whose workers have shown a sign of life.
        self._catalog, self._start, self._take_chunks = catalog, start, take_chunks
        self._flying: dict[LiveNode, str] = {}
        self.launched = self._backoffs = self._inline = self._surveyed = 0
        self._nodes: dict[str, LiveNode] = {}
        self._digests: dict[str, str] = {}
        self._kinds: dict[str, str | None] = {}  # The worker that each node is inside.
        self._lost: dict[str, int] = {}

    @property
    def idle(self) -> bool:
        return not (self.flights or self._backoffs)

    def advance(self, *, launch: bool) -> None:
        execution = self.execution
        while True:
            while execution.unwanted:
                if (id := self._flying.get(execution.unwanted.pop())) is not None:
                    self._land(id).handle.cancel()
            tasks = execution.take() if launch and execution.status == "running" else []
            self._survey()
            for live in tasks:
                self._launch(live)
            if not (tasks or execution.unwanted):
                break
        if launch and not execution.scheduler.busy:
            execution.conclude()

    def _survey(self) -> None:
        entries, vertices = self.execution.log.entries, self.execution.scheduler.vertices
        self._nodes.update((live.id, live) for live in vertices[len(self._nodes) :])
        for _, _, kind, maker, _, data, _ in entries[self._surveyed :]:
            if kind == "expanded":
                inside = self._kind_of(self._nodes[maker]) if maker in self._nodes else None
                for row in data["nodes"]:
                    self._kinds[row[0]], self._digests[row[0]] = inside, row[4]
        self._surveyed = len(entries)

    def _kind_of(self, live: LiveNode) -> str | None:
        definition = live.spec.definition
        return (definition and names.worker_kind(definition)) or self._kinds.get(live.id)

    def _launch(self, live: LiveNode) -> None:
        if live.over:
            return self.execution.scheduler.slots.vacate(live)
        try:
            order = self._order(live)
        except GraphError as error:
            self.execution.scheduler.slots.vacate(live)
            return self.execution.fail(live, error)
        self.launched += 1
        # Temporal compares ids on replay, and so notices a flow that has changed.
        id = f"{self.launched} {ascii(live.id)[1:-1][-200:]} {self._digests[live.id]}"
        fits = len(order) <= _LARGEST_ORDER and self._inline + len(order) <= _ORDERS_IN_FLIGHT
        queue = ".".join(filter(None, [workflow.info().task_queue, self._kind_of(live)]))
        handle = workflow.start_activity(
            "dagflow.attempt",
            order if fits else b"",
            activity_id=id,
            task_queue=queue,
            start_to_close_timeout=timedelta(days=365),  # The worker keeps the task's timeout.
            heartbeat_timeout=timedelta(seconds=self._start.heartbeat),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        flight = self.flights[id] = Flight(live, handle, queue, order, len(order) if fits else 0)
        self._flying[live] = id
        self._inline += flight.inline
        handle.add_done_callback(lambda _: self.inbox.append(lambda: self._ended(id, handle)))

    def _order(self, live: LiveNode) -> bytes:
        assert live.spec.definition is not None
        return protocol.pack(
            {
                "task": self._catalog.name_of(live.spec.definition),
                "call": wire.encode([*self.execution.arguments(live)]),
                "node": live.id,
                "attempt": live.attempt,
                "key": idempotency_key(self._start.salt, live.id),
                "timeout": None if live.timeout == math.inf else live.timeout,
                "cache": live.spec.cache,
                "published": live.items if live.published else [],
                "has_budget": self.ledger.budget != Budget(),
                "caps_output": self.ledger.caps_output,
            }
        )

    def _land(self, id: str) -> Flight:
        flight = self.flights.pop(id)
        del self._flying[flight.live]
        self._inline -= flight.inline
        self.execution.scheduler.slots.vacate(flight.live)
        for ticket in flight.tickets.values():
            self.ledger.settle(ticket, NO_USAGE)
        return flight

    def _ended(self, id: str, handle: workflow.ActivityHandle[bytes]) -> None:
        leading = self._take_chunks(id)
        lost = handle.cancelled() or handle.exception()
        if id not in self.flights:
            return
        if lost:
            return self._requeue_lost(self._land(id).live, lost)
        outcome = protocol.unpack(leading + handle.result())
        self.hear(id, self.flights[id].live.id, outcome["notes"])
        live = self._land(id).live
        if live.over:
            return
        if "failure" in outcome:
            return self._fail(live, outcome["failure"])
        try:
            held = self.execution.values.restored(live, Sent(outcome["value"]))
        except DagflowError as error:
            return self.execution.fail(live, error)
        self.execution.succeed(live, held, {"reason": "cached"} if outcome["cached"] else None)

    def _requeue_lost(self, live: LiveNode, error: object) -> None:
        """As after a crash in one process, this uses no retry."""
        self._lost[live.id] = self._lost.get(live.id, 0) + 1
        if self._lost[live.id] < _MOST_LOST:
            self.execution.requeue(live)
        elif not live.over:
            last = getattr(error, "cause", error)
            problem = (
                f"{_MOST_LOST} workers in turn died or fell silent while running {live.id!r} "
                f"({last}); check that it neither crashes its process nor blocks the event loop"
            )
            self.execution.fail(live, WorkerLost(problem))

    def _fail(self, live: LiveNode, failure: dict[str, Any]) -> None:
        execution, error = self.execution, failures.likeness(failure)
        delay = execution.retry(live, error, workflow.random().random(), failure["error"])
        if delay is None:
            execution.fail_as(live, failure["error"], Severity(failure["severity"]))
        elif delay > 0:
            self._backoffs += 1
            due = functools.partial(self._backed_off, live)
            asyncio.get_running_loop().call_later(delay, self.inbox.append, due)
        else:
            execution.requeue(live)

    def _backed_off(self, live: LiveNode) -> None:
        self._backoffs -= 1
        self.execution.requeue(live)

    def hear(self, id: str, node: str, notes: list[Any]) -> None:
        """Of an attempt that is no longer wanted, only the spending counts."""
        flight, live = self.flights.get(id), self._nodes[node]
        if flight is not None:
            self.heard_from.add(flight.queue)
        for kind, data, ticket in notes:
            if kind == "usage":
                if data:  # Or else a reservation is given back unused.
                    self.execution.emit(kind, live, data)
                used = usage_of(data) if data else NO_USAGE
                self.ledger.settle(flight and flight.tickets.pop(ticket, None), used)
            elif flight is None or live.over:
                continue
            elif kind == "published":
                self.execution.publish(live, data)
            else:
                self.execution.emit(kind, live, data)
