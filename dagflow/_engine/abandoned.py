"""Takes back work whose result nothing will use, in a run that goes on.

A fallback, a `settle` or another worker may absorb a failure. The finished tasks that only the
failed branch needed are then undone, one at a time and the latest first, and no other task starts
meanwhile. So is the result of a plain function that returns after it was cancelled or timed out.

Each such undo is listed by an event of its own, and has an id that follows from its task's. A
replay does not build them again: it is only told which have succeeded.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from dagflow._engine.expansion import Wired
from dagflow._engine.live_node import LiveNode, Scope, value_of
from dagflow._engine.record import UNDOS
from dagflow._errors import GraphError
from dagflow._graph.internal import undo_of
from dagflow._graph.node import Node
from dagflow._history.events import Expanded
from dagflow._scheduler import State

if TYPE_CHECKING:
    from dagflow._engine.execution import Execution

_SUFFIX = "~undo"


class Abandoned:
    def __init__(self, execution: Execution) -> None:
        self.undoable: dict[str, Node[Any]] = {}  # The finished calls that have an undo.
        self.listed: dict[str, bool] = {}  # Each undo in the log, and whether it is unfinished.
        self.in_threads: Counter[LiveNode] = Counter()  # Attempts at tasks that have an undo.
        self.has_failures = False
        self.is_checked = True  # False once anything may have lost its use.
        self._execution = execution
        self._unused: list[str] = []
        self._late: list[tuple[LiveNode, Node[Any], Any]] = []
        self._running: tuple[LiveNode, LiveNode, bool] | None = None
        self._held: list[LiveNode] = []

    def holds(self, task: LiveNode) -> bool:
        """Keeps a task that has just been given its slots from starting, if it must wait."""
        if self._running is None:
            must_wait = bool(self.in_threads) and self._execution.ending is not None
        else:
            must_wait = task is not self._running[0]
        if must_wait:
            self._execution.slots.vacate(task)
            self._held.append(task)
        return must_wait

    def returned_late(self, task: LiveNode, call: Node[Any], value: Any) -> None:
        self._late.append((task, call, value))

    def advance(self) -> None:
        execution = self._execution
        if self._running is not None:
            if not self._running[0].over:
                return
            (undo, task, is_own), self._running = self._running, None
            self.listed[undo.id] = False
            if undo.state == State.SUCCEEDED and is_own:
                self.undoable.pop(task.id, None)
            elif undo.state == State.FAILED:  # To go on would leave its effect beside a second.
                problem = f"{undo.error['type']}: {undo.error['message']}"
                execution.stop("failed", GraphError(f"the undo of {task.id!r} failed: {problem}"))
        if not (self._undo_a_late_result() or self._undo_unused_work()):
            held, self._held = self._held, []
            for task in held:
                execution.requeue(task)

    def _undo_a_late_result(self) -> bool:
        for late in [each for each in self._late if each[0].over]:
            self._late = [each for each in self._late if each is not late]
            task, call, value = late
            # Another attempt has the same idempotency key, and so may stand for the same effect.
            if task.state != State.SUCCEEDED or not _are_equal(value_of(task), value):
                self._start(task, undo_of(call, [], value), is_own=task.state != State.SUCCEEDED)
                return True
        return False

    def _undo_unused_work(self) -> bool:
        execution = self._execution
        if execution.ending is not None or execution.sink.state > State.SUCCEEDED:
            return False
        if not self.is_checked and self.undoable:
            used = {live.id for live in needed_by(execution.roots)}
            self._unused = [id for id in self.undoable if id not in used]
        self.is_checked = True
        if not self._unused:
            return False
        call = self.undoable[self._unused.pop()]
        self._start(execution.expander.live_of(call), undo_of(call, []), is_own=True)
        return True

    def _start(self, task: LiveNode, call: Node[Any], *, is_own: bool) -> None:
        """If the result `is_own`, and not an extra attempt's, the task then counts as undone."""
        execution = self._execution
        (undo,) = execution.expander.adopt(Wired(call, call, []), Scope(), None).nodes
        undo.id = task.id + _SUFFIX
        while self.listed.get(undo.id) is False:
            undo.id += "'"
        if undo.id not in self.listed:
            (row,) = execution.expander.rows([undo])
            data = Expanded(
                nodes=[row._replace(needs=[task.id] * is_own)], result=execution.sink.id
            )
            execution.log.append(
                execution.clock(), "expanded", None, UNDOS + execution.log.seq, data
            )
        self.listed[undo.id], self._running = True, (undo, task, is_own)
        execution.grow([undo], [undo])


def needed_by(roots: list[LiveNode]) -> set[LiveNode]:
    """All that they have used or may yet use. What has failed leads nowhere."""
    found, waiting = {*roots}, [*roots]
    while waiting:
        live = waiting.pop()
        for other in (*live.needs, live.result, *getattr(live, "beside", ())):
            if other and other not in found and other.state <= State.SUCCEEDED:
                found.add(other)
                waiting.append(other)
    return found


def _are_equal(first: Any, second: Any) -> bool:
    try:
        return bool(first == second)
    except Exception:  # A table's comparison has no one answer.
        return False
