"""One run of a graph, with no IO: facts come in, and events and tasks to start come out.

A driver calls `start`, then `take` after every fact, and `conclude` when nothing is in flight.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dagflow._engine import approvals
from dagflow._engine.expansion import Durations, Expander, TooManyNodes, scope_for
from dagflow._engine.live_node import LiveNode, Scope, describe_error, echo
from dagflow._engine.settings import Settings
from dagflow._engine.values import Values, value_of
from dagflow._errors import GraphError, Rejected, Severity, severity_of
from dagflow._graph.node import Node, fill
from dagflow._graph.primitives import Outcome
from dagflow._history.box import ABSENT, Box
from dagflow._history.fold import Entry
from dagflow._history.log import Log
from dagflow._history.records import Failure, NodeStatus, RunStatus
from dagflow._scheduler import Change, Scheduler, State, Worker

_STATUS: dict[int, NodeStatus] = {
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.SKIPPED: "skipped",
    State.CANCELLED: "cancelled",
}


class Execution:
    sink: LiveNode

    def __init__(
        self,
        settings: Settings,
        log: Log,
        values: Values,
        clock: Callable[[], float],
        durations: Durations | None = None,
    ) -> None:
        self.log = log
        self.values = values
        self.clock = clock
        self.durations = durations
        self.scheduler: Scheduler[LiveNode] = Scheduler(settings.limit, releases=values.frees)
        self.expander = Expander(settings.max_nodes, durations, digests=values.recorded)
        self.status: RunStatus = "running"
        self.exception: BaseException | None = None  # The root cause, if raised in this process.
        self.waiting: dict[str, LiveNode] = {}
        self.unwanted: list[LiveNode] = []  # Cancelled tasks, whose attempts the driver must stop.
        self._fail_fast = settings.fail_fast
        self._queued: list[LiveNode] = []
        self._overflow: TooManyNodes | None = None

    def emit(
        self, kind: str, live: LiveNode | None = None, data: Any = None, value: Any = None
    ) -> None:
        log = self.log
        log.seq += 1
        if live is None:
            log.entries.append((log.seq, self.clock(), kind, None, 0, data, value))
        else:
            log.entries.append((log.seq, self.clock(), kind, live.id, live.attempt, data, value))

    def record(self, entries: list[Entry]) -> None:
        """Add the events that a replay worked out, as of now."""
        for entry in entries:
            self.log.seq += 1
            self.log.entries.append((self.log.seq, self.clock(), *entry[2:]))

    # What a driver asks

    def start(self, graph: Node[Any]) -> None:
        batch, rows = self.expander.adopt(graph, Scope(), None)
        self.sink = batch[-1]
        self.emit("expanded", None, {"nodes": rows, "result": self.sink.id})
        self.scheduler.add(batch)
        self.scheduler.start(self.sink)
        self._drain()

    def take(self) -> list[LiveNode]:
        """The tasks to start now. Each holds its slots until the driver vacates them."""
        scheduler = self.scheduler
        while (seating := scheduler.next_step()) is not None:
            self.assign(*seating)
        if self._overflow is not None:
            self.stop("failed", self._overflow)
        elif self._fail_fast and self.sink.state > State.SUCCEEDED:
            self._finish()
        tasks = []
        while (task := scheduler.next_task()) is not None:
            task.attempt += 1
            self.emit("started", task)
            tasks.append(task)
        if self._queued:
            for live in self._queued:
                if live.state == State.QUEUED:
                    self.emit("queued", live)
            self._queued.clear()
        return tasks

    def arguments(self, live: LiveNode) -> tuple[list[Any], dict[str, Any]]:
        node = live.node
        assert node is not None
        if not node._needs:
            return [*node._args], node._kwargs or {}
        known = self.expander.known
        args = [
            value_of(known[arg._serial]) if type(arg) is Node else fill(arg, self._value_of)
            for arg in node._args
        ]
        if not node._kwargs:
            return args, {}
        return args, {name: fill(arg, self._value_of) for name, arg in node._kwargs.items()}

    def conclude(self) -> None:
        """No task can run: the run has ended, or is paused."""
        if self.status != "running":
            return
        if self.sink.state >= State.SUCCEEDED:
            self._finish()
        elif self.waiting:
            self.status = "paused"
            self.emit("run_paused")
        else:
            self.stop("failed", GraphError("steps wait for seats that only their own end can free"))

    # Facts

    def succeed(self, live: LiveNode, held: Any, data: dict[str, Any] | None = None) -> None:
        """`held` comes from `values`."""
        self._record_success(live, held, data)
        self.scheduler.succeed(live)
        self._drain()

    def retry(
        self,
        live: LiveNode,
        error: BaseException,
        chance: float,
        described: dict[str, str] | None = None,
    ) -> float | None:
        """If the task may try again, the seconds to wait before `requeue`. `chance` is jitter."""
        retry = live.spec.retry
        if retry is None or not live.retries:
            return None
        try:
            if not retry._covers(error) or not self.scheduler.back_off(live, severity_of(error)):
                return None
        except Exception:  # A broken predicate must not hide the task's own error.
            return None
        delay = retry._delay(retry.times - live.retries, chance)
        asked = getattr(error, "retry_after", None)
        if isinstance(asked, int | float) and asked > delay:
            delay = asked
        described = described or describe_error(error, live.id)
        self.emit("retrying", live, {"error": echo(described), "delay": delay})
        return delay

    def requeue(self, live: LiveNode) -> None:
        self.scheduler.requeue(live)
        self._drain()

    def fail(self, live: LiveNode, error: BaseException) -> None:
        self.fail_as(live, describe_error(error, live.id), severity_of(error), error)

    def fail_as(
        self,
        live: LiveNode,
        error: dict[str, str],
        severity: Severity,
        exception: BaseException | None = None,
    ) -> None:
        self._record_failure(live, error, severity, exception)
        self._drain()

    def assign(self, step: LiveNode, seat: Worker) -> None:
        workers = self.expander.workers
        worker = next(w for w, _ in step.spec.candidates if workers[w._definition] is seat)
        self.scheduler.seat(step, seat)
        step.attempt += 1
        self.emit("assigned", step, {"worker": worker.name, "limit": worker.limit})
        self._expand(step, worker)
        self._drain()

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
            self.fail(live, Rejected(decision.reason or "no reason was given"))

    def resume(self, data: dict[str, Any] | None = None) -> None:
        if self.status in ("paused", "pending"):
            self.status = "running"
            self.emit("run_resumed", None, data or {})

    def interrupt(self) -> None:
        """The driver has given up its attempts, so their tasks are queued again."""
        if self.status == "running":
            for live in self.scheduler.vertices:
                self.scheduler.requeue(live)
            self._drain()
            self.status = "pending"
            self.emit("run_interrupted")

    def stop(self, status: RunStatus, error: BaseException | None = None) -> None:
        """End the run at once, as cancelled or failed."""
        if self.status in ("succeeded", "failed", "cancelled"):
            return
        self.scheduler.cancel_all()
        self._drain()
        self.status, self.exception = status, error
        self.emit(f"run_{status}", None, error and {"error": describe_error(error, "")})

    # What follows

    def _finish(self) -> None:
        if self.status != "running":
            return
        self.scheduler.cancel_all()
        self._drain()
        sink = self.sink
        if sink.state == State.SUCCEEDED:
            self.status = "succeeded"
            # Nothing else records what a settle or a gather puts together.
            unrecorded = self.values.recorded and not isinstance(sink.value, Box)
            shown = self.values.shown(sink, sink.value) if unrecorded else None
            self.emit("run_succeeded", None, None, shown)
        else:
            self.status, self.exception = "failed", sink.cause.exception
            self.emit("run_failed", None, {"error": echo(sink.cause.error)})

    def _value_of(self, node: Node[Any]) -> Any:
        return value_of(self.expander.known[node._serial])

    def _drain(self) -> None:
        changes = self.scheduler.changes
        while changes:
            change, live = changes.popleft()
            if change == Change.ENDED:
                if not live.over:
                    self._ended(live)
            elif change == Change.QUEUED:
                self._queued.append(live)
            elif change == Change.RELEASED:
                self._release(live.value)
            elif live.state != State.READY:  # Cancelled since.
                continue
            elif live.kind == "approval":
                self._ask(live)
            else:
                assert live.spec.definition is not None
                live.attempt, live.began = 1, self.clock()
                self._expand(live, live.spec.definition.fn)

    def _expand(self, live: LiveNode, fn: Callable[..., Any]) -> None:
        """Evaluate a flow, or call the worker that a step was given to."""
        self.emit("started", live)
        scope = scope_for(live)
        try:
            args, kwargs = self.arguments(live)
            value, node = self.expander.evaluate(live.spec.name, fn, args, kwargs)
            if node is None:
                return self._return(live, value)
            batch, rows = self.expander.adopt(node, scope, live)
        except Exception as error:
            if isinstance(error, TooManyNodes):
                self._overflow = error
            error_data = describe_error(error, live.id)
            return self._record_failure(live, error_data, severity_of(error), error)
        known = self.expander.known
        result = known[node._serial]
        if batch and batch[-1] is result:
            result.scope = scope
        self.emit("expanded", live, {"nodes": rows, "result": result.id, "parent": scope.parent})
        if live.kind == "flow":
            live.node = None
        self.scheduler.add(batch, live)
        self.scheduler.open(live, result, [known[other._serial] for other in node._starts])

    def _return(self, flow: LiveNode, value: Any) -> None:
        data = {"digest": self.expander.digest(value)} if self.values.recorded else {}
        for need in flow.needs:
            if isinstance(need.value, Box) and need.value.value is value:
                self._record_success(flow, need.value, {**data, "from": need.id})
                break
        else:
            self._record_success(flow, self.values.shown(flow, value), data)
        self.scheduler.succeed(flow)

    def _ask(self, live: LiveNode) -> None:
        assert live.node is not None and live.spec.metadata is not None
        data = {"question": live.spec.metadata["question"]}
        try:
            (value,), _ = self.arguments(live)
        except Exception as error:
            return self._record_failure(live, describe_error(error, live.id), Severity.FINAL, error)
        if type(live.node._args[0]) is Node and isinstance(live.needs[0].value, Box):
            live.value, data["from"] = live.needs[0].value, live.needs[0].id
        else:
            live.value = self.values.shown(live, value)
        if self.values.recorded:
            data["schema"] = approvals.schema_of(live, value)
        self.waiting[live.id] = live
        self.emit("waiting", live, data, live.value)

    def _ended(self, live: LiveNode) -> None:
        """Record an end that the scheduler worked out, rather than was told of."""
        state = live.state
        if state == State.UNUSED:
            return self.emit("skipped", live, {"reason": "unused"})
        if state == State.SUCCEEDED:
            if live.result is not None:
                return self._record_success(live, live.result.value, {"from": live.result.id})
            return self._record_success(live, self._combine(live), None)
        self._close(live)
        if state == State.CANCELLED:
            live.error = {"type": "Cancelled", "message": "it was cancelled", "node": live.id}
            live.exception = None
            if live.kind == "task":
                self.unwanted.append(live)
            return self.emit("cancelled", live)
        data: dict[str, Any] = {"error": echo(live.cause.error)}
        if state == State.SKIPPED:
            data["reason"] = "upstream"
        elif live.kind == "settle":
            data["reason"] = "quorum"
        self.emit(_STATUS[state], live, data)

    def _combine(self, live: LiveNode) -> Any:
        assert live.node is not None
        if live.kind == "gather":
            return fill(live.node._args[0], self._value_of)
        if live.kind == "otherwise":
            return self.values.shown(live, live.node._args[1])
        if live.kind == "part":
            source = live.needs[0]
            return source.items[live.quorum] if live.quorum < source.published else None
        return [self._outcome(member) for member in live.needs[: len(live.node._args)]]

    @staticmethod
    def _outcome(member: LiveNode) -> Outcome[Any]:
        if member.state == State.CANCELLED:
            return Outcome(member.id, "cancelled")
        if not member.over:  # Whether it had started depends on slots, so a resume may differ.
            return Outcome(member.id, "pending")
        if member.state == State.SUCCEEDED:
            return Outcome(member.id, "succeeded", value_of(member))
        return Outcome(member.id, _STATUS[member.state], None, Failure(**member.cause.error))

    def _record_success(self, live: LiveNode, held: Any, data: dict[str, Any] | None) -> None:
        self._close(live)
        live.value = held
        if isinstance(held, Box):
            held.users += 1
        self.emit("succeeded", live, data, held)
        definition = live.spec.definition
        if live.began is not None and definition is not None and self.durations is not None:
            self.durations.observe(definition, live.spec.name, self.clock() - live.began)
            if (worker := self.expander.workers.get(definition)) is not None:
                worker.latency = definition.latency or 0.0

    def _record_failure(
        self,
        live: LiveNode,
        error: dict[str, str],
        severity: Severity,
        exception: BaseException | None,
    ) -> None:
        self._close(live)
        live.error, live.exception = error, exception
        self.emit("failed", live, {"error": error, "severity": int(severity)})
        self.scheduler.fail(live, severity)

    def _close(self, live: LiveNode) -> None:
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
