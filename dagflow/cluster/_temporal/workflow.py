"""One run as a workflow: how it starts, takes answers, and hands over to a fresh history.

A long history is slow to replay, and Temporal ends one that is too long. So the workflow continues
as a new one, which resumes from its predecessor's events as from a journal. It does
so when nothing is in flight or, nearer the limit, holds new tasks back until nothing is.
"""

from __future__ import annotations

import asyncio
import functools
from datetime import timedelta
from typing import ClassVar

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from dagflow._engine.approvals import Decision
from dagflow._engine.budget import Budget
from dagflow._engine.execution import Execution
from dagflow._engine.opening import Opening
from dagflow._engine.settings import Settings
from dagflow._errors import DagflowError
from dagflow._history.box import ABSENT
from dagflow._history.log import Log
from dagflow._history.records import ENDED
from dagflow.cluster._temporal import parcels, protocol, wire
from dagflow.cluster._temporal.driver import Driver
from dagflow.cluster._temporal.names import Catalog
from dagflow.cluster._temporal.protocol import CHUNK, ClusterError, Start
from dagflow.cluster._temporal.queues import watch_queues
from dagflow.cluster._temporal.transcript import SentValues, Transcript

# Events, bytes, signals and updates. Temporal allows 51,200, 50 MB, 10,000 and 2,000.
HAND_OVER_WHEN_IDLE = (10_000, 6_000_000, 2_000, 400)
HOLD_BACK = (35_000, 12_000_000, 6_000, 800)


@workflow.defn(name=protocol.WORKFLOW, sandboxed=False)
class RunWorkflow:
    catalog: ClassVar[Catalog]

    def __init__(self) -> None:
        self._log, self._transcript = Log(), Transcript()
        self._graph = self._outgoing = b""
        self._chunks: dict[str, dict[int, bytes]] = {}
        self._driver: Driver | None = None
        self._cancelled = False
        self._signals = self._updates = 0
        self._baseline = (0, 0)
        self._status = "running"
        self._deadline: float | None = None

    @workflow.run
    async def run(self, header: bytes, graph: bytes, events: bytes) -> bytes:
        """Gives a parcel of all the events, so that an ended run is read with no worker."""
        fields = protocol.unpack(header)
        if fields["version"] > protocol.VERSION:
            raise ApplicationError("the client's dagflow is newer; upgrade the workers")
        start = Start(**fields)
        self._cancelled = start.cancelled
        work = asyncio.create_task(self._work(start, graph, events))
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                self._cancelled = True
        graph, events = work.result()
        if self._status not in ENDED:
            fields |= {"deadline": self._deadline, "reopen": False, "cancelled": self._cancelled}
            workflow.continue_as_new(args=[protocol.pack(fields), graph, events])
        if self._status != "succeeded":
            raise ApplicationError(f"the run {self._status}", events, non_retryable=True)
        return events

    async def _work(self, start: Start, graph: bytes, events: bytes) -> tuple[bytes, bytes]:
        """Takes the parcels that it starts from, and gives those for whatever comes next."""
        read = functools.partial(_activity, start, "dagflow.read_chunk")
        self._graph = await parcels.unwrap(graph, read)
        self._log.extend(self._transcript.read(await parcels.unwrap(events, read)))
        await self._drive(start)
        graph = b"" if self._status in ENDED else await self._wrap(start, self._graph)
        return graph, await self._wrap(start, self._transcript.all_pages())

    async def _wrap(self, start: Start, data: bytes) -> bytes:
        self._outgoing = data
        # By the size before compression, which another zlib would not change on replay.
        small = self._transcript.size + len(self._graph) < CHUNK
        return parcels.whole(data) if small else await _activity(start, "dagflow.wrap", "outgoing")

    async def _drive(self, start: Start) -> None:
        execution = self._open(start)
        execution.deadline = start.deadline
        driver = self._driver = Driver(execution, self.catalog, start, self._take_chunks)
        self._baseline = self._history()
        watch = asyncio.create_task(watch_queues(driver))
        while self._advance(driver):
            await workflow.wait_condition(lambda: bool(driver.inbox) or self._cancelled)
        watch.cancel()
        self._deadline = execution.deadline
        self._driver = None

    def _open(self, start: Start) -> Execution:
        options, log = dict(start.settings), self._log
        budget = Budget(**given) if (given := options.pop("budget")) else None
        settings = Settings(**options, budget=budget, retry_failed=start.reopen)
        values, chance = SentValues(self.catalog), workflow.random().random
        log.publish(len(log.entries))
        try:
            graph = wire.decode_graph(protocol.unpack(self._graph), self.catalog)
            opening = Opening(graph, settings, log, values, workflow.time, chance, start.salt)
            return opening.open(crashed=False)
        except DagflowError as error:
            execution = Execution(settings, log, values, workflow.time, salt="", chance=chance)
            if not log.entries:
                execution.emit("run_started", None, {"title": settings.title})
            execution.stop("failed", error)  # The record stands as it was.
            return execution

    def _advance(self, driver: Driver) -> bool:
        """False once the run has ended, or should be handed over."""
        execution = driver.execution
        while driver.inbox:
            driver.inbox.popleft()()
        if self._cancelled:
            execution.stop("cancelled")
        self._write()
        if (size := self._transcript.size + len(self._graph)) > protocol.LARGEST_RUN:
            most = protocol.megabytes(protocol.LARGEST_RUN)
            problem = f"the run's record is {protocol.megabytes(size)}, and a cluster takes {most}"
            execution.stop("failed", ClusterError(f"{problem}; store large values elsewhere"))
        hold_back = self._is_past(HAND_OVER_WHEN_IDLE if driver.idle else HOLD_BACK)
        driver.advance(launch=not hold_back)
        self._write()
        if execution.status != self._status:
            self._status = execution.status
            error = _why_it_failed(self._log) if self._status == "failed" else ""
            workflow.upsert_memo({"status": self._status, "error": error})
        return self._status not in ENDED and not (hold_back and driver.idle)

    def _write(self) -> None:
        self._transcript.write(self._log.entries[len(self._transcript.lines) :])

    def _history(self) -> tuple[int, int]:
        info = workflow.info()
        return info.get_current_history_length(), info.get_current_history_size()

    def _is_past(self, limits: tuple[int, ...]) -> bool:
        grown = [now - then for now, then in zip(self._history(), self._baseline, strict=True)]
        used = (*grown, self._signals, self._updates)
        return any(count >= limit for count, limit in zip(used, limits, strict=True))

    # From activities

    @workflow.signal
    def chunk(self, name: str, index: int, chunk: bytes) -> None:
        self._signals += 1
        self._chunks.setdefault(name, {})[index] = chunk

    def _take_chunks(self, name: str) -> bytes:
        return b"".join(chunk for _, chunk in sorted(self._chunks.pop(name, {}).items()))

    @workflow.signal
    def notes(self, name: str, last: bytes) -> None:
        self._signals += 1
        message = protocol.unpack(self._take_chunks(name) + last)
        if (driver := self._driver) is not None:
            driver.inbox.append(lambda: driver.hear(**message))

    @workflow.update
    def reserve(self, id: str, ticket: str, tokens: int, cost: float | None) -> None:
        self._updates += 1
        assert self._driver is not None
        flight = self._driver.flights.get(id)
        granted = self._driver.ledger.try_reserve(tokens, cost) if flight else None
        if flight is None or granted is None:
            raise ApplicationError("not yet")
        flight.tickets[ticket] = granted

    @reserve.validator
    def _may_reserve(self, id: str, ticket: str, tokens: int, cost: float | None) -> None:
        """A refusal here leaves no history, so an activity can ask again and again."""
        if self._driver is None or not self._driver.ledger.fits(tokens, cost):
            raise ApplicationError("not yet")

    @workflow.query(name="chunk")
    def read_chunk(self, name: str, offset: int) -> bytes:
        flight = self._driver.flights.get(name) if self._driver else None
        data = flight.order if flight else self._outgoing if name == "outgoing" else b""
        return data[offset : offset + CHUNK]

    # From clients

    @workflow.update
    def decide(self, packed: bytes) -> str:
        """Gives why the answer was refused, or nothing."""
        self._updates += 1
        assert self._driver is not None
        node, approved, reason, *edit = protocol.unpack(packed)
        self._driver.inbox.append(lambda: None)
        try:
            value = wire.decode(edit[0], self.catalog) if edit else ABSENT
            self._driver.execution.decide(node, Decision(approved, value, reason))
        except DagflowError as refusal:
            return str(refusal)
        self._driver.execution.resume()
        return ""

    @decide.validator
    def _may_decide(self, packed: bytes) -> None:
        if self._driver is None:
            raise ApplicationError("not yet")

    @workflow.query
    def events(self, line: int, offset: int) -> bytes:
        return self._transcript.page(line, offset)


def _why_it_failed(log: Log) -> str:
    """Usage can be reported after the end, so that need not be the last event."""
    ending = next(entry for entry in reversed(log.entries) if entry.kind == "run_failed")
    return str(ending.data["error"]["type"])


async def _activity(start: Start, name: str, argument: str) -> bytes:
    data: bytes = await workflow.execute_activity(
        name,
        argument,
        start_to_close_timeout=timedelta(minutes=10),
        heartbeat_timeout=timedelta(seconds=start.heartbeat),
    )
    return data
