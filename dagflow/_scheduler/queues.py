"""Who goes next: tasks wait for slots, and steps wait for seats.

The order is priority, then longest remaining path, then wiring order. An entry that has stopped
waiting stays in its heap, and is dropped when it comes up.
"""

from __future__ import annotations

import math
from collections import deque
from heapq import heappop, heappush
from typing import Any, Generic, TypeVar

from dagflow._scheduler.vertex import State, Vertex

V = TypeVar("V", bound=Vertex)
_Place = tuple[int, float, int, V]
_Candidates = tuple[tuple["Worker", float], ...]


class Pool:
    """A limit on running attempts, with the tasks that found it full."""

    __slots__ = ("free", "parked")

    def __init__(self, size: float) -> None:
        self.free = size
        self.parked: list[_Place[Any]] = []


class TaskQueue(Generic[V]):
    """Grants the run's slot, the task's slot and a thread together, so none is held idle."""

    def __init__(self, limit: int | None, threads: int) -> None:
        self._free: float = limit or math.inf
        self._threads = Pool(limit or threads)
        self._ready: list[_Place[V]] = []
        self._slotless: deque[V] = deque()

    def push(self, task: V) -> None:
        if task.slotless:
            self._slotless.append(task)
        else:
            heappush(self._ready, (-task.priority, -task.rank, task.index, task))

    def pop(self) -> V | None:
        """The best task that can start now. It then holds its slots."""
        while self._slotless:
            if (task := self._slotless.popleft()).state == State.QUEUED:
                return task
        while self._ready and self._free > 0:
            place = heappop(self._ready)
            task = place[3]
            if task.state == State.QUEUED:
                full = self._full_pool(task)
                if full is None:
                    self._occupy(task)
                    return task
                heappush(full.parked, place)
            # It may have been woken for a slot that it has now left unused.
            self._wake(task.pool)
            self._wake(self._threads)
        return None

    def occupy_again(self, task: V) -> bool:
        """Take slots for a second attempt beside the first, if there are any to spare."""
        if self._free <= 0 or self._full_pool(task) is not None:
            return False
        self._occupy(task)
        return True

    def vacate(self, task: V) -> None:
        self.vacate_run_slot(task)
        self.vacate_task_slot(task)

    def vacate_run_slot(self, task: V) -> None:
        self._free += not task.slotless
        if task.threaded:
            self._threads.free += 1
            self._wake(self._threads)

    def vacate_task_slot(self, task: V) -> None:
        if task.pool is not None and not task.slotless:
            task.pool.free += 1
            self._wake(task.pool)

    def _full_pool(self, task: V) -> Pool | None:
        if task.pool is not None and task.pool.free <= 0:
            return task.pool
        return self._threads if task.threaded and self._threads.free <= 0 else None

    def _occupy(self, task: V) -> None:
        self._free -= 1
        if task.threaded:
            self._threads.free -= 1
        if task.pool is not None:
            task.pool.free -= 1

    def _wake(self, pool: Pool | None) -> None:
        if pool is not None and pool.parked and pool.free > 0:
            heappush(self._ready, heappop(pool.parked))


class Worker:
    """A worker's seats. `latency` breaks ties; at 0, one that was never measured goes first."""

    __slots__ = ("active", "latency", "limit")

    def __init__(self, limit: int | None, latency: float = 0.0) -> None:
        self.limit: float = limit or math.inf
        self.latency = latency
        self.active = 0


class StepQueue(Generic[V]):
    """Steps with the same candidates share a heap, so a pick looks at one step of each sort."""

    def __init__(self) -> None:
        self._lanes: dict[_Candidates, list[_Place[V]]] = {}

    def push(self, step: V) -> None:
        lane = self._lanes.setdefault(step.untried, [])
        heappush(lane, (-step.priority, -step.rank, step.index, step))

    def peek(self) -> tuple[V, Worker] | None:
        """The best step that has a free worker, and its best worker."""
        if not self._lanes:
            return None
        heads = []
        for candidates, lane in list(self._lanes.items()):
            while lane and (lane[0][3].state != State.QUEUED or lane[0][3].untried != candidates):
                heappop(lane)
            if not lane:
                del self._lanes[candidates]
            elif any(worker.active < worker.limit for worker, _ in candidates):
                heads.append(lane[0])
        if not heads:
            return None
        step = min(heads)[3]
        free = [pair for pair in step.untried if pair[0].active < pair[0].limit]
        return step, max(free, key=_score)[0]


def _score(candidate: tuple[Worker, float]) -> tuple[float, float]:
    worker, match = candidate
    return match * (1 - worker.active / worker.limit), -worker.latency
