"""Predicts a run's length by driving the real scheduler on a virtual clock."""

from __future__ import annotations

import heapq
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dagflow._drawable import Drawable
from dagflow._engine.expansion import UNKNOWN_SECONDS
from dagflow._graph.spec import check_count
from dagflow._graph.tasks import sink_of
from dagflow._history.records import (
    NodeRecord,
    Snapshot,
)
from dagflow._scheduler import Change, Pool, Scheduler, State, Vertex, Worker

_NEAR_ENOUGH = 1.01


@dataclass(frozen=True)
class Prediction:
    """What `simulate` found. Times are in seconds.

    - `length`: how long the run takes under the limit.
    - `work`: the sum of all tasks' durations.
    - `critical_path`: the ids of the tasks and delays that set its length with no limit.
    - `critical_length`: that length.
    - `useful_limit`: a higher limit than this gains under 1%.
    - `guessed`: how many nodes have no estimate or recorded time, and so count as one second.
    """

    length: float
    work: float
    critical_path: tuple[str, ...]
    critical_length: float
    useful_limit: int
    guessed: int


def simulate(graph: Any, *, limit: int | None = None) -> Prediction:
    """Predict how long a graph, plan or run takes under `limit`. It calls no task.

    A run's recorded times are used, and otherwise each node's `estimate`. A flow that has not
    run counts as one task. Nothing fails, so undos, and fallbacks that have not run, are left out.
    A delay takes its time and no slot. Answers and signals come at once, unless one timed out.
    """
    if limit is not None:
        check_count("limit", limit)
    snapshot = (graph if isinstance(graph, Drawable) else sink_of(graph))._snapshot()
    best = _Simulation(snapshot, None)
    low, high = 1, max(best.peak, 1)
    while low < high:
        middle = (low + high) // 2
        if _Simulation(snapshot, middle).now <= best.now * _NEAR_ENOUGH:
            high = middle
        else:
            low = middle + 1
    length = best.now if limit is None else _Simulation(snapshot, limit).now
    return Prediction(length, best.work, best.path(), best.now, low, best.guessed)


class _Simulation:
    def __init__(self, snapshot: Snapshot, limit: int | None) -> None:
        self.now = self.work = 0.0
        self.peak = self.guessed = 0
        self._records = snapshot.nodes
        self._scheduler: Scheduler[Vertex] = Scheduler(limit)
        self._vertices: dict[str, Vertex] = {}
        self._pools: dict[tuple[str, int], Pool] = {}
        self._workers: dict[tuple[str, int] | None, Worker] = {}
        self._after: dict[Vertex, Vertex | None] = {}  # The task whose end let each one start.
        self._running: list[tuple[float, int, Vertex]] = []
        self._last: Vertex | None = None
        self._made_by: dict[str | None, list[NodeRecord]] = defaultdict(list)
        for record in snapshot.nodes.values():
            if record._undoes is None:
                self._made_by[record._builder].append(record)
        if snapshot.nodes:
            for root in self._add(None):
                self._scheduler.start(root)
            self._run()

    def path(self) -> tuple[str, ...]:
        ids, task = [], self._last
        while task is not None:
            ids.append(task.id)
            task = self._after[task]
        return tuple(reversed(ids))

    def _add(self, builder: Vertex | None) -> list[Vertex]:
        """Adds what `builder` made, and gives those of them that nothing else there waits for."""
        records = self._made_by[builder.id if builder else None]
        batch = [self._vertex(record) for record in records]
        self._scheduler.add(batch, builder)
        needed = {need for record in records for need in record.needs}
        return [vertex for vertex in batch if vertex.id not in needed]

    def _vertex(self, record: NodeRecord) -> Vertex:
        needs = [self._vertices[need] for need in record.needs if need in self._vertices]
        if record.kind == "otherwise" and self._records[record.needs[0]].error is None:
            needs = needs[:1]
        if record.result is not None:
            kind = record.kind
        elif (wait := _time_waited(record)) is not None:
            vertex = self._vertices[record.id] = Vertex(record.id, "delay", needs)
            vertex.estimate = wait
            return vertex
        else:
            unrun = record.kind in ("flow", "step") and record.status == "pending"
            ran = record.kind in ("task", "each") and (record.times or record.status == "pending")
            kind = "task" if unrun or ran else "gather"
        vertex = self._vertices[record.id] = Vertex(record.id, kind, needs)
        vertex.priority, pool = record._priority, record._limit
        if kind == "task":
            vertex.estimate = self._duration(record)
            if pool is not None:
                vertex.pool = self._pools.setdefault(pool, Pool(pool[1]))
        elif kind != "gather" and record.started is not None and record.ended is not None:
            vertex.estimate = record.ended - record.started
        if kind == "step":
            seats = Worker(pool and pool[1])
            vertex.untried = ((self._workers.setdefault(pool, seats), 1.0),)
            vertex.seat = None
        return vertex

    def _duration(self, record: NodeRecord) -> float:
        if record.ended is not None:
            return sum((s.end or s.start) - s.start for s in record.times if s.phase != "queued")
        self.guessed += record.estimate is None
        return UNKNOWN_SECONDS if record.estimate is None else record.estimate

    def _open(self, vertex: Vertex) -> None:
        join = Vertex("", "gather", self._add(vertex))
        if not join.needs and (result := self._vertices.get(self._records[vertex.id].result or "")):
            join.needs = join.held = [result]
        self._scheduler.add([join])
        self._scheduler.open(vertex, join)

    def _run(self) -> None:
        scheduler = self._scheduler
        running, tasks = self._running, 0
        while True:
            while scheduler.changes or scheduler.next_step():
                if scheduler.changes:
                    change, vertex = scheduler.changes.popleft()
                    if change != Change.READY or vertex.state != State.READY:
                        continue
                    if vertex.kind == "delay":
                        self._begin(vertex)
                    else:
                        self._open(vertex)
                elif seating := scheduler.next_step():
                    scheduler.seat(*seating)
                    self._open(seating[0])
            while (task := scheduler.next_task()) is not None:
                self._begin(task)
                self.work, tasks = self.work + task.estimate, tasks + 1
            self.peak = max(self.peak, tasks)
            if not running:
                return
            self.now, _, self._last = heapq.heappop(running)
            if self._last.kind == "task":
                tasks -= 1
                scheduler.slots.vacate(self._last)
            scheduler.succeed(self._last)

    def _begin(self, vertex: Vertex) -> None:
        self._after[vertex] = self._last
        heapq.heappush(self._running, (self.now + vertex.estimate, vertex.index, vertex))


def _time_waited(record: NodeRecord) -> float | None:
    """For a delay, or a wait that timed out."""
    timed_out = record.error is not None and record.error.code == "timeout"
    if record.deadline and record.started and (record.kind == "delay" or timed_out):
        return record.deadline - record.started
    if record.kind != "delay" or record.status != "pending":
        return None
    if (until := record.metadata.get("until")) is not None:
        return max(datetime.fromisoformat(until).timestamp() - time.time(), 0)
    return record.estimate
