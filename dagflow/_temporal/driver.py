"""Carries out an execution's instructions in a workflow, so it must be deterministic.

Temporal's own retries are off: the execution decides, as it does in one process.
"""

from __future__ import annotations

import asyncio
import functools
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import TimeoutError as TemporalTimeout

from dagflow._engine.budget import Budget
from dagflow._engine.execution import Execution, SetTimer, Start, Stop
from dagflow._engine.faults import describe_error
from dagflow._engine.live_node import LiveNode
from dagflow._engine.quarantine import is_suspect
from dagflow._errors import DagflowError, GraphError, Severity
from dagflow._formats.records import upgrade_error
from dagflow._history.fold import usage_of
from dagflow._history.records import NO_USAGE, Usage
from dagflow._temporal import children, names, protocol, wire
from dagflow._temporal.transcript import Sent

_LARGEST_ORDER = 64_000  # A larger one is fetched by a query, and stays out of the history.
_ORDERS_IN_FLIGHT = 1_500_000  # Bytes. One request to Temporal may carry all of them.


@dataclass
class Flight:
    """An activity that has been scheduled and has not ended."""

    live: LiveNode
    handle: asyncio.Task[bytes]
    queue: str
    order: bytes
    inline: int
    admitted: bool  # A suspect is not to blame for a death while it only waits its turn.
    tickets: dict[str, Usage] = field(default_factory=dict)


class Driver:
    """Whatever happens goes into `inbox`. The workflow empties that, and then calls `advance`."""

    def __init__(
        self,
        execution: Execution,
        catalog: names.Catalog,
        start: protocol.Start,
        take_chunks: Callable[[str], bytes],
        read_chunk: Callable[[str], Awaitable[bytes]],
    ) -> None:
        self._read_chunk = read_chunk
        self.execution, self.ledger = execution, execution.ledger
        self.inbox: deque[Callable[[], None]] = deque()
        self.flights: dict[str, Flight] = {}
        self.heard_from: set[str] = set()  # Queues whose workers have shown a sign of life.
        self._catalog, self._start, self._take_chunks = catalog, start, take_chunks
        self._flying: dict[LiveNode, str] = {}
        self.launched = self._inline = 0
        self._timers: dict[SetTimer, asyncio.TimerHandle] = {}
        self._nodes: dict[str, LiveNode] = {}
        # For each node: the worker that it is inside, and the nearest digest of a user's call.
        self._places: dict[LiveNode | None, tuple[str | None, str | None]] = {None: (None, None)}

    @property
    def idle(self) -> bool:
        return not self.flights and not self.execution.backing_off

    def advance(self, *, launch: bool) -> None:
        while orders := self.execution.advance(launch=launch):
            self._survey()
            for order in orders:
                if isinstance(order, Start):
                    self._launch(order.task)
                elif isinstance(order, Stop):
                    if order.task in self._flying:
                        self._land(self._flying[order.task]).handle.cancel()
                elif isinstance(order, SetTimer):
                    due = functools.partial(self._fire, order)
                    loop = asyncio.get_running_loop()
                    self._timers[order] = loop.call_later(order.seconds, self.inbox.append, due)
                elif order.timer in self._timers:
                    self._timers.pop(order.timer).cancel()

    def _fire(self, timer: SetTimer) -> None:
        self._timers.pop(timer, None)
        self.execution.fire(timer)

    def _survey(self) -> None:
        for live in self.execution.scheduler.vertices[len(self._nodes) :]:
            self._nodes[live.id] = live
            kind, digest = self._places[live.builder]
            own = live.spec.definition and names.worker_kind(live.spec.definition)
            self._places[live] = own or kind, live.digest if live.by_user else digest

    def _launch(self, live: LiveNode) -> None:
        execution = self.execution
        if live.over:
            return execution.slots.vacate(live)
        try:
            order = self._order(live)
        except GraphError as error:
            execution.slots.vacate(live)
            return execution.attempt_failed(live, error)
        self.launched += 1
        kind, digest = self._places[live]
        # Temporal compares ids on replay, and so notices a flow that has changed.
        id = f"{self.launched} {ascii(live.id)[1:-1][-200:]} {digest}"
        if live.spec.definition is children.part._definition:
            return self._launch_part(live, id)
        fits = len(order) <= _LARGEST_ORDER and self._inline + len(order) <= _ORDERS_IN_FLIGHT
        queue = ".".join(filter(None, [workflow.info().task_queue, kind]))
        handle = workflow.start_activity(
            "dagflow.attempt",
            order if fits else b"",
            activity_id=id,
            task_queue=queue,
            start_to_close_timeout=timedelta(days=365),  # The worker keeps the task's timeout.
            heartbeat_timeout=timedelta(seconds=self._start.heartbeat),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        admitted = not is_suspect(execution.deaths.get(live.id, 0))
        self._fly(id, Flight(live, handle, queue, order, len(order) if fits else 0, admitted))

    def _launch_part(self, live: LiveNode, id: str) -> None:
        ticket, rest = self.ledger.reserve_the_rest()
        work = children.run_part(self.execution, live, self._start, id, rest, self._read_chunk)
        queue = workflow.info().task_queue
        self._fly(id, Flight(live, asyncio.create_task(work), queue, b"", 0, False, {id: ticket}))

    def _fly(self, id: str, flight: Flight) -> None:
        self.flights[id], self._flying[flight.live], handle = flight, id, flight.handle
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
                "key": self.execution.key_of(live),
                "tags": self.execution.settings.tags,
                "deaths": self.execution.deaths.get(live.id, 0),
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
        self.execution.slots.vacate(flight.live)
        for ticket in flight.tickets.values():
            self.ledger.settle(ticket, NO_USAGE)
        return flight

    def _ended(self, id: str, handle: asyncio.Task[bytes]) -> None:
        leading = self._take_chunks(id)
        lost = handle.cancelled() or handle.exception()
        if id not in self.flights:
            return
        if lost:
            return self._lose(self._land(id), lost)
        outcome = protocol.unpack(leading + handle.result())
        self.hear(id, self.flights[id].live.id, outcome["notes"])
        live = self._land(id).live
        if live.over:
            return
        if "failure" in outcome:
            upgrade_error(failure := outcome["failure"])
            return self.execution.attempt_failed(live, wire.decode_error(failure), failure["error"])
        try:
            held = self.execution.values.restored(live, Sent(outcome["value"]))
        except DagflowError as error:
            return self.execution.fail(live, describe_error(error, live.id), Severity.FINAL)
        self.execution.succeed(live, held, {"reason": "cached"} if outcome["cached"] else {})

    def _lose(self, flight: Flight, error: object) -> None:
        """A worker that fell silent has died. One that was shut down has said so."""
        if flight.live.over:
            return
        if flight.admitted and isinstance(getattr(error, "cause", None), TemporalTimeout):
            self.execution.process_died(flight.live)
        else:
            self.execution.requeue(flight.live)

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
                flight.admitted |= kind == "admitted"
                self.execution.emit(kind, live, data)


_SUSPICIOUS = 5  # Seconds that a task is in flight before its queue is looked at.
_TRUSTED = 60  # Seconds for which a queue that was served is not looked at again.
_LONGEST_REST = 3600


async def watch_queues(driver: Driver) -> None:
    rest, reported, served_at = _TRUSTED, set[str](), dict[str, float]()
    while True:
        await workflow.wait_condition(lambda: bool(driver.flights))
        before, launched = set(driver.flights), driver.launched
        driver.heard_from.clear()
        await workflow.sleep(_SUSPICIOUS)
        silent = {flight.queue for id, flight in driver.flights.items() if id in before}
        silent -= driver.heard_from
        reported &= silent
        for queue in sorted(silent - reported):
            if workflow.time() - served_at.get(queue, 0) < _TRUSTED:
                continue
            if await workflow.execute_activity(
                "dagflow.is_served", queue, start_to_close_timeout=timedelta(seconds=10)
            ):
                served_at[queue] = workflow.time()
            else:
                reported.add(queue)
                driver.inbox.append(functools.partial(_report, driver, queue))
        rest = min(2 * rest, _LONGEST_REST) if driver.launched == launched else _TRUSTED
        with suppress(TimeoutError):  # While nothing new is launched, look less and less often.
            has_launched = functools.partial(_has_launched, driver, launched)
            await workflow.wait_condition(has_launched, timeout=rest)


def _has_launched(driver: Driver, before: int) -> bool:
    return driver.launched > before


def _report(driver: Driver, queue: str) -> None:
    if waiting := [flight.live for flight in driver.flights.values() if flight.queue == queue]:
        driver.execution.emit("unserved", waiting[0], {"queue": queue})
