"""What must hold of an `Execution` between any two facts. Property tests check it after each."""

from __future__ import annotations

from collections import Counter

from dagflow._engine.execution import Execution
from dagflow._history.events import in_effect
from dagflow._history.fold import Fold
from dagflow._history.records import ENDED, FINISHED, WAITS
from dagflow._scheduler import State

_IN_FLIGHT = (State.QUEUED, State.RUNNING, State.BACKOFF)
_STATUSES = {
    State.UNUSED: "skipped",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.SKIPPED: "skipped",
    State.CANCELLED: "cancelled",
}


def validate(execution: Execution) -> None:
    """Raises `AssertionError` at the first rule that is broken. Call it after `advance`."""
    scheduler, nodes = execution.scheduler, execution.scheduler.vertices
    assert not scheduler.changes, "changes are left to act on"
    assert len({live.id for live in nodes}) == len(nodes), "two nodes have one id"
    tasks = [live for live in nodes if live.kind == "task"]
    assert scheduler.busy == sum(task.state in _IN_FLIGHT for task in tasks), "busy is miscounted"
    asking = {live.id for live in nodes if live.kind in WAITS and live.state == State.READY}
    assert asking == execution.waits.nodes.keys(), "the list of waits is out of date"
    if execution.status == "paused":
        assert asking and not scheduler.busy, "paused with work to do, or nothing to wait for"
    seated = Counter(live.seat for live in nodes if live.kind == "step" and live.seat)
    for worker in execution.expander.workers.values():
        assert worker.active == seated[worker] <= worker.limit, "a worker's seats are miscounted"

    fold = Fold()
    for entry in in_effect(execution.log.entries):
        fold.apply(entry)
    assert fold.status == execution.status, f"the log says that the run is {fold.status}"
    assert fold.wakes_at == execution.waits.next_deadline(), "the log has another deadline"
    for live in nodes:
        assert live.over == (live.state >= State.SUCCEEDED), f"the end of {live} is not recorded"
        if live.kind in ("task", "flow", "step", *WAITS) and (live.attempt or live.id in asking):
            ready = all(need.state == State.SUCCEEDED for need in live.needs)
            assert ready, f"{live} began before its inputs had succeeded"
        status = fold.nodes[live.id].status
        if live.state in _STATUSES:
            assert status == _STATUSES[live.state], f"the log says that {live} is {status}"
        else:
            assert execution.status not in ENDED, f"the run has ended, and {live} has not"
            assert status not in FINISHED or not live.attempt, f"{live} is recorded as {status}"
