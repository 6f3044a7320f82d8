"""One run as a workflow: how it starts, takes answers, and hands over to a fresh history.

A long history is slow to replay, and Temporal ends one that is too long. So the workflow continues
as a new one, which resumes from its predecessor's events as from a journal. It does
so when nothing is in flight or, nearer the limit, holds new tasks back until nothing is.

Temporal replays a history under whatever code a worker has now, and a changed flow breaks that. So
a run that pauses continues as a parked workflow, whose history owes nothing to the user's code. It
tries each `Request` in a validator, which is never replayed, and hands a good one to its successor.
It also has one timer, for the run's next deadline.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import math
import zlib
from collections.abc import Callable
from datetime import timedelta
from typing import Any, ClassVar, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from dagflow._engine.answers import Decision
from dagflow._engine.budget import Budget
from dagflow._engine.execution import Execution
from dagflow._engine.settings import Settings
from dagflow._errors import DagflowError, GraphError
from dagflow._history.events import ABSENT
from dagflow._history.log import Log
from dagflow._history.records import ENDED, RunStatus
from dagflow._resume.opening import Opening, cancel_recorded, needs_undoing
from dagflow._temporal import children, parcels, protocol, wire
from dagflow._temporal.driver import Driver, watch_queues
from dagflow._temporal.names import Catalog
from dagflow._temporal.protocol import CHUNK, NOT_YET, ClusterError, Request, Start
from dagflow._temporal.transcript import SentValues, Transcript


def settings_of(start: Start, request: Request) -> Settings:
    options = {name: value for name, value in start.settings.items() if name != "is_part"}
    options["budget"] = options["budget"] and Budget(**options["budget"])
    if request.on_change is not None:
        options["on_change"] = request.on_change
    return Settings(**options, retry_failed=start.reopen, may_repeat=tuple(request.redo))


def opening_of(
    start: Start,
    request: Request,
    graph: bytes,
    log: Log,
    catalog: Catalog,
    clock: Callable[[], float],
    chance: Callable[[], float] = lambda: 0.0,
) -> Opening:
    """`graph` is the run's own, which that of the request replaces."""
    fresh = request.graph is not None or start.reopen or not log.entries
    sink = wire.decode_graph(request.graph or protocol.unpack(graph), catalog, fresh=fresh)
    settings = settings_of(start, request)

    def prepare(execution: Execution) -> None:
        execution.expander.arrange_items = children.in_parts
        if "is_part" in start.settings:
            execution.pasts.append(children.NoWaits())

    values = SentValues(catalog)
    return Opening(sink, settings, log, values, clock, chance, start.salt, prepare=prepare)


def scratch_log(transcript: Transcript) -> Log:
    """Opening a run changes its log and the values in it, so a trial needs a copy of both."""
    log = Log()
    log.extend(Transcript().read(transcript.all_pages()))
    return log


def hand_in(execution: Execution, request: Request, catalog: Catalog) -> None:
    """Give the run the request's answer or signal."""
    sent = request.sent or execution.clock()
    if request.answer is not None:
        node, approved, reason, *edit = request.answer
        value = wire.decode(edit[0], catalog) if edit else ABSENT
        execution.waits.decide(node, Decision(approved, value, reason), sent)
    if request.signal is not None:
        execution.waits.send(request.signal | {"sent": sent})


def carry_out(opening: Opening, request: Request, catalog: Catalog) -> Execution:
    execution = opening.open(crashed=False)
    waits, node = execution.waits, request.answer and request.answer[0]
    if node and node not in waits.nodes and opening.differences:
        raise GraphError(
            f"the code has changed, and {node!r} no longer asks what it did; resume the run "
            'with on_change="continue" (--on-change continue), and answer what it asks then'
        )
    hand_in(execution, request, catalog)
    if request.answer or request.signal or (waits.next_deadline() or math.inf) <= opening.clock():
        execution.resume()
    return execution


# Events, bytes, signals and updates. Temporal allows 51,200, 50 MB, 10,000 and 2,000.
HAND_OVER_WHEN_IDLE = (10_000, 6_000_000, 2_000, 400)
HOLD_BACK = (35_000, 12_000_000, 6_000, 800)
_TRY_AGAIN_SECONDS = 60  # After a deadline has woken a run whose code a worker refuses.


@workflow.defn(name=protocol.WORKFLOW, sandboxed=False)
class RunWorkflow:
    catalog: ClassVar[Catalog]

    def __init__(self) -> None:
        self._log, self._transcript = Log(), Transcript()
        self._graph = self._outgoing = b""
        self._chunks: dict[str, dict[int, bytes]] = {}
        self._driver: Driver | None = None
        self._cancelled = self._unwrapped = False
        self._signals = self._updates = 0
        self._baseline = (0, 0)
        self._status: RunStatus = "running"
        self._deadline: float | None = None
        self._not_before = 0.0
        self._parked: Start | None = None  # While it takes requests.
        self._request: Request | None = None

    @workflow.run
    async def run(self, header: bytes, graph: bytes, events: bytes) -> bytes:
        """Gives a parcel of all the events, so that an ended run is read with no worker."""
        fields = protocol.unpack(header)
        if fields["version"] > protocol.VERSION:
            raise ApplicationError("the client's dagflow is newer; upgrade the workers")
        if fields["version"] < protocol.VERSION:
            # Unlike an `ApplicationError`, this leaves the run as it is, for another worker.
            raise RuntimeError("an earlier release of dagflow started this run")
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
            self._hand_over(start, graph, events)
        if self._status != "succeeded":
            raise ApplicationError(f"the run {self._status}", events, non_retryable=True)
        return events

    def _hand_over(self, start: Start, graph: bytes, events: bytes) -> NoReturn:
        successor = dataclasses.replace(
            start,
            deadline=self._deadline,
            not_before=self._not_before,
            reopen=False,
            cancelled=self._cancelled,
            parked=self._status == "paused",
            # A new graph may be large, so it travels as a parcel.
            request=vars(self._request) | {"graph": None} if self._request else None,
        )
        memo = {**workflow.memo(), "status": self._status, "graph": protocol.digest(self._graph)}
        workflow.continue_as_new(args=[protocol.pack(vars(successor)), graph, events], memo=memo)

    async def _work(self, start: Start, graph: bytes, events: bytes) -> tuple[bytes, bytes]:
        """Takes the parcels that it starts from, and gives those for whatever comes next."""
        read = functools.partial(_activity, start, "dagflow.read_chunk")
        self._graph = await parcels.unwrap(graph, read)
        self._log.extend(self._transcript.read(await parcels.unwrap(events, read)))
        self._unwrapped = True
        await (self._lie_parked(start) if start.parked else self._drive(start))
        graph = b"" if self._status in ENDED else await self._wrap(start, self._graph)
        return graph, await self._wrap(start, self._transcript.all_pages())

    async def _wrap(self, start: Start, data: bytes) -> bytes:
        self._outgoing = data
        # By the size before compression, which another zlib would not change on replay.
        small = self._transcript.size + len(self._graph) < CHUNK
        return parcels.whole(data) if small else await _activity(start, "dagflow.wrap", "outgoing")

    async def _lie_parked(self, start: Start) -> None:
        self._parked = start
        with self._log.folded() as fold:
            wakes_at = fold.wakes_at and max(fold.wakes_at, start.not_before)
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._parked is None or self._cancelled,
                timeout=wakes_at and max(wakes_at - workflow.time(), 0.001),
            )
        self._parked = None
        if self._cancelled and not needs_undoing(self._log):
            self._cancel_as_recorded()
        elif self._request and self._request.graph:
            self._graph = protocol.pack(self._request.graph)

    def _cancel_as_recorded(self) -> None:
        cancel_recorded(self._log, workflow.time())
        self._write()
        self._set_status("cancelled")

    async def _drive(self, start: Start) -> None:
        if (execution := self._open(start)) is None:
            self._not_before = workflow.time() + _TRY_AGAIN_SECONDS
            return self._cancel_as_recorded() if self._cancelled else self._set_status("paused")
        execution.deadline = start.deadline
        read = functools.partial(_activity, start, "dagflow.read_chunk")
        driver = self._driver = Driver(execution, self.catalog, start, self._take_chunks, read)
        self._baseline = self._history()
        watch = asyncio.create_task(watch_queues(driver))
        while self._advance(driver):
            await workflow.wait_condition(
                lambda: bool(driver.inbox) or (self._cancelled and execution.ending is None)
            )
        watch.cancel()
        self._deadline = execution.deadline
        self._driver = None

    def _open(self, start: Start) -> Execution | None:
        """None if a paused run stays as it was: this worker refuses what another let through."""
        log, chance = self._log, workflow.random().random
        request, was_paused = Request(**start.request or {}), log.status() == "paused"
        try:
            opening = opening_of(
                start, request, self._graph, log, self.catalog, workflow.time, chance
            )
            return carry_out(opening, request, self.catalog)
        except DagflowError as error:
            if was_paused:
                return None
            settings, values = settings_of(start, request), SentValues(self.catalog)
            execution = Execution(settings, log, values, workflow.time, salt="", chance=chance)
            if not log.entries:
                execution.emit("run_started", None, {"title": settings.title, "salt": ""})
            execution.stop("failed", error)  # The record stands as it was.
            return execution

    def _advance(self, driver: Driver) -> bool:
        """False once the run has ended or paused, or should be handed over."""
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
        self._set_status(execution.status)
        return self._status == "running" and not (hold_back and driver.idle)

    def _set_status(self, status: RunStatus) -> None:
        """The memo says "paused" only once the run is parked, which clients rely on."""
        self._status = status
        if status in ENDED:
            code = _why_it_failed(self._log) if status == "failed" else ""
            workflow.upsert_memo({"status": status, "code": code})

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
        return _joined(self._chunks.pop(name, {}))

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
            raise ApplicationError(NOT_YET)
        flight.tickets[ticket] = granted

    @reserve.validator
    def _may_reserve(self, id: str, ticket: str, tokens: int, cost: float | None) -> None:
        """A refusal here leaves no history, so an activity can ask again and again."""
        if self._driver is None or not self._driver.ledger.fits(tokens, cost):
            raise ApplicationError(NOT_YET)

    @workflow.query(name="chunk")
    def read_chunk(self, name: str, offset: int) -> bytes:
        flight = self._driver.flights.get(name) if self._driver else None
        data = flight.order if flight else self._outgoing if name == "outgoing" else b""
        return data[offset : offset + CHUNK]

    # From clients

    @workflow.update
    def decide(self, packed: bytes) -> str:
        """Takes an answer or a signal. Gives why it was refused, or nothing."""
        self._updates += 1
        assert self._driver is not None
        self._driver.inbox.append(lambda: None)
        given = protocol.unpack(packed)
        request = Request(answer=given) if isinstance(given, list) else Request(signal=given)
        try:
            hand_in(self._driver.execution, request, self.catalog)
        except DagflowError as refusal:
            return str(refusal)
        return ""

    @decide.validator
    def _may_decide(self, packed: bytes) -> None:
        if self._driver is None:
            raise ApplicationError(NOT_YET)

    @workflow.update
    def wake(self, name: str, last: bytes) -> dict[str, Any]:
        fields = protocol.unpack(self._take_chunks(name) + last)
        self._request = Request(**fields | {"sent": workflow.time()})
        self._parked = None
        return {"workflow": workflow.info().run_id, "events": len(self._transcript.lines)}

    @wake.validator
    def _may_wake(self, name: str, last: bytes) -> None:
        """A refusal has the type of the error that the client is to raise."""
        if (start := self._parked) is None or self._cancelled:
            raise ApplicationError(NOT_YET)
        try:
            request = Request(**protocol.unpack(_joined(self._chunks.get(name, {})) + last))
        except zlib.error:  # Its first chunks went to an earlier workflow.
            raise ApplicationError(NOT_YET) from None
        log = scratch_log(self._transcript)
        try:
            opening = opening_of(start, request, self._graph, log, self.catalog, workflow.time)
            execution = carry_out(opening, request, self.catalog)
        except DagflowError as refusal:
            kind = "GraphError" if isinstance(refusal, GraphError) else "JournalError"
            raise ApplicationError(str(refusal), type=kind) from None
        if execution.status == "paused" and request.graph is None:
            raise ApplicationError(protocol.UNCHANGED)

    @workflow.query
    def events(self, line: int, offset: int) -> bytes | None:
        """None while the earlier events are still being fetched."""
        return self._transcript.page(line, offset) if self._unwrapped else None


def _joined(chunks: dict[int, bytes]) -> bytes:
    return b"".join(chunk for _, chunk in sorted(chunks.items()))


def _why_it_failed(log: Log) -> str:
    """Usage can be reported after the end, so that need not be the last event."""
    ending = next(entry for entry in reversed(log.entries) if entry.kind == "run_failed")
    return str(ending.data["error"]["code"])


async def _activity(start: Start, name: str, argument: str) -> bytes:
    data: bytes = await workflow.execute_activity(
        name,
        argument,
        start_to_close_timeout=timedelta(minutes=10),
        heartbeat_timeout=timedelta(seconds=start.heartbeat),
    )
    return data
