"""One run of a graph, and the one owner of its lifecycle. It does no IO.

A driver reports facts, such as `succeed`, `attempt_failed` and `fire`. After each one it calls
`advance`, which gives the instructions to carry out. Everything that happens becomes an event in
the log. `opening.py` makes an `Execution`, new or from its record.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

from dagflow._engine import approvals, faults, quarantine
from dagflow._engine.budget import Ledger
from dagflow._engine.expansion import Batch, Durations, Expander, TooManyNodes, Wired, scope_for
from dagflow._engine.faults import describe_error, echo
from dagflow._engine.instructions import ClearTimer, Instruction, SetTimer, Start, Stop
from dagflow._engine.live_node import LiveNode, Scope
from dagflow._engine.settings import Settings
from dagflow._engine.values import Values, value_of
from dagflow._errors import GraphError, Rejected, Severity, severity_of
from dagflow._graph.internal import RecordedCalls
from dagflow._graph.node import Node
from dagflow._graph.primitives import Outcome
from dagflow._graph.spec import backoff, covers
from dagflow._history.box import ABSENT, Box
from dagflow._history.events import NO_DATA, Data, Entry, ErrorData
from dagflow._history.log import Log
from dagflow._history.records import ENDED, Failure, NodeStatus, RunStatus
from dagflow._scheduler import Change, Scheduler, State, Worker

_STATUS: dict[int, NodeStatus] = {
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.SKIPPED: "skipped",
    State.CANCELLED: "cancelled",
}
_new = tuple.__new__

_DEADLOCK = (
    "a call waits for a worker or a thread that the call around it holds; raise that worker's "
    "limit, or give the inner call another thread"
)


class Past:
    """A record that an execution is compared with as it goes. See `resume.py` and `reuse.py`."""

    def calls(self, flow: LiveNode) -> RecordedCalls | None:
        """The model and tool calls that this turn of an agent made before."""
        return None

    def adopted(self, maker: LiveNode | None, batch: Batch) -> None:
        """New nodes are about to be listed. Their ids and edges may still be changed."""

    def ready(self, live: LiveNode) -> None:
        """A task, step or approval has all its inputs, and has not begun."""

    def ended(self, live: LiveNode, data: Data) -> None: ...

    def supply(self) -> None:
        """Give ready nodes their recorded results, before any of them starts."""

    def may_use_cache(self, task: LiveNode) -> bool:
        return True


class Execution:
    sink: LiveNode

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
    ) -> None:
        self.log = log
        self.values = values
        self.clock = clock
        self.durations = durations
        self.scheduler: Scheduler[LiveNode] = Scheduler(settings.limit, releases=values.frees)
        self.slots = self.scheduler.slots  # A driver vacates a task's slots when an attempt ends.
        self.expander = Expander(settings.max_nodes, durations, recorded=values.recorded)
        self.arguments = self.expander.arguments
        self.ledger = Ledger(settings.budget)
        self.status: RunStatus = "running"
        self.exception: BaseException | None = None  # The root cause, if raised in this process.
        self.waiting: dict[str, LiveNode] = {}
        self.deadline: float | None = None
        self.deaths: dict[str, int] = {}  # How often a process has died under each task.
        self.keys: dict[str, str] = {}  # Idempotency keys that were taken over from earlier work.
        self.pasts: list[Past] = []
        self.settings = settings
        self._salt, self._chance = salt, chance
        self._instructions: list[Instruction] = []
        self._timers: dict[SetTimer, None] = {}
        self._run_timer: SetTimer | None = None
        self._queued: list[LiveNode] = []
        self._overflow: TooManyNodes | None = None

    def emit(
        self, kind: str, live: LiveNode | None = None, data: Data = NO_DATA, value: Any = None
    ) -> None:
        # As `log.append`, written out, since this runs several times for each node.
        log = self.log
        log.seq += 1
        node, attempt = (None, 0) if live is None else (live.id, live.attempt)
        log.entries.append(_new(Entry, (log.seq, self.clock(), kind, node, attempt, data, value)))

    def start(self, graph: Node[Any]) -> None:
        batch = self._adopt(Wired(graph, graph, []), Scope(), None)
        self.sink = batch.result
        self.emit(
            "expanded", None, {"nodes": self.expander.rows(batch.nodes), "result": self.sink.id}
        )
        self.scheduler.add(batch.nodes)
        for root in (*batch.beside, self.sink):
            self.scheduler.start(root)
        self._drain()

    # What a driver asks

    def advance(self, *, launch: bool = True) -> list[Instruction]:
        """What to do next. With `launch=False` nothing starts, and the run does not end or pause.

        Carrying out a `Stop` frees slots, so call this again after one.
        """
        if launch and self.status == "running":
            self._start_ready()
            if not self.scheduler.busy:
                self._conclude()
        if self.status != "running":
            self._clear_timers()
        elif (timeout := self.settings.timeout) and not self._run_timer and timeout < math.inf:
            self.deadline = self.deadline or self.clock() + timeout
            late = functools.partial(self.stop, "failed", faults.run_timeout(timeout))
            self._run_timer = self._set_timer(max(self.deadline - self.clock(), 0.001), late)
        instructions, self._instructions = self._instructions, []
        return instructions

    @property
    def backing_off(self) -> bool:
        """Whether any task waits to be tried again."""
        return len(self._timers) > (self._run_timer is not None)

    def key_of(self, task: LiveNode) -> str:
        return self.keys.get(task.id) or idempotency_key(self._salt, task.id)

    def may_use_cache(self, task: LiveNode) -> bool:
        return all(past.may_use_cache(task) for past in self.pasts)

    # Facts

    def succeed(self, live: LiveNode, held: Any, data: Data = NO_DATA) -> None:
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

    def decide(self, id: str, decision: approvals.Decision) -> None:
        """Raises `GraphError`, and changes nothing, if the node is not waiting or the edit bad."""
        live = self.waiting.get(id)
        if live is None:
            raise GraphError(f"{id!r} is not waiting for approval")
        edited = decision.approved and decision.value is not ABSENT
        held = live.value
        if edited:
            held = self.values.exact(
                live, *approvals.validated(live, value_of(live), decision.value)
            )
        self.emit("decided", live, {"approved": decision.approved, "edited": edited})
        if decision.approved:
            self.succeed(live, held, {"edited": True} if edited else {"from": id})
        else:
            self._record_error(live, Rejected(decision.reason or "no reason was given"))
            self._drain()

    def resume(self, data: Data = NO_DATA) -> None:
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
            self.status = "pending"
            self.emit("run_interrupted")

    def stop(self, status: RunStatus, error: BaseException | None = None) -> None:
        """End the run at once, as cancelled or failed."""
        if self.status in ENDED:
            return
        self.scheduler.cancel_all()
        self._drain()
        self.status, self.exception = status, error
        self.emit(f"run_{status}", None, {"error": describe_error(error, "")} if error else NO_DATA)

    # What follows

    def _start_ready(self) -> None:
        scheduler = self.scheduler
        while True:
            for past in self.pasts:
                past.supply()
            if (seating := scheduler.next_step()) is None:
                break
            self._assign(*seating)
        if self._overflow is not None:
            self.stop("failed", self._overflow)
        elif self.settings.fail_fast and self.sink.state > State.SUCCEEDED:
            self._finish()
        while (task := scheduler.next_task()) is not None:
            task.attempt += 1
            self.emit("started", task, self._identifiers(task) if self.values.recorded else NO_DATA)
            self._instructions.append(Start(task))
        if self._queued:
            for live in self._queued:
                if live.state == State.QUEUED:
                    self.emit("queued", live)
            self._queued.clear()

    def _identifiers(self, live: LiveNode) -> Data:
        """What a later run needs to recognise this work, beside its row."""
        data: Data = {"key": self.keys[live.id]} if live.id in self.keys else {}
        if (inputs := self.expander.identity.inputs(live)) not in (None, live.digest):
            data["given"] = inputs
        return data

    def _conclude(self) -> None:
        """No task can run: the run has ended, or is paused."""
        if self.status != "running":
            return
        if self.sink.state >= State.SUCCEEDED:
            self._finish()
        elif self.waiting:
            self.status = "paused"
            self.emit("run_paused")
        else:
            self.stop("failed", GraphError(_DEADLOCK))

    def _finish(self) -> None:
        self.scheduler.cancel_all()
        self._drain()
        sink = self.sink
        if sink.state == State.SUCCEEDED:
            self.status = "succeeded"
            # Nothing else records what a settle or a gather puts together.
            unrecorded = self.values.recorded and not isinstance(sink.value, Box)
            shown = self.values.shown(sink, sink.value) if unrecorded else None
            self.emit("run_succeeded", None, NO_DATA, shown)
        else:
            self.status, self.exception = "failed", sink.cause.exception
            self.emit("run_failed", None, {"error": echo(sink.cause.error)})

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> SetTimer:
        timer = SetTimer(seconds, action)
        self._timers[timer] = None
        self._instructions.append(timer)
        return timer

    def _clear_timers(self) -> None:
        """So the run's timeout stops at a pause, and starts afresh after it."""
        self._instructions += map(ClearTimer, self._timers)
        self._timers.clear()
        self._run_timer = self.deadline = None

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
        delay = backoff(retry, retry.times - task.retries, self._chance())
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
            elif change == Change.QUEUED:
                self._queued.append(live)
                for past in self.pasts:
                    past.ready(live)
            elif change == Change.RELEASED:
                self._release(live.value)
            elif live.state != State.READY:  # Cancelled since.
                continue
            elif live.kind == "approval":
                self._ask(live)
            elif live.spec.definition is not None:
                live.attempt, live.began = 1, self.clock()
                self._expand(live, live.spec.definition.fn)

    def _adopt(self, wired: Wired, scope: Scope, maker: LiveNode | None) -> Batch:
        batch = self.expander.adopt(wired, scope, maker)
        for past in self.pasts:
            past.adopted(maker, batch)
        return batch

    def _expand(self, live: LiveNode, fn: Callable[..., Any]) -> None:
        """Evaluate a flow, or call the worker that a step was given to."""
        scope = scope_for(live)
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
        self.scheduler.add(batch.nodes, live)
        self.scheduler.open(live, result, batch.beside)

    def _return(self, flow: LiveNode, value: Any) -> None:
        data: Data = {}
        if self.values.recorded and flow.spec.definition and not flow.spec.definition.built_in:
            data["digest"] = self.expander.identity.value(value)
        for need in flow.needs:
            if isinstance(need.value, Box) and need.value.value is value:
                self._record_success(flow, need.value, data | {"from": need.id})
                break
        else:
            self._record_success(flow, self.values.shown(flow, value), data)
        self.scheduler.succeed(flow)

    def _ask(self, live: LiveNode) -> None:
        data: Data = {"question": live.spec.question}
        try:
            (value,), _ = self.arguments(live)
        except Exception as error:
            return self._record_failure(live, describe_error(error, live.id), Severity.FINAL, error)
        if (source := approvals.source_of(live)) and isinstance(source.value, Box):
            live.value, data["from"] = source.value, source.id
        else:
            live.value = self.values.shown(live, value)
        if self.values.recorded:
            data |= self._identifiers(live)
            data["schema"] = approvals.schema_of(live, value)
        self.waiting[live.id] = live
        self.emit("waiting", live, data, live.value)
        for past in self.pasts:
            past.ready(live)

    def _ended(self, live: LiveNode) -> None:
        """Record an end that the scheduler worked out, rather than was told of."""
        state = live.state
        if state == State.UNUSED:
            return self.emit("skipped", live, {"reason": "unused"})
        if state == State.SUCCEEDED:
            if live.result is not None:
                return self._record_success(live, live.result.value, {"from": live.result.id})
            return self._record_success(live, self._combine(live), NO_DATA)
        self._close(live, NO_DATA)
        if state == State.CANCELLED:
            live.error = {"type": "Cancelled", "message": "it was cancelled", "node": live.id}
            live.exception = None
            if live.kind == "task":
                self._instructions.append(Stop(live))
            return self.emit("cancelled", live)
        data: Data = {"error": echo(live.cause.error)}
        if state == State.SKIPPED:
            data["reason"] = "upstream"
        elif live.kind == "settle":
            data["reason"] = "quorum"
        self.emit(_STATUS[state], live, data)

    def _combine(self, live: LiveNode) -> Any:
        if live.kind == "gather":
            return self.arguments(live)[0][0]
        if live.kind == "otherwise":
            return self.values.shown(live, live.arguments[0][1])
        if live.kind == "part":
            source = live.needs[0]
            return source.items[live.position] if live.position < source.published else None
        return [*map(_outcome, live.needs)]

    def _record_success(self, live: LiveNode, held: Any, data: Data) -> None:
        live.value = held
        self._close(live, data)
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
        data: Data = {"error": error, "severity": int(severity)}
        self._close(live, data)
        live.error, live.exception = error, exception
        self.emit("failed", live, data)
        self.scheduler.fail(live, severity)

    def _close(self, live: LiveNode, data: Data) -> None:
        for past in self.pasts:
            past.ended(live, data)
        live.over = True
        live.node = None
        if live.kind == "approval":
            self.waiting.pop(live.id, None)

    @staticmethod
    def _release(held: Any) -> None:
        if isinstance(held, Box) and held.users:
            held.users -= 1
            if not held.users:
                held.drop()


def _outcome(member: LiveNode) -> Outcome[Any]:
    if member.state == State.CANCELLED:
        return Outcome(member.id, "cancelled")
    if not member.over:  # Whether it had started depends on slots, so a resume may differ.
        return Outcome(member.id, "pending")
    if member.state == State.SUCCEEDED:
        return Outcome(member.id, "succeeded", value_of(member))
    return Outcome(member.id, _STATUS[member.state], None, Failure(**member.cause.error))


def idempotency_key(salt: str, node: str) -> str:
    text = f"{salt}/{node}".encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=16).hexdigest()
