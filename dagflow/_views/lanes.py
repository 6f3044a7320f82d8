"""A run's time, as bars in one lane for each worker."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from dagflow._history.records import WAITS, NodeRecord, Snapshot
from dagflow._views.critical import critical_points
from dagflow._views.folding import Folding
from dagflow._views.text import duration, one_line
from dagflow._views.wiring import Wiring, start_of

_MOST_LANES = 24  # Past this many names, tasks with no worker share one lane.


class Bar(NamedTuple):
    node: str
    label: str
    phase: str  # queued, running, failed, backoff or waiting
    start: float  # Seconds from the start of the run.
    end: float
    critical: bool


@dataclass(frozen=True, slots=True)
class Lane:
    name: str
    rows: list[list[Bar]]


def length_of(snapshot: Snapshot) -> float:
    return 0.0 if snapshot.started is None else (snapshot.time or 0.0) - snapshot.started


def ticks(length: float) -> list[tuple[float, str]]:
    """Round times for the axis, with their labels."""
    if length <= 0:
        return []
    unit = 3600 if length > 4 * 3600 else 60 if length > 240 else 1
    rough = max(length / 8, 0.001) / unit
    power = 10 ** math.floor(math.log10(rough))
    step = unit * next(power * m for m in (1, 2, 5, 10) if power * m >= rough)
    name = {3600: "h", 60: "min", 1: "s"}[unit]
    times = (step * index for index in range(int(length / step) + 1))
    return [(t, duration(t) if length < 1 else f"{t / unit:g} {name}") for t in times]


def lanes(snapshot: Snapshot, wiring: Wiring, folding: Folding) -> list[Lane]:
    """The bars of one box share a row where they fit, so an agent's calls read as one step."""
    critical = critical_points(snapshot, wiring)
    origin, now = snapshot.started or 0.0, snapshot.time or 0.0
    strips: dict[tuple[str | None, str], list[list[Bar]]] = defaultdict(list)
    for record in snapshot.nodes.values():
        box = snapshot.nodes[folding.box_of.get(record.id, record.id)]
        bars = [
            Bar(
                record.id,
                one_line(box.name, 40),
                "failed" if span.error and span.phase == "running" else span.phase,
                span.start - origin,
                (max(now, span.start) if span.end is None else span.end) - origin,
                start_of(record) in critical,
            )
            for span in record.times
            if _takes_time(record, span.phase)
        ]
        if bars:
            strips[record.worker, box.id].append(bars)
    names = {snapshot.nodes[box].name for worker, box in strips if worker is None}
    by_lane: dict[str, list[list[Bar]]] = defaultdict(list)
    for (worker, node), found in strips.items():
        name = worker or (snapshot.nodes[node].name if len(names) <= _MOST_LANES else "tasks")
        by_lane[name] += _pack(found)
    packed = [Lane(one_line(name, 22), _pack(found)) for name, found in by_lane.items()]
    return [
        *sorted(packed, key=lambda lane: lane.rows[0][0].start),
        *_between(packed, now - origin),
    ]


def _between(packed: list[Lane], length: float) -> list[Lane]:
    """A lane for the time with no bar, if that is much. In a first run it goes to imports."""
    bars = sorted((bar.start, bar.end, bar.node) for n in packed for row in n.rows for bar in row)
    gaps, reached = [], 0.0
    for start, end, node in [*bars, *((length, length, node) for *_, node in bars[-1:])]:
        if start - reached > length / 200:
            gaps.append(Bar(node, "between tasks", "between", reached, start, False))
        reached = max(reached, end)
    is_much = sum(gap.end - gap.start for gap in gaps) > length / 4
    return [Lane("between tasks", [gaps])] if is_much else []


def _takes_time(record: NodeRecord, phase: str) -> bool:
    """A flow's time is that of the nodes inside it, but for a step's wait for a worker."""
    return record.kind in ("task", "each", *WAITS) or (record.kind == "step" and phase == "queued")


def _pack(strips: list[list[Bar]]) -> list[list[Bar]]:
    """Put strips of bars into as few rows as they fit in."""
    rows: list[list[Bar]] = []
    free: list[tuple[float, int]] = []
    for strip in sorted(strips, key=lambda strip: (strip[0].start, strip[-1].end)):
        if free and free[0][0] <= strip[0].start:
            row = heapq.heappop(free)[1]
        else:
            row = len(rows)
            rows.append([])
        rows[row] += strip
        heapq.heappush(free, (strip[-1].end, row))
    return rows
