"""The state machine of a run.

Facts come in as method calls. What follows from them goes out in `changes`, in order, and tasks
and steps that may start are taken from `next_task` and `next_step`.

- **No rounds.** Each vertex counts its unmet inputs, and is ready when the count reaches zero.
- **Demand.** Only what the sink wants is started, so a fallback lies dormant until it is needed.
- **Recovery** goes: retry, another worker, fallback, cascade. A failure's severity rules out the
  early ones. A cascade leaves independent branches running; only a settle that ends early
  cancels, and only what no other consumer holds.
- **No recursion.** When a vertex ends, its dependents are put on a queue and updated in turn,
  so a chain of any length needs no stack.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Final, Generic, TypeVar

from dagflow._errors import Severity
from dagflow._scheduler.queues import StepQueue, TaskQueue, Worker
from dagflow._scheduler.vertex import State, Vertex

V = TypeVar("V", bound=Vertex)
_THREADS = 64
_by_index = attrgetter("index")


class Change:
    ENDED: Final = 0  # It has its final state, or is unused.
    READY: Final = 1  # Evaluate this flow, or begin this wait.
    QUEUED: Final = 2
    RELEASED: Final = 3  # No consumer needs its value any more.


class Scheduler(Generic[V]):
    def __init__(
        self,
        limit: int | None = None,
        *,
        releases: bool = False,
        within: Scheduler[V] | None = None,
    ) -> None:
        """An item of a batch has the slots and seats of the run that it is `within`."""
        self._releases = releases  # Whether anyone wants to hear of values that can be freed.
        self.changes: deque[tuple[int, V]] = deque()
        self.vertices: list[V] = []
        self.busy = 0  # Tasks that are queued, running or backing off.
        self.slots: TaskQueue[V] = within.slots if within else TaskQueue(limit, _THREADS)
        self._seats: StepQueue[V] = within._seats if within else StepQueue()
        self._news: deque[tuple[V, V]] = deque()
        self._rank: float | None = None
        self._offset = 0

    def put_in_line(self, rank: float, offset: int) -> None:
        """For an item: its vertices have one rank, so that earlier items go first."""
        self._rank, self._offset = rank, offset

    def share(self, run: Scheduler[V], seats: Mapping[Worker, Worker]) -> None:
        """Move what is queued to the run's queues, where `seats` stand for its own."""
        if self.slots is run.slots:
            return
        self.slots, self._seats = run.slots, run._seats
        for vertex in self.vertices:
            if vertex.kind == "step":
                vertex.untried = tuple((seats[worker], match) for worker, match in vertex.untried)
                if vertex.seat is not None:
                    vertex.seat = seats[vertex.seat]
                    vertex.seat.active += 1
            if vertex.state == State.QUEUED:
                (self._seats if vertex.kind == "step" else self.slots).push(vertex)

    # Growing the graph

    def add(self, batch: Sequence[V], builder: V | None = None) -> None:
        """Take in new vertices, in wiring order, and rank them. None is wanted yet."""
        first = self._offset + len(self.vertices)
        for index, vertex in enumerate(batch, first):
            vertex.index = index
        self.vertices += batch
        if self._rank is not None:
            for vertex in batch:
                vertex.rank = self._rank
                for need in vertex.needs:
                    need.holders += 1
            return
        top = 0.0
        for vertex in reversed(batch):
            rank = vertex.rank = vertex.rank + vertex.estimate
            if rank > top:
                top = rank
            for need in vertex.needs:
                need.holders += 1
                if need.rank < rank and need.index >= first:
                    need.rank = rank
        if builder is not None:
            # What follows the flow follows its nodes, and its own estimate stands if it is larger.
            after = builder.rank - min(builder.estimate, top)
            for vertex in batch:
                vertex.rank += after

    def start(self, sink: V) -> None:
        sink.holders += 1
        self._want(sink)
        self._spread()

    def open(self, vertex: V, result: V, others: Sequence[V] = ()) -> None:
        """A flow or a seated step takes the value of `result`. `others` start beside it."""
        vertex.state = State.OPEN
        vertex.result = result
        before, vertex.held = vertex.held, [result, *others]
        if vertex.kind == "step":  # Another worker may need its inputs.
            vertex.held += vertex.needs
        for held in vertex.held:
            held.holders += 1
        for wanted in (*others, result):
            self._want(wanted)
        self._release(before, cancel=False)
        self._listen(vertex, result)
        self._spread()

    # Starting work

    def next_task(self) -> V | None:
        """A task to run now. Give its slots back through `slots` when the attempt is over."""
        task = self.slots.pop()
        if task is not None:
            task.state = State.RUNNING
        return task

    def next_step(self) -> tuple[V, Worker] | None:
        return self._seats.peek()

    def seat(self, step: V, worker: Worker) -> None:
        step.state = State.READY
        step.seat = worker
        step.untried = tuple(pair for pair in step.untried if pair[0] is not worker)
        worker.active += 1

    # Facts

    def succeed(self, vertex: V) -> None:
        self._end(vertex, State.SUCCEEDED)
        self._spread()

    def back_off(self, task: V, severity: Severity) -> bool:
        """Use up a retry if this failure allows one. Call `requeue` after the wait."""
        if severity > Severity.ORDINARY or not task.retries:
            return False
        task.retries -= 1
        task.state = State.BACKOFF
        return True

    def requeue(self, task: V) -> None:
        """Queue a task again, after its backoff or an interruption."""
        if task.state in (State.RUNNING, State.BACKOFF):
            task.state = State.QUEUED
            self.slots.push(task)
            self.changes.append((Change.QUEUED, task))

    def fail(self, vertex: V, severity: Severity) -> None:
        vertex.cause = vertex
        vertex.severity = severity
        self._end(vertex, State.FAILED)
        self._spread()

    def publish(self, task: V) -> None:
        task.published += 1
        for other in task.dependents:
            if other.kind == "part" and other.state == State.BLOCKED:
                self._try_part(other)
        self._spread()

    def drop(self, vertices: Sequence[V]) -> list[V]:
        """Cancel these, and what only they need, whoever waits for them. Gives all of those."""
        first, held = len(self.changes), list[V]()
        for vertex in vertices:
            if State.UNUSED < vertex.state < State.SUCCEEDED:
                held += self._cancel(vertex)
        self._release(held, cancel=True)
        dropped = [v for _, v in islice(self.changes, first, None) if v.state == State.CANCELLED]
        self._spread()
        return dropped

    def cancel_all(self) -> None:
        for vertex in self.vertices:
            if vertex.state < State.SUCCEEDED and vertex.state != State.UNUSED:
                vertex.held = ()
                self._cancel(vertex)
        self._news.clear()

    # What follows

    def _want(self, root: V) -> None:
        woken = []
        stack = [root]
        while stack:
            vertex = stack.pop()
            if vertex.state > State.UNUSED:
                continue
            if vertex.state == State.UNUSED:
                vertex.held = vertex.needs
                for need in vertex.needs:
                    need.holders += 1
            vertex.state = State.BLOCKED
            woken.append(vertex)
            stack += vertex.needs[:1] if vertex.kind == "otherwise" else vertex.needs
        woken.sort(key=_by_index)
        for vertex in woken:
            needs = vertex.needs[:1] if vertex.kind == "otherwise" else vertex.needs
            vertex.unmet = len(needs)
            for need in needs:
                self._listen(vertex, need)
            if not needs:
                self._ready(vertex)
            elif vertex.kind == "part":
                self._try_part(vertex)

    def _listen(self, vertex: V, to: V) -> None:
        if to.state >= State.SUCCEEDED:
            self._news.append((vertex, to))
        else:
            to.dependents.append(vertex)

    def _spread(self) -> None:
        news = self._news
        while news:
            vertex, ended = news.popleft()
            if vertex.state == State.OPEN:
                self._hear_of_result(vertex, ended)
            elif vertex.state != State.BLOCKED:
                continue
            elif vertex.kind == "settle":
                self._hear_of_member(vertex, ended)
            elif vertex.kind == "otherwise":
                self._hear_of_original(vertex, ended)
            elif vertex.kind == "part":
                self._end(vertex, State.SUCCEEDED)
            elif ended.state != State.SUCCEEDED:
                self._inherit(vertex, State.SKIPPED, ended)
            else:
                vertex.unmet -= 1
                if not vertex.unmet:
                    self._ready(vertex)

    def _ready(self, vertex: V) -> None:
        if vertex.kind == "task":
            self.busy += 1
            vertex.state = State.QUEUED
            self.slots.push(vertex)
            self.changes.append((Change.QUEUED, vertex))
        elif vertex.kind == "step":
            vertex.state = State.QUEUED
            self._seats.push(vertex)
            self.changes.append((Change.QUEUED, vertex))
        elif vertex.kind in ("flow", "approval", "delay", "signal", "recorded", "each"):
            vertex.state = State.READY
            self.changes.append((Change.READY, vertex))
        else:
            self._end(vertex, State.SUCCEEDED)

    def _try_part(self, part: V) -> None:
        if part.position < part.needs[0].published:
            self._end(part, State.SUCCEEDED)

    def _hear_of_result(self, vertex: V, result: V) -> None:
        if result.state == State.SUCCEEDED:
            self._end(vertex, State.SUCCEEDED)
        elif vertex.kind == "step" and vertex.untried and result.severity < Severity.HALT:
            self._unseat(vertex)
            self._ready(vertex)
        elif vertex.kind == "otherwise" and result.state == vertex.needs[0].state == State.SKIPPED:
            self._inherit(vertex, State.SKIPPED, result)
        else:
            self._inherit(vertex, State.FAILED, result)

    def _hear_of_original(self, vertex: V, original: V) -> None:
        if original.state == State.SUCCEEDED:
            vertex.result = original
            self._end(vertex, State.SUCCEEDED)
        elif original.severity >= Severity.HALT:
            self._inherit(vertex, State.SKIPPED, original)
        elif len(vertex.needs) == 1:  # The fallback is a plain value.
            self._end(vertex, State.SUCCEEDED)
        else:
            vertex.state = State.OPEN
            vertex.result = vertex.needs[1]
            self._want(vertex.result)
            self._listen(vertex, vertex.result)

    def _hear_of_member(self, settle: V, member: V) -> None:
        settle.unmet -= 1
        if member.state == State.SUCCEEDED:
            settle.successes += 1
        elif settle.passes and member.severity >= settle.passes:
            return self._inherit(settle, State.SKIPPED, member)
        elif settle.successes + settle.unmet < settle.quorum:
            return self._inherit(settle, State.FAILED, member, cancel=True)
        if not settle.unmet or (settle.early and settle.successes == settle.quorum):
            self._end(settle, State.SUCCEEDED, cancel=True)

    def _inherit(self, vertex: V, state: int, source: V, *, cancel: bool = False) -> None:
        vertex.cause = source.cause
        vertex.severity = source.severity
        self._end(vertex, state, cancel=cancel)

    def _cancel(self, vertex: V) -> Sequence[V]:
        """End `vertex`, and return what it held for the caller to release."""
        held, vertex.held = vertex.held, ()
        vertex.cause = vertex
        vertex.severity = Severity.FINAL
        self._end(vertex, State.CANCELLED)
        return held

    def _end(self, vertex: V, state: int, *, cancel: bool = False) -> None:
        if vertex.kind == "task":
            self.busy -= vertex.state >= State.QUEUED
        elif vertex.kind == "step":
            self._unseat(vertex)
        vertex.state = state
        self.changes.append((Change.ENDED, vertex))
        for dependent in vertex.dependents:
            self._news.append((dependent, vertex))
        vertex.dependents.clear()
        if vertex.held:
            held, vertex.held = vertex.held, ()
            self._release(held, cancel=cancel)

    def _unseat(self, step: V) -> None:
        if step.seat is not None:
            step.seat.active -= 1
            step.seat = None

    def _release(self, held: Sequence[V], *, cancel: bool) -> None:
        stack = list(held)
        while stack:
            vertex = stack.pop()
            vertex.holders -= 1
            if vertex.holders:
                continue
            if vertex.state == State.SUCCEEDED:
                if self._releases:
                    self.changes.append((Change.RELEASED, vertex))
            elif vertex.state == State.DORMANT:
                vertex.state = State.UNUSED
                self.changes.append((Change.ENDED, vertex))
                stack += vertex.held
                vertex.held = ()
            elif cancel and State.UNUSED < vertex.state < State.SUCCEEDED:
                stack += self._cancel(vertex)
