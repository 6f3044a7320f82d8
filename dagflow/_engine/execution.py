"""One run of a graph, and the one owner of its lifecycle. It does no IO.

A driver reports facts, such as `succeed`, `attempt_failed` and `fire`. After each one it calls
`advance`, which gives the instructions to carry out. Everything that happens becomes an event in
the log. `opening.py` makes an `Execution`, new or from its record.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol, cast

from dagflow._engine import faults, quarantine, undoing
from dagflow._engine.abandoned import Abandoned
from dagflow._engine.budget import Ledger
from dagflow._engine.calls import CALLS, Calls
from dagflow._engine.expansion import Batch, Durations, Expander, TooManyNodes, Wired, scope_for
from dagflow._engine.faults import describe_error, echo
from dagflow._engine.identity import idempotency_key
from dagflow._engine.live_node import STATUS, LiveNode, Scope, Values, outcome_of
from dagflow._engine.record import UNDOS, Record
from dagflow._engine.settings import Settings
from dagflow._engine.steering import Steering
from dagflow._engine.waits import Waits
from dagflow._errors import GraphError, Severity, severity_of
from dagflow._graph.internal import RecordedCalls
from dagflow._graph.node import Node
from dagflow._graph.spec import backoff, covers
from dagflow._history.events import (
    NO_DATA,
    Begun,
    Box,
    Ended,
    Entry,
    ErrorData,
    Expanded,
    OfNode,
    OfRun,
    RunEnded,
    RunEnding,
    RunResumed,
    by_whom,
)
from dagflow._history.log import Log
from dagflow._history.records import ENDED, WAITS, RunStatus
from dagflow._history.requests import RequestWriter
from dagflow._scheduler import Change, Scheduler, State, Worker


@dataclass(slots=True)
class Start:
    """Run one attempt at `task`, once the events so far are recorded. It holds its slots."""

    task: LiveNode


@dataclass(slots=True)
class Stop:
    """Cancel the attempts at `task`."""

    task: LiveNode


@dataclass(slots=True, eq=False)
class SetTimer:
    """After `seconds`, pass this to its owner's `fire`."""

    seconds: float
    action: Callable[[], None]
    owner: Execution
    is_deadline: bool = False  # Then first pass on any answers and signals that have come.


@dataclass(slots=True)
class ClearTimer:
    timer: SetTimer


Instruction = Start | Stop | SetTimer | ClearTimer


_new = tuple.__new__
_GRACE_SECONDS = 5.0

_DEADLOCK = (
    "a call waits for a worker or a thread that the call around it holds; raise that worker's "
    "limit, or give the inner call another thread"
)


class Past:
    """A record that an execution is compared with as it goes. See `resume.py` and `reuse.py`."""

    def calls(self, flow: LiveNode) -> RecordedCalls | None:
        """The model and tool calls that this turn of an agent made before."""
        return None

    def adopted(self, builder: LiveNode | None, batch: Batch) -> None:
        """New nodes are about to be listed. Their ids and edges may still be changed."""

    def ready(self, live: LiveNode) -> None:
        """A task, step or wait has all its inputs, and has not begun."""

    def ended(self, live: LiveNode, data: Ended) -> None: ...

    def supply(self) -> None:
        """Give ready nodes their recorded results, before any of them starts."""

    def may_use_cache(self, task: LiveNode) -> bool:
        return True


class Batches(Protocol):
    """Runs the items of `each` nodes. See `_batches`."""

    @property
    def is_busy(self) -> bool: ...

    def ready(self, live: LiveNode) -> None: ...

    def cancelled(self, live: LiveNode, cause: RunEnded) -> None: ...

    def advance(self, *, is_first: bool) -> bool: ...

    def rest(self, *, is_interrupted: bool) -> None: ...

    def change(self, live: LiveNode, record: Record) -> str | None: ...


class Execution:
    batches: Batches | None = None  # Made when the first `each` is ready.
    make_batches: Callable[[], Batches]
    _steering: Steering | None = None  # Made when the first team begins.
    format = 3  # That of the release which began the run.
    sink: LiveNode
    roots: list[LiveNode]  # The sink, and what was started beside it.

    def __init__(
        self,
        settings: Settings,
        log: Log,
        values: Values,
        clock: Callable[[], float],
        *,
        salt: str,
        chance: Callable[[], float],
        durations: Durations | None = None,
        within: Execution | None = None,
    ) -> None:
        """An item of a batch shares the limits of the run that it is `within`."""
        self.settings = settings
        self.log = log
        self.values = values
        self.clock = clock
        self.durations = durations
        self.scheduler: Scheduler[LiveNode] = Scheduler(
            settings.limit, releases=values.frees, within=within.scheduler if within else None
        )
        self.slots = self.scheduler.slots  # A driver vacates a task's slots when an attempt ends.
        self.expander: Expander = Expander(self, within.expander if within else None)
        self.arguments = self.expander.arguments
        self.ledger: Ledger = within.ledger if within else Ledger(settings.budget)
        self.status: RunStatus = "running"
        self.exception: BaseException | None = None  # The root cause, if raised in this process.
        self.waits: Waits = within.waits if within else Waits(self)
        self.ending: tuple[RunEnding, RunEnded] | None = (
            None  # While it undoes: how and why it ends.
        )
        self.deadline: float | None = None
        self.deaths: dict[str, int] = {}  # How often a process has died under each task.
        self.keys: dict[str, str] = {}  # Idempotency keys that were taken over from earlier work.
        self.at_rest: Callable[[Execution], None] = _nothing  # Before it pauses or ends.
        self.pasts: list[Past] = []
        self.calls: Calls | None = None  # Only in a journal.
        self.why: dict[LiveNode, str] = {}  # Why these take no result from the run that is reused.
        # For an `each`: a record with items to lend, their node, and whether it is this run's.
        self.lenders: dict[LiveNode, tuple[Record, str, bool]] = {}
        self.salt, self.chance = salt, chance
        self._cause: RunEnded = NO_DATA
        self._instructions: list[Instruction] = []
        self._timers: dict[SetTimer, None] = {}
        self._run_timer: SetTimer | None = None
        self._alarm: tuple[float, SetTimer] | None = None
        self.abandoned = Abandoned(self)
        self._undoable = self.abandoned.undoable
        self._has_undos = False
        self._grace: SetTimer | None = None
        self._queued: list[LiveNode] = []
        self._overflow: TooManyNodes | None = None

    def emit(
        self,
        kind: str,
        live: LiveNode | None = None,
        data: OfRun | OfNode = NO_DATA,
        value: Any = None,
    ) -> None:
        # As `log.append`, written out, since this runs several times for each node.
        log = self.log
        log.seq += 1
        node, attempt = (None, 0) if live is None else (live.id, live.attempt)
        log.entries.append(_new(Entry, (log.seq, self.clock(), kind, node, attempt, data, value)))

    def start(self, graph: Node[Any]) -> None:
        batch = self._adopt(Wired(graph, graph, []), self.expander.scope, None)
        self.sink = batch.result
        self.emit(
            "expanded", None, {"nodes": self.expander.rows(batch.nodes), "result": self.sink.id}
        )
        self.roots = [self.sink, *batch.beside]
        self.grow(batch.nodes, [*batch.beside, self.sink])

    # What a driver asks

    def advance(self, *, launch: bool = True) -> list[Instruction]:
        """What to do next. With `launch=False` nothing starts, and the run does not end or pause.

        Carrying out a `Stop` frees slots, so call this again after one.
        """
        if launch and self.status == "running":
            self._start_ready()
            self._rest_if_idle()
        if self.status != "running":
            self._clear_timers()
        elif self.ending is None:
            if (timeout := self.settings.timeout) and not self._run_timer and timeout < math.inf:
                self.deadline = self.deadline or self.clock() + timeout
                late = functools.partial(self.stop, "failed", faults.run_timeout(timeout))
                self._run_timer = self._set_timer(max(self.deadline - self.clock(), 0.001), late)
            if self.waits.deadlines or self._alarm:
                self._set_alarm()
        instructions = self._instructions.copy()
        self._instructions.clear()  # Its items add to the same list.
        return instructions

    @property
    def is_busy(self) -> bool:
        return bool(self.scheduler.busy) or (self.batches is not None and self.batches.is_busy)

    def _rest_if_idle(self) -> None:
        if self.abandoned.in_threads and (self.ending or not self.is_busy):
            self._wait_for_late_results()
        elif not self.is_busy:
            self._conclude()

    def touch(self) -> None:
        """Something has changed that no event tells of."""

    @property
    def steering(self) -> Steering:
        self._steering = self._steering or Steering(self)
        return self._steering

    @functools.cached_property
    def requests(self) -> RequestWriter:
        return RequestWriter()

    def _wait_for_late_results(self) -> None:
        """A thread cannot be stopped, so one that was given up may still have its effect."""
        if self._grace not in self._timers:
            self._grace = self._set_timer(_GRACE_SECONDS, self.abandoned.in_threads.clear)

    @property
    def backing_off(self) -> bool:
        """Whether any task waits to be tried again."""
        return any(not timer.is_deadline and timer is not self._run_timer for timer in self._timers)

    def key_of(self, task: LiveNode) -> str:
        return self.keys.get(task.id) or idempotency_key(self.salt, task.id)

    def may_use_cache(self, task: LiveNode) -> bool:
        return all(past.may_use_cache(task) for past in self.pasts)

    # Facts

    def succeed(self, live: LiveNode, held: Any, data: Ended = NO_DATA) -> None:
        """`held` comes from `values`."""
        self._record_success(live, held, data)
        self.scheduler.succeed(live)
        self._drain()

    def attempt_failed(
        self, task: LiveNode, error: BaseException, described: ErrorData | None = None
    ) -> None:
        """Try the task again or fail it. `described` is for an error raised in another process."""
        severity = max(map(severity_of, faults.causes(error)))
        exception = None if described else error
        described = described or describe_error(error, task.id)
        if (delay := self._retry_delay(task, error, severity)) is None:
            return self.fail(task, described, severity, exception)
        self.emit("retrying", task, {"error": echo(described), "delay": delay})
        if delay > 0:
            self._set_timer(delay, functools.partial(self.requeue, task))
        else:
            self.requeue(task)

    def fail(
        self,
        live: LiveNode,
        error: ErrorData,
        severity: Severity,
        exception: BaseException | None = None,
    ) -> None:
        self._record_failure(live, error, severity, exception)
        self._drain()

    def raised(self, live: LiveNode, error: BaseException) -> None:
        """Fail a node that is not tried again."""
        self._record_error(live, error)
        self._drain()

    def requeue(self, task: LiveNode) -> None:
        """Its attempt was given up through no fault of its own, so this uses no retry."""
        self.scheduler.requeue(task)
        self._drain()

    def process_died(self, task: LiveNode) -> None:
        """The process died while the task was running, which the task may have caused."""
        deaths = self.deaths[task.id] = self.deaths.get(task.id, 0) + 1
        self.emit("lost", task)
        if deaths < quarantine.MOST_DEATHS:
            self.requeue(task)
        else:
            self.attempt_failed(task, faults.ProcessDied(task.id, deaths))

    def fire(self, timer: SetTimer) -> None:
        if timer in self._timers:
            del self._timers[timer]
            timer.action()
            self.touch()

    def assign(self, step: LiveNode, name: str) -> None:
        """Give a queued step to the worker of that name, if that one may still take it."""
        untried = [seat for seat, _ in step.untried]
        for worker, _ in step.spec.candidates:
            if worker.name == name and (seat := self.expander.seats(step.spec, worker)) in untried:
                return self._assign(step, seat)

    def publish(self, live: LiveNode, item: Any) -> None:
        live.items = [*live.items, item] if live.published else [item]
        self.emit("published", live, {"item": item, "index": live.published})
        self.scheduler.publish(live)
        self._drain()

    def resume(self, data: RunResumed = NO_DATA) -> None:
        if self.status in ("paused", "pending"):
            self.status = "running"
            self.emit("run_resumed", None, data)

    def interrupt(self) -> None:
        """The driver has given up its attempts, so their tasks are queued again."""
        if self.status == "running":
            for live in self.scheduler.vertices:
                self.scheduler.requeue(live)
            self._drain()
            self._clear_timers()
            self.abandoned.in_threads.clear()
            self.status = "pending"
            self._come_to_rest("run_interrupted", {})

    def stop(
        self, status: RunEnding, error: BaseException | None = None, by: str | None = None
    ) -> None:
        """Cancel all that is unfinished, undo what has finished, and end the run."""
        if self.status not in ENDED and self.ending is None:
            self.exception = error
            self._end(status, {"error": describe_error(error, "")} if error else by_whom(by))

    def unwind(self, status: RunEnding, cause: RunEnded, undone: Collection[str] = ()) -> None:
        """Cancel all that is unfinished, and start the undos, but for those of the `undone`."""
        self.resume()
        self._cancel_all()
        self._clear_timers()
        self.ending, self.expander.max_nodes = (status, cause), math.inf
        record, nodes, roots = Record(self.log.entries), [], []
        scope = self.expander.scope
        finished = {id: call for id, call in self._undoable.items() if id not in undone}
        if (undos := undoing.wire(record, finished)) is not None:
            batch = self._adopt(Wired(undos, undos, []), undoing.scope_in(record, scope), None)
            nodes, roots = batch.nodes, [*batch.beside, batch.result]
        data = Expanded(nodes=self.expander.rows(nodes), result=self.sink.id, ending=status)
        self.log.append(self.clock(), "expanded", None, UNDOS, {**data, **cause})
        self.grow(nodes, roots)

    # What follows

    def _start_ready(self) -> None:
        scheduler, is_first = self.scheduler, True
        while True:
            for past in self.pasts:
                past.supply()
            if self.waits.nodes and self.waits.deliver():
                continue
            if self.batches is not None and self.batches.advance(is_first=is_first):
                is_first = False
                continue
            if (seating := scheduler.next_step()) is None:
                break
            seating[0].execution._assign(*seating)
        if self._overflow is not None:
            self.stop("failed", self._overflow)
        elif self.settings.fail_fast and self.sink.state > State.SUCCEEDED and self._may_end:
            self._finish()
        if self._has_undos:
            self.abandoned.advance()
        while self.batches is not None and self.batches.advance(is_first=False):
            pass  # What has just ended may have stirred items, or begun an undo of theirs.
        while (task := scheduler.next_task()) is not None:
            owner = task.execution
            if not (owner._has_undos and owner.abandoned.holds(task)):
                owner.begin(task)
                self._instructions.append(Start(task))
        if self._queued:
            for live in self._queued:
                if live.state == State.QUEUED:
                    self.emit("queued", live)
            self._queued.clear()

    def begin(self, live: LiveNode) -> None:
        live.attempt += 1
        self.emit("started", live, self._identifiers(live) if self.values.recorded else NO_DATA)

    def note_undoable(self, live: LiveNode) -> None:
        """It has done something that its undo would take back."""
        if live.node is not None:
            self._undoable[live.id], self._has_undos = live.node, True
            self.abandoned.is_checked &= not self.abandoned.has_failures
            live.holders += 1  # Its undo may yet need its value.

    @property
    def _may_end(self) -> bool:
        return self.status == "running" and self.ending is None

    def _identifiers(self, live: LiveNode) -> Begun:
        """What a later run needs to recognise this work, beside its row."""
        data: Begun = {"key": self.keys[live.id]} if live.id in self.keys else {}
        if (inputs := self.expander.identity.inputs(live)) not in (None, live.digest):
            data["given"] = inputs
        if self.calls is not None:
            data.update(self.calls.begin(live, has_inputs=inputs is not None))  # type: ignore[typeddict-item]
        if live in self.why:
            data["why"] = self.why.pop(live)
        return data

    def _conclude(self) -> None:
        """No task can run: the run ends, begins its undos, or pauses."""
        if self.status != "running":
            return
        if self.ending is not None:
            self._record_end(*self.ending)
        elif self.sink.state >= State.SUCCEEDED:
            self._finish()
            self._start_ready()
            if self.abandoned.in_threads:
                self._wait_for_late_results()
        elif not self.waits.nodes:
            self.stop("failed", GraphError(_DEADLOCK))
            self._start_ready()
        elif (deadline := self.waits.next_deadline()) is None or deadline > self.clock():
            self.status = "paused"
            self._come_to_rest("run_paused", {} if deadline is None else {"deadline": deadline})

    def _come_to_rest(self, kind: str, data: Any, value: Any = None) -> None:
        if self.batches is not None:
            self.batches.rest(is_interrupted=kind == "run_interrupted")
        if kind != "run_interrupted":
            self.at_rest(self)
        if self.calls is not None and (moved := self.calls.rest()):
            data = data | {"moved": moved}
        self.emit(kind, None, data or NO_DATA, value)

    def _finish(self) -> None:
        sink = self.sink
        if sink.state != State.SUCCEEDED:
            self.exception = sink.cause.exception
            return self._end("failed", {"error": echo(sink.cause.error)})
        self._cancel_all()
        self.status = "succeeded"
        # Nothing else records what a settle or a gather puts together.
        unrecorded = self.values.recorded and not isinstance(sink.value, Box)
        shown = self.values.shown(sink, sink.value) if unrecorded else None
        final = {}
        if self.calls is not None and any(e.kind == "run_resumed" for e in self.log.entries):
            self.calls.forget()
            tasks = {n.spec.definition for n in self.scheduler.vertices if n.kind in CALLS}
            final["final"] = self.calls.digests(tasks)
        self._come_to_rest("run_succeeded", final, shown)

    def _end(self, status: RunEnding, cause: RunEnded) -> None:
        self._cause = cause
        if (self._undoable or self.abandoned.in_threads) and not _is_over_budget(cause):
            return self.unwind(status, cause)
        self._cancel_all()
        self._record_end(status, cause)

    def _record_end(self, status: RunEnding, cause: RunEnded) -> None:
        if self._has_undos and not _is_over_budget(cause):
            cause = cause | undoing.leftovers(Record(self.log.entries))
        self.status = status
        self._come_to_rest(f"run_{status}", cause)

    def _cancel_all(self) -> None:
        self.scheduler.cancel_all()
        self._drain()

    def grow(self, nodes: list[LiveNode], roots: list[LiveNode]) -> None:
        self.scheduler.add(nodes)
        for root in roots:
            self.scheduler.start(root)
        self._drain()

    def _set_alarm(self) -> None:
        """One timer serves all the waits: it is set for the earliest deadline."""
        deadline = self.waits.next_deadline()
        if self._alarm is not None:
            if self._alarm[0] == deadline and self._alarm[1] in self._timers:
                return
            self._timers.pop(self._alarm[1], None)
            self._instructions.append(ClearTimer(self._alarm[1]))
            self._alarm = None
        if deadline is not None:
            seconds = max(deadline - self.clock(), 0.001)
            timer = self._set_timer(seconds, lambda: self.waits.expire(max(self.clock(), deadline)))
            self._alarm, timer.is_deadline = (deadline, timer), True

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> SetTimer:
        timer = SetTimer(seconds, action, self)
        self._timers[timer] = None
        self._instructions.append(timer)
        return timer

    def _clear_timers(self) -> None:
        """So the run's timeout stops at a pause, and starts afresh after it."""
        self._instructions += map(ClearTimer, self._timers)
        self._timers.clear()
        self._run_timer = self.deadline = self._alarm = None

    def _retry_delay(
        self, task: LiveNode, error: BaseException, severity: Severity
    ) -> float | None:
        retry = task.spec.retry
        if retry is None or not task.retries:
            return None
        try:
            if not covers(retry, error) or not self.scheduler.back_off(task, severity):
                return None
        except Exception:  # A broken predicate must not hide the task's own error.
            return None
        asked = (getattr(cause, "retry_after", None) for cause in faults.causes(error))
        delay = backoff(retry, retry.times - task.retries, self.chance())
        return max([delay, *(each for each in asked if isinstance(each, int | float))])

    def _assign(self, step: LiveNode, seat: Worker) -> None:
        worker = next(
            w for w, _ in step.spec.candidates if self.expander.seats(step.spec, w) is seat
        )
        self.scheduler.seat(step, seat)
        step.attempt += 1
        self.emit("assigned", step, {"worker": worker.name, "limit": worker.limit})
        self._expand(step, worker)
        self._drain()

    def _drain(self) -> None:
        changes = self.scheduler.changes
        while changes:
            change, live = changes.popleft()
            if change == Change.ENDED:
                if not live.over:
                    self._ended(live)
                if self._steering is not None and live in self._steering.watched:
                    self._steering.ended(live)
            elif change == Change.QUEUED:
                self._queued.append(live)
                for past in self.pasts:
                    past.ready(live)
            elif change == Change.RELEASED:
                self._release(live.value)
            elif live.state != State.READY:  # Cancelled since.
                continue
            elif live.kind in WAITS:
                self._wait(live)
            elif live.kind == "each":
                self.batches = self.batches or self.make_batches()
                self.batches.ready(live)
                for past in self.pasts:
                    past.ready(live)
            elif live.spec.definition is not None:
                live.attempt, live.began = 1, self.clock()
                self._expand(live, live.spec.definition.fn)

    def _adopt(self, wired: Wired, scope: Scope, builder: LiveNode | None) -> Batch:
        batch = self.expander.adopt(wired, scope, builder)
        if self._steering is not None:
            self._steering.place(builder, batch, scope)
        self._has_undos = self._has_undos or any(live.spec.undo for live in batch.nodes)
        for past in self.pasts:
            past.adopted(builder, batch)
        return batch

    def _expand(self, live: LiveNode, fn: Callable[..., Any]) -> None:
        """Evaluate a flow, or call the worker that a step was given to."""
        scope = (
            scope_for(live) if live.spec.helm is None else self.steering.scope_of(live.spec.helm)
        )
        started = False
        try:
            self.emit("started", live, self._identifiers(live) if self.values.recorded else NO_DATA)
            started = True
            calls = self.pasts[0].calls(live) if self.pasts else None
            wired = self.expander.evaluate(live, fn, calls)
            if wired.result is None:
                return self._return(live, wired.value)
            batch = self._adopt(wired, scope, live)
            rows = self.expander.rows(batch.nodes)
        except (Exception, SystemExit) as error:
            if not started:
                self.emit("started", live)
            if isinstance(error, TooManyNodes):
                self._overflow = error
            return self._record_error(live, error)
        result = batch.result
        if batch.nodes and batch.nodes[-1] is result:
            result.scope = scope
        self.emit("expanded", live, {"nodes": rows, "result": result.id, "parent": scope.parent})
        if live.kind == "flow":
            live.node = None
        if batch.beside or live.kind == "step":
            live.beside = batch.beside
        self.scheduler.add(batch.nodes, live)
        self.scheduler.open(live, result, batch.beside)
        if self._steering is not None:
            self._steering.follow(live, batch)

    def _return(self, flow: LiveNode, value: Any) -> None:
        data: Ended = {}
        if self.values.recorded and flow.spec.definition and not flow.spec.definition.built_in:
            data["digest"] = self.expander.identity.value(value)
        for need in flow.needs:
            if isinstance(need.value, Box) and need.value.value is value:
                self._record_success(flow, need.value, data | {"from": need.id})
                break
        else:
            self._record_success(flow, self.values.shown(flow, value), data)
        self.scheduler.succeed(flow)

    def _wait(self, live: LiveNode) -> None:
        try:
            args, _ = self.arguments(live)
        except Exception as error:
            return self._record_failure(live, describe_error(error, live.id), Severity.FINAL, error)
        data = self.waits.begin(live, args[0] if args else None)
        if self.values.recorded:
            data |= self._identifiers(live)
        self.emit("waiting", live, data, live.value)
        for past in self.pasts:
            past.ready(live)

    def _ended(self, live: LiveNode) -> None:
        """Record an end that the scheduler worked out, rather than was told of."""
        state, more = live.state, NO_DATA
        if self._steering is not None:
            more = self._steering.endings.pop(live, NO_DATA)
        if state == State.UNUSED:
            return self.emit("skipped", live, {"reason": "unused"})
        if state == State.SUCCEEDED:
            if live.result is not None:
                return self._record_success(live, live.result.value, {"from": live.result.id})
            return self._record_success(live, self._combine(live), more)
        self._close(live, NO_DATA)
        if state == State.CANCELLED:
            live.error = {
                "type": "Cancelled",
                "message": "it was cancelled",
                "node": live.id,
                "code": "",
            }
            live.exception = None
            if live.kind == "task":
                self._instructions.append(Stop(live))
            elif live.kind == "each" and self.batches is not None:
                self.batches.cancelled(live, self._cause if _is_over_budget(self._cause) else {})
            return self.emit("cancelled", live, more)
        data: Ended = {"error": echo(live.cause.error)}
        if state == State.SKIPPED:
            data["reason"] = "upstream"
        elif live.kind == "settle":
            data["reason"] = "quorum"
        self.emit(STATUS[state], live, data)

    def _combine(self, live: LiveNode) -> Any:
        if live.kind == "gather":
            return self.arguments(live)[0][0]
        if live.kind == "otherwise":
            return self.values.shown(live, live.arguments[0][1])
        if live.kind == "part":
            source = live.needs[0]
            return source.items[live.position] if live.position < source.published else None
        return [*map(outcome_of, live.needs)]

    def _record_success(self, live: LiveNode, held: Any, data: Ended) -> None:
        live.value = held
        if live.spec.undo and live.node is not None and data.get("source") != "":
            self.note_undoable(live)
        data = self._close(live, data)
        if isinstance(held, Box):
            held.users += 1
        self.emit("succeeded", live, data, held)
        definition = live.spec.definition
        if live.began is not None and definition is not None and self.durations is not None:
            self.durations.observe(definition, live.spec.name, self.clock() - live.began)
            if (worker := self.expander.workers.get(definition)) is not None:
                worker.latency = definition.latency or 0.0

    def _record_error(self, live: LiveNode, error: BaseException) -> None:
        self._record_failure(live, describe_error(error, live.id), severity_of(error), error)

    def _record_failure(
        self, live: LiveNode, error: ErrorData, severity: Severity, exception: BaseException | None
    ) -> None:
        data: Ended = {"error": error, "severity": int(severity)}
        data = self._close(live, data)
        live.error, live.exception = error, exception
        self.emit("failed", live, data)
        self.scheduler.fail(live, severity)

    def _close(self, live: LiveNode, data: Ended) -> Ended:
        for past in self.pasts:
            past.ended(live, data)
        live.over = True
        live.node = None
        if self._has_undos and ("error" in data or live.state > State.SUCCEEDED):
            self.abandoned.has_failures, self.abandoned.is_checked = True, False
        if live.kind in WAITS:
            self.waits.end(live, timed_out="error" in data and data["error"]["code"] == "timeout")
        more = self.calls and self.calls.end(live)
        return cast(Ended, {**data, **more}) if more else data

    @staticmethod
    def _release(held: Any) -> None:
        if isinstance(held, Box) and held.users:
            held.users -= 1
            if not held.users:
                held.drop()


def _nothing(_: object) -> None: ...


def _is_over_budget(cause: RunEnded) -> bool:
    """Such a run has not failed for good: it goes on under a larger budget."""
    return "error" in cause and cause["error"]["code"] == "over_budget"
