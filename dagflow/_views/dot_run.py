"""Reads a run's picture back from its DOT file, with no journal.

A very large run's file, or an earlier release's, holds only what was drawn: each box's words and
status, and perhaps when it began and ended.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace
from html import unescape
from typing import Any, get_args

import networkx as nx

from dagflow._dot.reader import Attributes, Dot
from dagflow._dot.syntax import unescaped
from dagflow._drawable import Drawable
from dagflow._history.records import NodeRecord, RunStatus, Snapshot, Span
from dagflow._views.boxes import LOOKS, URGENCY
from dagflow._views.dot_records import read

_CELL = re.compile(r'<font point-size="([\d.]+)" color="[^"]*">(?:<b>)?([^<]*)')
_STYLES = {"13": "title", "10.5": "note", "10": "facts"}
_STATUS_OF = {look.mark: status for status, look in LOOKS.items() if status}


class DrawnRun(Drawable):
    def __init__(self, dot: Dot) -> None:
        self._dot = dot

    def _snapshot(self) -> Snapshot:
        dot, graph = self._dot, self._dot.graph
        if "run" in dot.attributes:
            return read(unescaped(dot.attributes["run"]))
        # A folded box can both precede and follow another. Its later edge is then left out.
        order = [*(nx.topological_sort(graph) if nx.is_directed_acyclic_graph(graph) else graph)]
        boxes: dict[str, NodeRecord] = {}
        for node in order:
            needs = tuple(need for need in graph.predecessors(node) if need in boxes)
            boxes[node] = _record(node, graph.nodes[node], needs, dot.cluster_of.get(node))
        frames = {
            name: NodeRecord(name, " ".join(_lines(own, "11")), "flow", parent=parent)
            for name, (parent, own) in dot.clusters.items()
            if name not in boxes
        }
        records = [*frames.values(), *boxes.values()]
        for frame in reversed(frames.values()):
            inside = (record.status for record in records if record.parent == frame.id)
            frame.status = min(inside, key=URGENCY.index, default="pending")
        said: Any = "".join(_lines(dot.attributes, "11")).partition(" ")[0]
        snapshot = Snapshot.of(records, " ".join(_lines(dot.attributes, "16")))
        if said not in get_args(RunStatus):
            return snapshot
        length = _seconds(dot.attributes, "seconds")
        return replace(snapshot, status=said, started=None if length is None else 0.0, time=length)


def _cells(attributes: Attributes) -> list[tuple[str, str]]:
    found = _CELL.findall(attributes.get("label", ""))
    return [(size, unescape(text).replace("\\\\", "\\")) for size, text in found]


def _lines(attributes: Attributes, size: str) -> list[str]:
    return [text for own, text in _cells(attributes) if own == size]


def _seconds(attributes: Attributes, name: str) -> float | None:
    try:
        seconds = float(attributes.get(name, ""))
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None


def _record(id: str, own: Attributes, needs: tuple[str, ...], parent: str | None) -> NodeRecord:
    (_, first), *rest = _cells(own) or [("13", id)]
    status: Any = _STATUS_OF.get(first.partition(" ")[0])
    lines = [("title", first.partition(" ")[2] if status else first)]
    lines += [(_STYLES.get(size, "facts"), text) for size, text in rest]
    name = " ".join(text for style, text in lines if style == "title")
    kind = "approval" if own.get("shape") == "octagon" else "task"
    metadata = {"role": "aggregate"} if own.get("peripheries") == "2" else {}
    record = NodeRecord(id, name, kind, needs, parent, metadata, _label=tuple(lines))
    record.status = status or "pending"
    if (start := _seconds(own, "began")) is not None:
        phase: Any = "waiting" if kind == "approval" else "running"
        record.times = (Span(phase, start, _seconds(own, "ended")),)
    return record
