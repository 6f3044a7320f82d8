"""Which nodes set a run's length: from the last to end, back through whatever it waited for."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from dagflow._history.records import WAITS, NodeRecord, Snapshot
from dagflow._views.text import duration, one_line
from dagflow._views.wiring import FLOWS, FlowStart, Point, Wiring, node_of, start_of

_WORK = ("task", "each", *WAITS)


@dataclass(frozen=True, slots=True)
class CriticalPath:
    """The chain of nodes that set a run's length. All times are in seconds.

    `nodes` are the ids of its tasks and waits, in order. Of its `length`, `queued` went to
    waiting for a slot or a worker, `backoff` to pauses before retries, and `waiting` to approvals,
    delays and signals.
    """

    nodes: tuple[str, ...]
    length: float
    running: float
    queued: float
    backoff: float
    waiting: float

    def __str__(self) -> str:
        chain = " → ".join(map(one_line, self.nodes)) or "no node has run"
        return f"{chain}: {duration(self.length)}, {duration(self.queued)} waiting for slots"


def seconds_in(record: NodeRecord, phase: str, now: float | None) -> float:
    """How long the node had spent in `phase` by the time `now`."""
    if now is None:
        return 0.0
    spans = (span for span in record.times if span.phase == phase)
    ends = ((span.start, now if span.end is None else min(span.end, now)) for span in spans)
    return sum((max(0.0, end - start) for start, end in ends), 0.0)


def critical_path(snapshot: Snapshot) -> CriticalPath:
    """The critical path of a run, or by its estimates that of a graph which has not run."""
    path = critical_points(snapshot, Wiring(snapshot))
    totals = dict.fromkeys(("running", "queued", "backoff", "waiting"), 0.0)
    nodes = []
    for point, until in path.items():
        record = snapshot.nodes[node_of(point)]
        if isinstance(point, FlowStart):
            totals["queued"] += seconds_in(record, "queued", snapshot.time)
        elif snapshot.status is None and record.estimate:
            nodes.append(record.id)
            totals["waiting" if record.kind in WAITS else "running"] += record.estimate
        elif record.kind in _WORK and record.times:
            nodes.append(record.id)
            for phase in totals:
                totals[phase] += seconds_in(record, phase, until)
    length = max(path.values(), default=0.0) - (snapshot.started or 0.0)
    return CriticalPath(tuple(nodes), max(length, 0.0), **totals)


def critical_points(snapshot: Snapshot, wiring: Wiring) -> dict[Point, float]:
    """The points of the critical path, in order, each with the time when it was passed."""
    ends = end_times(snapshot, wiring)
    point = max(reversed(ends), key=ends.__getitem__, default=None)
    if point is None or ends[point] <= (snapshot.started or 0.0):
        return {}
    if snapshot.sink in ends and ends[snapshot.sink] >= ends[point]:
        point = snapshot.sink
    stand_ins = _stand_ins(wiring) if snapshot.status else {}
    path: dict[Point, float] = {}
    by = ends[point]  # Whatever comes earlier on the path was done by this time.
    while point is not None:
        by = path[point] = min(by, ends[point])
        record = snapshot.nodes[node_of(point)]
        if record.kind in _WORK and record.times:
            by = min(by, record.times[0].start)
        earlier = [p for p in (*wiring.before[point], *stand_ins.get(point, ())) if p not in path]
        awaited = [p for p in earlier if _was_awaited(snapshot.nodes[node_of(p)], ends[p], by)]
        point = max(awaited or earlier, key=ends.__getitem__, default=None)
    return dict(reversed(path.items()))


def _was_awaited(record: NodeRecord, end: float, by: float) -> bool:
    """An early quorum waits neither for inputs that end after it, nor for those it cancels."""
    return record.status != "cancelled" and (end <= by or not record.times)


def end_times(snapshot: Snapshot, wiring: Wiring) -> dict[Point, float]:
    """When each point was passed. One that took no time was passed with its last input."""
    ends: dict[Point, float] = {}
    for point, earlier in wiring.before.items():
        record = snapshot.nodes[node_of(point)]
        ready = max((ends[p] for p in earlier), default=snapshot.started or 0.0)
        if isinstance(point, FlowStart):
            ends[point] = max(ready, record.started or ready)
        elif snapshot.status is None:
            ends[point] = ready + (record.estimate or 0.0)
        elif not record.times or (record.kind in FLOWS and wiring.built.get(record.id)):
            ends[point] = ready
        else:
            last = record.times[-1]
            ends[point] = max(last.start, snapshot.time or 0.0) if last.end is None else last.end
    return ends


def _stand_ins(wiring: Wiring) -> dict[Point, list[Point]]:
    """Waits that are not edges.

    A fallback waits for its original, a worker for the one before it, and an undo for the rest of
    the run.
    """
    waits: dict[Point, list[Point]] = {}
    work = (r for r in wiring.nodes.values() if r.kind in _WORK and not r._undoes)
    last = max(work, key=lambda record: record.ended or 0.0, default=None)
    for record in wiring.nodes.values():
        if record._undoes and last is not None:
            waits[record.id] = [last.id]
        elif record.kind == "step":
            for first, second in pairwise(wiring.built.get(record.id, [])):
                if first.status == "failed":
                    waits.setdefault(start_of(second), []).append(first.id)
        elif record.kind == "otherwise" and len(record.needs) == 2:
            original, fallback = record.needs
            if wiring.nodes[original].status in ("failed", "skipped"):
                for point in _only_for(fallback, wiring.nodes[original], wiring):
                    waits.setdefault(point, []).append(original)
    return waits


def _only_for(fallback: str, original: NodeRecord, wiring: Wiring) -> list[Point]:
    """The fallback, and those of its ancestors that did not start until the original had failed."""
    found = {fallback: start_of(wiring.nodes[fallback])}
    todo = [fallback]
    while todo and original.ended is not None:
        for need in wiring.nodes[todo.pop()].needs:
            record = wiring.nodes[need]
            if need not in found and (record.started or 0.0) >= original.ended:
                found[need] = start_of(record)
                todo.append(need)
    return list(found.values())
